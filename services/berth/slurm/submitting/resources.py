"""From nodes, tasks, memory and GPUs to one pod for each node."""

from typing import NamedTuple

from msgspec.structs import replace

from berth.client.producing.node_range import node_range
from berth.model.quantity import MILLI
from berth.model.resources import NVIDIA_GPU
from berth.model.status import NodeStatus
from berth.slurm.amounts import MIB, parse_memory
from berth.slurm.arguments import Options
from berth.slurm.job.spec import TaskShape
from berth.slurm.submitting import values
from berth.slurm.submitting.placement import Placement, Rejected
from berth.slurm.terminal import SlurmError

NO_SUCH_NODES = "Requested node configuration is not available"
TOO_FEW_NODES = "too few nodes are large enough for it: see `sinfo -Nl`"

_MEMORY_OPTIONS = "mem", "mem-per-cpu", "mem-per-gpu"


class Layout(NamedTuple):
    least_nodes: int
    most_nodes: int
    # Of each pod, in cores, bytes and devices.
    requests: dict[str, int]
    shape: TaskShape


class Resources:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._shape = values.task_shape(options)
        self._gpus_a_node = values.gpus_per_node(options)
        self._gpus = values.read(options, "gpus", values.gpus)
        self._gpu = NVIDIA_GPU
        self._others: dict[str, int] = {}
        memory = {name: values.read(options, name, parse_memory) for name in _MEMORY_OPTIONS}
        self.memory = {name: amount for name, amount in memory.items() if amount is not None}
        if len(self.memory) > 1:
            raise SlurmError("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.")
        self._cpus_per_gpu = values.count(options, "cpus-per-gpu")
        if self._cpus_per_gpu and self._shape.cpus_per_task:
            raise SlurmError("--cpus-per-gpu is mutually exclusive with --cpus-per-task")

    async def layout(self, placement: Placement) -> Layout:
        await self._name_devices(placement)
        least, most = await self._nodes(placement)
        requests, shape = self._on_each(least), self._shape_on(least)
        if "exclusive" in self._options or 0 in self.memory.values():
            requests |= self._whole_node(await placement.nodes(), requests, least)
        return Layout(least, most, requests, shape)

    async def _name_devices(self, placement: Placement) -> None:
        per_task = values.read(self._options, "gpus-per-task", values.gpus)
        given = [each for each in (self._gpus_a_node, self._gpus, per_task) if each and each.amount]
        for kind in {each.type for each in given if each.type}:
            if found := await _resource(placement, f"mig-{kind}"):
                self._gpu = found
            elif terms := await placement.feature(kind):
                placement.require(terms)
            else:
                raise Rejected(NO_SUCH_NODES, f"no node has the GPU type {kind}: see `sinfo -o %G`")
        for each in values.read(self._options, "gres", values.gres) or ():
            if not each.is_gpu:
                if each.type or not (found := await _resource(placement, each.name)):
                    raise _bad_gres(f"--gres: no node has {each.name}")
                self._others[found] = each.amount

    async def _nodes(self, placement: Placement) -> tuple[int, int]:
        shape, named = self._shape, len(values.node_names(self._options, "nodelist"))
        given = values.read(self._options, "nodes", node_range)
        if given and named and given[0] > named:
            raise SlurmError("--nodelist with more --nodes is not supported: name all of them")
        least, most = given or (named or 1, named or shape.tasks or self._total_gpus() or 1)
        if shape.tasks and least > shape.tasks:
            values.fewer_nodes(shape.tasks, least)
            least = most = shape.tasks
        if shape.tasks and shape.tasks_per_node:
            if (needed := -(-shape.tasks // shape.tasks_per_node)) > most:
                raise Rejected(
                    NO_SUCH_NODES, "--ntasks is more than --nodes times --ntasks-per-node"
                )
            least = most = max(least, needed)
        elif not (shape.tasks or self._total_gpus()):
            return least, most
        elif self._gpus and self._gpus_a_node and self._gpus_a_node.amount:
            least = most = max(least, -(-self._gpus.amount // self._gpus_a_node.amount))
        if least < most:  # The fewest that could hold it.
            nodes, tried, large_enough = await placement.nodes(), None, 0
            for count in range(least, min(most, len(nodes)) + 1):
                if (requests := self._on_each(count)) != tried:
                    tried, large_enough = requests, sum(holds(node, requests) for node in nodes)
                if large_enough >= count:
                    return count, count
        return least, least

    def _total_gpus(self) -> int:
        shape = self._shape
        if self._gpus or self._gpus_a_node or not (shape.tasks and shape.tasks_per_gpu):
            return self._gpus.amount if self._gpus else 0
        return -(-shape.tasks // shape.tasks_per_gpu)

    def _shape_on(self, nodes: int) -> TaskShape:
        """GPUs may imply the number of tasks."""
        shape, total = self._shape, self._total_gpus()
        if shape.tasks or shape.tasks_per_node:
            return shape
        total = total or (self._gpus_a_node.amount * nodes if self._gpus_a_node else 0)
        if shape.tasks_per_gpu:
            return replace(shape, tasks=total * shape.tasks_per_gpu or None)
        if shape.gpus_per_task:
            return replace(shape, tasks=total // shape.gpus_per_task or None)
        return shape

    def _on_each(self, nodes: int) -> dict[str, int]:
        """Pods are alike, so what does not divide is rounded up."""
        shape = self._shape_on(nodes)
        tasks = shape.tasks_per_node or -(-(shape.tasks or 1) // nodes)
        if shape.tasks:
            tasks = min(tasks, shape.tasks)
        total = self._total_gpus()
        gpus = max(-(-total // nodes), tasks * (shape.gpus_per_task or 0))
        gpus = max(gpus, self._gpus_a_node.amount if self._gpus_a_node else 0)
        cpus = (1 if "overcommit" in self._options else tasks) * (shape.cpus_per_task or 1)
        cpus = max(
            cpus, gpus * (self._cpus_per_gpu or 0), values.count(self._options, "mincpus") or 0
        )
        requests = {"cpu": cpus, "memory": self._bytes(cpus, gpus), self._gpu: gpus, **self._others}
        return {name: amount for name, amount in requests.items() if amount}

    def _bytes(self, cpus: int, gpus: int) -> int:
        times = dict(zip(_MEMORY_OPTIONS, (1, cpus, gpus), strict=True))
        return sum(amount * times[name] * MIB for name, amount in self.memory.items())

    def _whole_node(
        self, nodes: list[NodeStatus], requests: dict[str, int], count: int
    ) -> dict[str, int]:
        """Asking for all of the largest node leaves room for nobody else, wherever the pod goes."""
        by_size = sorted(
            (node for node in nodes if holds(node, requests)),
            key=lambda node: [node.capacity.get(name, 0) for name in ("cpu", "memory")],
        )
        if len(by_size) < count:
            raise Rejected(NO_SUCH_NODES, TOO_FEW_NODES)
        size = by_size[-1].capacity
        alike = [node.capacity for node in by_size if node.capacity.get("cpu") == size.get("cpu")]
        whole = {name: min(each.get(name, 0) for each in alike) // MILLI for name in size}
        found = {}
        if "exclusive" in self._options:
            found = {name: whole[name] for name in ("cpu", self._gpu) if whole.get(name)}
            if memory := self._bytes(found["cpu"], found.get(self._gpu, 0)):
                found["memory"] = min(memory, whole["memory"])
        if 0 in self.memory.values() and whole.get("memory"):
            found["memory"] = whole["memory"]
        return found


def holds(node: NodeStatus, requests: dict[str, int]) -> bool:
    return all(node.capacity.get(name, 0) >= amount * MILLI for name, amount in requests.items())


async def _resource(placement: Placement, name: str) -> str | None:
    known = {resource for node in await placement.nodes() for resource in node.capacity}
    return min((each for each in known if name in (each, each.rpartition("/")[2])), default=None)


def _bad_gres(advice: str) -> Rejected:
    return Rejected("Invalid generic resource (gres) specification", advice)
