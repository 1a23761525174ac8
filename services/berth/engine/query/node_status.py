"""The present state of nodes."""

from collections import Counter

from berth.engine.fleet.node import Node
from berth.engine.lifecycle.state import State
from berth.model.indexes import write_ranges
from berth.model.quantity import Resources
from berth.model.state import Streak
from berth.model.status import (
    NodeReason,
    NodeState,
    NodeStatus,
)
from berth.model.text import counted

NODE_STATES: dict[NodeReason | None, NodeState] = {
    None: "ready",
    NodeReason.LOST: "lost",
    NodeReason.CORDONED: "cordoned",
    NodeReason.FAULT: "faulty",
    NodeReason.PRESSURE: "pressure",
}


def node_state(node: Node) -> NodeState:
    return NODE_STATES[node.closed()]


def cordon_reason(node: Node) -> str | None:
    return node.cordon_reason or (node.maintenance.reason if node.maintenance else None)


def node_status(state: State, node: Node) -> NodeStatus:
    holding = {w: loads for w, loads in node.residents.items() if w.phase.holds_resources}
    allocated: Counter[str] = Counter()
    for loads in holding.values():
        for load in loads:
            allocated.update({name: each * load.count for name, each in load.requests.pairs})
    window, trial = node.maintenance, node.streak.until if node.streak else None
    details = {
        "removed, or not yet heard from": not node.seen,
        "fell silent with most of the fleet": node.silent,
        "cordoned": node.is_cordoned() and node.closed_as_lost(),
        "draining" if holding else "drained": node.drain,
        "in maintenance": window is not None and window.has_begun,
        "maintenance is planned": window is not None and not window.has_begun,
        f"cannot start work: {node.fault}": node.fault is not None,
        _failures(node.streak): trial is not None,
        f"short of {node.pressure}": node.pressure is not None,
        **{
            f"{name} {write_ranges(sorted(set(indexes)))} out of use": bool(indexes)
            for name, indexes in node.faulty_devices.items()
        },
    }
    return NodeStatus(
        node=node.name,
        state=node_state(node),
        detail=", ".join(text for text, applies in details.items() if applies) or None,
        labels=node.labels,
        taints=node.taints,
        static=node.static,
        capacity=node.capacity,
        allocated=Resources(allocated),
        workloads=sorted(workload.id for workload in holding),
        version=node.version,
        runs_commands=node.runs_commands,
        reason=cordon_reason(node),
        start_time=state.on_clock(window.start) if window else None,
        end_time=state.on_clock(window.end) if window and window.end else None,
        faulty_devices=node.faulty_devices,
        retry_time=None if trial is None else state.on_clock(trial),
    )


def _failures(streak: Streak | None) -> str:
    if streak is None or streak.until is None:
        return ""
    failed = f"{counted(streak.count, 'workload')} failed here in a row"
    if streak.is_closed:
        return f"closed for a while, as {failed} and such work succeeds elsewhere"
    return f"{failed}, so their users' work keeps off it for a while"
