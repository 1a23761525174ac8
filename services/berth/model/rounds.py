"""The record of one or more scheduling rounds, by queue and by group of waiting workloads."""

from berth.model.decisions import EvictionReason, Output
from berth.model.open_enum import OpenEnum
from berth.model.quantity import ByFlavor, Resources
from berth.model.status import ExcludedNodes, View, WaitReason


class Termination(OpenEnum):
    IDLE = "Idle"
    BLOCKED = "Blocked"
    RATE_LIMITED = "RateLimited"
    BUDGET_SPENT = "BudgetSpent"
    PAUSED = "Paused"
    NO_CONFIG = "NoConfig"


class Totals(View, kw_only=True):
    workloads: int
    pods: int
    resources: Resources
    by_priority_class: dict[str, Resources] = {}
    by_reason: dict[EvictionReason, int] = {}


class BlockedGroup(View, kw_only=True):
    """Waiting workloads of one shape."""

    reason: WaitReason
    workloads: int
    example: str
    pod_set: str | None = None
    needed: int | None = None
    fitted: int | None = None
    excluded_nodes: list[ExcludedNodes] = []


class QueueRound(View, kw_only=True):
    queue: str
    weight: float
    share: float
    tokens: int | None = None
    pending: int
    usage: ByFlavor = {}
    allocated_by_priority_class: dict[str, Resources] = {}
    admitted: Totals | None = None
    evicted: Totals | None = None
    blocked: list[BlockedGroup] = []


class RoundReport(Output, tag="round.report", kw_only=True):
    """What the rounds since the previous report decided, and why the last one ended."""

    round: int
    time: int
    # The service fills this in, since the engine has no clock.
    duration_ms: float | None = None
    revision: int
    first_seq: int | None = None
    last_seq: int | None = None
    termination: Termination
    considered: int
    skipped_by_shape: int
    tokens: int | None = None
    nodes: int
    capacity: Resources | None = None
    admitted: Totals | None = None
    evicted: Totals | None = None
    queues: list[QueueRound]
    omitted_queues: int
