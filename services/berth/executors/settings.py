"""What every executor is told at its start, and the node that can stand for its cluster."""

from typing import NamedTuple

from berth import __version__
from berth.model.constraints import Taint
from berth.model.events import NodeStats
from berth.model.quantity import NO_RESOURCES, Resources

# The label and the taint of a cluster's node. Only Berth knows it, so never pass it on.
EXECUTOR_LABEL = "berth/executor"


class ExecutorSettings(NamedTuple):
    kind: str
    # Executors of one kind and name share a seat, and know each other's work as their own.
    name: str = "default"
    queues: tuple[str, ...] | None = None
    # For a pool that places work: the static node that stands for the cluster.
    node: str | None = None
    capacity: Resources = NO_RESOURCES
    labels: dict[str, str] = {}

    def static_node(self) -> NodeStats | None:
        """Tainted, so that no work gets there unasked."""
        if self.node is None:
            return None
        return NodeStats(
            self.node,
            self.capacity,
            self.labels | {EXECUTOR_LABEL: self.node},
            (Taint(key=EXECUTOR_LABEL, value=self.node, effect="NoSchedule"),),
            static=True,
            version=__version__,
        )
