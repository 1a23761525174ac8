"""Expiry, compaction and the return of free space, in steps too short to hold up a commit."""

from collections.abc import Collection, Iterator

from berth.log.layout import COMPACTION_LAG_MS, TOPICS, settings_of
from berth.log.sqlite.chunks import Chunk, Topic, chunk_after, expire, keep_only, list_topics
from berth.log.sqlite.database import Database
from berth.model.topics import family

_CHUNKS_PER_STEP = 32
_KEYS_PER_PASS = 250_000
# Free pages are reused, so only a surplus is worth giving back.
_SPARE_PAGES = 2048
_PAGES_PER_STEP = 256


def trim(database: Database, pool: str, compacted: Collection[str], now: int) -> Iterator[None]:
    """Expire the pool's topics, and compact those named. No transaction is open at a yield."""
    with database.reading():
        topics = list_topics(database, pool)
    for topic in topics:
        if family(topic.name) not in TOPICS:
            continue  # A newer Berth's, whose settings we cannot know.
        if not settings_of(topic.name).compacted:
            yield from _expire(database, topic, now)
        elif topic.name in compacted:
            yield from _compact(database, topic, now)
    yield from _shrink(database)


def _expire(database: Database, topic: Topic, now: int) -> Iterator[None]:
    more = topic.span.start < topic.span.end
    while more:
        with database.writing(durable=False):
            more = expire(database, topic.id, topic.name, now, _CHUNKS_PER_STEP)
        yield


def _compact(database: Database, topic: Topic, now: int) -> Iterator[None]:
    with database.reading():
        clean_end, clean_bytes = database.execute(
            "SELECT compacted_offset, compacted_bytes FROM topics WHERE id = ?", (topic.id,)
        ).fetchone()
        dirty_end, dirty_bytes = database.execute(
            "SELECT max(end_offset), total(length(messages)) FROM chunks "
            "WHERE topic = ? AND end_offset > ? AND time <= ?",
            (topic.id, clean_end, now - COMPACTION_LAG_MS),
        ).fetchone()
    # A pass reads the whole topic, so it waits until it has as much to gain.
    if dirty_end is None or dirty_bytes < clean_bytes:
        return

    newest: dict[bytes | None, int] = {}
    for chunk in _chunks(database, topic, clean_end, dirty_end):
        newest.update(zip((key for key, _ in chunk.messages), chunk.offsets, strict=True))
        if len(newest) >= _KEYS_PER_PASS:
            dirty_end = chunk.end
            break
        yield

    # Oldest first: if the pass is cut short, no deletion is gone while its value remains.
    clean_bytes = 0
    deletions_since = now - settings_of(topic.name).retention_ms
    for chunk in _chunks(database, topic, 0, dirty_end):
        kept = [
            (offset, (key, value))
            for offset, (key, value) in zip(chunk.offsets, chunk.messages, strict=True)
            if newest.get(key, offset) == offset
            and (value is not None or chunk.time > deletions_since)
        ]
        if len(kept) == len(chunk.messages):
            clean_bytes += chunk.size
        else:
            with database.writing(durable=False):
                clean_bytes += keep_only(database, topic.id, chunk.end, kept)
        yield
    with database.writing(durable=False):
        database.execute(
            "UPDATE topics SET compacted_offset = ?, compacted_bytes = ? WHERE id = ?",
            (dirty_end, clean_bytes, topic.id),
        )


def _chunks(database: Database, topic: Topic, position: int, end: int) -> Iterator[Chunk]:
    while True:
        with database.reading():
            chunk = chunk_after(database, topic.id, position)
        if chunk is None or chunk.end > end:
            return
        yield chunk
        position = chunk.end


def _shrink(database: Database) -> Iterator[None]:
    with database.reading():
        (free,) = database.execute("PRAGMA freelist_count").fetchone()
    for _ in range((free - _SPARE_PAGES) // _PAGES_PER_STEP):
        with database.writing(durable=False):
            # One page to a statement: the driver stops a pragma after its first step.
            for _ in range(_PAGES_PER_STEP):
                database.execute("PRAGMA incremental_vacuum(1)").close()
        yield
