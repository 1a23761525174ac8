"""Chooses a flavor for each pod set and resource group, by grading each slot."""

from collections.abc import Collection, Hashable
from enum import IntEnum
from typing import NamedTuple

from berth.engine.admission.preemption import Trial, Victims, find_victims
from berth.engine.backfill.holds import Guard
from berth.engine.quota.accounts import Account, charge
from berth.engine.workloads.shape import Option, Picks, Shape
from berth.engine.workloads.workload import Workload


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


class Graded(NamedTuple):
    """One slot as the search saw it."""

    pod_set: int
    account: Account
    amount: int
    taken: int
    grade: Grade
    level: int


class Assignment:
    __slots__ = ("counts", "demand", "level", "picks", "short")

    def __init__(self, counts: list[int], picks: Picks, demand: dict[Account, int]) -> None:
        self.counts = counts
        self.picks = picks
        self.demand = demand
        # The chosen slots that need victims.
        self.short: list[Account] = []
        self.level = 0


class FlavorSearch:
    def __init__(
        self, workload: Workload, shape: Shape, now: int, guard: Guard | None, may_preempt: bool
    ) -> None:
        self.workload = workload
        self.shape = shape
        self.now = now
        self.guard = guard
        self.may_preempt = may_preempt
        # Every slot that was graded, in order. Explanations are made of these.
        self.graded: list[Graded] = []
        self.candidates = 0
        self._searches: dict[Hashable, Victims | None] = {}

    def assign(
        self, counts: list[int], banned: Collection[tuple[int, str]] = ()
    ) -> Assignment | None:
        """`banned` has (pod set, flavor) pairs to pass over."""
        assignment = Assignment(counts, [], {})
        demand = assignment.demand
        for index, ask in enumerate(self.shape.asks):
            chosen = []
            for options in ask.groups:
                if banned:
                    options = [option for option in options if (index, option.name) not in banned]
                choice = self._choose(index, options, counts[index], demand)
                if choice is None:
                    return None
                chosen.append(choice[0])
                for _, account, amount, _, grade, level in choice[1]:
                    demand[account] = amount
                    assignment.level = max(assignment.level, level)
                    if grade > Grade.FIT_SOON and account not in assignment.short:
                        assignment.short.append(account)
            assignment.picks.append(chosen)
        return assignment

    def victims_for(self, demand: dict[Account, int], short: list[Account]) -> Victims | None:
        if not self.may_preempt:
            return None
        key = *demand.items(), *short
        if key not in self._searches:
            trial = Trial(self.workload, demand, short, self.now)
            self._searches[key] = find_victims(trial)
            self.candidates += trial.tried
        return self._searches[key]

    def _choose(
        self, index: int, options: list[Option], count: int, demand: dict[Account, int]
    ) -> tuple[Option, list[Graded]] | None:
        fungibility = self.workload.queue.spec.flavor_fungibility
        best: tuple[tuple[int, int, int], Option, list[Graded]] | None = None
        for option in options:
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
        if self.workload.queue.spec.flavor_fungibility.preference == "BorrowingOverPreemption":
            return 0, slot.grade, slot.level
        return 0, slot.level, slot.grade

    def _grade(self, account: Account, amount: int) -> tuple[Grade, int]:
        if account.fits(amount):
            settled = not self.workload.queue.scope.leaving or account.present.fits(amount)
            grade, level = Grade.FIT if settled else Grade.FIT_SOON, account.level(amount)
        elif amount > account.ceiling or not self._may_seek_victims(account, amount):
            return Grade.NO_FIT, 0
        elif victims := self.victims_for({account: amount}, [account]):
            own = any(victim.queue is self.workload.queue for victim in victims)
            grade, level = Grade.PREEMPT if own else Grade.RECLAIM, _level(account, amount, victims)
        else:
            return Grade.BLOCKED, account.level(amount)
        if self.guard is not None and not self.guard.allows(account, amount, level):
            return Grade.HELD, level
        return grade, level

    def _may_seek_victims(self, account: Account, amount: int) -> bool:
        if amount <= account.nominal or self.workload.queue.preempts_to_borrow:
            return True
        return account.source(amount).parent is not None


def _level(account: Account, amount: int, victims: Victims) -> int:
    """The level of an amount once the victims are gone."""
    for victim in victims:
        charge(victim.demand, -1)
    level = account.level(amount)
    for victim in victims:
        charge(victim.demand)
    return level
