"""What `berth hold` and `berth release` share."""

import click

from berth.cli.commands.shared.answers import ask_and_print
from berth.cli.options.common import Command, add_options, json_option, pool_options, tenant_option
from berth.client.producing.changes import gate_change
from berth.client.target import Target
from berth.model.events import DEFAULT_GATE


def gate_options(command: Command) -> Command:
    return add_options(
        command,
        (
            click.argument("ids", nargs=-1, required=True, metavar="ID..."),
            click.option(
                "--gate",
                default=DEFAULT_GATE,
                show_default=True,
                metavar="NAME",
                help="Work starts only once each of its gates is released.",
            ),
            click.option(
                "--operator",
                is_flag=True,
                help="Go by the config topic, or through a server as an admin. Only an operator "
                "can release an operator's gate.",
            ),
            tenant_option,
            json_option,
            pool_options,
        ),
    )


def change_gates(
    target: Target,
    tenant: str | None,
    ids: tuple[str, ...],
    gate: str,
    operator: bool,
    as_json: bool,
    held: bool,
) -> None:
    requests = [
        gate_change(id, gate, tenant, held=held, operator=operator) for id in dict.fromkeys(ids)
    ]
    ask_and_print(target, requests, as_json, gate=gate)
