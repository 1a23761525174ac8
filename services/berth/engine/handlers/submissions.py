"""Lets a submission in, or says why not."""

import sys

from berth.engine.fleet.when_empty import has_room_when_empty
from berth.engine.handlers import workflows
from berth.engine.handlers.adoption import adopted_run
from berth.engine.handlers.changes import foreign_id
from berth.engine.handlers.defaults import add_default_requests
from berth.engine.handlers.verdicts import DONE, Verdict, applied, refused, repeated
from berth.engine.handlers.workflows import Rejection
from berth.engine.lifecycle import announce, eligibility
from berth.engine.lifecycle import transitions as lifecycle
from berth.engine.lifecycle.dependencies import tell_dependents
from berth.engine.lifecycle.evictions import evict
from berth.engine.lifecycle.restore import bind
from berth.engine.lifecycle.state import State
from berth.engine.lifecycle.table import NEW, Cause, move
from berth.engine.support.budget import NO_LIMIT
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.size import size_of
from berth.engine.workloads.workload import Workload
from berth.model import replies
from berth.model.decisions import EvictionReason, RejectionReason
from berth.model.events import Adopted, Submission, Submitted
from berth.model.limits import to_millis
from berth.model.quantity import MILLI, format_amount
from berth.model.state import Ending, Phase
from berth.model.status import WaitReason

_SUBMIT = Cause.SUBMIT


def on_submission(state: State, spec: Submitted | Adopted) -> Verdict:
    known, is_asked, digest = state.workloads, spec.request_id is not None, None
    if is_asked:
        spec.request_id = None
    if spec.pod_sets and isinstance(spec, Submitted):
        for pods in spec.pod_sets:  # Only adopted work is somewhere already.
            if pods.flavors or pods.nodes or pods.devices:
                pods.flavors, pods.nodes, pods.devices = {}, {}, {}
    if earlier := known.live.get(spec.id) or known.endings.get(spec.id):
        state.activity.tally.ignored["duplicate"] += 1
        return _on_repeat(spec, earlier) if is_asked else DONE
    if known.arrays and (task := known.find_task(spec.id)):
        state.activity.tally.ignored["duplicate"] += 1
        return _on_repeat(spec, task[0].task(task[1])) if is_asked else DONE
    queue = state.tree.resolve(spec.namespace, spec.queue)
    if queue is None:
        message = f"there is no queue or alias {spec.queue!r}: `berth queues` lists them"
        return _reject(state, spec, RejectionReason.UNKNOWN_QUEUE, message)
    has_defaults = queue.spec.default_requests.pairs or queue.spec.default_requests_per_device.pairs
    if has_defaults and isinstance(spec, Submitted):
        digest = spec.digest()
        add_default_requests(spec, queue.spec, state.settings)
    workload = _new_workload(state, spec, queue, digest)
    if rejection := _rejection(state, queue, workload) or _let_in(state, queue, workload):
        return _reject(state, spec, *rejection)
    return _welcome(state, queue, workload) if is_asked else DONE


def _let_in(state: State, queue: QueueState, workload: Workload) -> Rejection | None:
    known, spec, cancellation = state.workloads, workload.spec, None
    workload.arrival = state.next_order()
    if isinstance(spec, Submitted) and workflows.has_any(spec):
        outcome = workflows.enrol(state, workload, spec)
        if isinstance(outcome, tuple):
            return outcome
        cancellation = outcome
    else:
        known.add(workload)
    state.unsaved.submitted[workload] = spec
    state.advance_epoch()
    if workload.waits is not None:
        workflows.let_in(state, workload)
    elif type(spec) is Adopted:
        announce.queued(state, workload, True, False)
        workload.run = adopted_run(state, spec, queue)
        bind(state, queue, workload)
        lifecycle.admit(state, workload)
        drain_if_stopped(state, workload)
    else:
        announce.queued(state, workload, False, False)
        move(state, workload, _SUBMIT)
    if state.dependents.of:
        tell_dependents(state, workload.id)
    if cancellation or known.early_cancels or known.early_gates:
        eligibility.catch_up(state, workload, cancellation)
    return None


def _reject(state: State, spec: Submission, reason: RejectionReason, message: str) -> Verdict:
    announce.rejected(state, spec, reason, message)
    return refused(replies.Cause(reason.value), message)


def _on_repeat(spec: Submission, earlier: Workload | Ending) -> Verdict:
    """Berth 0.1 kept no digest of finished work, so there the same id counts as the same work."""
    is_live = isinstance(earlier, Workload)
    digest = earlier.sent_digest() if isinstance(earlier, Workload) else earlier.digest
    if stranger := foreign_id(spec.tenant, spec.id):
        return stranger
    if digest in (None, spec.digest()):
        return repeated(f"{spec.id} was submitted before{'' if is_live else ', and has finished'}")
    whose = "another workload" if is_live else "another workload that has lately finished"
    return refused(replies.Cause.ID_IN_USE, f"{spec.id} is the id of {whose}: choose another")


def _welcome(state: State, queue: QueueState, workload: Workload) -> Verdict:
    if workload.run is not None or workload.phase is Phase.FINISHED:
        return applied(f"{workload.id} is accepted")
    shape = queue.shape_of(workload)
    reason = shape.hopeless
    if reason is None and not any(
        choice.gang is None
        or has_room_when_empty(state.fleet, state.fleet.variant(choice.gang, NO_LIMIT, frozenset()))
        for choice in shape.minimums
    ):
        reason = WaitReason.NO_NODE_FITS
    if reason is None:
        return applied(f"{workload.id} is queued")
    message = f"{workload.id} is queued, but {replies.NEVER_FITS_BECAUSE[reason]}: see `berth why`"
    return Verdict(replies.Result.APPLIED, message, replies.Cause.NEVER_FITS, reason)


def drain_if_stopped(state: State, workload: Workload) -> None:
    queue = state.queue_of(workload)
    if workload.phase is Phase.ADMITTED and queue.spec.stop_policy == "HoldAndDrain":
        evict(state, workload, EvictionReason.QUEUE_STOPPED, f"queue {queue.name} is drained")


def _new_workload(
    state: State, spec: Submitted | Adopted, queue: QueueState, digest: int | None
) -> Workload:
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
    submitted, spec.time = state.elapsed(spec.time), None
    if submitted == state.last_submitted:
        submitted = state.last_submitted  # A burst shares one number too.
    state.last_submitted = submitted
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
        name=spec.name,
        size=size_of(spec),
        digest=digest,
        terms=state.tree.terms_of(class_name),
    )


def _rejection(state: State, queue: QueueState, workload: Workload) -> Rejection | None:
    spec, classes = workload.spec, queue.config.priority_classes
    if spec.priority_class is not None and spec.priority_class not in classes:
        message = f"the config has no priority class {spec.priority_class!r}"
        return RejectionReason.UNKNOWN_PRIORITY_CLASS, message
    if type(spec) is Adopted:
        return None  # It runs already, and only operators can say so.
    if problem := _trespass(state, spec, queue):
        return RejectionReason.NOT_ALLOWED, problem
    limits = queue.spec
    if problem := queue.priority_problem(workload.priority):
        return RejectionReason.NOT_ALLOWED, problem
    # A class also gives protection and grace, which a lower `priority` beside it would keep.
    if spec.priority_class is not None and queue.priority_problem(
        classes[spec.priority_class].priority
    ):
        message = (
            f"the class {spec.priority_class} is above the maxPriority of {queue.name}, "
            f"{limits.max_priority}: ask for a lower class, or for none"
        )
        return RejectionReason.NOT_ALLOWED, message
    if limits.max_runtime_seconds and (spec.max_runtime_seconds or 0) > limits.max_runtime_seconds:
        message = f"{queue.name} allows a maxRuntimeSeconds of {limits.max_runtime_seconds:g}"
        return RejectionReason.NOT_ALLOWED, message
    if problem := _lack_of_space(state, queue, workload):
        return RejectionReason.QUEUE_FULL, f"{problem}: submit it later"
    return None


def _lack_of_space(state: State, queue: QueueState, workload: Workload) -> str | None:
    limits, most, size = queue.spec, state.settings.max_stored_bytes, workload.size
    if (waiting := queue.waiting()) >= limits.max_pending:
        return f"{queue.name} has its maxPending of {limits.max_pending:,} waiting"
    if (array := workload.spec.array) and waiting + array.most_tasks() > limits.max_pending:
        return f"its tasks would take {queue.name} past its maxPending of {limits.max_pending:,}"
    if queue.users is not None and (for_each := queue.users.limits.max_pending) is not None:
        user = workload.spec.user
        if queue.users.user(user or "").pending() + (array.most_tasks() if array else 1) > for_each:
            who = user or "work with no user"
            return f"it would take {who} past the {for_each:,} that one user may have waiting"
    if (queue.pending_bytes + size) * MILLI > limits.max_pending_bytes:
        limit = format_amount(limits.max_pending_bytes)
        return f"its {size:,} bytes would take {queue.name} past its maxPendingBytes of {limit}"
    # A queue may have as much as it leaves free, so there is always some left for the next one.
    if (queue.stored_bytes + size + state.workloads.stored_bytes) * MILLI > most:
        limit = format_amount(most)
        return f"{queue.name} has all that one queue can of the pool's maxStoredBytes, {limit}"
    return None


def _trespass(state: State, spec: Submission, queue: QueueState) -> str | None:
    owner = queue.spec.tenant
    if owner is not None and spec.tenant != owner:
        return f"queue {queue.name} takes work only from the topic of tenant {owner}"
    if spec.tenant is not None:
        stranger = foreign_id(spec.tenant, spec.id)
        return stranger.message if stranger else None
    prefix, slash, _ = spec.id.partition("/")
    if slash and prefix in state.tree.tenants:
        return f"ids that start with {prefix}/ belong to tenant {prefix}"
    return None
