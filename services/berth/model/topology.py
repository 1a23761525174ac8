"""How close together the pods of one pod set must be, with Kueue's meanings."""

from typing import Annotated

from msgspec import Meta, Struct

from berth.model.limits import MAX_SLICE_LAYERS, MAX_TOPOLOGY_LEVELS, Name, PodCount, Seconds

# The last level of every topology.
NODE_LEVEL = "node"

# Node labels, widest first.
Levels = Annotated[tuple[Name, ...], Meta(max_length=MAX_TOPOLOGY_LEVELS)]


class Slice(Struct, frozen=True):
    """Each run of `size` pods lies in one domain of `level`."""

    level: Name
    size: PodCount


class Topology(Struct, frozen=True, rename="camel", omit_defaults=True):
    """With neither `required` nor `preferred`, the pods fill the smallest gaps anywhere."""

    # All pods in one domain of this level, or they wait.
    required: Name | None = None
    # One domain of this level, or else of the next wider, as far as `required`.
    preferred: Name | None = None
    # For this long, `preferred` counts as required.
    preferred_wait_seconds: Seconds = 0
    # From the widest to the narrowest.
    slices: Annotated[tuple[Slice, ...], Meta(max_length=MAX_SLICE_LAYERS)] = ()

    def __post_init__(self) -> None:
        if self.preferred_wait_seconds and self.preferred is None:
            raise ValueError("`preferredWaitSeconds` needs a `preferred` level: name one")
        if len({each.level for each in self.slices}) < len(self.slices):
            raise ValueError("two `slices` have the same `level`: keep one of them")
        for outer, inner in zip(self.slices, self.slices[1:], strict=False):
            if outer.size % inner.size:
                raise ValueError(
                    f"slices of {inner.size} do not divide the slices of {outer.size} before them: "
                    "list the largest first, each a multiple of the next"
                )

    def slice_size(self) -> int:
        return self.slices[0].size if self.slices else 1
