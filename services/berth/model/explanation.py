"""The answer to "why is this workload where it is?": the answer, the evidence, what would help."""

from typing import Literal

from msgspec import Raw, field

from berth.model.decisions import EvictionReason, Outcome, PodsByNode, TaskCounts
from berth.model.events import NO_PAYLOAD
from berth.model.quantity import Amount, Resources
from berth.model.status import ExcludedNodes, View, WorkloadState


class Want(View, kw_only=True):
    pod_set: str
    count: int
    min_count: int | None = None
    requests: Resources


class QuotaFinding(View, kw_only=True):
    """The arithmetic for one resource of one flavor, or why the flavor was passed over."""

    pod_set: str
    flavor: str | None = None
    resource: str | None = None
    verdict: Literal["Fits", "Borrows", "Short", "NeverFits", "Held", "NotEligible", "NoQuota"]
    # One sentence that says the same as the numbers.
    message: str
    request: Amount | None = None
    # What the workload's earlier pod sets took.
    taken: Amount | None = None
    nominal: Amount | None = None
    used: Amount | None = None
    free: Amount | None = None
    ceiling: Amount | None = None
    # This much more nominal quota in the queue would make it fit.
    shortfall: Amount | None = None


class DomainFinding(View, kw_only=True):
    """The roomiest domain of the level that a pod set must keep to. With no level, the fleet."""

    level: str | None = None
    path: list[str] = []
    # In pods, counting only whole slices.
    room: int


class NodeFinding(View, kw_only=True):
    """Where the pods of one pod set could go, with the labels of `flavors`."""

    pod_set: str
    flavors: list[str] = []
    needed: int
    fitted: int
    usable: int
    total: int
    excluded: list[ExcludedNodes] = []
    domain: DomainFinding | None = None


class Ahead(View, kw_only=True):
    """One user's part of the line before a workload, among its first 500 submissions."""

    user: str | None = None
    first: str
    workloads: int


class Eviction(View, kw_only=True):
    time: int
    attempt: int
    reason: EvictionReason
    message: str
    by: str | None = None


class Usage(View, kw_only=True):
    """What an attempt used: the CPU time of all its nodes, and the highest peak of any."""

    cpu_seconds: float | None = None
    peak_memory_bytes: int | None = None


class HistoryEntry(View, kw_only=True):
    time: int
    message: str


class Explanation(View, kw_only=True):
    id: str
    queue: str
    class_: str = field(name="class")
    state: WorkloadState
    # One sentence, which starts with the id.
    summary: str
    # A `WaitReason`. While it is being evicted or if an eviction ended it, an `EvictionReason`.
    # Or, if Berth cancelled it, a `CancelReason`.
    reason: str | None
    time: int
    priority: int
    attempt: int
    submitted_time: int
    waiting_since: int | None = None
    position: int | None = None
    line_length: int | None = None
    ahead: list[Ahead] = []
    # Sentences on what orders its line: its user's recent use, or its estimated run time.
    standing: list[str] = []
    wants: list[Want] = []
    quota: list[QuotaFinding] = []
    node_findings: list[NodeFinding] = []
    # A sentence on what it could or could not preempt.
    preemption: str | None = None
    # Whom it waits for: its dependencies, its victims, the head of its line, or the room's holder.
    waits_for: list[str] = []
    # The nearest of its dependencies, or of theirs, that waits for something else or runs.
    root_cause: str | None = None
    gates: list[str] = []
    not_before_time: int | None = None
    # Of an array. Its `state` is that of its furthest task that has not finished.
    counts: TaskCounts | None = None
    # When room is or will be held for it, and the latest start that this promises, if known.
    reserved_from: int | None = None
    latest_start: int | None = None
    # If its line goes in order, all work runs to its limit, and no more comes.
    likely_start: int | None = None
    nodes: PodsByNode = {}
    last_eviction: Eviction | None = None
    outcome: Outcome | None = None
    cancelled_by: str | None = None
    # Of the last attempt that has ended, if its reports said.
    usage: Usage | None = None
    history: list[HistoryEntry] = []
    # Sentences, each a change that would get it started sooner. The submitter's own come first.
    remedies: list[str] = []
    # Those of them that only an operator can make.
    operator_remedies: list[str] = []
    # Of work that is over a budget: whether a new period will have enough for it.
    budget_renews: bool | None = None


class OwnExplanation(Explanation, kw_only=True):
    # As it was submitted. A task's has its index.
    payload: Raw = NO_PAYLOAD
