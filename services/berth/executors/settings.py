"""What every executor is told at its start, and the node that can stand for its cluster."""

from collections.abc import Iterable
from typing import NamedTuple

from berth import __version__
from berth.model.constraints import Taint
from berth.model.events import NodeStats
from berth.model.quantity import NO_RESOURCES, Resources

# The label and the taint of a cluster's node. Only Berth knows it, so never pass it on.
EXECUTOR_LABEL = "berth/executor"
# How long a cluster has to find room for an attempt's pods.
DEFAULT_PLACE_SECONDS = 300


class ExecutorSettings(NamedTuple):
    kind: str
    # Executors of one kind and name elect one leader, and know each other's work as their own.
    name: str = "default"
    queues: tuple[str, ...] | None = None
    # For a pool that places work: the static node that stands for the cluster.
    node: str | None = None
    capacity: Resources = NO_RESOURCES
    labels: dict[str, str] = {}

    def static_node(self) -> NodeStats | None:
        if self.node is None:
            return None
        return reserved_node(self.node, self.node, self.capacity, self.labels)


def reserved_node(
    name: str, owner: str, capacity: Resources, labels: dict[str, str], taints: Iterable[Taint] = ()
) -> NodeStats:
    """A static node with the label and the taint `owner`, so that no work gets there unasked."""
    own = Taint(key=EXECUTOR_LABEL, value=owner, effect="NoSchedule")
    return NodeStats(
        name,
        capacity,
        labels | {EXECUTOR_LABEL: owner},
        tuple(dict.fromkeys([*taints, own])),
        static=True,
        version=__version__,
    )
