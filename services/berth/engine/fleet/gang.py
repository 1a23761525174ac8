"""Pods as the fleet sees them: what they need, and where they may go."""

from collections.abc import Iterable
from typing import NamedTuple

from berth.model.config import Flavor
from berth.model.constraints import Affinity, Toleration, first_untolerated
from berth.model.events import PodSet
from berth.model.quantity import Resources
from berth.model.state import NodeFacts
from berth.model.status import NodeReason


class Constraints(NamedTuple):
    # Pairs and not a mapping: two flavors may want different values of one label.
    selector: tuple[tuple[str, str], ...]
    affinity: Affinity
    tolerations: tuple[Toleration, ...]

    @classmethod
    def of(cls, pods: PodSet, flavors: Iterable[Flavor]) -> "Constraints":
        selector, tolerations = list(pods.node_selector.items()), list(pods.tolerations)
        for flavor in flavors:
            selector += flavor.node_labels.items()
            tolerations += flavor.tolerations
        return cls(
            tuple(dict.fromkeys(selector)), pods.node_affinity, tuple(dict.fromkeys(tolerations))
        )

    def mismatch(self, node: NodeFacts) -> tuple[NodeReason, str | None] | None:
        """Why these pods may not go on `node`, and the taint or label concerned."""
        if node.taints and (taint := first_untolerated(node.taints, self.tolerations)):
            return NodeReason.TAINT, taint.key
        for key, value in self.selector:
            if node.labels.get(key) != value:
                return NodeReason.SELECTOR_MISMATCH, key
        if self.affinity and not any(
            all(rule.holds_for(node.labels.get(rule.key)) for rule in term)
            for term in self.affinity
        ):
            return NodeReason.AFFINITY_MISMATCH, None
        return None


class Kind(NamedTuple):
    constraints: Constraints
    requests: Resources


class Gang(NamedTuple):
    """Pods that are placed together or not at all: each pod set's kind and count."""

    parts: tuple[tuple[Kind, int], ...]
    uniformity_label: str | None
