"""Finds the batches with committed records in the bytes of a fetch."""

import struct
from typing import NamedTuple

from berth.log.kafka.internals import DefaultRecordBatch

# Base offset, length, attributes, last offset delta, first time, last time, producer, count.
HEADER = struct.Struct(">qi9xhiqqq6xi")
CODEC, LOG_APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20
# All that the formats have in common: an offset, the length, and the format's number.
_PREFIX = struct.Struct(">qi4xb")
_FORMAT = 2
_UNCOUNTED_BYTES = 12
_ABORT_MARKER = b"\0\0\0\0"


class RawBatch(NamedTuple):
    start: int
    end: int
    # None if it is in another format.
    data: bytes | None
    is_compressed: bool = False

    @property
    def size(self) -> int:
        return len(self.data or b"")


def committed_batches(
    data: bytes, position: int, aborted: list[tuple[int, int]]
) -> tuple[list[RawBatch], int]:
    """The batches with committed records from `position` on, and the offset to fetch next.

    `aborted` has the producer and the first offset of each aborted transaction in the data.
    """
    batches = []
    upcoming = sorted(((first, producer) for producer, first in aborted), reverse=True)
    aborting = set()
    stop = 0
    while (at := stop) + _PREFIX.size <= len(data):
        base, length, version = _PREFIX.unpack_from(data, at)
        least = HEADER.size if version == _FORMAT else _PREFIX.size
        stop = at + max(_UNCOUNTED_BYTES + length, least)
        if stop > len(data):
            break  # A fetch may end in the middle of a batch.
        if version != _FORMAT:
            # Before Kafka 0.11, the offset in front was that of the last record.
            if base >= position:
                batches.append(RawBatch(position, base + 1, None))
                position = base + 1
            continue
        _, _, attributes, last, _, _, producer, count = HEADER.unpack_from(data, at)
        end = base + last + 1
        while upcoming and upcoming[-1][0] < end:
            aborting.add(upcoming.pop()[1])
        if attributes & _CONTROL:
            # Compaction can leave a control batch empty.
            if count and producer in aborting and _is_abort(data[at:stop]):
                aborting.discard(producer)
        elif end > position and not (attributes & _TRANSACTIONAL and producer in aborting):
            start = max(base, position)
            batches.append(RawBatch(start, end, data[at:stop], bool(attributes & CODEC)))
        position = max(position, end)
    return batches, position


def _is_abort(batch: bytes) -> bool:
    return any(marker.key == _ABORT_MARKER for marker in DefaultRecordBatch(batch))
