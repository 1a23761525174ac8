"""From `kill -9` of the leader until the standby's first decision is visible."""

import asyncio
from collections.abc import Iterator
from time import monotonic

from benchmarks.audit import audit_pool
from benchmarks.bench import Bench
from benchmarks.driver import drive
from benchmarks.figures import Figure, at_most
from benchmarks.pool import Pool, running_pool
from benchmarks.traffic import QUEUE_SIZE, QUEUES


def failover(bench: Bench) -> Iterator[Figure]:
    live = bench.size(1_000_000, 100)
    bench.note("The standby follows the state, and the leader dies as the last workload is queued.")
    for _ in range(bench.runs):
        with running_pool(bench) as pool:
            seconds = asyncio.run(_take_over(pool, live))
            audit = audit_pool(pool.bus)
        audit.expect("workload.queued", live + 1)
        audit.expect("workload.admitted", min(live + 1, QUEUES * QUEUE_SIZE))
        audit.expect("workload.evicted", 0)
        yield Figure(f"with {live:,} live workloads", seconds, "s", at_most(8))


async def _take_over(pool: Pool, live: int) -> float:
    leader, standby = pool.processes["scheduler"], pool.commands.start("scheduler", bus=pool.bus)
    async with drive(pool.bus, completes=False) as driver:
        await driver.queue_up_to(live)
        await asyncio.to_thread(standby.wait_for, "standing by")
        began = monotonic()
        leader.kill()
        leader.wait()
        await driver.queue_up_to(live + 1)
        return driver.heard_at - began
