"""The decisions for a server's callers. All who follow the present share one reader."""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial

from msgspec.structs import replace

from berth.client.decisions.reading import follow_decision_records, latest_decision
from berth.client.outages import persist
from berth.log.base import Log
from berth.model.api import Caller
from berth.model.decisions import Admitted, AnyDecision
from berth.model.events import NO_PAYLOAD
from berth.runtime.tasks import cancel_and_wait
from berth.wire.codec import encode

# Decoding so many takes a millisecond or two.
_BATCH = 250
# Whoever falls further behind than this reads the log alone, until they have caught up.
_KEPT_BYTES = 4 << 20


class Line:
    __slots__ = ("_public", "data", "decision")

    def __init__(self, decision: AnyDecision, data: bytes) -> None:
        self.decision = decision
        self.data = data
        self._public: bytes | None = None

    def shown_to(self, caller: Caller) -> bytes:
        """Others get only the fields that this version knows, as a new one may hold a payload."""
        decision = self.decision
        if caller.may_act_for(getattr(decision, "user", None)):
            return self.data.replace(b"\n", b" ")
        if self._public is None:
            if isinstance(decision, Admitted):
                decision = replace(decision, payload=NO_PAYLOAD)
            self._public = encode(decision)
        return self._public


async def read_lines(log: Log, from_seq: int, *, follow: bool) -> AsyncGenerator[list[Line]]:
    source = follow_decision_records(log, from_seq, follow=follow, batch=_BATCH)
    async with aclosing(source):
        async for batch in source:
            yield [Line(decision, record.value or b"") for decision, record in batch]


class DecisionFeed:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._tail: _Tail | None = None

    async def follow(self, wanted: int) -> AsyncGenerator[list[Line]]:
        """From the `seq` wanted on, for ever. An empty batch says that it has not expired."""
        async with self._sharing() as tail:
            while True:
                if tail.covers(wanted):
                    yield []
                    while lines := await tail.since(wanted):
                        wanted = lines[-1].decision.seq + 1
                        yield lines
                async with aclosing(read_lines(self._log, wanted, follow=True)) as source:
                    async for lines in source:
                        wanted = lines[-1].decision.seq + 1
                        yield lines
                        if tail.covers(wanted):
                            break

    @asynccontextmanager
    async def _sharing(self) -> AsyncIterator["_Tail"]:
        if self._tail is None or self._tail.task.done():
            self._tail = _Tail(self._log)
        tail = self._tail
        tail.followers += 1
        try:
            await tail.begun()
            yield tail
        finally:
            tail.followers -= 1
            if not tail.followers:
                self._tail = None if self._tail is tail else self._tail
                await cancel_and_wait(tail.task)


class _Tail:
    """The latest decisions, for as long as anyone follows."""

    def __init__(self, log: Log) -> None:
        self.followers = 0
        # It has all from this `seq` on.
        self._first: int | None = None
        self._batches: deque[list[Line]] = deque()
        self._changed = asyncio.Event()
        self.task = asyncio.create_task(self._read(log))
        self.task.add_done_callback(lambda _: self._changed.set())

    def covers(self, seq: int) -> bool:
        return self._first is not None and seq >= self._first

    async def begun(self) -> None:
        while self._first is None:
            await self._news()

    async def since(self, seq: int) -> list[Line]:
        """The next lines, once there are any. None, if `seq` is no longer kept."""
        while self.covers(seq):
            found: list[Line] = []
            at = bisect_left(self._batches, seq, key=lambda batch: batch[-1].decision.seq)
            while at < len(self._batches) and len(found) < _BATCH:
                found += (line for line in self._batches[at] if line.decision.seq >= seq)
                at += 1
            if found:
                return found
            await self._news()
        return []

    async def _news(self) -> None:
        if self.task.done():
            self.task.result()
        await self._changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _read(self, log: Log) -> None:
        latest = await persist(partial(latest_decision, log))
        self._first, size = latest.seq + 1 if latest else 0, 0
        self._wake()
        async with aclosing(read_lines(log, self._first, follow=True)) as source:
            async for lines in source:
                self._batches.append(lines)
                size += _size(lines)
                while size > _KEPT_BYTES and len(self._batches) > 1:
                    size -= _size(self._batches.popleft())
                self._first = self._batches[0][0].decision.seq
                self._wake()


def _size(lines: list[Line]) -> int:
    return sum(len(line.data) for line in lines)
