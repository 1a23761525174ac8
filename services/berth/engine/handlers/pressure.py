"""Reads from a node's stats whether it is short of memory or disk. Unknown is never short."""

from enum import Enum

from berth.model.config import NodePressure
from berth.model.events import PressureStats
from berth.model.quantity import MILLI

MEMORY, DISK, INODES = "memory", "disk", "inodes"
# The resource whose largest request marks the victim.
RESOURCE_OF = {MEMORY: "memory", DISK: "ephemeral-storage", INODES: "ephemeral-storage"}


class Reading(Enum):
    SHORT = "short"
    BETWEEN = "between"
    AMPLE = "ample"


def read_signals(stats: PressureStats | None, rules: NodePressure) -> dict[str, Reading]:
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
