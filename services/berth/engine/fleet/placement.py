"""Chooses nodes and devices for a gang: all of it, or none."""

from collections.abc import Iterable, Iterator, Mapping
from heapq import heapify, heappop, heappush, heapreplace, merge

from berth.engine.fleet.gang import Gang, PodKind
from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.node import Node
from berth.engine.fleet.room import Load, Room
from berth.engine.fleet.scoring import Rating
from berth.engine.support.budget import NO_LIMIT, Budget
from berth.model.limits import MAX_PODS

# Rooms that stand in for some nodes' planned ones: with victims gone, or with room held back.
Overlay = Mapping[Node, Room]
# For each pod set, its load on each node, in the order of the pods' ranks.
Placement = list[dict[Node, Load]]
# The nodes with one value of the uniformity label, or None for all.
Domain = list[Node] | None
_Candidate = tuple[Rating, Node, Room]

# This many domains are tried in full, so that `why` can say how near the gang came.
_DOMAINS_TRIED_IN_FULL = 8
# More pods than this are counted before any is placed.
_FEW_PODS = 8


class Placer:
    """One search. With `settled`, it uses only room that nobody has yet to leave."""

    def __init__(
        self, fleet: Fleet, overlay: Overlay, budget: Budget | None = None, settled: bool = False
    ) -> None:
        self._fleet = fleet
        self._index = fleet.index
        self._overlay = overlay
        self._budget = budget or Budget(fleet.effort, NO_LIMIT)
        self._settled = settled
        self._gang: Gang | None = None
        self._placement: Placement | None = None
        self.evaluated = 0
        # After a failure: the pod set that did not fit, and how many of its pods did at best.
        self.stuck_at = 0
        self.fitted = 0

    def fits(self, gang: Gang) -> bool:
        """Identical pods fit if there is room for enough, so the last pod set is only counted."""
        self._gang = gang
        if len(gang.parts) > 1:
            return any(self._place_within(gang, each, True) for each in self._domains(gang))
        kind, wanted = gang.parts[0]
        self._budget.spend(1 + len(self._overlay) // 4)
        self.fitted = self.count(kind, gang.uniformity_label, wanted)
        return self.fitted >= wanted

    def placement(self) -> Placement:
        """Where the gang that `fits` goes."""
        if self._placement is None and self._gang is not None:
            self._budget = Budget(self._fleet.effort, NO_LIMIT)
            self.place(self._gang)
        assert self._placement is not None, "a gang that was counted to fit has no placement"
        return self._placement

    def place(self, gang: Gang) -> Placement | None:
        for domain in self._domains(gang):
            if placement := self._place_within(gang, domain):
                self._placement = placement
                return placement
        return None

    def count(self, kind: PodKind, label: str | None, enough: int = MAX_PODS) -> int:
        """How many such pods have room, in the best domain if there is a label, up to `enough`."""
        if enough == 1 and label is None and not (self._overlay or self._settled):
            return int(self._index.select(kind.constraints).has_room(kind.requests))
        by_domain: dict[str | None, int] = {}
        for node, pods in self.fitting(kind, self._overlay):
            domain = None if label is None else node.labels.get(label)
            if label is None or domain is not None:
                total = by_domain[domain] = by_domain.get(domain, 0) + pods
                if total >= enough:
                    return enough
        return max(by_domain.values(), default=0)

    def fitting(self, kind: PodKind, rooms: Overlay) -> Iterator[tuple[Node, int]]:
        """The nodes that have room for such pods, and for how many, in no order."""
        selection, effort = self._index.select(kind.constraints), self._fleet.effort
        names, nodes = selection.names, self._index.matcher.open
        for each in selection.bins.with_room(kind.requests):
            planned = kind.fit(each.room) if each.names else 0
            effort.units += bool(planned)
            for name in each.names:
                if name in names and (node := nodes[name]) not in rooms:
                    is_planned = not (self._settled and node.leaving)
                    yield node, planned if is_planned else kind.fit(node.settled_room())
        effort.units += len(rooms) // 4
        for node, room in rooms.items():
            if node.name in names:
                yield node, kind.fit(room)

    def _domains(self, gang: Gang) -> Iterator[Domain]:
        """In the order of their best node for the first pod set."""
        label, matcher = gang.uniformity_label, self._index.matcher
        if label is None:
            yield None
            return
        tried: set[str] = set()
        for _, node, _ in self._candidates(gang.parts[0][0], {}, None):
            self._budget.spend(1)
            if (value := node.labels.get(label)) is not None and value not in tried:
                tried.add(value)
                domain = [matcher.open[name] for name in matcher.by_label[label][value]]
                if len(tried) <= _DOMAINS_TRIED_IN_FULL or self._has_enough(gang, domain):
                    yield domain
                if len(tried) == len(matcher.by_label[label]):
                    return

    def _has_enough(self, gang: Gang, domain: list[Node]) -> bool:
        """A quick test that most domains fail: each resource and each kind, taken alone."""
        if len(gang.parts) == 1:
            return True
        self._budget.spend(len(domain) + len(gang.parts) // 8)
        rooms = [self._room_of(node, {}) for node in domain]
        return all(
            amount <= sum([max(0, room.amounts.get(name, 0)) for room in rooms])
            for name, amount in gang.requests().items()
        ) and all(self._count_within(kind, {}, domain, n) >= n for kind, n in gang.totals())

    def _place_within(
        self, gang: Gang, domain: Domain, counts_last: bool = False
    ) -> Placement | None:
        """Pod sets take their nodes in turn. One that finds none gets to go first in a new try."""
        order = list(range(len(gang.parts)))
        for _ in gang.parts:
            taken: dict[Node, Room] = {}
            placement: Placement = [{} for _ in order]
            for index in order:
                kind, wanted = gang.parts[index]
                if counts_last and index == order[-1]:
                    fitted = self._count_within(kind, taken, domain, wanted)
                else:
                    fitted = self._fill(kind, wanted, taken, domain, placement[index])
                if fitted < wanted:
                    break
            else:
                return placement
            if index != self.stuck_at or fitted > self.fitted:
                self.stuck_at, self.fitted = index, fitted
            if index == order[0]:
                break
            order.remove(index)
            order.insert(0, index)
        return None

    def _fill(
        self,
        kind: PodKind,
        wanted: int,
        taken: dict[Node, Room],
        domain: Domain,
        loads: dict[Node, Load],
    ) -> int:
        """Put a pod set's pods in `loads`, and return how many have room."""
        if wanted > _FEW_PODS and (fit := self._count_within(kind, taken, domain, wanted)) < wanted:
            return fit
        pack, left = self._index.scoring.pack, wanted
        untouched = self._candidates(kind, taken, domain)
        touched: list[_Candidate] = []
        nodes = len(self._index.select(kind.constraints).names if domain is None else domain)
        if not pack and wanted > max(_FEW_PODS, 2 * nodes):
            self._spread_in_strides(kind, wanted, list(untouched), taken, loads)
            return wanted
        upcoming = next(untouched, None)
        while upcoming or touched:
            if upcoming is None or (touched and touched[0][0] <= upcoming[0]):
                (_, node, room), is_new = heappop(touched), False
            else:
                (_, node, room), is_new = upcoming, True
            # `Pack` fills a node before it opens the next, which keeps a gang close together.
            count = min(left, kind.fit(room)) if pack and left > 1 else 1
            room = taken[node] = self._take(kind, count, node, room, loads)
            left -= count
            if not left:
                break
            if is_new:
                upcoming = next(untouched, None)
            if not (pack or kind.one_per_node) and room.has_room(kind.requests):
                heappush(touched, self._rate(kind, node, room))
        return wanted - left

    def _spread_in_strides(
        self,
        kind: PodKind,
        wanted: int,
        candidates: list[_Candidate],
        taken: dict[Node, Room],
        loads: dict[Node, Load],
    ) -> None:
        """What pod after pod on the emptiest node would give, at a cost that follows the nodes.

        While `stride` pods are left for every node, the node that would be the emptiest for the
        last of its next `stride` pods is sure to get them all.
        """
        requests, scoring = kind.requests, self._index.scoring
        room_for = [kind.fit(room) for _, _, room in candidates]
        counts, left = [0] * len(candidates), wanted

        def last_of(stride: int, index: int) -> tuple[bool, Rating, int]:
            self._budget.spend(1)
            _, node, room = candidates[index]
            pods = min(counts[index] + stride, room_for[index]) - 1
            room = room.after([Load(requests, pods, ())])
            return pods < counts[index], scoring.rate(node.name, node.empty, room, requests), index

        while left:
            unfilled = [index for index, count in enumerate(counts) if count < room_for[index]]
            stride = max(1, left // (4 * len(unfilled)))
            heap = [last_of(stride, index) for index in unfilled]
            heapify(heap)
            while left and (stride == 1 or left >= stride * len(unfilled)):
                index = heap[0][2]
                more = min(stride, room_for[index] - counts[index])
                counts[index] += more
                left -= more
                heapreplace(heap, last_of(stride, index))
        for (_, node, room), count in zip(candidates, counts, strict=True):
            if count:
                taken[node] = self._take(kind, count, node, room, loads)

    def _take(
        self, kind: PodKind, count: int, node: Node, room: Room, loads: dict[Node, Load]
    ) -> Room:
        room, load = room.take(kind.requests, count)
        self._budget.spend(7 + len(load.devices) // 2)
        if earlier := loads.get(node):
            load = Load(kind.requests, earlier.count + count, earlier.devices + load.devices)
        loads[node] = load
        return room

    def _count_within(self, kind: PodKind, taken: Overlay, domain: Domain, enough: int) -> int:
        if domain is None:
            rooms = {**self._overlay, **taken}
            self._budget.spend(1 + len(rooms) // 4)
            return Placer(self._fleet, rooms, None, self._settled).count(kind, None, enough)
        self._budget.spend(1 + len(domain) // 4)
        names = self._index.select(kind.constraints).names
        return sum([kind.fit(self._room_of(node, taken)) for node in domain if node.name in names])

    def _candidates(self, kind: PodKind, taken: Overlay, domain: Domain) -> Iterator[_Candidate]:
        """The nodes that can take one pod as `taken` stands at this call, best first."""
        if domain is None:
            rooms = {**self._overlay, **taken}
            if not rooms:
                return self._indexed(kind, rooms)
            return merge(self._ranked(kind, rooms.items()), self._indexed(kind, rooms))
        return self._ranked(kind, [(node, self._room_of(node, taken)) for node in domain])

    def _ranked(self, kind: PodKind, rooms: Iterable[tuple[Node, Room]]) -> Iterator[_Candidate]:
        names, requests = self._index.select(kind.constraints).names, kind.requests
        rate, heap, looked_at = self._index.scoring.rate, [], 0
        for node, room in rooms:
            looked_at += 1
            if node.name in names and (room.rated[0] is requests or room.has_room(requests)):
                heap.append((rate(node.name, node.empty, room, requests), node, room))
        self.evaluated += looked_at
        self._budget.spend(1 + (looked_at + len(heap)) // 4)
        heapify(heap)
        return (heappop(heap) for _ in range(len(heap)))

    def _indexed(self, kind: PodKind, skip: Overlay) -> Iterator[_Candidate]:
        for rating, node in self._index.select(kind.constraints).best_first(kind.requests):
            if node not in skip:
                self.evaluated += 1
                room = node.settled_room() if self._settled else node.room
                if room is node.room or room.has_room(kind.requests):
                    yield rating, node, room

    def _room_of(self, node: Node, taken: Overlay) -> Room:
        room = taken.get(node) or self._overlay.get(node)
        return room or (node.settled_room() if self._settled else node.room)

    def _rate(self, kind: PodKind, node: Node, room: Room) -> _Candidate:
        return self._index.scoring.rate(node.name, node.empty, room, kind.requests), node, room
