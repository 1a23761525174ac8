import asyncio

import click

from berth.cli.lookup import warn_unless_live
from berth.cli.options import bus_options, json_option, tenant_option
from berth.cli.terminal import print_json, say
from berth.client.submissions import priority_change, send
from berth.log import Bus


# A negative priority looks like an option.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("id")
@click.argument("priority", type=int)
@tenant_option
@json_option
@bus_options
def reprioritize(bus: Bus, tenant: str | None, id: str, priority: int, as_json: bool) -> None:
    """Change a workload's priority, and print its id. Higher goes first, and may preempt."""
    event = priority_change(id, priority, tenant)

    async def run() -> None:
        async with bus.open() as log:
            await warn_unless_live(bus, log, [event.id])
            await send(log, tenant, [event])

    asyncio.run(run())
    if as_json:
        print_json([{"id": event.id, "priority": priority}])
    else:
        say(event.id)
