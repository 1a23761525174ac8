"""`berth workloads`: what waits and what runs."""

import click

from berth.cli.options import bus_options, json_option
from berth.cli.pool import check_nodes, note_nothing, read_pool, resolve_queue
from berth.cli.terminal import note, print_json, print_table
from berth.cli.wording import pods_on_nodes
from berth.log import Bus
from berth.model.status import WaitReason, WorkloadStatus
from berth.model.text import natural_order
from berth.model.timetext import format_duration
from berth.runtime.clock import wall_clock

_STATES = ("evicting", "running", "admitted", "waiting")
_HEADER = (
    "id",
    "queue",
    "state",
    ">for",
    ">priority",
    ">line",
    ">pods",
    "requests",
    "reason/nodes",
)


@click.command()
@click.option("--queue", "-q", "queues", multiple=True, metavar="NAME", help="Only in this queue.")
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice(_STATES, case_sensitive=False),
    help="Only in this state. Admitted work has not reported its start.",
)
@click.option(
    "--reason",
    type=click.Choice([reason.value for reason in WaitReason], case_sensitive=False),
    metavar="REASON",
    help="Only those that wait for this reason, such as InsufficientQuota.",
)
@click.option("--user", metavar="NAME", help="Only this user's.")
@click.option("--class", "class_", metavar="NAME", help="Only of this class.")
@click.option("--node", metavar="NAME", help="Only those with a pod on this node.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="At most this many.")
@json_option
@bus_options
def workloads(
    queues: tuple[str, ...],
    states: tuple[str, ...],
    reason: str | None,
    user: str | None,
    class_: str | None,
    node: str | None,
    limit: int | None,
    as_json: bool,
    bus: Bus,
) -> None:
    """List the workloads that hold resources, then those that wait, by queue and place in line.

    Finished work is in `berth watch --no-follow` and `berth report`.
    """
    engine = read_pool(bus)
    names = {resolve_queue(bus, engine, name) for name in queues}
    check_nodes(bus, engine, [node] if node else [])
    found = [
        workload
        for workload in engine.view.workloads()
        if workload.state in (states or _STATES)
        and (not names or workload.queue in names)
        and reason in (None, workload.reason)
        and user in (None, workload.user)
        and class_ in (None, workload.class_)
        and (node is None or node in workload.nodes)
    ]
    found.sort(key=_order)
    if not found:
        filtered = any((queues, states, reason, user, class_, node))
        note_nothing(bus, engine, "No workload matches." if filtered else "Nothing waits or runs.")
    elif as_json:
        print_json(found[:limit])
    else:
        now = wall_clock()
        print_table(_HEADER, [_row(workload, now) for workload in found[:limit]])
    if limit and len(found) > limit:
        note(f"These are the first {limit:,} of {len(found):,}.")


def _order(workload: WorkloadStatus) -> tuple[bool, str, int, str]:
    if workload.position:
        return True, workload.queue, workload.position, ""
    return workload.state == "waiting", workload.queue, 0, natural_order(workload.id)


def _row(workload: WorkloadStatus, now: int) -> tuple[object, ...]:
    return (
        workload.id,
        workload.queue,
        workload.state,
        format_duration(now - workload.since),
        workload.priority,
        workload.position,
        workload.pods,
        str(workload.requests) or None,
        workload.reason or pods_on_nodes(workload.nodes) or None,
    )
