"""Where given workloads stand, whether that was decided before or after someone asked."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from itertools import count
from time import monotonic

from berth.client.producing import requests
from berth.client.producing.requests import Receipt, Refused, Request
from berth.client.values import Admission, End, Result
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

Beginning = Queued | ArrayQueued | Rejected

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
