"""The generator files of Kueue's scheduler benchmark, with or without a topology."""

import re
from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from berth.importers.kueue_levels import level_of
from berth.importers.text import FileError, FileName
from berth.importers.traces.source import Job, Source
from berth.importers.yaml_documents import parse_documents
from berth.model.config import Config, Flavor, Preemption, Queue, Quota, Settings
from berth.model.events import NodeStats, PodSet, Submitted
from berth.model.limits import MAX_PODS, Integer, Name
from berth.model.quantity import NO_RESOURCES, Amount, Resources
from berth.model.topology import NODE_LEVEL, Slice, Topology
from berth.wire.codec import read_amounts
from berth.wire.rewording import reword

KIND = "a generator file"
MAX_WORKLOADS = 5_000_000
MAX_QUEUES = MAX_NODES = 100_000

# Short enough that an id, which joins three of them, is within its own limit.
_Word = Annotated[str, Meta(pattern=r"^[^/+#\x00]{1,63}$")]
_Count = Annotated[int, Meta(ge=0, le=MAX_WORKLOADS)]
_Millis = Annotated[int, Meta(ge=0, le=10**10)]
_DEFAULT_CAPACITY = Resources.parse({"cpu": 96, "memory": "256Gi"})
_LATEST_ARRIVAL = 10**13


class _Part(Struct, rename="camel", forbid_unknown_fields=True):
    pass


class _Template(_Part):
    class_name: _Word
    request: Amount
    runtime_ms: _Millis = 0
    priority: Integer = 0
    pod_count: Annotated[int, Meta(ge=0, le=MAX_PODS)] = 1
    tas_level: Name | None = None
    tas_constraint: Literal["", "required", "preferred", "balanced"] = ""
    slice_size: int = 0

    def __post_init__(self) -> None:
        is_sliced = self.tas_level and self.tas_constraint == "balanced"
        if is_sliced and max(1, self.pod_count) % max(1, self.slice_size):
            raise ValueError("`sliceSize` does not divide `podCount`: change one of them")


class _WorkloadSet(_Part):
    count: _Count
    workloads: tuple[_Template, ...]
    creation_interval_ms: _Millis = 0


class _QueueSet(_Part):
    class_name: _Word
    count: _Count
    nominal_quota: Amount
    borrowing_limit: Amount | None = None
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    workloads_sets: tuple[_WorkloadSet, ...] = ()


class _CohortSet(_Part):
    class_name: _Word
    count: _Count
    queues_sets: tuple[_QueueSet, ...]


class _Level(_Part):
    name: Annotated[str, Meta(pattern=r"^[^/+#\x00]{1,20}$")]
    count: Annotated[int, Meta(ge=1)]
    node_label: Name
    capacity: Resources = NO_RESOURCES


class _Topology(_Part):
    levels: Annotated[tuple[_Level, ...], Meta(min_length=1, max_length=8)]
    name: str = ""

    def __post_init__(self) -> None:
        labels = [level_of(level.node_label) for level in self.levels]
        if len(set(labels)) < len(labels) or NODE_LEVEL in labels[:-1]:
            raise ValueError("give each level its own `nodeLabel`, with the nodes' last")


class _ResourceFlavor(_Part):
    name: Name = "rf"
    node_label: Name | None = None
    topology_name: str = ""


class _Generator(_Part):
    cohorts: tuple[_CohortSet, ...]
    topology: _Topology | None = None
    resource_flavor: _ResourceFlavor = msgspec.field(default_factory=_ResourceFlavor)


def read_generator(path: FileName, text: str) -> Source:
    generator = _parse(path, text)
    _check_size(path, generator)
    flavor = generator.resource_flavor
    queues: dict[str, Queue] = {}
    jobs: list[Job] = []
    for cohorts in generator.cohorts:
        for cohort in (f"{cohorts.class_name}-{i}" for i in range(cohorts.count)):
            for index, spec in enumerate(cohorts.queues_sets):
                for name in (f"{spec.class_name}-{index}-{i}-{cohort}" for i in range(spec.count)):
                    if name in queues:
                        problem = f"two cohorts are called {cohort}: give each its own className"
                        raise FileError(path, None, problem)
                    queues[name] = _queue(spec, cohort, flavor.name)
                    jobs += _jobs(spec, name, placed=generator.topology is not None)
    if generator.topology is None:
        return Source(KIND, jobs, Config(queues=queues), notes=_warnings(generator), start=0)
    labels = {flavor.node_label: "true"} if flavor.node_label else {}
    levels = tuple(level_of(level.node_label) for level in generator.topology.levels)
    settings = Settings(placement="Pack", topology_levels=levels)
    config = Config({flavor.name: Flavor(labels)}, {}, queues, {}, settings)
    nodes = list(_nodes(generator.topology, labels))
    return Source(KIND, jobs, config, nodes, start=0)


def _parse(path: FileName, text: str) -> _Generator:
    documents = parse_documents(path, text)
    if len(documents) != 1:
        raise FileError(path, None, f"{KIND} is one YAML document, not {len(documents)}")
    value = documents[0].value
    # Older files are the bare list of cohorts.
    bare = isinstance(value, list)
    try:
        return msgspec.convert(
            {"cohorts": value} if bare else value, _Generator, strict=False, dec_hook=read_amounts
        )
    except msgspec.ValidationError as error:
        where = str(error).partition(" - at ")[2]
        at = [int(key) if key.isdigit() else key for key in re.findall(r"\w+", where)]
        problem = re.sub(r"^ `(.*?)`|^: ", r"\1", reword(error, _Generator).message)
        raise FileError(path, documents[0].line(at[bare:]), problem) from None


def _check_size(path: FileName, generator: _Generator) -> None:
    queues = workloads = latest = 0
    for cohorts in generator.cohorts:
        queues += cohorts.count * max(1, sum(max(1, spec.count) for spec in cohorts.queues_sets))
        for spec in cohorts.queues_sets:
            for each in spec.workloads_sets:
                count = each.count * max(1, len(each.workloads))
                workloads += cohorts.count * spec.count * count
                latest = max(latest, count * each.creation_interval_ms)
    nodes = prod(level.count for level in generator.topology.levels) if generator.topology else 0
    for count, limit, what in (
        (queues, MAX_QUEUES, "queues"),
        (workloads, MAX_WORKLOADS, "workloads"),
        (nodes, MAX_NODES, "nodes"),
        (latest, _LATEST_ARRIVAL, "ms of arrivals"),
    ):
        if count > limit:
            problem = f"it makes {count:,} {what}, over the limit of {limit:,}: lower a `count`"
            raise FileError(path, None, problem)


def _queue(spec: _QueueSet, cohort: str, flavor: str) -> Queue:
    limit = {} if spec.borrowing_limit is None else {"cpu": int(spec.borrowing_limit)}
    return Queue(
        cohort=cohort,
        class_=spec.class_name,
        quotas=(Quota(flavor, Resources({"cpu": int(spec.nominal_quota)}), Resources(limit)),),
        preemption=Preemption(spec.within_cluster_queue, spec.reclaim_within_cohort),
    )


def _jobs(spec: _QueueSet, queue: str, *, placed: bool) -> Iterator[Job]:
    for set_index, each in enumerate(spec.workloads_sets):
        pod_sets = [(_pods(template, placed=placed),) for template in each.workloads]
        rounds = product(range(each.count), enumerate(each.workloads))
        for arrival, (repeat, (index, template)) in enumerate(rounds, 1):
            name = f"{template.class_name}-{set_index}-{repeat}-{index}"
            submission = Submitted(
                time=arrival * each.creation_interval_ms,
                id=f"{queue}/{name}",
                queue=queue,
                namespace=queue,
                name=name,
                class_=template.class_name,
                priority=template.priority,
                pod_sets=pod_sets[index],
            )
            yield Job(submission, template.runtime_ms)


def _pods(template: _Template, *, placed: bool) -> PodSet:
    return PodSet(
        count=max(1, template.pod_count) if template.tas_level else 1,
        requests=Resources({"cpu": int(template.request)}),
        topology=_topology(template) if placed else None,
    )


def _topology(template: _Template) -> Topology | None:
    if template.tas_level is None or not template.tas_constraint:
        return None
    level = level_of(template.tas_level)
    if template.tas_constraint == "balanced":
        # Kueue's generator sends this as slices, whatever its name suggests.
        return Topology(slices=(Slice(level, max(1, template.slice_size)),))
    if template.tas_constraint == "required":
        return Topology(required=level)
    return Topology(preferred=level)


def _nodes(topology: _Topology, flavor_labels: dict[str, str]) -> Iterator[NodeStats]:
    capacity = Resources({**_DEFAULT_CAPACITY, **topology.levels[-1].capacity})
    for indexes in product(*(range(level.count) for level in topology.levels)):
        # A value holds the whole path, so that racks of different blocks are not taken for one.
        labels, name = dict(flavor_labels), ""
        for level, index in zip(topology.levels, indexes, strict=True):
            name = labels[level.node_label] = f"{name and name + '-'}{level.name}-{index}"
        yield NodeStats(name, capacity, labels, static=True)


def _warnings(generator: _Generator) -> list[str]:
    constraints = {
        template.tas_constraint
        for cohorts in generator.cohorts
        for spec in cohorts.queues_sets
        for each in spec.workloads_sets
        for template in each.workloads
        if template.tas_level
    }
    return [
        f"tasConstraint: {constraint} means nothing without a topology, so those pods go anywhere."
        for constraint in sorted(constraints - {""})
    ]
