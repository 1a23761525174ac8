"""Pods as the fleet sees them: what they need, and where they may go."""

from collections.abc import Callable, Iterable
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from berth.engine.fleet.locality import ANY_NODES, Locality
from berth.engine.fleet.room import Room
from berth.model.config import Flavor
from berth.model.constraints import Affinity, Toleration
from berth.model.events import PodSet
from berth.model.quantity import Resources


class Constraints(Struct, frozen=True, cache_hash=True):
    # Pairs and not a mapping: two flavors may want different values of one label.
    selector: tuple[tuple[str, str], ...]
    affinity: Affinity
    tolerations: tuple[Toleration, ...]
    has_command: bool
    # It could still run then, so it must keep off nodes whose maintenance starts by that time.
    outlasts: int | None = None
    # Nodes that it keeps off, since work has failed there.
    avoids: frozenset[str] = frozenset()

    @classmethod
    def of(cls, pods: PodSet, flavors: Iterable[Flavor], has_command: bool) -> "Constraints":
        selector, tolerations = list(pods.node_selector.items()), list(pods.tolerations)
        for flavor in flavors:
            selector += flavor.node_labels.items()
            tolerations += flavor.tolerations
        return cls(
            tuple(dict.fromkeys(selector)),
            pods.node_affinity,
            tuple(dict.fromkeys(tolerations)),
            has_command,
        )

    def terms(self) -> int:
        rules = sum([1 + len(rule.values) for term in self.affinity for rule in term])
        return len(self.selector) + len(self.tolerations) + rules


ANY_TAINT = (Toleration(operator="Exists"),)
ANYWHERE = Constraints((), (), ANY_TAINT, False)
# No label has an empty name.
NOWHERE = Constraints((("", ""),), (), ANY_TAINT, False)


class PodKind(Struct, frozen=True, cache_hash=True):
    constraints: Constraints
    requests: Resources
    one_per_node: bool = False
    locality: Locality | None = None

    def fit(self, room: Room) -> int:
        """How many pods of one pod set a node has room for."""
        pods = room.pods_that_fit(self.requests)
        return 1 if pods and self.one_per_node else pods

    def anew(self) -> "PodKind":
        """The same pods, had nothing ever failed."""
        if not self.constraints.avoids:
            return self
        return replace(self, constraints=replace(self.constraints, avoids=frozenset()))

    def scattered(self) -> "PodKind":
        return self if self.locality is None else replace(self, locality=None)

    def within(self, label: str) -> "PodKind":
        return replace(self, locality=(self.locality or ANY_NODES).within(label))


# So many pods of one kind.
Part = tuple[PodKind, int]


class Gang(Struct, frozen=True, cache_hash=True, weakref=True, dict=True):
    """Pods that are placed together or not at all: each pod set's kind and count."""

    parts: tuple[Part, ...]
    uniformity_label: str | None

    @cached_property
    def totals(self) -> tuple[Part, ...]:
        """How many pods of each kind need room at once, wherever that is."""
        if len(self.parts) == 1 and self.parts[0][0].locality is None:
            return self.parts
        return _merged([(kind.scattered(), count) for kind, count in self.parts])

    @cached_property
    def needs(self) -> tuple[Part, ...]:
        """The same within the domains that they must keep to. For one pod set, that is all."""
        close = [part for part in self.parts if part[0].locality]
        if not close and self.uniformity_label is None:
            return self.totals
        parts = *close, *_merged([part for part in self.parts if not part[0].locality])
        if self.uniformity_label is None:
            return parts
        return tuple([(kind.within(self.uniformity_label), count) for kind, count in parts])

    def keeps_together(self) -> bool:
        return self.needs is not self.totals

    def scattered(self) -> "Gang":
        return Gang(tuple([(kind.scattered(), count) for kind, count in self.parts]), None)

    def with_kinds(self, change: Callable[[PodKind], PodKind]) -> "Gang":
        parts = tuple([(change(kind), count) for kind, count in self.parts])
        return Gang(parts, self.uniformity_label)

    def requests(self) -> dict[str, int]:
        total: dict[str, int] = {}
        for kind, count in self.parts:
            for name, each in kind.requests.pairs:
                total[name] = total.get(name, 0) + each * count
        return total


def _merged(parts: list[Part]) -> tuple[Part, ...]:
    totals: dict[PodKind, int] = {}
    for kind, count in parts:
        earlier = totals.get(kind, 0)
        # `onePerNode` holds within a pod set, so two of them may have the same nodes.
        totals[kind] = max(earlier, count) if kind.one_per_node else earlier + count
    return tuple(totals.items())
