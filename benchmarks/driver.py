"""The producer and the downstream system of live cases, for Berth and the floor alike.

It shares the machine with them, so it fills in templates, sends batches and parses no JSON.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from time import monotonic

import orjson

from benchmarks.audit import require
from benchmarks.traffic import Document, Traffic, standard_traffic
from berth.log import Bus
from berth.log.base import Log, Message
from berth.model import topics

IN_FLIGHT = 4000

_BATCH = 2000
_STALL_SECONDS = 90
_TICK_SECONDS = 0.002
_COMPLETED = b'{"type":"workload.completed","id":"%b","attempt":1}'
_KIND = slice(len('{"type":"workload.'), len('{"type":"workload.') + 6)


class Driver:
    def __init__(self, log: Log, traffic: Traffic, *, completes: bool) -> None:
        self.submitted = self.queued = self.admitted = self.finished = self.decisions = 0
        self.heard_at = monotonic()
        self._log, self._traffic, self._completes = log, traffic, completes
        self._total: float = 0
        self._in_flight = math.inf
        self._reports: list[Message] = []
        self._admitted_at: dict[bytes | None, float] | None = None
        self._may_send, self._heard = asyncio.Event(), asyncio.Event()
        self._tasks = [asyncio.create_task(self._send()), asyncio.create_task(self._listen())]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    def submit_until(self, total: float, in_flight: float = math.inf) -> None:
        """Submit until `total` have been sent in all, with at most `in_flight` unfinished."""
        self._total, self._in_flight = total, in_flight
        self._may_send.set()

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for the batch of decisions that makes `condition` true."""
        began = monotonic()
        while not condition():
            for task in self._tasks:
                if task.done():
                    task.result()
            silence = monotonic() - max(began, self.heard_at)
            require(silence < _STALL_SECONDS, f"no decision came for {_STALL_SECONDS} s")
            self._heard.clear()
            await self._heard.wait()

    async def queue_up_to(self, total: int) -> None:
        self.submit_until(total)
        await self.until(lambda: self.queued >= total)

    async def apply(self, config: Document) -> float:
        """Returns the seconds until the next decision, which in a quiet pool is the answer."""
        applied = orjson.dumps({"type": "config.applied", "config": config})
        before, began = self.decisions, monotonic()
        await self._log.publish({topics.CONFIG: [(None, applied)]})
        await self.until(lambda: self.decisions > before)
        return self.heard_at - began

    async def drain(self) -> None:
        self.submit_until(self.submitted)
        await self.until(lambda: self.finished >= self.submitted)

    async def latencies(self, per_second: float, seconds: float) -> list[float]:
        """Submit at a steady rate, and return the milliseconds to each admission.

        They count from when a submission was due, so that a slow send hides nothing.
        """
        first, count = self.submitted, math.ceil(per_second * seconds)
        admitted_at = self._admitted_at = {}
        began = monotonic()
        while self._total < first + count:
            self.submit_until(first + min(count, int((monotonic() - began) * per_second) + 1))
            await asyncio.sleep(_TICK_SECONDS)
        await self.until(lambda: self.finished >= first + count)
        self._admitted_at = None
        names = (self._traffic.submission(first + n)[0] for n in range(count))
        return [1000 * (admitted_at[name] - began - n / per_second) for n, name in enumerate(names)]

    async def _send(self) -> None:
        try:
            while await self._may_send.wait():
                first = self.submitted
                last = int(min(self._total, self.finished + self._in_flight, first + _BATCH))
                submissions = list(map(self._traffic.submission, range(first, last)))
                reports, self._reports = self._reports, []
                self.submitted += len(submissions)
                if submissions or reports:
                    await self._log.publish(
                        {topics.WORKLOADS: submissions, topics.REPORTS: reports}
                    )
                else:
                    self._may_send.clear()
        finally:
            self._heard.set()

    async def _listen(self) -> None:
        try:
            async with self._log.follow([topics.DECISIONS]) as reader:
                while True:
                    if records := await reader.poll(6000, 0.5):
                        self.heard_at = monotonic()
                        self._count([(record.key, record.value or b"") for record in records])
                        self._may_send.set()
                    self._heard.set()
                    await asyncio.sleep(0)
        finally:
            self._heard.set()

    def _count(self, decisions: list[tuple[bytes | None, bytes]]) -> None:
        kinds = [value[_KIND] for _, value in decisions]
        admitted = [
            key for (key, _), kind in zip(decisions, kinds, strict=True) if kind == b"admitt"
        ]
        self.decisions += len(kinds)
        self.queued += kinds.count(b"queued")
        self.admitted += len(admitted)
        self.finished += kinds.count(b"finish")
        if self._completes:
            self._reports += [(name, _COMPLETED % name) for name in admitted]
        if self._admitted_at is not None:
            self._admitted_at |= dict.fromkeys(admitted, self.heard_at)


@asynccontextmanager
async def drive(
    bus: Bus, traffic: Traffic | None = None, *, completes: bool = True
) -> AsyncIterator[Driver]:
    """Configure a new pool. With `completes`, each workload ends once its admission is seen."""
    traffic = traffic or standard_traffic()
    async with bus.open() as log:
        driver = Driver(log, traffic, completes=completes)
        try:
            await driver.apply(traffic.config)
            yield driver
        finally:
            await driver.close()
