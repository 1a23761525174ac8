import asyncio

import click

from berth.cli.lookup import warn_unless_live
from berth.cli.options import bus_options, json_option, tenant_option
from berth.cli.pool import load_pool, resolve_queue
from berth.cli.terminal import note, print_json, say
from berth.client.submissions import cancellation, full_id, send
from berth.log import Bus
from berth.log.base import Log


@click.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--queue", "-q", metavar="NAME", help="All that wait or run in this queue.")
@click.option("--class", "class_", metavar="NAME", help="All of this class.")
@click.option("--user", metavar="NAME", help="All that this user submitted.")
@click.option("--prefix", metavar="TEXT", help="All whose id starts so, such as an array's.")
@click.option("--dry-run", is_flag=True, help="Only print what would be cancelled.")
@tenant_option
@json_option
@bus_options
def cancel(
    bus: Bus,
    tenant: str | None,
    ids: tuple[str, ...],
    prefix: str | None,
    dry_run: bool,
    as_json: bool,
    **fields: str | None,
) -> None:
    """Withdraw workloads, evicting those that run, and print each id.

    Name them by id, or choose them with options, all of which must match.
    """
    wanted = {name: value for name, value in fields.items() if value is not None}
    if bool(ids) == bool(wanted or prefix):
        raise click.UsageError("Give either ids, or some of --queue, --class, --user and --prefix.")

    async def run() -> list[str]:
        async with bus.open() as log:
            chosen = ids or await _choose(bus, log, tenant, prefix, wanted)
            events = [cancellation(id, tenant) for id in dict.fromkeys(chosen)]
            if ids:
                await warn_unless_live(bus, log, [event.id for event in events])
            if not dry_run:
                await send(log, tenant, events)
        return [event.id for event in events]

    cancelled = asyncio.run(run())
    if as_json:
        print_json({"id": id} for id in cancelled)
    else:
        for id in cancelled:
            say(id)
    if not cancelled:
        note("No workload that waits or runs matches.")


async def _choose(
    bus: Bus, log: Log, tenant: str | None, prefix: str | None, wanted: dict[str, str]
) -> list[str]:
    engine = await load_pool(log)
    queues = engine.config.queues if engine.config else {}
    if "queue" in wanted:
        wanted = wanted | {"queue": resolve_queue(bus, engine, wanted["queue"])}
    start = full_id(prefix, tenant) if prefix else f"{tenant}/" if tenant else ""
    matches = [
        workload
        for workload in engine.view.workloads()
        if workload.id.startswith(start)
        and all(getattr(workload, name) == value for name, value in wanted.items())
    ]
    # The scheduler would ignore these cancels in silence.
    closed = {name for name, queue in queues.items() if queue.tenant not in (None, tenant)}
    own = [workload for workload in matches if workload.queue not in closed]
    if len(own) < len(matches):
        note(f"Left out {len(matches) - len(own):,} of a tenant's queue: cancel with --tenant.")
    # Those that wait go first, or they would be admitted into the room that the others free.
    return [workload.id for workload in sorted(own, key=lambda w: w.state != "waiting")]
