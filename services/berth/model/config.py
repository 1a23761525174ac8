"""A pool's config: flavors, the tree of cohorts and queues, priority classes and settings."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from berth.model.constraints import Taint, Toleration
from berth.model.limits import (
    Count,
    Integer,
    Labels,
    Millis,
    Name,
    PositiveSeconds,
    Seconds,
    TenantName,
)
from berth.model.quantity import MILLI, NO_RESOURCES, Amount, Resources
from berth.model.resources import AMD_GPU, NVIDIA_GPU
from berth.model.topology import Levels

FairStrategy = Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
LineOrder = Literal["Arrival", "LeastUsage", "ShortestEstimate"]
LongSeconds = Annotated[float, Meta(ge=1, le=10**10)]
Percent = Annotated[float, Meta(ge=0, le=100)]

# Users, and groups as `@NAME`. The server enforces these lists: on the bus, a name is a claim.
Members = tuple[Name, ...]
Price = Annotated[float, Meta(ge=0, le=10**12)]

DEFAULT_WEIGHT = Amount(MILLI)


class Section(Struct, frozen=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True):
    pass


class Flavor(Section, frozen=True):
    """A kind of hardware or capacity."""

    node_labels: Labels = {}
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    # By resource, for an hour of one unit, or of one GiB of what is counted in bytes.
    prices: dict[Name, Price] = {}
    # In place of the pool's.
    topology_levels: Levels | None = None


class Quota(Section, frozen=True):
    """What a queue or cohort owns of one flavor. A limit that is left out is no limit."""

    flavor: Name
    nominal: Resources
    borrowing_limit: Resources = NO_RESOURCES
    lending_limit: Resources = NO_RESOURCES


class Budget(Section, frozen=True):
    """Resource hours that may be used in a period, borrowed or not."""

    hours: Resources = NO_RESOURCES
    per_user_hours: Resources = NO_RESOURCES
    # Without it the budget never renews.
    period_seconds: LongSeconds | None = None
    start_time: Millis = 0


class PerUser(Section, frozen=True):
    """Limits for each user of a queue. Workloads that name no user count as one user's."""

    max_running: Count | None = None
    max_pending: Count | None = None
    max_resources: Resources = NO_RESOURCES


class Usage(Section, frozen=True):
    """How long use is remembered, and for how long what is held now counts in advance."""

    half_life_seconds: LongSeconds = 604800
    lookahead_seconds: Seconds = 3600


class Cohort(Section, frozen=True):
    """Queues and cohorts that lend each other their unused quota."""

    parent: Name | None = None
    weight: Amount = DEFAULT_WEIGHT
    quotas: tuple[Quota, ...] = ()
    budget: Budget | None = None


class BorrowWithinCohort(Section, frozen=True):
    policy: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: Integer | None = None


class Preemption(Section, frozen=True):
    within_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: BorrowWithinCohort = BorrowWithinCohort()
    min_runtime_seconds: Seconds = 0


class FlavorFungibility(Section, frozen=True):
    when_can_borrow: Literal["MayStopSearch", "TryNextFlavor"] = "MayStopSearch"
    when_can_preempt: Literal["MayStopSearch", "TryNextFlavor"] = "TryNextFlavor"
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] = (
        "BorrowingOverPreemption"
    )


class RateLimit(Section, frozen=True):
    """A token bucket, in pods admitted."""

    per_second: Annotated[float, Meta(ge=0.000001, le=10**12)]
    burst: Annotated[int, Meta(ge=1, le=10**12)]


class Queue(Section, frozen=True):
    cohort: Name | None = None
    class_: Name = field(name="class", default="default")
    aliases: tuple[Name, ...] = ()
    tenant: TenantName | None = None
    max_priority: Integer | None = None
    weight: Amount = DEFAULT_WEIGHT
    queueing_strategy: Literal["BestEffortFIFO", "StrictFIFO"] = "BestEffortFIFO"
    stop_policy: Literal["None", "Hold", "HoldAndDrain"] = "None"
    quotas: tuple[Quota, ...] = ()
    preemption: Preemption = Preemption()
    flavor_fungibility: FlavorFungibility = FlavorFungibility()
    rate_limit: RateLimit | None = None
    max_pending: Count = 1_000_000
    # The run time limit of a workload that gives none, and the highest that one may give.
    default_runtime_seconds: PositiveSeconds | None = None
    max_runtime_seconds: PositiveSeconds | None = None
    max_pending_bytes: Amount = Amount((256 << 20) * MILLI)
    # What a pod asks for where it does not say: for each device that it has, or else in all.
    default_requests: Resources = NO_RESOURCES
    default_requests_per_device: Resources = NO_RESOURCES
    # Work with no node is evicted unless it sends `workload.started` this often.
    lease_seconds: PositiveSeconds | None = None
    members: Members | None = None
    line_order: LineOrder = "Arrival"
    user_weights: dict[Name, Amount] = {}
    per_user: PerUser | None = None
    budget: Budget | None = None
    # Under `ShortestEstimate`, in place of `reserveAfterSeconds`.
    promise_after_seconds: Seconds = 86400


class PriorityClass(Section, frozen=True):
    priority: Integer = 0
    preemptible: bool = True
    eviction_grace_seconds: Seconds | None = None
    default: bool = False
    members: Members | None = None


class NodePressure(Section, frozen=True):
    """When a node is short of memory or disk. A threshold is a percentage within bounds."""

    memory_percent: Percent = 5
    memory_min: Amount = Amount((100 << 20) * MILLI)
    memory_max: Amount = Amount((4 << 30) * MILLI)
    disk_percent: Percent = 10
    disk_max: Amount = Amount((20 << 30) * MILLI)
    inodes_free_percent: Percent = 5
    evict_after_seconds: Seconds = 30
    reopen_after_seconds: Seconds = 300


class BrokenNodes(Section, frozen=True):
    """What follows when work fails on a node."""

    failures: Annotated[int, Meta(ge=1, le=1000)] = 5
    close_seconds: PositiveSeconds = 600
    max_closed_percent: Percent = 25
    avoid_seconds: Seconds = 14400


class Settings(Section, frozen=True):
    placement: Literal["None", "Pack", "Spread"] = "None"
    fair_sharing: bool = False
    fair_sharing_strategies: tuple[FairStrategy, ...] = (
        "LessThanOrEqualToFinalShare",
        "LessThanInitialShare",
    )
    rate_limit: RateLimit | None = None
    ignored_resources: tuple[Name, ...] = ()
    device_resources: tuple[Name, ...] = (NVIDIA_GPU, AMD_GPU)
    eviction_grace_seconds: Seconds = 30
    node_timeout_seconds: PositiveSeconds = 60
    forget_nodes_after_seconds: Seconds = 86400
    node_pressure: NodePressure | None = NodePressure()
    start_timeout_seconds: Seconds = 0
    reserve_after_seconds: Seconds | None = 300
    backfill_order: Literal["Queue", "ShortestFirst"] = "Queue"
    id_retention_seconds: Seconds = 86400
    paused: bool = False
    max_stored_bytes: Amount = Amount((512 << 20) * MILLI)
    # How long a workload waits for an id in its `after` that the pool does not know.
    dependency_wait_seconds: Seconds = 300
    topology_levels: Levels = ()
    broken_nodes: BrokenNodes | None = BrokenNodes()
    usage: Usage | None = None

    @property
    def is_placing(self) -> bool:
        return self.placement != "None"


class Config(Section, frozen=True):
    """The whole policy of a pool. A new config replaces the previous one."""

    flavors: dict[Name, Flavor] = {}
    cohorts: dict[Name, Cohort] = {}
    queues: dict[Name, Queue] = {}
    priority_classes: dict[Name, PriorityClass] = {}
    settings: Settings = Settings()
    admins: Members = ()
