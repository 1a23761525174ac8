"""Counts the nodes that cannot take a pod, by the first reason that applies to each."""

from collections import Counter

from berth.engine.admission.planner import Misfit, Planner
from berth.engine.fleet.gang import Kind
from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.node import Node
from berth.engine.fleet.placement import Overlay
from berth.engine.fleet.room import Room
from berth.engine.lifecycle.state import State
from berth.model.explanation import NodeFinding
from berth.model.status import ExcludedNodes, NodeReason

Exclusion = tuple[NodeReason, str | None]
# (kind, uniformity label) to its counts. One report asks about the same pods for many queues.
Memo = dict[tuple[Kind, str | None], Counter[Exclusion | None]]


def node_finding(state: State, planner: Planner, misfit: Misfit, memo: Memo) -> NodeFinding:
    kind, needed = misfit.gang.parts[misfit.pod_set]
    key = kind, misfit.gang.uniformity_label
    if misfit.held:
        counts = _count(state.fleet, *key, misfit.held)
    else:
        counts = memo[key] = memo.get(key) or _count(state.fleet, *key, {})
    excluded = sorted((-nodes, why[0], why[1] or "") for why, nodes in counts.items() if why)
    return NodeFinding(
        pod_set=planner.shape.asks[misfit.pod_set].pods.name,
        flavors=[option.name for option in misfit.assignment.picks[misfit.pod_set]],
        needed=needed,
        fitted=misfit.fitted,
        usable=counts[None],
        total=len(state.fleet.nodes),
        excluded=[ExcludedNodes(reason=r, key=key or None, nodes=-n) for n, r, key in excluded],
    )


def _count(fleet: Fleet, kind: Kind, label: str | None, held: Overlay) -> Counter[Exclusion | None]:
    return Counter(_exclusion(node, kind, label, held) for node in fleet.nodes.values())


def _exclusion(node: Node, kind: Kind, label: str | None, held: Overlay) -> Exclusion | None:
    if closed := node.closed():
        return closed, None
    if mismatch := kind.constraints.mismatch(node):
        return mismatch
    if label is not None and label not in node.labels:
        return NodeReason.NO_UNIFORMITY_LABEL, label
    if lacking := _lacking(node.empty, kind):
        return NodeReason.TOO_SMALL, lacking
    if lacking := _lacking(node.room, kind):
        return NodeReason.INSUFFICIENT, lacking
    return (NodeReason.RESERVED, None) if node in held and _lacking(held[node], kind) else None


def _lacking(room: Room, kind: Kind) -> str | None:
    """A resource that there is too little of. Devices come first, being the likeliest cause."""
    lacking = [name for name, each in kind.requests.pairs if each and room.fit_of(name, each) <= 0]
    return next((name for name in lacking if name in room.devices), lacking[0] if lacking else None)
