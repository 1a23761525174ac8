"""The options that describe a node, for `berth agent` and `berth up`."""

import socket
from functools import wraps
from pathlib import Path
from typing import Any, get_args

import click

from berth.agent.settings import DEFAULT_INTERVAL_SECONDS, AgentSettings
from berth.cli.options import Command, add_options
from berth.cli.values import checked, entries, name, pairs
from berth.model.constraints import Effect, Taint
from berth.model.quantity import Resources
from berth.mqtt.topics import fits_a_level

_SHORTEST_INTERVAL = 0.05
_LONGEST_INTERVAL = 86400


def _node(text: str) -> str:
    if not fits_a_level(node := name(text)):
        raise ValueError("a node's name cannot have /, + or #")
    return node


def _taint(text: str) -> Taint:
    pair, colon, effect = text.rpartition(":")
    if not colon:
        pair, effect = text, "NoSchedule"
    known = [kind for kind in get_args(Effect) if kind.lower() == effect.strip().lower()]
    if not known:
        raise ValueError(f"the effect {effect[:40]!r} is not one of {', '.join(get_args(Effect))}")
    key, _, value = pair.partition("=")
    return Taint(key=name(key), value=name(value, may_be_empty=True), effect=known[0])


def _interval(seconds: float) -> float:
    if not _SHORTEST_INTERVAL <= seconds <= _LONGEST_INTERVAL:
        raise ValueError(f"give {_SHORTEST_INTERVAL} to {_LONGEST_INTERVAL} seconds")
    return seconds


_OPTIONS = {
    "node": click.option(
        "--node",
        default=socket.gethostname,
        metavar="NAME",
        callback=checked(_node),
        help="The node's name. Default: the host's.",
    ),
    "labels": click.option(
        "--label",
        "labels",
        multiple=True,
        metavar="KEY=VALUE",
        callback=checked(lambda texts: pairs(texts, "gpu=a100")),
        help="A label for selectors and flavors. Repeatable.",
    ),
    "taints": click.option(
        "--taint",
        "taints",
        multiple=True,
        metavar="KEY[=VALUE][:EFFECT]",
        callback=checked(lambda texts: tuple(map(_taint, entries(texts)))),
        help="Keep off work that does not tolerate this. Default effect: NoSchedule. Repeatable.",
    ),
    "capacity": click.option(
        "--capacity",
        multiple=True,
        metavar="RESOURCE=AMOUNT",
        callback=checked(lambda texts: Resources.parse(pairs(texts, "memory=16Gi"))),
        help="Offer this, in place of or beside the CPUs, memory and GPUs found. Repeatable.",
    ),
    "address": click.option(
        "--address",
        metavar="HOST",
        callback=checked(name),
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
        callback=checked(_interval),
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
        settings = AgentSettings(**{field: rest.pop(field) for field in _OPTIONS})
        return command(*args, agent_settings=settings, **rest)

    return add_options(with_settings, _OPTIONS.values())
