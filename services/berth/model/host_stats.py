"""A node's `stats` in full, as Berth's agent sends them. What is unknown is left out, never 0."""

from msgspec import Struct

from berth.model.constraints import Taint
from berth.model.decisions import Output
from berth.model.events import RunningAttempt
from berth.model.quantity import Resources


class Figures(Struct, rename="camel", omit_defaults=True, gc=False):
    pass


class Memory(Figures):
    """Bytes. `available` counts cache that can be reclaimed, and `free` does not."""

    total: int
    available: int
    used: int
    free: int


class CoreUsage(Figures):
    """One logical core since the previous sample: percentages, and `totalTicks` in MHz."""

    cpu: str
    user: float
    system: float
    idle: float
    total_percent: float
    total_ticks: float


class CpuInfo(Figures):
    """Logical cores and their highest rates. A rate of 0 is unknown."""

    model: str
    cores: int
    mhz: int
    efficiency_cores: int
    efficiency_mhz: int
    total_ticks: int


class Disk(Figures):
    """A file system, in bytes. `available` is what a user other than root can write."""

    device: str
    mountpoint: str
    size: int
    used: int
    available: int
    used_percent: float
    inodes_used_percent: float


class DeviceValue(Figures):
    value: int | float | str | bool
    of: int | float | None = None
    unit: str | None = None
    description: str | None = None


class DeviceInstance(Figures):
    timestamp: int
    stats: dict[str, DeviceValue]
    summary: DeviceValue | None = None


class DeviceGroup(Figures):
    """The devices of one vendor, type and model, by their ids."""

    vendor: str
    type: str
    name: str
    instances: dict[str, DeviceInstance]


class HostStats(Figures):
    """One sample. `uptime` is in seconds, and `cpuTicksConsumed` is a rate in MHz."""

    timestamp: int
    uptime: int | None = None
    memory: Memory | None = None
    cpu: list[CoreUsage] | None = None
    cpu_ticks_consumed: float | None = None
    cpu_info: CpuInfo | None = None
    disks: list[Disk] | None = None
    alloc_dir: Disk | None = None
    devices: list[DeviceGroup] | None = None


class Heartbeat(Output, tag="node.stats", kw_only=True):
    """The `node.stats` that Berth's agent writes. The scheduler reads it as `events.NodeStats`."""

    node: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    capacity: Resources
    stats: HostStats
    address: str | None = None
    boot_id: str | None = None
    running: tuple[RunningAttempt, ...] | None = None
    runs_commands: bool | None = None
    version: str | None = None
    fault: str | None = None
    device_groups: dict[str, list[list[int]]] = {}
    faulty_devices: dict[str, list[int]] = {}
