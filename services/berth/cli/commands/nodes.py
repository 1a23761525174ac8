"""`berth nodes`: the nodes and what they hold."""

from typing import get_args

import click

from berth.cli.commands.shared.pool import Pool, look_at
from berth.cli.options.common import json_option, pool_options
from berth.cli.rendering.terminal import note, print_json, print_table
from berth.cli.rendering.wording import local_time, used_of
from berth.client.queries.interface import all_nodes
from berth.client.target import Target
from berth.model.listings import Outline
from berth.model.status import NodeState, NodeStatus
from berth.model.text import first_few, natural_order

_HEADER = ("node", "state", ">workloads", "allocated/capacity", "version")


@click.command()
@click.argument("names", nargs=-1, metavar="[NODE]...")
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice(get_args(NodeState), case_sensitive=False),
    help="Only in this state.",
)
@click.option(
    "--label", "labels", multiple=True, metavar="KEY[=VALUE]", help="Only with this label."
)
@click.option("-v", "--verbose", is_flag=True, help="Add the labels and taints.")
@json_option
@pool_options
def nodes(
    names: tuple[str, ...],
    states: tuple[str, ...],
    labels: tuple[str, ...],
    verbose: bool,
    as_json: bool,
    target: Target,
) -> None:
    """List the nodes and what they hold. Naming a node implies -v."""

    async def read(pool: Pool) -> tuple[Outline, dict[str, NodeStatus]]:
        named = {name: await pool.queries.node(name) for name in names}
        return pool.outline, named or await all_nodes(pool.queries)

    outline, known = look_at(target, read)
    found = [
        status
        for status in (known[name] for name in names or sorted(known, key=natural_order))
        if (not states or status.state in states) and all(_has(status, label) for label in labels)
    ]
    if not known:
        note(
            f"No node has reported to the pool {outline.pool} at {target.address}. "
            "Run `berth agent` on each, and `berth scheduler` for the pool."
        )
    elif not found:
        note("No node matches.")
    elif as_json:
        print_json(found)
    else:
        header = (*_HEADER, "labels", "taints") if verbose or names else _HEADER
        print_table(header, [_row(status)[: len(header)] for status in found])
    if not names and (absent := outline.absent_cordons):
        note(
            f"Cordoned, though no node of that name has reported: {first_few(absent, 10)}. "
            "`berth cordon NAME --undo` drops a cordon."
        )
    if outline.nodes_silent:
        note(
            "Warning: most nodes fell silent together, so their work is not evicted. Check the bus."
        )


def _has(status: NodeStatus, label: str) -> bool:
    key, equals, value = label.partition("=")
    return status.labels.get(key) == value if equals else key in status.labels


def _state(status: NodeStatus) -> str:
    detail = status.detail or ""
    if status.start_time is not None:
        detail += f" from {local_time(status.start_time)}"
    if status.end_time is not None:
        detail += f" until {local_time(status.end_time)}"
    if status.retry_time is not None:
        detail += f", to be tried again at {local_time(status.retry_time)}"
    detail = ": ".join(filter(None, (detail, status.reason)))
    return f"{status.state} ({detail})" if detail else status.state


def _row(status: NodeStatus) -> tuple[object, ...]:
    return (
        status.node,
        _state(status),
        len(status.workloads),
        used_of(status.allocated, status.capacity) or None,
        status.version,
        ",".join(f"{key}={value}" for key, value in sorted(status.labels.items())) or None,
        ",".join(map(str, status.taints)) or None,
    )
