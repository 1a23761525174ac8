"""What the scheduler is told: the messages of its input topics."""

from operator import attrgetter
from sys import intern
from typing import Annotated, ClassVar, Literal
from zlib import crc32

from msgspec import Meta, Raw, Struct, field, json
from msgspec.structs import replace

from berth.model.config import Config
from berth.model.constraints import Affinity, Taint, Toleration
from berth.model.indexes import ARRAY_INDEX, read_ranges, task_id
from berth.model.limits import (
    FORMAT_VERSION,
    MAX_DEPENDENCIES,
    MAX_DEVICES_PER_NODE,
    MAX_GATES,
    MAX_NAME_LENGTH,
    MAX_POD_SETS,
    MAX_PODS,
    Count,
    Integer,
    Labels,
    Millis,
    Name,
    NodeName,
    PodCount,
    PositiveSeconds,
    Seconds,
    TenantName,
)
from berth.model.quantity import NO_RESOURCES, Resources
from berth.model.topology import Topology

NO_PAYLOAD = Raw(b"null")
NODE_FAULT = "NodeFault"
OUT_OF_MEMORY = "OutOfMemory"
DEFAULT_GATE = "hold"

When = Literal["Succeeded", "NotSucceeded", "Finished", "Started"]

DeviceIndex = Annotated[int, Meta(ge=0, lt=MAX_DEVICES_PER_NODE)]
DeviceIndexes = Annotated[tuple[DeviceIndex, ...], Meta(max_length=MAX_DEVICES_PER_NODE)]
DeviceGroups = Annotated[tuple[DeviceIndexes, ...], Meta(max_length=MAX_DEVICES_PER_NODE)]

_canonical = json.Encoder(enc_hook=attrgetter("pairs"), order="deterministic").encode


def with_index(payload: Raw, index: int) -> Raw:
    """A task's payload. Its index goes where its array's leaves that variable empty."""
    blank = f'"{ARRAY_INDEX}":""'.encode()
    return Raw(bytes(payload).replace(blank, b'%b%d"' % (blank[:-1], index), 1))


class Part(Struct, rename="camel", omit_defaults=True, gc=False):
    pass


class Input(Part, tag_field="type", kw_only=True):
    v: int = FORMAT_VERSION
    # In a file this is the clock. On the bus it is replaced by the record's timestamp.
    time: Millis | None = None
    # Asks for a `request.answered` on the replies topic.
    request_id: Name | None = None


class PodSet(Part):
    """Identical pods. `requests` are for each pod."""

    name: Name = "main"
    count: PodCount = 1
    min_count: PodCount | None = None
    requests: Resources = NO_RESOURCES
    node_selector: Labels = {}
    tolerations: tuple[Toleration, ...] = ()
    node_affinity: Affinity = ()
    # Where the pods already run. Only `workload.adopted` reads these three.
    flavors: dict[Name, Name] = {}
    nodes: dict[NodeName, PodCount] = {}
    devices: dict[Name, list[list[DeviceIndex]]] = {}
    one_per_node: bool = False
    topology: Topology | None = None

    def __post_init__(self) -> None:
        if self.min_count is not None and self.min_count > self.count:
            raise ValueError(f"`minCount` is {self.min_count}: lower it to `count`, {self.count}")
        if self.topology is not None:
            size = self.topology.slice_size()
            for name, count in ("count", self.count), ("minCount", self.min_count or 0):
                if count % size:
                    raise ValueError(
                        f"`{name}` is {count}, which slices of {size} do not divide: "
                        f"make it a multiple of {size}"
                    )

    def terms(self) -> int:
        affinity = sum([len(term) or 1 for term in self.node_affinity])
        return len(self.node_selector) + len(self.tolerations) + affinity


class Submission(Input, kw_only=True):
    """The fields that submitted and adopted workloads share."""

    id: Name
    queue: Name
    requests: Resources | None = None
    pod_sets: Annotated[tuple[PodSet, ...], Meta(max_length=MAX_POD_SETS)] = ()
    namespace: Name = "default"
    class_: Name = field(name="class", default="default")
    name: Name | None = None
    user: Name | None = None
    priority: Integer | None = None
    priority_class: Name | None = None
    max_requeues: Count | None = None
    max_retries: Count = 0
    max_runtime_seconds: PositiveSeconds | None = None
    uniformity_label: Name | None = None
    payload: Raw = NO_PAYLOAD
    # In a file this stands for the topic. On the bus it is replaced by the topic's tenant.
    tenant: TenantName | None = None
    # Running out of time then uses one of `max_retries`, so that work can go on from a checkpoint.
    retry_on_timeout: bool = False

    def __post_init__(self) -> None:
        if (self.requests is None) == (not self.pod_sets):
            raise ValueError("give either `podSets` or the one-pod short form `requests`")
        if len(self.pod_sets) > 1:
            if len({pods.name for pods in self.pod_sets}) < len(self.pod_sets):
                raise ValueError("two pod sets have the same `name`: give each its own")
            if sum(pods.count for pods in self.pod_sets) > MAX_PODS:
                raise ValueError(f"the workload is over the limit of {MAX_PODS:,} pods")

    def all_pod_sets(self) -> tuple[PodSet, ...]:
        return self.pod_sets if self.requests is None else (PodSet(requests=self.requests),)

    def digest(self) -> int:
        """Equal for the same content, however and whenever it was sent. It is stored."""
        # A default is left out only if it is the very same object.
        self.namespace, self.class_ = intern(self.namespace), intern(self.class_)
        for pods in self.pod_sets:
            pods.name, pods.requests = intern(pods.name), pods.requests or NO_RESOURCES
        if self.time is None and self.request_id is None:
            return crc32(_canonical(self))
        sent, self.time, self.request_id = (self.time, self.request_id), None, None
        content = _canonical(self)  # A copy would be checked again, which takes as long.
        self.time, self.request_id = sent
        return crc32(content)


class Dependency(Part):
    id: Name
    when: When = "Succeeded"
    # Between arrays: each task waits only for the task of `id` that has its index.
    same_index: bool = False


class ArraySpec(Part):
    """Makes a workload `ID-INDEX` for each index."""

    # Such as `0-99`, `0-99:10` or `1,5,20-22`.
    indexes: str
    max_running: Annotated[int, Meta(ge=1, le=(1 << 63) - 1)] | None = None
    # Once more than these have failed, the rest are cancelled.
    max_failures: Count | None = None

    def most_tasks(self) -> int:
        """It counts an index twice that is named twice."""
        return sum(map(len, read_ranges(self.indexes)))


class Submitted(Submission, tag="workload.submitted", kw_only=True):
    """Asks for a gang of pods to be run. A repeat of `id` changes nothing."""

    # It is eligible once all of these hold, its time has come, and each gate has been released.
    after: Annotated[tuple[Dependency, ...], Meta(max_length=MAX_DEPENDENCIES)] = ()
    not_before_time: Millis | None = None
    gates: Annotated[tuple[Name, ...], Meta(max_length=MAX_GATES)] = ()
    array: ArraySpec | None = None

    def __post_init__(self) -> None:
        Submission.__post_init__(self)
        if self.array is not None:
            highest = max([each[-1] for each in read_ranges(self.array.indexes)])
            if len(task_id(self.id, highest)) > MAX_NAME_LENGTH:
                raise ValueError(f"the ids of its tasks would pass {MAX_NAME_LENGTH} characters")

    def task(self, index: int) -> "Submitted":
        """One task of this array, as if it had been submitted alone."""
        payload = with_index(self.payload, index)
        return replace(self, id=task_id(self.id, index), array=None, payload=payload)


class Adopted(Submission, tag="workload.adopted", kw_only=True):
    """Work that already runs. It is charged as told."""

    started_time: Millis | None = None
    after: ClassVar[tuple[Dependency, ...]] = ()
    array: ClassVar[None] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for pods in self.pod_sets:
            if pods.nodes and sum(pods.nodes.values()) != pods.count:
                raise ValueError(f"the `nodes` of {pods.name!r} must add up to its `count`")
            if any(len(indexes) != pods.count for indexes in pods.devices.values()):
                raise ValueError(f"the `devices` of {pods.name!r} need one list for each pod")


class Change(Input, kw_only=True):
    """A request about work that was submitted."""

    # Who asks. `why` and the decisions name whoever cancelled.
    user: Name | None = None
    # It is refused unless this user submitted the workload, and is never kept for one to come.
    if_user: Name | None = None


class Cancelled(Change, tag="workload.cancelled"):
    """Withdraws a workload. If it runs, it is evicted first."""

    id: Name
    tenant: TenantName | None = None


class Reprioritized(Change, tag="workload.reprioritized"):
    """Changes a workload's priority."""

    id: Name
    priority: Integer
    tenant: TenantName | None = None


class GateChange(Change):
    id: Name
    gate: Name = DEFAULT_GATE
    tenant: TenantName | None = None
    # In a file this stands for the config topic. On the bus it is replaced by whether it came so.
    operator: bool = False


class Held(GateChange, tag="workload.held"):
    """Adds a gate. Work that runs goes on, and only its next attempt waits."""


class Released(GateChange, tag="workload.released"):
    """Lifts a gate. One that came by the config topic can be lifted only there."""


class _AboutAttempt(Input):
    id: Name
    attempt: Count
    node: NodeName | None = None


class Report(_AboutAttempt, kw_only=True):
    """A word about one attempt. With `node`, it speaks for that node's pods only."""

    # The `seq` of its admission, which also tells it from a run of an earlier use of the id.
    admission_seq: Count | None = None


class Started(Report, tag="workload.started"):
    """The admitted attempt runs. Each repeat renews its lease."""

    # It does not run yet, and this only renews the lease.
    pending: bool = False


class EndReport(Report, kw_only=True):
    """A report that pods have ended, with what they used where that was measured."""

    cpu_seconds: Seconds | None = None
    peak_memory_bytes: Count | None = None


class Stopped(EndReport, tag="workload.stopped"):
    """The attempt has let go of its resources."""


class Completed(EndReport, tag="workload.completed"):
    """The attempt ended by itself."""

    outcome: Literal["Succeeded", "Failed"] = "Succeeded"
    exit_code: Integer | None = None
    message: str | None = None
    # Why it failed, such as `OutOfMemory`. `NodeFault` blames the node, and costs no retry.
    reason: Name | None = None


class RunningAttempt(Part):
    id: Name
    attempt: Count


class MemoryStats(Part):
    total: float | None = None
    available: float | None = None


class DiskStats(Part):
    size: float | None = None
    used: float | None = None
    available: float | None = None
    inodes_used_percent: float | None = None


class PressureStats(Part):
    """The part of a node's `stats` that the scheduler reads. The rest passes unread."""

    memory: MemoryStats | None = None
    alloc_dir: DiskStats | None = None


class NodeStats(Input, tag="node.stats"):
    """Registers a node, and is its heartbeat."""

    node: NodeName
    capacity: Resources
    labels: Labels = {}
    taints: tuple[Taint, ...] = ()
    static: bool = False
    running: tuple[RunningAttempt, ...] | None = None
    boot_id: Name | None = None
    # Where the other pods of a gang can reach this node.
    address: Name | None = None
    stats: PressureStats | None = None
    # False for an agent that only reports: work that has a command is never placed there.
    runs_commands: bool = True
    # The agent's own.
    version: Name | None = None
    # Why it cannot start anything. It is closed for as long as its heartbeats say so.
    fault: str | None = None
    # By device resource: the indexes that are linked to each other, and those that are out of use.
    device_groups: dict[Name, DeviceGroups] = {}
    faulty_devices: dict[Name, DeviceIndexes] = {}

    def __post_init__(self) -> None:
        for name, groups in self.device_groups.items():
            if len({index for group in groups for index in group}) < sum(map(len, groups)):
                raise ValueError(f"`deviceGroups` lists a device of {name!r} twice: keep one")

    def as_static(self) -> "NodeStats":
        """The same node for a simulation: it needs no heartbeats, and is never under pressure."""
        node = NodeStats(self.node, self.capacity, self.labels, self.taints, static=True)
        node.device_groups = self.device_groups
        return node


class NodeCordoned(Input, tag="node.cordoned"):
    """Closes a node to new work, or reopens it. With `drain`, its work is evicted too."""

    node: NodeName
    cordoned: bool = True
    drain: bool = False
    # Until then it takes only work that will have ended, and then it is drained.
    start_time: Millis | None = None
    # When it reopens by itself.
    end_time: Millis | None = None
    reason: Name | None = None

    def __post_init__(self) -> None:
        if self.end_time is not None and self.end_time <= (self.start_time or 0):
            raise ValueError("`endTime` must be later than `startTime`")


class NodeRemoved(Input, tag="node.removed"):
    """Forgets a node and evicts its work."""

    node: NodeName


class ConfigApplied(Input, tag="config.applied"):
    """Replaces the config. The answer repeats `requestId`."""

    config: Config
    if_revision: Count | None = None


class ConfigRefused(Input, tag="config.refused"):
    """What a `config.applied` becomes when its config is invalid. Never on an input topic."""

    message: str


class Resumed(Input, tag="scheduler.resumed"):
    """The scheduler was away, so timers start again. Never on an input topic."""


class ClockStepped(Input, tag="clock.stepped"):
    """The scheduler's clock was set, though no time has passed. Never on an input topic."""

    millis: int


class Tick(Input, tag="tick"):
    """Only moves the clock. Never on an input topic."""

    # Decide on the events so far before the next are applied, even if they have the same time.
    decide: bool = False


Event = (
    Submitted
    | Adopted
    | Cancelled
    | Reprioritized
    | Held
    | Released
    | Started
    | Stopped
    | Completed
    | NodeStats
    | NodeCordoned
    | NodeRemoved
    | ConfigApplied
    | ConfigRefused
    | Resumed
    | ClockStepped
    | Tick
)
