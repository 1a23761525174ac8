"""The index behind placement: the open nodes that suit some constraints, best first for a pod.

Nodes with the same size and the same free room share a *bin*, and only bins are scored. Each kind
of pod keeps a heap of bins, and on its next use scores just the bins that have appeared since.
So a placement costs what has changed, whatever the size of the fleet.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from heapq import heappop, heappush

from berth.engine.fleet.node import Node
from berth.engine.fleet.room import Room, Signature
from berth.engine.fleet.scoring import Score, Scoring
from berth.engine.support.ordered import ascending
from berth.model.quantity import Resources

_MAX_RANKINGS = 1024

BinKey = tuple[Signature, Signature]
# A node's place in line for a pod. Ties of score go by room, then by name.
Standing = tuple[Score, BinKey, str]


class _Bin:
    __slots__ = ("empty", "key", "names", "room")

    def __init__(self, key: BinKey, empty: Room, room: Room) -> None:
        self.key = key
        self.empty = empty
        self.room = room
        # A bin that has lost its last node is never used again.
        self.names: list[str] = []


class _Ranking:
    __slots__ = ("heap", "scored")

    def __init__(self) -> None:
        self.heap: list[tuple[Score, BinKey, int, _Bin]] = []
        self.scored = 0


class Selection:
    def __init__(self, scoring: Scoring) -> None:
        self.nodes: dict[str, Node] = {}
        # Nodes whose room changed, or that came or went, since the bins were last used.
        self.stale: dict[Node, None] = {}
        self._scoring = scoring
        self._bins: dict[BinKey, _Bin] = {}
        self._bin_of: dict[Node, _Bin] = {}
        self._history: list[_Bin] = []
        self._rankings: dict[Resources, _Ranking] = {}

    def add(self, node: Node) -> None:
        self.nodes[node.name] = node
        self.stale[node] = None
        node.selections.append(self)

    def remove(self, node: Node) -> None:
        del self.nodes[node.name]
        self.stale.pop(node, None)
        self._unbin(node)
        node.selections.remove(self)

    def rescore(self, scoring: Scoring) -> None:
        self._scoring = scoring
        self._rankings.clear()

    def has_room(self, requests: Resources) -> bool:
        return bool(self._ranking(requests))

    def best_first(self, requests: Resources) -> Iterator[tuple[Standing, Node]]:
        """The nodes whose planned room can take one such pod."""
        for score, key, _, bin_ in ascending(self._ranking(requests)):
            for name in bin_.names:
                yield (score, key, name), self.nodes[name]

    def _ranking(self, requests: Resources) -> list[tuple[Score, BinKey, int, _Bin]]:
        if self.stale:
            self._rebin()
        ranking = self._rankings.get(requests)
        if ranking is None:
            if len(self._rankings) >= _MAX_RANKINGS:
                del self._rankings[next(iter(self._rankings))]
            ranking = self._rankings[requests] = _Ranking()
        heap, history = ranking.heap, self._history
        for index in range(ranking.scored, len(history)):
            bin_ = history[index]
            if bin_.names and bin_.room.has_room(requests):
                score = self._scoring.score(bin_.empty, bin_.room, requests)
                heappush(heap, (score, bin_.key, index, bin_))
        ranking.scored = len(history)
        while heap and not heap[0][3].names:
            heappop(heap)
        return heap

    def _rebin(self) -> None:
        for node in self.stale:
            self._unbin(node)
            key = node.room.signature(), node.empty.signature()
            bin_ = self._bins.get(key)
            if bin_ is None:
                bin_ = self._bins[key] = _Bin(key, node.empty, node.room)
                self._history.append(bin_)
            insort(bin_.names, node.name)
            self._bin_of[node] = bin_
        self.stale.clear()
        if len(self._history) > 8 * len(self._bins) + 4096:
            self._history = list(self._bins.values())
            self._rankings.clear()

    def _unbin(self, node: Node) -> None:
        if bin_ := self._bin_of.pop(node, None):
            del bin_.names[bisect_left(bin_.names, node.name)]
            if not bin_.names:
                del self._bins[bin_.key]
