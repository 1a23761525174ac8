"""`berth server`."""

import resource
from contextlib import suppress

import click

from berth.cli.options.common import bus_options
from berth.cli.options.server import server_options
from berth.cli.options.service import ServiceOptions, run_services, service_options
from berth.log import Bus
from berth.runtime.address import LOOPBACK, Endpoints, HttpAddress
from berth.server.settings import MAX_CONNECTIONS, ServerSettings

_DEFAULT_HTTP = HttpAddress(LOOPBACK, 8470)


@click.command()
@server_options
@click.option(
    "--public-view",
    is_flag=True,
    help="Show queues, nodes and workloads with no login, but never a payload or output.",
)
@bus_options
@service_options
def server(
    server_settings: ServerSettings,
    endpoints: Endpoints,
    public_view: bool,
    bus: Bus,
    options: ServiceOptions,
) -> None:
    """Serve the HTTP API and the page, to callers who need no access to the bus.

    Without --http or --socket it listens on 127.0.0.1:8470. Any number can run side by side.

    \b
      berth server --socket /run/berth/api.sock
      berth server --http 0.0.0.0:8470 --tls-cert cert.pem --tls-key key.pem
    """
    from berth.server.service import serve

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # The listener keeps to what it gets.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 16)), hard))
    http = options.http or (None if endpoints.socket else _DEFAULT_HTTP)
    endpoints = endpoints._replace(http=http, connections=MAX_CONNECTIONS)
    settings = server_settings._replace(public_view=public_view, connections=MAX_CONNECTIONS)
    run_services(bus, options, {"server": lambda context: serve(bus, settings, context)}, endpoints)
