"""Explains any workload: one that waits, runs, is being evicted, or has lately finished."""

from collections.abc import Iterator
from itertools import chain

from msgspec.structs import replace

from berth.engine.lifecycle.announce import borrowed_by
from berth.engine.lifecycle.state import State
from berth.engine.query.index import Index
from berth.engine.query.ineligible import explain_ineligible, look_up, root_cause
from berth.engine.query.reasons import ineligibility
from berth.engine.query.waiting import explain_waiting
from berth.engine.query.workload_status import state_of
from berth.engine.support.budget import NO_LIMIT
from berth.engine.workloads.array import OUTCOMES, STARTED, Array
from berth.engine.workloads.workload import Workload
from berth.model.decisions import EvictionReason, Outcome
from berth.model.events import Submission
from berth.model.explanation import Eviction, Explanation, HistoryEntry, Want
from berth.model.state import Ending, PastAttempt, Phase
from berth.model.status import WaitReason
from berth.model.text import counted
from berth.model.timetext import format_duration

_ENDINGS = {
    Outcome.SUCCEEDED: "succeeded",
    Outcome.FAILED: "failed",
    Outcome.CANCELLED: "was cancelled",
    Outcome.EVICTED: "ended with no requeues left",
}
_MAX_NAMED_NODES = 4
_MAX_ANCESTORS = 3000
_TIMES = (
    "time",
    "submitted_time",
    "waiting_since",
    "reserved_from",
    "latest_start",
    "likely_start",
    "not_before_time",
)
_OF_A_WAIT = (
    *(
        "reason",
        "position",
        "line_length",
        "ahead",
        "standing",
        "likely_start",
        "quota",
        "node_findings",
    ),
    *("waits_for", "remedies", "operator_remedies"),
)


def explain(
    state: State, workload_id: str, now: int, index: Index | None = None
) -> Explanation | None:
    """With `index` it walks no line, and it bounds its searches for room and for a root cause."""
    found = _find(state, workload_id, max(now - state.counters.clock_offset, state.now), index)
    return _on_clock(state, found) if found else None


def _find(state: State, workload_id: str, now: int, index: Index | None) -> Explanation | None:
    if workload := look_up(state, workload_id):
        found = _live(state, workload, now, index)
        if found.reason is WaitReason.AWAITING_DEPENDENCY:
            _add_root_cause(state, workload, found, index)
        return found
    if ending := state.workloads.endings.get(workload_id):
        return _ended(ending, now)
    submissions = state.early_submissions()
    return next((_before_config(spec, now) for spec in submissions if spec.id == workload_id), None)


def _on_clock(state: State, found: Explanation) -> Explanation:
    for name in _TIMES:
        if (time := getattr(found, name)) is not None:
            setattr(found, name, state.on_clock(time))
    for entry in found.history:
        entry.time = state.on_clock(entry.time)
    if eviction := found.last_eviction:
        found.last_eviction = replace(eviction, time=state.on_clock(eviction.time))
    return found


def _live(state: State, workload: Workload, now: int, index: Index | None) -> Explanation:
    history = [HistoryEntry(time=workload.submitted, message="queued")]
    for past in workload.past:
        history += _attempt_history(past.attempt, past.admitted, past.started, past.eviction)
        requeue = "failed, and requeued for a retry" if past.failed else "requeued"
        history.append(HistoryEntry(time=past.released, message=requeue))
    explanation = Explanation(
        id=workload.id,
        queue=workload.queue_name,
        class_=workload.spec.class_,
        state=state_of(workload),
        summary="",
        reason=None,
        time=now,
        priority=workload.priority,
        attempt=workload.attempt,
        submitted_time=workload.submitted,
        wants=_wants(workload.spec),
        last_eviction=_last_eviction(workload.past),
        usage=workload.past[-1].usage if workload.past else None,
        history=history,
    )
    if workload.phase.holds_resources:
        _explain_run(state, workload, explanation)
    elif workload.phase is Phase.ARRAY:
        _explain_array(state, state.workloads.arrays[workload.id], explanation, index)
    elif workload.phase is Phase.INELIGIBLE and ineligibility(state, workload):
        answer = explain_ineligible(state, workload, explanation)
        explanation.summary = f"{workload.id} is waiting: {answer}."
    else:
        explain_waiting(state, workload, explanation, index)
    return explanation


def _add_root_cause(
    state: State, workload: Workload, explanation: Explanation, index: Index | None
) -> None:
    if workload.phase is Phase.ARRAY and not workload.own_obstacle():
        workload = _next_task(state, state.workloads.arrays[workload.id]) or workload
    explanation.root_cause = cause_id = root_cause(
        state, workload, _MAX_ANCESTORS if index else NO_LIMIT
    )
    if cause_id is not None and (cause := look_up(state, cause_id)):
        found = _live(state, cause, explanation.time, index)
        explanation.summary += f" {found.summary}"
        explanation.remedies += [f"For {cause_id}: {remedy}" for remedy in found.remedies]
        explanation.operator_remedies += [f"For {cause_id}: {r}" for r in found.operator_remedies]


def _explain_array(
    state: State, array: Array, explanation: Explanation, index: Index | None
) -> None:
    """Its counts, and then what holds back all of it, or else its next task."""
    head, counts = array.head, array.counts()
    explanation.counts, explanation.state = counts, "running" if counts.running else "waiting"
    explanation.summary = f"{head.id} has {counted(counts.tasks, 'task')}: {counts}."
    if not counts.waiting:
        return
    if array.obstacle():
        answer = explain_ineligible(state, head, explanation)
        explanation.summary += f" Its tasks wait: {answer}."
    elif task := _next_task(state, array):
        found = _live(state, task, explanation.time, index)
        explanation.summary += f" {found.summary}"
        for name in _OF_A_WAIT:
            setattr(explanation, name, getattr(found, name))


def _next_task(state: State, array: Array) -> Workload | None:
    unfinished = (p for p, byte in enumerate(array.states) if byte & ~STARTED not in OUTCOMES)
    tasks = (look_up(state, array.id_at(position)) for position in unfinished)
    waiting = (task for task in tasks if task and not task.phase.holds_resources)
    return next(chain(array.in_line, waiting), None)


def _explain_run(state: State, workload: Workload, explanation: Explanation) -> None:
    run, now = workload.current, explanation.time
    explanation.nodes = workload.nodes()
    explanation.history += _attempt_history(workload.attempt, run.time, run.started, run.eviction)
    if run.eviction is not None:
        explanation.reason, explanation.last_eviction = run.eviction.reason, run.eviction
        explanation.cancelled_by = run.cancelled_by
        left = format_duration((run.deadline or now) - now)
        explanation.summary = (
            f"{workload.id} is being evicted: {run.eviction.message}. It has {left} left to stop."
        )
        if run.cancelled_by and run.eviction.reason is not EvictionReason.CANCELLED:
            explanation.summary += f" It was also cancelled by {run.cancelled_by}."
        return
    names = list(explanation.nodes)
    where = (
        f" on {len(names)} nodes" if len(names) > _MAX_NAMED_NODES else f" on {', '.join(names)}"
    )
    doing = "is admitted, but not reported as started" if run.started is None else "is running"
    borrowed = ", ".join(map(str, borrowed_by(state.queue_of(workload), workload).values()))
    explanation.summary = (
        f"{workload.id} {doing}: attempt {workload.attempt} was admitted "
        f"{format_duration(now - run.time)} ago{where if names else ''}"
        f"{f', and its queue borrows {borrowed} of what it holds' if borrowed else ''}."
    )


def _ended(ending: Ending, now: int) -> Explanation:
    history = [HistoryEntry(time=ending.submitted, message="queued")]
    for past in ending.past:
        history += _attempt_history(past.attempt, past.admitted, past.started, past.eviction)
        if past is not ending.past[-1] or past.released < ending.time:
            history.append(HistoryEntry(time=past.released, message="requeued"))
    history.append(HistoryEntry(time=ending.time, message=f"finished, {ending.outcome}"))
    last = ending.past[-1] if ending.past else None
    cause = last.eviction if last and last.released == ending.time else None
    if ending.outcome is Outcome.SUCCEEDED:
        cause = None
    user = ending.cancellation.user if ending.cancellation else None
    why = ending.cancellation if user is None else None
    summary = f"{ending.id} {_ENDINGS[ending.outcome]} {format_duration(now - ending.time)} ago"
    if user:
        was_said = ending.outcome is Outcome.CANCELLED
        summary += f" by {user}" if was_said else f", and {user} cancelled what was left"
    if ending.counts:
        summary += f": {ending.counts}" + (f", as {why.message}" if why else "")
    elif why:
        summary += f": {why.message}"
    if ending.exit_code:
        summary += f", with exit code {ending.exit_code}"
    if ending.message:
        summary += f": {ending.message.rstrip('.')}"
    elif cause and ending.outcome is not Outcome.CANCELLED:
        summary += f": {cause.message}"
    return Explanation(
        id=ending.id,
        queue=ending.queue,
        class_=ending.class_,
        state="finished",
        summary=f"{summary}.",
        reason=why.reason if why else cause.reason if cause else None,
        time=now,
        priority=ending.priority,
        attempt=last.attempt if last else 0,
        submitted_time=ending.submitted,
        last_eviction=_last_eviction(ending.past),
        outcome=ending.outcome,
        cancelled_by=user,
        usage=last.usage if last else None,
        counts=ending.counts,
        root_cause=why.by if why else None,
        history=history,
    )


def _before_config(spec: Submission, now: int) -> Explanation:
    remedies = [f"Apply a config that has the queue {spec.queue}, with `berth apply FILE`."]
    return Explanation(
        id=spec.id,
        queue=spec.queue,
        class_=spec.class_,
        state="waiting",
        summary=f"{spec.id} is waiting: the pool has no config yet.",
        reason=WaitReason.NO_CONFIG,
        time=now,
        priority=spec.priority or 0,
        attempt=0,
        submitted_time=spec.time or 0,
        waiting_since=spec.time,
        wants=_wants(spec),
        remedies=remedies,
        operator_remedies=remedies,
    )


def _wants(spec: Submission) -> list[Want]:
    return [
        Want(pod_set=pods.name, count=pods.count, min_count=pods.min_count, requests=pods.requests)
        for pods in spec.all_pod_sets()
    ]


def _last_eviction(attempts: tuple[PastAttempt, ...]) -> Eviction | None:
    return next((past.eviction for past in reversed(attempts) if past.eviction), None)


def _attempt_history(
    attempt: int, admitted: int, started: int | None, eviction: Eviction | None
) -> Iterator[HistoryEntry]:
    yield HistoryEntry(time=admitted, message=f"admitted, attempt {attempt}")
    if started is not None:
        yield HistoryEntry(time=started, message="started")
    if eviction is not None:
        message = f"evicted, {eviction.reason}: {eviction.message}"
        yield HistoryEntry(time=eviction.time, message=message)
