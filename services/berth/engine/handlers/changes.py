"""What is asked about work that was submitted: cancels, changes of priority, holds and releases."""

from berth.engine.handlers.verdicts import Verdict, applied, refused, repeated
from berth.engine.lifecycle import eligibility, sleepers
from berth.engine.lifecycle import transitions as lifecycle
from berth.engine.lifecycle.evictions import cancel
from berth.engine.lifecycle.registry import GatesKey
from berth.engine.lifecycle.state import State
from berth.engine.workloads.workload import Workload
from berth.model.decisions import Outcome
from berth.model.events import Cancelled, GateChange, Held, Reprioritized
from berth.model.limits import MAX_GATES, MAX_REMEMBERED_IDS
from berth.model.replies import Cause
from berth.model.state import Cancellation, EarlyGates

# Each move of a task of a gated array looks at these.
_MAX_LIFTS = 100
_MAX_EARLY_IDS, _MAX_EARLY_GATES_AN_ID = 50_000, 8


def on_cancelled(state: State, event: Cancelled) -> Verdict:
    if trespass := _trespass(state, event.tenant, event.id) or _other_user(state, event):
        return trespass
    if workload := sleepers.find(state, event.id):
        if _is_cancelled(workload):
            return repeated(f"{event.id} was cancelled already, and has yet to stop")
        cancel(state, workload, Cancellation(user=event.user))
        return applied(f"{event.id} is cancelled")
    if _has_finished(state, event.id):
        state.activity.tally.ignored["duplicate"] += 1
        ending = state.workloads.endings.get(event.id)
        warning = None if ending and ending.outcome is Outcome.CANCELLED else Cause.ALREADY_FINISHED
        verdict = repeated(f"{event.id} has finished already", warning)
    else:
        _keep_early_cancel(state, event)
        message = f"there is no workload {event.id} so far: it will be cancelled if it comes"
        verdict = applied(message, Cause.UNKNOWN_ID)
    return foreign_id(event.tenant, event.id) or verdict


def on_reprioritized(state: State, event: Reprioritized) -> Verdict:
    if trespass := _trespass(state, event.tenant, event.id) or _other_user(state, event):
        return trespass
    if (workload := sleepers.find(state, event.id)) is None:
        state.activity.tally.ignored["unknown_id"] += 1
        return foreign_id(event.tenant, event.id) or _not_live(state, event.id)
    if problem := state.queue_of(workload).priority_problem(event.priority):
        state.activity.tally.ignored["not_allowed"] += 1
        return refused(Cause.NOT_ALLOWED, problem)
    was_so = workload.priority == event.priority
    lifecycle.reprioritize(state, workload, event.priority)
    return (repeated if was_so else applied)(f"{event.id} has the priority {event.priority}")


def on_gate_change(state: State, event: GateChange) -> Verdict:
    tenant = None if event.operator else event.tenant
    if not event.operator and (trespass := _trespass(state, tenant, event.id)):
        return trespass
    if refusal := _other_user(state, event):
        return refusal
    if workload := sleepers.find(state, event.id):
        return (_hold if isinstance(event, Held) else _release)(state, workload, event)
    if stranger := foreign_id(tenant, event.id):
        return stranger
    if _has_finished(state, event.id):
        return _not_live(state, event.id)
    return _keep_early_gate(state, (tenant, event.operator, event.id), event)


def _hold(state: State, workload: Workload, event: GateChange) -> Verdict:
    waits, gate = workload.waits, event.gate
    gates = waits.gates if waits else {}
    if gate not in gates and len(gates) >= MAX_GATES:
        return refused(Cause.NOT_ALLOWED, f"{event.id} has {MAX_GATES} gates, which is the limit")
    was_lifted = bool(waits and waits.tasks and gate in waits.tasks.lifted)
    if gate in gates and gates[gate] >= event.operator and not was_lifted:
        return repeated(f"{event.id} is held at the gate {gate} already")
    eligibility.set_gate(state, workload, gate, True, event.operator)
    if workload.phase.holds_resources:
        return applied(f"{event.id} goes on running, and any next attempt is held at {gate}")
    return applied(f"{event.id} is held at the gate {gate}")


def _release(state: State, workload: Workload, event: GateChange) -> Verdict:
    gate, gates = event.gate, dict(workload.waits.gates if workload.waits else {})
    if workload.is_task():
        array = state.workloads.arrays[workload.spec.id]
        gates = array.gates_of(workload)
        if gate in array.gates() and sum(map(len, array.facts.lifted.values())) >= _MAX_LIFTS:
            message = f"{_MAX_LIFTS} tasks of {array.head.id} were released alone: release it whole"
            return refused(Cause.NOT_ALLOWED, message)
    if gate not in gates:
        others = f", but at {', '.join(gates)}" if gates else ""
        warning = Cause.UNKNOWN_GATE if gates else None
        return repeated(f"{event.id} is not held at the gate {gate}{others}", warning)
    if gates.pop(gate) and not event.operator:
        return refused(Cause.NOT_ALLOWED, f"an operator holds {event.id}: ask one to release it")
    eligibility.set_gate(state, workload, gate, False, event.operator)
    others = f", and is still held at {', '.join(gates)}" if gates else ""
    return applied(f"{event.id} is released from the gate {gate}{others}")


def foreign_id(tenant: str | None, id_: str) -> Verdict | None:
    """The answer is the same whether or not the id exists, which is no business of a stranger's."""
    if tenant is None or id_.startswith(f"{tenant}/"):
        return None
    return refused(Cause.NOT_ALLOWED, f"the ids of this tenant start with {tenant}/")


def _not_live(state: State, id_: str) -> Verdict:
    if _has_finished(state, id_):
        return refused(Cause.ALREADY_FINISHED, f"{id_} has finished already")
    return refused(Cause.UNKNOWN_ID, f"there is no workload {id_}: `berth workloads` lists them")


def _keep_early_cancel(state: State, event: Cancelled) -> None:
    """It may have overtaken its submission. It counts only for one from the same topic."""
    cancels, key = state.workloads.early_cancels, (event.tenant, event.id)
    if key not in cancels:
        cancels[key] = state.now
        state.unsaved.early_cancels.append((*key, state.now))
        if len(cancels) > MAX_REMEMBERED_IDS:
            state.unsaved.early_cancels.append((*cancels.popitem(last=False)[0], None))


def _keep_early_gate(state: State, key: GatesKey, event: GateChange) -> Verdict:
    early, is_held = state.workloads.early_gates, isinstance(event, Held)
    held = {**(early[key].held if key in early else {}), event.gate: is_held}
    if len(held) > _MAX_EARLY_GATES_AN_ID:
        return _not_live(state, event.id)
    early.pop(key, None)
    early[key] = EarlyGates(state.now, held)
    state.unsaved.early_gates.append((*key, early[key]))
    if len(early) > _MAX_EARLY_IDS:
        state.unsaved.early_gates.append((*early.popitem(last=False)[0], None))
    fate = "held" if is_held else "released"
    message = f"there is no workload {event.id} so far: it will be {fate} if it comes"
    return applied(message, Cause.UNKNOWN_ID)


def _has_finished(state: State, id_: str) -> bool:
    """For an id that is not live."""
    return id_ in state.workloads.endings or state.workloads.find_task(id_) is not None


def _is_cancelled(workload: Workload) -> bool:
    if workload.waits and workload.waits.tasks:
        return workload.waits.tasks.cancellation is not None
    return workload.run is not None and workload.run.outcome is Outcome.CANCELLED


def _trespass(state: State, tenant: str | None, id_: str) -> Verdict | None:
    if (workload := state.workloads.submitted_as(id_)) is None:
        return None
    owner = state.tenant_of(workload)
    if tenant == owner:
        return None
    state.activity.tally.ignored["not_allowed"] += 1
    whose = f"belongs to tenant {owner}: ask as that tenant" if owner else "is no tenant's"
    return foreign_id(tenant, id_) or refused(Cause.NOT_ALLOWED, f"{id_} {whose}")


def _other_user(state: State, event: Cancelled | Reprioritized | GateChange) -> Verdict | None:
    """Its sender's view may be behind, so only here is it certain whose the id is."""
    if event.if_user is None or event.id in state.workloads.endings:
        return None
    if (workload := state.workloads.submitted_as(event.id)) is None:
        state.activity.tally.ignored["unknown_id"] += 1
        return foreign_id(event.tenant, event.id) or _not_live(state, event.id)
    if workload.spec.user == event.if_user:
        return None
    state.activity.tally.ignored["not_allowed"] += 1
    return refused(Cause.NOT_ALLOWED, f"{event.id} was not submitted by {event.if_user}")
