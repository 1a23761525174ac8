"""An operator closes a node, now or for a planned time, or reopens it."""

from berth.engine.fleet.node import Node
from berth.engine.handlers import nodes
from berth.engine.handlers.verdicts import Verdict, applied, refused, repeated
from berth.engine.lifecycle.evictions import evict_all, evictable
from berth.engine.lifecycle.node_changes import altering
from berth.engine.lifecycle.state import State
from berth.model.decisions import EvictionReason
from berth.model.events import NodeCordoned
from berth.model.replies import Cause
from berth.model.state import Maintenance
from berth.model.text import counted
from berth.model.timetext import format_duration


def on_cordoned(state: State, event: NodeCordoned) -> Verdict:
    """A node can be closed before it first reports, so that it joins the pool closed."""
    if (
        event.cordoned
        and event.end_time is not None
        and event.end_time <= state.on_clock(state.now)
    ):
        return refused(Cause.INVALID, "its `endTime` has passed: give a later one")
    node = state.fleet.node(event.node)
    is_known = node.is_known()
    if not event.cordoned:
        verdict = _reopen(state, node)
    elif event.start_time is None and event.end_time is None:
        verdict = _close(state, node, event)
    else:
        verdict = _plan(state, node, event)
    state.drop_if_unused(node)
    if event.cordoned and not is_known:
        message = f"there is no node {node.name} so far: it will be cordoned if it reports"
        return applied(message, Cause.UNKNOWN_NODE)
    if event.cordoned and not state.placing:
        message = f"{node.name} is cordoned, but settings.placement is None, so that stops nothing"
        return applied(message, Cause.NO_PLACEMENT)
    return verdict


def _reopen(state: State, node: Node) -> Verdict:
    was_closed = node.cordoned or node.maintenance is not None
    was_doubted = node.streak is not None
    with altering(state, node):
        node.cordoned = node.drain = False
        node.cordon_reason = node.maintenance = node.streak = None
    if was_closed:
        return applied(f"{node.name} is no longer cordoned")
    if was_doubted:
        return applied(f"the failures on {node.name} are forgotten")
    return (
        repeated(f"{node.name} was not cordoned") if node.is_known() else nodes.unknown(node.name)
    )


def _close(state: State, node: Node, event: NodeCordoned) -> Verdict:
    """This lasts until it is undone, whatever maintenance is planned."""
    work = _fate_of_work(state, node, event.drain)
    with altering(state, node):
        node.cordoned, node.drain, node.cordon_reason = True, event.drain, event.reason
    if node.drain:
        evict_all(state, node, EvictionReason.NODE_DRAINED, f"node {node.name} is drained")
    return applied(f"{node.name} is cordoned{work}")


def _plan(state: State, node: Node, event: NodeCordoned) -> Verdict:
    """A node has one plan, which a new one replaces."""
    offset, drains = state.counters.clock_offset, event.drain or event.start_time is not None
    start = max(state.now, (event.start_time or 0) - offset)
    end = None if event.end_time is None else event.end_time - offset
    with altering(state, node):
        node.maintenance = Maintenance(start, end, event.reason)
    span = "" if end is None else f" for {format_duration(end - start)}"
    if start > state.now:
        return applied(f"{node.name} will be drained in {format_duration(start - state.now)}{span}")
    work = _fate_of_work(state, node, drains)
    nodes.advance_maintenance(state, node, drains)
    return applied(f"{node.name} is cordoned{span}{work}")


def _fate_of_work(state: State, node: Node, drains: bool) -> str:
    running = len(evictable(state, node))
    fate = "will be evicted" if drains else "may finish there"
    return f", and its {counted(running, 'workload')} {fate}" if running else ""
