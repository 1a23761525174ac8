"""A workload's phases and what moves it between them. Only `move` changes a phase."""

from enum import Enum, auto

from berth.engine.lifecycle import metering
from berth.engine.lifecycle.deadlines import has_placement_waits, placement_waits
from berth.engine.lifecycle.indexes import enter, leave
from berth.engine.lifecycle.state import State
from berth.engine.workloads.array import AWAKE, Array
from berth.engine.workloads.workload import Workload
from berth.model.state import Phase, Run

# On Python 3.11 each `Phase.X` costs as much as a call, and this is the hottest path.
WAITING, BACKOFF, CLAIMING, ADMITTED, EVICTING, FINISHED, NEW, INELIGIBLE, ARRAY = Phase


class Cause(Enum):
    SUBMIT = auto()
    ADOPT = auto()
    CLAIM = auto()
    WITHDRAW_CLAIM = auto()
    ADMIT = auto()
    EVICT = auto()
    REQUEUE = auto()
    BACK_OFF = auto()
    FINISH = auto()
    CANCEL = auto()
    REPRIORITIZE = auto()
    SUBMIT_ARRAY = auto()
    HOLD_BACK = auto()
    BECOME_ELIGIBLE = auto()
    # What it waits for has changed.
    REVIEW = auto()
    # A task is no workload any more, until it is woken again as a new one.
    FALL_ASLEEP = auto()

    # An enum's own hash is a call in Python.
    __hash__ = object.__hash__


TRANSITIONS = {
    (NEW, Cause.SUBMIT): WAITING,
    (NEW, Cause.ADOPT): ADMITTED,
    (NEW, Cause.HOLD_BACK): INELIGIBLE,
    (NEW, Cause.SUBMIT_ARRAY): ARRAY,
    (ARRAY, Cause.FINISH): FINISHED,
    (ARRAY, Cause.REPRIORITIZE): ARRAY,
    (ARRAY, Cause.REVIEW): ARRAY,
    (INELIGIBLE, Cause.BECOME_ELIGIBLE): WAITING,
    (INELIGIBLE, Cause.CANCEL): FINISHED,
    (INELIGIBLE, Cause.REPRIORITIZE): INELIGIBLE,
    (INELIGIBLE, Cause.REVIEW): INELIGIBLE,
    (WAITING, Cause.HOLD_BACK): INELIGIBLE,
    (WAITING, Cause.REVIEW): WAITING,
    (WAITING, Cause.ADMIT): ADMITTED,
    (WAITING, Cause.CLAIM): CLAIMING,
    (WAITING, Cause.CANCEL): FINISHED,
    (WAITING, Cause.REPRIORITIZE): WAITING,
    (WAITING, Cause.FALL_ASLEEP): FINISHED,
    (BACKOFF, Cause.REQUEUE): WAITING,
    (BACKOFF, Cause.CANCEL): FINISHED,
    (BACKOFF, Cause.REPRIORITIZE): BACKOFF,
    (CLAIMING, Cause.ADMIT): ADMITTED,
    (CLAIMING, Cause.WITHDRAW_CLAIM): WAITING,
    (ADMITTED, Cause.EVICT): EVICTING,
    (ADMITTED, Cause.REQUEUE): WAITING,
    (ADMITTED, Cause.BACK_OFF): BACKOFF,
    (ADMITTED, Cause.FINISH): FINISHED,
    (ADMITTED, Cause.REPRIORITIZE): ADMITTED,
    (EVICTING, Cause.REQUEUE): WAITING,
    (EVICTING, Cause.BACK_OFF): BACKOFF,
    (EVICTING, Cause.FINISH): FINISHED,
    (EVICTING, Cause.REPRIORITIZE): EVICTING,
}


def move(
    state: State,
    workload: Workload,
    cause: Cause,
    run: Run | None = None,
    priority: int | None = None,
) -> None:
    """The indexes are sorted by a workload's run and priority, so those change only in here."""
    phase = TRANSITIONS.get((workload.phase, cause))
    assert phase is not None, f"{workload} has no transition for {cause.name}"
    queue = state.tree.queues[workload.queue_name]
    held = workload.run if workload.phase.holds_resources else None
    if not (is_new := workload.phase is NEW):
        leave(state, queue, workload, phase.is_pending)
    workload.phase = phase
    if run is not None:
        workload.run = run
    elif priority is not None:
        workload.priority = priority
    elif workload.run is not None and (phase is WAITING or phase is BACKOFF):
        workload.run = None
        workload.drop_derived()
        if workload.preempted_at != state.counters.epoch:
            workload.preempted_at = -1  # It can then share a group again.
    if state.placing and phase is WAITING and (workload.waited or has_placement_waits(workload)):
        waited = state.now - workload.since
        workload.waited = max(
            [t for t in placement_waits(state, workload) if t <= waited], default=0
        )
    if phase is FINISHED:
        state.touch(queue)
    else:
        enter(state, queue, workload, is_new)
        state.unsaved.workloads[workload] = None
    if queue.users is not None:
        metering.note_move(state, queue, queue.users, workload, held)
    if workload.spec.array is not None:
        bring_front_forward(state, state.workloads.arrays[workload.spec.id])
    elif workload.waits is not None and phase is WAITING and workload.own_obstacle():
        move(state, workload, Cause.HOLD_BACK)


def bring_front_forward(state: State, array: Array) -> None:
    """Each move comes back here, until the one task is in line that should be."""
    facts, is_held = array.facts, array.obstacle() is not None
    first = array.first(state.workloads.live, is_held)
    if (facts.since is None) != is_held:
        facts.since = state.now if facts.since is None else None
        state.unsaved.workloads[array.head] = None
    for task in array.in_line:
        if task is not first:
            move(state, task, Cause.HOLD_BACK)
            return
    if isinstance(first, int):
        first = wake(state, array, first)
        first.since = max(first.since, facts.since or 0)
        move(state, first, Cause.SUBMIT)
    elif first is not None and first.phase is INELIGIBLE:
        first.since = state.now if facts.since is None else max(first.since, facts.since)
        move(state, first, Cause.BECOME_ELIGIBLE)


def wake(state: State, array: Array, position: int) -> Workload:
    """Make a workload of a task. The caller gives it its first move."""
    task = array.task(position)
    array.mark(position, AWAKE)
    state.workloads.add(task)
    state.queue_of(task).asleep -= 1
    state.unsaved.workloads[array.head] = None
    return task
