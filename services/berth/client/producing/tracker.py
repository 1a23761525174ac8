"""Where given workloads stand, whether that was decided before or after someone asked.

One reader follows new decisions for all who wait. The past is read backwards, and only as far
as it takes, so a recent workload costs little however long the history is.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Sequence,
)
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from itertools import count
from time import monotonic
from typing import Any, TypeVar

from msgspec.structs import replace

from berth.client.decisions.lookback import windows_backwards
from berth.client.decisions.reading import (
    decisions_span,
    follow_records,
    read_decision,
    read_records,
)
from berth.client.outages import persist
from berth.client.producing import requests
from berth.client.producing.requests import Receipt, Refused, Request
from berth.client.values import Admission, End, NotAdmitted, Result
from berth.log.base import Log, LogError, Record, Span
from berth.model import replies
from berth.model.decisions import (
    Admitted,
    ArrayQueued,
    Evicted,
    Finished,
    Queued,
    Rejected,
    RejectionReason,
    WorkloadDecision,
)
from berth.model.errors import BerthError
from berth.model.indexes import Indexes, split_task_id
from berth.model.limits import MAX_REMEMBERED_IDS
from berth.runtime.tasks import cancel_and_wait

T = TypeVar("T")
Beginning = Queued | ArrayQueued | Rejected

_FIRST_WINDOW = 1000
# Whoever waits for many workloads need not wake for each small commit.
_MANY = 50
_GATHER_SECONDS = 0.01
_UNANSWERED_LOOK_SECONDS = 0.1
# Where no answer can come, a submission that leads to no decision for this long was a repeat.
REPEAT_SECONDS = 5.0
_REJECTIONS = {reason.value for reason in RejectionReason} - {RejectionReason.ID_IN_USE.value}


def is_rejection(answer: replies.Answered) -> bool:
    """Whether a refused submission has the result `Rejected`. An id in use is another's to end."""
    return answer.reason in _REJECTIONS


def outcome_of(id: str, answer: replies.Answered) -> int | Result:
    """The `seq` after which decisions are about the submission, or its rejection."""
    if answer.result is replies.Result.APPLIED:
        return answer.after_seq
    if answer.result is replies.Result.REPEATED:
        return 0
    if not is_rejection(answer):
        raise Refused({id: answer})
    return Result(id, "Rejected", 0, reason=str(answer.reason), message=answer.message)


def too_old_for_arrays(id: str) -> BerthError:
    return BerthError(
        f"the scheduler is too old for arrays, and took {id} for one workload: "
        "cancel that, and upgrade the scheduler"
    )


def has_no_admission(array: str) -> BerthError:
    return BerthError(f"{array} is an array: name one of its tasks, {array}-INDEX")


class Story:
    """What one waiter knows of the latest use of one id. Decisions may arrive in any order."""

    def __init__(self, id: str, *, to_beginning: bool = False) -> None:
        self.id, self.key = id, id.encode(errors="replace")
        self.first: Beginning | None = None
        self.first_offset = -1
        self.last: WorkloadDecision | None = None
        self.admitted: Admitted | None = None
        # Nothing further in the past matters.
        self.complete = False
        self.changed = asyncio.Event()
        self._to_beginning = to_beginning

    def add(self, decision: WorkloadDecision, offset: int) -> None:
        if self.last is None or decision.seq > self.last.seq:
            self.last = decision
        if isinstance(decision, Admitted):
            self.complete = self.complete or not self._to_beginning
            if not self.admitted or decision.seq > self.admitted.seq:
                self.admitted = decision
        elif isinstance(decision, Beginning):
            self.complete = True
            if offset > self.first_offset:
                self.first, self.first_offset = decision, offset
        self.changed.set()

    def end(self) -> End | None:
        return self.last if isinstance(self.last, End) else None

    def admission(self) -> Admitted | ArrayQueued | End | None:
        """The admission of the present or last attempt, or else the end. An array has none."""
        if isinstance(self.last, Admitted | Evicted | Finished) and self.last.attempt:
            if self.admitted and self.admitted.attempt == self.last.attempt:
                return self.admitted
            if not self.complete:
                return None
        return self.last if isinstance(self.last, ArrayQueued) else self.end()


class Sent:
    """One of this client's submissions, under an id that others may have used."""

    __slots__ = ("__weakref__", "decided", "indexes", "mark", "order", "receipt")

    def __init__(self, receipt: Receipt, indexes: str | None, mark: int, order: int) -> None:
        self.receipt = receipt
        self.indexes = Indexes(indexes) if indexes else None
        # The end of the decisions before it was sent: an offset, or through a server a `seq`.
        self.mark = mark
        self.order = order
        # When a decision was first seen that may be its own, if no answer had come by then.
        self.decided: float | None = None

    def outcome(self, story: Story) -> int | Result | None:
        """The `seq` after which decisions are about it, or its rejection. None: not known yet."""
        answer = self.receipt.answer
        return self._without_answer(story) if answer is None else outcome_of(story.id, answer)

    def _without_answer(self, story: Story) -> int | Result | None:
        first, last, receipt = story.first, story.last, self.receipt
        if first is None or story.first_offset < self.mark:
            # Berth 0.1 answers nothing, and shows itself by an end that has no `name`.
            is_expected = receipt.is_expected and not (isinstance(last, Finished) and not last.name)
            is_known = last is not None and not isinstance(last, Rejected)
            return 0 if is_known and not is_expected and receipt.age > REPEAT_SECONDS else None
        # The decision may be a rival's, and then the refusal is just behind it.
        self.decided = self.decided or monotonic()
        if receipt.is_expected and monotonic() < self.decided + requests.PATIENCE_SECONDS:
            return None
        if self.indexes and isinstance(first, Queued):
            raise too_old_for_arrays(story.id)
        return Result.of(first) if isinstance(first, Rejected) else first.seq - 1


class BaseTracker(ABC):
    """Waits for workloads, on the bus or through a server. Each rides out outages."""

    def __init__(self) -> None:
        self._sent: dict[str, Sent] = {}
        self._order = count()

    def note(self, request: Request, receipt: Receipt, mark: int) -> None:
        """From now on, waiting for its id is waiting for this submission."""
        self._sent.pop(request.id, None)
        self._sent[request.id] = Sent(receipt, request.indexes, mark, next(self._order))
        if len(self._sent) > 2 * MAX_REMEMBERED_IDS:
            self._sent = dict(list(self._sent.items())[-MAX_REMEMBERED_IDS:])

    async def results(self, ids: Sequence[str]) -> list[Result]:
        return [result async for result in self.each_result(ids)]

    @abstractmethod
    def each_result(self, ids: Sequence[str]) -> AsyncGenerator[Result]:
        """In their order, for a caller that need not keep them all."""

    @abstractmethod
    async def admission(self, id: str) -> Admission:
        """Of the present attempt or, once it has ended, of the last. Raises `NotAdmitted`."""

    @abstractmethod
    async def reception(self, id: str) -> Result | None:
        """Wait until it is let in, or return its rejection."""

    @abstractmethod
    async def unknown(self, ids: Sequence[str]) -> list[str]:
        """Those about which nothing has been decided so far."""

    @abstractmethod
    async def close(self) -> None: ...

    def _submission_of(self, id: str) -> Sent | None:
        """The later of its own and its array's."""
        own, task = self._sent.get(id), split_task_id(id)
        array = self._sent.get(task[0]) if task else None
        if task and array and array.indexes and array.indexes.position(task[1]) is not None:
            return array if own is None or own.order < array.order else own
        return own


class Tracker(BaseTracker):
    def __init__(self, log: Log) -> None:
        super().__init__()
        self._log = log
        self._session: _Session | None = None

    async def each_result(self, ids: Sequence[str]) -> AsyncGenerator[Result]:
        for end in await self._wait(ids, Story.end):
            yield end if isinstance(end, Result) else Result.of(end)

    async def admission(self, id: str) -> Admission:
        (found,) = await self._wait([id], Story.admission)
        if isinstance(found, Admitted):
            return Admission.of(found)
        if isinstance(found, ArrayQueued):
            raise has_no_admission(id)
        raise NotAdmitted(found if isinstance(found, Result) else Result.of(found))

    async def reception(self, id: str) -> Result | None:
        (found,) = await self._wait([id], lambda story: story.last)
        found = Result.of(found) if isinstance(found, Rejected) else found
        return found if isinstance(found, Result) else None

    async def unknown(self, ids: Sequence[str]) -> list[str]:
        return [story.id for story in await self.histories(ids) if story.last is None]

    async def histories(self, ids: Sequence[str]) -> list[Story]:
        """All that has been decided so far. For an unknown id it reads every decision."""
        stories = [Story(id, to_beginning=True) for id in ids]
        async with self._watching(stories) as session:
            for story in stories:
                while not story.complete:
                    await session.news(story)
        return stories

    async def close(self) -> None:
        if self._session is not None:
            self._session.fail(LogError("the client was closed"))
            await self._session.close()

    async def _wait(
        self, ids: Sequence[str], pick: Callable[[Story], T | None]
    ) -> list[T | Result]:
        """Wait until `pick` finds something in each id's story, or it has been rejected."""
        stories = [(Story(id), self._submission_of(id)) for id in ids]
        own = {
            sent: story if sent.receipt.answer else Story(sent.receipt.id, to_beginning=True)
            for story, sent in stories
            if sent
        }
        found: list[T | Result] = []
        async with self._watching({*own.values(), *(story for story, _ in stories)}) as session:
            for story, sent in stories:
                outcome: int | Result | None = 0
                while sent and (outcome := sent.outcome(own[sent])) is None:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_UNANSWERED_LOOK_SECONDS):
                            await session.news(own[sent])
                if isinstance(outcome, Result):
                    found.append(replace(outcome, id=story.id))
                    continue
                while not (story.last and story.last.seq > (outcome or 0) and (it := pick(story))):
                    await session.news(story)
                if sent and sent.receipt.answer:  # However late a refusal came, it counts.
                    sent.outcome(own[sent])
                found.append(it)
        return found

    @asynccontextmanager
    async def _watching(self, stories: Collection[Story]) -> AsyncIterator["_Session"]:
        if self._session is None or self._session.failure is not None:
            self._session = _Session(self._log)
        session = self._session
        session.watch(stories)
        try:
            yield session
        finally:
            session.forget(stories)
            if not session.stories:
                self._session = None if self._session is session else self._session
                await session.close()


class _Session:
    """The readers, for as long as anyone waits."""

    def __init__(self, log: Log) -> None:
        self.stories: dict[bytes, list[Story]] = {}
        self.failure: BaseException | None = None
        self._log = log
        self._unsearched: list[Story] = []
        # The follower will see all from this offset on.
        self._position: int | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._spawn(self._follow())

    def watch(self, stories: Iterable[Story]) -> None:
        for story in stories:
            self.stories.setdefault(story.key, []).append(story)
            self._unsearched.append(story)
        self._spawn(self._search())

    def forget(self, stories: Iterable[Story]) -> None:
        for story in stories:
            story.complete = True
            self.stories[story.key].remove(story)
            if not self.stories[story.key]:
                del self.stories[story.key]

    async def news(self, story: Story) -> None:
        if self.failure is not None:
            raise self.failure
        story.changed.clear()
        await story.changed.wait()

    def fail(self, failure: BaseException) -> None:
        self.failure = failure
        for stories in self.stories.values():
            for story in stories:
                story.changed.set()

    async def close(self) -> None:
        await cancel_and_wait(*self._tasks)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_done)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (failure := task.exception()):
            self.fail(failure)

    async def _follow(self) -> None:
        self._position = (await persist(partial(decisions_span, self._log))).end
        self._spawn(self._search())
        async with aclosing(follow_records(self._log, self._position)) as source:
            async for records in source:
                self._position = records[-1].offset + 1
                for record in records:
                    _tell(self.stories.get(record.key or b"", ()), record)
                if len(records) < _MANY < len(self.stories):
                    await asyncio.sleep(_GATHER_SECONDS)

    async def _search(self) -> None:
        """Look up, in one pass, all the stories that were added since the last search began."""
        if self._position is None or not self._unsearched:
            return
        stories, self._unsearched = self._unsearched, []
        by_key: dict[bytes | None, list[Story]] = {}
        for story in stories:
            by_key.setdefault(story.key, []).append(story)
        async with aclosing(_backwards(self._log, self._position)) as source:
            async for records in source:
                for record in records:
                    if record.key in by_key:
                        _tell([story for story in by_key[record.key] if not story.complete], record)
                if all(story.complete for story in stories):
                    return
        for story in stories:
            story.complete = True
            story.changed.set()


def _tell(stories: Sequence[Story], record: Record) -> None:
    if stories and isinstance(decision := read_decision(record), WorkloadDecision):
        for story in stories:
            story.add(decision, record.offset)


async def _backwards(log: Log, end: int) -> AsyncGenerator[list[Record]]:
    """The records before the offset `end`, newest first."""

    async def window(span: Span) -> list[Record]:
        return [record async for records in read_records(log, span) for record in records]

    oldest = (await persist(partial(decisions_span, log))).start
    for span in windows_backwards(Span(oldest, end), _FIRST_WINDOW):
        yield (await persist(partial(window, span)))[::-1]
