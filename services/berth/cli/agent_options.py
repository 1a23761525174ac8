"""The options that describe a node, for `berth agent` and `berth up`."""

import socket
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from berth.agent.settings import (
    DEFAULT_INTERVAL_SECONDS,
    DEFAULT_MAX_OUTPUT_BYTES,
    DEFAULT_MAX_PIDS,
    AgentSettings,
    RunnerSettings,
)
from berth.cli.options import Command, add_options
from berth.cli.values import checked, entries, name, node_name, pairs, taint_parts
from berth.model.constraints import Taint
from berth.model.quantity import MILLI, Resources, parse_quantity

_SHORTEST_INTERVAL = 0.05
_LONGEST_INTERVAL = 86400
_LEAST_OUTPUT_BYTES = 4096


def _taint(text: str) -> Taint:
    key, value, effect = taint_parts(text)
    return Taint(key=key, value=value or "", effect=effect or "NoSchedule")


def _interval(seconds: float) -> float:
    if not _SHORTEST_INTERVAL <= seconds <= _LONGEST_INTERVAL:
        raise ValueError(f"give {_SHORTEST_INTERVAL} to {_LONGEST_INTERVAL} seconds")
    return seconds


def _output_bytes(text: str) -> int:
    if (size := parse_quantity(text) // MILLI) < _LEAST_OUTPUT_BYTES:
        raise ValueError(f"{text} is under 4Ki: write it like 100Mi")
    return size


_OPTIONS = {
    "node": click.option(
        "--node",
        default=socket.gethostname,
        metavar="NAME",
        callback=checked(node_name),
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
        "Default: under ~/.local/state/berth, or /var/lib/berth-agent with --run-as submitter.",
    ),
}

_RUNNER_OPTIONS = {
    "enforce": click.option(
        "--enforce",
        is_flag=True,
        help="Hold each pod to the memory, CPUs and GPUs that it requested, with a cgroup.",
    ),
    "cgroup": click.option(
        "--cgroup",
        metavar="PATH",
        help="With --enforce: make the pods' cgroups in this one, such as "
        "/system.slice/berth-jobs.service. Default: the agent's own.",
    ),
    "max_pids": click.option(
        "--max-pids",
        type=click.IntRange(8, 1 << 22),
        default=DEFAULT_MAX_PIDS,
        show_default=True,
        metavar="N",
        help="With --enforce: the most processes and threads in a pod.",
    ),
    "as_submitter": click.option(
        "--run-as",
        "as_submitter",
        type=click.Choice(["agent", "submitter"]),
        default="agent",
        show_default=True,
        callback=checked(lambda whom: whom == "submitter"),
        help="Whose account commands run under. `submitter` needs root, and lets whoever can "
        "write to the bus run commands as any user.",
    ),
    "keep_jobs": click.option(
        "--keep-jobs",
        is_flag=True,
        help="Let jobs go on when the agent stops or dies, for the next one to take over.",
    ),
    "max_output_bytes": click.option(
        "--max-output",
        "max_output_bytes",
        default=f"{DEFAULT_MAX_OUTPUT_BYTES >> 20}Mi",
        show_default=True,
        metavar="SIZE",
        callback=checked(_output_bytes),
        help="The most output that is kept of a pod: its start and its end.",
    ),
}


def _runner_settings(options: dict[str, Any]) -> RunnerSettings:
    """An option that would do nothing is refused, since an operator may count on it."""
    context = click.get_current_context()
    for option in context.command.params:
        field = str(option.name)
        if field in _RUNNER_OPTIONS and (
            context.get_parameter_source(field) is not ParameterSource.DEFAULT
        ):
            needed = "enforce" if field in ("cgroup", "max_pids") else "run"
            if not context.params[needed]:
                raise click.UsageError(f"{option.opts[0]} does nothing without --{needed}: add it.")
    return RunnerSettings(**{field: options.pop(field) for field in _RUNNER_OPTIONS})


def agent_options(command: Command) -> Command:
    """Add the options of a node, and pass them on as one argument, `agent_settings`."""

    @wraps(command)
    def with_settings(*args: Any, **rest: Any) -> Any:
        runner = _runner_settings(rest)
        settings = AgentSettings(**{field: rest.pop(field) for field in _OPTIONS}, runner=runner)
        return command(*args, agent_settings=settings, **rest)

    return add_options(with_settings, [*_OPTIONS.values(), *_RUNNER_OPTIONS.values()])
