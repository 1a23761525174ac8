"""Resource hours for people. They come as hours of a base unit, so memory is in byte hours."""

from collections.abc import Mapping

from berth.model.resources import AMD_GPU, NVIDIA_GPU, counts_bytes
from berth.model.text import first_few

_CALLED = {"cpu": "core", NVIDIA_GPU: "GPU", AMD_GPU: "AMD GPU"}
_RESOURCES_SHOWN = 4


def hours_unit(resource: str) -> str:
    """`GPU hours`, `core hours`, `memory GiB hours`."""
    name = _CALLED.get(resource, resource)
    return f"{name} GiB hours" if counts_bytes(resource) else f"{name} hours"


def rounded_hours(resource: str, hours: float) -> str:
    """As a number of `hours_unit`."""
    hours /= 1 << 30 if counts_bytes(resource) else 1
    if 0 < hours < 0.01:
        return "<0.01"
    return f"{hours:,.0f}" if hours >= 100 else f"{round(hours, 2):.3g}"


def hours_in_words(hours: Mapping[str, float]) -> str:
    """`12 GPU hours, 24 core hours`, or nothing. Devices come first, as what is scarce."""
    names = sorted(filter(hours.get, hours), key=lambda name: ("/" not in name, name))
    parts = (f"{rounded_hours(name, hours[name])} {hours_unit(name)}" for name in names)
    return first_few(parts, _RESOURCES_SHOWN)
