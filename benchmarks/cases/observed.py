"""What it costs to be watched: a scrape every 15 s, and an open live page."""

import asyncio
from collections.abc import Iterator
from functools import partial

from benchmarks.audit import require
from benchmarks.bench import Bench
from benchmarks.figures import Figure, at_most
from benchmarks.pool import Pool, running_pool
from benchmarks.sustained import sustain
from tests.support.pools import fetch

_SCRAPE_SECONDS = 15
_POLL_SECONDS = 2
# What the page asks for beside the overview, in a pool without nodes.
_PANELS = (
    "queue-tree?limit=14",
    "workloads?limit=10&state=waiting&eligible=true&fold=true",
    "recent-decisions?limit=10",
)
_SCRAPES = 10


def observed(bench: Bench) -> Iterator[Figure]:
    bench.note("Runs can differ by more than 5%. The CPU time of a scrape is the steadier figure.")
    for run in range(bench.runs):
        runs = {}
        for is_watched in (False, True) if run % 2 else (True, False):
            with running_pool(bench) as pool:
                meanwhile = partial(_watch, pool) if is_watched else asyncio.sleep
                runs[is_watched] = sustain(bench, pool, _SCRAPE_SECONDS, meanwhile)
                if is_watched:
                    scrape = _scrape_cpu_seconds(pool)
        for name, each in ("unwatched", runs[False]), ("watched", runs[True]):
            yield Figure(f"{name}: lifecycles", each.per_second, "/s")
            for service in "scheduler", "recorder":
                cpu = each.microseconds[service]
                yield Figure(f"{name}: {service}'s CPU a lifecycle", cpu, "µs")
        lost = 1 - runs[True].per_second / runs[False].per_second
        yield Figure("throughput lost", 100 * lost, "%", at_most(5))
        yield Figure("scheduler's CPU for a scrape", 1000 * scrape, "ms")
        yield Figure("the same, of 15 s", 100 * scrape / _SCRAPE_SECONDS, "%", at_most(5))


def _get(url: str) -> None:
    require(fetch(url), f"{url} did not answer")


async def _watch(pool: Pool, seconds: float) -> None:
    async def scrape() -> None:
        await asyncio.sleep(seconds / 3)
        for service in pool.processes:
            await asyncio.to_thread(_get, f"{pool.url(service)}/metrics")

    async def poll() -> None:
        api, loop = f"{pool.url('recorder')}/api/public", asyncio.get_running_loop()
        end = loop.time() + seconds
        while loop.time() < end:
            await asyncio.to_thread(_get, f"{api}/pool")
            await asyncio.gather(*(asyncio.to_thread(_get, f"{api}/{name}") for name in _PANELS))
            await asyncio.sleep(min(_POLL_SECONDS, end - loop.time()))

    await asyncio.gather(scrape(), poll())


def _scrape_cpu_seconds(pool: Pool) -> float:
    before = pool.cpu_seconds()["scheduler"]
    for _ in range(_SCRAPES):
        _get(f"{pool.url('scheduler')}/metrics")
    return (pool.cpu_seconds()["scheduler"] - before) / _SCRAPES
