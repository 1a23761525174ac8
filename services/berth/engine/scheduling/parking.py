"""Keeps the blocked groups of a long line out of sight, so that a look costs what has changed.

A group is parked behind the gates of its obstacle. The parking counts whenever all gates are
closed and the queue uses no less than it did. It is dropped whole if the queue admits work that
it could preempt, if the nodes change, or if a hold that it relies on does.
"""

from typing import TYPE_CHECKING, Any

from berth.engine.quota.accounts import Account
from berth.engine.scheduling.bracket import Gate, Key, Meter

if TYPE_CHECKING:
    from berth.engine.workloads.line import Group

_MAX_EXACT_GATES = 64


class Parking:
    def __init__(self, groups: "list[Group]") -> None:
        # The groups that are not parked, in the order of the line.
        self.awake = groups.copy()
        self.used: dict[Account, int] = {}
        self.relies_on_hold = False
        self._exact: dict[Gate, Key] = {}
        # For each meter, the lowest threshold and the best bound.
        self._floors: dict[Meter, tuple[Any, Key]] = {}

    def add(self, gates: list[Gate], bound: Key) -> None:
        for gate in gates:
            meter, threshold = gate
            lowest, best = self._floors.get(meter, (threshold, bound))
            self._floors[meter] = min(lowest, threshold), min(best, bound)
            if len(self._exact) <= _MAX_EXACT_GATES:
                self._exact[gate] = min(bound, self._exact.get(gate, bound))

    def counts(self) -> bool:
        return all(account.used >= used for account, used in self.used.items()) and all(
            meter() < lowest for meter, (lowest, _) in self._floors.items()
        )

    def bounds(self) -> dict[Gate, Key]:
        if len(self._exact) <= _MAX_EXACT_GATES:
            return self._exact.copy()
        return {(meter, lowest): best for meter, (lowest, best) in self._floors.items()}
