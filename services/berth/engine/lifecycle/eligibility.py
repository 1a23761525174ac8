"""What a workload waits for before it may wait for room: dependencies, gates and a time."""

from berth.engine.lifecycle import transitions as lifecycle
from berth.engine.lifecycle.deadlines import unknown_deadline
from berth.engine.lifecycle.dependencies import Standing, indexes_of, standing
from berth.engine.lifecycle.dependents import PAIRED, UNPAIRED, Key, awaited_by
from berth.engine.lifecycle.evictions import cancel
from berth.engine.lifecycle.state import State
from berth.engine.lifecycle.table import (
    ARRAY,
    INELIGIBLE,
    WAITING,
    Cause,
    move,
)
from berth.engine.workloads.workload import Workload
from berth.model.decisions import CancelReason
from berth.model.indexes import Indexes
from berth.model.state import Cancellation, Waits
from berth.model.timetext import format_duration

_NEVER = {
    "Succeeded": "did not succeed",
    "NotSucceeded": "succeeded, and it was to run only otherwise",
    "Started": "ended without having started",
    UNPAIRED: "is no array with the same indexes",
}


def begin_waiting(state: State, workload: Workload, waits: Waits) -> Cancellation | None:
    """Record what is met already, and await the rest. Returns why it can never be, if so."""
    waits.order, cancellation = state.next_order(), None
    awaited, unmet = awaited_by(workload), waits.unmet
    for (id_, condition), bits in awaited.items():
        found = Standing.OPEN if condition == PAIRED else standing(state, id_, condition)
        if found is Standing.MET and condition == UNPAIRED:
            found = (
                found if pairs_with(state, workload, indexes_of(state, id_)) else Standing.FAILED
            )
        if found is Standing.MET:
            waits.unmet &= ~bits
        elif found is Standing.FAILED:
            cancellation = cancellation or failed((id_, condition))
        elif found is Standing.UNKNOWN:
            waits.unknown_since = state.now
    state.dependents.add(workload, awaited if waits.unmet == unmet else awaited_by(workload))
    return cancellation


def pairs_with(state: State, head: Workload, indexes: str | None) -> bool:
    array = state.workloads.arrays[head.id]
    return indexes == array.spec.indexes or bool(
        indexes and array.indexes.matches(Indexes(indexes))
    )


def failed(key: Key) -> Cancellation:
    message = f"it depends on {key[0]}, which {_NEVER[key[1]]}"
    return Cancellation(CancelReason.DEPENDENCY_FAILED, message, key[0])


def unknown(id_: str, how: str) -> Cancellation:
    return Cancellation(CancelReason.UNKNOWN_DEPENDENCY, f"it depends on {id_}, which {how}", id_)


def meet(state: State, workload: Workload, key: Key, bits: int) -> None:
    """It is recorded in the dependent, so that forgetting or reusing the id changes nothing."""
    assert workload.waits is not None
    state.dependents.remove(workload, [key])
    workload.waits.unmet &= ~bits
    review(state, workload)


def review(state: State, workload: Workload) -> None:
    """Call it after a change of its `waits`. Work that runs is bound only in its next attempt."""
    state.unsaved.workloads[workload], cause = None, Cause.REVIEW
    if workload.phase is ARRAY:
        array = state.workloads.arrays[workload.id]
        for task in [task for task in array.claiming if array.condition(task)]:
            lifecycle.withdraw_claim(state, task)
    elif workload.own_obstacle():
        lifecycle.withdraw_claim(state, workload)
    elif workload.phase is INELIGIBLE and state.queue_of(workload).ineligible[workload]:
        workload.since = state.now
        if workload.spec.array is None:
            cause = Cause.BECOME_ELIGIBLE
    if workload.phase in (ARRAY, INELIGIBLE, WAITING):
        move(state, workload, cause)


def on_timer(state: State, workload: Workload) -> None:
    waits = workload.waits
    assert waits is not None
    if waits.not_before is not None and waits.not_before <= state.now:
        waits.not_before = None
    if (deadline := unknown_deadline(state, waits)) is not None and deadline <= state.now:
        waits.unknown_since = None
        state.effort.units += len(workload.spec.after) // 2
        for id_, condition in awaited_by(workload):
            is_open = condition != PAIRED and id_ not in state.follow_ups.untold
            if is_open and standing(state, id_, condition) is Standing.UNKNOWN:
                patience = format_duration(state.settings.dependency_wait_seconds * 1000)
                cancel(state, workload, unknown(id_, f"was still unknown after {patience}"))
                return
    review(state, workload)


def was_overtaken(state: State, workload: Workload) -> bool:
    known, tenant, id_ = state.workloads, workload.spec.tenant, workload.id
    return (tenant, id_) in known.early_cancels or (
        (tenant, False, id_) in known.early_gates or (None, True, id_) in known.early_gates
    )


def catch_up(state: State, workload: Workload, cancellation: Cancellation | None) -> None:
    """Apply to new work the holds, releases and cancels that overtook it, then `cancellation`."""
    known, tenant, id_ = state.workloads, workload.spec.tenant, workload.id
    for key in ((tenant, False, id_), (None, True, id_)) if known.early_gates else ():
        if early := known.early_gates.pop(key, None):
            state.unsaved.early_gates.append((*key, None))
            for gate, is_held in early.held.items():
                set_gate(state, workload, gate, is_held, by_operator=key[1])
    if known.early_cancels and known.early_cancels.pop((tenant, id_), None) is not None:
        state.unsaved.early_cancels.append((tenant, id_, None))
        cancel(state, workload)
    elif cancellation is not None:
        cancel(state, workload, cancellation)


def set_gate(state: State, workload: Workload, gate: str, is_held: bool, by_operator: bool) -> None:
    """A gate of an array can be lifted for one task, until it is set or lifted for all."""
    waits = workload.waits = workload.waits or Waits()
    if is_held:
        waits.gates[gate] = by_operator or waits.gates.get(gate, False)
    else:
        waits.gates.pop(gate, None)
    if waits.tasks is not None:
        waits.tasks.lifted.pop(gate, None)
    elif workload.spec.array is not None and not is_held:
        array = state.workloads.arrays[workload.spec.id]
        may_lift = gate in array.gates() and by_operator >= array.gates()[gate]
        if may_lift and workload.id not in array.facts.lifted.get(gate, ()):
            array.facts.lifted.setdefault(gate, []).append(workload.id)
            state.unsaved.workloads[array.head] = None
    review(state, workload)
