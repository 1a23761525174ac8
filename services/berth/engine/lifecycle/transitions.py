"""A workload's phases, and the books that each keeps it in.

    phase      line  pending  planned use  present use
    WAITING     x       x
    BACKOFF             x
    CLAIMING            x          x
    ADMITTED                       x            x
    EVICTING                                    x

`enter` and `leave` put a workload in and out of the books of its phase. Every change of phase is
one of each, and a restart is just `enter`.
"""

from bisect import insort

from berth.engine.lifecycle import announce
from berth.engine.lifecycle.deadlines import next_deadline
from berth.engine.lifecycle.state import State
from berth.engine.support.ordered import discard
from berth.engine.workloads.workload import Workload
from berth.model.decisions import Outcome
from berth.model.limits import MAX_REMEMBERED_IDS
from berth.model.state import Ending, PastAttempt, Phase

# On Python 3.11 each `Phase.X` costs as much as a call, and this is the hottest path.
WAITING, BACKOFF, CLAIMING, ADMITTED, EVICTING, FINISHED = Phase

_KEPT_ATTEMPTS = 5
_REMEMBERED_MESSAGE_LENGTH = 200
_FIRST_BACKOFF = 1000
_MAX_BACKOFF = 300_000


def enter(state: State, workload: Workload, phase: Phase) -> None:
    workload.phase = phase
    queue = workload.queue
    if phase is WAITING:
        queue.join_line(workload)
    elif phase is BACKOFF:
        queue.aside[workload] = None
    else:
        _book_run(state, workload, 1)
    if phase < ADMITTED:
        queue.pending[workload] = None
    if phase is not WAITING:
        set_timer(state, workload)
    state.unsaved.workloads[workload] = None
    state.wake(queue)


def leave(state: State, workload: Workload) -> None:
    queue = workload.queue
    if workload.phase is WAITING:
        queue.line.remove(workload)
    else:
        if workload.phase is BACKOFF:
            del queue.aside[workload]
        else:
            _book_run(state, workload, -1)
        state.workload_timers.set(workload, workload.arrival, None)
    state.wake(queue)


def set_timer(state: State, workload: Workload) -> None:
    state.workload_timers.set(workload, workload.arrival, next_deadline(state, workload))


def _book_run(state: State, workload: Workload, sign: int) -> None:
    queue, phase, run = workload.queue, workload.phase, workload.current
    scope = queue.scope
    scope.version += 1
    if phase is not EVICTING:
        queue.charge(workload, sign)
    if phase is not CLAIMING:
        queue.occupy(workload, sign)
        state.holding += sign
    if workload.loads:
        state.fleet.book(workload, sign)

    if phase is ADMITTED:
        queue.running += sign * (run.started is not None)
        if (end := workload.release_by(run.time)) is not None:
            if sign > 0:
                insort(scope.ending, (end, run.order, workload))
            else:
                discard(scope.ending, end, run.order)
        return
    books = [scope.claims, queue.aside] if phase is CLAIMING else [scope.leaving]
    for book in books:
        if sign > 0:
            book[workload] = None
        else:
            del book[workload]
    queue.evicting += sign * (phase is EVICTING)


def withdraw_claim(state: State, workload: Workload) -> None:
    leave(state, workload)
    _drop_run(workload)
    enter(state, workload, WAITING)


def admit(state: State, workload: Workload, adopted: bool = False) -> None:
    """Start the run of a workload that has a claim, or that has just left the line."""
    run = workload.current
    if workload.phase is CLAIMING:
        leave(state, workload)
        run.time, run.order, run.victims = state.now, state.next_order(), ()
    workload.queue.pending.pop(workload, None)
    workload.attempt += 1
    enter(state, workload, ADMITTED)
    announce.admitted(state, workload, adopted)


def release(state: State, workload: Workload, forced: bool = False) -> None:
    """Free an attempt's room, then requeue the workload or end it."""
    run = workload.current
    leave(state, workload)
    for node, _ in workload.loads:
        if not node.seen:
            state.drop_if_unused(node)
    failed = run.outcome is Outcome.FAILED
    attempt = PastAttempt(workload.attempt, run.time, run.started, state.now, run.eviction, failed)
    workload.past = (*workload.past[1 - _KEPT_ATTEMPTS :], attempt)
    if run.eviction is not None:
        state.activity.note_release(state.now - run.eviction.time)

    if run.may_retry and workload.retries < workload.spec.max_retries:
        workload.retries += 1
    elif run.outcome is not None:
        return finish(state, workload, run.outcome, forced)
    elif workload.requeues == workload.spec.max_requeues:
        return finish(state, workload, Outcome.EVICTED, forced)
    else:
        workload.requeues += 1

    announce.requeued(state, workload, forced)
    _drop_run(workload)
    workload.since = state.now
    if run.backs_off:
        doublings = min(workload.requeues - 1, _MAX_BACKOFF.bit_length())
        workload.backoff_until = state.now + min(_FIRST_BACKOFF << doublings, _MAX_BACKOFF)
    return enter(state, workload, BACKOFF if run.backs_off else WAITING)


def finish(state: State, workload: Workload, outcome: Outcome, forced: bool = False) -> None:
    """End a workload that has left the books of its phase, and remember its id."""
    queue, run = workload.queue, workload.run
    announce.finished(state, workload, outcome, forced)
    workload.phase = FINISHED
    queue.pending.pop(workload, None)
    del state.workloads[workload.id]
    ending = Ending(
        workload.id,
        state.now,
        outcome,
        queue.name,
        workload.spec.class_,
        workload.priority,
        workload.submitted,
        workload.past,
    )
    if run is not None and outcome is Outcome.FAILED:
        ending.exit_code = run.exit_code
        ending.message = run.message and run.message[:_REMEMBERED_MESSAGE_LENGTH]
    state.endings[workload.id] = ending
    if len(state.endings) > MAX_REMEMBERED_IDS:
        state.endings.popitem(last=False)
    state.unsaved.endings.append(ending)
    state.turn_over()


def _drop_run(workload: Workload) -> None:
    workload.run, workload.demand, workload.loads, workload.node_count = None, {}, (), 0
