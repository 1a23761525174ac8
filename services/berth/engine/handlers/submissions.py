"""What producers ask for: submissions, cancellations and changes of priority."""

import sys

from berth.engine.handlers.adoption import adopted_run
from berth.engine.lifecycle import announce
from berth.engine.lifecycle import transitions as lifecycle
from berth.engine.lifecycle.evictions import evict
from berth.engine.lifecycle.restore import bind
from berth.engine.lifecycle.state import State
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.workload import Workload
from berth.model.decisions import EvictionReason, Outcome, RejectionReason
from berth.model.events import Adopted, Cancelled, Reprioritized, Submission, Submitted
from berth.model.limits import MAX_REMEMBERED_IDS, to_millis
from berth.model.state import Phase

Refusal = tuple[RejectionReason, str]


def on_submission(state: State, spec: Submitted | Adopted) -> None:
    if spec.id in state.workloads or spec.id in state.endings:
        state.activity.tally.ignored["duplicate"] += 1
        return
    queue = state.layout.resolve(spec.namespace, spec.queue)
    if queue is None:
        message = f"there is no queue or alias {spec.queue!r}: `berth queues` lists them"
        announce.rejected(state, spec, RejectionReason.UNKNOWN_QUEUE, message)
        return
    workload = _new_workload(state, spec, queue)
    if refusal := _refusal(state, workload):
        announce.rejected(state, spec, *refusal)
        return

    adopted = isinstance(spec, Adopted)
    workload.arrival = state.next_order()
    state.workloads[spec.id] = workload
    state.unsaved.submitted.append(workload)
    state.turn_over()
    announce.queued(state, workload, adopted)
    if isinstance(spec, Adopted):
        workload.run = adopted_run(state, spec, queue)
    bind(state, workload)
    if adopted:
        lifecycle.admit(state, workload, adopted=True)
        drain_if_stopped(state, workload)
    else:
        lifecycle.enter(state, workload, Phase.WAITING)
    if state.early_cancels and state.early_cancels.pop((spec.tenant, spec.id), None) is not None:
        state.unsaved.early_cancels.append((spec.tenant, spec.id, None))
        _cancel(state, workload)


def drain_if_stopped(state: State, workload: Workload) -> None:
    if workload.phase is Phase.ADMITTED and workload.queue.spec.stop_policy == "HoldAndDrain":
        evict(
            state, workload, EvictionReason.QUEUE_STOPPED, f"queue {workload.queue_name} is drained"
        )


def on_cancelled(state: State, event: Cancelled) -> None:
    if workload := state.workloads.get(event.id):
        if _may_touch(state, event.tenant, workload):
            _cancel(state, workload)
    elif event.id in state.endings:
        state.activity.tally.ignored["duplicate"] += 1
    elif (key := (event.tenant, event.id)) not in state.early_cancels:
        # It may have overtaken its submission. It counts only for one from the same topic.
        state.early_cancels[key] = state.now
        state.unsaved.early_cancels.append((*key, state.now))
        if len(state.early_cancels) > MAX_REMEMBERED_IDS:
            state.unsaved.early_cancels.append((*state.early_cancels.popitem(last=False)[0], None))


def on_reprioritized(state: State, event: Reprioritized) -> None:
    workload = state.workloads.get(event.id)
    if workload is None:
        state.activity.tally.ignored["unknown_id"] += 1
    elif _is_too_high(workload.queue, event.priority):
        state.activity.tally.ignored["not_allowed"] += 1
    elif _may_touch(state, event.tenant, workload):
        if workload.phase is Phase.CLAIMING:
            lifecycle.withdraw_claim(state, workload)
        lifecycle.leave(state, workload)
        workload.priority = event.priority
        lifecycle.enter(state, workload, workload.phase)
        state.turn_over()


def _cancel(state: State, workload: Workload) -> None:
    if workload.phase is Phase.ADMITTED:
        evict(state, workload, EvictionReason.CANCELLED, "it was withdrawn")
    elif workload.phase is Phase.EVICTING:
        workload.current.outcome, workload.current.may_retry = Outcome.CANCELLED, False
        state.unsaved.workloads[workload] = None
    elif workload.phase is not Phase.FINISHED:
        if workload.phase is Phase.CLAIMING:
            lifecycle.withdraw_claim(state, workload)
        lifecycle.leave(state, workload)
        lifecycle.finish(state, workload, Outcome.CANCELLED)


def _new_workload(state: State, spec: Submitted | Adopted, queue: QueueState) -> Workload:
    # Many workloads repeat these few names.
    spec.queue, spec.class_ = sys.intern(spec.queue), sys.intern(spec.class_)
    spec.namespace = sys.intern(spec.namespace)

    class_name, priority = spec.priority_class, spec.priority
    if class_name is None and priority is None:
        class_name = state.layout.default_priority_class
    if priority is None:
        priority_class = queue.config.priority_classes.get(class_name or "")
        priority = priority_class.priority if priority_class else 0
    seconds = spec.max_runtime_seconds
    if seconds is None and isinstance(spec, Submitted):
        seconds = queue.spec.default_runtime_seconds or queue.spec.max_runtime_seconds
    submitted = state.now if spec.time is None else min(spec.time, state.now)
    return Workload(
        *(spec.id, queue.name, 0, priority, submitted, submitted, class_name),
        runtime_limit=None if seconds is None else to_millis(seconds),
        spec=spec,
        queue=queue,
    )


def _refusal(state: State, workload: Workload) -> Refusal | None:
    spec, queue = workload.spec, workload.queue
    if spec.priority_class is not None and spec.priority_class not in queue.config.priority_classes:
        message = f"the config has no priority class {spec.priority_class!r}"
        return RejectionReason.UNKNOWN_PRIORITY_CLASS, message
    if isinstance(spec, Adopted):
        return None  # It runs already, and only operators can say so.
    if problem := _trespass(state, spec, queue):
        return RejectionReason.NOT_ALLOWED, problem
    limits = queue.spec
    if _is_too_high(queue, workload.priority):
        message = f"{queue.name} has a maxPriority of {limits.max_priority}: ask for no more"
        return RejectionReason.NOT_ALLOWED, message
    if limits.max_runtime_seconds and (spec.max_runtime_seconds or 0) > limits.max_runtime_seconds:
        message = f"{queue.name} allows a maxRuntimeSeconds of {limits.max_runtime_seconds:g}"
        return RejectionReason.NOT_ALLOWED, message
    if len(queue.pending) >= limits.max_pending:
        message = (
            f"{queue.name} has its maxPending of {limits.max_pending:,} waiting: submit it later"
        )
        return RejectionReason.QUEUE_FULL, message
    return None


def _is_too_high(queue: QueueState, priority: int) -> bool:
    return queue.spec.max_priority is not None and priority > queue.spec.max_priority


def _trespass(state: State, spec: Submission, queue: QueueState) -> str | None:
    owner = queue.spec.tenant
    if owner is not None and spec.tenant != owner:
        return f"queue {queue.name} takes work only from the topic of tenant {owner}"
    if spec.tenant is not None:
        prefix = f"{spec.tenant}/"
        return None if spec.id.startswith(prefix) else f"the ids of this tenant start with {prefix}"
    prefix, slash, _ = spec.id.partition("/")
    if slash and prefix in state.layout.tenants:
        return f"ids that start with {prefix}/ belong to tenant {prefix}"
    return None


def _may_touch(state: State, tenant: str | None, workload: Workload) -> bool:
    allowed = tenant == (workload.queue.spec.tenant or workload.spec.tenant)
    if not allowed:
        state.activity.tally.ignored["not_allowed"] += 1
    return allowed
