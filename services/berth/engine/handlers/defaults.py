"""Fills in the requests that a submission leaves out, from its queue's defaults."""

from msgspec.structs import replace

from berth.engine.fleet.room import is_device
from berth.model.config import Queue, Settings
from berth.model.events import Submitted
from berth.model.limits import MAX_AMOUNT
from berth.model.quantity import MILLI, Resources


def add_default_requests(spec: Submitted, queue: Queue, settings: Settings) -> None:
    if spec.requests is not None:
        spec.requests = _completed(spec.requests, queue, settings)
    spec.pod_sets = tuple(
        replace(pods, requests=_completed(pods.requests, queue, settings)) for pods in spec.pod_sets
    )


def _completed(requests: Resources, queue: Queue, settings: Settings) -> Resources:
    devices = sum(n for name, n in requests.pairs if is_device(name, settings.device_resources))
    for_devices = {
        name: min(-(-each * devices // MILLI), MAX_AMOUNT * MILLI)
        for name, each in queue.default_requests_per_device.pairs
        if devices
    }
    return Resources(queue.default_requests.amounts | for_devices | requests.amounts)
