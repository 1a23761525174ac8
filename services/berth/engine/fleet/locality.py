"""A pod set's `topology`, in terms of the levels that its flavors have.

A level goes by its *depth*: 0 is the whole fleet, 1 the widest label, and the nodes come last.
"""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from berth.model.config import Flavor, Settings
from berth.model.limits import to_millis
from berth.model.topology import NODE_LEVEL, Topology

# A domain: the values of the labels down to its level, and for a node its name after them.
Path = tuple[str, ...]


class Locality(Struct, frozen=True, cache_hash=True):
    labels: tuple[str, ...]
    # By depth: room counts in whole multiples of this.
    slice_sizes: tuple[int, ...]
    # The search for one domain starts at `preferred`, and goes up as far as `required`.
    required: int
    preferred: int
    # Down to here the children of all chosen domains compete. Below, each shares out its own pods.
    pooled: int
    fills_gaps: bool = False
    # Once the workload has waited for `wait`, only `fallback` is required.
    wait: int = 0
    fallback: int = 0

    @classmethod
    def of(cls, wish: Topology, labels: tuple[str, ...]) -> "Locality":
        depths = {level: depth for depth, level in enumerate([None, *labels, NODE_LEVEL])}
        sizes = [1] * len(depths)
        for each in wish.slices:
            sizes[depths[each.level]] = each.size
        required = depths[wish.required]
        preferred = max(required, depths[wish.preferred])
        pooled = depths[wish.slices[0].level if wish.slices else NODE_LEVEL]
        if not preferred:
            return cls(labels, tuple(sizes), 0, 1 if wish.slices else pooled, pooled, True)
        if wait := to_millis(wish.preferred_wait_seconds):
            return cls(labels, tuple(sizes), preferred, preferred, pooled, False, wait, required)
        return cls(labels, tuple(sizes), required, preferred, pooled)

    def within(self, label: str) -> "Locality":
        """The same on nodes with one value of `label`, which becomes the widest level."""
        depths = self.required + 1, self.preferred + 1, self.pooled + 1
        return Locality((label, *self.labels), (1, *self.slice_sizes), *depths, self.fills_gaps)

    def after(self, waited: int) -> "Locality":
        is_over = 0 < self.wait <= waited
        return replace(self, required=self.fallback, wait=0, fallback=0) if is_over else self


ANY_NODES = Locality((), (1, 1), 0, 0, 1)


def labels_for(settings: Settings, flavors: Iterable[Flavor]) -> tuple[str, ...]:
    """The levels above the nodes: those of the first flavor that has its own, or the pool's."""
    own = (flavor.topology_levels for flavor in flavors if flavor.topology_levels is not None)
    return tuple([level for level in next(own, settings.topology_levels) if level != NODE_LEVEL])


def level_at(labels: tuple[str, ...], depth: int) -> str:
    return (*labels, NODE_LEVEL)[depth - 1]


def unknown_level(wish: Topology, labels: tuple[str, ...]) -> str | None:
    named = wish.required, wish.preferred, *[each.level for each in wish.slices]
    return next((level for level in named if level not in (None, NODE_LEVEL, *labels)), None)


def path_of(name: str, node_labels: Mapping[str, str], labels: tuple[str, ...]) -> Path | None:
    """A node that lacks one of the labels is in no domain."""
    try:
        return *map(node_labels.__getitem__, labels), name
    except KeyError:
        return None
