"""The options that describe a node, for `berth agent` and `berth up`."""

import socket
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from berth.agent.settings import DEFAULT_INTERVAL_SECONDS, AgentSettings
from berth.cli.options import Command
from berth.model.constraints import Effect, Taint
from berth.model.limits import MAX_NAME_LENGTH
from berth.model.quantity import Resources
from berth.mqtt.topics import fits_a_level

T = TypeVar("T")

_SHORTEST_INTERVAL = 0.05
_LONGEST_INTERVAL = 86400


def _checked(parse: Callable[[Any], T]) -> Callable[[click.Context, click.Parameter, Any], T]:
    def callback(_: click.Context, __: click.Parameter, value: Any) -> T:
        try:
            return parse(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _name(text: str, *, may_be_empty: bool = False) -> str:
    text = text.strip()
    if not (text or may_be_empty) or len(text) > MAX_NAME_LENGTH or not text.isprintable():
        raise ValueError(f"{text[:40]!r} must have 1 to {MAX_NAME_LENGTH} printable characters")
    return text


def _node(text: str) -> str:
    if not fits_a_level(name := _name(text)):
        raise ValueError("a node's name cannot have /, + or #")
    return name


def _entries(texts: Iterable[str]) -> list[str]:
    """An option may be repeated, or list its entries with commas."""
    return [entry.strip() for text in texts for entry in text.split(",") if entry.strip()]


def _pairs(texts: Iterable[str], example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for entry in _entries(texts):
        name, equals, value = entry.partition("=")
        if not equals:
            raise ValueError(f"{entry[:40]!r} has no `=`: write it like {example}")
        name, value = _name(name), _name(value, may_be_empty=True)
        if pairs.setdefault(name, value) != value:
            raise ValueError(f"{name} is given as both {pairs[name]!r} and {value!r}: keep one")
    return pairs


def _taint(text: str) -> Taint:
    pair, colon, effect = text.rpartition(":")
    if not colon:
        pair, effect = text, "NoSchedule"
    known = [name for name in get_args(Effect) if name.lower() == effect.strip().lower()]
    if not known:
        raise ValueError(f"the effect {effect[:40]!r} is not one of {', '.join(get_args(Effect))}")
    key, _, value = pair.partition("=")
    return Taint(key=_name(key), value=_name(value, may_be_empty=True), effect=known[0])


def _interval(seconds: float) -> float:
    if not _SHORTEST_INTERVAL <= seconds <= _LONGEST_INTERVAL:
        raise ValueError(f"give {_SHORTEST_INTERVAL} to {_LONGEST_INTERVAL} seconds")
    return seconds


_OPTIONS = {
    "node": click.option(
        "--node",
        default=socket.gethostname,
        metavar="NAME",
        callback=_checked(_node),
        help="The node's name. Default: the host's.",
    ),
    "labels": click.option(
        "--label",
        "labels",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_checked(lambda texts: _pairs(texts, "gpu=a100")),
        help="A label for selectors and flavors. Repeatable.",
    ),
    "taints": click.option(
        "--taint",
        "taints",
        multiple=True,
        metavar="KEY[=VALUE][:EFFECT]",
        callback=_checked(lambda texts: tuple(map(_taint, _entries(texts)))),
        help="Keep off work that does not tolerate this. Default effect: NoSchedule. Repeatable.",
    ),
    "capacity": click.option(
        "--capacity",
        multiple=True,
        metavar="RESOURCE=AMOUNT",
        callback=_checked(lambda texts: Resources.parse(_pairs(texts, "memory=16Gi"))),
        help="Offer this, in place of or beside the CPUs, memory and GPUs found. Repeatable.",
    ),
    "address": click.option(
        "--address",
        metavar="HOST",
        callback=_checked(lambda text: None if text is None else _name(text)),
        help="Where a gang's other pods reach this node. Default: the host's name.",
    ),
    "alloc_dir": click.option(
        "--alloc-dir",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="The directory whose disk is watched for pressure. "
        "Default: the work directory with --run, and otherwise the current one.",
    ),
    "cpu_total_mhz": click.option(
        "--cpu-total-mhz",
        type=click.IntRange(1, 10**9),
        metavar="MHZ",
        help="The rate of all cores together, where the machine does not tell it.",
    ),
    "interval_seconds": click.option(
        "--interval",
        "interval_seconds",
        default=DEFAULT_INTERVAL_SECONDS,
        show_default=True,
        metavar="SECONDS",
        callback=_checked(_interval),
        help="The time between heartbeats. Keep it well under the pool's nodeTimeoutSeconds.",
    ),
    "run": click.option(
        "--run",
        is_flag=True,
        help="Run the commands placed on this node. Off unless asked for, since whoever can "
        "submit to the pool can then run commands as the agent's user.",
    ),
    "work_dir": click.option(
        "--work-dir",
        envvar="BERTH_AGENT_DIR",
        show_envvar=True,
        type=click.Path(file_okay=False, path_type=Path),
        help="With --run: where commands run and their output is kept. "
        "Default: under ~/.local/state/berth.",
    ),
}


def agent_options(command: Command) -> Command:
    """Add the options of a node, and pass them on as one argument, `agent_settings`."""

    @wraps(command)
    def with_settings(*args: Any, **rest: Any) -> Any:
        settings = AgentSettings(**{name: rest.pop(name) for name in _OPTIONS})
        return command(*args, agent_settings=settings, **rest)

    decorated: Command = with_settings
    for option in reversed(_OPTIONS.values()):
        decorated = option(decorated)
    return decorated
