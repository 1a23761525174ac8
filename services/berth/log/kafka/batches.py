"""From the bytes of a fetch to committed records, whatever a producer has put in them."""

import mmap
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import cramjam
from aiokafka.codec import snappy_decode
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.util import decode_varint

from berth.log.base import Partition, Record

MAX_INFLATED_BYTES = 128 << 20

# Base offset, length, attributes, last offset delta, first time, last time, producer, count.
_HEADER = struct.Struct(">qi9xhiqqq6xi")
_UNCOUNTED_BYTES = 12
_ATTRIBUTES_LOW_BYTE = 22
_CODEC, _LOG_APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20
_GZIP, _SNAPPY, _LZ4, _ZSTD = 1, 2, 3, 4
_ABORT_MARKER = b"\0\0\0\0"


class Unreadable(Exception):
    """A batch that is damaged, or that inflates past the limit."""


class RawBatch(NamedTuple):
    start: int
    end: int
    data: bytes


def committed_batches(
    data: bytes, position: int, aborted: list[tuple[int, int]]
) -> tuple[list[RawBatch], int]:
    """The batches with committed records from `position` on, and the offset to fetch next.

    `aborted` has the producer and the first offset of each aborted transaction in the data.
    """
    batches = []
    upcoming = sorted(((first, producer) for producer, first in aborted), reverse=True)
    aborting = set()
    at = 0
    while at + _HEADER.size <= len(data):
        base, length, attributes, last, _, _, producer, count = _HEADER.unpack_from(data, at)
        stop = at + _UNCOUNTED_BYTES + max(length, _HEADER.size - _UNCOUNTED_BYTES)
        if stop > len(data):
            break  # A fetch may end in the middle of a batch.
        batch = RawBatch(max(base, position), base + last + 1, data[at:stop])
        while upcoming and upcoming[-1][0] < batch.end:
            aborting.add(upcoming.pop()[1])
        if attributes & _CONTROL:
            # Compaction can leave a control batch empty.
            if count and producer in aborting and _is_abort(batch):
                aborting.discard(producer)
        elif batch.end > position and not (attributes & _TRANSACTIONAL and producer in aborting):
            batches.append(batch)
        position = max(position, batch.end)
        at = stop
    return batches, position


def _is_abort(batch: RawBatch) -> bool:
    return any(marker.key == _ABORT_MARKER for marker in DefaultRecordBatch(batch.data))


def unpack(partition: Partition, batch: RawBatch) -> Iterator[Record]:
    topic, number = partition
    position = batch.start
    try:
        if not DefaultRecordBatch(batch.data).validate_crc():
            raise ValueError("its checksum is wrong")
        data = _inflated(batch.data)
        # aiokafka gives up on a batch at a header whose key is not UTF-8, which brokers let in.
        with suppress(UnicodeDecodeError):
            for record in DefaultRecordBatch(data):
                offset = record.offset
                if offset >= position:
                    position = offset + 1
                    yield Record(topic, number, offset, record.timestamp, record.key, record.value)
            return
        yield from (
            found for found in _without_headers(partition, data) if found.offset >= position
        )
    except Exception as error:  # Each codec and parser fails in its own way.
        raise Unreadable(str(error)) from error


def _inflated(data: bytes) -> bytes:
    """The same batch uncompressed. aiokafka would inflate it without any limit."""
    codec = data[_ATTRIBUTES_LOW_BYTE] & _CODEC
    if not codec:
        return data
    header, body = bytearray(data[: _HEADER.size]), data[_HEADER.size :]
    header[_ATTRIBUTES_LOW_BYTE] &= ~_CODEC
    if codec == _SNAPPY:  # It cannot shrink anything much past twenty times.
        return b"".join((header, snappy_decode(body)))
    if codec == _GZIP:
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
        body = inflater.decompress(body, MAX_INFLATED_BYTES)
        if not inflater.eof:
            raise ValueError("it is cut short, or inflates past the limit")
        return b"".join((header, body))
    # Only the pages that are written take memory.
    with mmap.mmap(-1, MAX_INFLATED_BYTES, mmap.MAP_PRIVATE) as room:
        size = {_LZ4: cramjam.lz4, _ZSTD: cramjam.zstd}[codec].decompress_into(body, room)
        return b"".join((header, room[:size]))


def _without_headers(partition: Partition, batch: bytes) -> Iterator[Record]:
    base, _, attributes, _, first_time, last_time, _, count = _HEADER.unpack_from(batch)
    data = bytearray(batch)
    following = _HEADER.size
    for _ in range(count):
        length, at = decode_varint(data, following)
        following = at + length
        delay, at = decode_varint(data, at + 1)
        distance, at = decode_varint(data, at)
        key, at = _field(data, at)
        value, at = _field(data, at)
        time = last_time if attributes & _LOG_APPEND_TIME else first_time + delay
        yield Record(*partition, base + distance, time, key, value)


def _field(data: bytearray, at: int) -> tuple[bytes | None, int]:
    size, at = decode_varint(data, at)
    return (None, at) if size < 0 else (bytes(data[at : at + size]), at + size)
