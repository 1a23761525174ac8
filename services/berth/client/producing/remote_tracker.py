"""Where given workloads stand, as a server tells it."""

import asyncio
import random
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from berth.backoff import Backoff
from berth.client.http import Connection, segment
from berth.client.outages import persist
from berth.client.producing import tracker
from berth.client.producing.long_polls import LongPolls
from berth.client.producing.producer import BaseProducer
from berth.client.producing.requests import Receipt, Request
from berth.client.producing.tracker import (
    BaseTracker,
    Sent,
    has_no_admission,
    outcome_of,
    too_old_for_arrays,
)
from berth.client.values import Admission, NotAdmitted, Result
from berth.model import replies
from berth.model.decisions import Admitted
from berth.model.errors import BerthError, NotFound
from berth.model.limits import MAX_NAME_LENGTH
from berth.model.listings import Outline
from berth.model.waits import MAX_WAITS, AttemptQuery, Until, Wait, WaitResult

_SERVER = "the server"
_ASK_AGAIN = Backoff(1.0, 30.0)


class RemoteTracker(BaseTracker):
    def __init__(self, connection: Connection, producer: BaseProducer) -> None:
        super().__init__()
        self._connection = connection
        self._producer = producer
        self._polls = LongPolls(connection)
        self._unanswered: WeakKeyDictionary[Sent, Request] = WeakKeyDictionary()
        self._user: str | None = None

    def note(self, request: Request, receipt: Receipt, mark: int) -> None:
        super().note(request, receipt, mark)
        if receipt.answer is None:
            self._unanswered[self._sent[request.id]] = request

    async def each_result(self, ids: Sequence[str]) -> AsyncGenerator[Result]:
        async for found in self._wait(ids, "finished"):
            yield _result(found)

    async def admission(self, id: str) -> Admission:
        (found,) = [found async for found in self._wait([id], "admitted")]
        if isinstance(found, WaitResult) and found.is_array and not found.outcome:
            raise has_no_admission(id)
        if isinstance(found, WaitResult) and found.attempt:
            path, query = f"/workloads/{segment(id)}/admission", AttemptQuery(attempt=found.attempt)
            try:
                call = partial(self._connection.call, "GET", path, Admitted, query)
                return Admission.of(await persist(call, _SERVER))
            except NotFound:  # It has expired.
                if not found.outcome:
                    raise
        raise NotAdmitted(_result(found))

    async def reception(self, id: str) -> Result | None:
        (found,) = [found async for found in self._wait([id], "known")]
        return _result(found) if found.outcome == "Rejected" else None

    async def unknown(self, ids: Sequence[str]) -> list[str]:
        unknown: list[str] = []
        for chunk in _chunks(ids):
            found = await self._polls.check([_wait_for(id, "known") for id in chunk])
            unknown += (id for id, met in zip(chunk, found, strict=True) if met is None)
        return unknown

    async def close(self) -> None:
        await self._polls.close()

    async def _wait(self, ids: Sequence[str], until: Until) -> AsyncGenerator[WaitResult | Result]:
        """Each in order, once it has come so far. A `Result` is the rejection of a submission."""
        for chunk in _chunks(ids):
            submissions = [self._submission_of(id) for id in chunk]
            await self._settle({sent for sent in submissions if sent})
            found: dict[int, WaitResult | Result] = {}
            waits: dict[int, Wait] = {}
            for place, (id, sent) in enumerate(zip(chunk, submissions, strict=True)):
                answer = sent.receipt.answer if sent else None
                outcome = outcome_of(answer.id or id, answer) if answer else 0
                if isinstance(outcome, Result):
                    found[place] = replace(outcome, id=id)
                else:
                    waits[place] = _wait_for(id, until, outcome)
            for place, met in (await self._all_of(waits)).items():
                met.id = chunk[place]  # The caller has this string already.
                found[place] = met
            for place in range(len(chunk)):
                yield found[place]

    async def _all_of(self, waits: dict[int, Wait]) -> dict[int, WaitResult]:
        """Once one that is picked at random is met, so are half of the others, on average."""
        met: dict[int, WaitResult] = {}
        while waits:
            if len(waits) > 1:
                found = await self._polls.check([*waits.values()])
                met |= {place: it for place, it in zip(waits, found, strict=True) if it}
                waits = {place: wait for place, wait in waits.items() if place not in met}
            if waits:
                place = random.choice([*waits])
                met[place] = await self._polls.until(waits.pop(place))
        return met

    async def _settle(self, submissions: set[Sent]) -> None:
        """Find an answer for those that got none in time, since a server passes on no late one."""
        pause, pauses = 0.0, _ASK_AGAIN.pauses()
        while unanswered := [sent for sent in submissions if sent.receipt.answer is None]:
            await asyncio.sleep(pause)
            self._user = self._user or (await persist(self._producer.identity, _SERVER)).user
            # Before the decisions, which then show all that the scheduler has read.
            call = partial(self._connection.call, "GET", "/outline", Outline)
            is_stalled = bool((await persist(call, _SERVER)).warnings)
            await self._infer(unanswered)
            if is_stalled:
                pause, pauses = _ASK_AGAIN.first, _ASK_AGAIN.pauses()
            else:
                await self._ask_again([sent for sent in unanswered if sent.receipt.answer is None])
                pause = next(pauses)

    async def _infer(self, submissions: list[Sent]) -> None:
        """Wait until each has led to a decision, which answers it, or its id is seen taken."""
        waits = {at: _wait_for(sent.receipt.id, "known") for at, sent in enumerate(submissions)}
        while waits:
            found, waits = await self._all_of(waits), {}
            for at, met in found.items():
                sent = submissions[at]
                if met.first_seq > sent.mark and met.user in (self._user, None):
                    sent.receipt.answer = sent.receipt.answer or _implied_by(met, sent)
                elif met.outcome == "Rejected":
                    waits[at] = _wait_for(met.id, "known", met.last_seq)

    async def _ask_again(self, submissions: list[Sent]) -> None:
        """Their ids are taken, and only the scheduler knows whether by the same work."""
        asked = [sent for sent in submissions if sent.receipt.is_expected]
        requests = [self._unanswered[sent] for sent in asked]
        receipts = await persist(partial(self._producer.ask, requests), _SERVER)
        for sent, receipt in zip(asked, receipts, strict=True):
            sent.receipt.answer = sent.receipt.answer or receipt.answer
        for receipt in (sent.receipt for sent in submissions if not sent.receipt.is_expected):
            if receipt.age > tracker.REPEAT_SECONDS:
                receipt.answer = _answer(receipt.id, replies.Result.REPEATED, "")


def _chunks(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[start : start + MAX_WAITS] for start in range(0, len(ids), MAX_WAITS))


def _wait_for(id: str, until: Until, after_seq: int = 0) -> Wait:
    """It is checked here, as one that is invalid would fail all that share its poll."""
    with suppress(UnicodeEncodeError):
        if id.encode() and len(id) <= MAX_NAME_LENGTH:
            return Wait(id=id, until=until, after_seq=after_seq)
    raise BerthError(f"{id[:60]!a} is no workload's id: one has up to {MAX_NAME_LENGTH} characters")


def _result(found: WaitResult | Result) -> Result:
    return found if isinstance(found, Result) else Result.of_wait(found)


def _implied_by(met: WaitResult, sent: Sent) -> replies.Answered:
    if met.outcome == "Rejected":
        refusal = _answer(met.id, replies.Result.REFUSED, met.message or "")
        return replace(refusal, reason=replies.Cause(met.reason or ""))
    if sent.indexes and not met.is_array:
        raise too_old_for_arrays(met.id)
    applied = _answer(met.id, replies.Result.APPLIED, f"{met.id} is queued")
    return replace(applied, after_seq=met.first_seq - 1)


def _answer(id: str, result: replies.Result, message: str) -> replies.Answered:
    return replies.Answered(
        request_id="", result=result, message=message, time=0, after_seq=0, id=id
    )
