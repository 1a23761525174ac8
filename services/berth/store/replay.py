"""Deciding a pool's journal again, and comparing the result with its decisions."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import aclosing
from typing import NamedTuple

import msgspec

from berth.engine import Engine
from berth.log.base import Log, Partition, Positions, Reader, Span
from berth.model import topics
from berth.model.errors import BerthError
from berth.store.journal import Snapshot, Step, read_journal
from berth.wire.codec import UNREADABLE, encode

# A transaction becomes visible on its topics one after another, not at the same instant.
_SKEW_SECONDS = 2.0


class Difference(NamedTuple):
    """The two versions of a decision. None means that there is no such decision."""

    seq: int
    recorded: bytes | None
    replayed: bytes | None


class Verification(NamedTuple):
    steps: int
    # The decisions that were confirmed, which are those from `first_seq` on.
    confirmed: int
    first_seq: int
    difference: Difference | None


class _Seq(msgspec.Struct):
    seq: int


def _seq_of(value: bytes) -> int:
    try:
        return msgspec.json.decode(value, type=_Seq).seq
    except UNREADABLE:
        return 0


class _Recorded:
    """The decisions topic, one value at a time."""

    def __init__(self, reader: Reader, ends: Positions) -> None:
        self._reader = reader
        self._ends = ends
        self._values: deque[bytes] = deque()

    async def peek(self, patience: float = 0) -> bytes | None:
        """The next value. Past the end that the topic had at first, wait for `patience` seconds."""
        deadline = asyncio.get_running_loop().time() + patience
        while not self._values:
            if self._reader.reached(self._ends) and asyncio.get_running_loop().time() >= deadline:
                return None
            self._values += [record.value or b"" for record in await self._reader.poll(5000, 0.05)]
        return self._values[0]

    async def take(self) -> bytes | None:
        if self._values or await self.peek(_SKEW_SECONDS) is not None:
            return self._values.popleft()
        return None

    async def skip_through(self, seq: int) -> None:
        while (value := await self.peek()) is not None and _seq_of(value) <= seq:
            self._values.popleft()


async def verify_history(
    log: Log, on_progress: Callable[[int], None] = lambda _: None
) -> Verification:
    """Confirm each decision byte for byte, from the journal's oldest snapshot to its end.

    It takes no seat, so a scheduler may be running. `on_progress` gets the count so far.
    """
    journal_spans = await log.spans(topics.JOURNAL)
    async with log.follow([topics.DECISIONS]) as reader, aclosing(read_journal(log)) as journal:
        recorded = _Recorded(reader, await reader.ends())
        snapshot = await anext(journal, None)
        if not isinstance(snapshot, Snapshot):
            raise BerthError(
                f"{log.pool}.{topics.JOURNAL} has nothing to replay: "
                "no scheduler has run in this pool, or its journal has expired."
            )
        engine = Engine(snapshot.parts)
        await recorded.skip_through(engine.seq)
        first_seq = engine.seq + 1
        spans = await log.spans(topics.DECISIONS)
        if any(span.start for span in spans.values()) and (oldest := await recorded.peek()):
            first_seq = max(first_seq, _seq_of(oldest))  # The earlier decisions have expired.
        steps = confirmed = 0

        def result(difference: Difference | None) -> Verification:
            return Verification(steps, confirmed, first_seq, difference)

        async for step in journal:
            assert isinstance(step, Step)
            if step.takeover:
                engine = Engine(list(engine.snapshot()))
            steps += 1
            for decision in engine.step(step.events, step.now, timers=step.timers):
                if decision.seq >= first_seq:
                    original, replayed = await recorded.take(), encode(decision)
                    if original != replayed:
                        return result(Difference(decision.seq, original, replayed))
                    confirmed += 1
            engine.changes()  # Both would grow if nobody took them.
            engine.take_tally()
            on_progress(confirmed)

        if (surplus := await recorded.peek()) is not None and not await _belongs_to_later_step(
            log, journal_spans, surplus, engine.seq
        ):
            return result(Difference(engine.seq + 1, surplus, None))
        return result(None)


async def _belongs_to_later_step(
    log: Log, journal_spans: dict[Partition, Span], value: bytes, seq: int
) -> bool:
    """Whether a running scheduler can have written `value` since the journal was read."""
    if _seq_of(value) != seq + 1:
        return False
    if await log.spans(topics.JOURNAL) == journal_spans:
        await asyncio.sleep(_SKEW_SECONDS)
    return await log.spans(topics.JOURNAL) != journal_spans
