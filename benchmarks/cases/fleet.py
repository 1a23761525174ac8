"""Live placement, from an empty fleet to three quarters full, while every node sends heartbeats."""

import asyncio
from collections.abc import Iterator
from functools import cache
from statistics import mean
from time import monotonic

import orjson

from benchmarks.audit import Audit, require
from benchmarks.bench import Bench
from benchmarks.driver import drive
from benchmarks.figures import Figure, at_least
from benchmarks.gpu_mix import CONFIG, PODS_A_NODE, GpuMix
from benchmarks.pool import Pool, running_pool
from benchmarks.sustained import sustain_floor
from benchmarks.traffic import Document, Traffic
from berth.log.base import Log, Message
from berth.model import topics
from berth.model.host_stats import CoreUsage, Disk, HostStats, Memory
from berth.wire.codec import encode

_HEARTBEAT_SECONDS = 10
_GIB = 1 << 30


def fleet(bench: Bench) -> Iterator[Figure]:
    mix, floor = GpuMix(bench), sustain_floor(bench).per_second
    nodes = [mix.node(number) for number in range(bench.size(15_000, 30))]
    heartbeats, pods = list(map(_heartbeat, nodes)), PODS_A_NODE * len(nodes)
    size = mean(len(value or b"") for _, value in heartbeats)
    bench.note(f"A heartbeat has the figures of each core, and {size:,.0f} bytes on average.")
    yield Figure("floor: lifecycles", floor, "/s")
    for _ in range(bench.runs):
        with running_pool(bench) as pool:
            placed, seconds, beats, cpu = asyncio.run(_place(pool, mix, heartbeats, pods))
            pool.stop()  # Or the nodes, now silent, would be lost during the audit.
            audit = Audit(nodes=True)
            audit.add_events(map(orjson.dumps, nodes))
            audit.add_events(mix.pod(number)[1] or b"" for number in range(pods))
            audit.add_pool(pool.bus)
        audit.expect("workload.queued", pods)
        audit.expect("workload.evicted", 0)
        require(placed > 0.9 * pods, f"only {placed:,} of {pods:,} pods were placed")
        yield Figure("pods placed", placed, "")
        yield Figure("pods", placed / seconds, "/s", at_least(2000))
        yield Figure("pods / floor", placed / seconds / floor, "x", at_least(0.1))
        yield Figure("heartbeats read", beats / seconds, "/s")
        yield Figure("scheduler's CPU a pod, with the heartbeats", 1e6 * cpu / placed, "µs")


async def _place(
    pool: Pool, mix: GpuMix, heartbeats: list[Message], pods: int
) -> tuple[int, float, int, float]:
    """Returns the pods placed, the seconds, the heartbeats read and the scheduler's CPU time."""
    async with (
        drive(pool.bus, Traffic(CONFIG, mix.pod), completes=False) as driver,
        pool.bus.open() as log,
    ):
        await log.publish({topics.NODES: heartbeats})
        await asyncio.to_thread(pool.wait_until_read, "scheduler", len(heartbeats) + 1)
        read, cpu = pool.events_read("scheduler"), pool.cpu_seconds()["scheduler"]
        beating, began = asyncio.create_task(_beat(log, heartbeats)), monotonic()
        try:
            await driver.queue_up_to(pods)
            if beating.done():
                beating.result()
        finally:
            beating.cancel()
            await asyncio.wait([beating])
        # Heartbeats fall behind in such a flood, so the time runs until they are all read too.
        beats = sum(end for _, end in (await log.spans(topics.NODES)).values()) - len(heartbeats)
        await asyncio.to_thread(pool.wait_until_read, "scheduler", read + pods + beats)
        cpu = pool.cpu_seconds()["scheduler"] - cpu
        return driver.admitted, monotonic() - began, beats, cpu


async def _beat(log: Log, heartbeats: list[Message]) -> None:
    began, sent, nodes = monotonic(), 0, len(heartbeats)
    while True:
        due = int((monotonic() - began) / _HEARTBEAT_SECONDS * nodes)
        await log.publish({topics.NODES: [heartbeats[n % nodes] for n in range(sent, due)]})
        sent = due
        await asyncio.sleep(0.05)


def _heartbeat(node: Document) -> Message:
    stats = orjson.Fragment(_stats(int(node["capacity"]["cpu"])))
    return node["node"].encode(), orjson.dumps(node | {"stats": stats})


@cache
def _stats(cores: int) -> bytes:
    disk = Disk("/dev/nvme0n1p1", "/", 900 * _GIB, 300 * _GIB, 600 * _GIB, 33.33, 4.2)
    stats = HostStats(
        timestamp=1_700_000_000_000,
        uptime=86_400,
        memory=Memory(512 * _GIB, 300 * _GIB, 212 * _GIB, 100 * _GIB),
        cpu=[CoreUsage(f"cpu{n}", 41.5, 3.25, 55.25, 44.75, 1118.75) for n in range(cores)],
        cpu_ticks_consumed=1118.75 * cores,
        disks=[disk],
        alloc_dir=disk,
    )
    return encode(stats)
