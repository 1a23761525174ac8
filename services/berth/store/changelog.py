"""A compacted topic that holds a snapshot, the changes since, and a head that names both.

    snapshot:N   chunks of the snapshot
    change:N     chunks of the changes
    head         which numbers count, and the offset that they lie after

Chunks count only once a head names them. A reader finds the head among the last few records, and
from there reads only what is live, whether or not the broker has compacted the rest away.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from msgspec import Struct, field

from berth.log.base import Log, Message, Record
from berth.store.documents import Versioned, cut
from berth.wire.codec import encode

HEAD = b"head"
SNAPSHOT = b"snapshot:"
CHANGE = b"change:"
# Little enough that the rest of the process gets its turn between two polls.
READ_BYTES = 1 << 20

# What a record costs a reader apart from its value, so that many small ones count too.
_RECORD_OVERHEAD_BYTES = 100
_TOMBSTONES_A_COMMIT = 2000
_FIRST_TAIL_OFFSETS = 32


class Series(Struct):
    """Numbered records. Those from `first` up to `end` are live."""

    first: int = 0
    end: int = 0
    # The next number to write, and the first that has not been deleted.
    next: int = 0
    kept: int = 0

    def keys(self, prefix: bytes) -> list[bytes]:
        return [b"%b%d" % (prefix, number) for number in range(self.first, self.end)]


class ChangelogHead(Versioned):
    # Every live record lies at this offset or after it.
    offset: int = 0
    snapshot: Series = field(default_factory=Series)
    changes: Series = field(default_factory=Series)
    snapshot_bytes: int = 0
    bytes_since: int = 0


H = TypeVar("H", bound=ChangelogHead)


async def end_of(log: Log, topic: str) -> int:
    span = (await log.spans(topic)).get((topic, 0))
    return span.end if span else 0


async def last_record(log: Log, topic: str, is_wanted: Callable[[Record], bool]) -> Record | None:
    """Aborted transactions leave offsets with no record, so it reads ever longer tails."""
    oldest, end = (await log.spans(topic)).get((topic, 0), (0, 0))
    last, start, reach = None, end, _FIRST_TAIL_OFFSETS
    while last is None and start > oldest:
        start, reach = max(oldest, end - reach), reach * 16
        async for records in log.read(topic, {(topic, 0): start}, max_bytes=READ_BYTES):
            last = next(filter(is_wanted, reversed(records)), last)
    return last


def number_in(record: Record, series: bytes) -> int | None:
    """The number of a chunk of `series`. A deletion has none."""
    if record.value and record.key and record.key.startswith(series):
        digits = record.key[len(series) :]
        return int(digits) if digits.isdigit() and len(digits) < 20 else None
    return None


@dataclass
class _Unfinished:
    """A snapshot that is being written, and the head that it will bring."""

    chunks: Iterator[bytes]
    offset: int
    first: int
    first_change: int
    bytes_before: int
    size: int = 0


class ChangelogWriter(Generic[H]):
    """Turns changes and snapshots into the messages of successive commits."""

    def __init__(self, head: H) -> None:
        self.head = head
        self._unfinished: _Unfinished | None = None

    @property
    def busy(self) -> bool:
        return self._unfinished is not None

    def outgrown(self, floor_bytes: int) -> bool:
        """Whether a new snapshot would spare a reader more than it costs to write."""
        return self.head.bytes_since > max(floor_bytes, 2 * self.head.snapshot_bytes)

    def add_changes(self, changes: Struct) -> list[Message]:
        messages = _number(CHANGE, self.head.changes, cut(encode(changes)))
        self.head.changes.end = self.head.changes.next
        self.head.bytes_since += _cost(messages)
        return messages

    def begin_snapshot(self, documents: Iterable[bytes], offset: int) -> None:
        """They hold all changes added so far. `offset` is no later than the topic's end."""
        chunks, head = (chunk for part in documents for chunk in cut(part)), self.head
        self._unfinished = _Unfinished(
            chunks, offset, head.snapshot.next, head.changes.next, head.bytes_since
        )

    def continue_snapshot(self, budget_bytes: int) -> list[Message]:
        head, snapshot = self.head, self._unfinished
        if snapshot is None:
            return []
        chunks = []
        while budget_bytes > 0 and (chunk := next(snapshot.chunks, None)):
            chunks.append(chunk)
            budget_bytes -= len(chunk)
            snapshot.size += len(chunk)
        messages = _number(SNAPSHOT, head.snapshot, chunks)
        if budget_bytes > 0:
            head.snapshot.first, head.snapshot.end = snapshot.first, head.snapshot.next
            head.changes.first = snapshot.first_change
            head.offset, head.snapshot_bytes = snapshot.offset, snapshot.size
            head.bytes_since -= snapshot.bytes_before
            self._unfinished = None
        return messages

    def close_commit(self) -> list[Message]:
        """A commit's last messages: deletions, and the head."""
        head = self.head
        messages = _delete_old(SNAPSHOT, head.snapshot) + _delete_old(CHANGE, head.changes)
        messages.append((HEAD, encode(head)))
        head.bytes_since += _cost(messages[-1:])
        return messages


def _number(prefix: bytes, series: Series, chunks: list[bytes]) -> list[Message]:
    first = series.next
    series.next += len(chunks)
    return [(b"%b%d" % (prefix, number), chunk) for number, chunk in enumerate(chunks, first)]


def _delete_old(prefix: bytes, series: Series) -> list[Message]:
    numbers = range(series.kept, min(series.first, series.kept + _TOMBSTONES_A_COMMIT))
    series.kept = numbers.stop
    return [(b"%b%d" % (prefix, number), None) for number in numbers]


def _cost(messages: list[Message]) -> int:
    return sum(len(value or b"") + _RECORD_OVERHEAD_BYTES for _, value in messages)
