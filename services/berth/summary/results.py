"""What became of each workload in a run, so that runs can be compared workload by workload.

Totals cannot do that: work that is turned away is in no mean, a rejected array is one decision,
and an alias can send a team's work to another queue. This grows with the number of workloads, so
only a run that is to be compared keeps it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum
from sys import intern

from msgspec import Struct

from berth.model.decisions import (
    Admitted,
    AnyDecision,
    CancelReason,
    ConfigAccepted,
    Evicted,
    EvictionReason,
    Finished,
    Outcome,
    Queued,
    Rejected,
    RejectionReason,
    Requeued,
    WorkloadDecision,
)
from berth.summary.fold import Fold, bounded_slowdown
from berth.summary.ledger import Charge, OpenWorkload

_CANCELLED_BY_BERTH = frozenset(reason.value for reason in CancelReason)


class End(Enum):
    """How a workload ended, or where it stood when its run did. The values are for people."""

    REJECTED = "rejected"
    NEVER_STARTED = "kept from starting"
    DROPPED = "cancelled for a dependency or an array's failures"
    KILLED = "killed at a run time limit"
    EVICTED = "evicted for good"
    REQUEUED = "evicted and not restarted"
    CANCELLED = "cancelled while running"
    RUNNING = "still running"
    FAILED = "failed"
    SUCCEEDED = "succeeded"


class Result(Struct, gc=False):
    """Times are steady, as in the fold."""

    id: str
    queue: str
    class_: str
    end: End = End.NEVER_STARTED
    array: str | None = None
    user: str | None = None
    rejection: RejectionReason | None = None
    # It was rejected under an alias that leads to several queues, so `queue` is that alias.
    is_ambiguous: bool = False
    is_open: bool = False
    submitted: int = 0
    wait: int | None = None
    slowdown: int = 0
    evictions: int = 0
    wasted_ms: int = 0
    # Of its last attempt: when it began, what it held, and when and why it was told to stop.
    admitted: int | None = None
    charges: list[Charge] | None = None
    evicted: int | None = None
    eviction: EvictionReason | None = None


class Results:
    """Call `add` with each decision, after the fold has taken it."""

    def __init__(self, fold: Fold) -> None:
        self._fold = fold
        self.let_in: list[Result] = []
        # By id, since another try after a rejection is the same work.
        self.rejected: dict[str, Result] = {}
        # Each queue that has had a tenant, with that tenant.
        self.tenants: set[tuple[str, str]] = set()
        self._open: dict[str, Result] = {}
        # The fold forgets these as they finish, which is when they are read here.
        self._workloads: dict[str, OpenWorkload] = {}

    @property
    def time(self) -> int:
        return self._fold.time

    def inherit(
        self, id_: str, queue: str, class_: str, user: str | None, admitted: int | None
    ) -> None:
        """Know of a workload from before the first decision. It may be in no decision at all."""
        result = self._find(id_, queue, class_)
        result.user = user
        if admitted is not None:
            result.end, result.admitted = End.RUNNING, admitted

    def add(self, decision: AnyDecision) -> None:
        if isinstance(decision, Queued | Admitted | Evicted | Requeued | Finished):
            self._follow(self._find(decision.id, decision.queue, decision.class_), decision)
        elif isinstance(decision, Rejected):
            self._reject(decision)
        elif isinstance(decision, ConfigAccepted):
            queues = decision.config.queues.items()
            self.tenants.update((name, queue.tenant) for name, queue in queues if queue.tenant)

    def _find(self, id_: str, queue: str, class_: str) -> Result:
        result = self._open.get(id_)
        if result is None:
            result = self._open[id_] = Result(id_, queue, class_, is_open=True)
            self.let_in.append(result)
        return result

    def _reject(self, decision: Rejected) -> None:
        queue = self._fold.queue_named(decision.queue)
        self.rejected[decision.id] = Result(
            decision.id,
            queue or decision.queue,
            decision.class_,
            End.REJECTED,
            user=decision.user,
            rejection=decision.reason,
            is_ambiguous=queue is None and decision.reason is not RejectionReason.UNKNOWN_QUEUE,
        )

    def _follow(self, result: Result, decision: WorkloadDecision) -> None:
        if isinstance(decision, Finished):
            self._finish(result, decision)
            return
        workload = self._workloads[result.id] = self._fold.workloads[result.id]
        if isinstance(decision, Queued):
            result.array, result.user = decision.array, decision.user and intern(decision.user)
            result.submitted = workload.submitted
        elif isinstance(decision, Admitted):
            result.end, result.wait, result.charges = (
                End.RUNNING,
                workload.last_wait,
                workload.charges,
            )
            result.admitted, result.evicted, result.eviction = self.time, None, None
        elif isinstance(decision, Evicted):
            result.evicted, result.eviction = self.time, decision.reason
            result.evictions += 1
            if decision.reason is EvictionReason.RUNTIME_EXCEEDED:
                result.end = End.KILLED
        else:
            result.end, result.wasted_ms = End.REQUEUED, workload.wasted

    def _finish(self, result: Result, decision: Finished) -> None:
        del self._open[result.id]
        if workload := self._workloads.pop(result.id, None):
            result.wasted_ms = workload.wasted
            if result.end in (End.RUNNING, End.KILLED):
                result.slowdown = bounded_slowdown(workload, self.time)
        if not result.wasted_ms:
            result.charges = None
        result.end, result.is_open = _end(result.end, decision), False


def _end(until_now: End, decision: Finished) -> End:
    if decision.outcome is Outcome.SUCCEEDED:
        return End.SUCCEEDED
    if decision.outcome is Outcome.EVICTED:
        return End.EVICTED
    if decision.outcome is not Outcome.CANCELLED:
        return End.KILLED if until_now is End.KILLED else End.FAILED
    if decision.reason in _CANCELLED_BY_BERTH:
        return End.DROPPED
    # A cancel takes nothing more from work that held no resources.
    return End.CANCELLED if until_now is End.RUNNING else until_now


def paired(runs: Sequence[Results]) -> Iterator[list[Result | None]]:
    """Each workload's result in every run, or None where it never arrived.

    An array stands for its tasks if any run let it in.
    """
    # A simulation puts a queue's tenant before each id, so configs may name one job differently.
    shared = set.intersection(*(run.tenants for run in runs))
    tenants = {tenant for run in runs for _, tenant in run.tenants - shared}

    def bare(id_: str) -> str:
        tenant, _, rest = id_.partition("/")
        return rest if tenant in tenants else id_

    rows: dict[tuple[str, int], list[Result | None]] = {}
    for index, run in enumerate(runs):
        uses: Counter[str] = Counter()  # An id may be used again once it is forgotten.
        for result in run.let_in:
            id_ = bare(result.id)
            rows.setdefault((id_, uses[id_]), [None] * len(runs))[index] = result
            uses[id_] += 1
    rejected = [{bare(id_): result for id_, result in run.rejected.items()} for run in runs]
    unseen = dict.fromkeys(id_ for by_id in rejected for id_ in by_id)
    for (id_, _), row in rows.items():
        array = next((bare(result.array) for result in row if result and result.array), id_)
        unseen.pop(id_, None)
        unseen.pop(array, None)
        yield [
            result or by_id.get(id_) or by_id.get(array)
            for result, by_id in zip(row, rejected, strict=True)
        ]
    for id_ in unseen:
        yield [by_id.get(id_) for by_id in rejected]
