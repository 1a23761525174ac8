"""What is free on one node, device by device."""

from collections.abc import Iterable, Mapping
from heapq import heapify, heappop, heappush
from typing import Any

from msgspec import Struct

from berth.engine.fleet import links
from berth.engine.fleet.links import Groups
from berth.model.limits import MAX_DEVICES_PER_NODE, MAX_PODS
from berth.model.quantity import MILLI, Resources
from berth.model.resources import MIG_PREFIX, NVIDIA_GPU

# By device resource, the indexes that one pod has.
PodDevices = dict[str, list[int]]
# Nodes with equal signatures can take the same pods, and are equally good for them.
Signature = tuple[tuple[tuple[str, int], ...], tuple[tuple[int, ...], ...]]

# Each pod takes one of this resource, unasked.
PODS = "pods"
# What one pod could have of a node that has all the pods that it may.
FULL = {PODS: 0}

_NO_GROUPS: Mapping[str, Groups] = {}
_END_OF_GROUP = MILLI + 1


class Load(Struct, frozen=True, gc=False):
    """The pods of one pod set on one node. `devices` is empty if they have none."""

    requests: Resources
    count: int
    devices: tuple[PodDevices, ...]


class Room:
    """Never changed once built. Amounts are negative where a node shrank under its work."""

    __slots__ = ("_largest", "_signature", "amounts", "beside", "devices", "groups", "rated")

    def __init__(
        self,
        amounts: dict[str, int],
        devices: dict[str, tuple[int, ...]],
        groups: Mapping[str, Groups] = _NO_GROUPS,
    ) -> None:
        self.amounts = amounts
        # By device resource, the thousandths that are free of each device.
        self.devices = devices
        self.groups = groups
        self._signature: Signature | None = None
        self._largest: dict[str, int] | None = None
        # A scoring, and what it has worked out of this room for any pod.
        self.beside: tuple[Any, Any] = None, None
        # For which pod, and by which scoring, it was last rated, and the result.
        self.rated: tuple[Any, ...] = None, None, None

    @classmethod
    def empty(cls, capacity: Resources, device_resources: tuple[str, ...]) -> "Room":
        devices = {
            name: (MILLI,) * min(amount // MILLI, MAX_DEVICES_PER_NODE)
            for name, amount in capacity.pairs
            if is_device(name, device_resources)
        }
        return cls(dict(capacity.pairs), devices)

    def as_built(
        self, groups: Mapping[str, Groups], faulty: Mapping[str, tuple[int, ...]]
    ) -> "Room":
        """An empty room with its devices' links, and without those that are out of use."""
        devices, linked = self.devices.copy(), {}
        for name, free in self.devices.items():
            if bad := set(faulty.get(name, ())):
                # Less than a busy one has, so that no hold waits for it.
                devices[name] = tuple([-MILLI if i in bad else p for i, p in enumerate(free)])
            if complete := links.complete(groups.get(name, ()), len(free)):
                linked[name] = complete
        return Room(self.amounts, devices, linked)

    def signature(self) -> Signature:
        if self._signature is None:
            devices = [tuple(sorted(free)) for free in self.devices.values()]
            for name, groups in self.groups.items():
                free = self.devices[name]
                parts = sorted([[*sorted([free[i] for i in g]), _END_OF_GROUP] for g in groups])
                devices.append(tuple([part for group in parts for part in group]))
            self._signature = tuple(self.amounts.items()), tuple(devices)
        return self._signature

    def largest(self) -> dict[str, int]:
        """The most of each resource that one pod could have."""
        if self._largest is None:
            self._largest = largest = self.amounts.copy() if self.devices else self.amounts
            for name, free in self.devices.items():
                most = free.count(MILLI) * MILLI or max(free, default=0)
                if most < largest[name]:
                    largest[name] = most
            if largest.get(PODS, MILLI) < MILLI:
                self._largest = FULL
        return self._largest

    def has_room(self, requests: Resources) -> bool:
        """Whether one pod fits. That is quicker to tell than how many do."""
        largest = self._largest or self.largest()
        for name, each in requests.pairs:
            if each and largest.get(name, 0) < each:
                return False
        return largest is not FULL

    def pods_that_fit(self, requests: Resources) -> int:
        most = MAX_PODS
        if PODS in self.amounts:
            most = max(0, min(most, self.amounts[PODS] // MILLI))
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

    def _devices_for(self, requests: Resources, count: int) -> tuple[PodDevices, ...]:
        """Devices for each pod: a fraction takes the fullest that has room, to keep others whole.

        Where too few have room, the emptiest stand in, as they will be the first to have it.
        """
        pods: list[PodDevices] = [{} for _ in range(count)]
        for name, free in self.devices.items():
            if each := requests.amounts.get(name):
                need, devices = min(each, MILLI), min(whole_devices(each), len(free))
                order: Iterable[int] = range(len(free))
                if name in self.groups:
                    unused = links.whole(self.groups[name], free)
                    if need == MILLI and devices * count <= sum(map(len, unused)):
                        for pod in pods:
                            pod[name] = links.take(unused, devices)
                        continue
                    first = [index for group in sorted(unused, key=len) for index in group]
                    order = dict.fromkeys([*first, *order])
                heap = [(free[i] < need, abs(free[i] - need), n, i) for n, i in enumerate(order)]
                heapify(heap)
                left = list(free)
                for pod in pods:
                    taken = [heappop(heap) for _ in range(devices)]
                    pod[name] = sorted([index for _, _, _, index in taken])
                    for _, _, place, index in taken:
                        part = left[index] = left[index] - need
                        heappush(heap, (part < need, abs(part - need), place, index))
        return tuple(pods)

    def after(self, loads: Iterable[Load], sign: int = 1) -> "Room":
        """The room once `loads` have come or, with a sign of -1, have gone."""
        amounts = self.amounts.copy()
        changed: dict[str, list[int]] = {}
        for load in loads:
            requests = load.requests
            for name, each in requests.pairs:
                if name in amounts:
                    amounts[name] -= sign * each * load.count
            if PODS in amounts and not requests.amounts.get(PODS):
                amounts[PODS] -= sign * MILLI * load.count
            for pod in load.devices:
                for name, indexes in pod.items():
                    if name not in self.devices:
                        continue
                    free = changed.get(name) or changed.setdefault(name, list(self.devices[name]))
                    part = sign * min(requests.amounts[name], MILLI)
                    for index in indexes:
                        if index < len(free):
                            free[index] -= part
        if not changed:
            return Room(amounts, self.devices, self.groups)
        devices = {name: tuple(free) for name, free in changed.items()}
        return Room(amounts, self.devices | devices, self.groups)

    def take(self, requests: Resources, count: int) -> tuple["Room", Load]:
        """The room that `count` more pods leave, and their load."""
        has_devices = self.devices and any(map(requests.amounts.get, self.devices))
        load = Load(requests, count, self._devices_for(requests, count) if has_devices else ())
        return self.after([load]), load

    def overlap(self, other: "Room") -> "Room":
        """What is free in both of two views of one node."""
        return Room(
            {name: min(free, other.amounts[name]) for name, free in self.amounts.items()},
            {
                name: tuple(map(min, free, other.devices[name]))
                for name, free in self.devices.items()
            },
            self.groups,
        )

    def is_overfull(self, load: Load) -> bool:
        """Whether anything that `load` uses is overdrawn."""
        if self.amounts.get(PODS, 0) < 0:
            return True
        return any(
            each and self.amounts.get(name, -1) < 0 for name, each in load.requests.pairs
        ) or any(
            index >= len(free := self.devices.get(name, ())) or free[index] < 0
            for pod in load.devices
            for name, indexes in pod.items()
            for index in indexes
        )


def whole_devices(each: int) -> int:
    """More than one device cannot be shared, so 1.5 takes two."""
    return -(-each // MILLI)


def round_down(amount: int, bits: int) -> int:
    """Whole units stay whole, as a GPU that is nearly free is not free."""
    unit = MILLI if amount >= MILLI else 1
    dropped = max(0, (amount // unit).bit_length() - bits)
    return (amount // unit >> dropped << dropped) * unit


def is_device(name: str, device_resources: tuple[str, ...]) -> bool:
    """Whether a resource is handed out by index. The MIG instances of a GPU are, if GPUs are."""
    return name in device_resources or (
        name.startswith(MIG_PREFIX) and NVIDIA_GPU in device_resources
    )
