"""One sample of the whole machine, and the capacity that follows from it."""

import asyncio
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import psutil

from berth.agent.host import cpu, disks
from berth.agent.host.container import Cgroup
from berth.agent.host.gpus import Gpu, NvidiaGpus, gpu_counts
from berth.agent.host.probes import Probes
from berth.model.host_stats import DeviceGroup, Disk, HostStats, Memory
from berth.model.quantity import MILLI, NO_RESOURCES, Resources


class Sampler:
    """`declared` is the capacity that the operator gave, which wins over what is found.

    `visible` names the only GPUs that may be used.
    """

    def __init__(
        self,
        probes: Probes,
        alloc_dir: Path,
        *,
        declared: Resources = NO_RESOURCES,
        cpu_total_mhz: int | None = None,
        visible: Sequence[str] | None = None,
        cgroup: Cgroup | None = None,
        nvidia: NvidiaGpus | None = None,
    ) -> None:
        self._probes = probes
        self._alloc_dir = alloc_dir
        self._declared = declared
        self._visible = visible
        self._cgroup = cgroup or Cgroup()
        self.nvidia = nvidia or NvidiaGpus()
        self._gpu_counts: dict[str, int] = {}
        # From the probe's thread, which may go on long after its sample has given up on it.
        self.has_sought_gpus = False
        self._cpu_info = probes.call(
            "cpu", "the CPU's model", lambda: cpu.read_cpu_info(cpu_total_mhz)
        )
        self._counters: list[cpu.Counters] = []
        # A source that fails keeps its last figure: a hung GPU query must not shrink the node.
        self._found: dict[str, int] = {}

    def capacity(self) -> Resources:
        """As of the latest sample."""
        gpus = {name: count * MILLI for name, count in self._gpu_counts.items()}
        return Resources({**self._found, **gpus, **self._declared})

    def gpus(self) -> list[Gpu]:
        return self.nvidia.usable

    async def sample(self, now: int) -> HostStats:
        """The first sample is the baseline for CPU usage, so its `cpu` is empty."""
        probes = self._probes
        stats = HostStats(now, cpu_info=self._cpu_info)
        stats.memory = probes.call("memory", "memory", self._read_memory)
        stats.uptime = probes.call(
            "cpu", "the boot time", lambda: max(0, int(now / 1000 - psutil.boot_time()))
        )
        probes.call("cpu", "CPU usage", lambda: self._add_cpu_usage(stats))
        probes.call("cpu", "the CPU limit", self._count_cpus)
        stats.disks, stats.alloc_dir, stats.devices = await asyncio.gather(
            self._read_disks(),
            probes.guard(
                "disk", str(self._alloc_dir), lambda: disks.read_directory(self._alloc_dir)
            ),
            probes.guard("devices", "the GPUs", lambda: self._read_devices(now)),
        )
        return stats

    def _read_memory(self) -> Memory:
        host = psutil.virtual_memory()
        total, available, free = host.total, host.available, host.free
        container = self._cgroup.memory()
        # Declaring more than the container holds says that the work runs outside it.
        if container and self._declared.get("memory", 0) <= container.limit * MILLI:
            total = min(total, container.limit)
            available, free = min(available, container.available), min(free, container.free)
        self._found["memory"] = total * MILLI
        return Memory(total, available, total - available, free)

    def _count_cpus(self) -> None:
        cores = cpu.usable_cores() * MILLI
        self._found["cpu"] = min(cores, self._cgroup.milli_cpus() or cores)

    def _add_cpu_usage(self, stats: HostStats) -> None:
        before, self._counters = self._counters, cpu.read_counters()
        total_mhz = self._cpu_info.total_ticks if self._cpu_info else 0
        stats.cpu = cpu.core_usage(before, self._counters, total_mhz)
        stats.cpu_ticks_consumed = round(sum((core.total_ticks for core in stats.cpu), 0.0), 1)

    async def _read_disks(self) -> list[Disk] | None:
        mounts = self._probes.call("disk", "the mounts", lambda: disks.read_mounts(physical=True))
        if mounts is None:
            return None
        found = await asyncio.gather(
            *(
                self._probes.guard(
                    "disk", f"the disk {same[0].device}", partial(disks.read_device, same)
                )
                for same in disks.mounts_by_device(mounts)
            )
        )
        return [disk for disk in found if disk]

    def _read_devices(self, now: int) -> list[DeviceGroup]:
        """Counts in the probe's thread, so that a driver too slow for its stats still counts."""
        try:
            groups = self.nvidia(now)
        finally:
            self.has_sought_gpus = True
        counts = gpu_counts(self.gpus(), self._visible)
        found = {name: count for name, count in counts.items() if count}
        self._gpu_counts = dict.fromkeys(self._gpu_counts, 0) | found
        return groups
