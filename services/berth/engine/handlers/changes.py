"""What producers ask about work that they have submitted: cancels and changes of priority."""

from berth.engine.handlers.verdicts import Verdict, applied, refused, repeated
from berth.engine.lifecycle import table
from berth.engine.lifecycle import transitions as lifecycle
from berth.engine.lifecycle.evictions import cancel
from berth.engine.lifecycle.state import State
from berth.engine.workloads.workload import Workload
from berth.model.decisions import Outcome
from berth.model.events import Cancelled, Reprioritized
from berth.model.limits import MAX_REMEMBERED_IDS
from berth.model.replies import Cause


def on_cancelled(state: State, event: Cancelled) -> Verdict:
    if workload := state.workloads.live.get(event.id):
        if trespass := _trespass(state, event.tenant, workload):
            return trespass
        if workload.run and workload.run.outcome is Outcome.CANCELLED:
            return repeated(f"{event.id} was cancelled already, and has yet to stop")
        cancel(state, workload)
        return applied(f"{event.id} is cancelled")
    if ending := state.workloads.endings.get(event.id):
        state.activity.tally.ignored["duplicate"] += 1
        warning = None if ending.outcome is Outcome.CANCELLED else Cause.ALREADY_FINISHED
        verdict = repeated(f"{event.id} has finished already", warning)
    else:
        _keep_early_cancel(state, event)
        message = f"there is no workload {event.id} so far: it will be cancelled if it comes"
        verdict = applied(message, Cause.UNKNOWN_ID)
    return foreign_id(event.tenant, event.id) or verdict


def on_reprioritized(state: State, event: Reprioritized) -> Verdict:
    workload = state.workloads.live.get(event.id)
    if workload is None:
        state.activity.tally.ignored["unknown_id"] += 1
        return foreign_id(event.tenant, event.id) or _not_live(state, event.id)
    if trespass := _trespass(state, event.tenant, workload):
        return trespass
    if problem := state.queue_of(workload).priority_problem(event.priority):
        state.activity.tally.ignored["not_allowed"] += 1
        return refused(Cause.NOT_ALLOWED, problem)
    was_so = workload.priority == event.priority
    lifecycle.withdraw_claim(state, workload)
    table.move(state, workload, table.Cause.REPRIORITIZE, priority=event.priority)
    state.advance_epoch()
    return (repeated if was_so else applied)(f"{event.id} has the priority {event.priority}")


def foreign_id(tenant: str | None, id_: str) -> Verdict | None:
    """The answer is the same whether or not the id exists, which is no business of a stranger's."""
    if tenant is None or id_.startswith(f"{tenant}/"):
        return None
    return refused(Cause.NOT_ALLOWED, f"the ids of this tenant start with {tenant}/")


def _not_live(state: State, id_: str) -> Verdict:
    if id_ in state.workloads.endings:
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


def _trespass(state: State, tenant: str | None, workload: Workload) -> Verdict | None:
    owner = state.queue_of(workload).spec.tenant or workload.spec.tenant
    if tenant == owner:
        return None
    state.activity.tally.ignored["not_allowed"] += 1
    whose = f"belongs to tenant {owner}: ask as that tenant" if owner else "is no tenant's"
    return foreign_id(tenant, workload.id) or refused(Cause.NOT_ALLOWED, f"{workload.id} {whose}")
