"""From submission to visible admission: against the floor, and beside another pool's flood."""

import asyncio
import math
from collections.abc import Iterator
from multiprocessing import get_context
from multiprocessing.connection import Connection

from benchmarks.audit import audit_pool
from benchmarks.bench import Bench
from benchmarks.driver import drive
from benchmarks.figures import Figure, at_most, percentile
from benchmarks.pool import Pool, floor_pool, running_pool
from benchmarks.sustained import sustain
from berth.log import Bus

_WINDOW_SECONDS = 5
_QUIET_RATE = 100
_FLOOD_IN_FLIGHT = 20_000


def latency(bench: Bench) -> Iterator[Figure]:
    with running_pool(bench) as pool:
        rate = sustain(bench, pool).per_second / 5
    yield Figure("offered: a fifth of Berth's sustained rate", rate, "/s")
    for _ in range(bench.runs):
        with floor_pool(bench) as pool:
            floor = _steady_load(bench, pool, rate)
        with running_pool(bench) as pool:
            berth = _steady_load(bench, pool, rate)
        yield Figure("floor: p50", percentile(floor, 50), "ms")
        yield Figure("floor: p99", percentile(floor, 99), "ms")
        yield Figure("Berth: p50", percentile(berth, 50), "ms")
        yield Figure("Berth: p99", percentile(berth, 99), "ms", at_most(100))
        ratio = percentile(berth, 99) / percentile(floor, 99)
        yield Figure("Berth / floor: p99", ratio, "x", at_most(1.5))


def _steady_load(bench: Bench, pool: Pool, rate: float) -> list[float]:
    async def load() -> tuple[list[float], int]:
        async with drive(pool.bus) as driver:
            await driver.latencies(rate, bench.seconds(1))
            return await driver.latencies(rate, bench.seconds(_WINDOW_SECONDS)), driver.submitted

    latencies, submitted = asyncio.run(load())
    audit_pool(pool.bus).expect_all_succeeded(submitted)
    return latencies


def pools(bench: Bench) -> Iterator[Figure]:
    bench.note("Both pools, their drivers and the broker share this machine's cores.")
    for _ in range(bench.runs):
        with running_pool(bench) as quiet, running_pool(bench) as flooded:
            alone, beside, submitted, flood = asyncio.run(_two_pools(bench, quiet, flooded))
            audit = audit_pool(quiet.bus)
            audit.expect_all_succeeded(submitted)
            audit_pool(flooded.bus).expect_all_succeeded(flood)
        yield Figure("the flood", flood, "workloads")
        lost = submitted - audit.counts["Succeeded"]
        yield Figure("lost in the quiet pool", lost, "workloads", at_most(0))
        for name, latencies in ("alone", alone), ("beside the flood", beside):
            for percent in 50, 99:
                yield Figure(f"quiet pool {name}: p{percent}", percentile(latencies, percent), "ms")


async def _two_pools(
    bench: Bench, quiet: Pool, flooded: Pool
) -> tuple[list[float], list[float], int, int]:
    """The flood has a process of its own, or it would delay the quiet pool's driver."""
    context, seconds = get_context("spawn"), bench.seconds(_WINDOW_SECONDS)
    ours, theirs = context.Pipe()
    arguments = (flooded.bus, bench.size(_FLOOD_IN_FLIGHT, 100), theirs)
    async with drive(quiet.bus) as driver:
        await driver.latencies(_QUIET_RATE, seconds / 5)
        alone = await driver.latencies(_QUIET_RATE, seconds)
        process = context.Process(target=_flood, args=arguments, daemon=True)
        process.start()
        theirs.close()
        try:
            await asyncio.to_thread(ours.recv)
            beside = await driver.latencies(_QUIET_RATE, seconds)
            ours.send("enough")
            return alone, beside, driver.submitted, await asyncio.to_thread(ours.recv)
        finally:
            process.kill()
            process.join()


def _flood(bus: Bus, in_flight: int, parent: Connection) -> None:
    """Say when the flood is under way, go on until told, and answer with its size."""

    async def load() -> None:
        async with drive(bus) as driver:
            driver.submit_until(math.inf, in_flight)
            await driver.until(lambda: driver.admitted > 0)
            parent.send("flooding")
            await asyncio.to_thread(parent.recv)
            await driver.drain()
            parent.send(driver.submitted)

    asyncio.run(load())
