"""What Nomad says of a job, and what that means for its attempt."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, field

from berth.client.execution.backend import INTERRUPTED, Exit
from berth.executors.nomad.jobs import PODS

_VANISHED = Exit("Failed", None, "Nomad no longer has its job, so the result is unknown")
_MAX_CAUSE_LENGTH = 800
_STOPPED = Exit("Failed", None, "its job was stopped in Nomad")


class Summary(Struct, rename="pascal"):
    modify_index: int


class JobStub(Struct, rename="pascal"):
    id: str = field(name="ID")
    status: str
    stop: bool
    modify_index: int
    # It changes with the status of any of the job's allocations.
    job_summary: Summary | None = None
    meta: dict[str, str] | None = None


class TaskEvent(Struct, rename="pascal"):
    type: str
    display_message: str = ""
    exit_code: int = 0
    details: dict[str, str] | None = None


class TaskState(Struct, rename="pascal"):
    failed: bool = False
    started_at: str | None = None
    events: list[TaskEvent] | None = None


class Allocation(Struct, rename="pascal"):
    id: str = field(name="ID")
    # Such as `job.group[3]`. An allocation that replaces another has its name.
    name: str
    desired_status: str
    client_status: str
    create_index: int
    modify_index: int
    task_states: dict[str, TaskState] | None = None

    @property
    def is_live(self) -> bool:
        return self.client_status in ("pending", "running")

    @property
    def has_run(self) -> bool:
        tasks = (self.task_states or {}).values()
        return any(task.started_at and not task.started_at.startswith("0001") for task in tasks)

    @property
    def has_succeeded(self) -> bool:
        """To Nomad, one that it has killed is complete too."""
        tasks = (self.task_states or {}).values()
        was_killed = any(event.type == "Killing" for task in tasks for event in task.events or ())
        is_own_end = self.desired_status == "run" or (self.has_run and not was_killed)
        return self.client_status == "complete" and is_own_end


class Progress:
    def __init__(self, job: JobStub | None, allocations: Sequence[Allocation]) -> None:
        self.job = job
        self.live = [each for each in allocations if each.is_live]
        in_order = sorted(allocations, key=lambda each: each.create_index)
        self._pods = list({each.name: each for each in in_order}.values())
        wanted = (job.meta or {}).get(PODS, "") if job else ""
        self._wanted = int(wanted) if wanted.isdecimal() else 1

    @property
    def is_placed(self) -> bool:
        return len(self._pods) >= self._wanted

    @property
    def has_started(self) -> bool:
        return self.is_placed and all(pod.has_run for pod in self._pods)

    @property
    def is_over(self) -> bool:
        """Nomad will start nothing more for it, as it might for a pod that it has stopped."""
        ended = all(pod.has_succeeded or pod.client_status == "failed" for pod in self._pods)
        return self.is_placed and ended

    def own_end(self) -> Exit | None:
        if failed := [pod for pod in self._pods if pod.client_status == "failed"]:
            return self._failure(min(failed, key=lambda pod: pod.modify_index))
        if self.job and self.is_placed and all(pod.has_succeeded for pod in self._pods):
            return Exit("Succeeded", 0)
        return None

    def verdict(self) -> Exit | None:
        """How the attempt ends, as soon as that is certain. Some of its pods may still run."""
        if end := self.own_end():
            return end
        if self.job is None:
            return _STOPPED if self.live else _VANISHED
        if self.job.stop:
            return _STOPPED
        # Its client was lost or drained, or Nomad preempted it.
        if not all(pod.is_live or pod.has_succeeded for pod in self._pods):
            return INTERRUPTED
        return _VANISHED if self.job.status == "dead" and not self.live else None

    def _failure(self, pod: Allocation) -> Exit:
        tasks = [task for task in (pod.task_states or {}).values() if task.failed]
        events = [event for task in tasks[:1] for event in task.events or ()]
        who = f"{pod.name.partition('.')[2]}: " if self._wanted > 1 else ""
        if end := next((event for event in events if event.type == "Terminated"), None):
            if (end.details or {}).get("oom_killed") == "true":
                return Exit("Failed", end.exit_code, f"{who}it ran out of memory", "OutOfMemory")
            return Exit("Failed", end.exit_code, f"{who}the command failed" if who else None)
        causes = [event.display_message for event in events if "Fail" in event.type]
        cause = next(iter(causes), f"see the allocation {pod.id}")
        return Exit("Failed", None, f"{who}Nomad could not start it: {cause[:_MAX_CAUSE_LENGTH]}")


class Shortfall(Struct, rename="pascal"):
    """Why Nomad found no client for a group."""

    constraint_filtered: dict[str, int] | None = None
    dimension_exhausted: dict[str, int] | None = None

    def causes(self) -> Iterator[str]:
        yield from (f"no match for {name}" for name in self.constraint_filtered or ())
        yield from (f"not enough {name}" for name in self.dimension_exhausted or ())


class Placing(Struct):
    """An evaluation, or the answer to a dry run."""

    failed: dict[str, Shortfall] | None = field(name="FailedTGAllocs", default=None)


def unplaced(failed: Mapping[str, Shortfall] | None) -> Exit:
    """It is requeued after a backoff, and uses no retry."""
    causes = dict.fromkeys(cause for each in (failed or {}).values() for cause in each.causes())
    cause = ", ".join(causes)[:_MAX_CAUSE_LENGTH] or "no client is available"
    return Exit("Failed", None, f"Nomad could not place it: {cause}", "NodeFault")
