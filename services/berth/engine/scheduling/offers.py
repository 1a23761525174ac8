"""Who goes next: each queue offers its head, and the best offer of a scope wins."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from berth.engine.admission.planner import Plan, Planner, plain_plan
from berth.engine.backfill.holds import review_hold
from berth.engine.lifecycle.state import State
from berth.engine.quota.accounts import Member
from berth.engine.scheduling.bracket import OPEN, Bracket, Gate, Key
from berth.engine.scheduling.obstacles import best_possible_key, find_obstacle
from berth.engine.scheduling.parking import Parking
from berth.engine.scheduling.runner_up import RunnerUp
from berth.engine.workloads import rate
from berth.engine.workloads.line import Group, discard_group
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.scope import Scope
from berth.engine.workloads.workload import Workload
from berth.model.status import WaitReason

# How many of one group are tried where a refusal of the first does not speak for the rest.
_MAX_FOLLOWERS = 32
# A line with more groups than this is not gone through whole on each look.
LONG_LINE = 32


class Offer(NamedTuple):
    key: Key
    plan: Plan


class _Look(NamedTuple):
    """What one look at a queue found: its head's plan, and the gates of the groups without one."""

    queue: QueueState
    plan: Plan | None
    gates: dict[Group, list[Gate]]


def best_offer(state: State, scope: Scope) -> Offer | None:
    fresh, scope.fresh, scope.is_reviewed = scope.fresh, {}, True
    for queue in fresh:
        review_hold(state, queue)
    if len(scope.queues) == 1:
        plan = _look_at(state, scope.queues[0]).plan
        return plan and Offer(_key(scope.bracket, plan), plan)

    for queue in fresh:
        queue.bracket.delist(queue)
        groups = queue.line.in_order
        if len(groups) == 1 and len(fresh) > 1:
            # Most of these will lose the first pick, and a bound costs less than a look.
            queue.bracket.enlist(queue, {OPEN: best_possible_key(groups[0].first, groups[0].shape)})
        elif groups:
            queue.bracket.fresh.append(queue)
    looks: list[_Look] = []
    offer = _winner(state, scope.bracket, looks)
    for look in looks:
        if offer is not None and look.plan is offer.plan:
            scope.fresh[look.queue] = None  # Its numbers are about to change.
        else:
            look.queue.bracket.enlist(look.queue, _bounds(look))
    return offer


def _winner(state: State, bracket: Bracket, looks: list[_Look]) -> Offer | None:
    best: Offer | None = None

    def consider(plan: Plan | None) -> None:
        nonlocal best
        if plan is not None:
            key = _key(bracket, plan)
            if best is None or key < best.key:
                best = Offer(key, plan)

    for child in bracket.children:
        if not child.is_empty() and (offer := _winner(state, child, looks)):
            consider(offer.plan)
    while bracket.fresh:
        looks.append(_look_at(state, bracket.fresh.pop()))
        consider(looks[-1].plan)
    for bound, queue in bracket.hopefuls():
        if best is not None and best.key < bound:
            break
        bracket.delist(queue)
        looks.append(_look_at(state, queue))
        consider(looks[-1].plan)
    return best


def _key(bracket: Bracket, plan: Plan) -> Key:
    """Lower wins: by level or, under fair sharing, by the share of the child that sent it."""
    workload = plan.workload
    if not workload.queue.scope.fair:
        return plan.assignment.level, 0, workload.rank
    if bracket.cohort is None:
        return 0, 0, workload.rank
    child: Member = workload.queue
    while child.parent is not bracket.cohort:
        assert child.parent is not None
        child = child.parent
    return *child.standing_with(plan.assignment.demand), workload.rank


def _bounds(look: _Look) -> dict[Gate, Key]:
    queue, plan, _ = look
    line = queue.line
    bounds = line.parking.bounds() if line.parking else {}
    blocked = list(look.gates.items())
    if plan is not None:
        runner_up = None if plan.grants is None else RunnerUp(plan)
        if runner_up is not None:
            key = best_possible_key(plan.workload, plan.shape, with_victims=False)
            _lower(bounds, [runner_up.head_gate()], key)
        awake = line.in_order[:1] if queue.strict else line.awake()
        others = (group for group in awake if group not in look.gates)
        for group in islice(others, LONG_LINE):
            blocked.append((group, runner_up.gates(group) if runner_up else [OPEN]))
        if rest := next(others, None):
            share = queue.share() if queue.scope.fair else 0
            _lower(bounds, runner_up.gates() if runner_up else [OPEN], (0, share, rest.first.rank))
    for group, gates in blocked:
        if gates:
            _lower(bounds, gates, best_possible_key(group.first, group.shape))
    return bounds


def _lower(bounds: dict[Gate, Key], gates: list[Gate], bound: Key) -> None:
    for gate in gates:
        bounds[gate] = min(bound, bounds.get(gate, bound))


def _look_at(state: State, queue: QueueState) -> _Look:
    """Find the queue's head: the first in line that has a plan."""
    gates: dict[Group, list[Gate]] = {}
    if not queue.active or not queue.line.groups:
        return _Look(queue, None, gates)
    limit, now = queue.spec.rate_limit, state.now
    if limit and (ready := rate.ready_at(limit, queue.bucket, 1, now)) > now:
        state.queue_timers.set_no_later(queue, queue.index, ready)
        return _Look(queue, None, gates)

    plan = None
    for group in _groups_to_try(state, queue):
        if plan is not None and group.first.rank > plan.workload.rank:
            break  # The plan is for a later one of its group, and no other group is ahead of it.
        found = _try_group(state, group, gates)
        if found and (plan is None or found.workload.rank < plan.workload.rank):
            plan = found
            if found.workload is group.first:
                break
    if gates and len(queue.line.groups) > LONG_LINE and not queue.strict:
        _park(queue, gates, plan is not None)
    if plan is None:
        return _Look(queue, None, gates)

    head = plan.workload.group
    assert head is not None
    gates.pop(head, None)
    if (
        limit
        and (ready := rate.ready_at(limit, queue.bucket, sum(plan.assignment.counts), now)) > now
    ):
        # Its tokens are kept for it, unless it loses its plan meanwhile.
        state.queue_timers.set_no_later(queue, queue.index, ready)
        _note_reason(state, head, WaitReason.QUEUE_RATE_LIMITED)
        change = [(queue.scope.read_version, queue.scope.version + 1)]
        return _Look(queue, None, dict.fromkeys(queue.line.groups.values(), change))
    return _Look(queue, plan, gates)


def _park(queue: QueueState, gates: dict[Group, list[Gate]], has_plan: bool) -> None:
    """Park the groups that have an obstacle. Other refusals last only until the next change."""
    line = queue.line
    if line.parking is None or not line.parking.counts():
        if has_plan and len(gates) <= LONG_LINE:
            return  # Once the plan has taken the room, the old parking may count again.
        line.parking = Parking(line.in_order)
    parking = line.parking
    parking.used = {account: account.used for account in queue.accounts.values()}
    has_rivals, version = len(queue.scope.queues) > 1, queue.scope.read_version
    for group, its_gates in list(gates.items()):
        if not its_gates or its_gates[0][0] != version:
            bound = best_possible_key(group.first, group.shape) if has_rivals and its_gates else ()
            discard_group(parking.awake, group)
            parking.add(gates.pop(group), bound)
            if queue.scope.holding_trees and group.reason is not WaitReason.INSUFFICIENT_QUOTA:
                parking.relies_on_hold = True


def _groups_to_try(state: State, queue: QueueState) -> list[Group]:
    if queue.strict:
        return queue.line.in_order[:1]
    groups = queue.line.awake()
    if queue.hold is not None and state.settings.backfill_order == "ShortestFirst":
        behind = bisect_right(groups, queue.hold.workload.rank, key=lambda group: group.first.rank)
        return groups[:behind] + sorted(groups[behind:], key=_shortest_first)
    return groups


def _shortest_first(group: Group) -> tuple[bool, int]:
    return group.first.runtime_limit is None, group.first.runtime_limit or 0


def _try_group(state: State, group: Group, gates: dict[Group, list[Gate]]) -> Plan | None:
    """A plan for the group's first or, rarely, for a later one. Without one, note its gates."""
    queue = group.first.queue
    scope, activity = queue.scope, state.activity
    if not state.placing and (plan := plain_plan(group.first, group.shape)):
        activity.considered += 1
        return plan
    if obstacle := find_obstacle(state, group.first, group.shape):
        gates[group] = obstacle.gates
        _note_reason(state, group, obstacle.reason)
        activity.note_skipped(group.size)
        return None

    if group.refused_at != scope.version:
        for workload in _members(group):
            planner = Planner(state, workload, group.shape)
            activity.considered += 1
            if plan := planner.plan():
                return plan
            if planner.is_barred:
                state.awaiting_turnover[queue] = None
            if workload is group.first:
                _note_reason(state, group, planner.reason())
                activity.note_refusal(group.shape, planner.flavors.candidates > 0)
                group.refused_at = -1 if planner.is_barred else scope.version
            if queue.strict or not planner.others_of_its_shape_may_fare_better():
                break
    gates[group] = [(scope.read_version, scope.version + 1)]
    return None


def _members(group: Group) -> Iterator[Workload]:
    yield group.first
    yield from islice(group, 1, _MAX_FOLLOWERS)


def _note_reason(state: State, group: Group, reason: WaitReason) -> None:
    if group.reason is not reason:
        group.reason = reason
        name = group.first.queue.name
        state.changed_queues[name] = state.activity.reblocked[name] = None
