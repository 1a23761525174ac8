"""Why waiting work waits. The rules and the search that decide give the answer."""

from berth.engine.admission.planner import Refusal, plan
from berth.engine.admission.request import Request
from berth.engine.admission.search import Plan
from berth.engine.lifecycle.state import State
from berth.engine.scheduling.order import tokens_ready_at
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.workload import Group, Workload
from berth.model.rounds import Termination
from berth.model.state import Phase
from berth.model.status import WaitReason

# What an engine that has decisions to take may spend on one queue's groups, and on one of them.
_QUEUE_UNITS, _GROUP_UNITS = 400, 200
_RULES_UNITS = 10


def ineligibility(state: State, workload: Workload) -> WaitReason | None:
    """None for a task that only waits for room behind its array's front."""
    array = state.workloads.arrays.get(workload.spec.id) if workload.spec.array else None
    return workload.own_obstacle() or (array.obstacle(workload) if array else None)


def standing_reason(state: State, workload: Workload) -> WaitReason | None:
    """A reason that holds whatever room there is."""
    if workload.phase is Phase.CLAIMING:
        return WaitReason.AWAITING_VICTIMS
    if workload.phase is Phase.INELIGIBLE and (reason := ineligibility(state, workload)):
        return reason
    if state.settings.paused:
        return WaitReason.PAUSED
    if not state.queue_of(workload).active:
        return WaitReason.QUEUE_STOPPED
    return WaitReason.BACKOFF if workload.phase is Phase.BACKOFF else None


def planned_reason(state: State, answer: Plan | Refusal) -> WaitReason | None:
    """None means that nothing stops it, and the next round will admit it."""
    if isinstance(answer, Refusal):
        return answer.blocked.reason
    queue, group = answer.request.queue, answer.request.workload.group
    if group is not None and group.reason is WaitReason.SEARCH_CUT_SHORT:
        return group.reason
    if queue.spec.rate_limit and (
        not state.settings.rate_limit
        or tokens_ready_at(state, queue, sum(answer.choice.counts)) > state.now
        or any(each.reason is WaitReason.QUEUE_RATE_LIMITED for each in queue.line.in_order)
    ):
        return WaitReason.QUEUE_RATE_LIMITED
    return WaitReason.RATE_LIMITED if state.settings.rate_limit else None


def search_units(state: State) -> int:
    """What a round gives a search's first try. Its second can take seconds."""
    return state.fleet.search_budget().left


def group_reason(
    state: State, queue: QueueState, group: Group, units: int | None
) -> WaitReason | None:
    """Of a group's first, planned afresh. With `units`, a search gets only those."""
    state.effort.units += _RULES_UNITS
    request = Request(state, queue, group.first, group.shape)
    return planned_reason(state, plan(request, state.rules, units))


def group_reasons(state: State, queue: QueueState) -> list[tuple[Group, WaitReason | None, int]]:
    """The groups in the order of the line, each with a reason and how many it holds for."""
    groups = queue.line.in_order
    if not groups:
        return []
    if reason := standing_reason(state, groups[0].first):
        return [(group, reason, group.size) for group in groups]
    if not queue.strict:
        reasons = _reasons(state, queue, groups)
        return [(group, why, group.size) for group, why in zip(groups, reasons, strict=True)]
    head, behind = groups[0], WaitReason.BEHIND_HEAD
    found = [(head, _reasons(state, queue, [head])[0], 1), (head, behind, head.size - 1)]
    return [each for each in found if each[2]] + [(each, behind, each.size) for each in groups[1:]]


def _reasons(state: State, queue: QueueState, groups: list[Group]) -> list[WaitReason | None]:
    """The reason of each group's last refusal, unless a rate limit may be hiding a plan."""
    is_limited = state.termination is Termination.RATE_LIMITED or queue.spec.rate_limit
    effort, decides = state.effort, state.activity.rounds > 0
    last_unit, reasons, reason = effort.units + _QUEUE_UNITS, [], None
    for group in groups:
        if group.reason is not None and not is_limited:
            reason = group.reason
        elif decides and effort.units > last_unit:
            reason = group.reason or reason  # It has yet to be looked at, behind one that waits.
        else:
            reason = group_reason(state, queue, group, _GROUP_UNITS if decides else None)
            if decides and reason is WaitReason.SEARCH_CUT_SHORT:
                reason = group.reason
        reasons.append(reason)
    return reasons
