import click

from berth.cli.answers import ask_and_print
from berth.cli.options import bus_options, json_option, tenant_option
from berth.client.submissions import priority_change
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
    ask_and_print(bus, [priority_change(id, priority, tenant)], as_json, priority=priority)
