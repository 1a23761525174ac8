"""Victims without fair sharing: borrowers that the preemptor has a claim on, others, its own."""

from collections.abc import Iterator
from heapq import heapify, heappop, heapreplace
from typing import NamedTuple

from berth.engine.admission.preemption.trial import Candidate, Trial, Victims
from berth.engine.quota.accounts import Member
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.workload import Workload
from berth.model.decisions import EvictionReason

_CLAIMED, _UNCLAIMED, _OWN = 1, 2, 3


class _Source(NamedTuple):
    tier: int
    queue: QueueState
    # From the queue up to, but without, the lowest cohort that it shares with the preemptor.
    branch: list[Member]


def search(trial: Trial) -> Victims | None:
    sources = list(_other_queues(trial))
    tiers = {source.tier for source in sources}
    never_borrows = trial.queue.spec.preemption.borrow_within_cohort.policy == "Never"
    at_quota = any(account.used >= account.nominal for account in trial.short)
    if not tiers or (never_borrows and at_quota):
        passes = [False]
    elif never_borrows and _CLAIMED not in tiers:
        passes = [True, False]
    else:
        passes = [False, True]

    sources.append(_Source(_OWN, trial.queue, []))
    for trial.nominal_only in passes:
        if victims := trial.conclude(_remove_until_met(trial, sources)):
            return victims
    trial.nominal_only = False
    return None


def _other_queues(trial: Trial) -> Iterator[_Source]:
    rivals = trial.rivals()
    claims = _claims(trial) if rivals else {}
    for queue in rivals:
        branch: list[Member] = []
        fork: Member = queue
        while fork not in claims and fork.parent is not None:
            branch.append(fork)
            fork = fork.parent
        if _is_over(trial, branch[1:]) and next(trial.candidates(queue), None):
            yield _Source(_CLAIMED if claims[fork] else _UNCLAIMED, queue, branch)


def _claims(trial: Trial) -> dict[Member, bool]:
    """For each cohort above the preemptor: can a member on the way there hold the whole demand?"""
    claims: dict[Member, bool] = {}
    demand, held = list(trial.demand.items()), False
    for member in trial.queue.path():
        claims[member] = held
        held = held or all(amount <= account.unused() for account, amount in demand)
        demand = [(a.parent, max(0, amount - a.spare())) for a, amount in demand if a.parent]
    return claims


def _is_over(trial: Trial, branch: list[Member]) -> bool:
    return all(member.is_over(trial.short) for member in branch)


def _remove_until_met(trial: Trial, sources: list[_Source]) -> bool:
    heads: list[tuple[bool, int, int, Workload, _Source, Iterator[Candidate]]] = []
    for source in sources:
        rest = trial.candidates(source.queue)
        if first := next(rest, None):
            heads.append((first[0], source.tier, first[1], first[2], source, rest))
    heapify(heads)
    while heads:
        _, _, _, workload, source, rest = heads[0]
        reason = _reason(trial, source.tier, workload)
        # Both tests that fail for one candidate of a queue fail for its later ones too.
        if reason is None or not _is_over(trial, source.branch):
            heappop(heads)
            continue
        trial.remove(workload, reason)
        if trial.goal_is_met():
            return True
        if after := next(rest, None):
            heapreplace(heads, (after[0], source.tier, after[1], after[2], source, rest))
        else:
            heappop(heads)
    return False


def _reason(trial: Trial, tier: int, candidate: Workload) -> EvictionReason | None:
    """Under which rule a candidate goes, or None if this pass may not take it."""
    if tier == _OWN:
        return EvictionReason.IN_QUEUE_PREEMPTION
    if tier == _CLAIMED:
        return EvictionReason.COHORT_RECLAMATION
    rule = trial.queue.spec.preemption.borrow_within_cohort
    if (
        rule.policy == "LowerPriority"
        and candidate.priority < trial.preemptor.priority
        and (
            rule.max_priority_threshold is None or candidate.priority <= rule.max_priority_threshold
        )
    ):
        return EvictionReason.RECLAIM_WHILE_BORROWING
    return EvictionReason.COHORT_RECLAMATION if trial.nominal_only else None
