"""A quick proof that a workload has no plan, with the gates that must open before it can.

The proof relies on the queue's own line and use staying as they are: a change of either wakes
the queue anyway. Where there is no such proof, the planner has to look.
"""

from typing import NamedTuple

from berth.engine.fleet.inventory import RoomMeter
from berth.engine.lifecycle.state import State
from berth.engine.quota.accounts import Account, Demand
from berth.engine.scheduling.bracket import Gate, Key, room_gates
from berth.engine.scheduling.hold_gates import hold_gates
from berth.engine.workloads.shape import Ask, Option, Shape
from berth.engine.workloads.workload import Workload
from berth.model.status import WaitReason


class Obstacle(NamedTuple):
    reason: WaitReason
    gates: list[Gate]


def find_obstacle(state: State, workload: Workload, shape: Shape) -> Obstacle | None:
    """Look for a pod set and resource group in which every flavor is out of reach."""
    if shape.hopeless:
        return Obstacle(shape.hopeless, [])
    holds = workload.queue.scope.holding_trees
    for ask in shape.asks:
        for options in ask.groups:
            reason, gates = WaitReason.INSUFFICIENT_QUOTA, []
            for option in options:
                found = _quota_gates(workload, option, ask.least)
                if found is None and holds:
                    found = hold_gates(state, workload, option, ask.least)
                    reason = WaitReason.RESERVED_FOR_OTHER
                if found is None and state.placing:
                    found = _node_gates(state, workload, ask, option)
                    reason = WaitReason.NO_NODE_FITS
                if found is None:
                    break
                gates += found
            else:
                return Obstacle(reason, gates)
    return None


def best_possible_key(workload: Workload, shape: Shape, with_victims: bool = True) -> Key:
    """No plan for this workload, or for a later one of its shape, has a better key."""
    if not shape.all_listed or not shape.ways:
        return 0, 0, workload.rank
    if len(shape.ways) == 1:
        first, second = _best_standing(workload, shape.ways[0][1], with_victims)
    else:
        first, second = min([_best_standing(workload, way[1], with_victims) for way in shape.ways])
    return first, second, workload.rank


def _best_standing(workload: Workload, demand: Demand, with_victims: bool) -> tuple[int, int]:
    queue = workload.queue
    if queue.parent is None:
        return 0, 0
    if queue.scope.fair:
        return queue.standing_with(demand)
    for account, amount in demand.items():
        excess = amount - account.unused()
        if excess > 0 and not (
            with_victims and excess <= queue.evictable(account, workload.priority)
        ):
            return queue.parent.height, 0
    return 0, 0


def _quota_gates(workload: Workload, option: Option, count: int) -> list[Gate] | None:
    queue = workload.queue
    for account, each in option.charges:
        amount = each * count
        if account.fits(amount):
            continue
        flat = account.parent is None or account.parent.parent is None
        seeks_victims = amount <= account.nominal or queue.preempts_to_borrow or not flat
        need = amount - (queue.evictable(account, workload.priority) if seeks_victims else 0)
        if amount > account.ceiling or need > account.headroom():
            return []
        rival_gates = _rival_gates(workload, option, count, account, need)
        if rival_gates is not None and (gates := room_gates(account, need)) is not None:
            return gates + rival_gates
    return None


def _node_gates(state: State, workload: Workload, ask: Ask, option: Option) -> list[Gate] | None:
    # With several resource groups, another group's flavor may add a toleration.
    if len(ask.groups) > 1 or workload.queue.may_have_own_victims(workload.priority):
        return None
    meter = RoomMeter(state.fleet, ask.kind([option]))
    if meter():
        return None
    queue = workload.queue
    if queue.scope.fair and queue.preempts_to_borrow and not queue.shares_fleet:
        return None  # Its way to victims depends on which slots are short.
    for account, each in option.charges:
        gates = _rival_gates(workload, option, ask.least, account, each * ask.least)
        if each and gates is not None:
            return [(meter, 1), *gates]
    return None


def _rival_gates(
    workload: Workload, option: Option, count: int, account: Account, need: int
) -> list[Gate] | None:
    """What must change before other queues' work could be taken, or None if it may be already."""
    queue = workload.queue
    policy = queue.spec.preemption
    if policy.reclaim_within_cohort == "Never" or queue.parent is None:
        return []
    if need <= account.unused():
        return None
    if queue.scope.fair:
        if queue.parent.parent is not None:
            return None
        if queue.may_have_own_victims(workload.priority):
            mine = queue.share_of({account.resource: need - account.unused()})
        else:
            _, mine = queue.standing_with({slot: each * count for slot, each in option.charges})
        # With one slot every victim lowers its queue's share, so an equal share is not enough.
        threshold = mine + (len(queue.parent.accounts) == 1)
        return (
            [(queue.parent.top_share, threshold)] if queue.parent.top_share() < threshold else None
        )
    if policy.borrow_within_cohort.policy != "Never":
        return None
    gates: list[Gate] = []
    need -= account.spare()
    above = account.parent
    while above is not None and above.parent is not None:
        if need <= above.unused() or above.kept:
            return None
        gates.append((above.unused, need))
        above = above.parent
    return gates
