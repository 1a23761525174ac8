"""Why waiting work waits. The rules and the search that decide give the answer."""

from itertools import groupby
from operator import attrgetter

from berth.engine.admission.planner import Refusal, plan
from berth.engine.admission.request import Request
from berth.engine.admission.rules.allowances import Allowances
from berth.engine.admission.search import Plan
from berth.engine.lifecycle.state import State
from berth.engine.scheduling.order import tokens_ready_at
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.user_line import UserLine
from berth.engine.workloads.workload import Group, Workload
from berth.model.rounds import Termination
from berth.model.state import Phase
from berth.model.status import WaitReason

# What an engine that has decisions to take may spend on one queue's groups, and on one of them.
_QUEUE_UNITS, _GROUP_UNITS = 400, 200
_RULES_UNITS = 10

# Groups that stand one behind the other, their reason, and how many workloads it holds for.
SameReason = tuple[list[Group], WaitReason | None, int]

_reason_of, _size_of = attrgetter("reason"), attrgetter("size")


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


def planned_reason(state: State, request: Request, answer: Plan | Refusal) -> WaitReason | None:
    """None means that nothing stops it, and the next round will admit it."""
    reason = answer.blocked.reason if isinstance(answer, Refusal) else None
    queue, group = request.queue, request.workload.group
    line = queue.line
    head = line.head() if isinstance(line, UserLine) and line.is_strict else None
    if head is not None and head.first is not request.workload and reason not in Allowances.reasons:
        return WaitReason.BEHIND_HEAD
    if isinstance(answer, Refusal):
        return reason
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
    return planned_reason(state, request, plan(request, state.rules, units))


def group_reasons(state: State, queue: QueueState) -> list[tuple[Group, WaitReason | None, int]]:
    """The groups in the order of the line, each with a reason and how many it holds for."""
    return [
        (group, reason, size if len(groups) == 1 else group.size)
        for groups, reason, size in stretches(state, queue)
        for group in groups
    ]


def stretches(state: State, queue: QueueState) -> list[SameReason]:
    """The same, with neighbours of one reason together, as a line can have 200,000 groups."""
    groups = queue.line.in_order
    if not groups:
        return []
    in_line = len(queue.pending) - len(queue.aside)
    if reason := standing_reason(state, groups[0].first):
        return [(groups, reason, in_line)]
    if not queue.strict:
        return _stretches(state, queue, groups)
    head, behind = groups[:1], WaitReason.BEHIND_HEAD
    ((_, reason, size),) = _stretches(state, queue, head)
    found = [(head, reason, 1), (head, behind, size - 1), (groups[1:], behind, in_line - size)]
    return [each for each in found if each[2]]


def _stretches(state: State, queue: QueueState, groups: list[Group]) -> list[SameReason]:
    """The reason of each group's last refusal, unless a rate limit may be hiding a plan."""
    is_limited = state.termination is Termination.RATE_LIMITED or queue.spec.rate_limit
    effort, decides = state.effort, state.activity.rounds > 0
    last_unit, found, reason = effort.units + _QUEUE_UNITS, [], None
    for known, neighbours in groupby(groups, _reason_of):
        for group in neighbours:
            if (known is not None and not is_limited) or (decides and effort.units > last_unit):
                # One that has yet to be looked at is behind one that waits.
                reason, rest = known or reason, [group, *neighbours]  # noqa: B031
                found.append((rest, reason, sum(map(_size_of, rest))))
                break
            reason = group_reason(state, queue, group, _GROUP_UNITS if decides else None)
            if decides and reason is WaitReason.SEARCH_CUT_SHORT:
                reason = known
            found.append(([group], reason, group.size))
    return found
