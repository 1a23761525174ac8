"""The options that describe a node, for `berth agent` and `berth up`."""

import re
import socket
from collections.abc import Iterable
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from berth.agent.settings import (
    DEFAULT_CHECK_INTERVAL_SECONDS,
    DEFAULT_CHECK_TIMEOUT_SECONDS,
    DEFAULT_INTERVAL_SECONDS,
    DEFAULT_MAX_OUTPUT_BYTES,
    DEFAULT_MAX_PIDS,
    AgentSettings,
    HealthCheckSettings,
    RunnerSettings,
)
from berth.cli.options.common import Command, add_options
from berth.cli.options.values import checked, entries, name, node_name, pairs, taint_parts
from berth.model.constraints import Taint
from berth.model.limits import MAX_DEVICES_PER_NODE
from berth.model.quantity import MILLI, Resources, parse_quantity
from berth.model.resources import NVIDIA_GPU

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


def _device_groups(texts: Iterable[str]) -> dict[str, list[list[int]]]:
    groups: dict[str, list[list[int]]] = {}
    for text in texts:
        resource, equals, indexes = text.rpartition("=")
        resource = name(resource) if equals else NVIDIA_GPU
        group: set[int] = set()
        for part in indexes.split(","):
            match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part.strip(), re.ASCII)
            if not match or not int(match[1]) <= int(match[2] or match[1]) < MAX_DEVICES_PER_NODE:
                raise ValueError(
                    f"{part[:40]!r} is not a range of devices under {MAX_DEVICES_PER_NODE:,}: "
                    "write it like 0-3 or amd.com/gpu=0,2"
                )
            group.update(range(int(match[1]), int(match[2] or match[1]) + 1))
        if twice := group & {index for other in groups.get(resource, ()) for index in other}:
            raise ValueError(f"{resource} number {min(twice)} is in two groups: keep one")
        groups.setdefault(resource, []).append(sorted(group))
    return groups


def _command(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty: give a command, or leave the option out")
    return text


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
    "device_groups": click.option(
        "--device-group",
        "device_groups",
        multiple=True,
        metavar="[RESOURCE=]INDEXES",
        callback=checked(_device_groups),
        help="Devices that are linked, such as 0-3, in place of the groups found. "
        "Default resource: nvidia.com/gpu. Repeatable.",
    ),
    "ignore_gpu_faults": click.option(
        "--ignore-gpu-faults",
        is_flag=True,
        help="Go on offering a GPU that NVML cannot reach, or finds broken.",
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

_CHECK_OPTIONS = {
    "health_check": click.option(
        "--health-check",
        metavar="COMMAND",
        callback=checked(_command),
        help="A shell command. The node gets no new work while it fails, and a GPU gets none "
        "while it prints a line `faulty: GPU`.",
    ),
    "health_check_interval": click.option(
        "--health-check-interval",
        default=DEFAULT_CHECK_INTERVAL_SECONDS,
        show_default=True,
        metavar="SECONDS",
        callback=checked(_interval),
        help="The time from the end of one health check to the next.",
    ),
    "health_check_timeout": click.option(
        "--health-check-timeout",
        default=DEFAULT_CHECK_TIMEOUT_SECONDS,
        show_default=True,
        metavar="SECONDS",
        callback=checked(_interval),
        help="A health check that takes longer is killed, and has failed.",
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


# By option, the one without which it does nothing.
_NEEDS = dict.fromkeys(_RUNNER_OPTIONS, "run") | {
    "cgroup": "enforce",
    "max_pids": "enforce",
    "health_check_interval": "health_check",
    "health_check_timeout": "health_check",
}


def _refuse_idle_options() -> None:
    """An option that would do nothing is refused, since an operator may count on it."""
    context = click.get_current_context()
    for option in context.command.params:
        field = str(option.name)
        is_given = context.get_parameter_source(field) is not ParameterSource.DEFAULT
        if is_given and field in _NEEDS and not context.params[_NEEDS[field]]:
            needed = _NEEDS[field].replace("_", "-")
            raise click.UsageError(f"{option.opts[0]} does nothing without --{needed}: add it.")


def agent_options(command: Command) -> Command:
    """Add the options of a node, and pass them on as one argument, `agent_settings`."""

    @wraps(command)
    def with_settings(*args: Any, **rest: Any) -> Any:
        _refuse_idle_options()
        check = HealthCheckSettings(*map(rest.pop, _CHECK_OPTIONS))
        settings = AgentSettings(
            **{field: rest.pop(field) for field in _OPTIONS},
            runner=RunnerSettings(**{field: rest.pop(field) for field in _RUNNER_OPTIONS}),
            health_check=check if check.command else None,
        )
        return command(*args, agent_settings=settings, **rest)

    return add_options(with_settings, [*(_OPTIONS | _CHECK_OPTIONS | _RUNNER_OPTIONS).values()])
