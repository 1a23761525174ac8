"""A pool's topics in a SQLite file. Each topic has one partition."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

from berth.log.base import Batch, Log, Partition, Positions, Reader, Span, Writer
from berth.log.layout import TOPICS, check_pool, name_warnings
from berth.log.sqlite.chunks import append, create_topics, pack
from berth.log.sqlite.database import Database
from berth.log.sqlite.failures import Locked
from berth.log.sqlite.reader import SqliteReader, current_topics
from berth.log.sqlite.wakeup import wake_readers
from berth.model.topics import STATE


class SqliteLog(Log):
    def __init__(self, path: Path, pool: str) -> None:
        self.pool = check_pool(pool)
        # Resolved, so that all who share the file find the same pipes beside it.
        self._path = Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111
        # One thread for all that may wait, which also keeps writes in the order of their calls.
        self._thread = ThreadPoolExecutor(1, "berth-log")
        self._for_reading: Database | None = None
        self._for_writing: Database | None = None

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._disconnect))

    async def ensure_topics(self, extra: Sequence[str] = ()) -> list[str]:
        present = {topic.name for topic in await current_topics(await self._reading(), self.pool)}
        warnings = name_warnings(self.pool, is_new=STATE not in present)
        if missing := [name for name in (*TOPICS, *extra) if name not in present]:
            await self._write(lambda database: create_topics(database, self.pool, missing), missing)
        return warnings

    async def publish(self, batch: Batch) -> None:
        if packed := pack(batch):
            await self._write(lambda database: append(database, self.pool, packed), packed)

    async def publish_repeatable(self, batch: Batch) -> None:
        """With no wait for the disk or the lock, it is quicker here than on the thread."""
        database, packed = await self._reading(), pack(batch)
        try:
            with database.writing(durable=False, wait=False):
                append(database, self.pool, packed)
        except Locked:
            await self._write(lambda other: append(other, self.pool, packed), packed, durable=False)
        else:
            wake_readers(self._path, self.pool, batch)

    async def spans(self, topic: str) -> dict[Partition, Span]:
        topics = await current_topics(await self._reading(), self.pool)
        return {(found.name, 0): found.span for found in topics if found.name == topic}

    @asynccontextmanager
    async def follow(
        self,
        topics: Sequence[str],
        start: Positions | None = None,
        *,
        topic_ids: Mapping[str, str] | None = None,
    ) -> AsyncIterator[Reader]:
        reader = SqliteReader(await self._reading(), self.pool, topics, start)
        try:
            await reader.ends()
            yield reader
        finally:
            reader.close()

    @asynccontextmanager
    async def lead(self, role: str) -> AsyncIterator[Writer]:
        from berth.log.sqlite.writer import SqliteWriter

        await self._reading()  # A file that is no log is refused here, before a process starts.
        writer = SqliteWriter(self._path, self.pool, role)
        try:
            await writer.acquire_lease()
            yield writer
        finally:
            await writer.close()

    async def _reading(self) -> Database:
        def connect() -> Database:
            self._for_reading = self._for_reading or Database(self._path)
            return self._for_reading

        if self._for_reading:
            return self._for_reading
        return await asyncio.wrap_future(self._thread.submit(connect))

    async def _write(
        self, change: Callable[[Database], None], topics: Collection[str], *, durable: bool = True
    ) -> None:
        def write() -> None:
            self._for_writing = self._for_writing or Database(self._path)
            with self._for_writing.writing(durable=durable):
                change(self._for_writing)
            wake_readers(self._path, self.pool, topics)

        await asyncio.wrap_future(self._thread.submit(write))

    def _disconnect(self) -> None:
        for database in (self._for_reading, self._for_writing):
            if database:
                database.close()
        self._for_reading = self._for_writing = None
