"""Messages are stored many to a row, since a row costs far more than its bytes do."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import DecodeError, msgpack

from berth.log.base import Batch, Message, Span
from berth.log.layout import check_record_size, settings_of
from berth.log.sqlite.database import Database
from berth.log.sqlite.failures import damaged

_CHUNK_MESSAGES = 500
_CHUNK_BYTES = 512 << 10
# More than one, so that expiry outruns the appends that drive it.
_EXPIRED_PER_CHUNK = 16

_decode_messages = msgpack.Decoder(list[Message]).decode
_decode_offsets = msgpack.Decoder(list[int]).decode

# By topic: each chunk's count of messages, and their bytes.
Packed = dict[str, list[tuple[int, bytes]]]


class Topic(NamedTuple):
    id: int
    name: str
    span: Span


class Chunk(NamedTuple):
    end: int
    time: int
    size: int
    offsets: Sequence[int]
    messages: list[Message]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def pack(batch: Batch) -> Packed:
    return {topic: list(_split(topic, messages)) for topic, messages in batch.items() if messages}


def _split(topic: str, messages: Iterable[Message]) -> Iterator[tuple[int, bytes]]:
    chunk: list[Message] = []
    total = 0
    for message in messages:
        size = len(message[0] or b"") + len(message[1] or b"")
        total += size
        if total > _CHUNK_BYTES or len(chunk) == _CHUNK_MESSAGES:
            check_record_size(topic, size)
            if chunk:
                yield len(chunk), msgpack.encode(chunk)
            chunk, total = [], size
        chunk.append(message)
    yield len(chunk), msgpack.encode(chunk)


def list_topics(database: Database, pool: str, followed: tuple[str, ...] = ("",)) -> list[Topic]:
    """Those whose names start with one of `followed`."""
    rows = database.execute(
        "SELECT id, name, start_offset, end_offset FROM topics WHERE pool = ?", (pool,)
    )
    return [
        Topic(id, name, Span(start, end))
        for id, name, start, end in rows
        if name.startswith(followed)
    ]


def create_topics(database: Database, pool: str, names: Iterable[str]) -> None:
    for name in names:
        settings_of(name)
        database.execute("INSERT OR IGNORE INTO topics (pool, name) VALUES (?, ?)", (pool, name))


def append(database: Database, pool: str, packed: Packed) -> None:
    now = now_ms()
    create_topics(database, pool, packed)
    for name, chunks in packed.items():
        topic, end = database.execute(
            "SELECT id, end_offset FROM topics WHERE pool = ? AND name = ?", (pool, name)
        ).fetchone()
        # Whoever adds also takes away, so that a topic is bounded even if no service runs.
        expire(database, topic, name, now, _EXPIRED_PER_CHUNK * len(chunks))
        for count, messages in chunks:
            end += count
            database.execute(
                "INSERT INTO chunks (topic, end_offset, time, messages) VALUES (?, ?, ?, ?)",
                (topic, end, now, messages),
            )
        database.execute("UPDATE topics SET end_offset = ? WHERE id = ?", (end, topic))


def expire(database: Database, topic: int, name: str, now: int, limit: int) -> bool:
    """Delete up to `limit` chunks that are past the topic's retention. Says if there were any."""
    settings = settings_of(name)
    if settings.compacted:
        return False
    start = None
    rows = database.execute(
        "SELECT end_offset, time FROM chunks WHERE topic = ? ORDER BY end_offset LIMIT ?",
        (topic, limit),
    )
    for end, written in rows:
        if written > now - settings.retention_ms:
            break
        start = end
    rows.close()
    if start is None:
        return False
    database.execute("DELETE FROM chunks WHERE topic = ? AND end_offset <= ?", (topic, start))
    database.execute("UPDATE topics SET start_offset = ? WHERE id = ?", (start, topic))
    return True


def chunk_after(database: Database, topic: int, position: int) -> Chunk | None:
    """The first chunk that ends past `position`. It may begin before it."""
    row = database.execute(
        "SELECT end_offset, time, offsets, messages FROM chunks "
        "WHERE topic = ? AND end_offset > ? ORDER BY end_offset LIMIT 1",
        (topic, position),
    ).fetchone()
    if row is None:
        return None
    end, written, listed, packed = row
    try:
        messages = _decode_messages(packed)
        # Offsets are listed only once compaction has left gaps.
        offsets = range(end - len(messages), end) if listed is None else _decode_offsets(listed)
    except DecodeError as error:
        raise damaged(database.path) from error
    return Chunk(end, written, len(packed), offsets, messages)


def keep_only(database: Database, topic: int, end: int, kept: list[tuple[int, Message]]) -> int:
    """Replace a chunk's contents with some of its (offset, message) pairs. Returns its size."""
    if not kept:
        database.execute("DELETE FROM chunks WHERE topic = ? AND end_offset = ?", (topic, end))
        return 0
    offsets, messages = map(msgpack.encode, zip(*kept, strict=True))
    database.execute(
        "UPDATE chunks SET offsets = ?, messages = ? WHERE topic = ? AND end_offset = ?",
        (offsets, messages, topic, end),
    )
    return len(messages)
