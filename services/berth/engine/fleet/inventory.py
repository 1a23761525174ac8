"""All the nodes of a pool, with the indexes and totals that follow from them."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from msgspec import Struct

from berth.engine.fleet.gang import Constraints, Gang, Kind
from berth.engine.fleet.node import Node
from berth.engine.fleet.room import Room
from berth.engine.fleet.scoring import Scoring
from berth.engine.fleet.selection import Selection
from berth.model.config import Settings
from berth.model.quantity import Resources
from berth.model.state import Phase

if TYPE_CHECKING:
    from berth.engine.workloads.workload import Workload

_MAX_SELECTIONS = 256


class RoomMeter(Struct, frozen=True):
    """Reads 1 while some node has room for a pod of this kind. Equal meters share a waitlist."""

    fleet: "Fleet"
    kind: Kind

    def __call__(self) -> int:
        return self.fleet.selection(self.kind.constraints).has_room(self.kind.requests)


class Fleet:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        # Live nodes that owe heartbeats, from the longest silent, with when each was last heard.
        self.heard: OrderedDict[Node, int] = OrderedDict()
        self.silent: dict[Node, None] = {}
        # The open nodes, by label and value.
        self.by_label: dict[tuple[str, str], dict[Node, None]] = {}
        self.capacity: dict[str, int] = {}
        self.allocated: Counter[str] = Counter()
        self.scoring = Scoring(True, {})
        self.device_resources: tuple[str, ...] = ()
        # Whether nodes have opened, closed or changed since `survey` last ran.
        self.reshaped = False
        self.could_ever_fit: dict[Gang, bool] = {}
        self._sizes: Counter[Resources] = Counter()
        self._selections: OrderedDict[Constraints, Selection] = OrderedDict()

    def configure(self, settings: Settings) -> None:
        """Empty every node and forget all indexes. The caller then charges the work again."""
        self.device_resources = settings.device_resources
        self.scoring = Scoring(settings.placement != "Spread", {})
        self._selections.clear()
        self.by_label.clear()
        self._sizes.clear()
        self.allocated.clear()
        for node in self.nodes.values():
            node.residents, node.selections, node.leaving = {}, [], 0
            self._enter(node)
        self.reshaped = True

    def node(self, name: str) -> Node:
        if name not in self.nodes:
            self.nodes[name] = Node(name)
        return self.nodes[name]

    @contextmanager
    def altering(self, node: Node) -> Iterator[None]:
        """Wraps any change to a node's size, labels, taints or openness."""
        self._leave(node)
        yield
        self._enter(node)
        self.reshaped = True

    def survey(self) -> None:
        """Bring what depends on the whole fleet up to date."""
        self.reshaped = False
        self.could_ever_fit.clear()
        self.capacity = {}
        for size, nodes in self._sizes.items():
            for name, amount in size.pairs:
                self.capacity[name] = self.capacity.get(name, 0) + amount * nodes
        scoring = Scoring.for_fleet(self.scoring.pack, self._sizes, self.device_resources)
        if scoring != self.scoring:
            self.scoring = scoring
            for selection in self._selections.values():
                selection.rescore(scoring)

    def selection(self, constraints: Constraints) -> Selection:
        selection = self._selections.get(constraints)
        if selection is not None:
            self._selections.move_to_end(constraints)
            return selection
        if len(self._selections) >= _MAX_SELECTIONS:
            _, unused = self._selections.popitem(last=False)
            for node in unused.nodes.values():
                node.selections.remove(unused)
        selection = self._selections[constraints] = Selection(self.scoring)
        labelled = [self.by_label.get(pair, {}) for pair in constraints.selector]
        for node in min(labelled, key=len) if labelled else self.nodes.values():
            if not node.closed() and not constraints.mismatch(node):
                selection.add(node)
        return selection

    def book(self, workload: "Workload", sign: int) -> None:
        """Put a run on its nodes as its phase demands or, with a sign of -1, take it off."""
        for node, load in workload.loads:
            if sign > 0:
                node.residents.setdefault(workload, []).append(load)
            else:
                node.residents.pop(workload, None)
            if workload.phase is Phase.EVICTING:
                node.leaving += sign
            else:
                node.room = node.room.after(load, sign)
                for selection in node.selections:
                    selection.stale[node] = None
            if workload.phase is not Phase.CLAIMING:
                for name, each in load.requests.pairs:
                    self.allocated[name] += sign * each * load.count

    def _enter(self, node: Node) -> None:
        node.empty = Room.empty(node.capacity, self.device_resources)
        node.room = node.room_with(Phase.CLAIMING, Phase.ADMITTED)
        if node.seen and node.lost_since is None:
            self._sizes[node.capacity] += 1
        if not node.closed():
            for pair in node.labels.items():
                self.by_label.setdefault(pair, {})[node] = None
            for constraints, selection in self._selections.items():
                if not constraints.mismatch(node):
                    selection.add(node)

    def _leave(self, node: Node) -> None:
        if node.seen and node.lost_since is None:
            self._sizes[node.capacity] -= 1
            if not self._sizes[node.capacity]:
                del self._sizes[node.capacity]
        if not node.closed():
            for pair in node.labels.items():
                del self.by_label[pair][node]
                if not self.by_label[pair]:
                    del self.by_label[pair]
            for selection in list(node.selections):
                selection.remove(node)
