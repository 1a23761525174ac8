"""The figures that are folded from decisions, for each queue, each class and the whole pool."""

from msgspec import Struct, field

from berth.model.decisions import EvictionReason, Outcome, Output, RejectionReason
from berth.model.limits import FORMAT_VERSION
from berth.model.quantity import Amount


class Figure(Struct, rename="camel", kw_only=True):
    pass


class Distribution(Figure, kw_only=True):
    """Milliseconds, over the `count` workloads that got there. Quantiles are within 1%."""

    count: int
    mean: int | None
    p50: int | None
    p95: int | None
    p99: int | None
    max: int | None


class ResourceSummary(Figure, kw_only=True, omit_defaults=True):
    """Quota held, not load measured, over all flavors."""

    # The latest quota, or null if there is none.
    nominal: Amount | None
    used_seconds: Amount
    borrowed_seconds: Amount
    mean: Amount
    peak: Amount
    # Usage over quota, both summed over time. Borrowing can take it past 1.
    utilization: float | None
    # What `mean` is that share of. Left out where it is `nominal`, as while no quota has changed.
    mean_nominal: Amount | None = None
    # It is in `ignoredResources`, so neither its use nor its quota is counted.
    ignored: bool = False

    @property
    def mean_quota(self) -> Amount | None:
        return self.nominal if self.mean_nominal is None else self.mean_nominal


class WorkloadFigures(Output, kw_only=True):
    """What became of a group of workloads, as of the decision `seq`, which was taken at `time`."""

    seq: int
    time: int
    count: int
    # `unfinished` is `pending` plus `admitted`.
    pending: int
    admitted: int
    unfinished: int
    never_admitted: int
    oldest_pending_ms: int | None
    admissions: int
    total_evictions: int
    evictions_by_reason: dict[EvictionReason, int]
    forced_releases: int
    outcomes: dict[Outcome, int]
    rejections_by_reason: dict[RejectionReason, int]
    # All three start at the submission. The second ends at the last admission, as in Kueue.
    # The first two, and the slowdown, leave out time spent ineligible.
    time_to_first_admission_ms: Distribution
    time_to_admission_ms: Distribution
    time_to_finish_ms: Distribution
    mean_bounded_slowdown: float | None
    # By resource: what was held by attempts that were requeued or ended as `Evicted`.
    wasted_seconds: dict[str, Amount]
    # How many of the least used resources a message leaves out. A report has them all.
    omitted_resources: int = 0
    # Of the pending: those that were queued as ineligible. No decision says if they still are, so
    # they count in no wait until they are admitted.
    ineligible: int = 0

    @property
    def rejected(self) -> int:
        return sum(self.rejections_by_reason.values())

    @property
    def submitted(self) -> int:
        return self.count + self.rejected


class ClassSummary(WorkloadFigures, tag="summary.class", kw_only=True):
    """The figures of one class of workloads, over all queues."""

    class_: str = field(name="class")


class UsageFigures(WorkloadFigures, kw_only=True):
    first_event_time: int
    resources: dict[str, ResourceSummary]


class QueueSummary(UsageFigures, tag="summary.queue", kw_only=True):
    """The figures of one queue."""

    queue: str
    class_: str = field(name="class")
    cohort: str | None
    active: bool
    first_active_time: int | None
    max_pending: int
    # Admissions with a resource that is in no figure, since the queue has had too many kinds.
    unmetered_admissions: int = 0


class PoolSummary(UsageFigures, tag="summary.pool", kw_only=True):
    """The figures of all queues together. Quota includes what cohorts own."""


class Summary(Figure, kw_only=True):
    """The content of `summary.json`."""

    v: int = FORMAT_VERSION
    seq: int
    time: int
    # Decisions that had expired, or could not be read, and so are in no figure.
    missed_decisions: int
    pool: PoolSummary
    queues: dict[str, QueueSummary]
    classes: dict[str, ClassSummary]
    # By queue, user and resource. Only reports have it. Work without a user is under "".
    used_seconds_by_user: dict[str, dict[str, dict[str, Amount]]] = {}
