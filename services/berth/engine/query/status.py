"""The present state of queues and of the pool."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

from berth.engine.lifecycle.state import State
from berth.engine.query.node_status import NODE_STATES, node_state
from berth.engine.query.reasons import standing_reason, stretches
from berth.engine.query.workload_status import size_of
from berth.engine.quota.accounts import SHARE_BITS, WEIGHTLESS, Account, Demand, Member
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.workload import Group, Workload
from berth.model.quantity import MILLI, ByFlavor, Resources
from berth.model.state import Phase
from berth.model.status import (
    PoolStatus,
    QueueStatus,
    WaitReason,
)

# None is for those whom nothing stops.
ReasonCounts = dict[WaitReason | None, int]

# What is shown for a borrower of weight 0, since JSON has no infinity.
_WEIGHTLESS_SHARE = 1e9
# Users make up resources, and a status must fit in a message.
_MAX_RESOURCES = 512
_MAX_SHARED = 8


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


def pool(state: State) -> PoolStatus:
    fleet, queues = state.fleet, state.tree.queues.values()
    nodes = dict.fromkeys(NODE_STATES.values(), 0)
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
