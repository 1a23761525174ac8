"""What the executor writes on a Job: the patches that resume and restore it, and its record."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from berth.executors.kubernetes.objects import ATTEMPT, FINALIZER, GATE, Document, Job
from berth.executors.kubernetes.reading import completions_follow
from berth.wire.codec import UNREADABLE


class Run(Struct, rename="camel", omit_defaults=True):
    """The last attempt that was started. It is written by the same patch that resumes the Job."""

    id: str
    attempt: int
    admission_seq: int
    admission_time: int
    pods: int
    # The pods that had succeeded before it.
    succeeded: int = 0
    # What it added to the pod template, and the parallelism that it lowered.
    node_selector: list[str] = []
    tolerations: list[Document] = []
    parallelism: int | None = None
    # Its pods have the scheduling gate, and go to the nodes of its admission.
    pinned: bool = False
    # Its pods are gone, and its changes undone.
    stopped: bool = False


def run_of(job: Job) -> Run | None:
    try:
        text = job.metadata.annotations.attempt
        return msgspec.json.decode(text, type=Run) if text else None
    except UNREADABLE:
        return None


def is_at_rest(job: Job) -> bool:
    """Suspended, and as its owner wrote it."""
    run = run_of(job)
    return job.spec.suspend and (run is None or run.stopped)


def annotated(annotations: Mapping[str, str | None], patch: Document | None = None) -> Document:
    patch = patch or {}
    meta = patch.get("metadata", {})
    return patch | {"metadata": meta | {"annotations": meta.get("annotations", {}) | annotations}}


def resumed(
    job: Job, run: Run, selector: Mapping[str, str], tolerations: Sequence[Document]
) -> Document:
    """`selector` and `tolerations` are the admission's, which include the Job's own."""
    pod = job.spec.template.spec
    own = [_meaning(each) for each in pod.tolerations]
    run = replace(
        run,
        succeeded=job.status.succeeded,
        node_selector=[key for key in selector if key not in pod.node_selector],
        tolerations=[each for each in tolerations if _meaning(each) not in own],
        parallelism=job.spec.parallelism if run.pods < job.pods else None,
    )
    patch = _patch(
        job,
        run,
        {key: selector[key] for key in run.node_selector},
        pod.tolerations + run.tolerations,
        run.pods if run.parallelism else None,
    )
    patch["spec"]["suspend"] = False
    # These are deleted when they end, perhaps while no executor is there to see how.
    meta = job.metadata
    if job.spec.ttl_seconds_after_finished is not None or meta.owner_references:
        patch["metadata"]["finalizers"] = list(dict.fromkeys([*meta.finalizers, FINALIZER]))
    return patch


def restored(job: Job) -> Document | None:
    """Undoes `resumed`, and keeps what the Job's owner has changed since."""
    if (run := run_of(job)) is None or run.stopped:
        return None
    added = [_meaning(each) for each in run.tolerations]
    return _patch(
        job,
        Run(run.id, run.attempt, run.admission_seq, run.admission_time, run.pods, stopped=True),
        dict.fromkeys(run.node_selector),
        [each for each in job.spec.template.spec.tolerations if _meaning(each) not in added],
        run.parallelism if job.spec.parallelism == run.pods else None,
    )


def without_finalizer(job: Job) -> Document | None:
    others = [name for name in job.metadata.finalizers if name != FINALIZER]
    return {"metadata": {"finalizers": others}} if FINALIZER in job.metadata.finalizers else None


def _patch(
    job: Job,
    run: Run,
    selector: Mapping[str, str | None],
    tolerations: list[Document],
    parallelism: int | None,
) -> Document:
    pod: Document = {"nodeSelector": selector} if selector else {}
    if tolerations != job.spec.template.spec.tolerations:
        pod["tolerations"] = tolerations or None
    gates = [gate for gate in job.spec.template.spec.scheduling_gates if gate != GATE]
    gates += [GATE] * run.pinned
    if tuple(gates) != job.spec.template.spec.scheduling_gates:
        pod["schedulingGates"] = gates or None
    spec: Document = {"template": {"spec": pod}} if pod else {}
    if parallelism is not None:
        spec["parallelism"] = parallelism
        if completions_follow(job):
            spec["completions"] = parallelism
    return annotated({ATTEMPT: msgspec.json.encode(run).decode()}, {"spec": spec})


def _meaning(toleration: Document) -> tuple[object, ...]:
    is_any_value = toleration.get("operator") == "Exists"
    return is_any_value, *(toleration.get(key) or "" for key in ("key", "value", "effect"))
