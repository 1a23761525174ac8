"""The answer for one workload: its plan, or why it has none and what that waits for.

The rules come first, as they are quick. Only a workload that they let through is searched for.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter

from msgspec import Struct

from berth.engine.admission.backfilling import Backfilling
from berth.engine.admission.request import Pool, Request
from berth.engine.admission.rules import Blocked, Rule
from berth.engine.admission.rules.nodes import PodsThatFit, lack_of_room
from berth.engine.admission.rules.quota import has_quota
from berth.engine.admission.search import NO_VICTIMS, Plan, Search, placed
from berth.engine.quota.gauges import Free
from berth.engine.support.budget import Effort, OverBudget
from berth.engine.support.conditions import NEVER, Condition, Gauge, all_of, any_of, at_least
from berth.engine.workloads.shape import Choice
from berth.model.status import WaitReason

_LACKS_QUOTA = WaitReason.INSUFFICIENT_QUOTA
# Enough to evict over ten thousand runs.
_RESERVE_UNITS = 300_000


class Refusal(Struct):
    blocked: Blocked
    # For each of the shape's `minimums`. It has no plan until one is met, or until `wake_at`.
    until: list[Condition]
    wake_at: int | None = None
    # The choice that came furthest if the rules refused them all, and otherwise the search.
    choice: Choice | None = None
    search: Search | None = None
    cost: int = 0


class CutShort(Struct):
    """A search whose first try ran out of budget. A step may end before its second."""

    second_try: Callable[[], Plan | Refusal]
    cost: int = 0

    def finish(self, effort: Effort) -> Plan | Refusal:
        before, answer = effort.units, self.second_try()
        answer.cost = self.cost + effort.units - before
        return answer


def plan(request: Request, rules: Sequence[Rule], units: int | None = None) -> Plan | Refusal:
    """With `units`, a search gets only those. It then has the same plan as ever, or none."""
    answer = first_try(request, rules, units)
    return answer.finish(request.pool.effort) if isinstance(answer, CutShort) else answer


def first_try(
    request: Request, rules: Sequence[Rule], units: int | None = None
) -> Plan | Refusal | CutShort:
    shape = request.shape
    if shape.hopeless:
        return Refusal(Blocked(shape.hopeless), [])
    answers: list[tuple[int, Blocked, Choice]] = []
    for choice in shape.minimums:
        for rule in rules:
            if blocked := rule.check(request, choice):
                answers.append((rules.index(rule), blocked, choice))
                break
        else:
            if found := _without_search(request, choice):
                return found
            effort, before = request.pool.effort, request.pool.effort.units
            result = _search(request, rules, choice, units)
            result.cost = effort.units - before
            return result

    _, furthest, choice = max(answers, key=itemgetter(0))
    refusal = Refusal(furthest, [], choice=choice)
    for _, blocked, choice in answers:
        refusal.until.append(_with_quota(request, choice, blocked))
        if blocked.wake_at is not None:
            refusal.wake_at = min(blocked.wake_at, refusal.wake_at or blocked.wake_at)
    return refusal


def awaits_free_room(request: Request) -> list[Condition]:
    """For each of the shape's `minimums`: that what it lacks is free, with no need of victims."""
    counting, found = partial(PodsThatFit, request.pool.fleet), []
    for choice in request.shape.minimums:
        lacking = [at_least(Free(a), n) for a, n in choice.demand.items() if not a.fits(n)]
        gang = request.gang_of(choice)
        if gang and (room := lack_of_room(request, gang.needs, counting)):
            lacking.append(room)
        found.append(all_of(lacking) if lacking else NEVER)
    return found


def _with_quota(request: Request, choice: Choice, blocked: Blocked) -> Condition:
    """Whatever else it waits for, it needs its quota at the same time."""
    until = blocked.until or request.queue.scope.any_change()
    if blocked.until and blocked.reason is _LACKS_QUOTA:
        return until
    return all_of([until, has_quota(request, choice)])


def _without_search(request: Request, choice: Choice) -> Plan | None:
    """The commonest case: it has no flavor or size to choose, and needs no victims."""
    if choice is not request.shape.only:
        return None
    level = 0
    for account, amount in choice.demand.items():
        if amount and amount > account.free():
            return None
        if account.used + amount > account.total:
            level = max(level, account.level(amount))
    scope = request.queue.scope
    if choice.gang is not None:
        is_plain = not scope.holding_trees and len(choice.gang.parts) == 1
        return placed(request, choice, level) if is_plain else None
    if scope.holding_trees and (
        scope.leaving or not Backfilling(request).allows_all(choice.demand)
    ):
        return None
    return Plan(request, choice, level, NO_VICTIMS)


def _search(
    request: Request, rules: Sequence[Rule], checked: Choice, units: int | None
) -> Plan | Refusal | CutShort:
    pool, shape = request.pool, request.shape
    refused: list[Blocked] = []

    def permits(choice: Choice) -> bool:
        for rule in () if choice is checked else rules:
            if blocked := rule.check(request, choice):
                refused.append(blocked)
                return False
        return True

    def refusal(blocked: Blocked) -> Refusal:
        change = request.queue.scope.any_change()
        if not request.may_preempt():
            change = any_of([change, at_least(_Epoch(pool), pool.counters.epoch + 1)])
        until = [all_of([change, has_quota(request, choice)]) for choice in shape.minimums]
        times = [each.wake_at for each in refused if each.wake_at is not None]
        return Refusal(blocked, until, min(times, default=None), None, search)

    search = Search(request, pool.fleet.search_budget(units), permits)
    try:
        if found := search.largest():
            return found
        holder = search.holder()
        return refusal(refused[-1] if refused else Blocked(search.reason(), waits_for=holder))
    except OverBudget:
        cut = Blocked(WaitReason.SEARCH_CUT_SHORT)
        if units is not None:
            return refusal(cut)
        return search.best or CutShort(lambda: _second_try(request, permits) or refusal(cut))


def _second_try(request: Request, permits: Callable[[Choice], bool]) -> Plan | None:
    """The smallest size gets half a budget more, and first estimates its victims."""
    may_preempt = request.queue.may_preempt and request.may_preempt()
    if request.shape.slack or may_preempt:
        budget = request.pool.fleet.search_budget()
        budget.left //= 2
        budget.reserve = _RESERVE_UNITS
        with suppress(OverBudget):
            return Search(request, budget, permits).at(request.shape.least)
    return None


class _Epoch(Gauge, frozen=True):
    pool: Pool

    def read(self) -> int:
        return self.pool.counters.epoch
