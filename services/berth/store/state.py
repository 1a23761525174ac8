"""The state topic: a snapshot of the engine, the changes since, and a head that names both.

Every commit ends with the head, so a reader finds it in the last few records, and from there
reads only what is live, whether or not the broker has compacted the rest away.

    snapshot:N   chunks of `Engine.snapshot()`, written a few at a time beside the changes
    change:N     chunks of `Engine.changes()`
    head         which numbers count, the offset that they lie after, and the input positions
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import aclosing
from typing import NamedTuple

from msgspec import Struct, field

from berth.engine import Engine
from berth.log.base import Log, Message, Positions
from berth.model import topics
from berth.model.state import Facts
from berth.store.documents import (
    STORED_VERSION,
    PackedParts,
    Versioned,
    cut,
    damaged,
    join,
    read_versioned,
)
from berth.store.journal import JournalMark
from berth.wire.codec import UNREADABLE, decoder, encode

_HEAD = b"head"
_SNAPSHOT = b"snapshot:%d"
_CHANGE = b"change:%d"
_OUR_PREFIXES = (b"snapshot:", b"change:")

# What a record costs a reader apart from its value, so that many small ones count too.
_RECORD_OVERHEAD_BYTES = 100
_TOMBSTONES_A_COMMIT = 2000
_FIRST_TAIL_OFFSETS = 32
_READ_ATTEMPTS = 8


class Series(Struct):
    """Numbered records. Those from `first` up to `end` are live."""

    first: int = 0
    end: int = 0
    # The next number to write, and the first that has not been deleted.
    next: int = 0
    kept: int = 0


class Head(Versioned):
    # Every live record lies at this offset or after it.
    offset: int = 0
    snapshot: Series = field(default_factory=Series)
    changes: Series = field(default_factory=Series)
    snapshot_bytes: int = 0
    bytes_since: int = 0
    journal: JournalMark = field(default_factory=JournalMark)
    # The next offset to read, by input topic and partition.
    inputs: dict[str, dict[int, int]] = {}

    def positions(self) -> Positions:
        return {
            (topic, number): offset
            for topic, offsets in self.inputs.items()
            for number, offset in offsets.items()
        }

    def live_keys(self) -> Iterator[bytes]:
        for key, series in (_SNAPSHOT, self.snapshot), (_CHANGE, self.changes):
            yield from (key % number for number in range(series.first, series.end))


_decode_head: Callable[[bytes], Head] = decoder(Head)
_decode_facts: Callable[[bytes], Facts] = decoder(Facts)


class Saved(NamedTuple):
    """A pool's state as of one commit. A new pool has no chunks."""

    topic: str
    head: Head
    chunks: list[bytes]

    def engine(self) -> Engine:
        return Engine(self._facts())

    def _facts(self) -> Iterator[Facts]:
        try:
            yield from map(_decode_facts, join(self.chunks))
        except UNREADABLE as error:
            raise damaged(self.topic, str(error)) from None


async def load_engine(log: Log) -> Engine:
    """The pool's engine as of the last commit. It takes no seat, so a scheduler may be running."""
    return (await read_state(log)).engine()


async def read_state(log: Log) -> Saved:
    topic = f"{log.pool}.{topics.STATE}"
    # A running scheduler may replace the snapshot under us. The next head then names the new one.
    for attempt in range(_READ_ATTEMPTS):
        span = (await log.spans(topics.STATE)).get((topics.STATE, 0))
        if span is None or span.end == 0:
            return Saved(topic, Head(STORED_VERSION), [])
        values: dict[bytes, bytes] = {}
        start, reach = span.end, _FIRST_TAIL_OFFSETS
        # Aborted transactions leave offsets with no record, so the tail may have to be longer.
        while _HEAD not in values and start > span.start:
            start, reach = max(span.start, span.end - reach), reach * 16
            values = await _read_from(log, start)
        if _HEAD in values:
            head = read_versioned(_decode_head, values[_HEAD], topic)
            if head.offset < start:
                values |= await _read_from(log, max(span.start, head.offset), until=start)
            if all(key in values for key in head.live_keys()):
                return Saved(topic, head, [values[key] for key in head.live_keys()])
        elif not values:
            return Saved(topic, Head(STORED_VERSION), [])
        await asyncio.sleep(0.05 * attempt)
    raise damaged(topic, "records are missing, as if its cleanup.policy were not `compact` alone")


async def _read_from(log: Log, start: int, until: int | None = None) -> dict[bytes, bytes]:
    """The last value of each key, deletions aside: a number is never written twice."""
    values: dict[bytes, bytes] = {}
    async with aclosing(log.read(topics.STATE, {(topics.STATE, 0): start})) as batches:
        async for records in batches:
            for record in records:
                if until is not None and record.offset >= until:
                    return values
                key = record.key or b""
                if record.value and (key.startswith(_OUR_PREFIXES) or (key == _HEAD and not until)):
                    values[key] = record.value
    return values


class _Unfinished(NamedTuple):
    """A snapshot that is being written, and the head that it will bring."""

    chunks: Iterator[bytes]
    size: int
    offset: int
    first: int
    first_change: int
    bytes_before: int


class StateWriter:
    """Turns the engine's changes and snapshots into the messages of successive commits."""

    def __init__(self, head: Head) -> None:
        self.head = head
        self._unfinished: _Unfinished | None = None

    @property
    def busy(self) -> bool:
        return self._unfinished is not None

    def outgrown(self, floor_bytes: int) -> bool:
        """Whether a new snapshot would spare a reader more than it costs to write."""
        return self.head.bytes_since > max(floor_bytes, 2 * self.head.snapshot_bytes)

    def add_changes(self, facts: Facts) -> list[Message]:
        messages = _number(_CHANGE, self.head.changes, cut(encode(facts)))
        self.head.changes.end = self.head.changes.next
        self.head.bytes_since += _cost(messages)
        return messages

    def begin_snapshot(self, parts: PackedParts, offset: int) -> None:
        """`parts` hold all changes added so far. `offset` is no later than the topic's end."""
        chunks, head = (chunk for part in parts for chunk in cut(part)), self.head
        self._unfinished = _Unfinished(
            chunks, parts.size, offset, head.snapshot.next, head.changes.next, head.bytes_since
        )

    def close_commit(self, positions: Positions, snapshot_bytes: int) -> list[Message]:
        """A commit's last messages: about `snapshot_bytes` of a snapshot, deletions, the head."""
        head = self.head
        messages = self._continue_snapshot(snapshot_bytes)
        closing = _delete_old(_SNAPSHOT, head.snapshot) + _delete_old(_CHANGE, head.changes)
        head.inputs = {}
        for (topic, number), offset in sorted(positions.items()):
            head.inputs.setdefault(topic, {})[number] = offset
        closing.append((_HEAD, encode(head)))
        head.bytes_since += _cost(closing[-1:])
        return messages + closing

    def _continue_snapshot(self, budget: int) -> list[Message]:
        head, snapshot = self.head, self._unfinished
        if snapshot is None:
            return []
        chunks = []
        while budget > 0 and (chunk := next(snapshot.chunks, None)):
            chunks.append(chunk)
            budget -= len(chunk)
        messages = _number(_SNAPSHOT, head.snapshot, chunks)
        if budget > 0:
            head.snapshot.first, head.snapshot.end = snapshot.first, head.snapshot.next
            head.changes.first = snapshot.first_change
            head.offset, head.snapshot_bytes = snapshot.offset, snapshot.size
            head.bytes_since -= snapshot.bytes_before
            self._unfinished = None
        return messages


def _number(key: bytes, series: Series, chunks: list[bytes]) -> list[Message]:
    first = series.next
    series.next += len(chunks)
    return [(key % number, chunk) for number, chunk in enumerate(chunks, first)]


def _delete_old(key: bytes, series: Series) -> list[Message]:
    numbers = range(series.kept, min(series.first, series.kept + _TOMBSTONES_A_COMMIT))
    series.kept = numbers.stop
    return [(key % number, None) for number in numbers]


def _cost(messages: list[Message]) -> int:
    return sum(len(value or b"") + _RECORD_OVERHEAD_BYTES for _, value in messages)
