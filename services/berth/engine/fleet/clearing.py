"""Takes work off nodes on paper, and tells when a gang would fit."""

from collections import Counter
from collections.abc import Iterable

from berth.engine.fleet.gang import Gang
from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.node import Node
from berth.engine.fleet.placement import Overlay, Placement, Placer
from berth.engine.fleet.room import Room
from berth.engine.workloads.workload import Workload


class Clearing:
    """Counts the pods that would fit as work goes, and places them only once there are enough."""

    def __init__(self, fleet: Fleet, gang: Gang, held: Overlay | None = None) -> None:
        """`held` is what is left of nodes that are held for others, and clearing adds nothing."""
        self._held = held or {}
        self._fleet = fleet
        self._gang = gang
        self._eligible = [fleet.selection(kind.constraints).nodes for kind, _ in gang.parts]
        self.rooms: dict[Node, Room] = {}
        self._placement: Placement | None = None
        self._untried = True
        # For each pod set, how many of its pods fit in each domain.
        self._fitting: list[Counter[str | None]] = [Counter() for _ in gang.parts]
        self._promising: set[str | None] = set()

        for (kind, count), fitting in zip(gang.parts, self._fitting, strict=True):
            for _, node in fleet.selection(kind.constraints).best_first(kind.requests):
                fitting[self._domain(node)] += node.room.pods_that_fit(kind.requests)
                if not held and gang.uniformity_label is None and fitting[None] >= count:
                    break  # Room only grows from here, so a higher count would tell no more.
        for domain in list(self._fitting[0]):
            self._reconsider(domain)
        for node, room in self._held.items():
            self.set_room(node, room)

    def suits(self, node: Node) -> bool:
        return any(node.name in nodes for nodes in self._eligible)

    def suitable_nodes(self) -> Iterable[Node]:
        return {name: node for nodes in self._eligible for name, node in nodes.items()}.values()

    def shift(self, workload: Workload, sign: int) -> None:
        """Take a run off its nodes with a sign of -1, or put it back with 1."""
        for node, load in workload.loads:
            if self.suits(node) and node not in self._held:
                self.set_room(node, self.rooms.get(node, node.room).after(load, sign))
                if sign > 0 and any(node in loads for loads in self._placement or ()):
                    self._placement = None

    def set_room(self, node: Node, room: Room) -> None:
        before = self.rooms.get(node, node.room)
        self.rooms[node] = room
        self._untried = True
        domain = self._domain(node)
        for index, (kind, _) in enumerate(self._gang.parts):
            if node.name in self._eligible[index]:
                gained = room.pods_that_fit(kind.requests) - before.pods_that_fit(kind.requests)
                self._fitting[index][domain] += gained
        self._reconsider(domain)

    def placement(self) -> Placement | None:
        if self._placement is None and self._promising and self._untried:
            self._untried = False
            self._placement = Placer(self._fleet, self.rooms).place(self._gang)
        return self._placement

    def empty_until_it_fits(self, nodes: Iterable[Node]) -> Placement | None:
        for node in nodes:
            if self.placement():
                break
            self.set_room(node, node.empty)
        return self.placement()

    def _domain(self, node: Node) -> str | None:
        label = self._gang.uniformity_label
        return None if label is None else node.labels.get(label)

    def _reconsider(self, domain: str | None) -> None:
        parts = zip(self._gang.parts, self._fitting, strict=True)
        if (domain is None) == (self._gang.uniformity_label is None) and all(
            fitting[domain] >= count for (_, count), fitting in parts
        ):
            self._promising.add(domain)
        else:
            self._promising.discard(domain)


def could_ever_fit(fleet: Fleet, gang: Gang) -> bool:
    """Whether the open nodes could take the gang if they were empty."""
    if gang not in fleet.could_ever_fit:
        if len(fleet.could_ever_fit) > 4096:
            fleet.could_ever_fit.clear()
        clearing = Clearing(fleet, gang)
        fleet.could_ever_fit[gang] = bool(clearing.empty_until_it_fits(clearing.suitable_nodes()))
    return fleet.could_ever_fit[gang]
