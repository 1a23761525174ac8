"""A heartbeat's linked and faulty devices, by the indexes that admissions use."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from prometheus_client import Gauge

from berth.agent.host.gpus import Card, Gpus, NvidiaGpus
from berth.agent.runner.devices import Device, devices_of
from berth.agent.settings import AgentSettings
from berth.client.execution.attempt import WorkFailed
from berth.client.values import Pod
from berth.model.limits import MAX_DEVICES_PER_NODE
from berth.model.quantity import MILLI, Resources
from berth.model.resources import MIG_PREFIX, NVIDIA_GPU
from berth.runtime.context import Context


class DeviceReport(NamedTuple):
    groups: dict[str, list[list[int]]]
    faulty: dict[str, list[int]]
    # The check has found something wrong, and it is not known with what.
    fault: str | None


class DeviceReporter:
    """`visible` is what the runner's CUDA_VISIBLE_DEVICES lists."""

    def __init__(
        self, settings: AgentSettings, nvidia: NvidiaGpus, visible: Sequence[str], context: Context
    ) -> None:
        self._settings = settings
        self._nvidia = nvidia
        self._visible = visible
        self._logger = context.logger
        self._faulty: dict[tuple[str, int], str] = {}
        self._gauge = Gauge(
            "berth_agent_faulty_devices",
            "Devices that are out of use.",
            ["resource"],
            registry=context.registry,
        )

    def report(self, capacity: Resources, named: Mapping[str, str], now: int) -> DeviceReport:
        """`named` has the devices that the health check calls faulty, with its reasons."""
        counts = {name: min(size // MILLI, MAX_DEVICES_PER_NODE) for name, size in capacity.items()}
        cards = self._nvidia.cards(now)
        owners = {gpu: card for card in cards for gpu in card.parts}
        offered = dict(self._offered(counts, Gpus(list(owners), self._settings.capacity)))
        faulty = {}
        if not self._settings.ignore_gpu_faults:
            for place, device in offered.items():
                if device.gpu and (fault := owners[device.gpu].fault):
                    faulty[place] = fault
        fault = None
        for name, reason in named.items():
            if (places := _places_of(name, counts, offered, cards)) is None:
                fault = f"the health check calls {name} faulty, but this node has no such device"
            words = f"the health check says: {reason}" if reason else "the health check named it"
            faulty |= dict.fromkeys(places or (), words)
        by_resource: dict[str, list[int]] = {}
        for resource, index in sorted(faulty):
            by_resource.setdefault(resource, []).append(index)
        self._tell(faulty)
        for resource in {resource for resource, _ in (*offered, *faulty, *self._faulty)}:
            self._gauge.labels(resource).set(len(by_resource.get(resource, ())))
        self._faulty = faulty
        return DeviceReport(self._groups(counts, offered), by_resource, fault)

    def _offered(
        self, counts: Mapping[str, int], gpus: Gpus
    ) -> Iterator[tuple[tuple[str, int], Device]]:
        """What the runner would hand to a pod for each index."""
        for resource, count in counts.items():
            if resource != NVIDIA_GPU and not resource.startswith(MIG_PREFIX):
                continue
            # It refuses an index that was declared, and is not there.
            for size in range(count, 0, -1):
                pod = Pod(0, "", None, {resource: list(range(size))})
                with suppress(WorkFailed):
                    for index, device in enumerate(devices_of(pod, gpus, self._visible)):
                        yield (resource, index), device
                    break

    def _groups(
        self, counts: Mapping[str, int], offered: Mapping[tuple[str, int], Device]
    ) -> dict[str, list[list[int]]]:
        uuids = [
            device.gpu and device.gpu.uuid
            for (resource, _), device in offered.items()
            if resource == NVIDIA_GPU
        ]
        found = {NVIDIA_GPU: self._nvidia.links.groups(uuids)}
        told = {}
        for resource, groups in {**found, **self._settings.device_groups}.items():
            indexes = set(range(counts.get(resource, 0)))
            kept = [sorted(inside) for group in groups if (inside := indexes.intersection(group))]
            kept += [[index] for index in indexes.difference(*groups)]
            # One group, or one for each device, says that they are all alike.
            if 1 < len(kept) < len(indexes):
                told[resource] = sorted(kept)
        return told

    def _tell(self, faulty: Mapping[tuple[str, int], str]) -> None:
        for resource, index in sorted(faulty.keys() ^ self._faulty.keys()):
            device = f"{resource}={index}"
            if reason := faulty.get((resource, index)):
                self._logger.warning("a device gets no new work", device=device, reason=reason)
            else:
                self._logger.info("a device is back in use", device=device)


def _places_of(
    name: str,
    counts: Mapping[str, int],
    offered: Mapping[tuple[str, int], Device],
    cards: Sequence[Card],
) -> list[tuple[str, int]] | None:
    """Empty for a GPU that is here but not offered, and None for a name that means nothing."""
    resource, equals, index = name.partition("=")
    if equals:
        is_here = index.isdecimal() and int(index) < counts.get(resource, 0)
        return [(resource, int(index))] if is_here else None
    gpus = {
        gpu for card in cards for gpu in card.parts if name in (str(gpu.card), gpu.uuid, card.uuid)
    }
    places = [
        place for place, device in offered.items() if device.gpu in gpus or device.name == name
    ]
    return places if places or gpus else None
