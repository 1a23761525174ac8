"""Keeps a history index up to date with the decisions.

Each process that shares a file reads the decisions itself, and writes those that the file lacks
when its turn comes. So none depends on another being alive, and each can tell its own watchers.
"""

import asyncio
import sqlite3
import tempfile
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from time import monotonic
from zlib import crc32

from berth.client.decisions.reading import decisions_span, read_decision, read_records
from berth.client.file_names import file_name, pool_file_name
from berth.client.outages import Outage, logger
from berth.history.entries import Head
from berth.history.file import Damaged, HistoryError, IndexFile, read_head
from berth.history.writing import Job, write, write_head
from berth.log import KAFKA_SCHEME, Bus, state_directory
from berth.log.base import Log, LogUnavailable, Reader, Record, Span
from berth.model.decisions import AnyDecision
from berth.model.topics import DECISIONS, DECISIONS_PARTITION, STATE
from berth.runtime.tasks import is_set_within

_BATCH = 2000
_BATCH_BYTES = 4 << 20
_POLL_SECONDS = 0.25
# Waking for every small commit would take processor time from the scheduler, for no gain.
_FEW_RECORDS = 500
_GATHER_SECONDS = 0.1
_WATCHED_GATHER_SECONDS = 0.005
_TURN_SECONDS = 0.015
_FRESH_SECONDS = 1.0
_FAR_BEHIND = 100_000
_LOCK_SECONDS = 10.0
_RETRY_SECONDS = 1.0
# A file that has to be set aside again so soon is being written from another pool's log.
_CONTESTED_SECONDS = 10.0


def history_path(bus: Bus) -> Path:
    """The file that a user's servers and commands share. Two clusters may have a pool of a name."""
    on_kafka = bus.address.startswith(KAFKA_SCHEME)
    brokers = sorted(bus.address.removeprefix(KAFKA_SCHEME).split(","))
    name = file_name(" ".join([bus.pool, *brokers])) if on_kafka else None
    return _default_directory() / f"{name or pool_file_name(bus.pool, bus.address)}.db"


def _default_directory() -> Path:
    return state_directory() / "history"


class _Moved(Exception):
    """The file or the topic is not the one that was being followed: look at both again."""


class HistoryFeed:
    def __init__(self, log: Log, path: Path | None, *, last: int | None = None) -> None:
        """Without `path` the index is temporary. With `last`, it starts so many decisions back."""
        self.log = log
        self._last = last
        self._temporary = ExitStack()
        try:
            self._file = IndexFile(path or self._temporary_path(), log.pool)
        except HistoryError as error:
            if path is None or path.parent != _default_directory():
                raise
            # Nobody asked for this file, so it must not keep a server from starting.
            logger.warning("%s Using a temporary one.", error)
            self._file = IndexFile(self._temporary_path(), log.pool)
        self._thread = ThreadPoolExecutor(1, "berth-history")
        # None until the file is known to be this pool's.
        self._generation: int | None = None
        self._reader: Reader | None = None
        # All before this offset is in the file.
        self._position = 0
        self._trouble: HistoryError | None = None
        self._set_aside_at = -_CONTESTED_SECONDS
        self._watchers: dict[str, list[Callable[[str], None]]] = {}
        self._one_question = asyncio.Lock()
        self._asked = self._answered = self._end = 0
        self._hurry, self._progress = asyncio.Event(), asyncio.Event()

    async def follow(self) -> None:
        """For ever, and through outages."""
        outage = Outage()
        while True:
            try:
                await self._run(outage.end, None)
            except LogUnavailable as error:
                await outage.pause(error)
            except HistoryError as error:
                if str(error) != str(self._trouble):
                    logger.warning("%s", error)
                self._trouble = error
                await asyncio.sleep(_RETRY_SECONDS)

    async def catch_up(self) -> None:
        """Take in all that is decided by now, however long it takes. Not beside `follow`."""
        await self._run(lambda: None, (await decisions_span(self.log)).end)

    async def fresh(self, patience: float = _FRESH_SECONDS) -> bool:
        """Take in all that was decided before this call. False if that would take long."""
        with suppress(TimeoutError, LogUnavailable):
            async with asyncio.timeout(patience):
                end = await self._present_end()
                while self._generation is None or self._position < end:
                    if self._trouble or self._lag() > _FAR_BEHIND:
                        return False
                    self._hurry.set()
                    await self._progress.wait()
                return True
        return False

    def warnings(self) -> list[str]:
        """Sentences, while the index is far behind."""
        if self._trouble:
            return [
                "The history is out of date: its index cannot be written. See the server's log."
            ]
        if (lag := self._lag()) > _FAR_BEHIND:
            return [f"The history is still being indexed: about {lag:,} decisions are left."]
        return []

    @contextmanager
    def watching(self, ids: Collection[str], changed: Callable[[str], None]) -> Iterator[None]:
        """Calls `changed` with each of `ids` whose record has just changed, or may have."""
        watched = set(ids)
        for id_ in watched:
            self._watchers.setdefault(id_, []).append(changed)
        try:
            yield
        finally:
            for id_ in watched:
                self._watchers[id_].remove(changed)
                if not self._watchers[id_]:
                    del self._watchers[id_]

    def close(self) -> None:
        self._thread.shutdown()
        self._file.close()
        self._temporary.close()

    def _temporary_path(self) -> Path:
        directory = tempfile.TemporaryDirectory(prefix="berth-history-")
        return Path(self._temporary.enter_context(directory), "history.db")

    def _lag(self) -> int:
        return self._reader.lag().get(DECISIONS_PARTITION, 0) if self._reader else 0

    async def _present_end(self) -> int:
        """Callers share a question to the log, but never one that was asked before they came."""
        came = self._asked
        async with self._one_question:
            if self._answered <= came:
                self._asked += 1
                if self._reader is None:
                    self._end = (await decisions_span(self.log)).end
                else:
                    self._end = (await self._reader.ends()).get(DECISIONS_PARTITION, 0)
                self._answered = self._asked
            return self._end

    async def _run(self, connected: Callable[[], None], end: int | None) -> None:
        while True:
            try:
                if isinstance(self._trouble, Damaged):
                    await self._set_aside(str(self._trouble))
                await self._attach()
                if end is not None:
                    end = min(end, (await decisions_span(self.log)).end)
                    if self._position >= end:
                        return
                    if (left := end - self._position) > _FAR_BEHIND:
                        logger.warning(
                            "indexing about %s decisions, for next time too", f"{left:,}"
                        )
                start = {DECISIONS_PARTITION: self._position}
                async with self.log.follow([DECISIONS], start) as self._reader:
                    connected()
                    while end is None or self._position < end:
                        await self._read(self._reader, gather=end is None)
                    return
            except Damaged as error:
                self._trouble = error
            except _Moved:
                await asyncio.sleep(_WATCHED_GATHER_SECONDS)
            finally:
                self._reader = None

    async def _read(self, reader: Reader, gather: bool) -> None:
        records = await reader.poll(_BATCH, _POLL_SECONDS, max_bytes=_BATCH_BYTES)
        if reader.take_losses() or isinstance(self._trouble, Damaged) or self._file.is_replaced():
            raise _Moved
        if records:
            await self._take(records)
        self._trouble = self._trouble if isinstance(self._trouble, Damaged) else None
        self._hurry.clear()
        self._advance(reader.positions().get(DECISIONS_PARTITION, 0))
        if gather and 0 < len(records) < _FEW_RECORDS and not self._lag():
            pause = _WATCHED_GATHER_SECONDS if self._watchers else _GATHER_SECONDS
            await is_set_within(self._hurry, pause)

    def _advance(self, position: int) -> None:
        self._position = position
        self._progress.set()
        self._progress = asyncio.Event()

    async def _take(self, records: list[Record]) -> None:
        decisions: list[tuple[AnyDecision, int]] = []

        def decode() -> Iterator[None]:
            for start in range(0, len(records), 100):
                for record in records[start : start + 100]:
                    if decision := read_decision(record):
                        decisions.append((decision, record.offset))
                yield

        await self._in_turns(decode())
        if len(records) >= _FEW_RECORDS:
            await asyncio.sleep(0)
        async with self._writing() as database:
            head, last = read_head(database), records[-1]
            if head.generation != self._generation or _contradicts(records, head):
                raise _Moved
            if last.offset > head.offset:
                new = [each for each in decisions if each[1] > head.offset]
                head.offset, head.checksum = last.offset, _checksum(last)
                await self._in_turns(write(database, head, new))
        if self._watchers:
            await self._tell(dict.fromkeys(getattr(each, "id", "") for each, _ in decisions))

    async def _tell(self, ids: Iterable[str]) -> None:
        calls = (changed(id_) for id_ in ids for changed in list(self._watchers.get(id_, ())))
        await self._in_turns(calls)

    async def _in_turns(self, work: Iterable[Job | None], seconds: float = _TURN_SECONDS) -> None:
        """Go through `work`, and let the event loop's other tasks run in between."""
        due = monotonic() + seconds
        for job in work:
            if job or monotonic() > due:
                await (asyncio.wrap_future(self._thread.submit(job)) if job else asyncio.sleep(0))
                due = monotonic() + seconds

    @asynccontextmanager
    async def _locked(self) -> AsyncIterator[IndexFile]:
        file, deadline = self._file, monotonic() + _LOCK_SECONDS
        while not file.try_lock():
            if monotonic() > deadline:
                raise file.busy()
            await asyncio.sleep(0.002)
        try:
            yield file
        finally:
            file.unlock()

    @asynccontextmanager
    async def _writing(self) -> AsyncIterator[sqlite3.Connection]:
        async with self._locked() as file:
            if file.is_replaced():
                raise _Moved
            with file.explained():
                file.writer.execute("BEGIN IMMEDIATE")
                try:
                    yield file.writer
                    # A commit may checkpoint, and so wait for the disk.
                    await asyncio.wrap_future(self._thread.submit(file.writer.commit))
                except BaseException:
                    self._thread.submit(file.writer.rollback).result()
                    raise

    async def _attach(self) -> None:
        """Find where in the log the file has come to. One that is another log's is set aside."""
        while True:
            if self._file.is_replaced():
                self._reopen(self._file.path)
            with self._file.reading() as database:
                head = read_head(database)
            span = await decisions_span(self.log)
            last = await self._record_at(head.offset, span)
            if head.offset < 0 or (last and _checksum(last) == head.checksum):
                break
            if await self._goes_on(head, span):
                if head.offset >= span.start:
                    head = await self._next_generation(head)
                break
            # Unless decisions have expired meanwhile, which would look the same.
            if (await decisions_span(self.log)).start == span.start:
                await self._set_aside("The history index is of another pool, or a restored one.")
        start = max(span.start, head.offset + 1)
        if self._last is not None and head.offset < 0:
            start = max(start, span.end - self._last)
        self._generation = head.generation
        self._advance(start)
        await self._tell(list(self._watchers))

    async def _goes_on(self, head: Head, span: Span) -> bool:
        """Whether the log's decisions all come after the file's, which expired or were deleted."""
        async with aclosing(read_records(self.log, span, batch=1)) as source:
            async for records in source:
                if first := read_decision(records[0]):
                    time = first.time - first.clock_offset + head.set_back
                    return first.seq > head.seq and time >= head.time
        return span.start > head.offset or any(
            s.end for s in (await self.log.spans(STATE)).values()
        )

    async def _next_generation(self, seen: Head) -> Head:
        async with self._writing() as database:
            if (head := read_head(database)) != seen:
                raise _Moved
            head.generation, head.offset = head.generation + 1, -1
            write_head(database, head)
        return head

    async def _set_aside(self, why: str) -> None:
        self._generation = None
        if monotonic() < self._set_aside_at + _CONTESTED_SECONDS:
            logger.warning("%s Using a temporary one in place of %s.", why, self._file.path)
            self._reopen(self._temporary_path())
        else:
            async with self._locked() as file:
                file.set_aside()
            logger.warning("%s The old one is kept as %s.old.", why, file.path)
            self._reopen(file.path)
        self._set_aside_at, self._trouble = monotonic(), None

    def _reopen(self, path: Path) -> None:
        old, self._file, self._generation = self._file, IndexFile(path, self.log.pool), None
        old.close()

    async def _record_at(self, offset: int, span: Span) -> Record | None:
        if span.start <= offset < span.end:
            async with aclosing(read_records(self.log, Span(offset, offset + 1), 1)) as source:
                async for records in source:
                    return records[0]
        return None


def _checksum(record: Record) -> int:
    return crc32(record.value or b"")


def _contradicts(records: list[Record], head: Head) -> bool:
    """Whether the file's last record should be among these, and is not."""
    if not records[0].offset <= head.offset <= records[-1].offset:
        return False
    return not any(r.offset == head.offset and _checksum(r) == head.checksum for r in records)
