"""`berth recorder`."""

import click

from berth.cli.options.common import bus_options
from berth.cli.options.service import ServiceOptions, run_services, service_options
from berth.log import Bus


@click.command()
@bus_options
@service_options
def recorder(bus: Bus, options: ServiceOptions) -> None:
    """Fold decisions into summaries for each queue and class, and publish them.

    With --http it also serves the live page and its data under /api/, to anyone and only to look
    at. A second recorder stands by, and takes over when the first stops.
    """
    from berth.recorder.service import RecorderSettings, serve
    from berth.runtime.collector import collect_less_often
    from berth.runtime.context import Context
    from berth.runtime.tasks import run_together

    async def record(context: Context) -> None:
        jobs = [serve(bus, RecorderSettings(), context)]
        if context.url:
            from berth.server.view import serve_view  # aiohttp is slow to import.

            jobs.append(serve_view(bus, context))
        await run_together(*jobs)

    collect_less_often()
    run_services(bus, options, {"recorder": record})
