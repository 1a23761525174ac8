"""What a job was given, and the SLURM_ variables that say so."""

import os
import pwd
from collections.abc import Iterable
from itertools import groupby
from typing import Self

import msgspec
from msgspec import Struct

from berth.model.file_patterns import fill_pattern
from berth.slurm.hostlist import compress
from berth.slurm.ids import task_number
from berth.slurm.job.spec import JobSpec, deal


class Identity(Struct):
    """All of a job that goes into the name of a file."""

    number: str
    array: str
    index: int | None
    name: str
    user: str

    @property
    def shown(self) -> str:
        return self.number if self.index is None else f"{self.array}_{self.index}"

    def file(
        self, pattern: str, node: str, step: int | None = None, place: int = 0, rank: int = 0
    ) -> str:
        values = {"j": self.number, "A": self.array, "x": self.name, "u": self.user}
        values |= {"N": node.partition(".")[0], "n": str(place), "t": str(rank)}
        values["s"] = "batch" if step is None else str(step)
        values["J"] = self.number if step is None else f"{self.number}.{step}"
        return fill_pattern(pattern, values, self.index)


class _Payload(Struct):
    slurm: JobSpec


class _Pods(Struct):
    nodes: dict[str, int]


class _Admission(Struct, rename="camel"):
    id: str
    attempt: int
    queue: str
    name: str
    pod_sets: list[_Pods]
    payload: _Payload
    user: str | None = None
    array: str | None = None
    index: int | None = None


class Allocation:
    def __init__(self, admission: _Admission) -> None:
        self.spec = spec = admission.payload.slurm
        self.nodes = list(admission.pod_sets[0].nodes)
        self._admission = admission
        array = (admission.array or admission.id).rpartition("/")[2]
        number = array if admission.index is None else task_number(array, admission.index)
        user = admission.user or _own_name()
        self.identity = Identity(number, array, admission.index, admission.name, user)
        shape, count = spec.shape, len(self.nodes)
        self.tasks = shape.tasks or (shape.tasks_per_node and shape.tasks_per_node * count)
        room = [shape.tasks_per_node or spec.cpus_per_node // (shape.cpus_per_task or 1)] * count
        self.tasks_per_node = deal(self.tasks, room) if self.tasks else room

    @classmethod
    def read(cls, admission: msgspec.Raw) -> Self:
        return cls(msgspec.json.decode(admission, type=_Admission))

    def variables(self, started: float) -> dict[str, str]:
        """Those that are the same on every node."""
        admission, identity, spec = self._admission, self.identity, self.spec
        nodes = compress(self.nodes)
        found: dict[str, object] = {
            "JOB_ID": identity.number,
            "JOBID": identity.number,
            "JOB_NAME": identity.name,
            "JOB_USER": identity.user,
            "JOB_UID": os.getuid(),
            "JOB_GID": os.getgid(),
            "JOB_ACCOUNT": admission.queue,
            "JOB_PARTITION": admission.queue,
            "JOB_NODELIST": nodes,
            "NODELIST": nodes,
            "JOB_NUM_NODES": len(self.nodes),
            "NNODES": len(self.nodes),
            "JOB_CPUS_PER_NODE": repeated([spec.cpus_per_node] * len(self.nodes)),
            "TASKS_PER_NODE": repeated(self.tasks_per_node),
            "JOB_START_TIME": int(started),
            "PRIO_PROCESS": 0,
        }
        if self.tasks:
            found |= {"NTASKS": self.tasks, "NPROCS": self.tasks}
        if spec.time_limit:
            found["JOB_END_TIME"] = int(started + spec.time_limit)
        if admission.attempt > 1:
            found["RESTART_COUNT"] = admission.attempt - 1
        if identity.index is not None:
            found |= {"ARRAY_JOB_ID": identity.array, "ARRAY_TASK_ID": identity.index}
        return prefixed(found) | spec.variables


def prefixed(values: dict[str, object]) -> dict[str, str]:
    return {f"SLURM_{name}": str(value) for name, value in values.items()}


def repeated(counts: Iterable[int]) -> str:
    """`4(x2),1` for 4, 4 and 1."""
    runs = [(count, len(list(alike))) for count, alike in groupby(counts)]
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def _own_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())
