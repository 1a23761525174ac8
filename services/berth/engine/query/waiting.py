"""Explains a wait: plans the workload as a round would, and words what stopped the planner."""

from berth.engine.admission.planner import Planner
from berth.engine.admission.preemption import Trial
from berth.engine.backfill.holds import first_that_could_fit, hold_begins
from berth.engine.lifecycle.state import State
from berth.engine.query.node_findings import node_finding
from berth.engine.query.quota_findings import quota_findings
from berth.engine.query.reasons import planned_reason, review_holds, standing_reason
from berth.engine.query.status import line_order
from berth.engine.query.wording import word
from berth.engine.workloads.workload import Workload
from berth.model.explanation import Explanation
from berth.model.state import Phase
from berth.model.status import WaitReason

_MAX_NAMED = 20


def explain_waiting(state: State, workload: Workload, explanation: Explanation) -> None:
    queue, order = workload.queue, line_order(workload)
    review_holds(state, queue)
    explanation.waiting_since = workload.since
    explanation.position = 1 + sum(line_order(other) < order for other in queue.pending)
    explanation.line_length = len(queue.pending)

    reason = standing_reason(state, workload)
    if workload.phase is Phase.CLAIMING:
        leaving = dict.fromkeys(other.id for other in queue.scope.leaving)
        victims = [name for name in workload.current.victims if name in leaving]
        explanation.waits_for = (victims or list(leaving))[:_MAX_NAMED]
        explanation.latest_start = _when_all_have_left(workload)
    elif workload.group is not None:
        planned = _add_evidence(
            state, workload, Planner(state, workload, workload.group.shape), explanation
        )
        head = queue.line.in_order[0].first
        if reason is None and queue.strict and head is not workload:
            reason, explanation.waits_for = WaitReason.BEHIND_HEAD, [head.id]
        reason = reason or planned
        _add_hold(state, workload, explanation)
    explanation.reason = reason
    word(workload, explanation)


def _add_evidence(
    state: State, workload: Workload, planner: Planner, explanation: Explanation
) -> WaitReason | None:
    plan = planner.plan()
    reason = planned_reason(state, planner, plan)
    explanation.quota = list(quota_findings(planner))
    if plan is None:
        explanation.node_findings = [node_finding(state, planner, m, {}) for m in planner.misfits]
        if planner.guard and planner.guard.holder:
            explanation.waits_for = [planner.guard.holder.id]
        elif not planner.shape.hopeless:
            _add_preemption(state, planner, explanation)
    return reason


def _add_preemption(state: State, planner: Planner, explanation: Explanation) -> None:
    """Say what it could have preempted, and which policy would let it."""
    workload, queue = planner.workload, planner.workload.queue
    slots = [slot.account for slot in planner.flavors.graded]
    short = [s.account for s in planner.flavors.graded if not s.account.fits(s.amount)] or slots
    trial = Trial(workload, {}, short, state.now)
    allowed = sum(1 for other in [queue, *trial.rivals()] for _ in trial.candidates(other))
    lower = sum(
        other.queue is queue and other.priority < workload.priority and other.preemptible
        for other in state.workloads.values()
        if other.phase is Phase.ADMITTED
    )
    borrowers = {q.name for a in short for q in a.root.borrowers if q is not queue and q.active}
    is_owed = any(
        s.amount <= s.account.unused() for s in planner.flavors.graded if s.account in short
    )

    policy, notes = queue.spec.preemption, []
    if planner.is_barred:
        notes.append("it preempted others and then lost its place, so it waits for a change first")
    elif allowed:
        notes.append(f"it may preempt {_workloads(allowed)}, but that would not make enough room")
    if lower and policy.within_queue == "Never":
        notes.append(
            f"{_workloads(lower)} in {queue.name} with lower priority, but withinQueue is Never"
        )
        explanation.remedies.append(f"Set preemption.withinQueue: LowerPriority on {queue.name}.")
    if borrowers and is_owed and policy.reclaim_within_cohort != "Any":
        notes.append(
            f"its quota is borrowed by {', '.join(sorted(borrowers)[:_MAX_NAMED])}, "
            f"but reclaimWithinCohort is {policy.reclaim_within_cohort}"
        )
        explanation.remedies.append(f"Set preemption.reclaimWithinCohort: Any on {queue.name}.")
    explanation.preemption = "; ".join(notes) or "nothing is running that it may preempt"


def _add_hold(state: State, workload: Workload, explanation: Explanation) -> None:
    queue = workload.queue
    hold = queue.hold or (first_that_could_fit(state, queue) if queue.active else None)
    if hold is None or hold.workload is not workload:
        return
    explanation.reserved_from = hold_begins(state, workload)
    if queue.hold and (start := queue.hold.reservation(state).start) is not None:
        explanation.latest_start = max(start, _when_all_have_left(workload) or start)


def _when_all_have_left(workload: Workload) -> int | None:
    return max(
        (other.current.deadline or 0 for other in workload.queue.scope.leaving), default=None
    )


def _workloads(count: int) -> str:
    return f"{count} running workload{'s' * (count != 1)}"
