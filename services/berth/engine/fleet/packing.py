"""Packs unlike pods that do not fit when each pod set takes its nodes in turn.

It goes through the nodes, and tries for each the mixes of pods that leave room for no more. A mix
is passed over if the remaining nodes could not hold the remaining pods, in any one resource or for
any one pod set. Of the others, the one that leaves them the most to spare comes first.
"""

from collections.abc import Iterator
from math import prod
from operator import add, le, mul, sub

from berth.engine.fleet.gang import PodKind
from berth.engine.fleet.room import PODS, Room, whole_devices
from berth.engine.support.budget import Budget
from berth.model.quantity import MILLI

# How many pods of each pod set.
Mix = tuple[int, ...]
# A node's room, and for each pod set how many pods it could take, were they alone.
Host = tuple[Room, Mix]
_Amounts = tuple[int, ...]

_SCALE = 1 << 20
_MAX_MIXES = 300
# By the number of pod sets, how far from its share a count may be.
_REACH = {2: 100, 3: 7, 4: 2, 5: 1}


class Packing:
    def __init__(self, kinds: list[PodKind], hosts: list[Host], budget: Budget) -> None:
        self._kinds = kinds
        self._hosts = hosts
        self._budget = budget
        self._narrows, self._has_narrowed = True, False
        devices = {name for room, _ in hosts for name in room.devices}
        names = sorted({name for kind in kinds for name, each in kind.requests.pairs if each})
        names += [PODS] * (PODS not in names and any(PODS in room.amounts for room, _ in hosts))
        self._needs = [tuple([_need(kind, name, devices) for name in names]) for kind in kinds]
        self._by_resource = list(zip(*self._needs, strict=True))
        # Shares of devices may not fit although their sum does.
        self._splits = any(0 < k.requests.get(name, 0) < MILLI for k in kinds for name in devices)
        self._free = [self._usable(host, names) for host in hosts]
        # From each host on: the resources in all, and the room for each pod set.
        self._ahead: list[tuple[_Amounts, Mix]] = [((0,) * len(names), (0,) * len(kinds))]
        for free, (_, fits) in zip(reversed(self._free), reversed(hosts), strict=True):
            amounts, pods = self._ahead[-1]
            self._ahead.append((tuple(map(add, amounts, free)), tuple(map(add, pods, fits))))
        self._ahead.reverse()

    def solve(self, wanted: Mix) -> list[Mix] | None:
        """A mix for each of the first hosts. It may run out of budget."""
        # Where pods are small there are too many mixes, so those near a host's share come first.
        if (mixes := self._search(wanted)) or not self._has_narrowed:
            return mixes
        self._narrows = False
        return self._search(wanted)

    def _search(self, wanted: Mix) -> list[Mix] | None:
        tried: set[tuple[int, Mix]] = set()
        chosen: list[Mix] = []
        stack = [(wanted, self._options(0, wanted))]
        while stack:
            left, options = stack[-1]
            del chosen[len(stack) - 1 :]
            if (mix := next(options, None)) is None:
                stack.pop()
                continue
            chosen.append(mix)
            if not any(rest := tuple(map(sub, left, mix))):
                return chosen
            if (place := (len(chosen), rest)) not in tried:
                tried.add(place)
                stack.append((rest, self._options(*place)))
        return None

    def _usable(self, host: Host, names: list[str]) -> _Amounts:
        room, fits = host
        most = [sum(map(mul, fits, needs)) for needs in self._by_resource]
        usable = []
        for name, limit in zip(names, most, strict=True):
            free = room.amounts.get(name, limit)
            if name in room.devices:
                least = 1 if self._splits else MILLI
                free = min(free, sum([part for part in room.devices[name] if part >= least]))
            usable.append(max(0, min(free, limit)))
        return tuple(usable)

    def _options(self, index: int, left: Mix) -> Iterator[Mix]:
        (room, fits), free = self._hosts[index], self._free[index]
        amounts, pods = self._ahead[index + 1]
        # What this host must take, for the others to have enough.
        needed = [sum(map(mul, left, needs)) for needs in self._by_resource]
        spare = tuple(map(sub, map(add, free, amounts), needed))
        least, most = [max(0, n) for n in map(sub, left, pods)], list(map(min, left, fits))
        if self._narrows and prod(sorted(map(sub, most, least))[:-1]) > _MAX_MIXES:
            self._has_narrowed, reach = True, _REACH.get(len(left), 0)
            for kind in range(len(left) - 1):  # The last takes what room is left.
                share = left[kind] * fits[kind] // (fits[kind] + pods[kind] or 1)
                least[kind] = max(least[kind], min(share, most[kind]) - reach)
                most[kind] = min(most[kind], least[kind] + 2 * reach + 1)
        rated = []
        for mix, unused in self._mixes(free, spare, least, most):
            lacks = [
                (need - had + rest) * _SCALE // (there or 1)
                for need, had, rest, there in zip(needed, free, unused, amounts, strict=True)
            ]
            lacks += [(n - m) * _SCALE // (p or 1) for n, m, p in zip(left, mix, pods, strict=True)]
            rated.append((sum(map(mul, lacks, lacks)), mix))
        self._budget.spend(2 + len(rated) // 2)
        return (mix for _, mix in sorted(rated) if not self._splits or self._fits(room, mix))

    def _mixes(
        self, free: _Amounts, spare: _Amounts, least: list[int], most: list[int]
    ) -> list[tuple[Mix, _Amounts]]:
        """Each with what it leaves unused, which may be no more than `spare`."""
        found: list[tuple[Mix, _Amounts]] = [((), free)]
        for index, need in enumerate(self._needs):
            # The later pod sets could use this much more.
            later = [sum(map(mul, most[index + 1 :], n[index + 1 :])) for n in self._by_resource]
            allowed, longer = tuple(map(add, spare, later)), []
            is_last = index == len(most) - 1 and not self._splits
            for mix, unused in found:
                room = [there // each for there, each in zip(unused, need, strict=True) if each]
                top = min(most[index], *room) if room else most[index]
                bottom = max(least[index], top if is_last else 0)
                for count in range(top, bottom - 1, -1):
                    rest = tuple([u - count * n for u, n in zip(unused, need, strict=True)])
                    if not all(map(le, rest, allowed)):
                        break
                    longer.append(((*mix, count), rest))
                if len(longer) // 4 > self._budget.left:
                    break
            self._budget.spend((len(found) + len(longer)) // 4)
            found = longer
        if self._splits:
            return found
        return [(mix, unused) for mix, unused in found if self._is_full(mix, unused, most)]

    def _is_full(self, mix: Mix, unused: _Amounts, most: list[int]) -> bool:
        for count, limit, need in zip(mix, most, self._needs, strict=True):
            if count < limit and all(map(le, need, unused)):
                return False
        return True

    def _fits(self, room: Room, mix: Mix) -> bool:
        self._budget.spend(2 * len(mix))
        for kind, count in largest_first(self._kinds, mix):
            if self._kinds[kind].fit(room) < count:
                return False
            room = room.take(self._kinds[kind].requests, count)[0]
        return True


def largest_first(kinds: list[PodKind], mix: Mix) -> list[tuple[int, int]]:
    """The pod sets of a mix with their counts, in the order in which they take their devices."""

    def share(index: int) -> int:
        return -min([each for _, each in kinds[index].requests.pairs if each], default=0)

    return [(index, mix[index]) for index in sorted(range(len(mix)), key=share) if mix[index]]


def _need(kind: PodKind, name: str, devices: set[str]) -> int:
    each = kind.requests.get(name, 0)
    if name in devices and each > MILLI:
        return whole_devices(each) * MILLI
    return each or MILLI * (name == PODS)
