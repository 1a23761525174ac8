"""Reads the pool for the live page: on request only, and more seldom the more that costs."""

import asyncio
import time
from contextlib import aclosing, suppress

from berth.log import Bus
from berth.log.base import Log, Partition, Span
from berth.model import topics
from berth.model.decisions import Decision
from berth.recorder.history import DECISIONS, decision_in
from berth.recorder.snapshot import PoolSnapshot
from berth.runtime.context import wall_clock
from berth.store.state import read_state
from berth.wire.events import InvalidEvent

_SHARE_OF_A_CORE = 0.03
_SHORTEST_LIFE_SECONDS = 1.5
_IDLE_SECONDS = 60
_RECENT_DECISIONS = 100
# What can be large, or is for the workload's owner alone.
_LEFT_OUT = {"payload", "pod_sets", "config", "nodes", "master_address"}


class Reading:
    """One look at the pool, with the answers that have been made from it."""

    def __init__(self, snapshot: PoolSnapshot, decisions: list[dict[str, object]]) -> None:
        self.snapshot = snapshot
        self.decisions = decisions
        self.answers: dict[str, bytes] = {}


class PoolCache:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._lock = asyncio.Lock()
        self._log: Log | None = None
        self._reading: Reading | None = None
        self._spans: dict[Partition, Span] | None = None
        self._expires = 0.0
        self._last_request = 0.0
        # When the reading was last known to be current, and for how many seconds it is kept.
        self.checked_time = 0
        self.life = _SHORTEST_LIFE_SECONDS

    async def get(self) -> Reading:
        now = asyncio.get_running_loop().time
        async with self._lock:
            if self._reading is None or now() >= self._expires:
                began, self.checked_time = time.process_time(), wall_clock()
                self._reading = await self._read()
                cost = time.process_time() - began
                self.life = max(_SHORTEST_LIFE_SECONDS, cost / _SHARE_OF_A_CORE)
                self._expires = now() + self.life
            self._last_request = now()
            return self._reading

    async def run(self) -> None:
        """Let go of the memory and the connections whenever nobody is looking."""
        now = asyncio.get_running_loop().time
        try:
            while True:
                await asyncio.sleep(_IDLE_SECONDS)
                async with self._lock:
                    if now() > max(self._expires, self._last_request + _IDLE_SECONDS):
                        await self._release()
        finally:
            await self._release()

    async def _release(self) -> None:
        log, self._log, self._reading = self._log, None, None
        if log is not None:
            await log.close()

    async def _read(self) -> Reading:
        log = self._log = self._log or self._bus.open()
        spans = await log.spans(topics.STATE)
        if self._reading is not None and spans == self._spans:
            return self._reading
        # The decisions come first, so that the state knows every workload that they name.
        decisions = await _recent_decisions(log)
        saved = await read_state(log)
        self._reading, self._spans = None, spans
        # In a thread, so that a large pool does not hold up the services of this process.
        return Reading(await asyncio.to_thread(lambda: PoolSnapshot(saved.engine())), decisions)


async def _recent_decisions(log: Log) -> list[dict[str, object]]:
    """The newest come first."""
    start, end = (await log.spans(topics.DECISIONS)).get(DECISIONS, (0, 0))
    decisions: list[Decision] = []
    if end > start:
        # On Kafka each commit takes an offset too.
        tail = {DECISIONS: max(start, end - 2 * _RECENT_DECISIONS)}
        async with aclosing(log.read(topics.DECISIONS, tail)) as batches:
            async for records in batches:
                for record in records[-_RECENT_DECISIONS:]:
                    with suppress(InvalidEvent):
                        decisions.append(decision_in(record))
    return [_in_brief(decision) for decision in reversed(decisions[-_RECENT_DECISIONS:])]


def _in_brief(decision: Decision) -> dict[str, object]:
    names = zip(decision.__struct_fields__, decision.__struct_encode_fields__, strict=True)
    fields = {key: getattr(decision, name) for name, key in names if name not in _LEFT_OUT}
    return {"type": decision.__struct_config__.tag, **fields}
