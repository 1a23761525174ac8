"""What one pod was granted, in Nomad's units, and its division among a group's tasks."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct, field

from berth.client.execution.attempt import WorkFailed

_MIB = 1 << 20
_Amount = Annotated[int, Meta(ge=0)] | None


class Device(Struct, rename="pascal"):
    name: str
    count: _Amount = None
    constraints: Any = None
    affinities: Any = None


class Claim(Struct, rename="pascal"):
    """A task's `Resources`. What it leaves out it gets from the rest of the grant."""

    cpu: _Amount = field(name="CPU", default=None)
    cores: _Amount = None
    memory: _Amount = field(name="MemoryMB", default=None)
    memory_max: _Amount = field(name="MemoryMaxMB", default=None)
    devices: list[Device] | None = None


class Grant(NamedTuple):
    mhz: int
    memory_mib: int
    disk_mib: int
    # By Nomad's name, such as `nvidia/gpu`.
    gpus: dict[str, int]
    mhz_per_cpu: int

    @classmethod
    def of(cls, requests: Mapping[str, float], mhz_per_cpu: int) -> "Grant":
        """What was not asked for has Nomad's default, and the rest at least Nomad's minimum."""
        gpus = {}
        for name, amount in requests.items():
            vendor, _, kind = name.partition("/")
            if amount and (kind.startswith("mig-") or (kind == "gpu" and amount % 1)):
                raise WorkFailed(f"Nomad cannot give {amount} of {name}: ask for whole GPUs")
            if amount and kind == "gpu":
                gpus[f"{vendor.partition('.')[0]}/gpu"] = int(amount)
        return cls(
            math.ceil(round(requests.get("cpu", 0) * mhz_per_cpu, 3)) or 100,
            max(10, math.ceil(requests.get("memory", 0) / _MIB) or 300),
            max(10, math.ceil(requests.get("ephemeral-storage", 0) / _MIB) or 300),
            gpus,
            mhz_per_cpu,
        )

    def divide(self, claims: Sequence[Claim], main: int, where: str) -> list[dict[str, Any]]:
        """Each task's `Resources`. GPUs that no task claims go to the task at `main`."""
        mhz = [(each.cores or 0) * self.mhz_per_cpu or each.cpu or 0 for each in claims]
        mhz = _shares(mhz, self.mhz, 1, where, "MHz", "cpu")
        memory = [max(each.memory or 0, each.memory_max or 0) for each in claims]
        memory = _shares(memory, self.memory_mib, 10, where, "MiB", "memory")
        resources = []
        for claim, its_mhz, its_memory, devices in zip(
            claims, mhz, memory, self._devices(claims, main, where), strict=True
        ):
            cpu = {"Cores": claim.cores} if claim.cores else {"CPU": its_mhz}
            limits = {"MemoryMB": claim.memory or its_memory, "MemoryMaxMB": claim.memory_max}
            resources.append({**cpu, **limits, "Devices": devices})
        return resources

    def _devices(self, claims: Sequence[Claim], main: int, where: str) -> list[list[Device]]:
        left = dict(self.gpus)
        devices = [list(claim.devices or ()) for claim in claims]
        for device in (device for some in devices for device in some):
            name = "/".join(device.name.split("/")[:2])
            device.count = device.count or 1
            left[name] = left.get(name, 0) - device.count
            if left[name] < 0:
                granted = ", ".join(f"{count} of {name}" for name, count in self.gpus.items())
                raise WorkFailed(
                    f"{where} needs more of the device {device.name[:60]!r} than was granted, "
                    f"which is {granted or 'none'}: request it of Berth, as nvidia.com/gpu"
                )
        devices[main] += [Device(name, n) for name, n in left.items() if n == self.gpus[name]]
        return devices


def _shares(
    claims: list[int], granted: int, least: int, where: str, unit: str, resource: str
) -> list[int]:
    """Those that claim 0 share what the others leave."""
    others = claims.count(0)
    if (needed := sum(claims) + least * others) > granted:
        raise WorkFailed(
            f"{where} needs {needed:,} {unit} for a pod, but {granted:,} were granted: "
            f"request more {resource} of Berth, or leave it out of the job"
        )
    return [claim or (granted - sum(claims)) // others for claim in claims]
