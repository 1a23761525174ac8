"""The indexes that each phase keeps a workload in.

    phase      line  pending  planned use  present use
    WAITING     x       x
    BACKOFF             x
    CLAIMING            x          x
    ADMITTED                       x            x
    EVICTING                                    x

Ineligible work and arrays have an index each, and an array has its own of its tasks.
A change of phase is a `leave` and an `enter`, and a restart is just `enter`.
"""

from bisect import insort

from berth.engine.lifecycle import metering
from berth.engine.lifecycle.deadlines import has_placement_waits, next_deadline
from berth.engine.lifecycle.state import State
from berth.engine.support.conditions import ALWAYS
from berth.engine.support.ordered import discard
from berth.engine.workloads.array import Array
from berth.engine.workloads.queue import Booking, QueueState
from berth.engine.workloads.workload import Workload, rank_of
from berth.model.state import Phase

WAITING, BACKOFF, CLAIMING, ADMITTED, EVICTING, _, _, INELIGIBLE, ARRAY = Phase


def enter(state: State, queue: QueueState, workload: Workload, is_new: bool = False) -> None:
    phase = workload.phase
    if phase is WAITING:
        _join_line(state, queue, workload)
    else:
        if phase is BACKOFF:
            queue.aside[workload] = None
        elif phase is INELIGIBLE:
            reason = queue.ineligible[workload] = workload.own_obstacle()
            queue.obstacles[reason] += 1
        elif phase is ARRAY:
            array = state.workloads.arrays[workload.id]
            queue.arrays[array] = None
            queue.asleep += array.asleep()
        else:
            _book_run(state, queue, workload, 1)
        if (deadline := next_deadline(state, workload)) is not None:
            state.workload_timers.set(workload, workload.arrival, deadline)
    if not phase.holds_resources:
        queue.pending_bytes += workload.size
        if phase.is_pending:
            queue.pending[workload] = None
    if workload.spec.array is not None and phase is not ARRAY:
        _book_task(state.workloads.arrays[workload.spec.id], workload, 1)
    if queue.users is not None:
        metering.book(state, queue, queue.users, workload, 1)
    queue.stored_bytes += workload.size
    if is_new and queue.users is None and (group := workload.group) and group.first is not workload:
        # Picks and holds go by the first of each group, so they need no new look.
        state.changed_queues[queue.name] = None
    else:
        state.touch(queue)


def leave(state: State, queue: QueueState, workload: Workload, keeps_waiting: bool) -> None:
    """One that keeps waiting keeps its place among the pending. Touch the queue, or enter it."""
    phase = workload.phase
    if phase is WAITING:
        queue.line.remove(workload)
        if state.placing:
            state.workload_timers.pop(workload, None)
            state.retrying.pop(workload, None)
    else:
        if phase is BACKOFF:
            del queue.aside[workload]
        elif phase is INELIGIBLE:
            queue.obstacles[queue.ineligible.pop(workload)] -= 1
        elif phase is ARRAY:
            array = state.workloads.arrays[workload.id]
            del queue.arrays[array]
            queue.asleep -= array.asleep()
        else:
            _book_run(state, queue, workload, -1)
        if workload in state.workload_timers:
            state.workload_timers.set(workload, 0, None)
    if not phase.holds_resources:
        queue.pending_bytes -= workload.size
        if not keeps_waiting:
            queue.pending.pop(workload, None)
    if workload.spec.array is not None and phase is not ARRAY:
        _book_task(state.workloads.arrays[workload.spec.id], workload, -1)
    if queue.users is not None:
        metering.book(state, queue, queue.users, workload, -1)
    queue.stored_bytes -= workload.size


def _join_line(state: State, queue: QueueState, workload: Workload) -> None:
    if queue.join_line(workload, state.read_by_rules(workload)).hopeless:
        state.activity.reblocked[queue.name] = None  # No round will ever look at it.
    if workload.preempted_at == state.counters.epoch:
        state.awaiting_epoch[queue] = None
    if state.placing and has_placement_waits(workload):
        state.workload_timers.set(workload, workload.arrival, next_deadline(state, workload))
        if workload.avoid_nodes:
            state.retrying[workload] = queue


def _book_task(array: Array, task: Workload, sign: int) -> None:
    phase = task.phase
    if phase.holds_resources:
        array.holding += sign
    elif sign < 0:
        for tasks in array.ready, array.in_line, array.claiming:
            tasks.pop(task, None)
    elif phase is CLAIMING:
        array.claiming[task] = None
    elif phase is not BACKOFF:
        if phase is WAITING:
            array.in_line[task] = None
        if task.own_obstacle() is None:
            array.ready.set(task, 0, rank_of(task.priority, task.arrival))


def end_protections(state: State) -> None:
    for workload in state.protected.take_through(state.now):
        queue = state.queue_of(workload)
        queue.expose(workload, 1)
        queue.scope.version += 1
        state.touch(queue)


def _book_run(state: State, queue: QueueState, workload: Workload, sign: int) -> None:
    phase, run, scope = workload.phase, workload.run, queue.scope
    assert run is not None, f"{workload} has no attempt"
    scope.version += 1
    queue.charge(workload, sign)
    if phase is not CLAIMING:
        state.holding += sign
    if workload.loads:
        state.fleet.book(workload, workload.loads, sign)
    if phase is EVICTING:
        queue.evicting += sign
        if sign > 0:
            scope.leaving[workload] = None
        else:
            del scope.leaving[workload]
    else:
        end = None
        if phase is ADMITTED:
            queue.running += sign * (run.started is not None)
            if workload.runtime_limit and (end := workload.release_by(run.time)) is not None:
                if sign > 0:
                    insort(scope.ending, (end, run.order, workload))
                else:
                    discard(scope.ending, end, run.order)
        elif sign > 0:
            queue.aside[workload] = None
            scope.claims.put(workload, [((run.order,), ALWAYS)])
        else:
            del queue.aside[workload]
            scope.claims.drop(workload)
        if queue.exposed and workload.terms.preemptible:
            if queue.min_runtime and phase is ADMITTED:
                _protect(state, queue, workload, sign)
            else:
                queue.expose(workload, sign)
        if scope.holding_trees:
            scope.log(Booking(sign, run.order, end, workload.demand, workload.loads))
    if scope.claims:
        state.unsettled_scopes[scope] = None


def _protect(state: State, queue: QueueState, workload: Workload, sign: int) -> None:
    """A run can be preempted only once it has had its minimum run time."""
    until = workload.current.time + queue.min_runtime
    if sign > 0 and until > state.now:
        state.protected.set(workload, workload.arrival, until)
    elif workload in state.protected:
        state.protected.set(workload, 0, None)
    else:
        queue.expose(workload, sign)
