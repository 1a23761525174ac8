"""Looks back from the end of the decisions topic: at the last few, and for an earlier config."""

import asyncio
from collections import deque
from collections.abc import Collection
from contextlib import aclosing, suppress
from typing import Any

from msgspec import Struct

from berth.client.decisions.lookback import read_backwards
from berth.client.decisions.reading import decision_in, decisions_span, read_decision, read_records
from berth.log.base import Log, LogUnavailable, Span
from berth.model import topics
from berth.model.config import Config
from berth.model.decisions import ConfigAccepted
from berth.model.errors import NotFound
from berth.wire.events import InvalidEvent

_KEPT = 100
_BATCH = 20
_PATIENCE_SECONDS = 3.0
# What can be large, or is for the workload's owner alone.
_LEFT_OUT = {"payload", "pod_sets", "config", "nodes", "master_address", "indexes", "unsuccessful"}


class RecentDecisions:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._lock = asyncio.Lock()
        self._kept: deque[dict[str, Any]] = deque(maxlen=_KEPT)
        self._position = 0

    async def read(self) -> list[dict[str, Any]]:
        """In brief, and the newest first. In an outage, those that were last seen."""
        with suppress(TimeoutError, LogUnavailable):
            async with asyncio.timeout(_PATIENCE_SECONDS if self._kept else None), self._lock:
                await self._catch_up()
        return list(self._kept)

    async def _catch_up(self) -> None:
        oldest, end = await decisions_span(self._log)
        # On Kafka each commit takes an offset too.
        start = max(oldest, end - 2 * _KEPT)
        if not start <= self._position <= end:
            self._kept.clear()
            self._position = start
        async with aclosing(read_records(self._log, Span(self._position, end), _BATCH)) as batches:
            async for records in batches:
                for record in records:
                    with suppress(InvalidEvent):
                        decision = decision_in(record)
                        brief = {"type": decision.type, **fields_of(decision, _LEFT_OUT)}
                        self._kept.appendleft(brief)
                self._position = records[-1].offset + 1
        self._position = end


def fields_of(struct: Struct, left_out: Collection[str] = ()) -> dict[str, Any]:
    """By their names in JSON."""
    names = zip(struct.__struct_fields__, struct.__struct_encode_fields__, strict=True)
    return {key: getattr(struct, name) for name, key in names if name not in left_out}


async def earlier_config(log: Log, revision: int, latest: int) -> Config:
    if revision > latest:
        raise NotFound(f"There is no revision {revision}: the latest is {latest}.")
    oldest = latest
    async with aclosing(read_backwards(log, topics.DECISIONS)) as records:
        async for record in records:
            decision = read_decision(record) if record.key is None else None
            if isinstance(decision, ConfigAccepted):
                oldest = decision.revision
                if oldest == revision:
                    return decision.config
    raise NotFound(
        f"Revision {revision} has expired from the decisions topic: the oldest is {oldest}."
    )
