"""A live workload: its stored progress, and what the engine derives from it."""

from typing import TYPE_CHECKING

from berth.model.decisions import PodsByNode
from berth.model.events import Adopted, Submitted
from berth.model.state import Progress, Run

if TYPE_CHECKING:
    from berth.engine.fleet.node import Node
    from berth.engine.fleet.room import Load
    from berth.engine.quota.accounts import Demand
    from berth.engine.workloads.line import Group
    from berth.engine.workloads.queue import QueueState


class Workload(Progress, kw_only=True):
    spec: Submitted | Adopted
    queue: "QueueState"
    # From its priority class.
    preemptible: bool = True
    grace: int = 0
    # While it waits: its place in line (lower is sooner), and its group.
    rank: int = 0
    group: "Group | None" = None
    # While it has a run: what that takes of quota and of nodes.
    demand: "Demand" = {}
    loads: "tuple[tuple[Node, Load], ...]" = ()
    # How many nodes that run is on, once a report has needed to know.
    node_count: int = 0

    def __repr__(self) -> str:
        return f"Workload({self.id!r}, {self.phase.name})"

    @property
    def current(self) -> Run:
        assert self.run is not None, f"{self} has no attempt"
        return self.run

    def nodes(self) -> PodsByNode:
        pods: PodsByNode = {}
        for node, load in self.loads:
            pods[node.name] = pods.get(node.name, 0) + load.count
        return pods

    def expendability(self) -> int:
        """Its place in victim order, highest first: the lowest priority, then the newest."""
        run = self.current
        return (-self.priority << 128) + (run.time << 64) + run.order

    def release_by(self, start: int) -> int | None:
        """The latest that its resources are free again, if it starts at `start`."""
        return None if self.runtime_limit is None else start + self.runtime_limit + self.grace
