"""The rate of lifecycles that a pool sustains in a closed loop."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from benchmarks.audit import audit_pool
from benchmarks.bench import Bench
from benchmarks.driver import IN_FLIGHT, Driver, drive
from benchmarks.pool import Pool, floor_pool

WINDOW_SECONDS = 6
_WARM_UP_SECONDS = 1.5


class Sustained(NamedTuple):
    per_second: float
    # CPU time for each lifecycle, by process.
    microseconds: dict[str, float]
    # From the last decision until the recorder, which commits at intervals, has committed it.
    recorder_lag: float


def sustain(
    bench: Bench,
    pool: Pool,
    seconds: float = WINDOW_SECONDS,
    meanwhile: Callable[[float], Awaitable[None]] = asyncio.sleep,
) -> Sustained:
    """Load a new pool while `meanwhile` passes the time, then drain it and audit it."""

    async def mark(driver: Driver) -> tuple[float, int, dict[str, float]]:
        # Workloads finish in batches, so a window starts and ends just after one.
        before = driver.finished
        await driver.until(lambda: driver.finished > before)
        cpu = pool.cpu_seconds() | {"driver": time.process_time()}
        return driver.heard_at, driver.finished, cpu

    async def load() -> tuple[Driver, float, dict[str, float]]:
        async with drive(pool.bus) as driver:
            driver.submit_until(math.inf, min(IN_FLIGHT, bench.size(10 * IN_FLIGHT, 50)))
            await asyncio.sleep(bench.seconds(_WARM_UP_SECONDS))
            began, first, cpu_before = await mark(driver)
            await meanwhile(bench.seconds(seconds))
            ended, last, cpu = await mark(driver)
            await driver.drain()
        used = {name: 1e6 * (cpu[name] - cpu_before[name]) / (last - first) for name in cpu}
        return driver, (last - first) / (ended - began), used

    driver, per_second, microseconds = asyncio.run(load())
    if "recorder" in pool.processes:
        pool.wait_until_read("recorder", driver.decisions)
    lag = time.monotonic() - driver.heard_at
    audit_pool(pool.bus).expect_all_succeeded(driver.submitted)
    return Sustained(per_second, microseconds, lag)


def sustain_floor(bench: Bench) -> Sustained:
    with floor_pool(bench) as pool:
        return sustain(bench, pool, WINDOW_SECONDS * 2 / 3)  # Its audit takes longer than its run.
