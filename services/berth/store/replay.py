"""Deciding a pool's journal again, and comparing the result with its decisions."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import aclosing
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from berth.engine import Engine
from berth.log.base import Log, Partition, Positions, Reader, Span
from berth.model import topics
from berth.model.decisions import Admitted, Decision, Evicted, Finished, Requeued
from berth.model.errors import BerthError
from berth.store.documents import STORED_VERSION
from berth.store.follower import find_head
from berth.store.journal import Snapshot, Step, read_journal
from berth.wire.codec import UNREADABLE, encode

# A transaction becomes visible on its topics one after another, not at the same instant.
_SKEW_SECONDS = 2.0
_ADDED_IN_2: dict[type, tuple[str, ...]] = {
    Admitted: ("user", "max_runtime_seconds", "uniformity_label"),
    Evicted: ("admission_seq",),
    Requeued: ("reason",),
    Finished: ("reason", "name", "user"),
}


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
    # Whether an earlier version of Berth, whose policy may differ, took that decision.
    is_earlier_version: bool = False
    # Ranges of `seq` that were passed over: from where an earlier version decided otherwise, or
    # the journal has a break, to the next snapshot.
    skipped: tuple[range, ...] = ()


class _Seq(msgspec.Struct):
    seq: int


def seq_of(value: bytes) -> int:
    try:
        return msgspec.json.decode(value, type=_Seq).seq
    except UNREADABLE:
        return 0


def _as_written(decision: Decision, stored_version: int) -> bytes:
    """Without the fields that decisions have gained since the journal had that format."""
    if stored_version == 1:
        decision = replace(decision, **dict.fromkeys(_ADDED_IN_2.get(type(decision), ())))
        if isinstance(decision, Admitted):
            decision.pod_sets = tuple(
                replace(pods, node_affinity=(), one_per_node=False) for pods in decision.pod_sets
            )
    return encode(decision)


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

    async def confirm(self, decision: bytes) -> bool:
        """Move past the next value if it is `decision`."""
        if (self._values[0] if self._values else await self.peek(_SKEW_SECONDS)) != decision:
            return False
        self._values.popleft()
        return True

    async def skip_through(self, seq: int) -> None:
        while (value := await self.peek()) is not None and seq_of(value) <= seq:
            self._values.popleft()


class _Replay:
    def __init__(self, engine: Engine, recorded: _Recorded, first_seq: int) -> None:
        self.engine = engine
        self.confirmed = 0
        self.difference: Difference | None = None
        self.is_earlier_version = False
        self._recorded = recorded
        self._first_seq = first_seq
        self._steps = 0
        self._skipped: list[range] = []

    async def take(self, step: Step) -> None:
        if step.takeover:
            self.engine = Engine(list(self.engine.snapshot()))
        self._steps += 1
        self.is_earlier_version = step.v < STORED_VERSION
        for decision in self.engine.replay(
            step.events, step.now, timers=step.timers, cuts=step.cuts
        ):
            if decision.seq >= self._first_seq:
                if not await self._recorded.confirm(replayed := _as_written(decision, step.v)):
                    original = await self._recorded.peek()
                    self.difference = Difference(decision.seq, original, replayed)
                    return
                self.confirmed += 1
        self.engine.changes()  # Both would grow if nobody took them.
        self.engine.take_tally()

    async def start_afresh(self, snapshot: Snapshot) -> None:
        unconfirmed = self.difference.seq if self.difference else self.engine.seq + 1
        self.engine, self.difference = Engine(snapshot.parts), None
        await self._recorded.skip_through(self.engine.seq)
        if skipped := range(max(unconfirmed, self._first_seq), self.engine.seq + 1):
            self._skipped.append(skipped)

    def result(self) -> Verification:
        return Verification(
            *(self._steps, self.confirmed, self._first_seq, self.difference),
            is_earlier_version=self.is_earlier_version and self.difference is not None,
            skipped=tuple(self._skipped),
        )


async def verify_history(
    log: Log, on_progress: Callable[[int], None] = lambda _: None
) -> Verification:
    """Confirm each decision byte for byte, from the journal's oldest snapshot to its end.

    It joins no election, so a scheduler may be running. `on_progress` gets the count so far.
    """
    head, journal_spans = await find_head(log), await log.spans(topics.JOURNAL)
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
        first_seq = max(engine.seq + 1, head.first_seq if head else 1)
        spans = await log.spans(topics.DECISIONS)
        if any(span.start for span in spans.values()) and (oldest := await recorded.peek()):
            first_seq = max(first_seq, seq_of(oldest))  # The earlier decisions have expired.
        replay = _Replay(engine, recorded, first_seq)
        async for entry in journal:
            if isinstance(entry, Snapshot):
                await replay.start_afresh(entry)
            elif replay.difference is None:
                await replay.take(entry)
                on_progress(replay.confirmed)
            if replay.difference and not replay.is_earlier_version:
                break

        seq = replay.engine.seq
        if (
            replay.difference is None
            and (surplus := await recorded.peek()) is not None
            and not await _belongs_to_later_step(log, journal_spans, surplus, seq)
        ):
            replay.difference = Difference(seq + 1, surplus, None)
        return replay.result()


async def _belongs_to_later_step(
    log: Log, journal_spans: dict[Partition, Span], value: bytes, seq: int
) -> bool:
    """Whether a running scheduler can have written `value` since the journal was read."""
    if seq_of(value) != seq + 1:
        return False
    if await log.spans(topics.JOURNAL) == journal_spans:
        await asyncio.sleep(_SKEW_SECONDS)
    return await log.spans(topics.JOURNAL) != journal_spans
