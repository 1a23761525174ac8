"""The index of domains, which serves placement, victims, holds and `why`.

Each kind of pod has a tree that follows the nodes' planned rooms. What is assumed on paper, such
as that victims have gone, is a small tree over that one.
"""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from berth.engine.fleet.domain_tree import DomainTree
from berth.engine.fleet.gang import PodKind
from berth.engine.fleet.locality import Locality, Path, path_of
from berth.engine.fleet.node import Node
from berth.engine.fleet.room import Room, round_down
from berth.engine.fleet.selection import NodeIndex, Selection

# The trees that are kept may add up to this many times the fleet.
_MAX_FLEETS = 24
_MAX_TREES = 1024
# Requests that agree in so many bits take turns with one tree, as they mostly fit alike.
_REQUEST_BITS = 3


def locality_of(kind: PodKind) -> Locality:
    assert kind.locality is not None
    return kind.locality


def tree_of(kind: PodKind, rooms: Iterable[tuple[Node, Room]]) -> DomainTree:
    tree = DomainTree(locality_of(kind).slice_sizes)
    tree.update(_fits(kind, rooms))
    return tree


def _fits(kind: PodKind, rooms: Iterable[tuple[Node, Room | None]]) -> dict[Path, int]:
    labels, fits = locality_of(kind).labels, {}
    known: dict[Room | None, int] = {None: 0}
    for node, room in rooms:
        if path := path_of(node.name, node.labels, labels):
            if room not in known:
                assert room is not None
                known[room] = kind.fit(room)
            fits[path] = known[room]
    return fits


class _Planned:
    """A tree of the planned rooms, as of a place in their history and for one size of pod."""

    def __init__(self, index: NodeIndex, slice_sizes: tuple[int, ...]) -> None:
        self.tree = DomainTree(slice_sizes)
        self._index = index
        self._kind: PodKind | None = None
        self._names: frozenset[str] = frozenset()
        self._position = index.changed.end
        self._paths: dict[str, Path] = {}

    def follow(self, kind: PodKind) -> None:
        index = self._index
        if kind is self._kind and self._position == index.changed.end:
            return
        selection = index.select(kind.constraints)
        changed = index.changed.since(self._position)
        if self._kind is None or changed is None:
            fits: dict[str, int] = dict.fromkeys(self._paths, 0)
            self._refit(kind, None, selection, fits)
        else:
            fits = {}
            if kind.requests != self._kind.requests:
                self._refit(kind, self._kind, selection, fits)
            moved = () if selection.names is self._names else selection.names ^ self._names
            for name in {*changed, *moved}:
                is_in = name in selection.names
                fits[name] = kind.fit(index.matcher.open[name].room) if is_in else 0
        self._kind, self._names, self._position = kind, selection.names, index.changed.end
        index.effort.units += len(fits)
        self.tree.update(self._by_path(locality_of(kind).labels, fits))

    def _refit(
        self, kind: PodKind, earlier: PodKind | None, selection: Selection, fits: dict[str, int]
    ) -> None:
        """Goes by the bins, so it visits only the nodes on which the two fit differently."""
        for either in (kind, earlier) if earlier else (kind,):
            bins = selection.bins.with_room(either.requests)
            self._index.effort.units += len(bins) // 2
            for each in bins:
                if (pods := kind.fit(each.room)) != (earlier.fit(each.room) if earlier else 0):
                    fits |= dict.fromkeys(selection.names.intersection(each.names), pods)

    def _by_path(self, labels: tuple[str, ...], fits: dict[str, int]) -> dict[Path, int]:
        nodes, paths, by_path = self._index.matcher.open, self._paths, {}
        for name, pods in fits.items():
            if name in paths:  # Its labels may have changed.
                by_path[paths.pop(name)] = 0
            if pods and (path := path_of(name, nodes[name].labels, labels)):
                paths[name], by_path[path] = path, pods
        return by_path


class Assumed:
    """A kind's tree with `rooms` in place of some planned ones. Tell it when they change.

    It lasts while no node opens, closes or is changed.
    """

    def __init__(self, domains: "Domains", kind: PodKind, rooms: Mapping[Node, Room]) -> None:
        self._index = index = domains.index
        self._kind = kind.anew()
        self._rooms = rooms
        self._avoided = kind.constraints.avoids
        self._names = index.select(self._kind.constraints).names
        self._planned = domains.planned(self._kind)
        self._tree = DomainTree(locality_of(kind).slice_sizes, self._planned.tree)
        self._position = index.changed.end
        self._stale = self._all()

    def note_change(self, node: Node) -> None:
        self._stale.add(node.name)

    def tree(self) -> DomainTree:
        index, stale = self._index, self._stale
        self._planned.follow(self._kind)
        if self._position != index.changed.end:
            changed, self._position = index.changed.since(self._position), index.changed.end
            stale.update(self._all() if changed is None else changed)
        if stale:
            index.effort.units += len(stale)
            nodes = map(index.matcher.open.__getitem__, stale & self._names)
            self._tree.update(_fits(self._kind, [(node, self._room(node)) for node in nodes]))
            stale.clear()
        return self._tree

    def _all(self) -> set[str]:
        return {*[node.name for node in self._rooms], *self._avoided}

    def _room(self, node: Node) -> Room | None:
        return None if node.name in self._avoided else self._rooms.get(node, node.room)


class Domains:
    def __init__(self, index: NodeIndex) -> None:
        self.index = index
        # The least lately used first.
        self._planned: dict[Hashable, _Planned] = {}
        self._empty: dict[Hashable, DomainTree] = {}
        self._version = index.version

    def tree(self, kind: PodKind, rooms: Mapping[Node, Room]) -> DomainTree:
        if rooms or kind.constraints.avoids:
            return Assumed(self, kind, rooms).tree()
        return self.planned(kind).tree

    def planned(self, kind: PodKind) -> _Planned:
        locality, constraints = locality_of(kind), kind.constraints
        if constraints.tolerations:
            useful = self.index.matcher.useful(constraints.tolerations)
            constraints = replace(constraints, tolerations=useful)
        size = [(name, round_down(each, _REQUEST_BITS)) for name, each in kind.requests.pairs]
        key = constraints, locality.labels, locality.slice_sizes, kind.one_per_node, *size
        if (planned := self._planned.pop(key, None)) is None:
            planned = _Planned(self.index, locality.slice_sizes)
            self._make_room(self._planned, [len(each.tree) for each in self._planned.values()])
        self._planned[key] = planned
        planned.follow(kind)
        return planned

    def when_empty(self, kind: PodKind) -> DomainTree:
        """Pods that fit alike on every size of node share one."""
        index, locality = self.index, locality_of(kind)
        if self._version != index.version:
            self._version, self._empty = index.version, {}
        selection, nodes = index.select(kind.anew().constraints), index.matcher.open
        fits = [kind.fit(room) for room, _ in selection.sizes()]
        index.effort.units += len(fits) // 2
        key = selection, locality.labels, locality.slice_sizes, *fits
        if (tree := self._empty.get(key)) is None:
            self._make_room(self._empty, list(map(len, self._empty.values())))
            index.effort.units += len(selection.names) // 2
            rooms = [(node, node.empty) for node in map(nodes.__getitem__, selection.names)]
            tree = self._empty[key] = tree_of(kind, rooms)
        if avoided := kind.constraints.avoids & selection.names:
            tree = DomainTree(locality.slice_sizes, tree)
            tree.update(_fits(kind, [(nodes[name], None) for name in avoided]))
        return tree

    def _make_room(self, trees: dict[Hashable, Any], sizes: list[int]) -> None:
        excess = sum(sizes) - _MAX_FLEETS * (len(self.index.matcher.open) + 4096)
        for key, size in zip(list(trees), sizes, strict=True):
            if excess <= 0 and len(trees) < _MAX_TREES:
                break
            del trees[key]
            excess -= size
