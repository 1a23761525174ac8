"""Which workloads have room held for them, and whom that binds.

A queue's hold binds its own later work. Towards other queues, only the most senior hold on each
slot counts, and the most senior that lacks nodes. Seniority is one total order, so the first in it
is bound by nobody and holds cannot deadlock.
"""

from bisect import insort
from typing import TYPE_CHECKING, NamedTuple

from berth.engine.backfill.reservation import Reservation
from berth.engine.fleet.clearing import could_ever_fit
from berth.engine.fleet.gang import Gang
from berth.engine.fleet.node import Node
from berth.engine.fleet.placement import Overlay
from berth.engine.fleet.room import Room
from berth.engine.lifecycle.state import State
from berth.engine.quota.accounts import Account, Cohort, Demand, Member, fits
from berth.engine.support.ordered import discard
from berth.engine.workloads import rate
from berth.engine.workloads.line import Group
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.workload import Workload
from berth.model.limits import to_millis

if TYPE_CHECKING:
    from berth.engine.admission.planner import Plan

# Whether it borrows; under fair sharing, the shares from the root's child down; its place in line.
Seniority = tuple[bool, tuple[int, ...], int]


class Target(NamedTuple):
    workload: Workload
    demand: Demand
    gang: Gang | None


class Hold:
    def __init__(self, workload: Workload, demand: Demand, gang: Gang | None) -> None:
        self.workload = workload
        self.demand = demand
        self.gang = gang
        self.roots = [account.root for account, amount in demand.items() if amount]
        queue = workload.queue
        borrows = any(account.level(amount) for account, amount in demand.items())
        self.seniority: Seniority = (
            borrows,
            (queue.share(),) if queue.scope.fair else (),
            workload.rank,
        )
        # While its queue's own limit is what stops it, others' work is not in its way.
        binds_others = all(amount <= account.headroom() for account, amount in demand.items())
        self.slots = self.roots if binds_others else []
        self._reservation: Reservation | None = None

    def terms(self) -> tuple[object, ...]:
        return self.seniority, self.slots, self.demand, self.gang

    def reservation(self, state: State) -> Reservation:
        scope = self.workload.queue.scope
        if self._reservation is None or self._reservation.version != scope.version:
            self._reservation = Reservation(state, scope, self.demand, self.gang)
        return self._reservation


def hold_begins(state: State, workload: Workload) -> int | None:
    after = state.settings.reserve_after_seconds
    return None if after is None else workload.since + to_millis(after)


def review_hold(state: State, queue: QueueState) -> None:
    """Start, keep or end the hold of a queue whose line or use has changed."""
    before, after = queue.hold, _due_hold(state, queue)
    if before is None and after is None:
        return
    if before and after and before.terms() == after.terms():
        return
    trees, lists = queue.scope.holding_trees, (queue.parent or queue).holds
    if before:
        for slot in before.slots:
            discard(lists[slot], before.seniority)
        trees[queue.root] -= 1
        if not trees[queue.root]:
            del trees[queue.root]
    if after:
        for slot in after.slots:
            insort(lists.setdefault(slot, []), (after.seniority, after))
        trees[queue.root] = trees.get(queue.root, 0) + 1
    queue.hold = after
    if queue.line.parking and queue.line.parking.relies_on_hold:
        queue.line.parking = None
    state.stir(queue.scope)


def _due_hold(state: State, queue: QueueState) -> Hold | None:
    after = state.settings.reserve_after_seconds
    if after is None or not queue.line.groups or not queue.active:
        return None
    earliest = queue.line.earliest_since + to_millis(after)
    if earliest > state.now:
        state.queue_timers.set_no_later(queue, queue.index, earliest)
        return None
    target = first_that_could_fit(state, queue)
    if target is None:
        return None
    assert target.workload.group is not None
    pods = sum(target.workload.group.shape.least)
    begins = max(
        target.workload.since + to_millis(after),
        rate.ready_at(queue.spec.rate_limit, queue.bucket, pods, state.now),
    )
    if begins > state.now:
        state.queue_timers.set_no_later(queue, queue.index, begins)
        return None
    return Hold(*target)


def first_that_could_fit(state: State, queue: QueueState) -> Target | None:
    for group in queue.line.in_order:
        if (target := _target(state, group)) or queue.strict:
            return target
    return None


def _target(state: State, group: Group) -> Target | None:
    """The room to hold for a group's first: its smallest size, within its own quota if it can."""
    shape = group.shape
    if shape.hopeless:
        return None
    for picks, demand in shape.ways:
        gang = shape.gang(picks, shape.least) if state.placing else None
        if gang is None or could_ever_fit(state.fleet, gang):
            return Target(group.first, demand, gang)
    return None


def senior_hold(member: Member, slot: Account, fair: bool) -> tuple[Seniority, Hold] | None:
    """The most senior hold on a slot in the tree below `member`."""
    own = member.holds.get(slot)
    best = own[0] if own else None
    for cohort in member.subcohorts if isinstance(member, Cohort) else ():
        if found := senior_hold(cohort, slot, fair):
            (borrows, shares, rank), hold = found
            seniority = borrows, (cohort.share(), *shares) if fair else (), rank
            if best is None or seniority < best[0]:
                best = seniority, hold
    return best


def senior_node_hold(state: State) -> tuple[Seniority, Hold] | None:
    """The most senior hold that has its quota, and lacks only nodes."""
    scope = state.layout.shared_scope
    assert scope is not None
    if scope.node_hold[0] != scope.version:
        tops = [
            senior_hold(t, slot, scope.fair)
            for t in scope.holding_trees
            for slot in t.accounts.values()
        ]
        with_quota = [top for top in tops if top and fits(top[1].demand)]
        scope.node_hold = scope.version, min(with_quota, key=lambda top: top[0], default=None)
    return scope.node_hold[1]


class Guard:
    """Keeps one workload off the room that is held for others, unless it cannot delay them."""

    def __init__(self, state: State, workload: Workload) -> None:
        self._state = state
        self._workload = workload
        self._release_by = workload.release_by(state.now)
        own = workload.queue.hold
        self._own = own if own is not None and own.workload.rank < workload.rank else None
        self._node_holder: Workload | None = None
        self._lent_by: Workload | None = None
        # Whose hold was in its way.
        self.holder: Workload | None = None

    def allows(self, account: Account, amount: int, level: int) -> bool:
        holds = [self._own]
        if level and amount:
            top = senior_hold(account.member.root, account.root, self._workload.queue.scope.fair)
            holds.append(self._if_senior(top, level))
        for hold in filter(None, holds):
            if account.root not in hold.roots:
                continue
            reservation = hold.reservation(self._state)
            if not reservation.spares(account, amount) and not self._ends_before(hold):
                self.holder = hold.workload
                return False
        return True

    def held_nodes(self, level: int) -> Overlay:
        """What it may use of the nodes that are held."""
        rooms: dict[Node, Room] = {}
        for hold in filter(
            None, [self._own, self._if_senior(senior_node_hold(self._state), level)]
        ):
            if not self._ends_before(hold):
                self._node_holder = hold.workload
                for node, room in hold.reservation(self._state).spare_rooms().items():
                    rooms[node] = room.overlap(rooms.get(node, room))
        return rooms

    def blame_node_holder(self) -> None:
        self.holder = self._node_holder

    def confirms(self, plan: "Plan") -> bool:
        """A plan that counts on ending in time must start now, not after others have left."""
        if self._lent_by is None or not (plan.victims or self._must_wait(plan)):
            return True
        self.holder = self._lent_by
        return False

    def _must_wait(self, plan: "Plan") -> bool:
        if not self._workload.queue.scope.leaving:
            return False
        demand = plan.assignment.demand
        return not all(account.present.fits(amount) for account, amount in demand.items()) or any(
            node.leaving for loads in plan.placement or () for node in loads
        )

    def _ends_before(self, hold: Hold) -> bool:
        start = hold.reservation(self._state).start
        if start is None or self._release_by is None or self._release_by > start:
            return False
        self._lent_by = hold.workload
        return True

    def _if_senior(self, top: tuple[Seniority, Hold] | None, level: int) -> Hold | None:
        queue = self._workload.queue
        if top is None or top[1].workload.queue is queue:
            return None
        shares: tuple[int, ...] = ()
        if queue.scope.fair:
            path = [member for member in queue.path() if member.parent] or [queue]
            shares = tuple(member.share() for member in reversed(path))
        return top[1] if top[0] < (level > 0, shares, self._workload.rank) else None
