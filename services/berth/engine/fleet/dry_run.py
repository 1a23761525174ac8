"""Takes work off nodes on paper, and tells when a gang would fit."""

from collections.abc import Iterable

from berth.engine.fleet.domains import Assumed
from berth.engine.fleet.gang import Gang, PodKind
from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.node import Loads, Node
from berth.engine.fleet.placement import Overlay, Placement, Placer
from berth.engine.fleet.room import Load, Room
from berth.engine.support.budget import Budget


class _Count:
    """How many pods of a kind that may go anywhere fit as planned, and how many more on paper."""

    def __init__(self, fleet: Fleet, kind: PodKind, wanted: int) -> None:
        self.kind = kind
        self.wanted = wanted
        self.names = fleet.index.select(kind.constraints).names
        self.planned = self.gained = 0
        self._gains: dict[Node, int] = {}

    def set_room(self, node: Node, room: Room | None) -> None:
        if node.name in self.names:
            gain = self.kind.fit(room) - self.kind.fit(node.room) if room else 0
            self.gained += gain - self._gains.get(node, 0)
            self._gains[node] = gain


class DryRun:
    """Counts the pods that would fit as work goes, and places them only once there are enough."""

    def __init__(
        self, fleet: Fleet, gang: Gang, held: Overlay | None = None, rooms: Overlay | None = None
    ) -> None:
        """`held` is what is left of nodes that are held for others. Evicting adds nothing to it.

        `rooms` are those that it starts with, where they are not the planned ones.
        """
        self._held = held or {}
        self._fleet = fleet
        self._gang = gang
        suitable = [fleet.index.select(kind.constraints).names for kind, _ in gang.totals]
        self._suitable = frozenset.union(*suitable) if len(suitable) > 1 else suitable[0]
        # In units of work, to change one node's room.
        self.cost_of_a_node = 1 + sum([3 if kind.locality else 1 for kind, _ in gang.needs])
        given = {**(rooms or {}), **self._held}
        self.rooms = {node: room for node, room in given.items() if node.name in self._suitable}
        self._placement: Placement | None = None
        self._untried = True
        self._counts = [_Count(fleet, kind, n) for kind, n in gang.needs if not kind.locality]
        self._domains = [
            (Assumed(fleet.domains, kind, self.rooms), kind.locality.required, wanted)
            for kind, wanted in gang.needs
            if kind.locality
        ]
        for count in self._counts:
            fleet.effort.units += len(self.rooms) // 2
            for node, room in self.rooms.items():
                count.set_room(node, room)
        self.recount()

    def afresh(self) -> "DryRun":
        """Another for the same gang, with nothing taken off."""
        return DryRun(self._fleet, self._gang, self._held)

    def pods(self) -> int:
        return sum([count for _, count in self._gang.parts])

    def recount(self) -> None:
        """Take up changes in the planned rooms of the nodes that it has no room of its own for."""
        placer = Placer(self._fleet, {})
        for count in self._counts:
            if self._held:
                count.planned = sum([pods for _, pods in placer.fitting(count.kind, {})])
            else:  # Room only grows from here, so a count past what is needed would tell no more.
                count.planned = placer.count(count.kind, count.wanted)

    def suits(self, node: Node) -> bool:
        return node.name in self._suitable

    def suitable_nodes(self) -> list[Node]:
        nodes = self._fleet.nodes
        return [nodes[name] for name in sorted(self._suitable)]

    def shift(self, loads: Loads, sign: int) -> None:
        """Take a run off its nodes with a sign of -1, or put it back with 1."""
        for node, load in loads:
            if self.suits(node) and node not in self._held:
                self.set_room(node, self.rooms.get(node, node.room).after([load], sign))
                if sign > 0 and any(node in placed for placed in self._placement or ()):
                    self._placement = None

    def take_off(self, node: Node, loads: list[Load]) -> None:
        """As `shift`, for all that is to leave one node."""
        if self.suits(node) and node not in self._held:
            self.set_room(node, node.room.after(loads, -1))

    def set_room(self, node: Node, room: Room | None) -> None:
        """With None, the node has its planned room again."""
        for count in self._counts:
            count.set_room(node, room)
        for assumed, _, _ in self._domains:
            assumed.note_change(node)
        if room is None:
            self.rooms.pop(node, None)
        else:
            self.rooms[node] = room
        self._untried = True

    def may_fit(self) -> bool:
        """Whether each kind of pod has room enough, taken alone."""
        for count in self._counts:
            if count.planned + count.gained < count.wanted:
                return False
        return all(each.tree().roomiest(depth)[0] >= n for each, depth, n in self._domains)

    def placement(self, budget: Budget | None) -> Placement | None:
        """The last one found stands until work is put back on one of its nodes."""
        if self._placement is None and self._untried and self.may_fit():
            self._placement = Placer(self._fleet, self.rooms, budget).place(self._gang)
            self._untried = False
        return self._placement

    def forget_placement(self) -> None:
        self._placement, self._untried = None, True

    def empty_until_it_fits(self, nodes: Iterable[Node], budget: Budget | None) -> Placement | None:
        for node in nodes:
            if self.placement(budget):
                break
            if budget is not None:
                budget.spend(self.cost_of_a_node)
            self.set_room(node, node.empty)
        return self.placement(budget)
