import asyncio

import click

from berth.cli.commands.shared.answers import print_ids
from berth.cli.commands.shared.pool import require_pool
from berth.cli.commands.shared.submitting import send
from berth.cli.options.after import after_options
from berth.cli.options.common import json_option, pool_options, tenant_option
from berth.cli.rendering.terminal import note
from berth.client.producing.producer import producer_for
from berth.client.producing.submissions import dependencies, full_id
from berth.client.target import Target
from berth.model.errors import BerthError
from berth.model.indexes import Indexes
from berth.model.text import counted


@click.command()
@click.argument("id")
@click.option("--id", "new_id", metavar="ID", help="The new id. Default: ID.retry-XXXXX.")
@after_options
@tenant_option
@json_option
@pool_options
def retry(
    target: Target,
    tenant: str | None,
    id: str,
    new_id: str | None,
    as_json: bool,
    **after: list[str] | None,
) -> None:
    """Run a finished workload again, or an array's unsuccessful tasks, and print the new id.

    The submission is read from the workloads topic, which keeps it for 14 days. Gates and
    dependencies that let it run are dropped, and others kept. Any --after options take the place
    of its dependencies. The new work is yours.
    """
    require_pool(target)

    async def run() -> None:
        async with producer_for(target) as producer:
            new_after = dependencies(after, tenant)
            request = await producer.rerun(full_id(id, tenant), tenant, new_id, new_after)
            if rejection := await send(target, producer, request, will_wait=False):
                raise BerthError(f"{request.id} was rejected: {rejection}")
        if request.indexes:
            note(f"It is an array of {counted(len(Indexes(request.indexes)), 'task')}.")
        print_ids([request.id], as_json)

    asyncio.run(run())
