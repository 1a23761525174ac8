"""From a batch to its records, whatever a producer has put in it."""

import mmap
import zlib
from collections.abc import Iterator
from contextlib import suppress

import cramjam

from berth.log.base import Partition, Record
from berth.log.kafka.batches import CODEC, HEADER, LOG_APPEND_TIME, RawBatch
from berth.log.kafka.internals import DefaultRecordBatch, decode_varint, snappy_decode

MAX_INFLATED_BYTES = 128 << 20

_ATTRIBUTES_LOW_BYTE = 22
_GZIP, _SNAPPY, _LZ4, _ZSTD = 1, 2, 3, 4


class Unreadable(Exception):
    """A batch that is damaged, is in another format, or inflates past the limit."""


def inflate(batch: RawBatch) -> bytes:
    """The same batch, checked and uncompressed. aiokafka would inflate it without any limit."""
    if batch.data is None:
        raise Unreadable("it is not in the message format of Kafka 0.11 and later")
    try:
        if not DefaultRecordBatch(batch.data).validate_crc():
            raise ValueError("its checksum is wrong")
        return _uncompressed(batch.data) if batch.is_compressed else batch.data
    except Exception as error:  # Each codec fails in its own way.
        raise Unreadable(str(error)) from error


def unpack(partition: Partition, inflated: bytes, position: int) -> Iterator[Record]:
    topic, number = partition
    try:
        # aiokafka gives up on a batch at a header whose key is not UTF-8, which brokers let in.
        with suppress(UnicodeDecodeError):
            for record in DefaultRecordBatch(inflated):
                offset = record.offset
                if offset >= position:
                    position = offset + 1
                    yield Record(topic, number, offset, record.timestamp, record.key, record.value)
            return
        yield from (
            found for found in _without_headers(partition, inflated) if found.offset >= position
        )
    except Exception as error:  # Each parser fails in its own way.
        raise Unreadable(str(error)) from error


def _uncompressed(data: bytes) -> bytes:
    codec = data[_ATTRIBUTES_LOW_BYTE] & CODEC
    header, body = bytearray(data[: HEADER.size]), data[HEADER.size :]
    header[_ATTRIBUTES_LOW_BYTE] &= ~CODEC
    if codec == _SNAPPY:  # It cannot shrink anything much past twenty times.
        body = snappy_decode(body)
        if len(body) > MAX_INFLATED_BYTES:
            raise ValueError("it inflates past the limit")
        return b"".join((header, body))
    if codec == _GZIP:
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
        body = inflater.decompress(body, MAX_INFLATED_BYTES)
        if not inflater.eof:
            raise ValueError("it is cut short, or inflates past the limit")
        return b"".join((header, body))
    # Only the pages that are written take memory.
    with mmap.mmap(-1, MAX_INFLATED_BYTES, mmap.MAP_PRIVATE) as room:
        size = {_LZ4: cramjam.lz4, _ZSTD: cramjam.zstd}[codec].decompress_into(body, room)
        with memoryview(room)[:size] as written:
            return b"".join((header, written))


def _without_headers(partition: Partition, batch: bytes) -> Iterator[Record]:
    base, _, attributes, _, first_time, last_time, _, count = HEADER.unpack_from(batch)
    data = bytearray(batch)
    following = HEADER.size
    for _ in range(count):
        length, at = decode_varint(data, following)
        following = at + length
        delay, at = decode_varint(data, at + 1)
        distance, at = decode_varint(data, at)
        key, at = _field(data, at)
        value, at = _field(data, at)
        time = last_time if attributes & LOG_APPEND_TIME else first_time + delay
        yield Record(*partition, base + distance, time, key, value)


def _field(data: bytearray, at: int) -> tuple[bytes | None, int]:
    size, at = decode_varint(data, at)
    return (None, at) if size < 0 else (bytes(data[at : at + size]), at + size)
