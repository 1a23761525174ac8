"""Memory for waiting work, and that finished work costs neither memory nor recovery time."""

import asyncio
import gc
from collections.abc import Iterator
from statistics import median
from time import monotonic

from benchmarks.audit import audit_pool, require
from benchmarks.bench import Bench
from benchmarks.driver import IN_FLIGHT, drive
from benchmarks.figures import Figure, at_most
from benchmarks.pool import MIB, Pool, running_pool
from benchmarks.traffic import QUEUE_SIZE, QUEUES
from berth.store import load_engine

# How far each may grow and still count as flat. Recovery varies with the age of the last snapshot.
_FLAT = {
    "scheduler's memory": ("MiB", 1.25),
    "recorder's memory": ("MiB", 1.25),
    "recovery": ("s", 1.5),
}


def waiting(bench: Bench) -> Iterator[Figure]:
    # The first part fills the quota, and lets the scheduler's buffers grow to their working size.
    running = QUEUES * QUEUE_SIZE
    first, more = running + bench.size(20_000), bench.size(200_000, 1000)
    bench.note(f"Growth of resident memory over {more:,} more workloads, each with a payload.")

    async def growth(pool: Pool) -> int:
        async with drive(pool.bus, completes=False) as driver:
            await driver.queue_up_to(first)
            before = pool.rss("scheduler")
            await driver.queue_up_to(first + more)
            return pool.rss("scheduler") - before

    for _ in range(bench.runs):
        with running_pool(bench) as pool:
            grown = asyncio.run(growth(pool))
            audit = audit_pool(pool.bus)
        audit.expect("workload.queued", first + more)
        audit.expect("workload.admitted", running)
        yield Figure("a waiting one-pod workload", grown / more, "bytes", at_most(600))


def history(bench: Bench) -> Iterator[Figure]:
    bench.note("Recovery is a takeover's reading and loading of the state, done in this process.")
    marks = bench.size(200_000, 100), bench.size(2_000_000, 200)
    for _ in range(bench.runs):
        with running_pool(bench) as pool:
            early, late = asyncio.run(_readings(pool, marks))
            audit_pool(pool.bus).expect_all_succeeded(marks[-1])
        for (name, (unit, limit)), before, after in zip(_FLAT.items(), early, late, strict=True):
            yield Figure(f"{name} after {marks[0]:,}", before, unit)
            yield Figure(f"{name} after {marks[1]:,}", after, unit)
            yield Figure(f"{name}: ratio", after / before, "x", at_most(limit))


async def _readings(pool: Pool, marks: tuple[int, ...]) -> list[tuple[float, float, float]]:
    """The services are never restarted, since that would hide a leak."""
    readings = []
    async with drive(pool.bus) as driver:
        for mark in marks:
            driver.submit_until(mark, IN_FLIGHT)
            await driver.until(lambda mark=mark: driver.finished >= mark)  # type: ignore[misc]
            await asyncio.to_thread(pool.wait_until_read, "recorder", driver.decisions)
            recovery = median([await _recovery_seconds(pool, driver.decisions) for _ in range(3)])
            readings.append((pool.rss("scheduler") / MIB, pool.rss("recorder") / MIB, recovery))
    return readings


async def _recovery_seconds(pool: Pool, seq: int) -> float:
    gc.collect()
    gc.disable()  # As the scheduler does.
    try:
        async with pool.bus.open() as log:
            began = monotonic()
            engine = await load_engine(log)
            require(engine.seq == seq, f"the state is at seq {engine.seq}, not {seq}")
            return monotonic() - began
    finally:
        gc.enable()
