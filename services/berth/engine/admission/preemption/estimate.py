"""A quick look at about whom a search will evict, for one that has run out of budget before.

It tells cheaply where there are too few victims. Where there are enough, the search is all but
sure to succeed, and gets the budget that so many take.
"""

from berth.engine.admission.preemption.search import VictimSearch
from berth.engine.fleet.dry_run import DryRun
from berth.engine.fleet.node import Node
from berth.engine.fleet.placement import Placement
from berth.engine.fleet.room import Load, Room
from berth.engine.workloads.workload import Workload

_LOADS_A_UNIT = 4
# A victim is taken off, put back to see if it can stay, taken off again, and put back at the end.
_SHIFTS_A_VICTIM = 4
# To choose a victim under fair sharing, and to place a gang on one node a few times.
_CHOICE_UNITS, _NODE_UNITS = 8, 48

_Resident = tuple[Workload, Load]


def prepare(search: VictimSearch) -> bool:
    """Returns whether there are victims enough."""
    if (for_quota := _for_quota(search)) is None:
        return False
    for_nodes = _for_nodes(search, search.dry_run.afresh()) if search.dry_run else []
    if for_nodes is None:
        return False
    search.prefer(for_nodes)
    shifts = [search.cost_of_a_shift(each) for each in {*for_quota, *for_nodes}]
    search.budget.extend(_SHIFTS_A_VICTIM * sum(shifts) + _CHOICE_UNITS * len(shifts))
    return True


def _for_quota(search: VictimSearch) -> list[Workload] | None:
    """The first candidates that together use as much as is lacking."""
    lacking = {a.root: n - a.free() for a, n in search.demand.items() if not a.fits(n)}
    candidates, found = search.all_candidates(search.rivals()), []
    while lacking:
        if (workload := next(candidates, None)) is None:
            return None
        found.append(workload)
        if not len(found) % _LOADS_A_UNIT:
            search.budget.spend(1 + len(workload.demand) // 8)
        for account, amount in workload.demand.items():
            if (left := lacking.pop(account.root, 0) - amount) > 0:
                lacking[account.root] = left
    return found


def _for_nodes(search: VictimSearch, scratch: DryRun) -> list[Workload] | None:
    """Those in the gang's way on the nodes that victim order would clear first."""
    budget = search.budget
    if scratch.placement(budget):
        return []
    by_node = _by_node(search)
    is_extended = False
    for cleared, (node, residents) in enumerate(by_node.items(), 1):
        budget.spend(scratch.cost_of_a_node + len(residents) // _LOADS_A_UNIT)
        scratch.take_off(node, [load for _, load in residents])
        if scratch.may_fit() and not is_extended:
            is_extended = True
            budget.extend(_NODE_UNITS * min(cleared, scratch.pods()))
        if placement := scratch.placement(budget):
            found: set[Workload] = set()
            for host, loads in _loads_by_node(placement).items():
                if host in by_node and host in scratch.rooms:
                    units = len(by_node[host]) * 2 * len(loads)
                    budget.extend(units)
                    budget.spend(units)
                    found.update(_in_the_way(scratch.rooms[host], by_node[host], loads))
            return sorted(found, key=Workload.expendability, reverse=True)
    return None


def _by_node(search: VictimSearch) -> dict[Node, list[_Resident]]:
    """All candidates, with the nodes in the order of their last one."""
    by_node: dict[Node, list[_Resident]] = {}
    counted = 0
    for workload in search.all_candidates(search.rivals(), at_once=True):
        for node, load in workload.loads:
            by_node[node] = residents = by_node.pop(node, [])
            residents.append((workload, load))
        units, counted = divmod(counted + len(workload.loads), _LOADS_A_UNIT)
        if units:
            search.budget.spend(units)
    return by_node


def _loads_by_node(placement: Placement) -> dict[Node, list[Load]]:
    by_node: dict[Node, list[Load]] = {}
    for loads in placement:
        for node, load in loads.items():
            by_node.setdefault(node, []).append(load)
    return by_node


def _in_the_way(cleared: Room, residents: list[_Resident], loads: list[Load]) -> list[Workload]:
    """The last in victim order have the first chance to stay."""
    found, room = [], cleared
    for workload, load in reversed(residents):
        if _has_room(beside := room.after([load]), loads):
            room = beside
        else:
            found.append(workload)
    return found


def _has_room(room: Room, loads: list[Load]) -> bool:
    for load in loads:
        if room.pods_that_fit(load.requests) < load.count:
            return False
        if load is not loads[-1]:
            room = room.take(load.requests, load.count)[0]
    return True
