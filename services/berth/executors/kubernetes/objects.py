"""The parts of Kubernetes' objects that the executor reads. The rest is skipped, and not kept."""

from typing import Any

from msgspec import Struct, field

from berth.model.constraints import Taint

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
RUNTIME_LABEL = "kueue.x-k8s.io/max-exec-time-seconds"
MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
COMPLETIONS_FOLLOW = "kueue.x-k8s.io/job-completions-equal-parallelism"
REQUIRED = "kueue.x-k8s.io/podset-required-topology"
PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"
UNCONSTRAINED = "kueue.x-k8s.io/podset-unconstrained-topology"
SLICE_LEVEL = "kueue.x-k8s.io/podset-slice-required-topology"
SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"
SLICE_LAYERS = "kueue.x-k8s.io/podset-slice-required-topology-constraints"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"

# Go's spellings.
TRUE = ("1", "t", "T", "true", "True", "TRUE")
FALSE = ("0", "f", "F", "false", "False", "FALSE")

LIVE_PODS = "status.phase!=Succeeded,status.phase!=Failed"

# Berth's own annotations, its finalizer and its scheduling gate.
WORKLOAD = "berth/workload"
ATTEMPT = "berth/attempt"
STATUS = "berth/status"
ENDED = "berth/ended"
RANK = "berth/rank"
FINALIZER = "berth/report-end"
GATE = {"name": "berth/placement"}

Document = dict[str, Any]
Quantities = dict[str, str | int | float]


class Part(Struct, frozen=True, rename="camel"):
    pass


class Annotations(Part, frozen=True):
    min_parallelism: str | None = field(name=MIN_PARALLELISM, default=None)
    completions_follow: str = field(name=COMPLETIONS_FOLLOW, default="")
    workload: str = field(name=WORKLOAD, default="")
    attempt: str = field(name=ATTEMPT, default="")
    status: str = field(name=STATUS, default="")
    ended: str | None = field(name=ENDED, default=None)
    # Of a pod.
    rank: str | None = field(name=RANK, default=None)
    completion_index: str = field(name=COMPLETION_INDEX, default="")


class Owner(Part, frozen=True):
    kind: str = ""


class Metadata(Part, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: Annotations = Annotations()
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[Owner, ...] = ()


class Object(Part, frozen=True):
    metadata: Metadata = Metadata()


class Requirements(Part, frozen=True):
    requests: Quantities = {}
    limits: Quantities = {}


class Container(Part, frozen=True):
    resources: Requirements = Requirements()
    restart_policy: str | None = None


class SelectorTerm(Part, frozen=True):
    match_expressions: list[Document] = []
    match_fields: list[Document] = []


class NodeSelector(Part, frozen=True):
    node_selector_terms: tuple[SelectorTerm, ...] = ()


class NodeAffinity(Part, frozen=True):
    required: NodeSelector = field(
        name="requiredDuringSchedulingIgnoredDuringExecution", default=NodeSelector()
    )


class Affinity(Part, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()


class PodSpec(Part, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Requirements = Requirements()
    overhead: Quantities = {}
    runtime_class_name: str | None = None
    priority_class_name: str = ""
    node_selector: dict[str, str] = {}
    tolerations: list[Document] = []
    affinity: Affinity = Affinity()
    scheduling_gates: tuple[Document, ...] = ()
    node_name: str = ""


class TopologyAnnotations(Part, frozen=True):
    required: str | None = field(name=REQUIRED, default=None)
    preferred: str | None = field(name=PREFERRED, default=None)
    unconstrained: str | None = field(name=UNCONSTRAINED, default=None)
    level: str | None = field(name=SLICE_LEVEL, default=None)
    size: str | None = field(name=SLICE_SIZE, default=None)
    layers: str | None = field(name=SLICE_LAYERS, default=None)


class TemplateMetadata(Part, frozen=True):
    annotations: TopologyAnnotations = TopologyAnnotations()


class Template(Part, frozen=True):
    metadata: TemplateMetadata = TemplateMetadata()
    spec: PodSpec = PodSpec()


class JobSpec(Part, frozen=True):
    template: Template = Template()
    suspend: bool = False
    parallelism: int = 1
    completions: int | None = None
    completion_mode: str = "NonIndexed"
    ttl_seconds_after_finished: int | None = None


class Condition(Part, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""


class JobStatus(Part, frozen=True):
    conditions: tuple[Condition, ...] = ()
    start_time: str | None = None
    active: int = 0
    ready: int = 0
    terminating: int = 0
    succeeded: int = 0


class Job(Object, frozen=True):
    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()

    @property
    def pods(self) -> int:
        """How many run at once."""
        parallelism, completions = self.spec.parallelism, self.spec.completions
        return parallelism if completions is None else min(parallelism, completions)

    @property
    def end(self) -> Condition | None:
        for condition in self.status.conditions:
            if condition.type in ("Complete", "Failed") and condition.status == "True":
                return condition
        return None


class Terminated(Part, frozen=True):
    exit_code: int = 0
    reason: str = ""
    finished_at: str | None = None


class ContainerState(Part, frozen=True):
    terminated: Terminated | None = None


class ContainerStatus(Part, frozen=True):
    state: ContainerState = ContainerState()


class PodStatus(Part, frozen=True):
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class NodeSpec(Part, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class NodeStatus(Part, frozen=True):
    allocatable: Quantities = {}
    conditions: tuple[Condition, ...] = ()


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Limit(Part, frozen=True):
    type: str
    default: Quantities = {}
    default_request: Quantities = {}


class LimitRangeSpec(Part, frozen=True):
    limits: tuple[Limit, ...] | None = None


class LimitRange(Object, frozen=True):
    spec: LimitRangeSpec = LimitRangeSpec()


class Overhead(Part, frozen=True):
    pod_fixed: Quantities = {}


class RuntimeClass(Object, frozen=True):
    overhead: Overhead = Overhead()


class PriorityClass(Object, frozen=True):
    value: int = 0
    global_default: bool = False
