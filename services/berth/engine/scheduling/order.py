"""Who goes next: the policy that every picker carries out.

Each queue offers its *head*, and the head with the lowest key wins. Under fair sharing that is
decided cohort by cohort, from the leaves up.
"""

from typing import Protocol

from berth.engine.admission.request import Pool
from berth.engine.admission.search import Plan
from berth.engine.quota.accounts import Cohort, Member
from berth.engine.support.waitlist import Key
from berth.engine.workloads import rate
from berth.engine.workloads.queue import QueueState, Scope


class Picker(Protocol):
    """Made anew when all the queues are. Otherwise a new config gives a scope new `queues`."""

    def note_change(self, scope: Scope, queues: dict[QueueState, None]) -> None:
        """Something has changed in the scope, and in these queues their own line or use."""

    def best(self) -> Plan | None:
        """The plan to carry out next. It may pause, and go on in the next step."""

    def note_picked(self, plan: Plan) -> None: ...

    def next_deadline(self) -> int | None:
        """When time alone may change its answer."""

    def is_exact(self) -> bool:
        """False while it has put off a search, which a replay cannot know of."""


def key_of(plan: Plan, cohort: Cohort | None) -> Key:
    """Among the children of a cohort under fair sharing or, with None, among all that are left."""
    queue, rank = plan.request.queue, plan.request.workload.rank
    if cohort is None:
        return 0 if queue.scope.fair else plan.level, 0, rank
    child: Member = queue
    while child.parent is not cohort:
        assert child.parent is not None
        child = child.parent
    is_over, share = child.standing_with(plan.choice.demand)
    return is_over, share, rank


def tokens_ready_at(pool: Pool, queue: QueueState, pods: int) -> int:
    """A head that lacks tokens keeps its turn: its queue offers nothing until then."""
    return rate.ready_at(queue.spec.rate_limit, queue.bucket, pods, pool.now)
