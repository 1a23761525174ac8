from typing import Any

import click

from berth.cli.commands.shared.gates import change_gates, gate_options


@click.command()
@gate_options
def release(**options: Any) -> None:
    """Lift a gate of workloads or arrays, and print each id.

    On the bus, a release that comes before its submission still counts.
    """
    change_gates(held=False, **options)
