"""Whether a workload depends on itself. An array and its tasks count as one."""

from collections.abc import Callable, Iterator

from berth.engine.lifecycle.dependents import awaited_by
from berth.engine.lifecycle.state import State
from berth.engine.workloads.workload import Workload

# The live workloads one edge away. None is an edge that leads to no live workload.
Edges = Callable[[State, Workload], Iterator[Workload | None]]


class CycleSearch:
    """It goes up and down in turn, so a link in a long chain costs only its shorter side.

    It stops when either has nothing left, which makes its cost the same in any order of edges.
    """

    def __init__(self, state: State, workload: Workload) -> None:
        self.edges = 0
        self.is_cycle = False
        self._walks = _walk(state, workload, _parents), _walk(state, workload, _children)

    def go_on(self, most_edges: int) -> bool:
        """Returns whether it is done. It cannot go on once the dependencies have changed."""
        for _ in range(most_edges):
            if (is_back := next(self._walks[self.edges % 2], None)) is None:
                return True
            self.edges += 1
            self.is_cycle |= is_back
        return False


def _walk(state: State, start: Workload, edges: Edges) -> Iterator[bool]:
    """For each edge that can be reached, whether it leads back to the start.

    Later arrivals are left out, as a cycle through one of them is for that one to find.
    """
    seen, frontier = set[Workload](), [start]
    while frontier:
        for other in edges(state, frontier.pop()):
            yield other is start
            if other is not None and other.arrival < start.arrival and other not in seen:
                seen.add(other)
                frontier.append(other)


def _parents(state: State, workload: Workload) -> Iterator[Workload | None]:
    known = state.workloads
    for id_, _ in awaited_by(workload):
        task = known.find_task(id_)
        yield task[0].head if task else known.live.get(id_)


def _children(state: State, workload: Workload) -> Iterator[Workload | None]:
    known, dependents = state.workloads, state.dependents
    for child in dependents.all_of(workload.id):
        yield known.live[child.spec.id]
    for id_ in dependents.tasks_of.get(workload.id, ()) if workload.id in known.arrays else ():
        is_task = known.find_task(id_) is not None
        for child in dependents.all_of(id_):
            yield known.live[child.spec.id] if is_task else None
