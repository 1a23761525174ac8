"""How an attempt begins and ends, and what becomes of its workload."""

from msgspec.structs import replace

from berth.engine.lifecycle import announce
from berth.engine.lifecycle.dependencies import has_run, note_task, stop_awaiting, tell_dependents
from berth.engine.lifecycle.state import State
from berth.engine.lifecycle.table import CLAIMING, NEW, Cause, move
from berth.engine.workloads.array import CANCELLED, FAILED, STARTED, SUCCEEDED, Array
from berth.engine.workloads.workload import Workload
from berth.model.decisions import CancelReason, Outcome
from berth.model.events import NODE_FAULT
from berth.model.indexes import write_ranges
from berth.model.limits import to_millis
from berth.model.state import Cancellation, Ending, FollowUp, Job, PastAttempt, Run

_ADMIT, _FINISH, _REQUEUE, _FAILED = Cause.ADMIT, Cause.FINISH, Cause.REQUEUE, Outcome.FAILED
_TASK_STATES = {Outcome.SUCCEEDED: SUCCEEDED, Outcome.CANCELLED: CANCELLED}
_KEPT_ATTEMPTS = 5
_LETTERS_AN_INDEX = 20
_REMEMBERED_MESSAGE_LENGTH = 200
_FIRST_BACKOFF = 1000
_MAX_BACKOFF = 300_000


def withdraw_claim(state: State, workload: Workload) -> None:
    if workload.phase is CLAIMING:
        move(state, workload, Cause.WITHDRAW_CLAIM)


def reprioritize(state: State, workload: Workload, priority: int) -> None:
    withdraw_claim(state, workload)
    move(state, workload, Cause.REPRIORITIZE, priority=priority)
    state.advance_epoch()
    if array := state.workloads.arrays.get(workload.id):
        array.facts.has_new_priority = True
        sweep_again(state, array)


def admit(state: State, workload: Workload) -> None:
    """Start the run that a workload has claimed, was adopted with, or has just been given."""
    run, adopted = workload.current, workload.phase is NEW
    if workload.phase is CLAIMING:
        run = replace(run, time=state.now, order=state.next_order(), victims=())
    workload.attempt += 1
    run.seq = state.counters.seq + 1
    if (lease := state.tree.queues[workload.queue_name].spec.lease_seconds) and not workload.loads:
        run.lease = to_millis(lease)
    move(state, workload, Cause.ADOPT if adopted else _ADMIT, run)
    announce.admitted(state, workload, run, adopted)
    if workload.waits is not None and not workload.waits.gates:
        workload.waits = None


def release(state: State, workload: Workload, forced: bool = False) -> None:
    """Free an attempt's room, then requeue the workload or end it."""
    run, loads = workload.current, workload.loads
    failed = run.outcome is _FAILED
    attempt = PastAttempt(
        workload.attempt,
        run.time,
        run.started,
        state.now,
        run.eviction,
        failed,
        run.usage,
        run.failed_on,
    )
    workload.past = (*workload.past[1 - _KEPT_ATTEMPTS :], attempt)
    if run.eviction is not None:
        state.activity.note_release(state.now - run.eviction.time)

    if (outcome := _settle_fate(workload, run)) is not None:
        finish(state, workload, _FINISH, outcome, forced)
    else:
        announce.requeued(state, workload, forced)
        workload.since = state.now
        if run.backs_off:
            earlier = workload.retries if run.may_retry else workload.requeues
            doublings = min(max(0, earlier - 1), _MAX_BACKOFF.bit_length())
            workload.backoff_until = state.now + min(_FIRST_BACKOFF << doublings, _MAX_BACKOFF)
        move(state, workload, Cause.BACK_OFF if run.backs_off else _REQUEUE)
    for node, _ in loads:
        if not node.seen:
            state.drop_if_unused(node)


def finish(
    state: State,
    workload: Workload,
    cause: Cause,
    outcome: Outcome,
    forced: bool = False,
    cancellation: Cancellation | None = None,
) -> None:
    """End a workload, and remember its id."""
    run = workload.run
    move(state, workload, cause)
    if run is not None and run.cancelled_by and outcome is Outcome.CANCELLED:
        cancellation = Cancellation(user=run.cancelled_by)
    announce.finished(state, workload, outcome, forced, cancellation)
    ending = _ending(state, workload, outcome, cancellation)
    if run is not None and outcome is _FAILED:
        ending.exit_code = run.exit_code
        ending.message = run.message and run.message[:_REMEMBERED_MESSAGE_LENGTH]
    _retire(state, workload, ending)
    if workload.spec.array is not None:
        _count_task(state, state.workloads.arrays[workload.spec.id], workload, ending)


def cancel_array(state: State, array: Array, cancellation: Cancellation) -> None:
    """No task starts from now on, and a sweep cancels them one by one."""
    if array.facts.cancellation is None:
        stop_awaiting(state, array.head)
        array.facts.cancellation = cancellation
        for task in list(array.claiming):
            withdraw_claim(state, task)
        sweep_again(state, array)
        move(state, array.head, Cause.REVIEW)


def sweep_again(state: State, array: Array) -> None:
    if array.facts.swept == len(array.states):
        state.leave_for_later(FollowUp(Job.SWEEP_ARRAY, array.head.id, array.head.arrival + 1))
    array.facts.swept = 0


def _count_task(state: State, array: Array, task: Workload, ending: Ending) -> None:
    position, head = array.position_of(task), array.head
    started = STARTED if has_run(ending) else array.states[position] & STARTED
    note_task(state, array, task, _TASK_STATES.get(ending.outcome, FAILED) + started)
    if array.is_over():
        _finish_array(state, array)
        return
    tell_dependents(state, head.id)
    if (most := array.spec.max_failures) is not None and array.count(FAILED) > most:
        message = f"{head.id} had more failures than its maxFailures of {most}"
        cancel_array(state, array, Cancellation(CancelReason.TOO_MANY_FAILURES, message))


def _finish_array(state: State, array: Array) -> None:
    head, counts, cancellation = array.head, array.counts(), array.facts.cancellation
    outcome = _FAILED if counts.failed else Outcome.CANCELLED
    if counts.succeeded == counts.tasks:
        outcome, cancellation = Outcome.SUCCEEDED, None
    move(state, head, _FINISH)
    announce.array_finished(state, array, outcome, cancellation)
    ending = _ending(state, head, outcome, cancellation)
    ending.indexes, ending.counts = array.spec.indexes, counts
    if len(ending.indexes) > _LETTERS_AN_INDEX * counts.tasks:  # No limit in bytes counts endings.
        ending.indexes = write_ranges(array.indexes)
    ending.all_started = array.started() == counts.tasks
    _retire(state, head, ending)


def _ending(state: State, workload: Workload, outcome: Outcome, why: Cancellation | None) -> Ending:
    return Ending(
        workload.id,
        state.now,
        outcome,
        workload.queue_name,
        workload.spec.class_,
        workload.priority,
        workload.submitted,
        workload.past,
        digest=workload.sent_digest(),
        cancellation=why if why and (why.reason or why.user) else None,
    )


def _retire(state: State, workload: Workload, ending: Ending) -> None:
    if workload.waits is not None:
        stop_awaiting(state, workload)
    state.workloads.remove(workload)
    state.workloads.remember(ending)
    state.unsaved.endings.append(ending)
    state.advance_epoch()
    if state.dependents.of:
        tell_dependents(state, workload.id)


def _settle_fate(workload: Workload, run: Run) -> Outcome | None:
    """The workload's outcome if this attempt was its last. If not, count the attempt."""
    spec = workload.spec
    if run.may_retry and workload.retries < spec.max_retries:
        workload.retries += 1
    elif run.outcome is not None:
        return run.outcome
    elif run.reason == NODE_FAULT and not run.backs_off:
        pass  # The node has been closed, and the workload is not to blame.
    elif workload.requeues == spec.max_requeues:
        return Outcome.EVICTED
    else:
        workload.requeues += 1
    return None
