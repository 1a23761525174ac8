"""Victims without fair sharing: borrowers that the preemptor has a claim on, others, its own."""

from collections.abc import Iterator
from heapq import heapify, heappop, heapreplace
from itertools import dropwhile
from typing import NamedTuple

from berth.engine.admission.preemption.search import (
    Candidate,
    Victims,
    VictimSearch,
    own_victims_up_to,
)
from berth.engine.admission.request import Request
from berth.engine.quota.accounts import Demand, Member
from berth.engine.quota.gauges import Owed, Unused
from berth.engine.support.conditions import ALWAYS, Condition, all_of, any_of, at_least
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.workload import Workload
from berth.model.decisions import EvictionReason

_CLAIMED, _UNCLAIMED, _OWN = 1, 2, 3


class _Source(NamedTuple):
    tier: int
    queue: QueueState
    # From the queue up to, but without, the lowest cohort that it shares with the preemptor.
    branch: list[Member]


def has_claim(request: Request, demand: Demand) -> Condition:
    """It ends up within its own quota, or a cohort's on its side, or it may outrank others."""
    queue, wanted = request.queue, [(account, n) for account, n in demand.items() if n]
    if queue.spec.preemption.borrow_within_cohort.policy != "Never":
        return ALWAYS
    own = all_of([at_least(Unused(a, own_victims_up_to(request, a)), n) for a, n in wanted])
    if queue.parent is None or queue.parent.parent is None:
        return own
    return any_of([own, all_of([at_least(Owed(account), n) for account, n in wanted])])


def choose(search: VictimSearch) -> Victims | None:
    def has_no_victim(source: _Source) -> bool:
        is_over = _is_over(search, source.branch[1:])
        return not (is_over and next(search.candidates(source.queue), None))

    sources = list(dropwhile(has_no_victim, _other_queues(search))) if search.queue.parent else []
    never_borrows = search.queue.spec.preemption.borrow_within_cohort.policy == "Never"
    at_quota = any(account.used >= account.nominal for account in search.short)
    if not sources or (never_borrows and at_quota):
        passes = [False]
    elif never_borrows and all(has_no_victim(each) for each in sources if each.tier == _CLAIMED):
        passes = [True, False]
    else:
        passes = [False, True]

    sources.append(_Source(_OWN, search.queue, []))
    for search.nominal_only in passes:
        if victims := search.conclude(_remove_until_met(search, sources)):
            return victims
    search.nominal_only = False
    return None


def _other_queues(search: VictimSearch) -> Iterator[_Source]:
    rivals = search.rivals()
    claims = _claims(search) if rivals else {}
    search.budget.spend(len(rivals) // 2)
    for queue in rivals:
        branch: list[Member] = []
        fork: Member = queue
        while fork not in claims and fork.parent is not None:
            branch.append(fork)
            fork = fork.parent
        yield _Source(_CLAIMED if claims[fork] else _UNCLAIMED, queue, branch)


def _claims(search: VictimSearch) -> dict[Member, bool]:
    """For each cohort above the preemptor: can a member on the way there hold the whole demand?"""
    claims: dict[Member, bool] = {}
    demand, held = list(search.demand.items()), False
    for member in search.queue.path():
        claims[member] = held
        held = held or all(amount <= account.unused() for account, amount in demand)
        demand = [(a.parent, max(0, amount - a.spare())) for a, amount in demand if a.parent]
    return claims


def _is_over(search: VictimSearch, branch: list[Member]) -> bool:
    return all(member.is_over(search.short) for member in branch)


def _remove_until_met(search: VictimSearch, sources: list[_Source]) -> bool:
    heads: list[tuple[bool, int, int, Workload, _Source, Iterator[Candidate] | None]] = []
    for source in sources:
        # Most queues lose nothing, so their candidates are listed only once their turn may come.
        if first := search.earliest_possible(source.queue):
            heads.append((first[0], source.tier, first[1], first[2], source, None))
    heapify(heads)
    while heads:
        _, _, _, workload, source, rest = heads[0]
        if rest is None:
            rest = search.candidates(source.queue)
        else:
            reason = _reason(search, source.tier, workload)
            # Both tests that fail for one candidate of a queue fail for its later ones too.
            if reason is None or not _is_over(search, source.branch):
                heappop(heads)
                continue
            search.remove(workload, reason)
            if search.goal_is_met():
                return True
        if after := next(rest, None):
            heapreplace(heads, (after[0], source.tier, after[1], after[2], source, rest))
        else:
            heappop(heads)
    return False


def _reason(search: VictimSearch, tier: int, candidate: Workload) -> EvictionReason | None:
    """Under which rule a candidate goes, or None if this pass may not take it."""
    if tier == _OWN:
        return EvictionReason.IN_QUEUE_PREEMPTION
    if tier == _CLAIMED:
        return EvictionReason.COHORT_RECLAMATION
    rule = search.queue.spec.preemption.borrow_within_cohort
    if (
        rule.policy == "LowerPriority"
        and candidate.priority < search.preemptor.priority
        and (
            rule.max_priority_threshold is None or candidate.priority <= rule.max_priority_threshold
        )
    ):
        return EvictionReason.RECLAIM_WHILE_BORROWING
    return EvictionReason.COHORT_RECLAMATION if search.nominal_only else None
