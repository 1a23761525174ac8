"""What producers ask for: submissions, cancellations and changes of priority."""

import sys

from berth.engine.handlers.adoption import adopted_run
from berth.engine.handlers.defaults import add_default_requests
from berth.engine.lifecycle import announce
from berth.engine.lifecycle import transitions as lifecycle
from berth.engine.lifecycle.evictions import evict
from berth.engine.lifecycle.restore import bind
from berth.engine.lifecycle.state import State
from berth.engine.lifecycle.table import NEW, Cause, move
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.workload import Workload
from berth.model.decisions import EvictionReason, Outcome, RejectionReason
from berth.model.events import Adopted, Cancelled, Reprioritized, Submission, Submitted
from berth.model.limits import MAX_REMEMBERED_IDS, to_millis
from berth.model.quantity import MILLI, format_amount
from berth.model.state import Phase

Refusal = tuple[RejectionReason, str]

_SUBMIT = Cause.SUBMIT


def on_submission(state: State, spec: Submitted | Adopted) -> None:
    known = state.workloads
    if spec.id in known.live or spec.id in known.endings:
        state.activity.tally.ignored["duplicate"] += 1
        return
    queue = state.tree.resolve(spec.namespace, spec.queue)
    if queue is None:
        message = f"there is no queue or alias {spec.queue!r}: `berth queues` lists them"
        announce.rejected(state, spec, RejectionReason.UNKNOWN_QUEUE, message)
        return
    if isinstance(spec, Submitted):
        if queue.spec.default_requests.pairs or queue.spec.default_requests_per_device.pairs:
            add_default_requests(spec, queue.spec, state.settings)
        for pods in spec.pod_sets:  # Only adopted work is somewhere already.
            if pods.flavors or pods.nodes or pods.devices:
                pods.flavors, pods.nodes, pods.devices = {}, {}, {}
    workload = _new_workload(state, spec, queue)
    if refusal := _refusal(state, queue, workload):
        announce.rejected(state, spec, *refusal)
        return

    adopted = isinstance(spec, Adopted)
    workload.arrival = state.next_order()
    known.add(workload)
    state.unsaved.submitted.append(workload)
    state.advance_epoch()
    announce.queued(state, workload, adopted)
    if isinstance(spec, Adopted):
        workload.run = adopted_run(state, spec, queue)
        bind(state, queue, workload)
        lifecycle.admit(state, workload)
        drain_if_stopped(state, workload)
    else:
        workload.preemptible, workload.grace = state.tree.terms_of(workload.priority_class)
        move(state, workload, _SUBMIT)
    if known.early_cancels and known.early_cancels.pop((spec.tenant, spec.id), None) is not None:
        state.unsaved.early_cancels.append((spec.tenant, spec.id, None))
        _cancel(state, workload)


def drain_if_stopped(state: State, workload: Workload) -> None:
    queue = state.queue_of(workload)
    if workload.phase is Phase.ADMITTED and queue.spec.stop_policy == "HoldAndDrain":
        evict(state, workload, EvictionReason.QUEUE_STOPPED, f"queue {queue.name} is drained")


def on_cancelled(state: State, event: Cancelled) -> None:
    if workload := state.workloads.live.get(event.id):
        if _may_touch(state, event.tenant, workload):
            _cancel(state, workload)
    elif event.id in state.workloads.endings:
        state.activity.tally.ignored["duplicate"] += 1
    elif (key := (event.tenant, event.id)) not in state.workloads.early_cancels:
        # It may have overtaken its submission. It counts only for one from the same topic.
        cancels = state.workloads.early_cancels
        cancels[key] = state.now
        state.unsaved.early_cancels.append((*key, state.now))
        if len(cancels) > MAX_REMEMBERED_IDS:
            state.unsaved.early_cancels.append((*cancels.popitem(last=False)[0], None))


def on_reprioritized(state: State, event: Reprioritized) -> None:
    workload = state.workloads.live.get(event.id)
    if workload is None:
        state.activity.tally.ignored["unknown_id"] += 1
    elif _is_too_high(state.queue_of(workload), event.priority):
        state.activity.tally.ignored["not_allowed"] += 1
    elif _may_touch(state, event.tenant, workload):
        lifecycle.withdraw_claim(state, workload)
        move(state, workload, Cause.REPRIORITIZE, priority=event.priority)
        state.advance_epoch()


def _cancel(state: State, workload: Workload) -> None:
    if workload.phase is Phase.ADMITTED:
        evict(state, workload, EvictionReason.CANCELLED, "it was withdrawn")
    elif workload.phase is Phase.EVICTING:
        workload.current.outcome, workload.current.may_retry = Outcome.CANCELLED, False
        state.unsaved.workloads[workload] = None
    elif workload.phase is not Phase.FINISHED:
        lifecycle.withdraw_claim(state, workload)
        lifecycle.finish(state, workload, Cause.CANCEL, Outcome.CANCELLED)


def _new_workload(state: State, spec: Submitted | Adopted, queue: QueueState) -> Workload:
    # Many workloads repeat these few names.
    spec.queue, spec.class_ = sys.intern(spec.queue), sys.intern(spec.class_)
    spec.namespace = sys.intern(spec.namespace)

    class_name, priority = spec.priority_class, spec.priority
    if class_name is None and priority is None:
        class_name = state.tree.default_priority_class
    if priority is None:
        priority_class = queue.config.priority_classes.get(class_name or "")
        priority = priority_class.priority if priority_class else 0
    seconds = spec.max_runtime_seconds
    if seconds is None and isinstance(spec, Submitted):
        seconds = queue.spec.default_runtime_seconds or queue.spec.max_runtime_seconds
    if spec.time == state.last_submitted:
        spec.time = state.last_submitted  # A burst shares one number too.
    state.last_submitted = spec.time
    submitted = state.elapsed(spec.time)
    return Workload(
        spec.id,
        queue.name,
        0,
        priority,
        submitted,
        submitted,
        class_name,
        runtime_limit=None if seconds is None else to_millis(seconds),
        phase=NEW,
        spec=spec,
        size=spec.size(),
    )


def _refusal(state: State, queue: QueueState, workload: Workload) -> Refusal | None:
    spec, classes = workload.spec, queue.config.priority_classes
    if spec.priority_class is not None and spec.priority_class not in classes:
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
    # A class also gives protection and grace, which a lower `priority` beside it would keep.
    if spec.priority_class is not None and _is_too_high(
        queue, classes[spec.priority_class].priority
    ):
        message = (
            f"the class {spec.priority_class} is above the maxPriority of {queue.name}, "
            f"{limits.max_priority}: ask for a lower class, or for none"
        )
        return RejectionReason.NOT_ALLOWED, message
    if limits.max_runtime_seconds and (spec.max_runtime_seconds or 0) > limits.max_runtime_seconds:
        message = f"{queue.name} allows a maxRuntimeSeconds of {limits.max_runtime_seconds:g}"
        return RejectionReason.NOT_ALLOWED, message
    if problem := _lack_of_space(state, queue, workload.size):
        return RejectionReason.QUEUE_FULL, f"{problem}: submit it later"
    return None


def _lack_of_space(state: State, queue: QueueState, size: int) -> str | None:
    limits, most = queue.spec, state.settings.max_stored_bytes
    if len(queue.pending) >= limits.max_pending:
        return f"{queue.name} has its maxPending of {limits.max_pending:,} waiting"
    if (queue.pending_bytes + size) * MILLI > limits.max_pending_bytes:
        limit = format_amount(limits.max_pending_bytes)
        return f"its {size:,} bytes would take {queue.name} past its maxPendingBytes of {limit}"
    # A queue may have as much as it leaves free, so there is always some left for the next one.
    if (queue.stored_bytes + size + state.workloads.stored_bytes) * MILLI > most:
        limit = format_amount(most)
        return f"{queue.name} has all that one queue can of the pool's maxStoredBytes, {limit}"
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
    if slash and prefix in state.tree.tenants:
        return f"ids that start with {prefix}/ belong to tenant {prefix}"
    return None


def _may_touch(state: State, tenant: str | None, workload: Workload) -> bool:
    allowed = tenant == (state.queue_of(workload).spec.tenant or workload.spec.tenant)
    if not allowed:
        state.activity.tally.ignored["not_allowed"] += 1
    return allowed
