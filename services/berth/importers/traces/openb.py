"""The pod and node lists of Alibaba's 2023 GPU cluster trace."""

import re
from decimal import Decimal

from berth.importers.traces.rows import Layout
from berth.importers.traces.source import MEBIBYTE, Job, Source, pod_set, resources
from berth.importers.traces.table import Skip, Table
from berth.model.config import Config, Queue, Settings
from berth.model.constraints import Affinity, Requirement
from berth.model.events import NodeStats, Submitted
from berth.model.resources import NVIDIA_GPU

MODEL_LABEL = "gpu"

_AMOUNTS = ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
_TIMES = ("creation_time", "deletion_time", "scheduled_time")
PODS = Layout(
    "an Alibaba pod list",
    dict.fromkeys(("name", "gpu_spec", "qos", *_AMOUNTS, *_TIMES), ()),
    required=("name", *_AMOUNTS, *_TIMES),
    figures=(*_AMOUNTS, *_TIMES),
)
PODS_WITHOUT_TIMES = PODS._replace(required=("name", *_AMOUNTS))
NODES = Layout(
    "a node list",
    {
        "sn": ("node", "node_name", "name"),
        "cpu_milli": (),
        "memory_mib": (),
        "gpu": ("gpus", NVIDIA_GPU, "num_gpu", "num_gpus", "gpu_num", "gpu_count"),
        "model": ("gpu_model",),
    },
    required=("sn", "cpu_milli", "memory_mib"),
    figures=("cpu_milli", "memory_mib", "gpu"),
)


def _cpu_and_memory(row: Table) -> dict[str, int | Decimal | str]:
    return {
        "cpu": Decimal(row.number("cpu_milli")) / 1000,
        "memory": row.number("memory_mib") * MEBIBYTE,
    }


def read_job(row: Table) -> Job:
    name = row.name("name")
    amounts = _cpu_and_memory(row)
    amounts[NVIDIA_GPU] = Decimal(row.number("num_gpu", 0) * row.number("gpu_milli", 1000)) / 1000
    created = row.arrival("creation_time")
    deleted, scheduled = row.time("deletion_time"), row.time("scheduled_time")
    affinity: Affinity = ()
    if not row.is_blank("gpu_spec"):
        models = dict.fromkeys(model.strip() for model in row.name("gpu_spec").split("|"))
        affinity = ((Requirement(MODEL_LABEL, "In", tuple(models)),),)
    submission = Submitted(
        time=created,
        id=name,
        queue="default",
        class_=row.name("qos", "default"),
        pod_sets=(pod_set(tuple(amounts.items()), 1, affinity),),
    )
    if scheduled is None or deleted is None or deleted < scheduled:
        return Job(submission, None)
    return Job(submission, deleted - scheduled, scheduled)


def read_node(row: Table) -> NodeStats:
    if re.search("[/+#\x00]", name := row.name("sn")):
        raise Skip("whose sn has a /, + or #")
    capacity = resources({**_cpu_and_memory(row), NVIDIA_GPU: row.whole("gpu", 0)})
    labels = {} if row.is_blank("model") else {MODEL_LABEL: row.name("model")}
    return NodeStats(name, capacity, labels, static=True)


def describe(jobs: list[Job]) -> Source:
    config = Config(queues={"default": Queue()}, settings=Settings(placement="Pack"))
    credit = (
        "The format is that of Alibaba Group's cluster-trace-gpu-v2023 "
        '(Weng et al., "Beware of Fragmentation", USENIX ATC 2023).'
    )
    return Source(PODS.kind, jobs, config, credit=credit)
