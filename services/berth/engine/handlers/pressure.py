"""Closes and relieves a node that is short of memory or disk. Unknown is never short."""

from enum import Enum

from berth.engine.fleet.node import Node
from berth.engine.lifecycle.evictions import evict, evictable
from berth.engine.lifecycle.node_changes import altering, save
from berth.engine.lifecycle.state import State
from berth.engine.workloads.workload import Workload
from berth.model.config import NodePressure
from berth.model.decisions import EvictionReason
from berth.model.events import NodeStats, PressureStats
from berth.model.limits import to_millis
from berth.model.quantity import MILLI

MEMORY, DISK, INODES = "memory", "disk", "inodes"
# The resource whose largest request marks the victim.
_RESOURCE_OF = {MEMORY: "memory", DISK: "ephemeral-storage", INODES: "ephemeral-storage"}


class Reading(Enum):
    SHORT = "short"
    BETWEEN = "between"
    AMPLE = "ample"


def follow_pressure(state: State, node: Node, stats: NodeStats) -> None:
    rules = state.settings.node_pressure
    if rules is None:
        return
    readings = _read_signals(stats.stats, rules)
    short = next((signal for signal, seen in readings.items() if seen is Reading.SHORT), None)
    if short is None:
        if node.pressure in readings:
            ample = all(reading is Reading.AMPLE for reading in readings.values())
            relieved = (
                (state.now if node.relieved_since is None else node.relieved_since)
                if ample
                else None
            )
            if (node.short_since, node.relieved_since) != (None, relieved):
                node.short_since, node.relieved_since = None, relieved
                save(state, node)
        return
    if node.pressure != short or node.short_since is None:
        with altering(state, node):
            node.pressure, node.short_since, node.relieved_since = short, state.now, None
    elif state.now - node.short_since >= to_millis(rules.evict_after_seconds):
        _relieve(state, node, short, stats)


def _relieve(state: State, node: Node, signal: str, stats: NodeStats) -> None:
    """Evict one workload, once the last victim has gone and a sample taken since says the same."""
    if node.pressure_victim is not None:
        victim = state.workloads.live.get(node.pressure_victim)
        record = victim or state.workloads.endings.get(node.pressure_victim)
        sampled = state.elapsed(stats.time)
        if victim in node.residents or (
            record and record.past and record.past[-1].released >= sampled
        ):
            return

    def victim_order(workload: Workload) -> tuple[bool, int, int, int]:
        loads = node.residents[workload]
        request = sum(load.requests.get(_RESOURCE_OF[signal], 0) * load.count for load in loads)
        return (
            not workload.terms.preemptible,
            workload.priority,
            -request,
            -workload.expendability(),
        )

    if victim := min(evictable(state, node), key=victim_order, default=None):
        node.pressure_victim = victim.id
        save(state, node)
        evict(state, victim, EvictionReason.NODE_PRESSURE, f"node {node.name} is short of {signal}")


def _read_signals(stats: PressureStats | None, rules: NodePressure) -> dict[str, Reading]:
    """The signals that this sample tells anything about."""
    readings = {}
    memory, disk = (stats.memory, stats.alloc_dir) if stats else (None, None)
    if memory and memory.total and memory.available is not None:
        part = memory.total * rules.memory_percent / 100
        low = max(rules.memory_min / MILLI, min(part, rules.memory_max / MILLI))
        readings[MEMORY] = _reading(memory.available, low, 2 * low)
    if disk and disk.size != 0 and disk.available is not None:
        usable = disk.size if disk.used is None else disk.used + disk.available
        if usable:
            low = min(usable * rules.disk_percent / 100, rules.disk_max / MILLI)
            readings[DISK] = _reading(disk.available, low, 1.5 * low)
    if disk and disk.size != 0 and disk.inodes_used_percent is not None:
        low = rules.inodes_free_percent
        readings[INODES] = _reading(100 - disk.inodes_used_percent, low, 2 * low)
    return readings


def _reading(available: float, low: float, high: float) -> Reading:
    if available < low:
        return Reading.SHORT
    return Reading.AMPLE if available > high else Reading.BETWEEN
