"""The index behind placement: the open nodes that suit some constraints, best first for a pod.

Nodes with the same size and the same free room share a *bin*, and only bins are scored. Each kind
of pod keeps a heap of bins, and on its next use scores just the bins that have appeared since.
So a placement costs what has changed, whatever the size of the fleet.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import chain
from operator import attrgetter
from typing import Any

from berth.engine.fleet.gang import Constraints
from berth.engine.fleet.matching import Matcher
from berth.engine.fleet.node import Node
from berth.engine.fleet.room import FULL, Room, Signature
from berth.engine.fleet.scoring import Likeness, Rating, Scoring
from berth.engine.support.budget import Effort
from berth.engine.support.ordered import ChangeLog, ascending
from berth.model.quantity import Resources

_MAX_KINDS = 1024
# The selections that are kept may add up to this many times the fleet.
_MAX_FLEETS = 64
# Up to so many nodes are counted afresh after every change.
_FEW, _MAX_COUNTS = 64, 256

_names = attrgetter("names")


class Bin:
    __slots__ = ("empty", "largest", "likeness", "names", "room", "serial", "tie")

    def __init__(self, likeness: Likeness, node: Node, serial: int) -> None:
        self.likeness = likeness
        self.empty = node.empty
        self.room = node.room
        self.largest = node.room.largest()
        self.serial = serial
        self.tie = likeness, serial
        # A bin that has lost its last node is never used again.
        self.names: list[str] = []


# A bin's score, and then its `tie`. With no bin in it, the garbage collector passes an entry by.
_Ranking = list[tuple[Any, ...]]


class _ForOneKind:
    """The bins that have room for one kind of pod, of the first `position` that were made."""

    __slots__ = ("bins", "position", "ranking", "scoring", "unranked")

    def __init__(self) -> None:
        self.bins: list[Bin] = []
        self.position = 0
        # Many kinds are only ever counted, and many bins are gone before a pod is placed.
        self.scoring: Scoring | None = None
        self.ranking: _Ranking = []
        self.unranked: list[Bin] = []


class Bins:
    def __init__(self, index: "NodeIndex") -> None:
        self.names: frozenset[str] = frozenset()
        self.by_serial: dict[int, Bin] = {}
        self._index = index
        self._position = index.changed.end
        self._bins: dict[Likeness, Bin] = {}
        self._bin_of: dict[str, Bin] = {}
        self._made = 0
        self._kinds: dict[tuple[tuple[str, int], ...], _ForOneKind] = {}

    def cover(self, names: frozenset[str]) -> None:
        changed, self.names = sorted(names ^ self.names), names
        self._rebin(changed)

    def with_room(self, requests: Resources) -> list[Bin]:
        """The bins whose planned room can take one such pod, in no order. Some may be empty."""
        return self._for(requests).bins

    def ranking(self, requests: Resources) -> _Ranking:
        """The same as a heap, best first."""
        found, scoring = self._for(requests), self._index.scoring
        if found.scoring is not scoring or len(found.ranking) > 2 * len(self._bins) + 64:
            found.scoring, found.ranking, found.unranked = scoring, [], found.bins
        heap, score = found.ranking, scoring.score
        self._index.effort.units += len(found.unranked) // 4
        for each in found.unranked:
            if each.names:
                heappush(heap, score(each.empty, each.room, requests) + each.tie)
        found.unranked = []
        while heap and heap[0][-1] not in self.by_serial:
            heappop(heap)
        return heap

    def _for(self, requests: Resources) -> _ForOneKind:
        if self._position != self._index.changed.end:
            changed = self._index.changed.since(self._position)
            self._position = self._index.changed.end
            if changed is None or len(changed) > len(self.names):
                self._rebin(sorted(self.names))
            else:
                self._rebin([name for name in dict.fromkeys(changed) if name in self.names])
        found = self._kinds.get(requests.pairs)
        if found is None:
            if len(self._kinds) >= _MAX_KINDS:
                del self._kinds[next(iter(self._kinds))]
            found = self._kinds[requests.pairs] = _ForOneKind()
        if found.position == self._made:
            return found
        if len(found.bins) + len(found.unranked) > 4 * len(self._bins) + 64:
            found.bins, found.scoring, found.unranked, found.position = [], None, [], 0
        new, found.position = self._with_room_since(found.position, requests), self._made
        if new:
            if len(found.bins) < 8 * len(new) or not found.bins[0].names:
                found.bins = [each for each in found.bins if each.names]
            found.bins += new
            if found.scoring is not None:
                found.unranked += new
        return found

    def _with_room_since(self, position: int, requests: Resources) -> list[Bin]:
        new = []
        for each in reversed(self._bins.values()):  # The newest come last.
            if each.serial < position:
                break
            new.append(each)
        self._index.effort.units += len(new) // 32
        for name, wanted in reversed(requests.pairs):  # Devices tend to sort last, and to lack.
            if wanted:
                new = [each for each in new if each.largest.get(name, 0) >= wanted]
        if new and not any(requests.amounts.values()):
            new = [each for each in new if each.largest is not FULL]
        return new

    def _rebin(self, names: list[str]) -> None:
        self._index.effort.units += len(names)
        for name in names:
            if old := self._bin_of.pop(name, None):
                del old.names[bisect_left(old.names, name)]
            # A node that has closed leaves `names` only when this selection is next asked for.
            if name in self.names and (node := self._index.matcher.open.get(name)):
                likeness = node.room.signature(), node.empty.signature()
                if (new := self._bins.get(likeness)) is None:
                    new = self._bins[likeness] = Bin(likeness, node, self._made)
                    self.by_serial[self._made] = new
                    self._made += 1
                insort(new.names, name)
                self._bin_of[name] = new
            if old and not old.names:
                del self._bins[old.likeness], self.by_serial[old.serial]


class Selection:
    """Some of the open nodes. Its bins may be those of all open nodes, read through `names`."""

    def __init__(self, index: "NodeIndex", names: frozenset[str], bins: Bins) -> None:
        self.names = names
        self.bins = bins
        self.version = index.version
        self._matcher = index.matcher
        self._effort = index.effort
        self._changed = index.changed
        self._sizes: list[tuple[Room, int]] | None = None
        # By requests: how many nodes had room, and until which change of a node that will do.
        self._counts: dict[tuple[tuple[str, int], ...], tuple[int, int]] = {}

    def has_room(self, requests: Resources) -> bool:
        for each in self.bins.with_room(requests):
            if each.names and not self.names.isdisjoint(each.names):
                return True
        return False

    def count_with_room(self, requests: Resources) -> int:
        """For metrics. Past some dozens of nodes, it may be off by a quarter."""
        count, until = self._counts.get(requests.pairs, (0, -1))
        if self._changed.end > until:
            names = map(_names, self.bins.with_room(requests))
            if self.names is self.bins.names:
                count = sum(map(len, names))
            else:
                count = len(self.names.intersection(chain.from_iterable(names)))
            if len(self._counts) >= _MAX_COUNTS:
                self._counts.clear()
            self._counts[requests.pairs] = count, self._changed.end + (count > _FEW) * count // 4
        return count

    def best_first(self, requests: Resources) -> Iterator[tuple[Rating, Node]]:
        """The nodes whose planned room can take one such pod."""
        for entry in ascending(self.bins.ranking(requests)):
            score, likeness, each = entry[:-2], entry[-2], self.bins.by_serial.get(entry[-1])
            for name in each.names if each else ():
                if name in self.names:
                    yield (score, likeness, name), self._matcher.open[name]

    def sizes(self) -> list[tuple[Room, int]]:
        """Its nodes' rooms when empty, and how many there are of each."""
        if self._sizes is None:
            self._effort.units += len(self.names) // 8
            alike: dict[Signature, list[Room]] = {}
            for node in map(self._matcher.open.__getitem__, self.names):
                alike.setdefault(node.empty.signature(), []).append(node.empty)
            self._sizes = [(rooms[0], len(rooms)) for rooms in alike.values()]
        return self._sizes


class NodeIndex:
    def __init__(self, effort: Effort, scoring: Scoring) -> None:
        self.effort = effort
        self.scoring = scoring
        self.matcher = Matcher(effort)
        # The nodes whose planned room has changed.
        self.changed: ChangeLog[str] = ChangeLog()
        # Rises when a node opens, closes or is changed.
        self.version = 0
        self._everything = Bins(self)
        self._by_constraints: dict[Constraints, Selection] = {}
        self._by_names: dict[frozenset[str], Selection] = {}
        # How many nodes a selection without bins of its own may have had to pass over.
        self._passed_over: Counter[Selection] = Counter()
        self._size = 0

    def note_change(self, node: Node) -> None:
        self.changed.add(node.name, len(self.matcher.open) + 64)

    def note_reshaped(self, node: Node) -> None:
        self.note_change(node)
        self.version += 1
        self._by_names.clear()
        self._passed_over.clear()

    def select(self, constraints: Constraints) -> Selection:
        selection = self._by_constraints.get(constraints)
        if selection is None or selection.version != self.version:
            selection = self._match(constraints, selection)
        if selection.bins is self._everything and selection.names is not self._everything.names:
            # Bins of its own are built once going without has cost as much as they would.
            self._passed_over[selection] += len(self._everything.names) - len(selection.names)
            if self._passed_over[selection] > 16 * len(selection.names):
                selection.bins = Bins(self)
                selection.bins.cover(selection.names)
        return selection

    def _match(self, constraints: Constraints, outdated: Selection | None) -> Selection:
        everything = self.matcher.all()
        if self._everything.names is not everything:
            self._everything.cover(everything)
        names = self.matcher.suitable(constraints)
        if len(names) == len(everything):
            names = everything
        if self._size > _MAX_FLEETS * (len(everything) + 1024):
            self._by_constraints, self._by_names, self._size = {}, {}, 0
            self._passed_over.clear()
        if (selection := self._by_names.get(names)) is None:
            selection = self._by_names[names] = Selection(self, names, self._everything)
            self._size += len(names) - (len(outdated.names) if outdated else 0)
            if outdated and outdated.bins is not self._everything:
                selection.bins, outdated.bins = outdated.bins, self._everything
                selection.bins.cover(names)
        if outdated is None:
            self._size += 16 + constraints.terms()
        self._by_constraints[constraints] = selection
        return selection
