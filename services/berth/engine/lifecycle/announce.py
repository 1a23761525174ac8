"""Writes the decisions about workloads."""

from itertools import repeat, takewhile

from berth.engine.fleet.gang import Constraints
from berth.engine.fleet.locality import Path, labels_for, level_at, path_of
from berth.engine.lifecycle.state import State
from berth.engine.workloads.array import STARTED, SUCCEEDED, Array
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.size import bare_size
from berth.engine.workloads.workload import Workload
from berth.model import decisions
from berth.model.decisions import AdmittedPodSet, CancelReason, Outcome, RejectionReason
from berth.model.events import PodSet, Submission, with_index
from berth.model.explanation import Eviction
from berth.model.indexes import write_ranges
from berth.model.quantity import ByFlavor, Resources
from berth.model.state import Cancellation, Grant, Run

# About what a decision takes beside its submission, and what each node adds to that.
_DECISION_BYTES, _NODE_BYTES = 256, 32
_CANCEL_REASONS = frozenset(CancelReason)


def _next_seq(state: State, workload: Workload) -> int:
    state.decision_bytes += _DECISION_BYTES + _NODE_BYTES * len(workload.loads)
    state.counters.seq += 1
    return state.counters.seq


def queued(state: State, workload: Workload, adopted: bool, ineligible: bool) -> None:
    spec = workload.spec
    state.decisions.append(
        decisions.Queued(
            _next_seq(state, workload),
            state.now,
            workload.id,
            workload.queue_name,
            workload.spec.class_,
            namespace=spec.namespace,
            name=spec.name or workload.id,
            priority=workload.priority,
            submitted_time=workload.submitted,
            user=spec.user,
            adopted=adopted,
            ineligible=ineligible,
        )
    )
    if spec.array is not None:
        _name_array(state, workload)
    state.activity.note_enqueued(workload, "submitted")


def _name_array(state: State, task: Workload) -> None:
    decision = state.decisions[-1]
    assert isinstance(decision, decisions.Queued | decisions.Admitted | decisions.Finished)
    decision.array, decision.index = task.spec.id, task.index()
    if isinstance(decision, decisions.Admitted):
        decision.payload = with_index(decision.payload, decision.index or 0)


def array_queued(state: State, array: Array) -> None:
    head, spec = array.head, array.head.spec
    state.decisions.append(
        decisions.ArrayQueued(
            _next_seq(state, head),
            state.now,
            head.id,
            head.queue_name,
            spec.class_,
            indexes=array.spec.indexes,
            tasks=len(array.states),
            name=spec.name or head.id,
            user=spec.user,
        )
    )


def array_finished(state: State, array: Array, outcome: Outcome, why: Cancellation | None) -> None:
    head, states = array.head, zip(array.indexes, array.states, strict=True)
    others = () if outcome is Outcome.SUCCEEDED else states
    state.decisions.append(
        decisions.ArrayFinished(
            _next_seq(state, head),
            state.now,
            head.id,
            head.queue_name,
            head.spec.class_,
            outcome=outcome,
            counts=array.counts(),
            unsuccessful=write_ranges(i for i, byte in others if byte != SUCCEEDED + STARTED),
            reason=why.reason if why else None,
            message=why.message if why else None,
            by=why.by if why else None,
            cancelled_by=why.user if why else None,
        )
    )


def rejected(state: State, spec: Submission, reason: RejectionReason, message: str) -> None:
    state.decisions.append(
        decisions.Rejected(
            state.next_seq(),
            state.now,
            spec.id,
            spec.queue,
            spec.class_,
            reason,
            message,
            spec.name,
            spec.user,
        )
    )


def admitted(state: State, workload: Workload, run: Run, adopted: bool) -> None:
    spec, grants = workload.spec, run.grants
    queue = state.tree.queues[workload.queue_name]
    borrowed = borrowed_by(queue, workload)
    if queue.last_admitted[0] is not grants:
        pod_sets = tuple(map(_pod_set, repeat(state), repeat(queue), spec.all_pod_sets(), grants))
        queue.last_admitted = grants, pod_sets
    state.decision_bytes += workload.size or bare_size(spec)
    was_ineligible = workload.waits is not None or spec.array is not None
    state.decisions.append(
        decisions.Admitted(
            _next_seq(state, workload),
            state.now,
            workload.id,
            workload.queue_name,
            workload.spec.class_,
            attempt=workload.attempt,
            namespace=spec.namespace,
            name=spec.name or workload.id,
            priority=workload.priority,
            borrowing=bool(borrowed),
            borrowed=borrowed,
            pod_sets=queue.last_admitted[1],
            payload=spec.payload,
            adopted=adopted,
            master_address=workload.loads[0][0].address if workload.loads else None,
            user=spec.user,
            max_runtime_seconds=spec.max_runtime_seconds,
            uniformity_label=spec.uniformity_label,
            lease_seconds=queue.spec.lease_seconds if run.lease else None,
            eligible_time=workload.since if was_ineligible else None,
        )
    )
    if spec.array is not None:
        _name_array(state, workload)
    state.activity.note_admitted(queue, workload, state.now, adopted, was_ineligible)


def borrowed_by(queue: QueueState, workload: Workload) -> ByFlavor:
    """The part of an admitted workload that lies above its queue's own quota."""
    borrowed: dict[str, dict[str, int]] = {}
    for account, amount in workload.demand.items():
        excess = account.present.used - account.total
        if excess > 0 and amount and account.parent is not None and not queue.catalog.shares_fleet:
            borrowed.setdefault(account.flavor, {})[account.resource] = min(amount, excess)
    return {flavor: Resources(borrowed[flavor]) for flavor in sorted(borrowed)} if borrowed else {}


def _pod_set(state: State, queue: QueueState, pods: PodSet, grant: Grant) -> AdmittedPodSet:
    selector, tolerations, flavors = pods.node_selector, pods.tolerations, []
    if (known := queue.config.flavors) and not queue.catalog.shares_fleet:
        flavors = [known[name] for name in dict.fromkeys(grant.flavors.values()) if name in known]
        merged = Constraints.of(pods, flavors, has_command=False)
        selector, tolerations = dict(merged.selector), merged.tolerations
    level, path = None, Path()
    if pods.topology is not None and grant.nodes:
        labels = labels_for(state.settings, flavors)
        paths = [path_of(n, state.fleet.nodes[n].labels, labels) or () for n in grant.nodes]
        same = takewhile(lambda values: len(set(values)) == 1, zip(*paths, strict=False))
        if path := tuple([values[0] for values in same]):
            level = level_at(labels, len(path))
    return AdmittedPodSet(
        pods.name,
        grant.count,
        pods.requests,
        grant.flavors,
        selector,
        tolerations,
        grant.nodes,
        grant.devices,
        pods.node_affinity,
        pods.one_per_node,
        level,
        path,
    )


def evicted(state: State, workload: Workload, eviction: Eviction, deadline: int) -> None:
    state.decisions.append(
        decisions.Evicted(
            _next_seq(state, workload),
            state.now,
            workload.id,
            workload.queue_name,
            workload.spec.class_,
            attempt=workload.attempt,
            reason=eviction.reason,
            message=eviction.message,
            deadline=deadline,
            nodes=workload.nodes(),
            by=eviction.by,
            admission_seq=workload.current.seq,
        )
    )
    state.activity.note_movement(workload, eviction.reason)


def requeued(state: State, workload: Workload, forced: bool) -> None:
    state.decisions.append(
        decisions.Requeued(
            _next_seq(state, workload),
            state.now,
            workload.id,
            workload.queue_name,
            workload.spec.class_,
            attempt=workload.attempt,
            nodes=workload.nodes(),
            forced=forced,
            reason=_why_requeued(workload.current),
        )
    )
    state.activity.note_enqueued(workload, "requeued")


def _why_requeued(run: Run) -> str:
    if run.eviction is not None:
        return run.eviction.reason.value
    if run.outcome is not None:
        return run.outcome.value
    return run.reason or "Stopped"


def finished(
    state: State, workload: Workload, outcome: Outcome, forced: bool, why: Cancellation | None
) -> None:
    run = workload.run
    message, reason = (run.message, run.reason) if run else (None, None)
    if why is not None and why.reason:
        message, reason = why.message, why.reason
    elif reason is not None and outcome is not Outcome.FAILED:
        reason = reason if outcome is Outcome.CANCELLED and reason in _CANCEL_REASONS else None
    if message is None and run and run.eviction and outcome is not Outcome.SUCCEEDED:
        message = run.eviction.message
    state.decisions.append(
        decisions.Finished(
            _next_seq(state, workload),
            state.now,
            workload.id,
            workload.queue_name,
            workload.spec.class_,
            attempt=workload.attempt,
            nodes=workload.nodes() if workload.loads else {},
            outcome=outcome,
            forced=forced,
            exit_code=run.exit_code if run else None,
            message=message,
            reason=reason,
            name=workload.spec.name or workload.id,
            user=workload.spec.user,
            by=why.by if why else None,
            cancelled_by=why.user if why else None,
        )
    )
    if workload.spec.array is not None:
        _name_array(state, workload)
