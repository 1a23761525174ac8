"""A node's life: heard from, restarted, in maintenance, lost and forgotten."""

from collections.abc import Callable
from itertools import takewhile
from operator import attrgetter

from msgspec.structs import replace

from berth.engine.fleet.node import Node
from berth.engine.handlers.pressure import follow_pressure
from berth.engine.handlers.verdicts import Verdict, applied, repeated
from berth.engine.lifecycle import broken_nodes
from berth.engine.lifecycle.evictions import admitted_on, evict, evict_all, evictable
from berth.engine.lifecycle.node_changes import altering, set_timer
from berth.engine.lifecycle.state import State
from berth.engine.workloads.workload import Workload
from berth.model.decisions import EvictionReason
from berth.model.events import NodeRemoved, NodeStats
from berth.model.limits import to_millis
from berth.model.replies import Cause
from berth.model.text import counted
from berth.model.timetext import format_duration

# Heartbeats and reports travel on different topics, so either can overtake the other. An attempt
# is missing only if heartbeats this far apart both leave it out.
_MISSING_AFTER = 10_000
_MIN_SILENT_TOGETHER = 3
_MAX_FAULT_LENGTH = 300
# The facts that a heartbeat gives just as they are kept.
_TOLD: tuple[str, ...] = (
    "capacity",
    "labels",
    "taints",
    "static",
    "address",
    "runs_commands",
    "version",
)
_TOLD += "device_groups", "faulty_devices"
_read_told = attrgetter(*_TOLD)


def on_stats(state: State, stats: NodeStats) -> None:
    fleet = state.fleet
    node = fleet.node(stats.node)
    restarted = None not in (node.boot_id, stats.boot_id) and node.boot_id != stats.boot_id
    boot_id, fault = stats.boot_id or node.boot_id, stats.fault and stats.fault[:_MAX_FAULT_LENGTH]
    is_same = _read_told(stats) == _read_told(node) and (boot_id, fault) == (
        node.boot_id,
        node.fault,
    )
    if not is_same or node.closed_as_lost():
        with altering(state, node):
            for name in _TOLD:
                setattr(node, name, getattr(stats, name))
            node.boot_id, node.fault = boot_id, fault
            node.seen, node.silent, node.lost_since = True, False, None
    _hear(state, node)
    if fleet.silent:
        fleet.silent.pop(node, None)
        _end_silence_if_over(state)
    if not state.placing:
        return
    if node.residents and (restarted or stats.running is not None):
        _evict_lost_work(state, node, stats, restarted)
    if stats.stats is not None:
        follow_pressure(state, node, stats)


def close_as_faulty(state: State, node: Node, fault: str) -> None:
    """Until a heartbeat comes without a fault."""
    if node.fault is None:
        with altering(state, node):
            node.fault = fault[:_MAX_FAULT_LENGTH]


def on_removed(state: State, event: NodeRemoved) -> Verdict:
    if (node := state.fleet.nodes.get(event.node)) is None:
        return unknown(event.node)
    running = len(evictable(state, node))
    evict_all(state, node, EvictionReason.NODE_LOST, f"node {node.name} was removed")
    _forget(state, node, keep_cordon=False)
    work = f", and its {counted(running, 'workload')} will be evicted" if running else ""
    return applied(f"{node.name} is removed{work}")


def unknown(name: str) -> Verdict:
    return repeated(f"there is no node {name}: `berth nodes` lists them", Cause.UNKNOWN_NODE)


def on_configured(state: State) -> None:
    for node in list(state.fleet.nodes.values()):
        if node.pressure and (not state.placing or state.settings.node_pressure is None):
            with altering(state, node):
                node.pressure = node.short_since = node.relieved_since = None
        if not state.placing or state.settings.broken_nodes is None:
            broken_nodes.forgive(state, node)
        set_timer(state, node)


def watch_nodes(
    state: State, heard: dict[str, int], missing: list[tuple[str, str, int, int]]
) -> None:
    """Start the nodes' timers afresh. One that `heard` leaves out gets its whole timeout."""
    fleet = state.fleet
    fleet.heard.clear()
    fleet.silent.clear()
    for name, node in sorted(fleet.nodes.items(), key=lambda item: heard.get(item[0], state.now)):
        node.missing_since = {}
        is_expected = node.seen or (node.residents if name in heard else admitted_on(state, node))
        if node.silent and name not in heard:
            fleet.silent[node] = None
        elif not node.static and node.lost_since is None and is_expected:
            fleet.heard[node] = heard.get(name, state.now)
        set_timer(state, node)
    for name, workload_id, attempt, time in missing:
        if name in fleet.nodes:
            fleet.nodes[name].missing_since[workload_id, attempt] = time
    if fleet.silent:
        _end_silence_if_over(state)


def expect(state: State, workload: Workload) -> None:
    """Adopted work may be on nodes that nobody has heard from. They get one timeout to show up."""
    for node, _ in workload.loads:
        is_watched = node.seen or node in state.fleet.heard or node in state.fleet.silent
        if not is_watched or node.lost_since is not None:
            with altering(state, node):
                node.seen, node.lost_since = False, None
            _hear(state, node)


def next_timeout(state: State) -> int | None:
    heard = state.fleet.heard
    return next(iter(heard.values())) + _timeout(state) if heard else None


def fire_timers(state: State, begin_action: Callable[[], None]) -> None:
    """`begin_action` may end the step, and the next one goes on from there."""
    fleet, timeout = state.fleet, _timeout(state)
    if fleet.silent:
        _end_silence_if_over(state)
    if (due := next_timeout(state)) is not None and due <= state.now:
        # Nodes that stop at one instant were last heard up to a heartbeat apart.
        quiet = list(takewhile(lambda n: fleet.heard[n] <= state.now - timeout // 2, fleet.heard))
        together = _is_most(state, len(quiet) + len(fleet.silent))
        overdue = quiet if together else [n for n in quiet if fleet.heard[n] <= state.now - timeout]
        for node in sorted(overdue, key=lambda node: node.name):
            if node not in fleet.heard:
                continue  # It was known only by a gang that has just been lost on another node.
            if not together:
                begin_action()
            del fleet.heard[node]
            with altering(state, node):
                node.silent, node.lost_since = together, None if together else state.now
            if together:
                fleet.silent[node] = None
            elif state.placing:
                message = f"node {node.name} sent no heartbeat for {format_duration(timeout)}"
                evict_all(state, node, EvictionReason.NODE_LOST, message)
    while (due := state.node_timers.lowest()) is not None and due <= state.now:
        node = state.node_timers.first()
        if due == node.maintenance_deadline():
            begin_action()
            advance_maintenance(state, node)
        elif due == node.streak_deadline():
            broken_nodes.on_timer(state, node)
        elif node.lost_since is not None:
            _forget(state, node, keep_cordon=True)
        else:
            with altering(state, node):
                node.pressure = node.relieved_since = node.pressure_victim = None


def advance_maintenance(state: State, node: Node, drains: bool = True) -> None:
    """Begin it, or end it if it has begun or its whole time has passed."""
    window = node.maintenance
    assert window is not None
    is_over = window.end is not None and window.end <= state.now
    with altering(state, node):
        node.maintenance = None if is_over else replace(window, has_begun=True)
    if drains and not is_over:
        why = f": {window.reason}" if window.reason else ""
        message = f"node {node.name} is drained for maintenance{why}"
        evict_all(state, node, EvictionReason.NODE_DRAINED, message)
    state.drop_if_unused(node)


def _timeout(state: State) -> int:
    return to_millis(state.settings.node_timeout_seconds)


def _hear(state: State, node: Node) -> None:
    heard = state.fleet.heard
    heard.pop(node, None)
    if not node.static:
        heard[node] = state.now


def _is_most(state: State, silent: int) -> bool:
    watched = len(state.fleet.heard) + len(state.fleet.silent)
    return silent >= _MIN_SILENT_TOGETHER and 2 * silent > watched


def _end_silence_if_over(state: State) -> None:
    """Once enough are back, the fault is not ours, and the rest get one more timeout."""
    fleet = state.fleet
    if not _is_most(state, len(fleet.silent)):
        for node in fleet.silent:
            _hear(state, node)
        fleet.silent.clear()


def _forget(state: State, node: Node, keep_cordon: bool) -> None:
    state.fleet.heard.pop(node, None)
    state.fleet.silent.pop(node, None)
    with altering(state, node):
        node.forget(keep_cordon)
    _end_silence_if_over(state)
    state.drop_if_unused(node)


def _evict_lost_work(state: State, node: Node, stats: NodeStats, restarted: bool) -> None:
    running = {(entry.id, entry.attempt) for entry in stats.running or ()}
    missing_since, node.missing_since = node.missing_since, {}
    for workload in evictable(state, node):
        run, attempt = workload.current, (workload.id, workload.attempt)
        if attempt in running:
            continue
        if restarted:
            evict(state, workload, EvictionReason.NODE_LOST, f"node {node.name} restarted")
        elif run.started is not None:
            since = node.missing_since[attempt] = missing_since.get(attempt, state.now)
            if state.now - since >= _MISSING_AFTER:
                evict(
                    state, workload, EvictionReason.NODE_LOST, f"node {node.name} no longer runs it"
                )
