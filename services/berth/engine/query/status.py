"""The present state of queues, workloads, nodes and the pool."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice

from berth.engine.fleet.node import Node
from berth.engine.lifecycle.state import State
from berth.engine.query.reasons import group_reasons, ineligibility, standing_reason, stretches
from berth.engine.quota.accounts import SHARE_BITS, WEIGHTLESS, Account, Demand, Member
from berth.engine.workloads.array import Array
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.shape import total_requests
from berth.engine.workloads.workload import Group, Workload
from berth.model.events import Submission
from berth.model.indexes import write_ranges
from berth.model.quantity import MILLI, ByFlavor, Resources
from berth.model.state import Phase, Streak
from berth.model.status import (
    NodeReason,
    NodeState,
    NodeStatus,
    PoolStatus,
    QueueStatus,
    WaitReason,
    WorkloadState,
    WorkloadStatus,
)
from berth.model.text import counted

# None is for those whom nothing stops.
ReasonCounts = dict[WaitReason | None, int]

# What is shown for a borrower of weight 0, since JSON has no infinity.
_WEIGHTLESS_SHARE = 1e9
# Users make up resources, and a status must fit in a message.
_MAX_RESOURCES = 512
_MAX_SHARED = 8
_NODE_STATES: dict[NodeReason | None, NodeState] = {
    None: "ready",
    NodeReason.LOST: "lost",
    NodeReason.CORDONED: "cordoned",
    NodeReason.FAULT: "faulty",
    NodeReason.PRESSURE: "pressure",
}


def by_flavor(amounts: Iterable[tuple[Account, int]]) -> ByFlavor:
    flavors: dict[str, dict[str, int]] = {}
    for account, amount in amounts:
        resources = flavors.setdefault(account.flavor, {})
        resources[account.resource] = resources.get(account.resource, 0) + amount
    return {flavor: shared(resources) for flavor, resources in flavors.items()}


def shared(amounts: dict[str, int]) -> Resources:
    """Queues repeat a few amounts, and one that is shared is written only once."""
    return Resources(amounts) if len(amounts) > _MAX_SHARED else _cached(*amounts.items())


@lru_cache(maxsize=4096)
def _cached(*pairs: tuple[str, int]) -> Resources:
    return Resources(pairs)


def share(member: Member) -> float:
    exact = member.share()
    return _WEIGHTLESS_SHARE if exact >= WEIGHTLESS else round(exact * MILLI / (1 << SHARE_BITS), 6)


def usage(queue: QueueState) -> ByFlavor:
    accounts = queue.accounts.values()
    return by_flavor([(a, a.present.used) for a in accounts if a.present.used or a.is_listed])


def queue(state: State, queue: QueueState, counted: ReasonCounts | None = None) -> QueueStatus:
    """With `counted`, it takes the reasons of those in line from there, and plans nothing."""
    blocked, fronts = held_back(queue)
    ineligible, oldest = sum(blocked.values()), _oldest_wait(queue, fronts)
    if counted is None:
        _count_line(state, queue, fronts, blocked)
    else:
        in_line = len(queue.pending) - len(queue.aside) + sum(behind for _, behind in fronts)
        for reason, count in _scaled(counted, in_line).items():
            if reason:
                blocked[reason] += count
    backlog = queue.line.backlog.totals([(queue.shape_of(front), n) for front, n in fronts])
    pods, resources = backlog.pods, dict(backlog.resources)
    for workload in queue.aside:
        blocked[standing_reason(state, workload) or WaitReason.BACKOFF] += 1
        count, requests = size_of(workload)
        pods += count
        for name, amount in requests.pairs[: max(0, _MAX_RESOURCES - len(resources))]:
            resources[name] = resources.get(name, 0) + amount

    return QueueStatus(
        queue=queue.name,
        class_=queue.spec.class_,
        cohort=queue.spec.cohort,
        time=state.on_clock(state.now),
        active=queue.active,
        pending=queue.waiting(),
        admitted=queue.admitted,
        running=queue.running,
        evicting=queue.evicting,
        backoff=sum(workload.phase is Phase.BACKOFF for workload in queue.aside),
        blocked={reason: count for reason, count in blocked.items() if count},
        pending_pods=pods,
        pending_resources=shared(resources),
        oldest_pending_time=None if oldest is None else state.on_clock(oldest),
        share=share(queue),
        nominal={quota.flavor: _nominal(queue, quota.flavor) for quota in queue.spec.quotas},
        usage=usage(queue),
        reserved=by_flavor(islice(_reserved(state, queue).items(), _MAX_RESOURCES)),
        unmet_demand=by_flavor(backlog.unmet.items()),
        ineligible=ineligible,
    )


def _count_line(
    state: State,
    queue: QueueState,
    fronts: list[tuple[Workload, int]],
    blocked: dict[WaitReason, int],
) -> None:
    by_group: dict[Group, WaitReason | None] = {}
    for groups, reason, size in stretches(state, queue):
        if reason:
            blocked[reason] += size
        if fronts:
            by_group |= dict.fromkeys(groups, reason)
    for front, behind in fronts:
        if front.group and (reason := by_group[front.group]):
            blocked[reason] += behind


def _scaled(counts: ReasonCounts, total: int) -> ReasonCounts:
    """The line may have grown or shrunk since they were counted, or be counted only in part."""
    if not (counted := sum(counts.values())):
        return {}
    scaled = {reason: count * total // counted for reason, count in counts.items()}
    scaled[max(counts, key=counts.__getitem__)] += total - sum(scaled.values())
    return scaled


def held_back(queue: QueueState) -> tuple[dict[WaitReason, int], list[tuple[Workload, int]]]:
    """The ineligible by reason, and each array's front with how many wait for room behind it."""
    counts: dict[WaitReason, int] = defaultdict(int)
    for reason, count in queue.obstacles.items():
        if reason:
            counts[reason] = count
    fronts = []
    for array in queue.arrays:
        eligible = array.eligible_behind() if array.in_line else 0
        counts[array.obstacle() or WaitReason.ARRAY_LIMIT] += array.behind() - eligible
        counts[WaitReason.AWAITING_DEPENDENCY] += array.asleep(array.blocked)
        fronts += [(front, eligible) for front in array.in_line]
    return counts, fronts


def _oldest_wait(queue: QueueState, fronts: list[tuple[Workload, int]]) -> int | None:
    """A task joins the pending only as its array's front, long after its wait began."""
    if not queue.pending:
        return None
    others = (workload for workload in queue.pending if workload.spec.array is None)
    candidates = [*islice(others, 1), *queue.aside, *(front for front, _ in fronts)]
    return min([workload.since for workload in candidates], default=None)


def _reserved(state: State, queue: QueueState) -> dict[Account, int]:
    reserved: dict[Account, int] = {}
    demands: list[Demand] = [hold.demand for hold in state.holds.of.get(queue, ())]
    for demand in demands + [workload.demand for workload in queue.aside]:
        for account, amount in demand.items():
            reserved[account] = reserved.get(account, 0) + amount
    return reserved


def _nominal(queue: QueueState, flavor: str) -> Resources:
    """One flavor may be listed for more than one resource group."""
    quotas = [quota.nominal for quota in queue.spec.quotas if quota.flavor == flavor]
    return quotas[0] if len(quotas) == 1 else Resources(p for q in quotas for p in q.pairs)


def state_of(workload: Workload) -> WorkloadState:
    if not workload.phase.holds_resources:
        return "waiting"
    if workload.phase is Phase.EVICTING:
        return "evicting"
    return "admitted" if workload.current.started is None else "running"


def workloads(state: State) -> Iterator[WorkloadStatus]:
    for event in state.before_config:
        if isinstance(event, Submission):
            yield before_config(state, event)
    holding: dict[QueueState, list[Workload]] = {}
    for workload in state.workloads.live.values():
        if workload.phase.holds_resources:
            holding.setdefault(state.queue_of(workload), []).append(workload)
    for queue in state.tree.queues.values():
        yield from (describe(state, workload) for workload in holding.get(queue, ()))
        if queue.waiting():
            yield from _waiting(state, queue)


def _waiting(state: State, queue: QueueState) -> Iterator[WorkloadStatus]:
    """Those that wait for room in the order of the line, and then the ineligible."""
    reasons = {group: reason for group, reason, _ in reversed(group_reasons(state, queue))}
    asleep = [sleeper(array, p) for array in queue.arrays for p in array.positions()]
    ineligible, position, behind_head = [], 0, False
    for workload in sorted([*queue.pending, *queue.ineligible, *asleep], key=line_order):
        reason = standing_reason(state, workload)
        if workload.phase is Phase.INELIGIBLE and ineligibility(state, workload):
            ineligible.append(describe(state, workload, None, reason))
            continue
        if reason is None and (group := stand_in(state, workload).group):
            reason = WaitReason.BEHIND_HEAD if behind_head else reasons[group]
            behind_head = queue.strict
        position += 1
        yield describe(state, workload, position, reason)
    yield from ineligible


def sleeper(array: Array, position: int) -> Workload:
    """A task that is asleep, as the workload that it would be."""
    task = array.task(position)
    task.phase = Phase.INELIGIBLE
    if task.waits is None:
        task.since = max(task.since, array.facts.since or 0)
    return task


def stand_in(state: State, workload: Workload) -> Workload:
    """For a task that is not in line, its array's front, which waits for the same."""
    if workload.phase is Phase.INELIGIBLE and workload.spec.array is not None:
        return next(iter(state.workloads.arrays[workload.spec.id].in_line), workload)
    return workload


def line_order(workload: Workload) -> tuple[int, int]:
    return -workload.priority, workload.arrival


def size_of(workload: Workload) -> tuple[int, Resources]:
    pod_sets = workload.spec.all_pod_sets()
    counts = [part.count for part in (workload.run.grants if workload.run else pod_sets)]
    return sum(counts), total_requests(pod_sets, counts)


def in_state_since(workload: Workload) -> int:
    if not workload.phase.holds_resources:
        return workload.since
    run = workload.current
    return run.eviction.time if run.eviction else run.started or run.time


def describe(
    state: State, workload: Workload, position: int | None = None, reason: WaitReason | None = None
) -> WorkloadStatus:
    pods, requests = size_of(workload)
    return WorkloadStatus(
        id=workload.id,
        queue=workload.queue_name,
        class_=workload.spec.class_,
        user=workload.spec.user,
        state=state_of(workload),
        priority=workload.priority,
        attempt=workload.attempt,
        pods=pods,
        requests=requests,
        submitted_time=state.on_clock(workload.submitted),
        since=state.on_clock(in_state_since(workload)),
        position=position,
        reason=reason,
        nodes=workload.nodes() if workload.phase.holds_resources else {},
        array=workload.spec.id if workload.spec.array else None,
        index=workload.index(),
        name=_name(workload.name, workload.spec.id if workload.spec.array else workload.id),
    )


def before_config(state: State, spec: Submission) -> WorkloadStatus:
    counts = [pods.count for pods in spec.all_pod_sets()]
    return WorkloadStatus(
        id=spec.id,
        queue=spec.queue,
        class_=spec.class_,
        user=spec.user,
        state="waiting",
        priority=spec.priority or 0,
        attempt=0,
        pods=sum(counts),
        requests=total_requests(spec.all_pod_sets(), counts),
        submitted_time=state.on_clock(spec.time or 0),
        since=state.on_clock(spec.time or 0),
        reason=WaitReason.NO_CONFIG,
        name=_name(spec.name, spec.id),
    )


def _name(name: str | None, id_: str) -> str | None:
    return None if name == id_ else name


def node_state(node: Node) -> NodeState:
    return _NODE_STATES[node.closed()]


def cordon_reason(node: Node) -> str | None:
    return node.cordon_reason or (node.maintenance.reason if node.maintenance else None)


def node(state: State, node: Node) -> NodeStatus:
    holding = {w: loads for w, loads in node.residents.items() if w.phase.holds_resources}
    allocated: Counter[str] = Counter()
    for loads in holding.values():
        for load in loads:
            allocated.update({name: each * load.count for name, each in load.requests.pairs})
    window, trial = node.maintenance, node.streak.until if node.streak else None
    details = {
        "removed, or not yet heard from": not node.seen,
        "fell silent with most of the fleet": node.silent,
        "cordoned": node.is_cordoned() and node.closed_as_lost(),
        "draining" if holding else "drained": node.drain,
        "in maintenance": window is not None and window.has_begun,
        "maintenance is planned": window is not None and not window.has_begun,
        f"cannot start work: {node.fault}": node.fault is not None,
        _failures(node.streak): trial is not None,
        f"short of {node.pressure}": node.pressure is not None,
        **{
            f"{name} {write_ranges(sorted(set(indexes)))} out of use": bool(indexes)
            for name, indexes in node.faulty_devices.items()
        },
    }
    return NodeStatus(
        node=node.name,
        state=node_state(node),
        detail=", ".join(text for text, applies in details.items() if applies) or None,
        labels=node.labels,
        taints=node.taints,
        static=node.static,
        capacity=node.capacity,
        allocated=Resources(allocated),
        workloads=sorted(workload.id for workload in holding),
        version=node.version,
        runs_commands=node.runs_commands,
        reason=cordon_reason(node),
        start_time=state.on_clock(window.start) if window else None,
        end_time=state.on_clock(window.end) if window and window.end else None,
        faulty_devices=node.faulty_devices,
        retry_time=None if trial is None else state.on_clock(trial),
    )


def _failures(streak: Streak | None) -> str:
    if streak is None or streak.until is None:
        return ""
    failed = f"{counted(streak.count, 'workload')} failed here in a row"
    if streak.is_closed:
        return f"closed for a while, as {failed} and such work succeeds elsewhere"
    return f"{failed}, so their users' work keeps off it for a while"


def pool(state: State) -> PoolStatus:
    fleet, queues = state.fleet, state.tree.queues.values()
    nodes = dict.fromkeys(_NODE_STATES.values(), 0)
    for each in fleet.known():
        nodes[node_state(each)] += 1
    reserved: Counter[str] = Counter()
    for waiting in queues:
        for account, amount in _reserved(state, waiting).items():
            reserved[account.resource] += amount
    return PoolStatus(
        seq=state.counters.seq,
        time=state.on_clock(state.now),
        revision=state.counters.revision,
        paused=state.settings.paused,
        nodes=nodes,
        nodes_silent=bool(fleet.silent),
        capacity=Resources(fleet.capacity),
        allocated=Resources(+fleet.allocated),
        reserved=Resources(reserved.most_common(_MAX_RESOURCES)),
        cohort_shares={name: share(cohort) for name, cohort in state.tree.cohorts.items()},
        objects={
            "workloads": len(state.workloads.live) + sum(each.asleep for each in queues),
            "nodes": len(fleet.nodes),
            "shapes": sum(len(each.line.groups) for each in queues),
            "timers": len(state.workload_timers) + len(state.holds.timers) + len(state.node_timers),
            "remembered_ids": len(state.workloads.endings),
        },
    )
