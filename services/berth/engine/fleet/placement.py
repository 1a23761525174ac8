"""Chooses nodes and devices for a gang: all of it, or none."""

from collections.abc import Iterable, Iterator, Mapping
from heapq import heappop, heappush, merge

from berth.engine.fleet.gang import Gang, Kind
from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.node import Node
from berth.engine.fleet.room import Load, Room
from berth.engine.fleet.selection import Standing

# Rooms that stand in for some nodes' planned ones: with victims gone, or with room held back.
Overlay = Mapping[Node, Room]
# For each pod set, its load on each node, in the order of the pods' ranks.
Placement = list[dict[Node, Load]]


class Placer:
    """One search. With `settled`, it uses only room that nobody has yet to leave."""

    def __init__(self, fleet: Fleet, overlay: Overlay, settled: bool = False) -> None:
        self._fleet = fleet
        self._overlay = overlay
        self._settled = settled
        self.evaluated = 0
        # After a failure: the pod set that did not fit, and how many of its pods did at best.
        self.stuck_at = 0
        self.fitted = 0

    def place(self, gang: Gang) -> Placement | None:
        label = gang.uniformity_label
        if label is None:
            return self._place_within(gang, None)
        # Domains are tried in the order of their best node for the first pod set.
        tried: set[str | None] = {None}
        for _, node, _ in self._candidates(gang.parts[0][0], dict(self._overlay), None):
            if (value := node.labels.get(label)) not in tried and value is not None:
                tried.add(value)
                if placement := self._place_within(gang, self._fleet.by_label[label, value]):
                    return placement
        return None

    def _place_within(self, gang: Gang, domain: Iterable[Node] | None) -> Placement | None:
        """Pod sets take their nodes in turn. One that finds none gets to go first in a new try."""
        order = list(range(len(gang.parts)))
        for _ in gang.parts:
            rooms = dict(self._overlay)
            placement: Placement = [{} for _ in order]
            stuck = next(
                (i for i in order if not self._fill(gang, i, rooms, domain, placement[i])), None
            )
            if stuck is None:
                return placement
            if stuck == order[0]:
                break
            order.remove(stuck)
            order.insert(0, stuck)
        return None

    def _fill(
        self,
        gang: Gang,
        index: int,
        rooms: dict[Node, Room],
        domain: Iterable[Node] | None,
        loads: dict[Node, Load],
    ) -> bool:
        kind, wanted = gang.parts[index]
        requests, left = kind.requests, wanted
        untouched = self._candidates(kind, rooms, domain)
        touched: list[tuple[Standing, Node, Room]] = []
        upcoming = next(untouched, None)
        while upcoming or touched:
            if upcoming is None or (touched and touched[0][0] <= upcoming[0]):
                (_, node, room), is_new = heappop(touched), False
            else:
                (_, node, room), is_new = upcoming, True
            # `Pack` fills a node before it opens the next, which keeps a gang close together.
            pack = self._fleet.scoring.pack and left > 1
            count = min(left, room.pods_that_fit(requests)) if pack else 1
            room, load = room.take(requests, count)
            rooms[node] = room
            if earlier := loads.get(node):
                load = Load(requests, earlier.count + count, earlier.seats + load.seats)
            loads[node] = load
            left -= count
            if not left:
                return True
            if is_new:
                upcoming = next(untouched, None)
            if room.pods_that_fit(requests):
                heappush(touched, (self._standing(node, room, kind), node, room))
        if index != self.stuck_at or wanted - left > self.fitted:
            self.stuck_at, self.fitted = index, wanted - left
        return False

    def _candidates(
        self, kind: Kind, rooms: dict[Node, Room], domain: Iterable[Node] | None
    ) -> Iterator[tuple[Standing, Node, Room]]:
        """The nodes that can take one pod as `rooms` stands at this call, best first."""
        selection = self._fleet.selection(kind.constraints)
        if domain is None and not rooms:
            return self._indexed(kind, set())
        rated = []
        for node in rooms if domain is None else domain:
            room = rooms.get(node) or self._room_of(node)
            self.evaluated += 1
            if node.name in selection.nodes and room.pods_that_fit(kind.requests):
                rated.append((self._standing(node, room, kind), node, room))
        ranked = iter(sorted(rated))
        return merge(ranked, self._indexed(kind, set(rooms))) if domain is None else ranked

    def _indexed(self, kind: Kind, skip: set[Node]) -> Iterator[tuple[Standing, Node, Room]]:
        for standing, node in self._fleet.selection(kind.constraints).best_first(kind.requests):
            if node not in skip:
                self.evaluated += 1
                room = self._room_of(node)
                if room is node.room or room.pods_that_fit(kind.requests):
                    yield standing, node, room

    def _room_of(self, node: Node) -> Room:
        return node.settled_room() if self._settled else node.room

    def _standing(self, node: Node, room: Room, kind: Kind) -> Standing:
        score = self._fleet.scoring.score(node.empty, room, kind.requests)
        return score, (room.signature(), node.empty.signature()), node.name
