"""The present state of queues, workloads, nodes and the pool, as the engine describes it."""

from collections import defaultdict
from typing import Any, Literal

from msgspec import Struct, field

from berth.model.constraints import Taint
from berth.model.decisions import Output, PodsByNode
from berth.model.open_enum import OpenEnum
from berth.model.quantity import ByFlavor, Resources


class WaitReason(OpenEnum):
    NO_CONFIG = "NoConfig"
    PAUSED = "Paused"
    QUEUE_STOPPED = "QueueStopped"
    BACKOFF = "Backoff"
    BEHIND_HEAD = "BehindHead"
    RATE_LIMITED = "RateLimited"
    QUEUE_RATE_LIMITED = "QueueRateLimited"
    NO_QUOTA_FOR_RESOURCE = "NoQuotaForResource"
    NO_MATCHING_FLAVOR = "NoMatchingFlavor"
    EXCEEDS_MAX_QUOTA = "ExceedsMaxQuota"
    INSUFFICIENT_QUOTA = "InsufficientQuota"
    NO_NODE_FITS = "NoNodeFits"
    NO_UNIFORM_DOMAIN = "NoUniformDomain"
    RESERVED_FOR_OTHER = "ReservedForOther"
    AWAITING_VICTIMS = "AwaitingVictims"
    SEARCH_CUT_SHORT = "SearchCutShort"
    DECISION_TOO_LARGE = "DecisionTooLarge"
    NO_TOPOLOGY = "NoTopology"
    USER_LIMIT = "UserLimit"
    OVER_BUDGET = "OverBudget"
    # With these it is ineligible, and does not wait for room.
    GATED = "Gated"
    AWAITING_DEPENDENCY = "AwaitingDependency"
    NOT_BEFORE_TIME = "NotBeforeTime"
    ARRAY_LIMIT = "ArrayLimit"


INELIGIBLE_REASONS = (
    WaitReason.GATED,
    WaitReason.AWAITING_DEPENDENCY,
    WaitReason.NOT_BEFORE_TIME,
    WaitReason.ARRAY_LIMIT,
)


class NodeReason(OpenEnum):
    """Why a node cannot take a pod. The first that applies counts."""

    LOST = "Lost"
    CORDONED = "Cordoned"
    FAULT = "Fault"
    PRESSURE = "Pressure"
    RUNS_NO_COMMANDS = "RunsNoCommands"
    TAINT = "Taint"
    SELECTOR_MISMATCH = "SelectorMismatch"
    AFFINITY_MISMATCH = "AffinityMismatch"
    MAINTENANCE = "Maintenance"
    AVOIDED = "Avoided"
    NO_UNIFORMITY_LABEL = "NoUniformityLabel"
    TOO_SMALL = "TooSmall"
    INSUFFICIENT = "Insufficient"
    RESERVED = "Reserved"


WorkloadState = Literal["waiting", "admitted", "running", "evicting", "finished"]
NodeState = Literal["ready", "cordoned", "faulty", "pressure", "lost"]


class View(Struct, rename="camel", omit_defaults=True, kw_only=True):
    pass


class ExcludedNodes(View, kw_only=True):
    reason: NodeReason
    # The label, taint or resource concerned.
    key: str | None = None
    nodes: int


class QueueStatus(Output, tag="queue.status", kw_only=True):
    """A queue as it is now. Amounts are by flavor and resource unless they say otherwise."""

    queue: str
    class_: str = field(name="class")
    cohort: str | None
    time: int
    active: bool
    pending: int
    # `admitted` counts all that hold resources: `running` and `evicting` are parts of it.
    admitted: int
    running: int
    evicting: int
    # Of the pending: those in a backoff, and how many wait for each reason.
    backoff: int
    blocked: dict[WaitReason, int]
    pending_pods: int
    # By resource alone.
    pending_resources: Resources
    oldest_pending_time: int | None
    share: float
    nominal: ByFlavor
    usage: ByFlavor
    # Room that is held for work that waits.
    reserved: ByFlavor
    # What waiting work asks for, under the first flavor that could take it.
    unmet_demand: ByFlavor
    # Of the pending: those that do not wait for room yet, and so count in no amount or time above.
    ineligible: int = 0


class WorkloadStatus(View, kw_only=True):
    id: str
    queue: str
    class_: str = field(name="class")
    user: str | None = None
    state: WorkloadState
    priority: int
    attempt: int
    pods: int
    # For all its pods together.
    requests: Resources
    submitted_time: int
    # When it entered this state.
    since: int
    # While it waits: its place in its queue's line, from 1, and why.
    position: int | None = None
    reason: WaitReason | None = None
    nodes: PodsByNode = {}
    # Of a task: its array's id.
    array: str | None = None
    index: int | None = None
    # If it is not the id.
    name: str | None = None
    # Of a row that stands for several tasks. It has their array's id, and adds up their amounts.
    indexes: str | None = None
    tasks: int | None = None
    # Once it has finished: an outcome or `Rejected`, and why, such as `OutOfMemory`.
    outcome: str | None = None
    end_reason: str | None = None
    exit_code: int | None = None
    message: str | None = None


class NodeStatus(View, kw_only=True):
    node: str
    state: NodeState
    # More on the state, such as "draining" or "short of memory".
    detail: str | None = None
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    static: bool
    capacity: Resources
    allocated: Resources
    workloads: list[str]
    # Its agent's, if that says.
    version: str | None = None
    runs_commands: bool = True
    # Why it is or will be cordoned, and for planned maintenance, from when and until when.
    reason: str | None = None
    start_time: int | None = None
    end_time: int | None = None
    # By device resource, the indexes that are out of use.
    faulty_devices: dict[str, tuple[int, ...]] = {}
    # When it is tried again, after work has kept failing on it.
    retry_time: int | None = None


class PoolStatus(View, kw_only=True):
    seq: int
    time: int
    revision: int
    paused: bool
    nodes: dict[NodeState, int]
    # So many nodes fell silent together that the fault is probably Berth's or the broker's.
    nodes_silent: bool
    capacity: Resources
    allocated: Resources
    reserved: Resources
    cohort_shares: dict[str, float]
    # Counts of `workloads`, `nodes`, `shapes`, `timers` and `remembered_ids`.
    objects: dict[str, int]


def _counts() -> dict[Any, int]:
    return defaultdict(int)  # To count in a `Counter` takes three times as long.


class Tally(Struct):
    """Work that the engine did and that its decisions do not show. Samples are value to count."""

    # By `admitted`, `blocked`, `preempting` and `skipped`.
    attempts: dict[str, int] = field(default_factory=_counts)
    # By `victims`, `unneeded` and `failed`.
    preemption_attempts: dict[str, int] = field(default_factory=_counts)
    # By `duplicate`, `stale_attempt`, `unknown_id` and `not_allowed`.
    ignored: dict[str, int] = field(default_factory=_counts)
    # By (queue, cause), and pods by cause: `submitted`, `requeued` or `unblocked`.
    enqueued: dict[tuple[str, str], int] = field(default_factory=_counts)
    enqueued_pods: dict[str, int] = field(default_factory=_counts)
    # Victims by (the preemptor's queue, reason).
    preemptions: dict[tuple[str, str], int] = field(default_factory=_counts)
    # Samples of pods, by (`admitted`, `partial` or `blocked`, pods).
    gang_sizes: dict[tuple[str, int], int] = field(default_factory=_counts)
    preemption_candidates: dict[int, int] = field(default_factory=_counts)
    preemption_victims: dict[int, int] = field(default_factory=_counts)
    evaluated_nodes: dict[int, int] = field(default_factory=_counts)
    feasible_nodes: dict[int, int] = field(default_factory=_counts)
    # For each admission: (queue class, attempt, submitted time, when this wait began, its time).
    admissions: list[tuple[str, int, int, int, int]] = []
    # Milliseconds from admission to `workload.started`, and from eviction to release.
    start_delays: list[int] = []
    release_delays: list[int] = []
