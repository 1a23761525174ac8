import os
import re
from collections.abc import Callable
from functools import partial, wraps
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from berth.cli.options.common import Command, bus_options
from berth.cli.options.service import ServiceOptions, run_services, service_options
from berth.cli.options.values import checked, entries, node_name, pairs
from berth.executors.nomad.settings import NomadSettings
from berth.executors.settings import DEFAULT_PLACE_SECONDS, ExecutorSettings
from berth.log import Bus
from berth.model.errors import BerthError
from berth.model.quantity import Resources

if TYPE_CHECKING:
    from berth.executors.service import OpenBackend


@click.group()
def executor() -> None:
    """Run admitted work on another system. Stopping an executor disturbs no job.

    Start several with one name for a standby: only one of them acts at a time.
    """


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?", text):
        raise ValueError("give 1 to 40 small letters and digits, with '-' only between them")
    return text


_queue_option: Callable[[Command], Command] = click.option(
    "--queue",
    "queues",
    multiple=True,
    metavar="NAME",
    callback=checked(lambda texts: tuple(entries(texts)) or None),
    help="Take only this queue's work. Repeatable. Default: every queue's.",
)


def _place_timeout_option(help: str) -> Callable[[Command], Command]:
    return click.option(
        "--place-timeout",
        type=click.IntRange(1, 10**9),
        default=DEFAULT_PLACE_SECONDS,
        show_default=True,
        metavar="SECONDS",
        help=help,
    )


def executor_options(kind: str, *, by_queue: bool = True) -> Callable[[Command], Command]:
    """Add the options of every executor, and pass them on as `settings`, `bus` and `options`."""

    def decorate(command: Command) -> Command:
        @click.option(
            "--name",
            default="default",
            show_default=True,
            metavar="NAME",
            callback=checked(_name),
            help="Tells this cluster's executor from another's. It finds its jobs by this.",
        )
        @click.option(
            "--node",
            metavar="NAME",
            callback=checked(node_name),
            help="In a pool that places work, stand for the cluster as a static node with the "
            "label and the taint berth/executor=NAME.",
        )
        @click.option(
            "--capacity",
            multiple=True,
            metavar="RESOURCE=AMOUNT",
            callback=checked(lambda texts: Resources.parse(pairs(texts, "memory=16Gi"))),
            help="What that node offers. Repeatable.",
        )
        @click.option(
            "--label",
            "labels",
            multiple=True,
            metavar="KEY=VALUE",
            callback=checked(lambda texts: pairs(texts, "gpu=a100")),
            help="A further label of that node. Repeatable.",
        )
        @bus_options
        @service_options
        @wraps(command)
        def with_settings(**given: Any) -> Any:
            names = ExecutorSettings._fields[1:]
            settings = ExecutorSettings(kind, *(given.pop(name, None) for name in names))
            if settings.node and not settings.capacity:
                raise click.UsageError("--node needs --capacity, such as cpu=64,memory=256Gi")
            if not settings.node and (settings.capacity or settings.labels):
                raise click.UsageError("--capacity and --label describe a node: add --node NAME")
            return command(settings=settings, **given)

        return _queue_option(with_settings) if by_queue else with_settings

    return decorate


def run_executor(
    bus: Bus, settings: ExecutorSettings, options: ServiceOptions, open_backend: "OpenBackend"
) -> None:
    from berth.executors.service import serve

    run_services(
        bus, options, {"executor": lambda context: serve(bus, settings, open_backend, context)}
    )


@executor.command()
@click.option(
    "--driver",
    type=click.Choice(["exec", "raw_exec"]),
    default="exec",
    show_default=True,
    help="The task driver for a workload's command.",
)
@click.option(
    "--mhz-per-cpu",
    type=click.IntRange(1, 100_000),
    metavar="MHZ",
    help="What one CPU is in Nomad's unit. Default: a core of the slowest client.",
)
@_place_timeout_option("Requeue a workload if Nomad has not found room for all its pods by then.")
@executor_options("nomad")
def nomad(
    driver: str,
    mhz_per_cpu: int | None,
    place_timeout: int,
    settings: ExecutorSettings,
    bus: Bus,
    options: ServiceOptions,
) -> None:
    """Run each admitted command, or the job in `payload.nomad`, as a Nomad batch job.

    It finds Nomad as the `nomad` command does: by NOMAD_ADDR, NOMAD_TOKEN, NOMAD_NAMESPACE,
    NOMAD_REGION, NOMAD_CACERT and the other variables for TLS.
    """
    from berth.executors.nomad.backend import open_nomad
    from berth.executors.nomad.endpoint import Endpoint

    own = NomadSettings(driver, mhz_per_cpu, place_timeout)
    run_executor(bus, settings, options, partial(open_nomad, Endpoint.of(os.environ), own))


def _namespace(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", text):
        raise ValueError("give the name of one namespace, such as team-a")
    return text


@executor.command()
@click.option(
    "--kubeconfig",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Default: KUBECONFIG, or else a pod's service account, or else ~/.kube/config.",
)
@click.option("--context", metavar="NAME", help="Of the kubeconfig. Default: its current one.")
@click.option(
    "--namespace",
    metavar="NAME",
    callback=checked(_namespace),
    help="Take only this namespace's Jobs. Default: every namespace's.",
)
@click.option(
    "--requests-per-second",
    type=click.IntRange(1, 1_000_000),
    default=100,
    show_default=True,
    metavar="N",
    help="The most that it asks of the API server. Resuming a Job takes one or two.",
)
@click.option(
    "--mirror-nodes",
    is_flag=True,
    help="In a pool that places work, register the cluster's nodes, and send each pod to the one "
    "that Berth chose. Topology needs this.",
)
@_place_timeout_option(
    "Requeue a Job if a pod has waited this long for the node that Berth chose for it."
)
@executor_options("kubernetes", by_queue=False)
def kubernetes(bus: Bus, settings: ExecutorSettings, options: ServiceOptions, **given: Any) -> None:
    """Queue the Jobs that have Kueue's queue-name label, and resume and suspend them.

    It needs the rights in deploy/kubernetes/rbac.yaml.
    """
    if settings.node and given["mirror_nodes"]:
        raise click.UsageError("--mirror-nodes takes the place of --node: give one of them")
    if not (find_spec("kubernetes_asyncio") and find_spec("aiolimiter")):
        raise BerthError("the Kubernetes client is missing: install berth-scheduler[kubernetes]")
    from berth.executors.kubernetes.backend import KubernetesSettings, opener

    run_executor(bus, settings, options, opener(KubernetesSettings(**given)))
