"""The processor: what it is, and how busy each core has been."""

import os
import platform
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from berth.model.host_stats import CoreUsage, CpuInfo

# One core's seconds since boot, by kind: `user`, `idle` and so on.
Counters = Mapping[str, float]

# Linux counts these inside `user` and `nice` already.
_COUNTED_TWICE = ("guest", "guest_nice")


def read_counters() -> list[Counters]:
    return [times._asdict() for times in psutil.cpu_times(percpu=True)]


def usable_cores() -> int:
    """The cores that this process, and so its children, may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return psutil.cpu_count() or 1


def core_usage(
    before: Sequence[Counters], after: Sequence[Counters], total_mhz: int
) -> list[CoreUsage]:
    """Usage between two readings. There is none if cores came or went, as positions then shift."""
    if len(before) != len(after):
        return []
    return [
        _one_core(f"cpu{index}", old, new, total_mhz / len(after))
        for index, (old, new) in enumerate(zip(before, after, strict=True))
    ]


def _one_core(name: str, old: Counters, new: Counters, mhz: float) -> CoreUsage:
    # Counters can go backward, for instance when a virtual machine migrates.
    spent = {kind: max(0.0, new[kind] - old[kind]) for kind in new if kind not in _COUNTED_TWICE}
    total = sum(spent.values())
    if not total:
        return CoreUsage(name, user=0.0, system=0.0, idle=100.0, total_percent=0.0, total_ticks=0.0)
    share = {kind: seconds / total for kind, seconds in spent.items()}
    busy = max(0.0, 1 - share["idle"] - share.get("iowait", 0))
    return CoreUsage(
        name,
        user=round(100 * share["user"], 1),
        system=round(100 * share["system"], 1),
        idle=round(100 * share["idle"], 1),
        total_percent=round(100 * busy, 1),
        total_ticks=round(mhz * busy, 1),
    )


def read_cpu_info(total_mhz: int | None) -> CpuInfo:
    """`total_mhz` is the operator's own figure for all cores together."""
    cores, mhz = psutil.cpu_count() or 1, _highest_mhz()
    efficiency_cores = int(_sysctl("hw.perflevel1.logicalcpu") or 0)
    return CpuInfo(
        model=_model_name(),
        cores=cores - efficiency_cores,
        mhz=mhz,
        efficiency_cores=efficiency_cores,
        efficiency_mhz=0,  # macOS does not tell it.
        total_ticks=total_mhz or (cores - efficiency_cores) * mhz,
    )


def _highest_mhz() -> int:
    try:
        rates = psutil.cpu_freq()
    except Exception:  # In virtual machines it raises all kinds, or is not there at all.
        return 0
    return round(rates.max or rates.current) if rates else 0


def _model_name() -> str:
    try:
        lines = Path("/proc/cpuinfo").read_text(errors="replace").splitlines()
    except OSError:
        lines = []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return (
        next(names, "")
        or _sysctl("machdep.cpu.brand_string")
        or platform.processor()
        or platform.machine()
    )


def _sysctl(name: str) -> str:
    """A fact about a Mac, or nothing."""
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", name]
        return subprocess.run(command, capture_output=True, text=True, timeout=2).stdout.strip()
    return ""
