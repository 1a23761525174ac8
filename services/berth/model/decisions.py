"""What the scheduler decides: the messages of the decisions and admissions topics."""

from msgspec import Raw, Struct, field

from berth.model.config import Config
from berth.model.constraints import Affinity, Toleration
from berth.model.limits import FORMAT_VERSION
from berth.model.open_enum import OpenEnum
from berth.model.quantity import ByFlavor, Resources

PodsByNode = dict[str, int]


class Outcome(OpenEnum):
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CANCELLED = "Cancelled"
    EVICTED = "Evicted"


class EvictionReason(OpenEnum):
    IN_QUEUE_PREEMPTION = "InQueuePreemption"
    COHORT_RECLAMATION = "CohortReclamation"
    FAIR_SHARING = "FairSharing"
    RECLAIM_WHILE_BORROWING = "ReclaimWhileBorrowing"
    NODE_LOST = "NodeLost"
    NODE_PRESSURE = "NodePressure"
    NODE_DRAINED = "NodeDrained"
    QUEUE_STOPPED = "QueueStopped"
    START_TIMEOUT = "StartTimeout"
    CANCELLED = "Cancelled"
    RUNTIME_EXCEEDED = "RuntimeExceeded"
    GANG_FAILED = "GangFailed"
    LEASE_EXPIRED = "LeaseExpired"


class RejectionReason(OpenEnum):
    UNKNOWN_QUEUE = "UnknownQueue"
    UNKNOWN_PRIORITY_CLASS = "UnknownPriorityClass"
    QUEUE_FULL = "QueueFull"
    NOT_ALLOWED = "NotAllowed"
    DEPENDENCY_CYCLE = "DependencyCycle"
    INVALID_DEPENDENCY = "InvalidDependency"
    ID_IN_USE = "IdInUse"


class CancelReason(OpenEnum):
    """Why Berth itself cancelled a workload."""

    DEPENDENCY_FAILED = "DependencyFailed"
    UNKNOWN_DEPENDENCY = "UnknownDependency"
    DEPENDENCY_CYCLE = "DependencyCycle"
    TOO_MANY_FAILURES = "TooManyFailures"


class Output(Struct, tag_field="type", rename="camel", omit_defaults=True, kw_only=True, gc=False):
    """A message that Berth writes. A field with a default is left out while it has that value."""

    # A factory, because a plain default would be left out too.
    v: int = field(default_factory=FORMAT_VERSION.__int__)


class Stamped(Output, kw_only=True):
    # The sum of all steps of the scheduler's clock so far. `time` less this never goes back.
    clock_offset: int = 0


class Sequenced(Stamped):
    seq: int
    time: int

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class WorkloadDecision(Sequenced):
    id: str
    queue: str
    class_: str = field(name="class")


class Queued(WorkloadDecision, tag="workload.queued"):
    """The workload has a place in its queue's line."""

    namespace: str
    name: str
    priority: int
    submitted_time: int
    user: str | None = None
    adopted: bool = False
    # It does not wait for room yet, but for a dependency, a gate, a time or its array's limit.
    ineligible: bool = False
    # Of a task: its array's id.
    array: str | None = None
    index: int | None = None


class AdmittedPodSet(Struct, rename="camel", omit_defaults=True, gc=False):
    name: str
    count: int
    requests: Resources
    flavors: dict[str, str]
    node_selector: dict[str, str]
    tolerations: tuple[Toleration, ...]
    # Under placement: the nodes in the order of the pods' ranks, and each pod's device indexes.
    nodes: PodsByNode | None = None
    devices: dict[str, list[list[int]]] | None = None
    node_affinity: Affinity = ()
    one_per_node: bool = False
    # If it has a `topology`: the narrowest level at which one domain holds it, and the values of
    # the levels down to there.
    topology_level: str | None = None
    topology_path: tuple[str, ...] = ()


class Admitted(WorkloadDecision, tag="workload.admitted"):
    """Start this attempt, once."""

    attempt: int
    namespace: str
    name: str
    priority: int
    borrowing: bool
    borrowed: ByFlavor
    pod_sets: tuple[AdmittedPodSet, ...]
    payload: Raw
    adopted: bool = False
    # The address of the node that has rank 0, if it reported one.
    master_address: str | None = None
    user: str | None = None
    max_runtime_seconds: float | None = None
    uniformity_label: str | None = None
    # Send `workload.started` at least this often, from now on.
    lease_seconds: float | None = None
    # When its wait for room began, if it may have been ineligible before.
    eligible_time: int | None = None
    array: str | None = None
    index: int | None = None


class Evicted(WorkloadDecision, tag="workload.evicted"):
    """Stop this attempt by `deadline`. It keeps its resources until then, or until it reports."""

    attempt: int
    reason: EvictionReason
    message: str
    deadline: int
    nodes: PodsByNode
    by: str | None = None
    # For the report that it has stopped. An attempt that Berth 0.1 admitted has none.
    admission_seq: int | None = None


class Requeued(WorkloadDecision, tag="workload.requeued"):
    """The attempt's resources are free, and the workload waits again in its old place."""

    attempt: int
    nodes: PodsByNode
    forced: bool = False
    # Its eviction's, or else `Failed` for a retry, `NodeFault`, or `Stopped` if it was given back.
    reason: str | None = None


class Finished(WorkloadDecision, tag="workload.finished"):
    """The workload is over and its resources are free. `attempt` is 0 if it never ran."""

    attempt: int
    nodes: PodsByNode
    outcome: Outcome
    forced: bool = False
    exit_code: int | None = None
    message: str | None = None
    # Why it failed, such as `OutOfMemory`, or why Berth cancelled it, such as `DependencyFailed`.
    reason: str | None = None
    name: str | None = None
    user: str | None = None
    # The dependency that it was cancelled for.
    by: str | None = None
    array: str | None = None
    index: int | None = None
    # The `user` of the request that cancelled it.
    cancelled_by: str | None = None


class Rejected(WorkloadDecision, tag="workload.rejected"):
    """The submission was refused. Its id can be used again."""

    reason: RejectionReason
    message: str
    # As submitted.
    name: str | None = None
    user: str | None = None


class ArrayQueued(WorkloadDecision, tag="array.queued"):
    """An array was let in. Each of its tasks gets a `workload.queued` of its own."""

    indexes: str
    tasks: int
    name: str
    user: str | None = None


class TaskCounts(Struct, rename="camel", omit_defaults=True, gc=False):
    """Where an array's tasks stand. `failed` includes those that an eviction ended."""

    tasks: int
    waiting: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0

    def __str__(self) -> str:
        states = "running", "waiting", "succeeded", "failed", "cancelled"
        return ", ".join(f"{count:,} {name}" for name in states if (count := getattr(self, name)))


class ArrayFinished(WorkloadDecision, tag="array.finished"):
    """All its tasks have finished. It has succeeded if every one has."""

    outcome: Outcome
    counts: TaskCounts
    # The indexes that did not succeed, written as `indexes` is.
    unsuccessful: str = ""
    reason: str | None = None
    message: str | None = None
    by: str | None = None
    cancelled_by: str | None = None


class ConfigAccepted(Sequenced, tag="config.accepted"):
    """This config is in force from here on."""

    revision: int
    config: Config
    request_id: str | None = None


class ConfigRejected(Sequenced, tag="config.rejected"):
    """Nothing changed: `revision` stays in force."""

    revision: int
    message: str
    request_id: str | None = None


Decision = (
    Queued
    | Admitted
    | Evicted
    | Requeued
    | Finished
    | Rejected
    | ArrayQueued
    | ArrayFinished
    | ConfigAccepted
    | ConfigRejected
)


class UnknownDecision(Struct, rename="camel", kw_only=True, gc=False):
    """What can be read of a decision whose type is from a newer Berth. It counts in `seq`."""

    type: str
    v: int = FORMAT_VERSION
    seq: int
    time: int
    clock_offset: int = 0
    id: str | None = None
    queue: str | None = None


# The engine takes a `Decision`, and a reader must expect any.
AnyDecision = Decision | UnknownDecision
