"""Sending requests, and collecting the scheduler's answers to them.

A scheduler may be away, be too old to answer, or write where this sender may not read. So a
request is always sent, and its answer is waited for only briefly. It may still come later.
"""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from time import monotonic
from typing import Any, NamedTuple, Protocol

import msgspec

from berth.client.outages import Outage, logger
from berth.log.base import Log, LogError, LogUnavailable, Positions, Reader, Record, ends_of
from berth.model import topics
from berth.model.errors import BerthError
from berth.model.limits import MAX_REMEMBERED_IDS
from berth.model.replies import Answered, Result
from berth.runtime.tasks import cancel_and_wait, is_set_within
from berth.wire.codec import UNREADABLE, decoder, encode
from berth.wire.events import InvalidEvent, decode_event

# Since the last answer to any request of the same call.
PATIENCE_SECONDS = 3.0

_BATCH = 5000
# The reader sees everyone's answers, so it does not outlast its use for long.
_IDLE_SECONDS = 30.0
_RIGHTS_SECONDS = 60.0

_decode: Callable[[bytes], Answered] = decoder(Answered)


class Request(NamedTuple):
    """A valid event about the workload or node `id`, ready to send."""

    id: str
    topic: str
    request_id: str
    data: bytes
    # Of a submission: its indexes if it is an array, and whether its id was made up just now.
    indexes: str | None = None
    has_new_id: bool = False

    @classmethod
    def of(cls, kind: str, id: str, topic: str, fields: Mapping[str, Any]) -> "Request":
        """Checked as the scheduler will check it."""
        request_id = os.urandom(12).hex()
        try:
            data = encode({"type": kind, **fields, "requestId": request_id})
            decode_event(data)
        except UnicodeEncodeError:
            raise BerthError(f"{id[:60]!a}: some text is not valid UTF-8") from None
        except (InvalidEvent, TypeError, OverflowError, RecursionError, msgspec.EncodeError) as bad:
            raise BerthError(f"{id[:60]}: {bad}") from None
        return cls(id, topic, request_id, data)


class _Call:
    def __init__(self, count: int) -> None:
        self.unanswered = count
        self.sent = self.heard = monotonic()
        self.done = asyncio.Event()


class Listener(Protocol):
    """Whatever would hear an answer."""

    has_topic: bool


class Receipt:
    """What became of a request. `answer` is None until it has come."""

    __slots__ = ("_call", "_listener", "answer", "id")

    def __init__(self, id: str, call: _Call, listener: Listener | None) -> None:
        self.id = id
        self.answer: Answered | None = None
        self._call = call
        self._listener = listener

    @classmethod
    def relayed(
        cls, requests: Sequence[Request], answers: Sequence[Answered | None], listener: Listener
    ) -> "list[Receipt]":
        """With the answers that a server has passed on."""
        call = _Call(len(requests))
        receipts = [cls(request.id, call, listener) for request in requests]
        for receipt, answer in zip(receipts, answers, strict=True):
            receipt.answer = answer
        return receipts

    @property
    def age(self) -> float:
        return monotonic() - self._call.sent

    @property
    def is_readable(self) -> bool:
        """Whether an answer would be seen."""
        return self._listener is not None

    @property
    def is_expected(self) -> bool:
        """Whether an answer would be seen, and the pool has a topic for it."""
        return self._listener is not None and self._listener.has_topic


class Refused(BerthError):
    """The scheduler refused a request about `id`, for a `reason` such as `IdInUse`.

    If a call made several requests, `refusals` has the reason for each id that was refused.
    """

    def __init__(self, refusals: Mapping[str, Answered]) -> None:
        self.refusals = {id: str(answer.reason) for id, answer in refusals.items()}
        self.id, first = next(iter(refusals.items()))
        self.reason = self.refusals[self.id]
        more = f" (and {len(refusals) - 1:,} more were refused)" if len(refusals) > 1 else ""
        super().__init__(first.message + more)


def refusals(receipts: Iterable[Receipt]) -> dict[str, Answered]:
    return {r.id: r.answer for r in receipts if r.answer and r.answer.result is Result.REFUSED}


def warnings(receipts: Iterable[Receipt]) -> dict[str, Answered]:
    return {r.id: r.answer for r in receipts if r.answer and r.answer.warning}


class Requester:
    """Asks, and reads the answers on one replies topic with one reader for all its calls."""

    def __init__(self, log: Log, tenant: str | None) -> None:
        self.has_topic = False
        self._log = log
        self._tenant = tenant
        self._topic = topics.replies_topic(tenant)
        self._open: dict[bytes, Receipt] = {}
        self._latest = _Call(0)
        # While no answers come in time, no call waits for them.
        self._is_silent = False
        self._is_reading = False
        self._no_right_until = 0.0
        self._starting = asyncio.Lock()
        self._readers: set[asyncio.Task[None]] = set()

    async def ask(self, requests: Sequence[Request]) -> list[Receipt]:
        """Returns once the bus has them all, and they are answered or the answers are overdue."""
        await self._start_reading()
        call = self._latest = _Call(len(requests))
        listener = self if self._is_reading else None
        receipts = [Receipt(request.id, call, listener) for request in requests]
        if listener:
            if len(self._open) > 2 * MAX_REMEMBERED_IDS:
                self._give_up(len(self._open) - MAX_REMEMBERED_IDS)
            keys = (request.request_id.encode() for request in requests)
            self._open.update(zip(keys, receipts, strict=True))
        for start in range(0, len(requests), _BATCH):
            batch: dict[str, list[tuple[bytes, bytes]]] = {}
            for request in requests[start : start + _BATCH]:
                batch.setdefault(request.topic, []).append((request.id.encode(), request.data))
            await self._log.publish(batch)
        call.sent = call.heard = monotonic()
        if listener and not self._is_silent:
            await self._wait(call)
        return receipts

    async def close(self) -> None:
        await cancel_and_wait(*self._readers)

    async def _wait(self, call: _Call) -> None:
        while call.unanswered and not call.done.is_set():
            if (left := call.heard + PATIENCE_SECONDS - monotonic()) <= 0:
                self._is_silent = True
                return
            await is_set_within(call.done, left)

    async def _start_reading(self) -> None:
        async with self._starting:
            if self._is_reading or monotonic() < self._no_right_until:
                return
            try:
                spans = await self._log.spans(self._topic)
            except LogError:
                self._no_right_until = monotonic() + _RIGHTS_SECONDS
                return
            self._is_reading, self.has_topic = True, bool(spans)
            # A scheduler that answers makes the pool's topic as it starts, and a tenant's on need.
            self._is_silent = not spans and self._tenant is None
            task = asyncio.create_task(self._read(ends_of(spans)))
            self._readers.add(task)
            task.add_done_callback(self._readers.discard)

    async def _read(self, positions: Positions) -> None:
        outage, topic_ids, is_over = Outage(), dict[str, str](), False
        try:
            while not is_over:
                try:
                    async with self._log.follow(
                        [self._topic], positions, topic_ids=topic_ids
                    ) as reader:
                        while not is_over:
                            await self._poll(reader)
                            outage.end()
                            positions, topic_ids = reader.positions(), reader.topic_ids()
                            is_over = self._stops_for_idleness()
                except LogUnavailable as error:
                    if not (is_over := is_over or self._stops_for_idleness()):
                        await outage.pause(error)
        except LogError:
            self._no_right_until = monotonic() + _RIGHTS_SECONDS
        finally:
            if not is_over:  # Otherwise the next reader may have begun already.
                self._is_reading = False
                self._give_up(len(self._open))

    def _stops_for_idleness(self) -> bool:
        self._is_reading = bool(self._open) or monotonic() < self._latest.heard + _IDLE_SECONDS
        return not self._is_reading

    async def _poll(self, reader: Reader) -> None:
        records = await reader.poll(_BATCH, 1.0)
        self.has_topic = bool(reader.lag())
        for record in records:
            if record.key in self._open and (answer := _answer_in(record)):
                self._take(self._open.pop(record.key), answer)

    def _take(self, receipt: Receipt, answer: Answered) -> None:
        receipt.answer, call = answer, receipt._call
        call.heard = monotonic()
        call.unanswered -= 1
        if not call.unanswered:
            call.done.set()
        if call is self._latest or receipt.age < PATIENCE_SECONDS:
            self._is_silent = False

    def _give_up(self, count: int) -> None:
        """Stop looking for the answers to the oldest requests."""
        for key in list(islice(self._open, count)):
            receipt = self._open.pop(key)
            receipt._listener = None
            receipt._call.done.set()


def _answer_in(record: Record) -> Answered | None:
    try:
        return _decode(record.value or b"")
    except UNREADABLE as error:
        logger.warning("skipped offset %d of %s: %.200s", record.offset, record.topic, error)
        return None
