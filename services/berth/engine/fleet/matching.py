"""Which open nodes suit a pod's constraints, worked out on sets and not node by node."""

from bisect import bisect_right, insort
from collections.abc import Hashable, Iterable, Iterator, Set
from typing import NamedTuple, TypeVar

from berth.engine.fleet.gang import Constraints
from berth.engine.fleet.node import Node
from berth.engine.support.budget import Effort
from berth.model.constraints import Requirement, Taint, Toleration, first_untolerated
from berth.model.status import NodeReason

Key = TypeVar("Key", bound=Hashable)

# Names that a set operation goes through in one unit of work.
_NAMES_A_UNIT = 128


class Filter(NamedTuple):
    """Keeps only these nodes, or else keeps all others."""

    names: Set[str]
    keeps: bool


class Matcher:
    def __init__(self, effort: Effort) -> None:
        self._effort = effort
        self.open: dict[str, Node] = {}
        # By a label's key and value.
        self.by_label: dict[str, dict[str, set[str]]] = {}
        self._by_taint: dict[Taint, set[str]] = {}
        self._run_no_commands: set[str] = set()
        # By when their maintenance starts, and those times in order.
        self._by_closing: dict[int, set[str]] = {}
        self.closings: list[int] = []
        self._all: frozenset[str] | None = None
        self._by_name: list[str] | None = None

    def add(self, node: Node) -> None:
        self.open[node.name], self._all, self._by_name = node, None, None
        for key, value in node.labels.items():
            self.by_label.setdefault(key, {}).setdefault(value, set()).add(node.name)
        for taint in node.taints:
            self._by_taint.setdefault(taint, set()).add(node.name)
        if not node.runs_commands:
            self._run_no_commands.add(node.name)
        if window := node.maintenance:
            if window.start not in self._by_closing:
                insort(self.closings, window.start)
            self._by_closing.setdefault(window.start, set()).add(node.name)

    def remove(self, node: Node) -> None:
        del self.open[node.name]
        self._all = self._by_name = None
        for key, value in node.labels.items():
            _discard(self.by_label[key], value, node.name)
            if not self.by_label[key]:
                del self.by_label[key]
        for taint in set(node.taints):
            _discard(self._by_taint, taint, node.name)
        self._run_no_commands.discard(node.name)
        if window := node.maintenance:
            _discard(self._by_closing, window.start, node.name)
            if window.start not in self._by_closing:
                self.closings.remove(window.start)

    def all(self) -> frozenset[str]:
        if self._all is None:
            self._all = frozenset(self.open)
        return self._all

    def beside(self, name: str, reach: int) -> list[str]:
        """So many open nodes on each side of a name, in the order of the names."""
        if self._by_name is None:
            self._by_name = sorted(self.open)
        place = bisect_right(self._by_name, name)
        return self._by_name[max(0, place - reach - 1) : place + reach]

    def suitable(self, constraints: Constraints) -> frozenset[str]:
        return self._apply([test for _, _, test in self.filters(constraints)])

    def filters(self, constraints: Constraints) -> Iterator[tuple[NodeReason, str | None, Filter]]:
        """Each with its reason and the taint or label concerned, in the order of `NodeReason`."""
        if constraints.has_command and self._run_no_commands:
            yield NodeReason.RUNS_NO_COMMANDS, None, Filter(self._run_no_commands, False)
        self._effort.units += len(self._by_taint) * len(constraints.tolerations) // 16
        for taint in sorted(self._by_taint, key=str):
            if first_untolerated([taint], constraints.tolerations):
                yield NodeReason.TAINT, taint.key, Filter(self._by_taint[taint], False)
        for key, value in constraints.selector:
            names = self.by_label.get(key, {}).get(value, set())
            yield NodeReason.SELECTOR_MISMATCH, key, Filter(names, True)
        if constraints.affinity:
            terms = (self._apply(map(self._filter, term)) for term in constraints.affinity)
            yield NodeReason.AFFINITY_MISMATCH, None, Filter(self._union(terms), True)
        if constraints.outlasts is not None:
            times = self.closings[: bisect_right(self.closings, constraints.outlasts)]
            closing = self._union(map(self._by_closing.__getitem__, times))
            yield NodeReason.MAINTENANCE, None, Filter(closing, False)
        if constraints.avoids:
            yield NodeReason.AVOIDED, None, Filter(constraints.avoids, False)

    def useful(self, tolerations: tuple[Toleration, ...]) -> tuple[Toleration, ...]:
        """Those that match a taint of any open node."""
        return tuple([each for each in tolerations if any(map(each.matches, self._by_taint))])

    def _filter(self, rule: Requirement) -> Filter:
        """The nodes that fare otherwise than one without the label."""
        by_value, keeps = self.by_label.get(rule.key, {}), not rule.holds_for(None)
        if rule.operator in ("In", "NotIn"):
            values = [value for value in rule.values if value in by_value]
        else:
            values = [value for value in by_value if rule.holds_for(value) is keeps]
            self._effort.units += len(by_value) // 8
        return Filter(self._union(map(by_value.__getitem__, set(values))), keeps)

    def _union(self, sets: Iterable[Set[str]]) -> set[str]:
        names: set[str] = set()
        for more in sets:
            names |= more
            self._effort.units += len(more) // _NAMES_A_UNIT
        return names

    def _apply(self, filters: Iterable[Filter]) -> frozenset[str]:
        names = self.all()
        for test in sorted(filters, key=lambda test: (not test.keeps, len(test.names))):
            if not names:
                break
            names = names.intersection(test.names) if test.keeps else names.difference(test.names)
            self._effort.units += len(names) // _NAMES_A_UNIT
        return names


def _discard(index: dict[Key, set[str]], key: Key, name: str) -> None:
    index[key].remove(name)
    if not index[key]:
        del index[key]
