"""Takes work off nodes on paper, and tells when a gang would fit."""

from collections import Counter
from collections.abc import Iterable

from berth.engine.fleet.gang import Gang, PodKind
from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.node import Loads, Node
from berth.engine.fleet.placement import Overlay, Placement, Placer
from berth.engine.fleet.room import Load, Room
from berth.engine.support.budget import Budget, OverBudget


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
        self._totals = list(gang.totals())
        self._suitable = [fleet.index.select(kind.constraints).names for kind, _ in self._totals]
        self._all_suitable = (
            frozenset.union(*self._suitable) if len(self._suitable) > 1 else self._suitable[0]
        )
        # In units of work, to change one node's room.
        self.cost_of_a_node = 1 + len(self._totals)
        self.rooms: dict[Node, Room] = {}
        self._placement: Placement | None = None
        self._untried = True
        # For each kind, how many pods fit in each domain as planned, and how many more on paper.
        self._planned: list[Counter[str | None]] = []
        self._gained: list[Counter[str | None]] = [Counter() for _ in self._totals]
        self._gains: list[dict[Node, int]] = [{} for _ in self._totals]
        self._promising: set[str | None] = set()
        self._start_with({**(rooms or {}), **self._held})
        self.recount()

    def afresh(self) -> "DryRun":
        """Another for the same gang, with nothing taken off."""
        return DryRun(self._fleet, self._gang, self._held)

    def pods(self) -> int:
        return sum([count for _, count in self._gang.parts])

    def recount(self) -> None:
        """Take up changes in the planned rooms of the nodes that it has no room of its own for."""
        placer, self._planned = Placer(self._fleet, {}), []
        # Room only grows from here, so a count past what is needed would tell no more.
        is_capped = not self._held and self._gang.uniformity_label is None
        for kind, wanted in self._totals:
            planned: Counter[str | None] = Counter()
            if is_capped:
                planned[None] = placer.count(kind, None, wanted)
            else:
                for node, pods in placer.fitting(kind, {}):
                    planned[self._domain(node)] += pods
            self._planned.append(planned)
        self._promising.clear()
        for domain in self._planned[0].keys() | self._gained[0].keys():
            self._reconsider(domain)

    def suits(self, node: Node) -> bool:
        return node.name in self._all_suitable

    def suitable_nodes(self) -> list[Node]:
        nodes = self._fleet.nodes
        return [nodes[name] for name in sorted(self._all_suitable)]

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
        domain = self._domain(node)
        for index, (kind, _) in enumerate(self._totals):
            if node.name in self._suitable[index]:
                gains, gain = (
                    self._gains[index],
                    kind.fit(room) - kind.fit(node.room) if room else 0,
                )
                self._gained[index][domain] += gain - gains.get(node, 0)
                gains[node] = gain
        if room is None:
            self.rooms.pop(node, None)
        else:
            self.rooms[node] = room
        self._untried = True
        self._reconsider(domain)

    def may_fit(self) -> bool:
        """Whether each kind of pod has room enough, taken alone."""
        return bool(self._promising)

    def placement(self, budget: Budget | None) -> Placement | None:
        """The last one found stands until work is put back on one of its nodes."""
        if self._placement is None and self._promising and self._untried:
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

    def _start_with(self, rooms: Overlay) -> None:
        """As `set_room` for each, in one pass."""
        self.rooms = {node: room for node, room in rooms.items() if node.name in self._all_suitable}
        label = self._gang.uniformity_label
        for index, (kind, _) in enumerate(self._totals):
            self._fleet.effort.units += len(self.rooms) // 2
            names, gains, gained = self._suitable[index], self._gains[index], self._gained[index]
            for node, room in self.rooms.items():
                if node.name in names and (gain := kind.fit(room) - kind.fit(node.room)):
                    gains[node] = gain
                    gained[label and node.labels.get(label)] += gain

    def _domain(self, node: Node) -> str | None:
        label = self._gang.uniformity_label
        return None if label is None else node.labels.get(label)

    def _reconsider(self, domain: str | None) -> None:
        if (domain is None) == (self._gang.uniformity_label is None):
            for index, (_, wanted) in enumerate(self._totals):
                if self._planned[index][domain] + self._gained[index][domain] < wanted:
                    break
            else:
                self._promising.add(domain)
                return
        self._promising.discard(domain)


def has_room_when_empty(fleet: Fleet, gang: Gang) -> bool:
    """Whether the open nodes, if empty, have room enough for each kind of pod taken alone."""
    label = gang.uniformity_label
    for kind, wanted in gang.totals():
        by_domain = fleet.index.select(kind.constraints).sizes(label)
        if not any(_has_room(fleet, sizes, kind, wanted) for sizes in by_domain):
            return False
    return True


def _has_room(fleet: Fleet, sizes: list[tuple[Room, int]], kind: PodKind, wanted: int) -> bool:
    for room, nodes in sizes:
        fleet.effort.units += 1
        if (wanted := wanted - kind.fit(room) * nodes) <= 0:
            return True
    return False


def packs_when_empty(fleet: Fleet, gang: Gang) -> bool:
    """Whether a gang that has room enough would also be placed. Only unlike pods may not be."""
    if len(gang.parts) == 1:
        return True
    verdicts = fleet.fits_when_empty
    if gang not in verdicts:
        empty = {node: node.empty for node in fleet.index.matcher.open.values()}
        try:
            verdicts[gang] = Placer(fleet, empty, fleet.search_budget()).fits(gang)
        except OverBudget:
            verdicts[gang] = False
        fleet.effort.pause_if_spent()
    return verdicts[gang]
