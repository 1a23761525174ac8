"""Pods as the fleet sees them: what they need, and where they may go."""

from collections.abc import Iterable

from msgspec import Struct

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


class PodKind(Struct, frozen=True, cache_hash=True):
    constraints: Constraints
    requests: Resources
    one_per_node: bool = False

    def fit(self, room: Room) -> int:
        """How many pods of one pod set a node has room for."""
        pods = room.pods_that_fit(self.requests)
        return 1 if pods and self.one_per_node else pods


class Gang(Struct, frozen=True, cache_hash=True, weakref=True):
    """Pods that are placed together or not at all: each pod set's kind and count."""

    parts: tuple[tuple[PodKind, int], ...]
    uniformity_label: str | None

    def totals(self) -> Iterable[tuple[PodKind, int]]:
        """How many pods of each kind need room at once."""
        if len(self.parts) == 1:
            return self.parts
        totals: dict[PodKind, int] = {}
        for kind, count in self.parts:
            earlier = totals.get(kind, 0)
            # `onePerNode` holds within a pod set, so two of them may have the same nodes.
            totals[kind] = max(earlier, count) if kind.one_per_node else earlier + count
        return totals.items()

    def requests(self) -> dict[str, int]:
        total: dict[str, int] = {}
        for kind, count in self.parts:
            for name, each in kind.requests.pairs:
                total[name] = total.get(name, 0) + each * count
        return total
