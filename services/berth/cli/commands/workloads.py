"""`berth workloads`: what waits and what runs."""

from collections import Counter

import click

from berth.cli.options import bus_options, json_option
from berth.cli.pool import check_nodes, note_nothing, read_pool, resolve_queue
from berth.cli.terminal import note, print_json, print_table
from berth.cli.wording import pods_on_nodes
from berth.log import Bus
from berth.model.indexes import write_ranges
from berth.model.quantity import Resources
from berth.model.status import WaitReason, WorkloadStatus
from berth.model.text import natural_order
from berth.model.timetext import format_duration
from berth.runtime.clock import wall_clock

_RANGES_SHOWN = 4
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
@click.option("--array", metavar="ID", help="Only this array's tasks.")
@click.option("--tasks", is_flag=True, help="Give each task of an array a row of its own.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="At most this many rows.")
@json_option
@bus_options
def workloads(
    queues: tuple[str, ...],
    states: tuple[str, ...],
    reason: str | None,
    user: str | None,
    class_: str | None,
    node: str | None,
    array: str | None,
    tasks: bool,
    limit: int | None,
    as_json: bool,
    bus: Bus,
) -> None:
    """List the workloads that hold resources, then those that wait, by queue and place in line.

    An array's tasks that stand alike share a row, which adds up their pods and requests. --json
    has a line for each task. Finished work is in `berth watch --no-follow` and `berth report`.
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
        and array in (None, workload.array)
        and user in (None, workload.user)
        and class_ in (None, workload.class_)
        and (node is None or node in workload.nodes)
    ]
    found.sort(key=_order)
    rows = [[workload] for workload in found] if tasks or as_json else _fold(found)
    if not found:
        filtered = any((queues, states, reason, user, class_, node, array))
        note_nothing(bus, engine, "No workload matches." if filtered else "Nothing waits or runs.")
    elif as_json:
        print_json(found[:limit])
    else:
        now = wall_clock()
        print_table(_HEADER, [_row(alike, now) for alike in rows[:limit]])
    if limit and len(rows) > limit:
        note(f"These are the first {limit:,} of {len(rows):,}.")


def _order(workload: WorkloadStatus) -> tuple[bool, str, int, str]:
    if workload.position:
        return True, workload.queue, workload.position, ""
    return workload.state == "waiting", workload.queue, 0, natural_order(workload.id)


def _fold(workloads: list[WorkloadStatus]) -> list[list[WorkloadStatus]]:
    rows: dict[object, list[WorkloadStatus]] = {}
    for each in workloads:
        key = (each.array, each.state, each.reason, each.priority) if each.array else id(each)
        rows.setdefault(key, []).append(each)
    return list(rows.values())


def _name(alike: list[WorkloadStatus]) -> str:
    """One word, such as `sweep-[0-7,9]`."""
    if len(alike) == 1:
        return alike[0].id
    ranges = write_ranges(sorted(task.index or 0 for task in alike)).split(",")
    if len(ranges) > _RANGES_SHOWN:
        ranges[_RANGES_SHOWN - 1 : -1] = ["..."]
    return f"{alike[0].array}-[{','.join(ranges)}]"


def _row(alike: list[WorkloadStatus], now: int) -> tuple[object, ...]:
    first, requests, nodes = alike[0], Counter[str](), Counter[str]()
    for workload in alike:
        requests.update(workload.requests.amounts)
        nodes.update(workload.nodes)
    return (
        _name(alike),
        first.queue,
        first.state,
        format_duration(now - min(workload.since for workload in alike)),
        first.priority,
        first.position,
        sum(workload.pods for workload in alike),
        str(Resources(requests)) or None,
        first.reason or pods_on_nodes(nodes) or None,
    )
