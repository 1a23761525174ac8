from typing import Any

import click

from berth.cli.commands.shared.gates import change_gates, gate_options


@click.command()
@gate_options
def hold(**options: Any) -> None:
    """Keep workloads or arrays from starting until they are released, and print each id.

    Held work keeps its place by arrival, and blocks nobody. What runs goes on, and only its next
    attempt waits.
    """
    change_gates(held=True, **options)
