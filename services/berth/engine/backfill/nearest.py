"""Which nodes to hold for a gang whose start cannot be told: those nearest to having room.

Being held only brings them nearer, so the hold does not wander.
"""

from bisect import insort
from collections.abc import Iterator

from berth.engine.fleet.gang import Gang
from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.locality import Path, path_of
from berth.engine.fleet.node import Node
from berth.engine.support.budget import NO_LIMIT
from berth.engine.support.ordered import discard
from berth.model.quantity import MILLI


class Nearest:
    """The nodes that suit a gang. Where it must keep to one domain, they come domain by domain."""

    def __init__(self, fleet: Fleet, gang: Gang, nodes: list[Node]) -> None:
        self._fleet = fleet
        self._requests = [kind.requests for kind, _ in gang.parts]
        bound = [part for part in gang.needs if part[0].locality and part[0].locality.required]
        self._part = max(bound, key=lambda part: part[1], default=None)
        self._distances = {node.name: self._distance(node) for node in nodes}
        self._domain_of = {node.name: self._domain(node) for node in nodes}
        self._members: dict[Path, list[tuple[int, str]]] = {}
        for distance, name in sorted((far, name) for name, far in self._distances.items()):
            self._members.setdefault(self._domain_of[name], []).append((distance, name))
        self._lacks = {path: self._lack(path) for path in self._members}
        self._domains = sorted((lack, path) for path, lack in self._lacks.items())
        self._position = fleet.index.changed.end

    def __iter__(self) -> Iterator[Node]:
        nodes, log, distances = self._fleet.nodes, self._fleet.index.changed, self._distances
        changed, self._position = log.since(self._position), log.end
        paths = set()
        for name in distances.keys() if changed is None else distances.keys() & changed:
            paths.add(path := self._domain_of[name])
            discard(self._members[path], distances[name], name)
            distances[name] = self._distance(nodes[name])
            insort(self._members[path], (distances[name], name))
        for path in paths:
            discard(self._domains, self._lacks[path], path)
            self._lacks[path] = self._lack(path)
            insort(self._domains, (self._lacks[path], path))
        return (nodes[name] for _, path in self._domains for _, name in self._members[path])

    def _domain(self, node: Node) -> Path:
        if self._part is None or (locality := self._part[0].locality) is None:
            return ()
        return (path_of(node.name, node.labels, locality.labels) or ())[: locality.required]

    def _distance(self, node: Node) -> int:
        """Negated, how much of a pod of each pod set it has room for."""
        self._fleet.effort.units += 1 + len(self._requests) // 2
        free = node.room.amounts
        return -sum(
            min([free.get(name, 0) * MILLI // each for name, each in wanted.pairs if each] or [0])
            for wanted in self._requests
        )

    def _lack(self, path: Path) -> int:
        """How far the nearest nodes of a domain are from holding the pods."""
        if self._part is None or not path:
            return NO_LIMIT
        (kind, wanted), lack = self._part, 0
        for distance, name in self._members[path]:
            self._fleet.effort.units += 1
            pods = min(wanted, kind.fit(self._fleet.nodes[name].empty))
            lack += max(0, pods * MILLI * len(self._requests) + distance)
            if not (wanted := wanted - pods):
                return lack
        return NO_LIMIT
