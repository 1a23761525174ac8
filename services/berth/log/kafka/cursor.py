"""A reader's place in one partition, and what has been fetched but not yet returned."""

from collections import deque
from collections.abc import Iterator

from berth.log.base import POLL_BYTES, LogError, Partition, Record, Span
from berth.log.kafka.addresses import Address
from berth.log.kafka.batches import RawBatch, committed_batches
from berth.log.kafka.unpacking import Unreadable, inflate, unpack
from berth.log.layout import TOPICS

_BUFFER_BYTES = 4 << 20


class Cursor:
    def __init__(self, partition: Partition, position: int, end: int) -> None:
        self.partition = partition
        self.leader: Address | None = None
        self.fetch_offset = position
        self.end = end
        self.losses: list[Span] = []
        # The size of the first batch, while it is held uncompressed.
        self.inflated_bytes = 0
        self._batches: deque[RawBatch] = deque()
        self._bytes = 0
        # Within the first batch: the next record, and the rest.
        self._next: Record | None = None
        self._rest: Iterator[Record] | None = None

    @property
    def position(self) -> int:
        if self._next:
            return self._next.offset
        return self._batches[0].start if self._batches else self.fetch_offset

    @property
    def has_records(self) -> bool:
        return bool(self._batches)

    @property
    def must_inflate(self) -> bool:
        return self._rest is None and self._batches[0].is_compressed

    @property
    def is_full(self) -> bool:
        return self._bytes >= _BUFFER_BYTES

    def add(self, data: bytes, aborted: list[tuple[int, int]], end: int) -> None:
        batches, self.fetch_offset = committed_batches(data, self.fetch_offset, aborted)
        self._batches += batches
        self._bytes += sum(batch.size for batch in batches)
        self.end = max(end, self.fetch_offset)

    def fit_into(self, span: Span) -> None:
        """Go to the partition's start, if the next offset to fetch is no longer in it."""
        self.end = span.end
        if self.fetch_offset < span.start:
            self.losses.append(Span(self.fetch_offset, span.start))
        elif self.fetch_offset > span.end:
            self.losses.append(Span(span.end, self.fetch_offset))
        else:
            return
        self.fetch_offset = span.start

    def take(self, limit: int, records: list[Record], max_bytes: int = POLL_BYTES) -> int:
        """Add up to `limit` records from the first batch. Returns the bytes that they hold."""
        batch = self._batches[0]
        record, position, size = self._next, self.position, 0
        try:
            if self._rest is None:
                inflated = inflate(batch)
                self.inflated_bytes = len(inflated) if batch.is_compressed else 0
                self._rest = unpack(self.partition, inflated, position)
                record = next(self._rest, None)
            # It looks one record ahead, so that the position is past any gap after those taken.
            while record and limit and size < max_bytes:
                records.append(record)
                limit -= 1
                size += len(record.value or b"") + len(record.key or b"")
                position = record.offset + 1
                record = next(self._rest, None)
        except Unreadable as error:
            self._skip(Span(position, batch.end), error)
            record = None
        self._next = record
        if record is None:
            self._bytes -= self._batches.popleft().size
            self._rest, self.inflated_bytes = None, 0
        return size

    def _skip(self, span: Span, error: Unreadable) -> None:
        topic = self.partition[0]
        if topic in TOPICS and TOPICS[topic].compacted:
            # What is built from such a topic would be wrong without a part of it.
            self._next = self._rest = None
            raise LogError(
                f"The topic {topic} cannot be read at offset {span.start}: {error}. "
                "Restore that partition from another replica or a backup."
            )
        self.losses.append(span)
