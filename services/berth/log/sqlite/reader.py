"""Follows topics of the embedded log.

It reads on the event loop: a snapshot waits for no writer, each poll is bounded, and with no
await between taking records and returning them, a cancelled poll has nothing to lose.
"""

import asyncio
from bisect import bisect_left
from collections.abc import Container, Sequence
from contextlib import suppress
from itertools import accumulate

from berth.log.base import POLL_BYTES, Partition, Positions, Reader, Record, Span
from berth.log.layout import is_followed
from berth.log.sqlite.chunks import Chunk, Topic, chunk_after, list_topics
from berth.log.sqlite.database import LOCK_BACKOFF, LOCK_DEADLINE_SECONDS, Database
from berth.log.sqlite.failures import Locked
from berth.log.sqlite.wakeup import WakeupPipe

_LOOK_SECONDS = 1.0
_LOOK_SECONDS_WITHOUT_PIPE = 0.02


async def current_topics(database: Database, pool: str) -> list[Topic]:
    async def attempt() -> list[Topic]:
        with database.reading():
            return list_topics(database, pool)

    return await LOCK_BACKOFF.retry(attempt, Locked, seconds=LOCK_DEADLINE_SECONDS)


class _Cursor:
    def __init__(self, topic: Topic, position: int) -> None:
        self.topic = topic
        self.position = position
        self._chunk: Chunk | None = None

    @property
    def behind(self) -> bool:
        return self.position < self.topic.span.end

    def take(self, database: Database, limit: int, records: list[Record], max_bytes: int) -> int:
        """Add up to `limit` records from one chunk. Returns the bytes that they hold."""
        chunk = self._chunk
        if chunk is None or chunk.end <= self.position:
            chunk = chunk_after(database, self.topic.id, self.position)
        if chunk is None:
            self.position = self.topic.span.end
            return 0
        first = bisect_left(chunk.offsets, self.position)
        wanted = chunk.messages[first : first + limit]
        sizes = [0, *accumulate([len(key or b"") + len(value or b"") for key, value in wanted])]
        last = first + min(len(wanted), bisect_left(sizes, max_bytes))
        name, time = self.topic.name, chunk.time
        records += [
            Record(name, 0, offset, time, key, value)
            for offset, (key, value) in zip(
                chunk.offsets[first:last], chunk.messages[first:last], strict=True
            )
        ]
        if last < len(chunk.messages):
            self._chunk, self.position = chunk, chunk.offsets[last]
        else:
            self._chunk, self.position = None, chunk.end
        return sizes[last - first]


class SqliteReader(Reader):
    def __init__(
        self, database: Database, pool: str, topics: Sequence[str], start: Positions | None
    ) -> None:
        self._database = database
        self._pool = pool
        self._topics = tuple(topics)
        self._start = None if start is None else dict(start)
        # In the order of their next turns.
        self._cursors: dict[str, _Cursor] = {}
        self._losses: list[tuple[Partition, Span]] = []
        self._missed_a_look = True
        self._wakeup: WakeupPipe | None = None
        with suppress(OSError):  # Some file systems have no named pipes.
            self._wakeup = WakeupPipe(database.path, pool, topics)

    def close(self) -> None:
        if self._wakeup:
            self._wakeup.close()

    async def poll(
        self,
        limit: int,
        timeout: float,
        *,
        max_bytes: int = POLL_BYTES,
        paused: Container[Partition] = (),
    ) -> list[Record]:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        if timeout > 0 and self._wakeup and self._is_current():
            await self._wait(timeout)
        else:
            # A reader with a backlog must still let the rest of the process run.
            await asyncio.sleep(0)
        while True:
            if self._wakeup:
                self._wakeup.drain()
            records: list[Record] = []
            self._missed_a_look = True
            with suppress(Locked), self._database.reading():
                self._notice(list_topics(self._database, self._pool, self._topics))
                self._missed_a_look = False
                self._fill(records, limit, max_bytes, paused)
            left = deadline - loop.time()
            if records or left <= 0:
                return records
            await self._wait(left)

    def positions(self) -> Positions:
        found = {(name, 0): cursor.position for name, cursor in self._cursors.items()}
        asked = (self._start or {}).items()
        return {key: offset for key, offset in asked if is_followed(key[0], self._topics)} | found

    def lag(self) -> dict[Partition, int]:
        return {(name, 0): c.topic.span.end - c.position for name, c in self._cursors.items()}

    async def ends(self) -> Positions:
        self._notice(await current_topics(self._database, self._pool))
        return {(name, 0): cursor.topic.span.end for name, cursor in self._cursors.items()}

    def take_losses(self) -> list[tuple[Partition, Span]]:
        losses, self._losses = self._losses, []
        return losses

    def _is_current(self) -> bool:
        """Whether all that is left to read has come since the last look, and so wakes us."""
        return not (self._missed_a_look or any(c.behind for c in self._cursors.values()))

    def _notice(self, topics: list[Topic]) -> None:
        for topic in topics:
            partition, (start, end) = (topic.name, 0), topic.span
            cursor = self._cursors.get(topic.name)
            if cursor is None:
                if not is_followed(topic.name, self._topics):
                    continue
                position = start if self._start is None else self._start.get(partition, 0)
                cursor = self._cursors[topic.name] = _Cursor(topic, position)
            cursor.topic = topic
            if not start <= cursor.position <= end:
                expired = cursor.position < start
                lost = Span(cursor.position, start) if expired else Span(end, cursor.position)
                self._losses.append((partition, lost))
                self._cursors[topic.name] = _Cursor(topic, start)

    def _fill(
        self, records: list[Record], limit: int, max_bytes: int, paused: Container[Partition]
    ) -> None:
        size = 0
        while behind := [
            c for at, c in self._cursors.items() if c.behind and (at, 0) not in paused
        ]:
            share = max(1, (limit - len(records)) // len(behind))
            for cursor in behind:
                if len(records) >= limit or size >= max_bytes:
                    return
                size += cursor.take(self._database, share, records, max_bytes - size)
                self._cursors[cursor.topic.name] = self._cursors.pop(cursor.topic.name)

    async def _wait(self, seconds: float) -> None:
        if self._wakeup is None:
            await asyncio.sleep(min(seconds, _LOOK_SECONDS_WITHOUT_PIPE))
            return
        loop = asyncio.get_running_loop()
        woken = asyncio.Event()
        timer = loop.call_later(min(seconds, _LOOK_SECONDS), woken.set)
        loop.add_reader(self._wakeup.descriptor, woken.set)
        try:
            await woken.wait()
        finally:
            timer.cancel()
            loop.remove_reader(self._wakeup.descriptor)
