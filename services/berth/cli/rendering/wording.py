"""Amounts, times and nodes, worded alike in every listing."""

from collections.abc import Mapping
from datetime import UTC, datetime

from berth.model.quantity import MILLI, format_amount
from berth.model.resources import counts_bytes
from berth.model.status import ExcludedNodes, NodeReason
from berth.model.text import first_few

NO_USER = "(not given)"

_EXCLUSIONS = {
    NodeReason.LOST: ("is lost", "are lost"),
    NodeReason.CORDONED: ("is cordoned", "are cordoned"),
    NodeReason.FAULT: ("cannot start work", "cannot start work"),
    NodeReason.RUNS_NO_COMMANDS: ("runs no commands", "run no commands"),
    NodeReason.PRESSURE: ("is short of memory or disk", "are short of memory or disk"),
    NodeReason.TAINT: ("has the taint {}", "have the taint {}"),
    NodeReason.SELECTOR_MISMATCH: ("does not match the label {}", "do not match the label {}"),
    NodeReason.AFFINITY_MISMATCH: ("fails the node affinity {}", "fail the node affinity {}"),
    NodeReason.MAINTENANCE: (
        "has maintenance before it would end",
        "have maintenance before it would end",
    ),
    NodeReason.AVOIDED: ("is avoided after failures", "are avoided after failures"),
    NodeReason.NO_UNIFORMITY_LABEL: ("lacks the label {}", "lack the label {}"),
    NodeReason.TOO_SMALL: (
        "has too little {} even when empty",
        "have too little {} even when empty",
    ),
    NodeReason.INSUFFICIENT: ("has too little {} free", "have too little {} free"),
    NodeReason.RESERVED: ("is held for other work", "are held for other work"),
}
_BYTE_UNITS = ("Mi", "Gi", "Ti", "Pi", "Ei")


def local_time(millis: int) -> str:
    """The time of day, with the date unless that is today."""
    moment = datetime.fromtimestamp(millis / 1000, UTC).astimezone()
    is_today = moment.date() == datetime.now(UTC).astimezone().date()
    return moment.strftime("%H:%M:%S" if is_today else "%Y-%m-%d %H:%M:%S")


def pods_on_nodes(nodes: Mapping[str, int]) -> str:
    return first_few(node if pods == 1 else f"{node} x{pods}" for node, pods in nodes.items())


def excluded_because(group: ExcludedNodes) -> str:
    """What follows the count in "4 have the taint spot"."""
    if group.reason not in _EXCLUSIONS:
        return f"excluded: {group.reason} {group.key or ''}".strip()
    return _EXCLUSIONS[group.reason][group.nodes != 1].format(group.key or "").strip()


def rounded_amount(resource: str, milli: int) -> str:
    """Like `format_amount`, but a machine's odd number of bytes is `62.8Gi`."""
    size = milli / MILLI / (1 << 20)
    if size < 1 or not counts_bytes(resource):
        return format_amount(milli)
    for unit in _BYTE_UNITS:
        if size < 1024 or unit == _BYTE_UNITS[-1]:
            break
        size /= 1024
    return f"{round(size, 1):g}{unit}"


def used_of(used: Mapping[str, int], total: Mapping[str, int], limit: int = 4) -> str:
    """`cpu 12/64, memory 1Gi/16Gi`, or `cpu 12` where there is no total.

    If there are too many to show, those in use come first.
    """
    names = sorted({*used, *total})
    if len(names) > limit:
        names.sort(key=lambda name: not used.get(name))
    return first_few(
        (
            f"{name} {rounded_amount(name, used.get(name, 0))}"
            + (f"/{rounded_amount(name, total[name])}" if name in total else "")
            for name in names
        ),
        limit,
    )
