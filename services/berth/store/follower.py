"""Reads the state topic into an engine, and keeps that engine up to date.

Loading many documents at once is faster than following them, but holds work that has ended since.
So a snapshot and its first changes are loaded together, and the later ones followed one by one.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from itertools import islice

from berth.backoff import Backoff
from berth.engine import Engine
from berth.log.base import Log, LogError, Reader, Record
from berth.model import topics
from berth.model.state import Facts
from berth.runtime.clock import uptime
from berth.store.changelog import CHANGE, HEAD, READ_BYTES, SNAPSHOT, last_record, number_in
from berth.store.documents import STORED_VERSION, damaged, read_facts, read_versioned
from berth.store.state import Head
from berth.wire.codec import decoder

_PARTITION = (topics.STATE, 0)
_READ_ATTEMPTS = 8
_READ_AGAIN = Backoff(0.05, 0.5)
_LOADED_CHANGE_BYTES = 32 << 20
# Our uptime may run this much faster than another machine's.
_DRIFT = 1.001

_decode_head: Callable[[bytes], Head] = decoder(Head)


class Headless(LogError):
    """The topic has parts of a state, but no head to say which of them count."""


class _Missed(Exception):
    """Records that we needed are gone. A newer snapshot should have taken their place."""


async def _build_at_once(facts: list[Facts]) -> Engine:
    return Engine(facts)


class Follower:
    """A copy of a pool's state. It joins no election, so a scheduler may be running.

    Its calls may be cancelled, or fail in an outage: the next goes on from where it was.
    `engine` may then be another object, as a follower that fell far behind loads the state afresh.
    """

    def __init__(
        self,
        clock: Callable[[], int] = uptime,
        before_loading: Callable[[], None] = lambda: None,
        build: Callable[[list[Facts]], Awaitable[Engine]] = _build_at_once,
    ) -> None:
        self._build = build
        self._clock = clock
        self._before_loading = before_loading
        self._reset()

    def _reset(self) -> None:
        # What has been read while there is no engine yet.
        self._facts: list[Facts] = []
        self._change_bytes = 0
        self._engine: Engine | None = None
        self.head = Head(STORED_VERSION)
        # By when `head` had been written, on `clock`, and whether we saw its writer at work.
        self.heard = 0
        self.is_watching = False
        # The next offset to read, once there is a snapshot for the changes to go on from.
        self._position: int | None = None
        self._next_change = 0
        self._document = bytearray()

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            self._engine, self._facts = Engine(self._facts), []
        return self._engine

    @property
    def has_state(self) -> bool:
        """Whether `engine` and `head` are those of one commit. A new pool has had none."""
        return self._position is not None and self._next_change == self.head.changes.end

    async def catch_up(self, log: Log) -> bool:
        """Read to the last commit. If the topic has none, keep what we have and return False."""
        missed_at = None
        for pause in islice(_READ_AGAIN.pauses(), _READ_ATTEMPTS):
            head = await find_head(log)
            if head is None:
                return False
            if head.offset == missed_at:  # A copy of the topic may have lower offsets.
                head.offset = 0
            with suppress(_Missed):
                await self._read_up_to(log, head)
                await self._load()
                return True
            missed_at = head.offset
            self._reset()
            await asyncio.sleep(pause)
        raise damaged(
            _name(log), "records are missing, as if its cleanup.policy were not `compact` alone"
        )

    async def follow(self, log: Log, taken: Callable[[Reader], None] = lambda _: None) -> None:
        """Take each commit as it comes. When it returns, `catch_up` and call it again.

        It calls `taken` whenever the engine has all that the reader has given.
        """
        if self._position is None:
            return
        with suppress(_Missed):
            async with log.follow([topics.STATE], {_PARTITION: self._position}) as reader:
                while True:
                    taken(reader)
                    records = await reader.poll(1000, 1.0, max_bytes=READ_BYTES)
                    if reader.take_losses():
                        return
                    self._take(records, log)
                    self.is_watching |= bool(records) and not any(reader.lag().values())

    async def _read_up_to(self, log: Log, head: Head) -> None:
        if self._position is None or not self.head.leads_to(head):
            await self._load_snapshot(log, head)
        async with aclosing(_read(log, self._position or 0)) as batches:
            async for records in batches:
                self._take(records, log)
                if self._change_bytes > _LOADED_CHANGE_BYTES:
                    await self._load()
        if self._next_change < head.changes.end:
            raise _Missed

    async def _load_snapshot(self, log: Log, head: Head) -> None:
        """The changes that lie between its chunks come after it, so they get a second pass."""
        self._reset()
        self._before_loading()
        wanted, changes_from = head.snapshot.first, None
        position = head.offset
        if wanted < head.snapshot.end:
            async with aclosing(_read(log, head.offset)) as batches:
                while wanted < head.snapshot.end and (records := await anext(batches, None)):
                    for record in records:
                        if wanted == head.snapshot.end:
                            break
                        position = record.offset + 1
                        if number_in(record, SNAPSHOT) == wanted:
                            self._add_chunk(record.value or b"", log)
                            wanted += 1
                        elif number_in(record, CHANGE) == head.changes.first:
                            changes_from = record.offset
        if wanted < head.snapshot.end:
            raise _Missed
        self.head, self.heard, self._next_change = head, self._clock(), head.changes.first
        self._position = position if changes_from is None else changes_from

    def _take(self, records: list[Record], log: Log) -> None:
        for record in records:
            if record.key == HEAD and record.value:
                head = read_versioned(_decode_head, record.value, _name(log))
                if head.generation != self.head.generation or head.changes.end > self._next_change:
                    raise _Missed
                if head.changes.end == self._next_change:
                    self._hear(head)
            elif (number := number_in(record, CHANGE)) is not None:
                if number > self._next_change:
                    raise _Missed
                if number == self._next_change:
                    self._add_chunk(record.value or b"", log)
                    self._next_change += 1
                    self._change_bytes += len(record.value or b"")
            self._position = record.offset + 1

    def _hear(self, head: Head) -> None:
        """A head that reaches us late is dated by the one before it, if one machine wrote both."""
        before, mark, now = self.head.clock, head.clock, self._clock()
        if before and mark and mark.boot and mark.boot == before.boot:
            now = min(now, self.heard + round((mark.uptime - before.uptime) * _DRIFT))
        else:
            self.is_watching = False
        self.head, self.heard = head, now

    def _add_chunk(self, chunk: bytes, log: Log) -> None:
        self._document += chunk
        if not chunk.endswith(b"\n"):
            return
        document, self._document = self._document, bytearray()
        try:
            facts = read_facts(document, _name(log))
            if self._engine:
                self._engine.follow(facts)
            else:
                self._facts.append(facts)
        except Exception:
            self._reset()  # It may be half taken, and a later snapshot may do without it.
            raise

    async def _load(self) -> None:
        if self._engine is None:
            try:
                self._engine, self._facts = await self._build(self._facts), []
            except asyncio.CancelledError:
                self._reset()  # An engine that nobody will get may be changing the facts.
                raise


async def read_state(log: Log) -> Follower:
    follower = Follower()
    await follower.catch_up(log)
    return follower


async def load_engine(log: Log) -> Engine:
    """The pool's engine as of the last commit."""
    return (await read_state(log)).engine


async def find_head(log: Log) -> Head | None:
    """The last commit's head."""
    has_chunks = False

    def is_head(record: Record) -> bool:
        nonlocal has_chunks
        has_chunks |= (record.key or b"").startswith((SNAPSHOT, CHANGE))
        return record.key == HEAD and bool(record.value)

    if record := await last_record(log, topics.STATE, is_head):
        return read_versioned(_decode_head, record.value or b"", _name(log))
    if has_chunks:
        raise Headless(str(damaged(_name(log), "it has no head")))
    return None


def _read(log: Log, start: int) -> AsyncGenerator[list[Record]]:
    return log.read(topics.STATE, {_PARTITION: start}, max_bytes=READ_BYTES)


def _name(log: Log) -> str:
    return f"{log.pool}.{topics.STATE}"
