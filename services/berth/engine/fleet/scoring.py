"""How good a node is for a pod. Lower is better, and only integers decide."""

from bisect import bisect_left
from collections.abc import Mapping

from msgspec import Struct

from berth.engine.fleet import links
from berth.engine.fleet.room import Room, Signature, is_device, whole_devices
from berth.model.quantity import MILLI, Resources

Score = tuple[int, ...]
# A node's room now and when empty. Nodes that share both are alike.
Likeness = tuple[Signature, Signature]
# A node's place in line for a pod. Ties of score go by room, then by name.
Rating = tuple[Score, Likeness, str]

# A device resource on a node: what is free of each device, in order, and in all, how much of that
# has enough beside it, and the amount and ratio of each of its companions.
_Devices = tuple[str, list[int], int, int, list[tuple[str, int, int]]]

_SCALE = 1 << 32
# A ratio is cut to this many bits, so that a node more or less seldom changes any score.
_RATIO_BITS = 8


class Scoring(Struct, frozen=True):
    pack: bool
    # By device resource: how much of each other resource the fleet has beside one whole device.
    companions: dict[str, list[tuple[str, int]]]

    @classmethod
    def for_fleet(
        cls, pack: bool, capacities: Mapping[Resources, int], device_resources: tuple[str, ...]
    ) -> "Scoring":
        """`capacities` counts the live nodes of each size."""
        companions = {}
        devices = {n for size in capacities for n in size if is_device(n, device_resources)}
        for device in devices:
            sizes = [(size, nodes) for size, nodes in capacities.items() if size.get(device)]
            if whole := sum(size[device] * nodes for size, nodes in sizes) // MILLI:
                shared = set.intersection(*({*size} for size, _ in sizes)) - devices
                ratios = {
                    name: _coarse(sum(size[name] * nodes for size, nodes in sizes) // whole)
                    for name in shared
                }
                companions[device] = sorted(pair for pair in ratios.items() if pair[1])
        return cls(pack, companions)

    def rate(self, name: str, empty: Room, room: Room, requests: Resources) -> Rating:
        """A forecast rates the same rooms again and again, so a room keeps its last rating."""
        if room.rated[0] is not requests or room.rated[1] is not self:
            likeness = room.signature(), empty.signature()
            room.rated = requests, self, (self.score(empty, room, requests), likeness, name)
        rating: Rating = room.rated[2]
        return rating

    def score(self, empty: Room, room: Room, requests: Resources) -> Score:
        """Rate a node that has `room` for the pod.

        Both policies first want its devices linked. Then `Pack` wants, in turn: to split no whole
        device, to fill a split one tightly, to strand the fewest devices without CPU or memory, and
        the fullest node. `Spread` wants the emptiest.
        """
        amounts, wanted = room.amounts, requests.amounts
        unlinked = _unlinked(room, wanted) if room.groups else 0
        fullness = stranding = splits = leftover = free_devices = 0
        for name, each in requests.pairs:
            if each:
                fullness += (amounts[name] - each) * _SCALE // empty.amounts[name]
        if not self.pack:
            return unlinked, -fullness
        if room.beside[0] is not self:
            room.beside = self, [self._beside(device, room) for device in room.devices]
        for device, parts, after, usable, companions in room.beside[1]:
            if each := wanted.get(device, 0):
                after -= each
                if each < MILLI:
                    tightest = parts[bisect_left(parts, each)]
                    splits += tightest == MILLI
                    leftover += tightest - each
            free_devices += after
            # This is the hottest loop of placement, so it calls as little as it can.
            for name, amount, ratio in companions:
                if (served := (amount - wanted.get(name, 0)) * MILLI // ratio) < after:
                    after = served
            stranding += usable - each - after
        return unlinked, splits, leftover, stranding, free_devices, fullness

    def _beside(self, device: str, room: Room) -> _Devices:
        amounts, ratios = room.amounts, self.companions.get(device, ())
        companions = [(name, amounts.get(name, 0), ratio) for name, ratio in ratios]
        usable = min(
            [amounts[device], *[amount * MILLI // ratio for _, amount, ratio in companions]]
        )
        parts = sorted({*room.devices[device], MILLI})
        return device, parts, amounts[device], usable, companions


def _unlinked(room: Room, wanted: dict[str, int]) -> int:
    return sum(
        links.spanned(map(len, links.whole(groups, room.devices[name])), whole_devices(each))
        for name, groups in room.groups.items()
        if (each := wanted.get(name, 0)) > MILLI
    )


def _coarse(value: int) -> int:
    dropped = max(0, value.bit_length() - _RATIO_BITS)
    return value >> dropped << dropped
