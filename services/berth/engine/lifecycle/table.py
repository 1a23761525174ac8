"""A workload's phases and what moves it between them. Only `move` changes a phase."""

from enum import Enum, auto

from berth.engine.lifecycle.ledgers import enter, leave
from berth.engine.lifecycle.state import State
from berth.engine.workloads.workload import Workload
from berth.model.state import Phase, Run

# On Python 3.11 each `Phase.X` costs as much as a call, and this is the hottest path.
WAITING, BACKOFF, CLAIMING, ADMITTED, EVICTING, FINISHED, NEW = Phase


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

    # An enum's own hash is a call in Python.
    __hash__ = object.__hash__


TRANSITIONS = {
    (NEW, Cause.SUBMIT): WAITING,
    (NEW, Cause.ADOPT): ADMITTED,
    (WAITING, Cause.ADMIT): ADMITTED,
    (WAITING, Cause.CLAIM): CLAIMING,
    (WAITING, Cause.CANCEL): FINISHED,
    (WAITING, Cause.REPRIORITIZE): WAITING,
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
    """The ledgers are sorted by a workload's run and priority, so those change only in here."""
    phase = TRANSITIONS.get((workload.phase, cause))
    assert phase is not None, f"{workload} has no transition for {cause.name}"
    queue = state.tree.queues[workload.queue_name]
    if workload.phase is not NEW:
        leave(
            state, queue, workload, keeps_waiting=not (phase.holds_resources or phase is FINISHED)
        )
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
    if phase is FINISHED:
        state.touch(queue)
    else:
        enter(state, queue, workload)
        state.unsaved.workloads[workload] = None
