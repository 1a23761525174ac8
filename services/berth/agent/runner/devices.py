"""From the device indexes in an admission to what CUDA and the kernel call those devices."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from berth.agent.host.gpus import Gpu, Gpus
from berth.client.execution.attempt import WorkFailed
from berth.client.values import Pod
from berth.model.resources import AMD_GPU, MIG_PREFIX, NVIDIA_GPU


class Device(NamedTuple):
    # For CUDA_VISIBLE_DEVICES.
    name: str
    gpu: Gpu | None = None


def devices_of(pod: Pod, gpus: Gpus, visible: Sequence[str]) -> list[Device]:
    """The pod's GPUs. Its indexes count only the devices that the agent itself may see."""
    devices = []
    for resource, indexes in pod.devices.items():
        if resource not in (NVIDIA_GPU, AMD_GPU) and not resource.startswith(MIG_PREFIX):
            continue
        known = _known(resource, gpus, visible)
        for index in indexes:
            if index < len(known):
                devices.append(known[index])
            elif visible or resource.startswith(MIG_PREFIX):
                source = "the agent's CUDA_VISIBLE_DEVICES names" if visible else "NVML finds"
                raise WorkFailed(
                    f"{resource} number {index} was assigned, but {source} only {len(known)}: "
                    "lower the node's capacity"
                )
            else:
                devices.append(Device(str(index)))
    return devices


def denied_minors(own: Sequence[Device], gpus: Gpus) -> list[int]:
    """The cards to keep from a pod. None are, if it is not known which are its own."""
    allowed = {device.gpu and device.gpu.minor for device in own}
    if None in allowed:
        return []
    numbers = (path.name.removeprefix("nvidia") for path in Path("/dev").glob("nvidia[0-9]*"))
    cards = {int(number) for number in numbers if number.isdecimal()}
    cards |= {gpu.minor for gpu in gpus.found if gpu.minor is not None}
    return sorted(minor for minor in cards if minor not in allowed)


def _known(resource: str, gpus: Gpus, visible: Sequence[str]) -> list[Device]:
    """The devices that the indexes of `resource` count."""
    if resource == AMD_GPU:  # Its runtime reads CUDA_VISIBLE_DEVICES too.
        return [Device(name) for name in visible]
    if visible:
        devices = [Device(name, _named(name, gpus.found)) for name in visible]
    else:
        devices = [Device(_name_of(gpu), gpu) for gpu in gpus.found]
    instances = [device for device in devices if device.name.startswith("MIG-")]
    if resource != NVIDIA_GPU:
        return [each for each in instances if each.gpu is None or each.gpu.resource == resource]
    cards = [device for device in devices if device not in instances]
    if any(name.startswith(MIG_PREFIX) for name in gpus.declared):
        return cards
    # An operator may offer MIG instances as GPUs, by listing them or by declaring more GPUs.
    return devices if visible else cards + instances


def _name_of(gpu: Gpu) -> str:
    return str(gpu.card) if gpu.resource == NVIDIA_GPU else str(gpu.uuid)


def _named(name: str, gpus: Sequence[Gpu]) -> Gpu | None:
    """CUDA takes a number, or the start of a UUID."""
    matching = (gpu for gpu in gpus if name == str(gpu.card) or (gpu.uuid or "").startswith(name))
    return next(matching, None)
