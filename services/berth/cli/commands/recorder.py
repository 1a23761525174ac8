"""`berth recorder`."""

import click

from berth.cli.options import bus_options
from berth.cli.service import ServiceOptions, run_services, service_options
from berth.log import Bus


@click.command()
@bus_options
@service_options
def recorder(bus: Bus, options: ServiceOptions) -> None:
    """Fold decisions into summaries for each queue and class, and publish them.

    With --http it also serves the live page, and its data as JSON under /api/. A second recorder
    stands by, and takes over when the first stops.
    """
    from berth.recorder.service import RecorderSettings, serve

    settings = RecorderSettings()
    run_services(bus, options, {"recorder": lambda context: serve(bus, settings, context)})
