"""Whether a dependency holds, and leaving word for those who await it."""

from enum import Enum, auto

from berth.engine.lifecycle.dependents import CONDITIONS, UNPAIRED, awaited_by
from berth.engine.lifecycle.state import State
from berth.engine.workloads.array import CANCELLED, FAILED, OUTCOMES, STARTED, Array
from berth.engine.workloads.workload import Workload
from berth.model.decisions import Outcome
from berth.model.indexes import task_id
from berth.model.state import Ending, FollowUp, Job, PastAttempt


class Standing(Enum):
    MET = auto()
    # It never can be.
    FAILED = auto()
    OPEN = auto()
    UNKNOWN = auto()


def standing(state: State, id_: str, condition: str) -> Standing:
    """To be `UNPAIRED` is met by any known id. Its indexes are for the caller to compare."""
    known, outcome = state.workloads, None
    if array := known.arrays.get(id_):
        has_started = array.started() == len(array.states)
        if condition == "Succeeded" and (array.count(FAILED) or array.count(CANCELLED)):
            return Standing.FAILED
        if condition == "Started" and array.ended_unstarted():
            return Standing.FAILED
    elif workload := known.live.get(id_):
        run = workload.run
        has_started = _any_ran(workload.past) or (run is not None and run.started is not None)
    elif ending := known.endings.get(id_):
        has_started, outcome = has_run(ending), ending.outcome
    elif task := known.find_task(id_):
        return standing_of_task(task[0].states[task[1]], condition)
    else:
        return Standing.UNKNOWN
    return _judge(condition, has_started, outcome)


def standing_of_task(byte: int, condition: str) -> Standing:
    return _judge(condition, byte >= STARTED, OUTCOMES.get(byte & ~STARTED))


def counterpart_standing(state: State, array_id: str, index: int, condition: str) -> Standing:
    """Of a task whose array has come, so that `UNKNOWN` means that it has been forgotten."""
    id_ = task_id(array_id, index)
    if array_id in state.workloads.arrays or id_ in state.workloads.endings:
        return standing(state, id_, condition)
    if standing(state, array_id, "Succeeded") is Standing.MET:
        return standing(state, array_id, condition)
    return Standing.UNKNOWN


def has_run(ending: Ending) -> bool:
    """Work that ended by itself has started, whether or not anyone said so."""
    return ending.outcome is Outcome.SUCCEEDED or ending.all_started or _any_ran(ending.past)


def indexes_of(state: State, id_: str) -> str | None:
    if array := state.workloads.arrays.get(id_):
        return array.spec.indexes
    ending = state.workloads.endings.get(id_)
    return ending.indexes if ending else None


def tell_dependents(state: State, id_: str) -> None:
    """Call it when a workload is submitted, starts or ends. What is settled then stays so."""
    conditions = state.dependents.of.get(id_)
    for condition in CONDITIONS if conditions else ():
        if conditions and condition in conditions:
            found = standing(state, id_, condition)
            if found is Standing.MET or found is Standing.FAILED:
                before, is_met = state.counters.order + 1, found is Standing.MET
                indexes = indexes_of(state, id_) if condition == UNPAIRED else None
                state.leave_for_later(
                    FollowUp(Job.TELL_DEPENDENTS, id_, before, condition, is_met, indexes)
                )


def note_task(state: State, array: Array, task: Workload, byte: int) -> None:
    """It has started or ended."""
    array.mark(array.position_of(task), byte)
    state.unsaved.workloads[array.head] = None
    if array.head.id in state.dependents.paired:
        before = state.counters.order + 1
        state.leave_for_later(FollowUp(Job.TELL_COUNTERPARTS, task.id, before, task_state=byte))


def note_start(state: State, workload: Workload) -> None:
    if workload.spec.array is not None:
        array = state.workloads.arrays[workload.spec.id]
        note_task(state, array, workload, array.states[array.position_of(workload)] | STARTED)
        tell_dependents(state, array.head.id)
    tell_dependents(state, workload.id)


def stop_awaiting(state: State, workload: Workload) -> None:
    if workload.waits is not None:
        state.dependents.remove(workload, awaited_by(workload))


def _any_ran(attempts: tuple[PastAttempt, ...]) -> bool:
    return any(
        each.started is not None or (each.failed and each.eviction is None) for each in attempts
    )


def _judge(condition: str, has_started: bool, outcome: Outcome | None) -> Standing:
    if condition == UNPAIRED or (condition == "Started" and has_started):
        return Standing.MET
    if outcome is None:
        return Standing.OPEN
    wanted = "Succeeded" if outcome is Outcome.SUCCEEDED else "NotSucceeded"
    return Standing.MET if condition in ("Finished", wanted) else Standing.FAILED
