"""Gates for a queue whose head has a plain plan, but lost to another queue's.

While that head fits it stays the head, whatever the groups behind it could offer. Their better
bounds count only once it may not fit, or the queue would be looked at in every pick.
"""

from msgspec import Struct

from berth.engine.admission.planner import Plan
from berth.engine.quota.accounts import UNLIMITED, Account
from berth.engine.scheduling.bracket import OPEN, Gate
from berth.engine.workloads.line import Group

# Each different head adds a meter that every pick must read.
_MAX_METERS = 32


class _RoomWithoutHead(Struct, frozen=True):
    """What a cohort has free of one slot, but only while a head with these needs does not fit."""

    needs: tuple[tuple[Account, int], ...]
    slot: Account

    def __call__(self) -> int:
        fits = all(need <= account.free() for account, need in self.needs)
        return -UNLIMITED if fits else self.slot.free()


class RunnerUp:
    def __init__(self, plan: Plan) -> None:
        queue = plan.workload.queue
        # By the queue's account: what the head needs its cohort to have free.
        self._needs = {
            account: (account.parent, amount - account.spare())
            for account, amount in plan.assignment.demand.items()
            if amount and account.parent is not None
        }
        self._hold_begins: Gate = queue.scope.count_holding_trees, 1
        # Where only free room can give it a plan, its gates can also stay closed while there is
        # none. Then room that comes and goes does not bring it back for a look each time.
        self._scarcest: Account | None = None
        if (
            self._needs
            and queue.spec.preemption.reclaim_within_cohort == "Never"
            and not queue.may_have_own_victims(queue.line.in_order[0].first.priority)
            and queue.bracket.count_meters() < _MAX_METERS
        ):
            self._scarcest = min(self._needs, key=lambda a: a.free() // plan.assignment.demand[a])

    def head_gate(self) -> Gate:
        if self._scarcest is None:
            return OPEN
        above, need = self._needs[self._scarcest]
        return above.free, need

    def gates(self, group: Group | None = None) -> list[Gate]:
        """What must open before a group, or any group, could be the head with a better key."""
        account = self._scarcest
        least = group.shape.ways[0][1] if group and group.shape.only_way else {}
        if account is not None and least.get(account):
            meter = _RoomWithoutHead(tuple(self._needs.values()), self._needs[account][0])
            return [self._hold_begins, (meter, least[account] - account.spare())]
        stops_fitting = [(above.scarcity, 1 - need) for above, need in self._needs.values()]
        return [self._hold_begins, *stops_fitting]
