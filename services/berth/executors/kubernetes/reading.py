"""A Job as the workload that it asks for, by Kueue's rules."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from berth.executors.kubernetes.objects import (
    COMPLETIONS_FOLLOW,
    MIN_PARALLELISM,
    PRIORITY_LABEL,
    QUEUE_LABEL,
    RUNTIME_LABEL,
    TRUE,
    Container,
    Document,
    Job,
    LimitRange,
    PodSpec,
    PriorityClass,
    Quantities,
    RuntimeClass,
)
from berth.executors.kubernetes.topology import read_topology
from berth.executors.settings import EXECUTOR_LABEL
from berth.model.errors import BerthError
from berth.model.events import Submitted
from berth.model.limits import MAX_MESSAGE_BYTES
from berth.model.quantity import Resources
from berth.wire.codec import encode
from berth.wire.events import InvalidEvent, decode_event

_MAX_INT32 = (1 << 31) - 1
# A payload and a request id have yet to be added.
_MAX_BYTES = MAX_MESSAGE_BYTES - 4096


class InvalidJob(BerthError):
    """The Job cannot be queued as it is."""


class Defaults(NamedTuple):
    """What the cluster adds to the pods of one namespace."""

    limit_ranges: Sequence[LimitRange] = ()
    runtime_classes: Sequence[RuntimeClass] = ()
    priority_classes: Sequence[PriorityClass] = ()


def read_job(
    job: Job, id: str, defaults: Defaults, owner: str | None = None, obstacle: str | None = None
) -> Submitted:
    """The submission of a Job that has none of a flavor's changes. Raises `InvalidJob`.

    `owner` marks the cluster's nodes in the pool. `obstacle` is why Berth does not choose the
    machines, if it does not.
    """
    meta, pod = job.metadata, job.spec.template.spec
    if not (queue := meta.labels.get(QUEUE_LABEL)):
        raise InvalidJob(f"the label {QUEUE_LABEL} is empty: give it the name of a queue")
    if job.pods < 1:
        raise InvalidJob("it runs no pods: raise its parallelism or completions above 0")
    terms = pod.affinity.node_affinity.required.node_selector_terms
    selector = pod.node_selector
    # A toleration that compares numbers matches no flavor's taint.
    tolerations = [each for each in pod.tolerations if each.get("operator") not in ("Lt", "Gt")]
    if owner is not None:
        selector = selector | {EXECUTOR_LABEL: owner}
        tolerations.append({"key": EXECUTOR_LABEL, "value": owner})
    try:
        topology = read_topology(job, obstacle)
    except ValueError as error:
        raise InvalidJob(str(error)) from None
    pods = {
        "count": job.pods,
        "minCount": _fewest_pods(job),
        "requests": _pod_requests(pod, defaults),
        "nodeSelector": selector,
        "tolerations": tolerations,
        "nodeAffinity": [term.match_expressions for term in terms],
        "topology": topology,
    }
    event = {
        "type": "workload.submitted",
        "id": id,
        "queue": queue,
        "namespace": meta.namespace,
        "name": meta.name,
        "podSets": [pods],
        "maxRuntimeSeconds": _number(RUNTIME_LABEL, meta.labels.get(RUNTIME_LABEL), _MAX_INT32),
        **_priority(job, defaults.priority_classes),
    }
    if len(data := encode(event)) > _MAX_BYTES:
        raise InvalidJob("its selector, tolerations and affinity come to about 1 MiB: shorten them")
    try:
        submitted = decode_event(data)
    except InvalidEvent as error:
        raise InvalidJob(str(error)) from None
    assert isinstance(submitted, Submitted)
    return submitted


def completions_follow(job: Job) -> bool:
    """Whether a partial admission lowers `completions` along with `parallelism`."""
    return job.metadata.annotations.completions_follow in TRUE


def running_requests(pod: PodSpec) -> Resources:
    """Of a pod that exists, to which the cluster has already added its defaults."""
    return _pod_requests(replace(pod, runtime_class_name=None), Defaults())


def _fewest_pods(job: Job) -> int | None:
    spec = job.spec
    fewest = _number(MIN_PARALLELISM, job.metadata.annotations.min_parallelism, job.pods)
    is_elastic = spec.completion_mode == "Indexed" and spec.completions == spec.parallelism
    if fewest and completions_follow(job) and not is_elastic:
        raise InvalidJob(
            f"{COMPLETIONS_FOLLOW} needs an Indexed Job whose completions equal its parallelism"
        )
    return fewest


def _number(key: str, text: str | None, most: int) -> int | None:
    if text is None:
        return None
    if not (text.isascii() and text.isdigit() and len(text) < 20 and 1 <= int(text) <= most):
        raise InvalidJob(f"{key} is {text[:40]!r}: give a whole number from 1 to {most}")
    return int(text)


def _priority(job: Job, classes: Sequence[PriorityClass]) -> Document:
    if name := job.metadata.labels.get(PRIORITY_LABEL):
        return {"priorityClass": name}
    name = job.spec.template.spec.priority_class_name
    values = [
        each.value
        for each in classes
        if (each.metadata.name == name if name else each.global_default)
    ]
    return {"priority": min(values)} if values else {"priorityClass": name or None}


def _pod_requests(pod: PodSpec, defaults: Defaults) -> Resources:
    fallback = _default_requests(defaults.limit_ranges)

    def requests_of(container: Container) -> Counter[str]:
        return _amounts(fallback | container.resources.limits | container.resources.requests)

    # An init container runs alone, but for the sidecars that were started before it.
    total: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in pod.init_containers:
        if container.restart_policy == "Always":
            total += requests_of(container)
        else:
            peak |= total + requests_of(container)
    for container in pod.containers:
        total += requests_of(container)
    # The pod's own limit stands in only for what no container asks for.
    whole = {**_amounts(pod.resources.limits), **(total | peak), **_amounts(pod.resources.requests)}
    return Resources(Counter(whole) + _amounts(pod.overhead or _overhead(pod, defaults)))


def _default_requests(ranges: Iterable[LimitRange]) -> Quantities:
    found: Quantities = {}
    for each in sorted(ranges, key=lambda each: each.metadata.name):
        for limit in each.spec.limits or ():
            if limit.type == "Container":
                found = limit.default | limit.default_request | found
    return found


def _overhead(pod: PodSpec, defaults: Defaults) -> Quantities:
    if pod.runtime_class_name is None:
        return {}
    for each in defaults.runtime_classes:
        if each.metadata.name == pod.runtime_class_name:
            return each.overhead.pod_fixed
    raise InvalidJob(f"the cluster has no RuntimeClass {pod.runtime_class_name}")


def _amounts(quantities: Quantities) -> Counter[str]:
    try:
        return Counter(Resources.parse(quantities).amounts)
    except ValueError as error:
        raise InvalidJob(str(error)) from None
