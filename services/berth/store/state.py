"""The state topic: a snapshot of the engine, the changes since, and a head that names both.

Every commit ends with the head, so a reader finds it in the last few records, and from there
reads only what is live, whether or not the broker has compacted the rest away.

    snapshot:N   chunks of `Engine.snapshot()`, written a few at a time beside the changes
    change:N     chunks of `Engine.changes()`
    head         which numbers count, the offset that they lie after, and the input positions
"""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec import Struct, field

from berth.log.base import Message, Positions, Record
from berth.model import topics
from berth.model.state import Facts
from berth.store.documents import STORED_VERSION, Versioned, cut
from berth.store.journal import JournalMark
from berth.store.snapshot import Capture
from berth.wire.codec import encode

HEAD = b"head"
SNAPSHOT = b"snapshot:"
CHANGE = b"change:"

# What a record costs a reader apart from its value, so that many small ones count too.
_RECORD_OVERHEAD_BYTES = 100
_TOMBSTONES_A_COMMIT = 2000


class Series(Struct):
    """Numbered records. Those from `first` up to `end` are live."""

    first: int = 0
    end: int = 0
    # The next number to write, and the first that has not been deleted.
    next: int = 0
    kept: int = 0


class ClockMark(Struct):
    """The pool's time at a commit, and the uptime of the machine that made it."""

    time: int
    uptime: int
    host: str
    boot: str | None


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
    # No input past those offsets was written before this time.
    read_until: int = 0
    clock: ClockMark | None = None
    # How often the topic was lost and written again. Offsets start over each time.
    generation: int = 0
    # Which topics of their names the inputs were read from, and the outputs written to.
    topic_ids: dict[str, str] = {}
    # The decisions before this one went with a topic that was deleted.
    first_seq: int = 1
    # Over how many partitions the keys of `admissions` are spread. 0: not known yet.
    admissions_partitions: int = 0

    def positions(self) -> Positions:
        return {
            (topic, number): offset
            for topic, offsets in self.inputs.items()
            for number, offset in offsets.items()
        }

    def set_positions(self, positions: Positions) -> None:
        self.inputs = {}
        for (topic, number), offset in sorted(positions.items()):
            self.inputs.setdefault(topic, {})[number] = offset

    def leads_to(self, later: "Head") -> bool:
        ids = {head.topic_ids.get(topics.STATE) for head in (self, later)} - {None}
        is_same_topic = self.generation == later.generation and len(ids) < 2
        return is_same_topic and self.changes.end <= later.changes.end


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


class StateWriter:
    """Turns the engine's changes and snapshots into the messages of successive commits."""

    def __init__(self, head: Head) -> None:
        self.head = head
        head.journal.is_broken |= head.v < STORED_VERSION
        head.v = STORED_VERSION
        self._unfinished: _Unfinished | None = None

    @property
    def busy(self) -> bool:
        return self._unfinished is not None

    def outgrown(self, floor_bytes: int) -> bool:
        """Whether a new snapshot would spare a reader more than it costs to write."""
        return self.head.bytes_since > max(floor_bytes, 2 * self.head.snapshot_bytes)

    def add_changes(self, facts: Facts) -> list[Message]:
        messages = _number(CHANGE, self.head.changes, cut(encode(facts)))
        self.head.changes.end = self.head.changes.next
        self.head.bytes_since += _cost(messages)
        return messages

    def begin_snapshot(self, capture: Capture, offset: int) -> None:
        """`capture` holds all changes added so far. `offset` is no later than the topic's end."""
        chunks, head = (chunk for part in capture.documents() for chunk in cut(part)), self.head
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
