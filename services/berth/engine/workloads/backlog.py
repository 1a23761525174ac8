"""What the workloads of a line ask for in all, added up only when somebody wants to know."""

from collections import Counter
from typing import TypeVar

from berth.engine.quota.accounts import Account
from berth.engine.workloads.shape import Shape, total_requests

Key = TypeVar("Key", str, Account)

# Users make up resources, so the totals name only this many beside those that the pool has.
_MAX_UNKNOWN_RESOURCES = 64


class Totals:
    def __init__(self) -> None:
        self.pods = 0
        self.resources: dict[str, int] = {}
        # Under the first flavor that could take it.
        self.unmet: dict[Account, int] = {}
        self._wanted_by: Counter[str | Account] = Counter()
        # For each shape: how many workloads have it, and which of its resources are counted.
        self._shapes: dict[Shape, tuple[int, list[tuple[str, int]]]] = {}

    def add(self, shape: Shape, change: int) -> None:
        known = self._shapes.pop(shape, None)
        count, resources = known or (0, self._countable(shape))
        if count + change:
            self._shapes[shape] = count + change, resources
        self.pods += sum(shape.counts) * change
        for name, amount in resources:
            self._adjust(self.resources, name, amount, change)
        names = {name for name, _ in resources}
        for each in shape.sets:
            for options in filter(None, each.groups):
                for account, amount in options[0].charges:
                    if account.is_listed or account.resource in names:
                        self._adjust(self.unmet, account, amount * each.pods.count, change)

    def _countable(self, shape: Shape) -> list[tuple[str, int]]:
        charges = (
            charge for each in shape.sets for o in each.groups if o for charge in o[0].charges
        )
        known = {account.resource for account, _ in charges if account.is_open()}
        room = _MAX_UNKNOWN_RESOURCES - len(self.resources)
        countable = []
        for name, amount in total_requests(shape.pod_sets, shape.counts).pairs:
            if name in known or name in self.resources or (room := room - 1) >= 0:
                countable.append((name, amount))
        return countable

    def _adjust(self, totals: dict[Key, int], key: Key, amount: int, change: int) -> None:
        totals[key] = totals.get(key, 0) + amount * change
        self._wanted_by[key] += change
        if not self._wanted_by[key]:
            del totals[key], self._wanted_by[key]


class Backlog:
    __slots__ = ("_changes", "_totals")

    def __init__(self) -> None:
        self._changes: dict[Shape, int] = {}
        self._totals: Totals | None = None

    def add(self, shape: Shape, change: int) -> None:
        if total := self._changes.pop(shape, 0) + change:
            self._changes[shape] = total

    def totals(self, more: list[tuple[Shape, int]]) -> Totals:
        """Until the next call, they also count `more`, which are not in the line."""
        self._totals = self._totals or Totals()
        for shape, count in more:
            self.add(shape, count)
        for shape, change in self._changes.items():
            self._totals.add(shape, change)
        self._changes.clear()
        for shape, count in more:
            self.add(shape, -count)
        return self._totals
