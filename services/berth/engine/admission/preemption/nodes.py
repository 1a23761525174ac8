"""Whom an owner may evict for the sake of its nodes, where the rules of quota leave it stuck.

It must end up within its own queue's quota. A borrower may then lose more than it borrows, and
work that needs no quota at all counts as borrowing the nodes that it is on.
"""

from collections.abc import Iterator
from heapq import merge
from itertools import chain, takewhile

from berth.engine.admission.preemption.search import Victims, VictimSearch
from berth.engine.admission.request import Request
from berth.engine.quota.accounts import UNLIMITED, Demand, Member
from berth.engine.support.conditions import NEVER, Condition, Gauge, at_least
from berth.engine.workloads.queue import QueueState, Scope
from berth.engine.workloads.workload import Workload
from berth.model.decisions import EvictionReason


def has_unmetered_rivals(request: Request, demand: Demand) -> Condition:
    queue = request.queue
    if not (queue.config.settings.ignored_resources and _may_own(queue, demand)):
        return NEVER
    highest = _highest_unmetered(queue, request.workload.priority)
    return at_least(_LowestUnmetered(queue.scope, queue.root), -highest)


def choose(search: VictimSearch) -> Victims | None:
    queue = search.queue
    if not _may_own(queue, search.demand):
        return None
    own_path = set(queue.path())
    rivals = [
        rival
        for rival in search.rivals()
        if all(each.is_over(search.short) for each in rival.path() if each not in own_path)
    ]
    search.prefer(())
    search.nominal_only, tried = True, search.tried
    theirs = (each[2] for each in merge(*map(search.candidates, rivals)))
    own = (each[2] for each in search.candidates(queue))
    for workload in chain(_unmetered(search), theirs, own):
        if search.has_removed(workload):
            continue
        if workload.queue_name != queue.name:
            search.remove(workload, EvictionReason.COHORT_RECLAMATION)
        elif search.tried > tried:
            search.remove(workload, EvictionReason.IN_QUEUE_PREEMPTION)
        else:
            break  # Its own work alone has been tried.
        if search.goal_is_met():
            return search.conclude(True)
    return search.conclude(False)


def _may_own(queue: QueueState, demand: Demand) -> bool:
    return (
        queue.spec.preemption.reclaim_within_cohort != "Never"
        and queue.parent is not None
        and any(demand.values())
        and all(amount <= account.nominal for account, amount in demand.items())
    )


def _highest_unmetered(queue: QueueState, priority: int) -> int:
    return priority - (queue.spec.preemption.reclaim_within_cohort != "Any")


def _unmetered(search: VictimSearch) -> Iterator[Workload]:
    queue, dry_run = search.queue, search.dry_run
    assert dry_run is not None
    highest = _highest_unmetered(queue, search.preemptor.priority)
    runs = reversed(queue.scope.unmetered.get(queue.root, ()))
    for _, workload in takewhile(lambda victim: victim[1].priority <= highest, runs):
        search.budget.spend(1)
        if workload.queue_name != queue.name and any(dry_run.suits(n) for n, _ in workload.loads):
            yield workload


class _LowestUnmetered(Gauge, frozen=True):
    """Negated, the lowest priority of such work in a tree."""

    scope: Scope
    root: Member

    def read(self) -> int:
        runs = self.scope.unmetered.get(self.root)
        return -runs[-1][1].priority if runs else -UNLIMITED
