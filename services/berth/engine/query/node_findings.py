"""Counts the nodes that cannot take a pod, by the first reason that applies to each."""

from collections import Counter

from berth.engine.admission.request import Request
from berth.engine.admission.search import Unplaced
from berth.engine.fleet.gang import PodKind
from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.locality import level_at
from berth.engine.fleet.node import Node
from berth.engine.fleet.placement import Overlay
from berth.engine.fleet.room import FULL, PODS, Room
from berth.model.explanation import DomainFinding, NodeFinding
from berth.model.status import ExcludedNodes, NodeReason

# The reason, and the label, taint or resource concerned.
Exclusion = tuple[NodeReason, str | None]


def node_finding(request: Request, unplaced: Unplaced) -> NodeFinding:
    fleet, (kind, needed) = request.pool.fleet, unplaced.gang.parts[unplaced.pod_set]
    counts = _count(fleet, kind, unplaced.gang.uniformity_label, unplaced.held)
    excluded = sorted((-nodes, why[0], why[1] or "") for why, nodes in counts.items() if why)
    return NodeFinding(
        pod_set=request.shape.pod_sets[unplaced.pod_set].name,
        flavors=[option.name for option in unplaced.choice.picks[unplaced.pod_set]],
        needed=needed,
        fitted=unplaced.fitted,
        usable=counts[None],
        total=counts.total(),
        excluded=[ExcludedNodes(reason=r, key=key or None, nodes=-n) for n, r, key in excluded],
        domain=_roomiest(fleet, kind, unplaced.gang.uniformity_label, needed),
    )


def _roomiest(fleet: Fleet, kind: PodKind, label: str | None, needed: int) -> DomainFinding | None:
    """If that is too small."""
    if (locality := (kind := kind.within(label) if label else kind).locality) is None:
        return None
    room, path = fleet.domains.tree(kind, {}).roomiest(locality.required)
    level = level_at(locality.labels, locality.required) if locality.required else None
    return DomainFinding(level=level, path=list(path), room=room) if room < needed else None


def _count(
    fleet: Fleet, kind: PodKind, label: str | None, held: Overlay
) -> Counter[Exclusion | None]:
    counts: Counter[Exclusion | None] = Counter()
    counts.update((closed, None) for node in fleet.known() if (closed := node.closed()))
    names = fleet.index.matcher.all()
    for reason, key, test in fleet.index.matcher.filters(kind.constraints):
        left = names & test.names if test.keeps else names - test.names
        counts[reason, key] += len(names) - len(left)
        names = left
    counts.update(_exclusion(fleet.nodes[name], kind, label, held) for name in names)
    fleet.effort.units += len(fleet.nodes) * (2 + len(kind.requests.pairs)) // 6
    return +counts


def _exclusion(node: Node, kind: PodKind, label: str | None, held: Overlay) -> Exclusion | None:
    for needed in label, *(kind.locality.labels if kind.locality else ()):
        if needed is not None and needed not in node.labels:
            return NodeReason.NO_UNIFORMITY_LABEL, needed
    if lacking := _lacking(node.empty, kind):
        return NodeReason.TOO_SMALL, lacking
    if lacking := _lacking(node.room, kind):
        return NodeReason.INSUFFICIENT, lacking
    return (NodeReason.RESERVED, None) if node in held and _lacking(held[node], kind) else None


def _lacking(room: Room, kind: PodKind) -> str | None:
    """A resource that there is too little of. One that the node lacks altogether comes first, and
    then devices, as the likeliest causes.
    """
    lacking = [name for name, each in kind.requests.pairs if each and room.fit_of(name, each) <= 0]
    lacking += [PODS] * (room.largest() is FULL)
    return min(lacking, key=lambda n: (n in room.amounts, n not in room.devices), default=None)
