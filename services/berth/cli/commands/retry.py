import asyncio

import click

from berth.cli.after_options import after_options
from berth.cli.answers import print_ids
from berth.cli.options import bus_options, json_option, tenant_option
from berth.cli.submitting import send
from berth.cli.terminal import note
from berth.client.producer import Producer
from berth.client.retries import rerun
from berth.log import Bus
from berth.model.errors import BerthError
from berth.model.indexes import Indexes
from berth.model.text import counted


@click.command()
@click.argument("id")
@click.option("--id", "new_id", metavar="ID", help="The new id. Default: ID.retry-XXXXX.")
@after_options
@tenant_option
@json_option
@bus_options
def retry(
    bus: Bus,
    tenant: str | None,
    id: str,
    new_id: str | None,
    as_json: bool,
    **after: list[str] | None,
) -> None:
    """Run a finished workload again, or an array's unsuccessful tasks, and print the new id.

    The submission is read from the workloads topic, which keeps it for 14 days. Gates and
    dependencies that let it run are dropped, and others kept. Any --after options take the place
    of its dependencies.
    """

    async def run() -> None:
        async with bus.open() as log, Producer(log) as producer:
            request = await rerun(log, producer.tracker, tenant, id, new_id, after)
            if rejection := await send(bus, producer, request, will_wait=False):
                raise BerthError(f"{request.id} was rejected: {rejection}")
        if request.indexes:
            note(f"It is an array of {counted(len(Indexes(request.indexes)), 'task')}.")
        print_ids([request.id], as_json)

    asyncio.run(run())
