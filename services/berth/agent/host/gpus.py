"""NVIDIA GPUs through NVML. A failed GPU can hang any call, so this belongs in a guarded probe."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from berth.model.host_stats import DeviceGroup, DeviceInstance, DeviceValue

GPU_RESOURCE = "nvidia.com/gpu"
# With a profile after it, as Kubernetes has it: nvidia.com/mig-1g.5gb.
MIG_RESOURCE = "nvidia.com/mig-"

_DRIVER = Path("/proc/driver/nvidia/version")
_UNKNOWN = "unknown"

logger = logging.getLogger("berth.agent")


class Gpu(NamedTuple):
    """A GPU or a MIG instance. `card` is its card's number for CUDA, and `minor` that in /dev."""

    card: int
    uuid: str | None = None
    minor: int | None = None
    resource: str = GPU_RESOURCE


class Gpus(NamedTuple):
    """What was found, and the resources whose capacity the operator gave."""

    found: Sequence[Gpu] = ()
    declared: Collection[str] = ()


def gpu_counts(gpus: Sequence[Gpu], visible: Sequence[str] | None) -> dict[str, int]:
    """How many to offer, by resource. Whatever `visible` lists is offered as GPUs."""
    if visible is None:
        return Counter(gpu.resource for gpu in gpus)
    return {GPU_RESOURCE: min(len(gpus), len(visible))}


def visible_gpus(environment: Mapping[str, str]) -> list[str] | None:
    """Those that CUDA_VISIBLE_DEVICES names, or None if it is unset. NVML does not heed it."""
    if (listed := environment.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    names = (name.strip() for name in listed.split(","))
    # CUDA reads up to the first entry that is not a device, so "-1" hides them all.
    return list(takewhile(lambda name: name.isdigit() or name.startswith(("GPU-", "MIG-")), names))


class NvidiaGpus:
    """Call it with the time for a sample of every GPU. With no NVML there are none."""

    def __init__(self) -> None:
        # As of the latest sample. A card under MIG is there as its instances.
        self.usable: list[Gpu] = []
        self._nvml: Any = None
        self._installed = True
        self._warned = False
        # By index, for a GPU that stops answering: its id and model.
        self._known: dict[int, tuple[str, str]] = {}
        self._parts: dict[int, list[Gpu]] = {}

    def __call__(self, now: int) -> list[DeviceGroup]:
        if self._nvml is None and not self._start():
            return []
        models: dict[str, dict[str, DeviceInstance]] = {}
        usable, cards = [], 0
        for index in range(self._nvml.nvmlDeviceGetCount()):
            if instance := self._sample(index, now):
                usable += [gpu._replace(card=cards) for gpu in self._parts.get(index, [Gpu(0)])]
                cards += 1
                uuid, model = self._known.get(index, (f"index-{index}", _UNKNOWN))
                models.setdefault(model, {})[uuid] = instance
        self.usable = usable
        return [DeviceGroup("nvidia", "gpu", model, gpus) for model, gpus in models.items()]

    def _start(self) -> bool:
        """Tried at each sample, since an agent may start before the driver has loaded."""
        if not self._installed:
            return False
        try:
            import pynvml
        except ImportError:
            self._installed = False
            self._warn_if_driver("install berth-scheduler[gpu]")
            return False
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            self._warn_if_driver(f"NVML says: {error}")
            return False
        self._nvml = pynvml
        return True

    def _warn_if_driver(self, reason: str) -> None:
        if not self._warned and _DRIVER.exists():
            self._warned = True
            logger.warning("this machine has NVIDIA's driver, but no GPU is reported: %s", reason)

    def _sample(self, index: int, now: int) -> DeviceInstance | None:
        nvml = self._nvml
        try:
            gpu = nvml.nvmlDeviceGetHandleByIndex(index)
            self._known[index] = nvml.nvmlDeviceGetUUID(gpu), self._model(gpu)
            self._parts[index] = self._parts_of(gpu, self._known[index][0])
        except nvml.NVMLError as error:
            # NVML counts a GPU that a cgroup denies us, as under Slurm. CUDA does not number it.
            if error.value == nvml.NVML_ERROR_NO_PERMISSION and index not in self._known:
                return None
            # It stays in the count: work is placed by index, and the others must keep theirs.
            return DeviceInstance(now, {"error": DeviceValue(str(error))})

        readings: dict[str, tuple[str | None, Callable[[], int | float]]] = {
            "utilization": ("%", lambda: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu),
            "memoryUtilization": ("%", lambda: nvml.nvmlDeviceGetUtilizationRates(gpu).memory),
            "power": ("W", lambda: round(nvml.nvmlDeviceGetPowerUsage(gpu) / 1000, 1)),
            "temperature": ("C", lambda: self._temperature(gpu)),
            "eccErrors": (
                None,
                lambda: nvml.nvmlDeviceGetTotalEccErrors(
                    gpu, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
                ),
            ),
        }
        instance = DeviceInstance(now, {})
        # Any reading may be unsupported, as under MIG.
        with suppress(nvml.NVMLError):
            used, total = self._memory(gpu)
            instance.summary = DeviceValue(used, of=total, unit="bytes")
        for name, (unit, read) in readings.items():
            with suppress(nvml.NVMLError):
                instance.stats[name] = DeviceValue(read(), unit=unit)
        return instance

    def _parts_of(self, gpu: object, uuid: str) -> list[Gpu]:
        nvml, minor, slots = self._nvml, None, None
        with suppress(nvml.NVMLError):
            minor = nvml.nvmlDeviceGetMinorNumber(gpu)
        with suppress(nvml.NVMLError):
            if nvml.nvmlDeviceGetMigMode(gpu)[0] == nvml.NVML_DEVICE_MIG_ENABLE:
                slots = nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)
        if slots is None:
            return [Gpu(0, uuid, minor)]
        instances = []
        for slot in range(slots):
            with suppress(nvml.NVMLError):  # The slot is empty.
                instance = nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, slot)
                profile = self._model(instance).rpartition(" ")[2].replace("+", ".")
                name = nvml.nvmlDeviceGetUUID(instance)
                instances.append(Gpu(0, name, minor, MIG_RESOURCE + profile))
        return instances

    def _model(self, gpu: object) -> str:
        try:
            return str(self._nvml.nvmlDeviceGetName(gpu))
        except UnicodeDecodeError:  # Some drivers under WSL answer with garbage.
            return _UNKNOWN

    def _memory(self, gpu: object) -> tuple[int, int]:
        """Used and total. Only version 2 of the call tells apart what the driver reserves."""
        nvml = self._nvml
        try:
            memory = nvml.nvmlDeviceGetMemoryInfo(gpu, nvml.nvmlMemory_v2)
        except (AttributeError, nvml.NVMLError):  # The module, or the driver, is older.
            memory = nvml.nvmlDeviceGetMemoryInfo(gpu)
            return memory.used, memory.total
        # Editions of nvml.h differ on whether its `used` includes `reserved`.
        return max(0, memory.total - memory.free - memory.reserved), memory.total

    def _temperature(self, gpu: object) -> int:
        nvml = self._nvml
        try:
            return int(nvml.nvmlDeviceGetTemperatureV(gpu, nvml.NVML_TEMPERATURE_GPU))
        except (AttributeError, nvml.NVMLError):  # The module, or the driver, is older.
            return int(nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU))
