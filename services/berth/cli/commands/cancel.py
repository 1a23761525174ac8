import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from berth.cli.commands.shared.answers import ask_and_print, print_ids
from berth.cli.commands.shared.pool import require_pool
from berth.cli.options.common import json_option, pool_options, tenant_option
from berth.cli.rendering.terminal import note
from berth.client.producing.changes import cancellation
from berth.client.producing.producer import producer_for
from berth.client.target import Server, Target
from berth.log.base import LogError
from berth.model.errors import BerthError, Forbidden, NotFound

if TYPE_CHECKING:
    from berth.client.queries.interface import Queries
    from berth.model.status import WorkloadStatus

_WARNINGS_SHOWN = 10
# For more ids than this, a listing is quicker.
_ASKED_SINGLY = 100
# Each page must first find its place in the line, and only a server limits their size.
_ROWS_ON_THE_BUS = 10_000


@click.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--queue", "-q", metavar="NAME", help="All that wait or run in this queue.")
@click.option("--class", "class_", metavar="NAME", help="All of this class.")
@click.option("--user", metavar="NAME", help="All that this user submitted.")
@click.option("--mine", is_flag=True, help="All that you submitted.")
@click.option("--prefix", metavar="TEXT", help="All whose id starts so.")
@click.option("--dry-run", is_flag=True, help="Only print what would be cancelled.")
@tenant_option
@json_option
@pool_options
def cancel(
    target: Target,
    tenant: str | None,
    ids: tuple[str, ...],
    mine: bool,
    dry_run: bool,
    as_json: bool,
    **fields: str | None,
) -> None:
    """Withdraw workloads or arrays, evicting what runs, and print each id.

    Name them by id, or choose them with options, all of which must match. Through a server the
    options choose only your own, unless you are an admin. If any is refused, such as another
    user's or tenant's, the exit status is 1.
    """
    fields["prefix"] = fields["prefix"] or None
    wanted = {name: value for name, value in fields.items() if value is not None}
    if bool(ids) == bool(wanted or mine):
        raise click.UsageError(
            "Give either ids, or some of --queue, --class, --user, --mine and --prefix."
        )
    if mine and "user" in wanted:
        raise click.UsageError("Give --mine or --user, not both.")
    if dry_run or not ids:
        require_pool(target)
    if ids:  # If one is invalid, none is sent.
        chosen = [*dict.fromkeys(cancellation(id, tenant).id for id in ids)]
    else:
        chosen = asyncio.run(_choose(target, tenant, wanted, mine))
    if dry_run:
        if ids:
            asyncio.run(_warn_unless_live(target, chosen))
        print_ids(chosen, as_json)
    elif chosen:
        ask_and_print(target, (cancellation(id, tenant) for id in chosen), as_json)


async def _choose(
    target: Target, tenant: str | None, wanted: dict[str, str], mine: bool
) -> list[str]:
    from berth.client.queries.interface import open_queries

    async with producer_for(target) as producer:
        me, is_confined = await producer.identity()
    if is_confined and wanted.get("user", me) != me:
        raise Forbidden(f"only {wanted['user']} or an admin may cancel the work of that user")
    if mine or is_confined:
        if me is None:
            raise BerthError("your account has no name: choose with --user, in place of --mine")
        wanted = wanted | {"user": me}
    waiting: list[str] = []
    holding: list[str] = []
    async with open_queries(target) as queries:
        for warning in (await queries.outline()).warnings:
            note(f"Warning: {warning}")
        async for workload in _live(target, queries, wanted, tenant):
            (waiting if workload.state == "waiting" else holding).append(workload.id)
    if not (waiting or holding):
        note(f"No workload {'of yours ' * (mine or is_confined)}that waits or runs matches.")
    # Those that wait go first, or they would be admitted into the room that the others free.
    return waiting + holding


async def _warn_unless_live(target: Target, ids: Sequence[str]) -> None:
    from berth.client.queries.interface import open_queries

    with suppress(LogError):  # A producer need not have the right to read the state.
        async with open_queries(target) as queries:
            if len(ids) > _ASKED_SINGLY:
                live = {
                    id async for it in _live(target, queries, {}, None) for id in (it.id, it.array)
                }
                ids = [id for id in ids if id not in live]
            else:
                ids = [id for id in ids if await _doubt(queries, id)]
            for id in ids[:_WARNINGS_SHOWN]:
                if doubt := await _doubt(queries, id):
                    note(f"Warning: {doubt}")
            if len(ids) > _WARNINGS_SHOWN:
                note(f"Warning: {len(ids) - _WARNINGS_SHOWN:,} more neither wait nor run.")


async def _doubt(queries: "Queries", id: str) -> str | None:
    try:
        state = getattr(await queries.explain(id), "state", "finished")
    except NotFound as error:
        return str(error)
    return f"{id} has finished already." if state == "finished" else None


async def _live(
    target: Target, queries: "Queries", wanted: dict[str, str], tenant: str | None
) -> AsyncIterator["WorkloadStatus"]:
    from berth.client.listings import query_of
    from berth.client.queries.interface import workload_pages

    query = query_of(wanted, tenant)
    if not isinstance(target, Server):
        query.limit = _ROWS_ON_THE_BUS
    async for page in workload_pages(queries, query):
        for workload in page.items:
            yield workload
