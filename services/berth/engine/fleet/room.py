"""What is free on one node, device by device."""

from heapq import heapify, heappop, heappush
from typing import NamedTuple

from berth.model.limits import MAX_DEVICES_PER_NODE, MAX_PODS
from berth.model.quantity import MILLI, Resources

# By device resource, the indexes that one pod has.
Seat = dict[str, list[int]]
# Nodes with equal signatures can take the same pods, and are equally good for them.
Signature = tuple[tuple[tuple[str, int], ...], tuple[tuple[int, ...], ...]]


class Load(NamedTuple):
    """The pods of one pod set on one node. `seats` is empty if they have no devices."""

    requests: Resources
    count: int  # type: ignore[assignment]
    seats: tuple[Seat, ...]


class Room:
    """Never changed once built. Amounts are negative where a node shrank under its work."""

    __slots__ = ("_signature", "amounts", "devices")

    def __init__(self, amounts: dict[str, int], devices: dict[str, tuple[int, ...]]) -> None:
        self.amounts = amounts
        # By device resource, the thousandths that are free of each device.
        self.devices = devices
        self._signature: Signature | None = None

    @classmethod
    def empty(cls, capacity: Resources, device_resources: tuple[str, ...]) -> "Room":
        devices = {
            name: (MILLI,) * min(amount // MILLI, MAX_DEVICES_PER_NODE)
            for name, amount in capacity.pairs
            if name in device_resources
        }
        return cls(dict(capacity.pairs), devices)

    def signature(self) -> Signature:
        if self._signature is None:
            devices = tuple([tuple(sorted(free)) for free in self.devices.values()])
            self._signature = tuple(self.amounts.items()), devices
        return self._signature

    def has_room(self, requests: Resources) -> bool:
        """Whether one pod fits. Ranking asks this often, and it is quicker than counting."""
        for name, each in requests.pairs:
            if not each:
                continue
            if self.amounts.get(name, 0) < each:
                return False
            free = self.devices.get(name)
            if free is not None and not (
                free and max(free) >= each if each <= MILLI else self.fit_of(name, each)
            ):
                return False
        return True

    def pods_that_fit(self, requests: Resources) -> int:
        most = MAX_PODS
        for name, each in requests.pairs:
            if each:
                most = min(most, self.fit_of(name, each))
                if most <= 0:
                    return 0
        return most

    def fit_of(self, name: str, each: int) -> int:
        """How many pods one resource has room for."""
        pods = self.amounts.get(name, 0) // each
        if pods > 0 and (free := self.devices.get(name)) is not None:
            if each < MILLI:
                return min(pods, sum([part // each for part in free if part > 0]))
            return min(pods, free.count(MILLI) // whole_devices(each))
        return pods

    def _seats(self, requests: Resources, count: int) -> tuple[Seat, ...]:
        """Devices for each pod: a fraction takes the fullest that has room, to keep others whole.

        Where too few have room, the emptiest stand in, as they will be the first to have it.
        """
        seats: list[Seat] = [{} for _ in range(count)]
        for name, free in self.devices.items():
            if each := requests.amounts.get(name):
                need, devices = min(each, MILLI), min(whole_devices(each), len(free))
                heap = [(p < need, abs(p - need), index, p) for index, p in enumerate(free)]
                heapify(heap)
                for seat in seats:
                    taken = [heappop(heap) for _ in range(devices)]
                    seat[name] = sorted([index for _, _, index, _ in taken])
                    for _, _, index, before in taken:
                        part = before - need
                        heappush(heap, (part < need, abs(part - need), index, part))
        return tuple(seats)

    def after(self, load: Load, sign: int = 1) -> "Room":
        """The room once `load` has come or, with a sign of -1, has gone."""
        amounts = self.amounts.copy()
        for name, each in load.requests.pairs:
            if name in amounts:
                amounts[name] -= sign * each * load.count
        if not load.seats:
            return Room(amounts, self.devices)
        devices = {name: list(free) for name, free in self.devices.items()}
        for seat in load.seats:
            for name, indexes in seat.items():
                free, part = devices.get(name, []), min(load.requests[name], MILLI)
                for index in indexes:
                    if index < len(free):
                        free[index] -= sign * part
        return Room(amounts, {name: tuple(free) for name, free in devices.items()})

    def take(self, requests: Resources, count: int) -> tuple["Room", Load]:
        """Seat `count` pods, and return the room that is left and their load."""
        has_devices = any(requests.amounts.get(name) for name in self.devices)
        load = Load(requests, count, self._seats(requests, count) if has_devices else ())
        return self.after(load), load

    def overlap(self, other: "Room") -> "Room":
        """What is free in both of two views of one node."""
        return Room(
            {name: min(free, other.amounts[name]) for name, free in self.amounts.items()},
            {
                name: tuple(map(min, free, other.devices[name]))
                for name, free in self.devices.items()
            },
        )

    def is_overfull(self, load: Load) -> bool:
        """Whether anything that `load` uses is overdrawn."""
        return any(
            each and self.amounts.get(name, -1) < 0 for name, each in load.requests.pairs
        ) or any(
            index >= len(free := self.devices.get(name, ())) or free[index] < 0
            for seat in load.seats
            for name, indexes in seat.items()
            for index in indexes
        )


def whole_devices(each: int) -> int:
    """More than one device cannot be shared, so 1.5 takes two."""
    return -(-each // MILLI)
