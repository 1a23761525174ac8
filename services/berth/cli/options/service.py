"""The options and the entry point that the service commands share."""

import asyncio
import sys
from collections.abc import Mapping
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from berth.cli.options.common import Command
from berth.cli.options.values import checked
from berth.log import Bus
from berth.runtime.address import Endpoints, HttpAddress

if TYPE_CHECKING:
    from berth.runtime.context import Service


class ServiceOptions(NamedTuple):
    http: HttpAddress | None
    log_format: str
    log_level: str


def service_options(command: Command) -> Command:
    """Add `--http`, `--log-format` and `--log-level`, and pass them on as one, `options`."""

    @click.option(
        "--http",
        metavar="HOST:PORT",
        callback=checked(lambda text: HttpAddress.parse(text) if text else None),
        help="Serve /metrics, /healthz, /readyz and any API and page here. "
        "A port alone is on 127.0.0.1.",
    )
    @click.option(
        "--log-format",
        envvar="BERTH_LOG_FORMAT",
        type=click.Choice(["text", "json"]),
        default=lambda: "text" if sys.stderr.isatty() else "json",
        help="Default: text on a terminal, and otherwise JSON Lines.",
    )
    @click.option(
        "--log-level",
        envvar="BERTH_LOG_LEVEL",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="info",
        show_default=True,
    )
    @wraps(command)
    def with_options(
        *args: Any, http: HttpAddress | None, log_format: str, log_level: str, **rest: Any
    ) -> Any:
        return command(*args, options=ServiceOptions(http, log_format, log_level), **rest)

    return with_options


def run_services(
    bus: Bus,
    options: ServiceOptions,
    services: Mapping[str, "Service"],
    endpoints: Endpoints | None = None,
) -> None:
    """Run services, by name, until SIGTERM or SIGINT. `endpoints` take the place of `--http`."""
    from berth.runtime.logs import JsonFormatter, TextFormatter, configure_logging
    from berth.runtime.process import run_until_stopped

    formatter = JsonFormatter() if options.log_format == "json" else TextFormatter()
    configure_logging(formatter, options.log_level)
    asyncio.run(run_until_stopped(services, bus.pool, endpoints or Endpoints(options.http)))
