"""How good a node is for a pod. Lower is better, and only integers decide."""

from collections.abc import Mapping
from typing import NamedTuple

from berth.engine.fleet.room import Room
from berth.model.quantity import MILLI, Resources

Score = tuple[int, ...]

_SCALE = 1 << 32
# A ratio is cut to this many bits, so that a node more or less seldom changes any score.
_RATIO_BITS = 8


class Scoring(NamedTuple):
    pack: bool
    # By device resource: how much of each other resource the fleet has beside one whole device.
    companions: dict[str, dict[str, int]]

    @classmethod
    def for_fleet(
        cls, pack: bool, capacities: Mapping[Resources, int], devices: tuple[str, ...]
    ) -> "Scoring":
        """`capacities` counts the live nodes of each size."""
        companions = {}
        for device in devices:
            sizes = [(size, nodes) for size, nodes in capacities.items() if size.get(device)]
            if whole := sum(size[device] * nodes for size, nodes in sizes) // MILLI:
                shared = set.intersection(*({*size} for size, _ in sizes)) - {*devices}
                ratios = {
                    name: _coarse(sum(size[name] * nodes for size, nodes in sizes) // whole)
                    for name in shared
                }
                companions[device] = {name: ratio for name, ratio in ratios.items() if ratio}
        return cls(pack, companions)

    def score(self, empty: Room, room: Room, requests: Resources) -> Score:
        """Rate a node that has `room` for the pod.

        `Pack` wants, in turn: to split no whole device, to fill a split one tightly, to strand
        the fewest devices without CPU or memory, and the fullest node. `Spread` wants the emptiest.
        """
        fullness = stranding = splits = leftover = free_devices = 0
        for name, each in requests.pairs:
            if each:
                fullness += (room.amounts[name] - each) * _SCALE // empty.amounts[name]
        for device, free in room.devices.items():
            each, total = requests.get(device, 0), room.amounts[device]
            free_devices += total - each
            if 0 < each < MILLI:
                tightest = min([part for part in free if part >= each])
                splits += tightest == MILLI
                leftover += tightest - each
            before, after = total, total - each
            for name, ratio in self.companions.get(device, {}).items():
                amount = room.amounts.get(name, 0)
                before = min(before, amount * MILLI // ratio)
                after = min(after, (amount - requests.get(name, 0)) * MILLI // ratio)
            stranding += before - each - after
        if self.pack:
            return splits, leftover, stranding, free_devices, fullness
        return (-fullness,)


def _coarse(value: int) -> int:
    dropped = max(0, value.bit_length() - _RATIO_BITS)
    return value >> dropped << dropped
