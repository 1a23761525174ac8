"""Writes the decisions about workloads."""

from berth.engine.fleet.gang import Constraints
from berth.engine.lifecycle.state import State
from berth.engine.workloads.workload import Workload
from berth.model import decisions
from berth.model.decisions import AdmittedPodSet, Outcome, RejectionReason
from berth.model.events import PodSet, Submission
from berth.model.explanation import Eviction
from berth.model.quantity import ByFlavor, Resources
from berth.model.state import Grant


def _head(state: State, workload: Workload) -> tuple[int, int, str, str, str]:
    return state.next_seq(), state.now, workload.id, workload.queue_name, workload.spec.class_


def queued(state: State, workload: Workload, adopted: bool) -> None:
    spec = workload.spec
    state.decisions.append(
        decisions.Queued(
            *_head(state, workload),
            namespace=spec.namespace,
            name=spec.name or spec.id,
            priority=workload.priority,
            submitted_time=workload.submitted,
            user=spec.user,
            adopted=adopted,
        )
    )
    state.activity.note_enqueued(workload, "submitted")


def rejected(state: State, spec: Submission, reason: RejectionReason, message: str) -> None:
    state.decisions.append(
        decisions.Rejected(
            state.next_seq(), state.now, spec.id, spec.queue, spec.class_, reason, message
        )
    )


def admitted(state: State, workload: Workload, adopted: bool) -> None:
    spec, grants = workload.spec, workload.current.grants
    borrowed = borrowed_by(workload)
    pod_sets = zip(spec.all_pod_sets(), grants, strict=True)
    state.decisions.append(
        decisions.Admitted(
            *_head(state, workload),
            attempt=workload.attempt,
            namespace=spec.namespace,
            name=spec.name or spec.id,
            priority=workload.priority,
            borrowing=bool(borrowed),
            borrowed=borrowed,
            pod_sets=tuple([_pod_set(workload, pods, grant) for pods, grant in pod_sets]),
            payload=spec.payload,
            adopted=adopted,
            master_address=workload.loads[0][0].address if workload.loads else None,
            user=spec.user,
        )
    )
    state.activity.note_admitted(workload, state.now, adopted)


def borrowed_by(workload: Workload) -> ByFlavor:
    """The part of an admitted workload that lies above its queue's own quota."""
    borrowed: dict[str, dict[str, int]] = {}
    for account, amount in workload.demand.items():
        excess = min(amount, account.present.used - account.total)
        if excess > 0 and account.parent is not None and not workload.queue.shares_fleet:
            borrowed.setdefault(account.flavor, {})[account.resource] = excess
    return {flavor: Resources(borrowed[flavor]) for flavor in sorted(borrowed)} if borrowed else {}


def _pod_set(workload: Workload, pods: PodSet, grant: Grant) -> AdmittedPodSet:
    selector, tolerations = pods.node_selector, pods.tolerations
    if (known := workload.queue.config.flavors) and not workload.queue.shares_fleet:
        flavors = [known[name] for name in dict.fromkeys(grant.flavors.values()) if name in known]
        merged = Constraints.of(pods, flavors)
        selector, tolerations = dict(merged.selector), merged.tolerations
    return AdmittedPodSet(
        *(pods.name, grant.count, pods.requests, grant.flavors, selector, tolerations),
        *(grant.nodes, grant.devices),
    )


def evicted(state: State, workload: Workload, eviction: Eviction, deadline: int) -> None:
    state.decisions.append(
        decisions.Evicted(
            *_head(state, workload),
            attempt=workload.attempt,
            reason=eviction.reason,
            message=eviction.message,
            deadline=deadline,
            nodes=workload.nodes(),
            by=eviction.by,
        )
    )
    state.activity.note_movement(workload, eviction.reason)


def requeued(state: State, workload: Workload, forced: bool) -> None:
    state.decisions.append(
        decisions.Requeued(*_head(state, workload), workload.attempt, workload.nodes(), forced)
    )
    state.activity.note_enqueued(workload, "requeued")


def finished(state: State, workload: Workload, outcome: Outcome, forced: bool) -> None:
    run = workload.run
    message = run.message if run else None
    if message is None and run and run.eviction and outcome is not Outcome.SUCCEEDED:
        message = run.eviction.message
    state.decisions.append(
        decisions.Finished(
            *_head(state, workload),
            attempt=workload.attempt,
            nodes=workload.nodes(),
            outcome=outcome,
            forced=forced,
            exit_code=run.exit_code if run else None,
            message=message,
        )
    )
