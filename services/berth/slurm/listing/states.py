"""A workload's state and reason, in Slurm's words."""

from collections.abc import Iterable

from berth.model.status import WaitReason, WorkloadStatus
from berth.slurm.endings import PREEMPTIONS
from berth.slurm.terminal import SlurmError

CODES = {
    "PENDING": "PD", "RUNNING": "R", "COMPLETING": "CG", "COMPLETED": "CD", "CANCELLED": "CA",
    "FAILED": "F", "TIMEOUT": "TO", "NODE_FAIL": "NF", "PREEMPTED": "PR", "OUT_OF_MEMORY": "OOM",
    "REQUEUED": "RQ",
    # Berth has none in these, but a filter may name them.
    "SUSPENDED": "S", "BOOT_FAIL": "BF", "DEADLINE": "DL", "CONFIGURING": "CF", "RESIZING": "RS",
    "RESV_DEL_HOLD": "RD", "REQUEUE_FED": "RF", "REQUEUE_HOLD": "RH", "REVOKED": "RV",
    "SIGNALING": "SI", "SPECIAL_EXIT": "SE", "STAGE_OUT": "SO", "STOPPED": "ST",
}  # fmt: skip
LIVE = frozenset({"PENDING", "RUNNING", "COMPLETING"})
ENDED = frozenset(
    {"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "OUT_OF_MEMORY"}
)

_OF_LIVE = {
    "waiting": "PENDING",
    "admitted": "RUNNING",
    "running": "RUNNING",
    "evicting": "COMPLETING",
}
_FAILURES = {"RuntimeExceeded": "TIMEOUT", "OutOfMemory": "OUT_OF_MEMORY"}
_END_REASONS = {"FAILED": "NonZeroExitCode", "TIMEOUT": "TimeLimit", "OUT_OF_MEMORY": "OutOfMemory"}
_WAIT_REASONS = {
    WaitReason.GATED: "JobHeldUser",
    WaitReason.AWAITING_DEPENDENCY: "Dependency",
    WaitReason.NOT_BEFORE_TIME: "BeginTime",
    WaitReason.BACKOFF: "BeginTime",
    WaitReason.ARRAY_LIMIT: "JobArrayTaskLimit",
    WaitReason.BEHIND_HEAD: "Priority",
    WaitReason.RESERVED_FOR_OTHER: "Priority",
    WaitReason.INSUFFICIENT_QUOTA: "Resources",
    WaitReason.NO_NODE_FITS: "Resources",
    WaitReason.AWAITING_VICTIMS: "Resources",
    WaitReason.USER_LIMIT: "QOSMaxJobsPerUserLimit",
    WaitReason.OVER_BUDGET: "AssocGrpBillingMinutes",
    WaitReason.QUEUE_STOPPED: "PartitionDown",
    WaitReason.PAUSED: "PartitionDown",
}


def state_of(status: WorkloadStatus) -> str:
    if status.state != "finished":
        return _OF_LIVE.get(status.state, "PENDING")
    if status.outcome == "Evicted":
        return of_eviction(status.end_reason, "NODE_FAIL")
    if status.outcome == "Failed":
        return _FAILURES.get(status.end_reason or "", "FAILED")
    return "COMPLETED" if status.outcome == "Succeeded" else "CANCELLED"


def of_eviction(reason: str | None, otherwise: str) -> str:
    return "PREEMPTED" if reason in PREEMPTIONS else otherwise


def reason_of(status: WorkloadStatus, state: str) -> str:
    """Berth's own word, where Slurm has none."""
    if status.reason:
        reason = _WAIT_REASONS.get(status.reason, status.reason.value)
        return "Priority" if reason == "Resources" and (status.position or 1) > 1 else reason
    if status.end_reason == "DependencyFailed":
        return "DependencyNeverSatisfied"
    return _END_REASONS.get(state, "None")


def states_named(names: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for name in names:
        matching = {state for state, code in CODES.items() if name.upper() in (state, code, "ALL")}
        if not matching:
            raise SlurmError(
                f"Invalid job state specified: {name[:40]}\n"
                f"Valid job states include: {','.join(CODES)}"
            )
        found |= matching
    return found
