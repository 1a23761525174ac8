"""The present state of workloads."""

from collections.abc import Iterator

from berth.engine.lifecycle.state import State
from berth.engine.query.reasons import group_reasons, ineligibility, standing_reason
from berth.engine.workloads.array import Array
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.shape import total_requests
from berth.engine.workloads.workload import Workload
from berth.model.events import Submission
from berth.model.quantity import Resources
from berth.model.state import Phase
from berth.model.status import (
    WaitReason,
    WorkloadState,
    WorkloadStatus,
)


def state_of(workload: Workload) -> WorkloadState:
    if not workload.phase.holds_resources:
        return "waiting"
    if workload.phase is Phase.EVICTING:
        return "evicting"
    return "admitted" if workload.current.started is None else "running"


def workloads(state: State) -> Iterator[WorkloadStatus]:
    yield from (before_config(state, spec) for spec in state.early_submissions())
    holding: dict[QueueState, list[Workload]] = {}
    for workload in state.workloads.live.values():
        if workload.phase.holds_resources:
            holding.setdefault(state.queue_of(workload), []).append(workload)
    for queue in state.tree.queues.values():
        yield from (describe(state, workload) for workload in holding.get(queue, ()))
        if queue.waiting():
            yield from _waiting(state, queue)


def _waiting(state: State, queue: QueueState) -> Iterator[WorkloadStatus]:
    """Those that wait for room in the order of the line, and then the ineligible."""
    reasons = {group: reason for group, reason, _ in reversed(group_reasons(state, queue))}
    asleep = [sleeper(array, p) for array in queue.arrays for p in array.positions()]
    ineligible, position, behind_head = [], 0, False
    for workload in sorted([*queue.pending, *queue.ineligible, *asleep], key=line_order):
        reason = standing_reason(state, workload)
        if workload.phase is Phase.INELIGIBLE and ineligibility(state, workload):
            ineligible.append(describe(state, workload, None, reason))
            continue
        if reason is None and (group := stand_in(state, workload).group):
            reason = WaitReason.BEHIND_HEAD if behind_head else reasons[group]
            behind_head = queue.strict
        position += 1
        yield describe(state, workload, position, reason)
    yield from ineligible


def sleeper(array: Array, position: int) -> Workload:
    """A task that is asleep, as the workload that it would be."""
    task = array.task(position)
    task.phase = Phase.INELIGIBLE
    if task.waits is None:
        task.since = max(task.since, array.facts.since or 0)
    return task


def stand_in(state: State, workload: Workload) -> Workload:
    """For a task that is not in line, its array's front, which waits for the same."""
    if workload.phase is Phase.INELIGIBLE and workload.spec.array is not None:
        return next(iter(state.workloads.arrays[workload.spec.id].in_line), workload)
    return workload


def line_order(workload: Workload) -> tuple[int, int]:
    return -workload.priority, workload.arrival


def size_of(workload: Workload) -> tuple[int, Resources]:
    pod_sets = workload.spec.all_pod_sets()
    counts = [part.count for part in (workload.run.grants if workload.run else pod_sets)]
    return sum(counts), total_requests(pod_sets, counts)


def in_state_since(workload: Workload) -> int:
    if not workload.phase.holds_resources:
        return workload.since
    run = workload.current
    return run.eviction.time if run.eviction else run.started or run.time


def describe(
    state: State, workload: Workload, position: int | None = None, reason: WaitReason | None = None
) -> WorkloadStatus:
    pods, requests = size_of(workload)
    return WorkloadStatus(
        id=workload.id,
        queue=workload.queue_name,
        class_=workload.spec.class_,
        user=workload.spec.user,
        state=state_of(workload),
        priority=workload.priority,
        attempt=workload.attempt,
        pods=pods,
        requests=requests,
        submitted_time=state.on_clock(workload.submitted),
        since=state.on_clock(in_state_since(workload)),
        position=position,
        reason=reason,
        nodes=workload.nodes() if workload.phase.holds_resources else {},
        array=workload.spec.id if workload.spec.array else None,
        index=workload.index(),
        name=_name(workload.name, workload.spec.id if workload.spec.array else workload.id),
    )


def before_config(state: State, spec: Submission) -> WorkloadStatus:
    counts = [pods.count for pods in spec.all_pod_sets()]
    return WorkloadStatus(
        id=spec.id,
        queue=spec.queue,
        class_=spec.class_,
        user=spec.user,
        state="waiting",
        priority=spec.priority or 0,
        attempt=0,
        pods=sum(counts),
        requests=total_requests(spec.all_pod_sets(), counts),
        submitted_time=state.on_clock(spec.time or 0),
        since=state.on_clock(spec.time or 0),
        reason=WaitReason.NO_CONFIG,
        name=_name(spec.name, spec.id),
    )


def _name(name: str | None, id_: str) -> str | None:
    return None if name == id_ else name
