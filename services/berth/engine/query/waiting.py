"""Explains a wait: what stops the workload, what it could preempt, and when room is held for it."""

from collections.abc import Iterable

from berth.engine.admission.flavors import Graded
from berth.engine.admission.planner import Refusal
from berth.engine.admission.preemption import VictimSearch
from berth.engine.admission.request import Request
from berth.engine.backfill.forecast import PRESENT
from berth.engine.backfill.holders import holders
from berth.engine.backfill.holds import SOFT
from berth.engine.lifecycle.state import State
from berth.engine.query.ahead import place_of
from berth.engine.query.alternatives import Alternatives
from berth.engine.query.evidence import gather
from berth.engine.query.index import Index
from berth.engine.query.likely_start import likely_start
from berth.engine.query.node_findings import node_finding
from berth.engine.query.quota_findings import quota_findings
from berth.engine.query.reasons import planned_reason, search_units, standing_reason
from berth.engine.query.shares import standing
from berth.engine.query.wording import word
from berth.engine.query.workload_status import stand_in
from berth.engine.support.budget import NO_LIMIT
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.user_line import UserLine
from berth.engine.workloads.workload import Workload
from berth.model.explanation import Explanation
from berth.model.state import Phase
from berth.model.status import WaitReason
from berth.model.text import counted

_MAX_NAMED = 20
_TOO_LARGE = WaitReason.EXCEEDS_MAX_QUOTA, WaitReason.USER_LIMIT, WaitReason.OVER_BUDGET
_LACKS_ROOM = (
    *(WaitReason.INSUFFICIENT_QUOTA, WaitReason.NO_NODE_FITS, WaitReason.NO_UNIFORM_DOMAIN),
    *(WaitReason.RESERVED_FOR_OTHER, WaitReason.BEHIND_HEAD),
)


def explain_waiting(
    state: State, workload: Workload, explanation: Explanation, index: Index | None
) -> None:
    queue = state.queue_of(workload)
    explanation.waiting_since = workload.since
    place = place_of(queue, workload, stand_in(state, workload), index)
    explanation.position, explanation.line_length = place.position, place.line_length
    explanation.ahead = place.by_user()

    workload, subject = stand_in(state, workload), workload
    group, shape = workload.group, queue.shape_of(workload)
    request, reason = Request(state, queue, workload, shape), standing_reason(state, workload)
    if workload.phase is Phase.CLAIMING:
        leaving = dict.fromkeys(other.id for other in queue.scope.leaving)
        victims = [name for name in workload.current.victims if name in leaving]
        explanation.waits_for = (victims or list(leaving))[:_MAX_NAMED]
        explanation.latest_start = _when_all_have_left(queue)
    elif group is not None:
        planned = _add_evidence(state, request, explanation, index)
        head = queue.line.in_order[0].first
        if reason is None and queue.strict and head is not workload:
            reason, explanation.waits_for = WaitReason.BEHIND_HEAD, [head.id]
        reason = reason or planned
        if reason is WaitReason.BEHIND_HEAD and isinstance(queue.line, UserLine):
            explanation.waits_for = [(queue.line.head() or group).first.id]
        explanation.standing = list(standing(queue, workload, explanation.time))
        _add_hold(state, queue, subject, explanation)
        if reason in _LACKS_ROOM:
            explanation.likely_start = explanation.latest_start or likely_start(request, place)
        if reason in _LACKS_ROOM or reason in _TOO_LARGE:
            explanation.remedies += Alternatives(request, state.rules).remedies()
    explanation.reason = reason
    word(request, state.all_rules, explanation)


def _add_evidence(
    state: State, request: Request, explanation: Explanation, index: Index | None
) -> WaitReason | None:
    answer, graded, unplaced = gather(request, state.rules, search_units(state) if index else None)
    explanation.quota = list(quota_findings(request, graded))
    explanation.node_findings = [node_finding(request, each) for each in unplaced]
    if isinstance(answer, Refusal):
        if answer.blocked.waits_for is not None:
            explanation.waits_for = [answer.blocked.waits_for.id]
        elif (
            not request.shape.hopeless and answer.blocked.reason is not WaitReason.SEARCH_CUT_SHORT
        ):
            others = index.holding(request.queue.name) if index else state.workloads.live.values()
            _add_preemption(state, request, graded, others, explanation)
    return planned_reason(state, request, answer)


def _add_preemption(
    state: State,
    request: Request,
    graded: list[Graded],
    others: Iterable[Workload],
    explanation: Explanation,
) -> None:
    """Say what it could have preempted, and which policy would let it.

    `others` include all that its queue runs.
    """
    workload, queue = request.workload, request.queue
    slots = [slot.account for slot in graded]
    short = [slot.account for slot in graded if not slot.account.fits(slot.amount)] or slots
    search = VictimSearch(request, {}, short, state.fleet.search_budget(NO_LIMIT))
    allowed = sum(1 for other in [queue, *search.rivals()] for _ in search.candidates(other))
    lower = sum(
        other.queue_name == queue.name
        and other.priority < workload.priority
        and other.terms.preemptible
        for other in others
        if other.phase is Phase.ADMITTED
    )
    over = [other for account in short for other in queue.scope.borrowers.get(account.root, ())]
    borrowers = {other.name for other in over if other is not queue and other.active}
    is_owed = any(s.amount <= s.account.unused() for s in graded if s.account in short)

    policy, notes = queue.spec.preemption, []
    if not request.may_preempt():
        notes.append("it preempted others and then lost its place, so it waits for a change first")
    elif allowed:
        notes.append(f"it may preempt {_running(allowed)}, but that would not make enough room")
    if lower and policy.within_queue == "Never":
        notes.append(
            f"{_running(lower)} in {queue.name} with lower priority, but withinQueue is Never"
        )
        explanation.operator_remedies.append(
            f"Set preemption.withinQueue: LowerPriority on {queue.name}."
        )
    if borrowers and is_owed and policy.reclaim_within_cohort != "Any":
        notes.append(
            f"its quota is borrowed by {', '.join(sorted(borrowers)[:_MAX_NAMED])}, "
            f"but reclaimWithinCohort is {policy.reclaim_within_cohort}"
        )
        explanation.operator_remedies.append(
            f"Set preemption.reclaimWithinCohort: Any on {queue.name}."
        )
    explanation.preemption = "; ".join(notes) or "nothing is running that it may preempt"


def _add_hold(
    state: State, queue: QueueState, workload: Workload, explanation: Explanation
) -> None:
    holds = state.holds
    firm = (each for each in holds.of.get(queue, ()) if each.place != SOFT)
    hold = next((each for each in firm if each.workload is workload), None)
    due = holders(state.fleet, queue, state.now) if queue.active and not hold else ()
    if hold or any(each.group.first is workload for each in due):
        after = queue.hold_after
        explanation.reserved_from = None if after is None else workload.since + after
        if hold and (start := holds.reservation(hold).start) is not None:
            start = state.now if start == PRESENT else start
            explanation.latest_start = max(start, _when_all_have_left(queue) or start)


def _when_all_have_left(queue: QueueState) -> int | None:
    return max((other.current.deadline or 0 for other in queue.scope.leaving), default=None)


def _running(count: int) -> str:
    return counted(count, "running workload")
