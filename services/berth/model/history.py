"""What is remembered of work from its decisions: its record, its cost and its queue's use."""

from typing import Annotated, Literal

from msgspec import Meta, field

from berth.model.decisions import PodsByNode, TaskCounts
from berth.model.limits import Millis, Name
from berth.model.quantity import ByFlavor
from berth.model.status import View


class Attempt(View, kw_only=True):
    attempt: int
    admission_seq: int
    admitted_time: int
    # When it let go of its resources, and why if it was evicted or requeued.
    released_time: int | None = None
    reason: str | None = None
    message: str | None = None
    nodes: PodsByNode = {}
    # For all its pods together.
    granted: ByFlavor = {}


class WorkloadRecord(View, kw_only=True):
    """One use of an id, by a workload or an array, live or finished."""

    id: str
    queue: str
    class_: str = field(name="class")
    # If it is not the id.
    name: str | None = None
    user: str | None = None
    priority: int = 0
    submitted_time: int
    # Of its first and its latest decision.
    first_seq: int
    last_seq: int
    # The number of its last attempt, and where that ran.
    attempt: int = 0
    nodes: PodsByNode = {}
    # The latest, but for any whose admission expired before it was indexed.
    attempts: list[Attempt] = []
    # Once it has finished: an outcome or `Rejected`.
    outcome: str | None = None
    finished_time: int | None = None
    forced: bool = False
    exit_code: int | None = None
    reason: str | None = None
    message: str | None = None
    cancelled_by: str | None = None
    # The dependency that it was cancelled for.
    by: str | None = None
    # Of a task.
    array: str | None = None
    index: int | None = None
    # Of an array.
    indexes: str | None = None
    counts: TaskCounts | None = None
    unsuccessful: str | None = None


class Period(View, kw_only=True):
    since: Millis | None = None
    until: Millis | None = None


class UsageQuery(Period, kw_only=True):
    """By default, the last 24 hours."""

    points: Annotated[int, Meta(ge=1, le=500)] = 96


class UsageSeries(View, kw_only=True):
    flavor: str
    resource: str
    # The mean amount in use in each step.
    values: list[float]


class QueueUsage(View, kw_only=True):
    queue: str
    since: int
    step_millis: int
    series: list[UsageSeries]


Dimension = Literal["user", "queue", "class", "flavor"]


class BillQuery(Period, kw_only=True):
    """By default, from the oldest decision that is indexed to the last."""

    by: tuple[Dimension, ...] = ("user",)
    user: Name | None = None
    queue: Annotated[tuple[Name, ...], Meta(max_length=100)] = ()


class BillLine(View, kw_only=True):
    """It has the dimensions that were asked for."""

    user: str | None = None
    queue: str | None = None
    class_: str | None = field(name="class", default=None)
    flavor: str | None = None
    # By resource: hours of one unit, or of one GiB.
    hours: dict[str, float]
    # Of those hours that had a price, if any did.
    cost: float | None = None


class Bill(View, kw_only=True):
    since: int
    until: int
    lines: list[BillLine]
    # Attempts that have not ended, and count up to `until`.
    running: int = 0
    # If the pool has prices: by flavor, the resources that were held with none.
    unpriced: dict[str, list[str]] = {}
    # Sentences on what may be missing.
    notes: list[str] = []
