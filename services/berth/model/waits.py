"""Waiting for work through a server, and running it again."""

from typing import Annotated, Literal, Self

from msgspec import Meta

from berth.model.decisions import TaskCounts
from berth.model.events import Dependency
from berth.model.history import WorkloadRecord
from berth.model.limits import MAX_DEPENDENCIES, Count, Name, TenantName
from berth.model.status import View

MAX_WAITS = 1000
MAX_WAIT_SECONDS = 30

# `admitted` is also reached by an end, and by an array, which has no admission of its own.
Until = Literal["known", "admitted", "finished"]


class Wait(View, kw_only=True):
    id: Name
    until: Until = "finished"
    # Only a later decision counts. With the `afterSeq` of a submission's answer, an earlier use
    # of the id does not.
    after_seq: Count = 0

    def is_met_by(self, record: WorkloadRecord) -> bool:
        if record.last_seq <= self.after_seq:
            return False
        if record.outcome is not None or self.until == "known":
            return True
        is_running = bool(record.attempts) and record.attempts[-1].released_time is None
        return self.until == "admitted" and (is_running or record.indexes is not None)


class Waits(View, kw_only=True):
    waits: Annotated[list[Wait], Meta(max_length=MAX_WAITS)]
    # Answer once any is met, and not only once all are.
    any: bool = False
    # Answer after this long at the latest.
    seconds: Annotated[float, Meta(ge=0, le=MAX_WAIT_SECONDS)] = MAX_WAIT_SECONDS


class WaitResult(View, kw_only=True):
    """The latest use of an id, in brief."""

    id: str
    user: str | None = None
    # Of its first and its latest decision.
    first_seq: int
    last_seq: int
    # The present or the last one. 0 if it was never admitted.
    attempt: int = 0
    # Once it has finished: an outcome or `Rejected`.
    outcome: str | None = None
    exit_code: int | None = None
    reason: str | None = None
    message: str | None = None
    # Of a task.
    array: str | None = None
    index: int | None = None
    # Of an array. The other two come once it has finished.
    is_array: bool = False
    counts: TaskCounts | None = None
    unsuccessful: str | None = None

    @classmethod
    def of(cls, record: WorkloadRecord) -> Self:
        return cls(
            id=record.id,
            user=record.user,
            first_seq=record.first_seq,
            last_seq=record.last_seq,
            attempt=record.attempts[-1].attempt if record.attempts else 0,
            outcome=record.outcome,
            exit_code=record.exit_code,
            reason=record.reason,
            message=record.message,
            array=record.array,
            index=record.index,
            is_array=record.indexes is not None,
            counts=record.counts if record.outcome else None,
            unsuccessful=record.unsuccessful,
        )


class Waited(View, kw_only=True):
    """One for each wait. Null if it is not known to be met: ask again."""

    items: list[WaitResult | None]


class AttemptQuery(View, kw_only=True):
    # By default the present or the last one.
    attempt: Annotated[int, Meta(ge=1)] | None = None


class Retry(View, kw_only=True):
    # The new id. By default it is the old one, with `.retry-` and five letters.
    id: Name | None = None
    # These take the place of its dependencies.
    after: Annotated[tuple[Dependency, ...], Meta(max_length=MAX_DEPENDENCIES)] = ()
    # Whose topic it came by. By default, the tenant of the config that its id starts with.
    tenant: TenantName | None = None
