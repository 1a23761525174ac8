"""The options that many commands share."""

from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from berth.client.target import Server
from berth.log import DEFAULT_POOL, Bus, default_bus

Command = Callable[..., Any]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")

tenant_option = click.option(
    "--tenant", envvar="BERTH_TENANT", metavar="NAME", help="Act as this tenant, on its own topic."
)


def out_option(help: str) -> Callable[[Command], Command]:
    folder = click.Path(file_okay=False, path_type=Path)
    return click.option("--out", type=folder, metavar="DIR", help=help)


def add_options(command: Command, options: Iterable[Callable[[Command], Command]]) -> Command:
    """The help lists them in the order given."""
    for option in reversed(list(options)):
        command = option(command)
    return command


def bus_options(command: Command) -> Command:
    """Add `--bus`, `--pool` and `--kafka-config`, and pass them on as one argument, `bus`."""

    @click.option(
        "--bus",
        envvar="BERTH_BUS",
        show_envvar=True,
        metavar="URL|FILE",
        help="kafka://HOST:PORT[,HOST:PORT], or the file of an embedded log. "
        "Default: ~/.local/state/berth/log.db.",
    )
    @click.option(
        "--pool",
        envvar="BERTH_POOL",
        show_envvar=True,
        default=DEFAULT_POOL,
        show_default=True,
        metavar="NAME",
        help="The prefix of the pool's topics.",
    )
    @click.option(
        "--kafka-config",
        envvar="BERTH_KAFKA_CONFIG",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A Kafka client properties file, for TLS and SASL.",
    )
    @wraps(command)
    def with_bus(*args: Any, bus: str | None, pool: str, kafka_config: Path, **rest: Any) -> Any:
        return command(*args, bus=Bus(bus or default_bus(), pool, kafka_config), **rest)

    return with_bus


def pool_options(command: Command) -> Command:
    """Add `--server` to `bus_options`, and pass on whichever counts as one argument, `target`."""

    @click.option(
        "--server",
        envvar="BERTH_SERVER",
        show_envvar=True,
        metavar="URL",
        help="Go through a server, and not to the bus: http://HOST:PORT, https://HOST:PORT or "
        "unix:PATH. The first two need a token in BERTH_TOKEN.",
    )
    @bus_options
    @wraps(command)
    def with_target(*args: Any, bus: Bus, server: str | None, **rest: Any) -> Any:
        source = click.get_current_context().get_parameter_source
        typed = [name for name in ("server", "bus") if source(name) is ParameterSource.COMMANDLINE]
        if server and len(typed) == 2:
            raise click.UsageError("Give --server or --bus, not both.")
        target = Server.at(server) if server and typed != ["bus"] else bus
        return command(*args, target=target, **rest)

    return with_target
