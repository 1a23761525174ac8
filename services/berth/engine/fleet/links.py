"""Keeps a pod's devices within as few groups of linked ones as it can."""

from collections.abc import Iterable, Sequence

from berth.model.quantity import MILLI

# The indexes of one device resource on one node. Each is in one group.
Groups = tuple[tuple[int, ...], ...]


def complete(told: Groups, devices: int) -> Groups:
    """A device that no group names is linked to none. Empty if it makes no difference."""
    groups = [tuple(sorted([index for index in group if index < devices])) for group in told]
    groups += [(index,) for index in set(range(devices)).difference(*groups)]
    groups = sorted(filter(None, groups))
    return tuple(groups) if 1 < len(groups) < devices else ()


def whole(groups: Groups, free: Sequence[int]) -> list[list[int]]:
    """By group, the devices that nothing uses."""
    return [[index for index in group if free[index] == MILLI] for group in groups]


def spanned(sizes: Iterable[int], wanted: int) -> int:
    """How many groups, past the first, so many devices take."""
    extra = 0
    for size in sorted(sizes, reverse=True):
        if (wanted := wanted - size) <= 0:
            break
        extra += 1
    return extra


def take(unused: list[list[int]], wanted: int) -> list[int]:
    """The roomiest groups whole, and the rest from the tightest that holds it. There are enough."""
    taken: list[int] = []
    while left := wanted - len(taken):
        enough = [group for group in unused if len(group) >= left]
        group = min(enough, key=len) if enough else max(unused, key=len)
        taken += group[:left]
        del group[:left]
    return sorted(taken)
