"""The tasks that are not workloads yet: announcing them, telling them news, and waking them."""

from berth.engine.lifecycle import announce
from berth.engine.lifecycle.dependencies import Standing, counterpart_standing, standing_of_task
from berth.engine.lifecycle.eligibility import catch_up, failed, review, unknown, was_overtaken
from berth.engine.lifecycle.evictions import cancel
from berth.engine.lifecycle.state import State
from berth.engine.lifecycle.table import Cause, bring_front_forward, move, wake
from berth.engine.workloads.array import BLOCKED, DORMANT, UNANNOUNCED, Array
from berth.engine.workloads.workload import Workload, rank_of
from berth.model.indexes import task_id
from berth.model.state import Cancellation


def find(state: State, id_: str) -> Workload | None:
    """A live workload. A task that is asleep is woken."""
    if (workload := state.workloads.live.get(id_)) or not (task := state.workloads.find_task(id_)):
        return workload
    return task_at(state, *task)


def task_at(state: State, array: Array, position: int) -> Workload | None:
    """Awake, or None if it has finished."""
    if array.states[position] == UNANNOUNCED:
        announce_task(state, array, position)
    if array.states[position] in (DORMANT, BLOCKED):
        move(state, wake(state, array, position), Cause.HOLD_BACK)
    return state.workloads.live.get(array.id_at(position))


def announce_task(state: State, array: Array, position: int) -> None:
    cancellation = _look_at_counterparts(state, array, position) if array.pairs else None
    task = array.task(position)
    is_past_limit = position >= (array.spec.max_running or len(array.states))
    is_held = is_past_limit or bool(array.head.own_obstacle() or task.own_obstacle())
    announce.queued(state, task, False, is_held)
    state.unsaved.workloads[array.head] = None
    if cancellation or was_overtaken(state, task):
        move(state, task := wake(state, array, position), Cause.HOLD_BACK)
        catch_up(state, task, cancellation)
    elif task.waits is not None:
        array.mark(position, BLOCKED)
    else:
        _make_dormant(state, array, position)


def tell_counterpart(state: State, array: Array, parent: str, index: int, byte: int) -> None:
    """The task `index` of the array `parent` has started or ended, as its `byte` says."""
    if (position := array.indexes.position(index)) is None:
        return  # The two have other indexes, and this one is about to be cancelled for that.
    task, unmet = state.workloads.live.get(array.id_at(position)), 0
    if array.states[position] in array.blocked:
        unmet = array.unmet[position]
    elif task is not None and task.waits is not None:
        unmet = task.waits.unmet
    left = unmet
    for condition, bits in array.pairs[parent].items():
        found = standing_of_task(byte, condition) if unmet & bits else None
        if found is Standing.FAILED:
            if task := task_at(state, array, position):
                cancel(state, task, failed((task_id(parent, index), condition)))
            return
        if found is Standing.MET:
            left &= ~bits
    if left == unmet:
        return
    if task is not None and task.waits is not None:
        task.waits.unmet = left
        review(state, task)
        return
    _record(state, array, position, left, state.now)
    if array.states[position] == UNANNOUNCED:
        announce_task(state, array, position)
    elif not left:
        _make_dormant(state, array, position)


def _look_at_counterparts(state: State, array: Array, position: int) -> Cancellation | None:
    """For what was settled before this array came. Of all that is settled later, it is told."""
    assert array.head.waits is not None
    index, unmet, cancellation = array.indexes[position], array.unmet[position], None
    for parent, conditions in array.pairs.items():
        for condition, bits in conditions.items():
            if unmet & bits and not array.head.waits.unmet & bits:
                found = counterpart_standing(state, parent, index, condition)
                if found is Standing.MET:
                    unmet &= ~bits
                elif found is Standing.FAILED:
                    cancellation = cancellation or failed((task_id(parent, index), condition))
                elif found is Standing.UNKNOWN:
                    cancellation = cancellation or unknown(
                        task_id(parent, index), "ended too long ago to be known"
                    )
    if unmet != array.unmet[position]:
        _record(state, array, position, unmet, array.since[position])
    return cancellation


def _record(state: State, array: Array, position: int, unmet: int, since: int) -> None:
    array.unmet[position] = unmet
    if not unmet:
        array.since[position] = since
    state.unsaved.sleepers[array, position] = None


def _make_dormant(state: State, array: Array, position: int) -> None:
    head, front = array.head, next(iter(array.in_line), None)
    array.mark(position, DORMANT)
    state.unsaved.workloads[head] = state.changed_queues[head.queue_name] = None
    if front is not None and front.rank < rank_of(head.priority, head.arrival + 1 + position):
        return
    if front is None or not array.may_sleep(front):
        bring_front_forward(state, array)
        return
    # Counterparts that end from the last to the first would otherwise leave every task awake.
    array.mark(array.position_of(front), DORMANT)
    _record(state, array, array.position_of(front), 0, front.since)
    state.workloads.remove(front)
    state.queue_of(front).asleep += 1
    move(state, front, Cause.FALL_ASLEEP)
