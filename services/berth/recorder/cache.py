"""Reads the pool for the live page: on request only, and more seldom the more that costs."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import NamedTuple

from berth.client.decisions import decision_in
from berth.log import Bus
from berth.log.base import Log, Partition, Span
from berth.model import topics
from berth.model.decisions import AnyDecision
from berth.recorder.snapshot import PoolSnapshot, fields_of
from berth.runtime.context import Clock
from berth.runtime.tasks import SingleFlight
from berth.store import load_engine
from berth.wire.codec import encode
from berth.wire.events import InvalidEvent

_SHARE_OF_A_CORE = 0.03
_SHORTEST_LIFE_SECONDS = 1.5
_IDLE_SECONDS = 60
_KEPT_ANSWERS = 64
_RECENT_DECISIONS = 100
# What can be large, or is for the workload's owner alone.
_LEFT_OUT = {"payload", "pod_sets", "config", "nodes", "master_address", "indexes", "unsuccessful"}


class Reading(NamedTuple):
    snapshot: PoolSnapshot
    decisions: list[dict[str, object]]


class PoolCache:
    def __init__(self, bus: Bus, clock: Clock) -> None:
        self._bus, self._clock = bus, clock
        self._lock = asyncio.Lock()
        self._refreshing = SingleFlight(self._refresh)
        self._log: Log | None = None
        self._reading: Reading | None = None
        self._spans: dict[Partition, Span] | None = None
        self._answers: dict[str, bytes] = {}
        self._checked = self._last_request = 0.0
        # The processor time spent on the present reading, and on answers made from it.
        self._cost = 0.0
        # When the reading was last known to be current.
        self.checked_time = 0

    @property
    def life(self) -> float:
        """For how many seconds the present reading is used."""
        return max(_SHORTEST_LIFE_SECONDS, self._cost / _SHARE_OF_A_CORE)

    async def answer(self, key: str | None, make: Callable[[Reading], object]) -> bytes:
        """`make` as JSON. With a `key`, it is worked out once for each reading."""
        now = asyncio.get_running_loop().time
        reading = self._reading
        if reading is None or now() >= self._checked + self.life:
            reading = await self._refreshing.join()
        self._last_request = now()
        if key is None:
            return encode(make(reading))
        if key not in self._answers:
            if len(self._answers) >= _KEPT_ANSWERS:
                self._answers.clear()
            began = time.process_time()
            self._answers[key] = encode(make(reading))
            self._cost += time.process_time() - began
        return self._answers[key]

    async def run(self) -> None:
        """Let go of the memory and the connections whenever nobody is looking."""
        now = asyncio.get_running_loop().time
        try:
            while True:
                await asyncio.sleep(_IDLE_SECONDS)
                async with self._lock:
                    if now() > max(self._checked + self.life, self._last_request + _IDLE_SECONDS):
                        await self._release()
        finally:
            await self._refreshing.cancel()
            await self._release()

    async def _refresh(self) -> Reading:
        async with self._lock:
            began, asked_time = time.process_time(), self._clock()
            reading = self._reading = await self._read()
            self._checked, self.checked_time = asyncio.get_running_loop().time(), asked_time
            self._cost = time.process_time() - began
            self._answers.clear()
            return reading

    async def _release(self) -> None:
        log, self._log, self._reading = self._log, None, None
        self._answers.clear()
        if log is not None:
            await log.close()

    async def _read(self) -> Reading:
        log = self._log = self._log or self._bus.open()
        spans = await log.spans(topics.STATE) | await log.spans(topics.DECISIONS)
        if self._reading is not None and spans == self._spans:
            return self._reading
        # The decisions come first, so that the state knows every workload that they name.
        decisions = await _recent_decisions(log, spans.get(topics.DECISIONS_PARTITION, Span(0, 0)))
        self._reading, self._spans = None, spans
        engine = await load_engine(log)
        # In a thread, so that a large pool does not hold up the services of this process.
        return Reading(await asyncio.to_thread(PoolSnapshot, engine), decisions)


async def _recent_decisions(log: Log, span: Span) -> list[dict[str, object]]:
    """The newest come first."""
    start, end = span
    decisions: list[AnyDecision] = []
    if end > start:
        # On Kafka each commit takes an offset too.
        tail = {topics.DECISIONS_PARTITION: max(start, end - 2 * _RECENT_DECISIONS)}
        async with aclosing(log.read(topics.DECISIONS, tail)) as batches:
            async for records in batches:
                for record in records[-_RECENT_DECISIONS:]:
                    with suppress(InvalidEvent):
                        decisions.append(decision_in(record))
    return [_in_brief(decision) for decision in reversed(decisions[-_RECENT_DECISIONS:])]


def _in_brief(decision: AnyDecision) -> dict[str, object]:
    return {"type": decision.type, **fields_of(decision, _LEFT_OUT)}
