"""The figures that a summary and a comparison word alike."""

from berth.cli.rendering.terminal import say
from berth.model.quantity import MILLI
from berth.model.resources import counts_bytes
from berth.model.timetext import format_duration

MOST_ROWS = 12
_GIB = 1 << 30

WAIT_COLUMNS = (">workloads", ">mean wait", ">p95 wait", ">slowdown", ">evictions")
LEGEND = (
    "A wait runs from submission to the last admission, less time ineligible; 95% are within p95.",
    "Slowdown is (wait + run) / run, with a run of at least 10s: 1 means no delay.",
)


def say_omitted(rows: int, what: str) -> None:
    if rows > MOST_ROWS:
        say(f"... and {rows - MOST_ROWS:,} more {what}")


def duration(millis: int | None) -> str | None:
    return None if millis is None else format_duration(millis)


def slowdown(value: float | None) -> str | None:
    return None if value is None else f"{value:,.1f}"


def percent(ratio: float | None) -> str | None:
    if ratio is None:
        return None
    # Only all is 100%, and only nothing is 0%.
    if 0 < ratio < 0.1 or 0.99 < ratio < 1:
        return f"{min(max(ratio, 0.001), 0.999):.1%}"
    return f"{ratio:.0%}"


def amount(resource: str, milli: float) -> str:
    value, unit = milli / MILLI, ""
    if counts_bytes(resource) and value >= 1 << 20:
        value, unit = (value / _GIB, "Gi") if value >= _GIB else (value / (1 << 20), "Mi")
    return (f"{value:,.0f}" if value >= 100 else f"{round(value, 4):.3g}") + unit


def hours_of(resource: str) -> str:
    return f"{resource.rpartition('/')[2]}{'-GiB' if counts_bytes(resource) else ''}-hours"


def hours(resource: str, milli_seconds: int) -> str:
    return amount("", milli_seconds / 3600 / (_GIB if counts_bytes(resource) else 1))
