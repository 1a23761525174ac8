"""All the nodes of a pool, with the indexes and totals that follow from them."""

from bisect import bisect_left
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from berth.engine.fleet.domains import Domains
from berth.engine.fleet.gang import Gang, PodKind
from berth.engine.fleet.node import Loads, Node
from berth.engine.fleet.room import Load, Room
from berth.engine.fleet.scoring import Scoring
from berth.engine.fleet.selection import NodeIndex
from berth.engine.fleet.suspects import Suspects
from berth.engine.support.budget import Budget, Effort
from berth.model.config import Settings
from berth.model.limits import to_millis
from berth.model.quantity import Resources
from berth.model.state import Phase, Progress

# What one search may cost: enough to evict some thousands of runs, or to fill the whole fleet.
SEARCH_UNITS = 12_000
_SEARCH_UNITS_A_NODE = 8
_MAX_VARIANTS = 256


class Fleet:
    def __init__(self, effort: Effort) -> None:
        self.effort = effort
        self.nodes: dict[str, Node] = {}
        # Live nodes that owe heartbeats, from the longest silent, with when each was last heard.
        self.heard: OrderedDict[Node, int] = OrderedDict()
        self.silent: dict[Node, None] = {}
        self.capacity: dict[str, int] = {}
        self.longest_name = 0
        self.allocated: Counter[str] = Counter()
        self.device_resources: tuple[str, ...] = ()
        # Whether nodes have opened, closed or changed since `survey` last ran.
        self.reshaped = False
        self._altered: dict[Node, None] = {}
        self.fits_when_empty: WeakKeyDictionary[Gang, bool] = WeakKeyDictionary()
        self._variants: WeakKeyDictionary[Gang, dict[Hashable, Gang]] = WeakKeyDictionary()
        self.index = NodeIndex(effort, Scoring(True, {}))
        self.domains = Domains(self.index)
        self.suspects = Suspects(None)
        # How long work waits for other nodes than those that it failed on.
        self.avoid_for = 0
        # The nodes that evicted work has yet to leave.
        self.vacating: dict[Node, None] = {}
        self._sizes: Counter[Resources] = Counter()
        self._name_lengths: Counter[int] = Counter()

    def configure(self, settings: Settings) -> None:
        """Empty every node and forget all indexes. The caller then puts the work back."""
        self.device_resources = settings.device_resources
        self.index = NodeIndex(self.effort, Scoring(settings.placement != "Spread", {}))
        self.domains, self.vacating = Domains(self.index), {}
        self.suspects = Suspects(rules := settings.broken_nodes)
        self.avoid_for = to_millis(rules.avoid_seconds) if rules else 0
        self._sizes.clear()
        self._name_lengths.clear()
        self.allocated.clear()
        for node in self.nodes.values():
            node.residents, node.leaving = {}, 0
            self._enter(node)
        self.reshaped = True

    def node(self, name: str) -> Node:
        if name not in self.nodes:
            self.nodes[name] = Node(name)
        return self.nodes[name]

    def known(self) -> list[Node]:
        return [node for node in self.nodes.values() if node.is_known()]

    def outlasted(self, end: int | None) -> int | None:
        """The last start of maintenance before `end`."""
        closings = self.index.matcher.closings
        place = len(closings) if end is None else bisect_left(closings, end)
        return closings[place - 1] if place else None

    def variant(
        self, gang: Gang, waited: int, avoids: frozenset[str], outlasts: int | None = None
    ) -> Gang:
        """The same gang after a wait, and kept off some nodes."""

        def change(kind: PodKind) -> PodKind:
            constraints = replace(kind.constraints, outlasts=outlasts, avoids=avoids)
            locality = kind.locality and kind.locality.after(waited)
            return replace(kind, constraints=constraints, locality=locality)

        if not (waited or avoids) and outlasts is None:
            return gang
        variants = self._variants.setdefault(gang, {})
        if (key := (waited, avoids, outlasts)) not in variants:
            if len(variants) >= _MAX_VARIANTS:
                variants.clear()
            variants[key] = gang.with_kinds(change)
        return variants[key]

    def next_closing(self, time: int) -> int | None:
        """The first start of maintenance at that time or later."""
        closings = self.index.matcher.closings
        place = bisect_left(closings, time)
        return closings[place] if place < len(closings) else None

    def search_budget(self, units: int | None = None) -> Budget:
        nodes = len(self.index.matcher.open)
        return Budget(self.effort, units or SEARCH_UNITS + _SEARCH_UNITS_A_NODE * nodes)

    @contextmanager
    def altering(self, node: Node) -> Iterator[None]:
        """Wraps any change to a node's size, labels, taints or openness."""
        self._count(node, -1)
        if not node.closed():
            self.index.matcher.remove(node)
        yield
        self._enter(node)
        self._altered[node] = None
        self.reshaped = True

    def survey(self) -> list[Node]:
        """Bring what depends on the whole fleet up to date, and give the nodes that changed."""
        altered, self._altered, self.reshaped = list(self._altered), {}, False
        self.fits_when_empty.clear()
        self._variants.clear()
        self._sizes = +self._sizes
        self.longest_name = max(+self._name_lengths, default=0)
        self.capacity = {}
        for size, nodes in self._sizes.items():
            for name, amount in size.pairs:
                self.capacity[name] = self.capacity.get(name, 0) + amount * nodes
        scoring = Scoring.for_fleet(self.index.scoring.pack, self._sizes, self.device_resources)
        if scoring != self.index.scoring:
            self.index.scoring = scoring
        return altered

    def book(self, work: Progress, loads: Loads, sign: int) -> None:
        """Put a run on its nodes as its phase demands or, with a sign of -1, take it off."""
        self.effort.units += len(loads)
        for node, load in loads:
            if sign > 0:
                node.residents.setdefault(work, []).append(load)
            else:
                node.residents.pop(work, None)
                node.departures += 1
            if work.phase is Phase.EVICTING:
                node.leaving += sign
                if node.leaving:
                    self.vacating[node] = None
                else:
                    del self.vacating[node]
            else:
                node.room = node.room.after([load], sign)
                self.index.note_change(node)
            if work.phase.holds_resources:
                for name, each in load.requests.pairs:
                    if each:
                        self.allocated[name] += sign * each * load.count

    def check(self, runs: Iterable[tuple[Progress, Loads]]) -> None:
        residents: dict[Node, dict[Progress, list[Load]]] = {}
        allocated: Counter[str] = Counter()
        for work, loads in runs:
            for node, load in loads:
                assert self.nodes.get(node.name) is node, f"{work} is on the forgotten {node}"
                residents.setdefault(node, {}).setdefault(work, []).append(load)
                for name, each in load.requests.pairs if work.phase.holds_resources else ():
                    allocated[name] += each * load.count
        assert +allocated == +self.allocated, "the fleet's allocation is off"
        for node in self.nodes.values():
            room = node.room_with(Phase.CLAIMING, Phase.ADMITTED)
            leaving = [
                len(loads) for work, loads in node.residents.items() if work.phase is Phase.EVICTING
            ]
            assert node.residents == residents.get(node, {}), f"{node} has other residents"
            assert node.leaving == sum(leaving), f"{node} miscounts what leaves"
            assert (node.room.amounts, node.room.devices) == (room.amounts, room.devices), node
        is_open = {name: node for name, node in self.nodes.items() if not node.closed()}
        assert self.vacating.keys() == {node for node in self.nodes.values() if node.leaving}
        assert self.suspects.failing == {n: node for n, node in self.nodes.items() if node.streak}
        assert self.index.matcher.open == is_open, "the index of open nodes is off"

    def _enter(self, node: Node) -> None:
        node.empty = Room.empty(node.capacity, self.device_resources)
        if node.device_groups or node.faulty_devices:
            node.empty = node.empty.as_built(node.device_groups, node.faulty_devices)
        node.room = node.room_with(Phase.CLAIMING, Phase.ADMITTED)
        self._count(node, 1)
        if not node.closed():
            self.index.matcher.add(node)
        self.index.note_reshaped(node)
        self.suspects.note(node)

    def _count(self, node: Node, sign: int) -> None:
        if node.seen and node.lost_since is None:
            self._sizes[node.capacity] += sign
            self._name_lengths[len(node.name)] += sign
