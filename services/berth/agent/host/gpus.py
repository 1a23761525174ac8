"""NVIDIA GPUs through NVML. A failed GPU can hang any call, so this belongs in a guarded probe."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from berth.agent.host.gpu_faults import fault_of, uncorrected_errors
from berth.agent.host.gpu_links import GpuLinks
from berth.model.host_stats import DeviceGroup, DeviceInstance, DeviceValue
from berth.model.resources import MIG_PREFIX, NVIDIA_GPU

_DRIVER = Path("/proc/driver/nvidia/version")
_UNKNOWN = "unknown"
_HUNG_MILLIS = 60_000

logger = logging.getLogger("berth.agent")


class Gpu(NamedTuple):
    """A GPU or a MIG instance. `card` is its card's number for CUDA, and `minor` that in /dev."""

    card: int
    uuid: str | None = None
    minor: int | None = None
    resource: str = NVIDIA_GPU


class Card(NamedTuple):
    """A whole GPU. `parts` is itself or its MIG instances, and `fault` why it is unfit for work."""

    number: int
    parts: Sequence[Gpu]
    uuid: str | None = None
    model: str = _UNKNOWN
    fault: str | None = None

    def as_number(self, number: int) -> "Card":
        return self._replace(number=number, parts=[gpu._replace(card=number) for gpu in self.parts])


class Gpus(NamedTuple):
    """What was found, and the resources whose capacity the operator gave."""

    found: Sequence[Gpu] = ()
    declared: Collection[str] = ()


def gpu_counts(gpus: Sequence[Gpu], visible: Sequence[str] | None) -> dict[str, int]:
    """How many to offer, by resource. Whatever `visible` lists is offered as GPUs."""
    if visible is None:
        return Counter(gpu.resource for gpu in gpus)
    return {NVIDIA_GPU: min(len(gpus), len(visible))}


def visible_gpus(environment: Mapping[str, str]) -> list[str] | None:
    """Those that CUDA_VISIBLE_DEVICES names, or None if it is unset. NVML does not heed it."""
    if (listed := environment.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    names = (name.strip() for name in listed.split(","))
    # CUDA reads up to the first entry that is not a device, so "-1" hides them all.
    return list(takewhile(lambda name: name.isdigit() or name.startswith(("GPU-", "MIG-")), names))


def _in_known_order(before: Sequence[Card], found: Sequence[Card], absence: str) -> list[Card]:
    """Work is placed by index, so each card keeps its place, even one that is gone."""
    known = {card.uuid for card in before if card.uuid}
    same = {card.uuid: card for card in found if card.uuid in known}
    others = [card for card in found if card.uuid not in known]
    cards = []
    # CUDA numbers only what is there.
    spare_numbers = count(len(found))
    for card in before:
        if card.uuid in same:
            cards.append(same[card.uuid])
        elif not others:
            cards.append(card.as_number(next(spare_numbers))._replace(fault=absence))
        elif (other := others.pop(0)).uuid:
            cards.append(other)
        else:
            cards.append(card.as_number(other.number)._replace(fault=other.fault))
    return cards + others


class NvidiaGpus:
    """Call it with the time for a sample of every GPU. With no NVML there are none."""

    def __init__(self) -> None:
        self.links = GpuLinks()
        self._cards: list[Card] = []
        # The card that is being read, by its number, and since when.
        self._reading: tuple[int, int] | None = None
        self._nvml: Any = None
        self._installed = True
        self._warned = False

    @property
    def usable(self) -> list[Gpu]:
        """As of the latest sample. A card under MIG is there as its instances."""
        return [gpu for card in self._cards for gpu in card.parts]

    def cards(self, now: int) -> list[Card]:
        """As of the latest sample, but for one on which the next has hung."""
        number, since = self._reading or (None, now)
        hung = number if now - since >= _HUNG_MILLIS else None
        return [
            card._replace(fault="it has stopped answering") if card.number == hung else card
            for card in self._cards
        ]

    def __call__(self, now: int) -> list[DeviceGroup]:
        if self._nvml is None and not self._start():
            self._cards = _in_known_order(self._cards, [], "the driver does not start")
            return []
        try:
            instances = self._sample_all(now)
        except self._nvml.NVMLError as error:
            self._cards = _in_known_order(self._cards, [], f"NVML says: {error}")
            raise
        finally:
            self._reading = None
            if any(card.fault for card in self._cards):
                self._shut_down()
        models: dict[str, dict[str, DeviceInstance]] = {}
        for place, card in enumerate(self._cards):
            if (instance := instances.get(card.number)) is None:
                instance = DeviceInstance(now, {"error": DeviceValue(str(card.fault))})
            models.setdefault(card.model, {})[card.uuid or f"index-{place}"] = instance
        return [DeviceGroup("nvidia", "gpu", model, gpus) for model, gpus in models.items()]

    def _sample_all(self, now: int) -> dict[int, DeviceInstance]:
        """The stats of each card that answers, by its number."""
        nvml = self._nvml
        found: list[Card] = []
        instances, handles = {}, {}
        for index in range(nvml.nvmlDeviceGetCount()):
            number = len(found)
            self._reading = number, now
            try:
                gpu = nvml.nvmlDeviceGetHandleByIndex(index)
                uuid = nvml.nvmlDeviceGetUUID(gpu)
                parts = self._parts_of(gpu, uuid)
                card = Card(number, parts, uuid, self._model(gpu), fault_of(nvml, gpu))
            except nvml.NVMLError as error:
                # NVML counts a GPU that a cgroup denies us, as under Slurm. CUDA does not.
                if error.value != nvml.NVML_ERROR_NO_PERMISSION:
                    found.append(Card(number, [Gpu(number)], fault=str(error)))
                continue
            found.append(card.as_number(number))
            instances[number], handles[uuid] = self._sample(gpu, now), gpu
            if card.fault:
                instances[number].stats["fault"] = DeviceValue(card.fault)
        self._reading = None
        self._cards = _in_known_order(self._cards, found, "the driver no longer lists it")
        self.links.refresh(nvml, handles, now)
        return instances

    def _shut_down(self) -> None:
        """A GPU cannot be reset, nor the driver reloaded, while a process holds NVML open."""
        nvml, self._nvml = self._nvml, None
        with suppress(nvml.NVMLError):
            nvml.nvmlShutdown()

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

    def _sample(self, gpu: object, now: int) -> DeviceInstance:
        nvml = self._nvml
        readings: dict[str, tuple[str | None, Callable[[], int | float]]] = {
            "utilization": ("%", lambda: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu),
            "memoryUtilization": ("%", lambda: nvml.nvmlDeviceGetUtilizationRates(gpu).memory),
            "power": ("W", lambda: round(nvml.nvmlDeviceGetPowerUsage(gpu) / 1000, 1)),
            "temperature": ("C", lambda: self._temperature(gpu)),
            "eccErrors": (None, lambda: uncorrected_errors(nvml, gpu)),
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
                instances.append(Gpu(0, name, minor, MIG_PREFIX + profile))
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
