"""`berth workloads`: what waits, what runs and what has finished."""

from contextlib import aclosing
from typing import Any

import click
from msgspec.structs import replace

from berth.cli.commands.shared.pool import Pool, look_at
from berth.cli.options.common import json_option, pool_options
from berth.cli.options.values import checked
from berth.cli.rendering.terminal import Table, note, print_json, say
from berth.cli.rendering.wording import local_time, pods_on_nodes
from berth.client.queries.interface import workload_pages
from berth.client.target import Server, Target
from berth.model.api import Caller
from berth.model.errors import BerthError
from berth.model.limits import LATEST_TIME
from berth.model.listings import END_STATES, LIVE_STATES, MAX_ROWS, WorkloadQuery
from berth.model.status import WaitReason, WorkloadStatus
from berth.model.timetext import format_duration
from berth.runtime.clock import wall_clock
from berth.summary.times import parse_time

_RANGES_SHOWN = 4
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
_FINISHED_HEADER = ("id", "queue", "outcome", "ended", ">attempts", ">exit", "nodes", "reason")
# Whoever gives one of these looks for certain work, wherever that stands by now.
_FINDERS = ("prefix", "name", "search", "since", "until")

_read_time = checked(lambda text: min(parse_time(text, wall_clock()), LATEST_TIME))


@click.command()
@click.option("--queue", "-q", multiple=True, metavar="NAME", help="Only in this queue.")
@click.option(
    "--state",
    multiple=True,
    type=click.Choice([*reversed(LIVE_STATES), *END_STATES], case_sensitive=False),
    metavar="STATE",
    help="Only in this state: waiting, admitted (it has not reported its start), running, "
    "evicting, succeeded, failed, cancelled, evicted, rejected, or finished for the last five.",
)
@click.option(
    "--reason",
    type=click.Choice([reason.value for reason in WaitReason], case_sensitive=False),
    metavar="REASON",
    help="Only those that wait for this reason, such as InsufficientQuota.",
)
@click.option("--user", metavar="NAME", help="Only this user's.")
@click.option("--mine", is_flag=True, help="Only your own.")
@click.option("--class", "class_", metavar="NAME", help="Only of this class.")
@click.option("--node", metavar="NAME", help="Only those with a pod on this node.")
@click.option("--array", metavar="ID", help="Only this array's tasks.")
@click.option("--id", "--prefix", "prefix", metavar="TEXT", help="Only those whose id starts so.")
@click.option("--name", metavar="NAME", help="Only those of this name.")
@click.option("--search", metavar="TEXT", help="Only with this in the id, name, user or queue.")
@click.option(
    "--since",
    metavar="TIME",
    callback=_read_time,
    help="Not those that had finished before this time, such as 2026-03-01 or 7d.",
)
@click.option("--until", metavar="TIME", callback=_read_time, help="Only those submitted before.")
@click.option("--tasks", is_flag=True, help="Give each task of an array a row of its own.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="At most this many rows.")
@json_option
@pool_options
def workloads(
    mine: bool, tasks: bool, limit: int | None, as_json: bool, target: Target, **filters: Any
) -> None:
    """List the workloads that hold resources, then those that wait, by queue and place in line.

    Finished work follows, the latest first, if --state asks for it. Without --state, it is
    included if you give --id, --name, --search, --since or --until.

    An array's tasks that stand alike share a row, which adds up their pods and requests. --json
    has a line for each task.

    \b
      berth workloads --state failed --mine
      berth workloads --search resnet --since 7d
    """
    if mine and filters["user"] is not None:
        raise click.UsageError("Give --mine or --user, not both.")
    given = {name: value for name, value in filters.items() if value not in (None, ())}
    if "state" not in given and given.keys() & _FINDERS:
        given["state"] = (*LIVE_STATES, "finished")
    query = WorkloadQuery(**given, fold=not (tasks or as_json))

    async def show(pool: Pool) -> None:
        asked = replace(query, user=await _own_name(target)) if mine else query
        if not await _list(pool, asked, limit, as_json):
            pool.note_nothing("No workload matches." if given or mine else "Nothing waits or runs.")

    look_at(target, show)


async def _own_name(target: Target) -> str:
    if isinstance(target, Server):
        from berth.client.http import Connection

        async with Connection(target) as connection:
            return (await connection.call("GET", "/me", Caller)).user
    from berth.client.producing.submissions import own_name

    if (name := own_name()) is None:
        raise BerthError("Your account has no name: give --user.")
    return name


async def _list(pool: Pool, query: WorkloadQuery, limit: int | None, as_json: bool) -> int:
    """Returns how many rows it printed. It holds one page at a time."""
    shown, seen, total, now = 0, 0, None, wall_clock()
    # Counting the history could take minutes.
    counts_all = set(query.state).isdisjoint(END_STATES)
    pages = workload_pages(pool.queries, replace(query, limit=MAX_ROWS))
    with Table(_HEADER) as live, Table(_FINISHED_HEADER) as finished:
        async with aclosing(pages):
            async for page in pages:
                rows = page.items[: limit and limit - shown]
                if as_json:
                    print_json(rows)
                else:
                    live.add(_live_row(row, now) for row in rows if row.state != "finished")
                    finished.add(_finished_row(row) for row in rows if row.state == "finished")
                shown, seen = shown + len(rows), seen + len(page.items)
                total = (total or page.total) if page.next else seen
                if seen > shown and (total or not counts_all):
                    break
        if live.rows:
            live.print()
        if live.rows and finished.rows:
            say()
        if finished.rows:
            finished.print()
    if seen > shown:
        note(f"These are the first {shown:,}" + (f" of {total:,}." if total else "."))
    return shown


def _name(row: WorkloadStatus) -> str:
    """One word, such as `sweep-[0-7,9]`."""
    if row.indexes is None:
        return row.id
    ranges = row.indexes.split(",")
    if len(ranges) > _RANGES_SHOWN:
        ranges[_RANGES_SHOWN - 1 : -1] = ["..."]
    return f"{row.array}-[{','.join(ranges)}]"


def _live_row(row: WorkloadStatus, now: int) -> tuple[object, ...]:
    return (
        _name(row),
        row.queue,
        row.state,
        format_duration(now - row.since),
        row.priority,
        row.position,
        row.pods,
        str(row.requests) or None,
        row.reason or pods_on_nodes(row.nodes) or None,
    )


def _finished_row(row: WorkloadStatus) -> tuple[object, ...]:
    return (
        _name(row),
        row.queue,
        (row.outcome or row.state).lower(),
        local_time(row.since),
        row.attempt,
        row.exit_code,
        pods_on_nodes(row.nodes) or None,
        ": ".join(filter(None, (row.end_reason, row.message))) or None,
    )
