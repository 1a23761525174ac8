"""Chooses whom to evict so that a workload can start: as few as will do, or nobody."""

from berth.engine.admission.preemption import estimate, fair, nodes, tiered
from berth.engine.admission.preemption.nodes import has_unmetered_rivals
from berth.engine.admission.preemption.search import (
    Victims,
    VictimSearch,
    has_own_victims,
    has_rivals,
    may_seek_victims,
    own_victims_up_to,
)
from berth.engine.admission.request import Request
from berth.engine.quota.accounts import Demand
from berth.engine.support.conditions import NEVER, Condition, all_of

__all__ = [
    "VictimSearch",
    "Victims",
    "find_victims",
    "has_own_victims",
    "has_unmetered_rivals",
    "may_reclaim",
    "may_seek_victims",
    "own_victims_up_to",
]


def find_victims(search: VictimSearch) -> Victims | None:
    choose = fair.choose if search.queue.scope.fair else tiered.choose
    if search.budget.reserve and not estimate.prepare(search):
        return None
    try:
        victims = choose(search)
        if victims is not None or search.dry_run is None:
            return victims
        if would_do := search.prefer_those_that_free_nodes():
            victims = choose(search)
        if victims is None and (would_do or search.queue.root in search.queue.scope.unmetered):
            victims = nodes.choose(search)
        return victims
    finally:
        search.restore()


def may_reclaim(request: Request, demand: Demand) -> Condition:
    """What a search needs before it could take a victim from another queue."""
    if (rivals := has_rivals(request, demand)) is NEVER:
        return NEVER
    has_claim = fair.has_claim if request.queue.scope.fair else tiered.has_claim
    return all_of([has_claim(request, demand), rivals])
