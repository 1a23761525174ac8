"""From an admission to the batch job that runs it."""

import hashlib
import re
from typing import Any, NamedTuple

import msgspec

from berth.client.execution.attempt import Attempt, WorkFailed
from berth.client.execution.backend import listed
from berth.client.values import Admission, PodSet
from berth.executors.nomad import payloads
from berth.executors.nomad.constraints import constraints_of
from berth.executors.nomad.grants import Claim, Grant

PODS = "berth_pods"
_MARKS = "berth_id", "berth_attempt", "berth_seq", "berth_time"
# The executor kills at the deadline. Each client lowers this to its `max_kill_timeout`.
_KILL_TIMEOUT_NANOS = 24 * 3600 * 10**9
# Nomad copies a job into its log, and to each client.
_MAX_JOB_BYTES = 2 << 20
_NO_RESTARTS = {"Attempts": 0, "Mode": "fail"}


class Names(NamedTuple):
    """The ids of one executor's jobs. No user chooses one, and no two attempts share one."""

    prefix: str

    @classmethod
    def of(cls, pool: str, executor: str) -> "Names":
        return cls(f"berth-{hashlib.sha256(f'{pool} {executor}'.encode()).hexdigest()[:8]}-")

    def job_id(self, attempt: Attempt) -> str:
        readable = re.sub(r"[^A-Za-z0-9_-]", "_", attempt.id[:48])
        return f"{self.prefix}{readable}-{attempt.admission.seq}-{attempt.admission.time}"

    def attempt_in(self, job_id: str, marks: dict[str, str]) -> Attempt | None:
        """None for a job that only looks like one of ours."""
        try:
            id, *numbers = (marks[name] for name in _MARKS)
            attempt = listed(id, *map(int, numbers))
        except (KeyError, ValueError):
            return None
        return attempt if self.job_id(attempt) == job_id else None


def marks_of(attempt: Attempt) -> dict[str, str]:
    values = attempt.id, attempt.number, attempt.admission.seq, attempt.admission.time
    return dict(zip(_MARKS, map(str, values), strict=True))


def job_of(attempt: Attempt, job_id: str, driver: str, mhz_per_cpu: int) -> dict[str, Any]:
    """Raises `WorkFailed` for what cannot be run, or claims more than was granted."""
    admission, payload = attempt.admission, attempt.payload
    if isinstance(payload, dict) and payloads.KEY in payload:
        job = payloads.given_job(payload)
        pairs = _paired(job.task_groups, admission.pod_sets)
    else:
        job = payloads.command_job(admission, driver)
        pairs = list(zip(job.task_groups, admission.pod_sets, strict=True))
    pods = admission.pod_count
    made = job.passed_on | {
        "ID": job_id,
        "Name": job_id,
        "Type": "batch",
        "AllAtOnce": True,
        "Meta": (job.meta or {}) | marks_of(attempt) | {PODS: str(pods)},
        "TaskGroups": [_group(*pair, admission, mhz_per_cpu) for pair in pairs],
    }
    if len(msgspec.json.encode(made)) > _MAX_JOB_BYTES:
        raise WorkFailed("its Nomad job would be over 2 MiB: put long texts into files")
    return made


def _paired(
    groups: list[payloads.Group], pod_sets: list[PodSet]
) -> list[tuple[payloads.Group, PodSet]]:
    if len(groups) == len(pod_sets) == 1:
        return [(groups[0], pod_sets[0])]
    by_name = {pods.name: pods for pods in pod_sets}
    if sorted(group.name for group in groups) != sorted(by_name):
        raise WorkFailed(
            "the job's groups are not the workload's pod sets: submit one pod set for each group, "
            "with the group's name"
        )
    return [(group, by_name[group.name]) for group in groups]


def _group(
    group: payloads.Group, pods: PodSet, admission: Admission, mhz_per_cpu: int
) -> dict[str, Any]:
    where, grant = f"the group {group.name[:60]!r}", Grant.of(pods.requests, mhz_per_cpu)
    if (group.count or 0) > pods.count:
        raise WorkFailed(
            f"{where} has a count of {group.count:,}, but {pods.count:,} was granted: "
            "request more pods of Berth, or leave the count out of the job"
        )
    disk = (group.ephemeral_disk and group.ephemeral_disk.size) or grant.disk_mib
    if disk > grant.disk_mib:
        raise WorkFailed(
            f"{where} needs {disk:,} MiB of disk, but {grant.disk_mib:,} were granted: "
            "request more ephemeral-storage of Berth"
        )
    main = next((n for n, task in enumerate(group.tasks) if "Lifecycle" not in task.passed_on), 0)
    shares = grant.divide([task.resources or Claim() for task in group.tasks], main, where)
    facts = payloads.facts_of(admission, pods.name) | payloads.ranks_of(admission)
    # Nomad wants room on the disk for all the logs, which by default come to 100 MiB a task.
    files = 10 if disk > 10 * len(group.tasks) else 1
    logs = {"MaxFiles": files, "MaxFileSizeMB": max(1, min(10, disk // len(group.tasks) // 11))}
    defaults = {"KillSignal": "SIGTERM", "KillTimeout": _KILL_TIMEOUT_NANOS, "LogConfig": logs}
    return group.passed_on | {
        "Name": group.name,
        "Count": pods.count,
        "Constraints": [*(group.constraints or ()), *constraints_of(pods)],
        "EphemeralDisk": {"SizeMB": disk},
        # Another try is Berth's to decide, as a new attempt.
        "RestartPolicy": _NO_RESTARTS,
        "ReschedulePolicy": {"Attempts": 0, "Unlimited": False},
        "Disconnect": {"Replace": False},
        "Tasks": [
            defaults
            | {name: value for name, value in task.passed_on.items() if value}
            | {"Env": (task.env or {}) | facts, "Resources": share, "RestartPolicy": _NO_RESTARTS}
            for task, share in zip(group.tasks, shares, strict=True)
        ],
    }
