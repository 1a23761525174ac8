"""Chooses a flavor for each pod set and resource group, by grading each slot."""

from collections.abc import Collection, Hashable
from enum import IntEnum

from msgspec import Struct

from berth.engine.admission.backfilling import Backfilling
from berth.engine.admission.preemption import (
    Victims,
    VictimSearch,
    find_victims,
    has_own_victims,
    may_seek_victims,
)
from berth.engine.admission.request import Request
from berth.engine.quota.accounts import Account, Demand, charge
from berth.engine.quota.gauges import Free
from berth.engine.support.budget import Budget
from berth.engine.support.conditions import ALWAYS, Condition, all_of, any_of, at_least
from berth.engine.workloads.shape import Choice, Option, Picks


class Grade(IntEnum):
    FIT = 0
    # It needs no victims, but the room is free only once evicted work has left.
    FIT_SOON = 1
    RECLAIM = 2
    PREEMPT = 3
    # It needs room that others hold, and no allowed victims would free enough.
    BLOCKED = 4
    # It could have the room, but that is held for a workload that has waited longer.
    HELD = 5
    NO_FIT = 6


class Graded(Struct):
    """One slot as the search saw it."""

    pod_set: int
    account: Account
    amount: int
    taken: int
    grade: Grade
    level: int


class Assignment(Struct):
    choice: Choice
    # The chosen slots that need victims.
    short: list[Account]
    level: int


class FlavorSearch:
    def __init__(self, request: Request, backfilling: Backfilling | None, budget: Budget) -> None:
        self._request = request
        self._queue = request.queue
        self._backfilling = backfilling
        self._budget = budget
        # Every slot that was graded, in order. Explanations are made of these.
        self.graded: list[Graded] = []
        self.candidates = 0
        self.found_victims = False
        self._searches: dict[Hashable, Victims | None] = {}

    def assign(
        self, counts: list[int], banned: Collection[tuple[int, str]] = ()
    ) -> Assignment | None:
        """`banned` has (pod set, flavor) pairs to pass over."""
        shape, level = self._request.shape, 0
        picks: Picks = []
        demand: dict[Account, int] = {}
        short: list[Account] = []
        for index, each in enumerate(shape.sets):
            picks.append([])
            for options in each.groups:
                if banned:
                    options = [option for option in options if (index, option.name) not in banned]
                if (chosen := self._choose(index, options, counts[index], demand)) is None:
                    return None
                picks[index].append(chosen[0])
                for slot in chosen[1]:
                    demand[slot.account] = slot.amount
                    level = max(level, slot.level)
                    if slot.grade > Grade.FIT_SOON and slot.account not in short:
                        short.append(slot.account)
        only = shape.only if counts is shape.counts else None
        return Assignment(only or shape.choice(picks, counts), short, level)

    def victims_for(self, demand: Demand, short: list[Account]) -> Victims | None:
        if not self._request.may_preempt():
            return None
        key = *demand.items(), *short
        if key not in self._searches:
            search = VictimSearch(self._request, demand, short, self._budget)
            victims = self._searches[key] = find_victims(search)
            self.candidates += search.tried
            self.found_victims |= bool(victims)
        return self._searches[key]

    def _choose(
        self, index: int, options: list[Option], count: int, demand: dict[Account, int]
    ) -> tuple[Option, list[Graded]] | None:
        fungibility = self._queue.spec.flavor_fungibility
        best: tuple[tuple[int, int, int], Option, list[Graded]] | None = None
        for option in options:
            self._budget.spend(len(option.charges))
            slots = []
            for account, each in option.charges:
                taken = demand.get(account, 0)
                amount = each * count + taken
                slots.append(Graded(index, account, amount, taken, *self._grade(account, amount)))
            self.graded += slots
            worst = max(slots, key=self._rank) if len(slots) > 1 else slots[0]
            if worst.grade >= Grade.HELD:
                continue
            if len(options) == 1 or not (
                worst.grade is Grade.BLOCKED
                or (worst.grade and fungibility.when_can_preempt == "TryNextFlavor")
                or (worst.level and fungibility.when_can_borrow == "TryNextFlavor")
            ):
                return option, slots
            if best is None or self._rank(worst) < best[0]:
                best = self._rank(worst), option, slots
        return best[1:] if best else None

    def _rank(self, slot: Graded) -> tuple[int, int, int]:
        """Lower is better."""
        if slot.grade >= Grade.BLOCKED:
            return slot.grade, slot.level, 0
        if self._queue.spec.flavor_fungibility.preference == "BorrowingOverPreemption":
            return 0, slot.grade, slot.level
        return 0, slot.level, slot.grade

    def _grade(self, account: Account, amount: int) -> tuple[Grade, int]:
        if account.fits(amount):
            settled = not self._queue.scope.leaving or account.present.fits(amount)
            grade, level = Grade.FIT if settled else Grade.FIT_SOON, account.level(amount)
        elif (
            amount > account.ceiling or not may_seek_victims(self._queue, account, amount).is_met()
        ):
            return Grade.NO_FIT, 0
        elif victims := self.victims_for({account: amount}, [account]):
            own = any(victim.queue_name == self._queue.name for victim in victims)
            grade, level = Grade.PREEMPT if own else Grade.RECLAIM, _level(account, amount, victims)
        else:
            return Grade.BLOCKED, account.level(amount)
        if self._backfilling is not None and not self._backfilling.allows(account, amount, level):
            return Grade.HELD, level
        return grade, level


def may_choose_otherwise(request: Request, choice: Choice) -> Condition:
    """What would have to be so for a search to pick other flavors, while those of `choice` fit."""
    queue = request.queue
    if queue.spec.flavor_fungibility.when_can_borrow == "TryNextFlavor":
        return ALWAYS
    reclaims = queue.may_preempt and queue.spec.preemption.reclaim_within_cohort != "Never"
    has_victims = ALWAYS if reclaims else has_own_victims(request)
    causes = [queue.scope.any_leaving()]
    for each, picks, count in zip(request.shape.sets, choice.picks, choice.counts, strict=True):
        for options, pick in zip(each.groups, picks, strict=True):
            for earlier in options[: options.index(pick)]:
                slots = [(account, amount * count) for account, amount in earlier.charges if amount]
                causes.append(all_of([at_least(Free(account), n) for account, n in slots]))
                causes += [all_of([has_victims, may_seek_victims(queue, *slot)]) for slot in slots]
    return any_of(causes)


def _level(account: Account, amount: int, victims: Victims) -> int:
    """The level of an amount once the victims are gone."""
    for victim in victims:
        charge(victim.demand, -1)
    level = account.level(amount)
    for victim in victims:
        charge(victim.demand)
    return level
