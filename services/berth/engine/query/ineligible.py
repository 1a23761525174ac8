"""Explains why a workload or an array does not wait for room yet."""

import shlex
from collections.abc import Iterator

from berth.engine.lifecycle.deadlines import unknown_deadline
from berth.engine.lifecycle.dependencies import Standing, standing
from berth.engine.lifecycle.dependents import PAIRED, UNPAIRED, Key, awaited_by
from berth.engine.lifecycle.state import State
from berth.engine.query.reasons import ineligibility
from berth.engine.query.workload_status import sleeper
from berth.engine.workloads.array import ASLEEP
from berth.engine.workloads.workload import Workload
from berth.model.events import DEFAULT_GATE
from berth.model.explanation import Explanation
from berth.model.indexes import task_id
from berth.model.state import Phase
from berth.model.status import WaitReason
from berth.model.text import first_few
from berth.model.timetext import format_duration

_MAX_NAMED = 20
_VERBS = {
    "Succeeded": "succeed",
    "NotSucceeded": "end without success",
    "Finished": "finish",
    "Started": "start",
    UNPAIRED: "be submitted",
}


def look_up(state: State, id_: str) -> Workload | None:
    """A live workload, without waking a task that is asleep."""
    if workload := state.workloads.live.get(id_):
        return workload
    task = state.workloads.find_task(id_)
    return sleeper(*task) if task and task[0].states[task[1]] in ASLEEP else None


def explain_ineligible(state: State, workload: Workload, explanation: Explanation) -> str:
    """Fills in the evidence, and returns what follows "it is waiting:"."""
    gates, awaited = _gates(state, workload), list(_awaited(state, workload))
    times = [w.waits.not_before for w in _with_array(state, workload) if w.waits]
    explanation.reason = reason = ineligibility(state, workload)
    explanation.gates = list(gates)
    explanation.waits_for = list(dict.fromkeys(id_ for id_, _ in awaited))[:_MAX_NAMED]
    explanation.not_before_time = max(filter(None, times), default=None)
    if reason is WaitReason.GATED:
        explanation.remedies += [_release(workload.id, *gate) for gate in gates.items()]
        holder = "an operator holds it" if any(gates.values()) else "it is held"
        return f"{holder} at the gate{'s' * (len(gates) > 1)} {first_few(gates)}"
    if reason is WaitReason.AWAITING_DEPENDENCY:
        return _dependencies(state, workload, awaited, explanation)
    if reason is WaitReason.NOT_BEFORE_TIME:
        left = format_duration((explanation.not_before_time or 0) - explanation.time)
        return f"it may not start for another {left}"
    array = state.workloads.arrays[workload.spec.id]
    if array.facts.cancellation is not None:
        return f"{array.head.id} is being cancelled"
    return f"{array.head.id} has its maxRunning of {array.spec.max_running:,} running"


def root_cause(state: State, workload: Workload, most: int) -> str | None:
    """The nearest ancestor that awaits no other. One that runs counts only if all of them do.

    It gives up after `most` dependencies.
    """
    frontier, seen, running = [workload], {workload.id}, None
    for dependent in frontier:
        for id_, _ in _awaited(state, dependent):
            if (most := most - 1) < 0:
                return None
            if id_ in seen:
                continue
            seen.add(id_)
            if (parent := look_up(state, id_)) is None:
                if standing(state, id_, "Finished") is Standing.UNKNOWN:
                    return dependent.id if dependent is not workload else None
            elif _holds_resources(state, parent):
                running = running or id_
            elif ineligibility(state, parent) is WaitReason.AWAITING_DEPENDENCY:
                frontier.append(parent)
            else:
                return id_
    return running


def _holds_resources(state: State, workload: Workload) -> bool:
    if workload.phase is Phase.ARRAY:
        return state.workloads.arrays[workload.id].holding > 0
    return workload.phase.holds_resources


def _dependencies(
    state: State, workload: Workload, awaited: list[Key], explanation: Explanation
) -> str:
    unknown = [key[0] for key in awaited if standing(state, *key) is Standing.UNKNOWN]
    if not unknown:
        return "it needs " + first_few(f"{id_} to {_VERBS[when]}" for id_, when in awaited)
    explanation.remedies.append(f"Submit {unknown[0]}, or check how that id is spelt.")
    deadlines = [unknown_deadline(state, w.waits) for w in _with_array(state, workload) if w.waits]
    left = format_duration(min(filter(None, deadlines), default=0) - explanation.time)
    return f"the pool knows no {first_few(unknown)}, and cancels it in {left} unless that comes"


def _with_array(state: State, workload: Workload) -> list[Workload]:
    return [workload, state.workloads.live[workload.spec.id]] if workload.is_task() else [workload]


def _awaited(state: State, workload: Workload) -> Iterator[Key]:
    head = _with_array(state, workload)[-1]
    if workload.waits and (index := workload.index()) is not None:
        for parent, conditions in state.workloads.arrays[head.id].pairs.items():
            for condition, bits in conditions.items():
                if workload.waits.unmet & bits:
                    yield task_id(parent, index), condition
    yield from (key for key in awaited_by(head) if key[1] != PAIRED)


def _gates(state: State, workload: Workload) -> dict[str, bool]:
    if not workload.is_task():
        return workload.waits.gates if workload.waits else {}
    return state.workloads.arrays[workload.spec.id].gates_of(workload)


def _release(id_: str, gate: str, is_operators: bool) -> str:
    command = shlex.join(["berth", "release", id_, *["--gate", gate] * (gate != DEFAULT_GATE)])
    if is_operators:
        return f"Ask an operator to run `{command} --operator`."
    return f"Release it with `{command}`."
