"""Queues as partitions, and nodes in Slurm's states."""

from typing import NamedTuple

from berth.model.config import Queue
from berth.model.status import NodeStatus
from berth.slurm import amounts
from berth.slurm.features import default_partition, gpu_type, names_of, nodes_of
from berth.slurm.pool import Pool

# In the order in which `sinfo` lists them.
SHORT_STATES = {
    "down*": "down*",
    "draining": "drng",
    "drained": "drain",
    "mixed": "mix",
    "allocated": "alloc",
    "idle": "idle",
}
OPEN_STATES = "mixed", "allocated", "idle"


class Partition(NamedTuple):
    name: str
    queue: Queue
    is_default: bool
    is_up: bool
    nodes: list[NodeStatus]

    @property
    def names(self) -> set[str]:
        return set(names_of(self.name, self.queue))


async def partitions(pool: Pool) -> list[Partition]:
    config, nodes = await pool.config(), await pool.nodes()
    default = default_partition(config)
    return [
        Partition(
            name,
            queue,
            name == default,
            queue.stop_policy == "None" and not config.settings.paused,
            nodes_of(name, config, nodes),
        )
        for name, queue in config.queues.items()
    ]


def node_state(node: NodeStatus) -> str:
    if node.state == "lost":
        return "down*"
    if node.state != "ready":
        return "draining" if node.workloads else "drained"
    if not node.workloads:
        return "idle"
    return "allocated" if node.allocated.get("cpu", 0) >= node.capacity.get("cpu", 0) else "mixed"


def node_reason(node: NodeStatus) -> str:
    if node.state == "ready":
        return "none"
    return node.reason or node.detail or ("Not responding" if node.state == "lost" else node.state)


def gres_of(node: NodeStatus, *, used: bool = False) -> str:
    if not amounts.gpus(node.capacity):
        return "(null)"
    count = amounts.gpus(node.allocated if used else node.capacity)
    return ":".join(filter(None, ["gpu", gpu_type(node), str(count)]))
