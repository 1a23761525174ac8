import click

from berth.cli.commands.shared.answers import ask_and_print
from berth.cli.options.common import json_option, pool_options, tenant_option
from berth.client.producing.changes import priority_change
from berth.client.target import Target


# A negative priority looks like an option.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("id")
@click.argument("priority", type=int)
@tenant_option
@json_option
@pool_options
def reprioritize(target: Target, tenant: str | None, id: str, priority: int, as_json: bool) -> None:
    """Change a workload's priority, and print its id. Higher goes first, and may preempt."""
    ask_and_print(target, [priority_change(id, priority, tenant)], as_json, priority=priority)
