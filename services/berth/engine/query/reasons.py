"""Why waiting work waits. The planner that decides gives the answer."""

from berth.engine.admission.planner import Plan, Planner
from berth.engine.backfill.holds import review_hold
from berth.engine.lifecycle.state import State
from berth.engine.workloads import rate
from berth.engine.workloads.line import Group
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.workload import Workload
from berth.model.rounds import Termination
from berth.model.state import Phase
from berth.model.status import WaitReason


def review_holds(state: State, queue: QueueState) -> None:
    """Holds are worked out in a round, and an engine that was only loaded has had none."""
    scope = queue.scope
    if not scope.is_reviewed:
        for fresh in scope.fresh:
            review_hold(state, fresh)
        scope.is_reviewed = True


def standing_reason(state: State, workload: Workload) -> WaitReason | None:
    """A reason that holds whatever room there is."""
    if workload.phase is Phase.CLAIMING:
        return WaitReason.AWAITING_VICTIMS
    if state.settings.paused:
        return WaitReason.PAUSED
    if not workload.queue.active:
        return WaitReason.QUEUE_STOPPED
    return WaitReason.BACKOFF if workload.phase is Phase.BACKOFF else None


def planned_reason(state: State, planner: Planner, plan: Plan | None) -> WaitReason | None:
    """None means that nothing stops it, and the next round will admit it."""
    if plan is None:
        return planner.reason()
    queue, now = planner.workload.queue, state.now
    if limit := queue.spec.rate_limit:
        pods = sum(plan.assignment.counts)
        ahead = (group.reason for group in queue.line.groups.values())
        if (
            rate.ready_at(limit, queue.bucket, pods, now) > now
            or WaitReason.QUEUE_RATE_LIMITED in ahead
        ):
            return WaitReason.QUEUE_RATE_LIMITED
    if state.settings.rate_limit:
        return WaitReason.RATE_LIMITED
    return WaitReason.QUEUE_RATE_LIMITED if limit else None


def group_reasons(state: State, queue: QueueState) -> list[tuple[Group, WaitReason | None, int]]:
    """The groups in the order of the line, each with a reason and how many it holds for."""
    review_holds(state, queue)
    reasons: list[tuple[Group, WaitReason | None, int]] = []
    for group in queue.line.in_order:
        if reason := standing_reason(state, group.first):
            reasons.append((group, reason, group.size))
        elif not queue.strict:
            reasons.append((group, _reason_of(state, group), group.size))
        else:
            is_head = not reasons
            if is_head:
                reasons.append((group, _reason_of(state, group), 1))
            if behind := group.size - is_head:
                reasons.append((group, WaitReason.BEHIND_HEAD, behind))
    return reasons


def _reason_of(state: State, group: Group) -> WaitReason | None:
    """The reason from the group's last refusal, unless a rate limit may be hiding a plan."""
    limited = state.termination is Termination.RATE_LIMITED or group.first.queue.spec.rate_limit
    if group.reason is not None and not limited:
        return group.reason
    planner = Planner(state, group.first, group.shape)
    return planned_reason(state, planner, planner.plan())
