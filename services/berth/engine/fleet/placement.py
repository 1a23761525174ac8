"""Chooses nodes and devices for a gang: all of it, or none."""

from collections.abc import Iterable, Iterator, Mapping
from heapq import heapify, heappop, heappush, heapreplace, merge
from itertools import islice

from berth.engine.fleet.domain_tree import DomainTree, choose, tightest_first
from berth.engine.fleet.domains import locality_of, tree_of
from berth.engine.fleet.gang import Gang, PodKind
from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.node import Node
from berth.engine.fleet.packing import Packing, largest_first
from berth.engine.fleet.room import Load, Room
from berth.engine.fleet.scoring import Rating
from berth.engine.support.budget import NO_LIMIT, Budget, OverBudget
from berth.model.limits import MAX_PODS

# Rooms that stand in for some nodes' planned ones: with victims gone, or with room held back.
Overlay = Mapping[Node, Room]
# For each pod set, its load on each node, in the order of the pods' ranks.
Placement = list[dict[Node, Load]]
# The nodes with one value of the uniformity label, or None for all.
Domain = list[Node] | None
_Candidate = tuple[Rating, Node, Room]

# What a search for a packing may take on, and spend.
_MAX_PACKED_SETS, _MAX_PACKED_DOMAINS, _PACKING_UNITS = 8, 8, 6000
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
        # After a failure: the pod set that did not fit, and how many of its pods did at best.
        self.stuck_at = 0
        self.fitted = 0

    def fits(self, gang: Gang) -> bool:
        """Identical pods fit if there is room for enough, so the last pod set is only counted."""
        self._gang = gang
        if len(gang.parts) > 1:
            in_turn = any(self._place_within(gang, each, True) for each in self._domains(gang))
            return in_turn or self._pack(gang) is not None
        kind, wanted = gang.needs[0]
        self._budget.spend(1 + len(self._overlay) // 4)
        self.fitted = self.count(kind, wanted)
        return self.fitted >= wanted

    def placement(self) -> Placement:
        """Where the gang that `fits` goes."""
        if self._placement is None and self._gang is not None:
            self._budget = Budget(self._fleet.effort, NO_LIMIT)
            self.place(self._gang)
        assert self._placement is not None, "a gang that was counted to fit has no placement"
        return self._placement

    def place(self, gang: Gang) -> Placement | None:
        locality = gang.parts[0][0].locality
        if gang.uniformity_label and len(gang.parts) == 1 and locality and not locality.fills_gaps:
            gang = Gang(gang.needs, None)  # The closest nodes may not be in the tightest domain.
        for domain in self._domains(gang):
            if placement := self._place_within(gang, domain):
                self._placement = placement
                return placement
        return self._pack(gang) if len(gang.parts) > 1 else None

    def count(self, kind: PodKind, enough: int = MAX_PODS) -> int:
        """How many such pods have room, in the best domain if they need one, up to `enough`."""
        if kind.locality is not None:
            return min(enough, self.tree(kind).roomiest(kind.locality.required)[0])
        if enough == 1 and not (self._overlay or self._settled):
            return int(self._index.select(kind.constraints).has_room(kind.requests))
        total = 0
        for _, pods in self.fitting(kind, self._overlay):
            if (total := total + pods) >= enough:
                return enough
        return total

    def tree(self, kind: PodKind, taken: Overlay | None = None) -> DomainTree:
        vacating = self._fleet.vacating if self._settled else ()
        settled = {node: node.settled_room() for node in vacating}
        return self._fleet.domains.tree(kind, {**settled, **self._overlay, **(taken or {})})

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
        """The tightest first, by the room for its largest pod set."""
        label, matcher = gang.uniformity_label, self._index.matcher
        if label is None:
            yield None
            return
        kind, wanted = max(gang.totals, key=lambda part: part[1])
        self._budget.spend(1 + len(self._overlay) // 2)
        ranked = self.tree(kind.within(label)).ranked(1)
        # One that is too small is tried only so that `why` can say how near the gang came.
        is_hopeless = bool(ranked) and -ranked[0][0] < wanted
        found = ranked[:1] if is_hopeless else tightest_first(ranked, wanted)
        for tried, (_, _, (value,)) in enumerate(found):
            self._budget.spend(1)
            domain = [matcher.open[name] for name in matcher.by_label[label][value]]
            if not tried or self._has_enough(gang, domain):
                yield domain

    def _has_enough(self, gang: Gang, domain: list[Node]) -> bool:
        """A quick test that most domains fail: each resource and each kind, taken alone."""
        self._budget.spend(len(domain) + len(gang.parts) // 8)
        rooms = [self._room_of(node, {}) for node in domain]
        return all(
            amount <= sum([max(0, room.amounts.get(name, 0)) for room in rooms])
            for name, amount in gang.requests().items()
        ) and self._has_room_for_each(gang, domain)

    def _has_room_for_each(self, gang: Gang, domain: Domain) -> bool:
        return all(self._count_within(kind, {}, domain, n) >= n for kind, n in gang.totals)

    def _pack(self, gang: Gang) -> Placement | None:
        """Where taking turns has failed. It spends at most half of what is left."""
        if len(gang.parts) > _MAX_PACKED_SETS or any(kind.locality for kind, _ in gang.parts):
            return None
        if len(gang.totals) == 1 and not gang.totals[0][0].one_per_node:
            return None
        whole, units = self._budget, min(_PACKING_UNITS, self._budget.left // 2)
        self._budget = part = Budget(self._fleet.effort, units)
        try:
            for domain in islice(self._domains(gang), _MAX_PACKED_DOMAINS):
                if self._has_room_for_each(gang, domain) and self._pack_within(gang, domain):
                    break
        except OverBudget:
            pass
        finally:
            whole.left -= units - max(0, part.left)
            self._budget = whole
        return self._placement

    def _pack_within(self, gang: Gang, domain: Domain) -> bool:
        kinds, wanted = [kind for kind, _ in gang.parts], tuple([n for _, n in gang.parts])
        fits: dict[Node, list[int]] = {}
        for index, kind in enumerate(kinds):
            for node, pods in self._fitting_within(kind, domain):
                if pods:
                    fits.setdefault(node, [0] * len(kinds))[index] = min(pods, wanted[index])
            self._budget.spend(1 + len(fits) // 2)
        # The small nodes have the fewest mixes to choose from.
        nodes = sorted(fits, key=lambda node: (sum(fits[node]), node.name))
        hosts = [(self._room_of(node, {}), tuple(fits[node])) for node in nodes]
        if (mixes := Packing(kinds, hosts, self._budget).solve(wanted)) is None:
            return False
        self._budget = Budget(self._fleet.effort, NO_LIMIT)
        self._placement = [{} for _ in kinds]
        for node, mix in sorted(zip(nodes, mixes, strict=False), key=lambda pair: pair[0].name):
            room = self._room_of(node, {})
            for index, count in largest_first(kinds, mix):
                room = self._take(kinds[index], count, node, room, self._placement[index])
        return True

    def _fitting_within(self, kind: PodKind, domain: Domain) -> Iterable[tuple[Node, int]]:
        if domain is None:
            return self.fitting(kind, self._overlay)
        names = self._index.select(kind.constraints).names
        return [(node, kind.fit(self._room_of(node, {}))) for node in domain if node.name in names]

    def _place_within(
        self, gang: Gang, domain: Domain, counts_last: bool = False
    ) -> Placement | None:
        """Pod sets take their nodes in turn. One that finds none gets to go first in a new try."""
        order = list(range(len(gang.parts)))
        if len(order) > 1:  # Those that must keep together have the least choice.
            order.sort(key=lambda index: gang.parts[index][0].locality is None)
        for _ in gang.parts:
            taken: dict[Node, Room] = {}
            placement: Placement = [{} for _ in order]
            for index in order:
                kind, wanted = gang.parts[index]
                if kind.locality is not None:
                    fitted = self._fill_domains(kind, wanted, taken, domain, placement[index])
                elif counts_last and index == order[-1]:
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

    def _fill_domains(
        self,
        kind: PodKind,
        wanted: int,
        taken: dict[Node, Room],
        domain: Domain,
        loads: dict[Node, Load],
    ) -> int:
        """As `_fill`, for a pod set that has a topology."""
        locality = locality_of(kind)
        if domain is None:
            self._budget.spend(1 + (len(self._overlay) + len(taken)) // 2)
            tree = self.tree(kind, taken)
        else:
            self._budget.spend(len(domain))
            names = self._index.select(kind.constraints).names
            tree = tree_of(kind, [(n, self._room_of(n, taken)) for n in domain if n.name in names])
        if (most := tree.roomiest(locality.required)[0]) < wanted:
            return most
        for path, count in choose(tree, locality, wanted, self._budget).items():
            node = self._fleet.nodes[path[-1]]
            taken[node] = self._take(kind, count, node, self._room_of(node, taken), loads)
        return wanted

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
            return Placer(self._fleet, rooms, None, self._settled).count(kind, enough)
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
        self._budget.spend(1 + (looked_at + len(heap)) // 4)
        heapify(heap)
        return (heappop(heap) for _ in range(len(heap)))

    def _indexed(self, kind: PodKind, skip: Overlay) -> Iterator[_Candidate]:
        for rating, node in self._index.select(kind.constraints).best_first(kind.requests):
            if node not in skip:
                room = node.settled_room() if self._settled else node.room
                if room is node.room or room.has_room(kind.requests):
                    yield rating, node, room

    def _room_of(self, node: Node, taken: Overlay) -> Room:
        room = taken.get(node) or self._overlay.get(node)
        return room or (node.settled_room() if self._settled else node.room)

    def _rate(self, kind: PodKind, node: Node, room: Room) -> _Candidate:
        return self._index.scoring.rate(node.name, node.empty, room, kind.requests), node, room
