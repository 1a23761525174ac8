"""How many pods of one kind each domain has room for, and Kueue's choice among the domains."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Mapping

from berth.engine.fleet.locality import Locality, Path
from berth.engine.support.budget import Budget
from berth.engine.support.ordered import discard

# A domain's room in whole slices, negated, then in single pods, then its path. Both count pods.
Ranked = tuple[int, int, Path]
_Room = tuple[int, int]
_NONE = 0, 0


class DomainTree:
    """Only domains that have room are in it. With a `base`, it has just what differs from that."""

    def __init__(self, slice_sizes: tuple[int, ...], base: "DomainTree | None" = None) -> None:
        self._sizes = slice_sizes
        self._base = base
        # Over the base's: a domain's room, and the sum of its children's before it is rounded.
        self._gains: dict[Path, _Room] = {}
        self._sums: dict[Path, _Room] = {}
        self._children: dict[Path, dict[Path, None]] = {}
        # For the depths that have been asked for: the domains in order, and those to list anew.
        self._ranked: dict[int, list[Ranked]] = {}
        self._stale: dict[int, dict[Path, None]] = {}
        self._listed: dict[Path, Ranked] = {}

    def __len__(self) -> int:
        return len(self._gains)

    def update(self, fits: Mapping[Path, int]) -> None:
        """Set the room of these nodes. Name those too whose room has changed in the base."""
        gains, sums, base = self._gains, self._sums, self._base
        changed = {path: (pods, pods) for path, pods in fits.items()}
        for depth in reversed(range(len(self._sizes))):
            size, parents = self._sizes[depth], dict[Path, None]()
            for path, (room, pods) in changed.items():
                had = base._gains.get(path, _NONE) if base else _NONE
                gain, before = (room - room % size - had[0], pods - had[1]), gains.get(path, _NONE)
                parents[parent := path[:-1]] = None
                if gain != before:
                    self._set(path, parent, gain, before)
            if depth in self._stale:
                self._stale[depth] |= dict.fromkeys(changed)
            changed = {}
            for path in parents:
                own, had = sums.get(path, _NONE), base._sums.get(path, _NONE) if base else _NONE
                changed[path] = own[0] + had[0], own[1] + had[1]

    def roomiest(self, depth: int) -> tuple[int, Path]:
        """The room and the path of the domain that has most."""
        best = next(iter(self._in_order(depth)), (0, 0, ()))
        for entry in self._base._in_order(depth) if self._base else ():
            if entry >= best or entry[2] not in self._gains:
                best = min(best, entry)
                break
        return -best[0], best[2]

    def ranked(self, depth: int) -> list[Ranked]:
        """The roomiest first. Do not change it."""
        own, gains = self._in_order(depth), self._gains
        if self._base is None:
            return own
        others = self._base._in_order(depth)
        return sorted([each for each in others if each[2] not in gains] + own) if own else others

    def children(self, paths: Iterable[Path]) -> list[Ranked]:
        found: dict[Path, None] = {}
        for path in paths:
            if not path:
                return self.ranked(1)
            found |= self._children.get(path, {})
            if self._base:
                found |= self._base._children.get(path, {})
        return sorted([entry for entry in map(self._entry, found) if entry[0]])

    def _set(self, path: Path, parent: Path, gain: _Room, before: _Room) -> None:
        if gain == _NONE:
            del self._gains[path]
        else:
            self._gains[path] = gain
        if not path:
            return
        room, pods = self._sums.get(parent, _NONE)
        self._sums[parent] = room + gain[0] - before[0], pods + gain[1] - before[1]
        if before == _NONE:
            self._children.setdefault(parent, {})[path] = None
        elif gain == _NONE:
            del self._children[parent][path]
            if not self._children[parent]:
                del self._children[parent], self._sums[parent]

    def _entry(self, path: Path) -> Ranked:
        room, pods = self._gains.get(path, _NONE)
        had = self._base._gains.get(path, _NONE) if self._base else _NONE
        return -room - had[0], pods + had[1], path

    def _in_order(self, depth: int) -> list[Ranked]:
        ranked, stale, listed = self._ranked.get(depth), self._stale.get(depth), self._listed
        if ranked is None or stale is None or len(stale) > len(ranked) // 4 + 16:
            for entry in ranked or ():
                del listed[entry[2]]
            ranked = sorted([self._entry(path) for path in self._gains if len(path) == depth])
            listed |= {entry[2]: entry for entry in ranked}
            self._ranked[depth], self._stale[depth] = ranked, {}
        while self._stale[depth]:
            path, _ = self._stale[depth].popitem()
            if path in listed:
                discard(ranked, *listed.pop(path))
            if path in self._gains:
                listed[path] = self._entry(path)
                insort(ranked, listed[path])
        return ranked


def choose(tree: DomainTree, locality: Locality, wanted: int, budget: Budget) -> dict[Path, int]:
    """Pods by node, in the order of their ranks. The tree must have room for them."""
    depth = locality.preferred
    while not locality.fills_gaps and tree.roomiest(depth)[0] < wanted:
        depth -= 1
    ranked = tree.ranked(depth)
    chosen = _share(ranked, wanted, locality.fills_gaps and -ranked[0][0] < wanted)
    for below in range(depth + 1, len(locality.slice_sizes)):
        pools = [chosen] if below <= locality.pooled else [{p: n} for p, n in chosen.items()]
        chosen = {}
        for pool in pools:
            ranked = tree.children(pool)
            budget.spend(1 + (len(ranked) // 4 if below > 1 else 0))
            chosen |= _share(ranked, sum(pool.values()), locality.fills_gaps)
    return dict(sorted(chosen.items()))


def tightest_first(ranked: list[Ranked], least: int) -> Iterator[Ranked]:
    """Those with room for at least so many. Equals keep their order."""
    end = bisect_left(ranked, (1 - least,))
    while end:
        start = bisect_left(ranked, ranked[end - 1][:1], hi=end)
        yield from map(ranked.__getitem__, range(start, end))
        end = start


def _share(ranked: list[Ranked], wanted: int, fills_gaps: bool) -> dict[Path, int]:
    """The roomiest are taken whole, and then the tightest that holds the rest."""
    shares: dict[Path, int] = {}
    for taken, (negated, _, path) in enumerate(tightest_first(ranked, 1) if fills_gaps else ranked):
        if -negated >= wanted:
            if not fills_gaps:
                last = ranked[bisect_left(ranked, (1 - wanted,)) - 1]
                path = ranked[bisect_left(ranked, last[:1], lo=taken)][2]
            shares[path] = wanted
            break
        shares[path] = -negated
        wanted += negated
    return shares
