"""What a config costs a large pool, when it differs from the one in force by one quota."""

import asyncio
from collections.abc import Iterator

from benchmarks.audit import audit_pool
from benchmarks.bench import Bench
from benchmarks.driver import drive
from benchmarks.figures import Figure, at_most
from benchmarks.pool import Pool, running_pool
from benchmarks.traffic import QUEUE_SIZE, queue, standard_traffic

# For the statuses and summaries of what came before.
_SETTLING_SECONDS = 5


def one_quota(bench: Bench) -> Iterator[Figure]:
    queues, live = bench.size(10_000, 10), bench.size(100_000, 100)
    bench.note(f"{queues:,} queues and {live:,} live workloads. Each run is a change in one pool.")
    with running_pool(bench) as pool:
        figures = asyncio.run(_change(bench, pool, queues, live))
        audit = audit_pool(pool.bus)
    audit.expect("config.accepted", 1 + bench.runs)
    audit.expect("workload.admitted", live)
    audit.expect("workload.evicted", 0)
    yield from figures


async def _change(bench: Bench, pool: Pool, queues: int, live: int) -> list[Figure]:
    traffic, figures = standard_traffic(queues), []
    specs = traffic.config["queues"]
    async with drive(pool.bus, traffic, completes=False) as driver:
        driver.submit_until(live)
        await driver.until(lambda: driver.admitted >= live)
        for run in range(1, bench.runs + 1):
            await asyncio.sleep(bench.seconds(_SETTLING_SECONDS))
            nominal = specs["q0"]["quotas"][0]["nominal"] | {"cpu": QUEUE_SIZE + run}
            specs["q0"] = queue("c0", nominal, **specs["q0"]["preemption"])
            before = pool.cpu_seconds()["scheduler"]
            seconds = await driver.apply(traffic.config)
            figures += [
                Figure("from sending it to its answer", seconds, "s", at_most(1)),
                Figure("the scheduler's CPU time", pool.cpu_seconds()["scheduler"] - before, "s"),
            ]
    return figures
