"""Finds the work to evict first where there is too much to take it off its nodes run by run."""

from berth.engine.admission.preemption.search import VictimSearch
from berth.engine.fleet.dry_run import DryRun
from berth.engine.fleet.node import Node
from berth.engine.fleet.room import Load
from berth.engine.workloads.workload import Workload

_LOADS_A_UNIT = 4


def on_the_first_nodes(search: VictimSearch, scratch: DryRun) -> list[Workload]:
    """The candidates on the nodes that victim order would clear first, if those take the gang."""
    budget, counted = search.budget, 0
    by_node: dict[Node, list[tuple[Workload, Load]]] = {}
    for workload in search.all_candidates(search.rivals()):
        for node, load in workload.loads:
            # Taking it out and back in sorts the nodes by their last candidate.
            by_node[node] = runs = by_node.pop(node, [])
            runs.append((workload, load))
        units, counted = divmod(counted + len(workload.loads), _LOADS_A_UNIT)
        if units:
            budget.spend(units)
    for node, runs in by_node.items():
        budget.spend(scratch.cost_of_a_node + len(runs) // _LOADS_A_UNIT)
        scratch.take_off(node, [load for _, load in runs])
        if placement := scratch.placement(budget):
            found = {run for loads in placement for n in loads for run, _ in by_node.get(n, ())}
            return sorted(found, key=Workload.expendability, reverse=True)
    return []
