"""The journal: each step's events and time in the order used, and now and then a snapshot.

Nothing recovers from it, so it may expire. A document's first chunk has the key `step` or
`snapshot`, and any further ones the key `more`.
"""

from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from typing import NamedTuple, cast

from msgspec import Raw, Struct

from berth.log.base import Log, Message
from berth.model import topics
from berth.model.errors import BerthError
from berth.model.events import Event
from berth.model.state import Cuts, Facts
from berth.store.documents import (
    STORED_VERSION,
    Versioned,
    cut,
    read_facts,
    read_versioned,
)
from berth.store.snapshot import Capture
from berth.wire.codec import decoder, encode

_STEP = b"step"
_SNAPSHOT = b"snapshot"
_MORE = b"more"

# Snapshots take at most about a fifth of the journal, and there is one in any day that has steps.
_STEP_BYTES_TO_SNAPSHOT_BYTES = 4
_SNAPSHOT_EVERY_MILLIS = 6 * 3_600_000


class Step(Versioned, omit_defaults=True):
    """One call of `Engine.step`. `takeover` marks the first on an engine that was just loaded."""

    number: int
    now: int
    timers: bool
    takeover: bool
    events: list[Event]
    cuts: Cuts | None = None


class Snapshot(NamedTuple):
    """The state before the steps that follow: `Engine(snapshot.parts)`."""

    parts: list[Facts]


class _SnapshotPart(Versioned, omit_defaults=True):
    after_step: int
    part: int
    parts: int
    facts: Raw
    # The steps before it may not lead to it, so a replay starts afresh here.
    after_break: bool = False


class JournalMark(Struct, rename="camel"):
    """How far the journal has come. It is kept in the state's head."""

    step: int = 0
    snapshot_time: int = 0
    bytes_since: int = 0
    # Steps were lost, or another version took them, and no snapshot has been written since.
    is_broken: bool = False


_decode_step: Callable[[bytes], Step] = decoder(Step)
_decode_part: Callable[[bytes], _SnapshotPart] = decoder(_SnapshotPart)


class JournalWriter:
    def __init__(self, mark: JournalMark) -> None:
        self._mark = mark
        self._takeover = True
        self._parts: Iterator[_SnapshotPart] | None = None
        self._mark_at_snapshot = (0, 0)

    @property
    def busy(self) -> bool:
        return self._parts is not None

    def outgrown(self, snapshot_bytes: int) -> bool:
        return self._mark.bytes_since > _STEP_BYTES_TO_SNAPSHOT_BYTES * snapshot_bytes

    def stale(self, now: int) -> bool:
        age = abs(now - self._mark.snapshot_time)
        return self._mark.bytes_since > 0 and age > _SNAPSHOT_EVERY_MILLIS

    def add_step(self, events: bytes, now: int, timers: bool, cuts: Cuts | None) -> list[Message]:
        """Encode `events` before the step, since the engine may change them."""
        mark = self._mark
        mark.step += 1
        encoded = cast("list[Event]", Raw(events))
        document = encode(
            Step(STORED_VERSION, mark.step, now, timers, self._takeover, encoded, cuts)
        )
        mark.bytes_since += len(document)
        self._takeover = False
        return _messages(_STEP, document)

    def begin_snapshot(self, capture: Capture, now: int) -> None:
        """`capture` is the state after all the steps added so far."""
        self._mark_at_snapshot = (now, self._mark.bytes_since)
        step, count, after_break = self._mark.step, len(capture), self._mark.is_broken
        self._parts = (
            _SnapshotPart(STORED_VERSION, step, index, count, Raw(part), after_break)
            for index, part in enumerate(capture.documents())
        )

    def continue_snapshot(self, budget_bytes: int) -> list[Message]:
        messages: list[Message] = []
        while self._parts is not None and budget_bytes > 0:
            part = next(self._parts)
            document = encode(part)
            budget_bytes -= len(document)
            messages += _messages(_SNAPSHOT, document)
            if part.part + 1 == part.parts:
                self._parts = None
                self._mark.snapshot_time, bytes_before = self._mark_at_snapshot
                self._mark.bytes_since -= bytes_before
                self._mark.is_broken = False
        return messages


def _messages(kind: bytes, document: bytes) -> list[Message]:
    return [(_MORE if index else kind, chunk) for index, chunk in enumerate(cut(document))]


async def read_journal(log: Log) -> AsyncGenerator[Snapshot | Step]:
    """The oldest whole snapshot and the steps after it, and likewise after each break."""
    topic = f"{log.pool}.{topics.JOURNAL}"
    # The last step given out, or None while we look for a snapshot.
    number: int | None = None
    # A snapshot that is not yet whole, and the later steps that lie between its parts.
    parts: list[Facts] = []
    steps: list[Step] = []
    async with aclosing(_documents(log)) as documents:
        async for kind, document in documents:
            if kind == _STEP and (number is not None or parts):
                steps.append(read_versioned(_decode_step, document, topic))
            elif kind == _SNAPSHOT:
                part = read_versioned(_decode_part, document, topic)
                if part.part == 0 and (number is None or part.after_break):
                    number, parts, steps = None, [], []
                if number is None and part.part == len(parts):
                    parts.append(read_facts(bytes(part.facts), topic))
                    if len(parts) == part.parts:
                        yield Snapshot(parts)
                        number, parts = part.after_step, []
            if number is not None:
                for step in steps:
                    number = _follows(step, number, topic)
                    yield step
                steps = []
            elif len(steps) > 1 and steps[-1].takeover:  # The snapshot's writer has stopped.
                parts, steps = [], []


def _follows(step: Step, number: int, topic: str) -> int:
    if step.number != number + 1:
        raise BerthError(
            f"{topic} goes from step {number} to step {step.number}. "
            "If that part expired while it was being read, try again."
        )
    return step.number


async def _documents(log: Log) -> AsyncGenerator[tuple[bytes, bytes]]:
    kind: bytes | None = None
    chunks: list[bytes] = []
    async with aclosing(log.read(topics.JOURNAL)) as batches:
        async for records in batches:
            for record in records:
                if record.key in (_STEP, _SNAPSHOT):
                    kind, chunks = record.key, []
                elif record.key != _MORE:
                    continue
                # With no kind, this is the rest of a document whose beginning has expired.
                if kind and record.value:
                    chunks.append(record.value)
                    if record.value.endswith(b"\n"):
                        yield kind, b"".join(chunks)
                        kind = None
