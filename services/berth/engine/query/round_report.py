"""Sums up the rounds since the last report, by queue."""

from collections import Counter, defaultdict
from heapq import nlargest

from msgspec.structs import replace

from berth.engine.admission.request import Request
from berth.engine.lifecycle.activity import Movement
from berth.engine.lifecycle.state import State
from berth.engine.query import status
from berth.engine.query.evidence import gather
from berth.engine.query.node_findings import node_finding
from berth.engine.query.reasons import group_reasons
from berth.engine.workloads import rate
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.workload import Group
from berth.model.config import RateLimit
from berth.model.decisions import EvictionReason
from berth.model.quantity import MILLI, Resources
from berth.model.rounds import BlockedGroup, QueueRound, RoundReport, Totals
from berth.model.state import Bucket, Phase
from berth.model.status import NodeReason, WaitReason

_MAX_QUEUES = 100
_MAX_GROUPS = 10
_MAX_RESOURCES = 32
_MAX_EXCLUSIONS = 10
# The work that a report may spend on counting excluded nodes, and on one search for that.
_DETAIL_UNITS, _SEARCH_UNITS = 6000, 500
_NODE_REASONS = (
    WaitReason.NO_NODE_FITS,
    WaitReason.NO_UNIFORM_DOMAIN,
    WaitReason.RESERVED_FOR_OTHER,
)

# These come about unasked, and Berth 0.1 refuses a report with a reason that it does not know.
_AS_TAINTS = {NodeReason.FAULT: "berth/faulty", NodeReason.AVOIDED: "berth/failures"}
_ASIDE = {Phase.BACKOFF: WaitReason.BACKOFF, Phase.CLAIMING: WaitReason.AWAITING_VICTIMS}

Movements = list[tuple[Movement, int]]


def take(state: State) -> RoundReport | None:
    activity, seq = state.activity, state.counters.seq
    if seq == activity.reported_seq and not activity.reblocked:
        return None
    by_queue: dict[str, Movements] = {name: [] for name in activity.reblocked}
    movements = activity.take_movements()
    for movement, times in movements:
        by_queue.setdefault(movement.queue, []).append((movement, times))
    queues = [state.tree.queues[name] for name in by_queue if name in state.tree.queues]
    listed = nlargest(
        _MAX_QUEUES, queues, key=lambda q: (sum(n for _, n in by_queue[q.name]), len(q.pending))
    )
    details = _NodeDetails(state)

    decided = seq > activity.reported_seq
    report = RoundReport(
        round=activity.rounds,
        time=state.on_clock(state.now),
        revision=state.counters.revision,
        first_seq=activity.reported_seq + 1 if decided else None,
        last_seq=seq if decided else None,
        termination=state.termination,
        considered=activity.considered,
        skipped_by_shape=activity.skipped,
        tokens=_tokens(state.settings.rate_limit, state.counters.bucket, state.now),
        nodes=len(state.fleet.nodes),
        capacity=Resources(state.fleet.capacity) or None,
        admitted=_totals(movements, evictions=False),
        evicted=_totals(movements, evictions=True),
        queues=[_queue(state, queue, by_queue[queue.name], details) for queue in listed],
        omitted_queues=len(queues) - len(listed),
    )
    activity.reported_seq, activity.considered, activity.skipped = seq, 0, 0
    activity.reblocked.clear()
    return report


class _NodeDetails:
    def __init__(self, state: State) -> None:
        self._state = state
        self._last_unit = state.effort.units + _DETAIL_UNITS

    def add_to(self, blocked: BlockedGroup, group: Group) -> None:
        state = self._state
        if blocked.reason not in _NODE_REASONS or state.effort.units > self._last_unit:
            return
        request = Request(state, state.queue_of(group.first), group.first, group.shape)
        if unplaced := gather(request, state.rules, _SEARCH_UNITS).unplaced:
            finding = node_finding(request, unplaced[0])
            blocked.pod_set, blocked.needed = finding.pod_set, finding.needed
            blocked.fitted = finding.fitted
            blocked.excluded_nodes = [
                replace(each, reason=NodeReason.TAINT, key=_AS_TAINTS[each.reason])
                if each.reason in _AS_TAINTS
                else each
                for each in finding.excluded[:_MAX_EXCLUSIONS]
            ]


def _queue(
    state: State, queue: QueueState, movements: Movements, details: _NodeDetails
) -> QueueRound:
    blocked = []
    for group, reason, size in nlargest(
        _MAX_GROUPS, group_reasons(state, queue), key=lambda r: r[2]
    ):
        if reason is not None:
            blocked.append(BlockedGroup(reason=reason, workloads=size, example=group.first.id))
            details.add_to(blocked[-1], group)
    for phase, reason in _ASIDE.items():
        if ids := [workload.id for workload in queue.aside if workload.phase is phase]:
            blocked.append(BlockedGroup(reason=reason, workloads=len(ids), example=ids[0]))
    held: dict[str, dict[str, int]] = {}
    for (priority_class, resource), amount in queue.held_by_class.items():
        held.setdefault(priority_class, {})[resource] = amount
    return QueueRound(
        queue=queue.name,
        weight=queue.weight / MILLI,
        share=status.share(queue),
        tokens=_tokens(queue.spec.rate_limit, queue.bucket, state.now),
        pending=queue.waiting(),
        usage=status.usage(queue),
        allocated_by_priority_class={name: Resources(held[name]) for name in sorted(held)},
        admitted=_totals(movements, evictions=False),
        evicted=_totals(movements, evictions=True),
        blocked=nlargest(_MAX_GROUPS, blocked, key=lambda group: group.workloads),
    )


def _tokens(limit: RateLimit | None, bucket: Bucket | None, now: int) -> int | None:
    return None if limit is None else rate.level(limit, bucket, now) // rate.POD


def _totals(movements: Movements, evictions: bool) -> Totals | None:
    chosen = [each for each in movements if (each[0].reason is not None) == evictions]
    if not chosen:
        return None
    workloads = pods = 0
    resources: dict[str, int] = defaultdict(int)
    by_class: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    by_reason: dict[EvictionReason, int] = defaultdict(int)
    for movement, times in chosen:
        workloads += times
        pods += movement.pods * times
        for name, amount in movement.resources:
            resources[name] += amount * times
            if movement.priority_class is not None:
                by_class[movement.priority_class][name] += amount * times
        if movement.reason is not None:
            by_reason[movement.reason] += times
    return Totals(
        workloads=workloads,
        pods=pods,
        resources=_bounded(resources),
        by_priority_class={name: _bounded(by_class[name]) for name in sorted(by_class)},
        by_reason=dict(by_reason),
    )


def _bounded(resources: dict[str, int]) -> Resources:
    """Users make up resources, and a report must fit in a message."""
    is_small = len(resources) <= _MAX_RESOURCES
    return (
        status.shared(resources)
        if is_small
        else Resources(Counter(resources).most_common(_MAX_RESOURCES))
    )
