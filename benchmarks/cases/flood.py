"""One tenant's answers while another sends the largest legal messages, under a cap on memory."""

import asyncio
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median
from time import monotonic

import orjson

from benchmarks.audit import audit_pool, require
from benchmarks.bench import Bench
from benchmarks.figures import Figure, at_most
from benchmarks.pool import MIB, Pool, empty_pool
from berth.log.base import Log
from berth.model import topics
from tests.support.floods import KINDS, cap_memory, largest_messages
from tests.support.pools import start_service

# Enough that the scheduler never runs out, and no more, or the broker's disk would fill.
_TURNS_AHEAD = 10
_EVERY_SECONDS = 0.25
_STALL_SECONDS = 90
_QUOTAS = [{"flavor": "default", "nominal": {"cpu": 100_000}}]
_CONFIG = {"queues": {name: {"tenant": name, "quotas": _QUOTAS} for name in ("red", "blue")}}


def flood(bench: Bench) -> Iterator[Figure]:
    seconds = bench.seconds(90)
    bench.note(f"Messages of 1 MiB for {seconds:.0f} s. The scheduler may map 1 GiB.")
    for _ in range(bench.runs):
        for name, bus in ("Kafka", bench.kafka_bus()), ("embedded", bench.embedded_bus()):
            with empty_pool(bench, bus) as pool:
                scheduler = start_service(
                    pool.commands, "scheduler", bus=bus, preexec_fn=cap_memory
                )
                tenants = _Tenants()
                asyncio.run(tenants.run(pool, seconds))
                require(scheduler.poll() is None, f"the scheduler ended: {scheduler.output()}")
                peak = _peak_bytes(scheduler.pid)
                audit_pool(bus)
            yield Figure(f"{name}: the other's slowest answer", max(tenants.waits), "s", at_most(5))
            yield Figure(f"{name}: its median answer", median(tenants.waits), "s")
            yield Figure(f"{name}: the flood, as read", KINDS * tenants.turn / seconds, "MiB/s")
            yield Figure(f"{name}: the scheduler's peak memory", peak / MIB, "MiB")


def _peak_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) << 10


class _Tenants:
    def __init__(self) -> None:
        # The last of the flood's turns that has had an answer.
        self.turn = 0
        self.waits: list[float] = []
        self._due: dict[str, float] = {}

    async def run(self, pool: Pool, seconds: float) -> None:
        async with pool.bus.open() as red, pool.bus.open() as blue:
            applied = orjson.dumps({"type": "config.applied", "config": _CONFIG})
            await blue.ensure_topics([topics.workloads_topic(name) for name in ("red", "blue")])
            await blue.publish({topics.CONFIG: [(None, applied)]})
            async with asyncio.TaskGroup() as group:
                others = group.create_task(self._pour(red)), group.create_task(self._listen(blue))
                await self._submit(blue, seconds)
                for task in others:
                    task.cancel()

    async def _pour(self, log: Log) -> None:
        messages, sent = largest_messages("red", "red"), 0
        while True:
            while sent > self.turn + _TURNS_AHEAD:
                await asyncio.sleep(0.01)
            await log.publish({"workloads.red": [(None, m) for m in islice(messages, KINDS)]})
            sent += 1

    async def _submit(self, log: Log, seconds: float) -> None:
        """Waits count from when a submission was due, so that a slow send hides nothing."""
        began = monotonic()
        for number in range(round(seconds / _EVERY_SECONDS)):
            due = self._due[f"blue/{number}"] = began + number * _EVERY_SECONDS
            await asyncio.sleep(due - monotonic())
            event = {"type": "workload.submitted", "id": f"blue/{number}", "queue": "blue"}
            value = orjson.dumps(event | {"requests": {"cpu": 1}})
            await log.publish({"workloads.blue": [(None, value)]})
        while self._due:
            is_late = monotonic() - min(self._due.values()) > _STALL_SECONDS
            require(not is_late, f"a submission had no answer in {_STALL_SECONDS} s")
            await asyncio.sleep(0.05)

    async def _listen(self, log: Log) -> None:
        async with log.follow([topics.DECISIONS]) as reader:
            while True:
                for record in await reader.poll(1000, 1):
                    id = (record.key or b"").decode()
                    if id.startswith("red/"):
                        self.turn = max(self.turn, int(id.removeprefix("red/").partition("-")[0]))
                    elif id in self._due:
                        answer = orjson.loads(record.value or b"")
                        require(answer["type"] == "workload.queued", f"it was refused: {answer}")
                        self.waits.append(monotonic() - self._due.pop(id))
