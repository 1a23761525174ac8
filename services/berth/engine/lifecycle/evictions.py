"""The first phase of an eviction, and the timers that start or end one."""

from berth.engine.fleet.node import Node
from berth.engine.lifecycle import announce, broken_nodes
from berth.engine.lifecycle import transitions as lifecycle
from berth.engine.lifecycle.deadlines import lease_deadline, runtime_deadline
from berth.engine.lifecycle.state import State
from berth.engine.lifecycle.table import (
    ADMITTED,
    ARRAY,
    BACKOFF,
    CLAIMING,
    EVICTING,
    FINISHED,
    WAITING,
    Cause,
    move,
)
from berth.engine.workloads.workload import Workload
from berth.model.decisions import EvictionReason, Outcome
from berth.model.explanation import Eviction
from berth.model.state import Cancellation
from berth.model.timetext import format_duration

_WITHDRAWN = Cancellation()
_OUTCOMES = {
    EvictionReason.CANCELLED: Outcome.CANCELLED,
    EvictionReason.RUNTIME_EXCEEDED: Outcome.FAILED,
    EvictionReason.GANG_FAILED: Outcome.FAILED,
}
_PREEMPTIONS = {
    EvictionReason.IN_QUEUE_PREEMPTION: "{by} (priority {priority}) in its queue needed the room",
    EvictionReason.COHORT_RECLAMATION: "queue {queue} took back its quota for {by}",
    EvictionReason.FAIR_SHARING: "queue {queue} had a lower share, and needed the room for {by}",
    EvictionReason.RECLAIM_WHILE_BORROWING: (
        "{by} (priority {priority}) in queue {queue} needed the room that it had borrowed"
    ),
}


def evict(
    state: State, workload: Workload, reason: EvictionReason, message: str, by: str | None = None
) -> None:
    """Ask an admitted attempt to stop. It keeps its room until it has, or until the deadline."""
    run = workload.current
    run.eviction = Eviction(
        time=state.now, attempt=workload.attempt, reason=reason, message=message, by=by
    )
    run.deadline = state.now + workload.terms.grace
    run.outcome = _OUTCOMES.get(reason)
    run.may_retry |= workload.spec.retry_on_timeout and reason is EvictionReason.RUNTIME_EXCEEDED
    announce.evicted(state, workload, run.eviction, run.deadline)
    if workload.terms.grace:
        move(state, workload, Cause.EVICT)
    else:
        lifecycle.release(state, workload, forced=True)


def cancel(state: State, workload: Workload, why: Cancellation = _WITHDRAWN) -> None:
    if workload.phase.holds_resources:
        run = workload.current
        run.cancelled_by = run.cancelled_by or why.user
        if why.reason:
            run.reason = why.reason.value
    if workload.phase is ADMITTED:
        withdrawn = f"it was withdrawn by {why.user}" if why.user else "it was withdrawn"
        evict(state, workload, EvictionReason.CANCELLED, why.message or withdrawn)
    elif workload.phase is EVICTING:
        workload.current.outcome, workload.current.may_retry = Outcome.CANCELLED, False
        state.unsaved.workloads[workload] = None
    elif workload.phase is ARRAY:
        lifecycle.cancel_array(state, state.workloads.arrays[workload.id], why)
    elif workload.phase is not FINISHED:
        lifecycle.withdraw_claim(state, workload)
        lifecycle.finish(state, workload, Cause.CANCEL, Outcome.CANCELLED, cancellation=why)


def preempt(state: State, victim: Workload, reason: EvictionReason, preemptor: Workload) -> None:
    if victim.phase is CLAIMING:
        lifecycle.withdraw_claim(state, victim)  # It never started, so nobody need be told.
        return
    message = _PREEMPTIONS[reason].format(
        by=preemptor.id, priority=preemptor.priority, queue=preemptor.queue_name
    )
    state.activity.tally.preemptions[preemptor.queue_name, reason] += 1
    evict(state, victim, reason, message, preemptor.id)


def admitted_on(state: State, node: Node) -> list[Workload]:
    live = state.workloads.live
    return [live[work.id] for work in node.residents if work.phase is ADMITTED]


def evictable(state: State, node: Node) -> list[Workload]:
    """The work that still has pods on the node, oldest first. Pods that have ended are no loss."""
    found = [w for w in admitted_on(state, node) if node.name not in (w.current.reported or ())]
    return sorted(found, key=lambda workload: workload.current.order)


def evict_all(state: State, node: Node, reason: EvictionReason, message: str) -> None:
    for workload in evictable(state, node):
        evict(state, workload, reason, message)


def on_timer(state: State, workload: Workload) -> None:
    if workload.phase is BACKOFF:
        move(state, workload, Cause.REQUEUE)
    elif workload.phase is WAITING:
        move(state, workload, Cause.REVIEW)
    elif workload.phase is EVICTING:
        lifecycle.release(state, workload, forced=True)
    elif (deadline := runtime_deadline(state, workload)) is not None and deadline <= state.now:
        limit = format_duration(workload.runtime_limit or 0)
        evict(state, workload, EvictionReason.RUNTIME_EXCEEDED, f"it ran past its limit of {limit}")
    elif (deadline := lease_deadline(state, workload)) is not None and deadline <= state.now:
        message = f"it sent no workload.started for {format_duration(workload.current.lease or 0)}"
        evict(state, workload, EvictionReason.LEASE_EXPIRED, message)
    else:
        timeout = format_duration(state.settings.start_timeout_seconds * 1000)
        message = f"it was not reported as started within {timeout}"
        workload.current.backs_off = True
        broken_nodes.note_failure(state, workload, list(workload.nodes()), is_blamed=True)
        evict(state, workload, EvictionReason.START_TIMEOUT, message)
