"""When a workload starts if its line goes in order, all run to their limits, and no more come.

It adds up amounts, and so knows nothing of backfill, other queues' lines or who would be evicted.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from heapq import heappop, heappush

from berth.engine.admission.request import Request
from berth.engine.backfill.reservation import Reservation
from berth.engine.query.ahead import Place
from berth.engine.quota.accounts import UNLIMITED, Account
from berth.engine.workloads.shape import total_requests
from berth.engine.workloads.workload import Workload

_MAX_STEPS = 2000
# What limits a resource: the queue's own cap, the quota of its tree, and the nodes.
_CAP, _TREE, _NODES = range(3)
_Limit = tuple[int, str]


def likely_start(request: Request, place: Place) -> int | None:
    """None if that depends on work with no limit, or on too much work to go through."""
    if not (place.is_whole() and request.shape.choices):
        return None
    in_turn, alone = _in_turn(request, place), _alone(request)
    if in_turn is None or alone is None or max(in_turn, alone) <= request.pool.now:
        return None
    return max(in_turn, alone)


def _alone(request: Request) -> int | None:
    """With nobody ahead. This does know which nodes come free."""
    scope, now = request.queue.scope, request.pool.now
    if not request.pool.placing or request.shape.has_choices or len(scope.ending) > _MAX_STEPS:
        return now
    choice = request.shape.choices[0]
    reservation = Reservation(request.pool.fleet, scope, request.queue.root)
    reservation.update(choice.demand, request.gang_of(choice))
    return reservation.start


def _in_turn(request: Request, place: Place) -> int | None:
    accounts = {a for choice in request.shape.choices for a, n in choice.demand.items() if n}
    free, time, steps = _free(request, accounts), request.pool.now, 0
    running = _running(request, {account.root for account in accounts})
    next_run = next(running, None)
    started: list[tuple[int, int, dict[_Limit, int]]] = []
    for workload, left in *place.before, (request.workload, 1):
        pod_sets = workload.spec.all_pod_sets()
        wanted = total_requests(pod_sets, [pods.min_count or pods.count for pods in pod_sets])
        needs = {limit: amount for limit in free if (amount := wanted.get(limit[1]))}
        if workload is not request.workload and request.queue.shape_of(workload).hopeless:
            continue
        while left:
            if (steps := steps + 1) > _MAX_STEPS:
                return None
            if (count := min([left, *[free[key] // n for key, n in needs.items()]])) > 0:
                left, taken = left - count, {key: count * n for key, n in needs.items()}
                free.subtract(taken)
                if (end := workload.release_by(time)) is not None:
                    heappush(started, (end, steps, taken))
                continue
            if next_run and not (started and started[0][0] < next_run[0]):
                (end, freed), next_run = next_run, next(running, None)
            elif started:
                end, _, freed = heappop(started)
            else:
                return None
            time = max(time, end)
            free.update({key: amount for key, amount in freed.items() if key in free})
    return time


def _free(request: Request, accounts: set[Account]) -> Counter[_Limit]:
    free, fleet = Counter[_Limit](), request.pool.fleet
    for account in () if request.queue.catalog.shares_fleet else accounts:
        free[_TREE, account.resource] += account.root.unused()
        if account.parent and account.cap < UNLIMITED:
            free[_CAP, account.resource] += account.headroom()
    for pods in request.shape.pod_sets if request.pool.placing else ():
        for name in pods.requests:
            free[_NODES, name] = fleet.capacity.get(name, 0) - fleet.allocated[name]
    return free


def _running(request: Request, slots: set[Account]) -> Iterator[tuple[int, Mapping[_Limit, int]]]:
    for end, _, workload in request.queue.scope.ending:
        yield end, _freed_by(workload, request, slots)


def _freed_by(workload: Workload, request: Request, slots: set[Account]) -> Counter[_Limit]:
    freed = Counter[_Limit]()
    for account, amount in workload.demand.items():
        if account.root in slots:
            freed[_TREE, account.resource] += amount
            freed[_CAP, account.resource] += amount * (account.member is request.queue)
    for _, load in workload.loads:
        for name, each in load.requests.pairs:
            freed[_NODES, name] += each * load.count
    return freed
