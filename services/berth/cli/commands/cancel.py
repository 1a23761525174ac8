import click

from berth.cli.answers import ask_and_print, print_ids
from berth.cli.options import bus_options, json_option, tenant_option
from berth.cli.terminal import note
from berth.client.submissions import cancellation, full_id
from berth.log import Bus


@click.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--queue", "-q", metavar="NAME", help="All that wait or run in this queue.")
@click.option("--class", "class_", metavar="NAME", help="All of this class.")
@click.option("--user", metavar="NAME", help="All that this user submitted.")
@click.option("--prefix", metavar="TEXT", help="All whose id starts so.")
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
    """Withdraw workloads or arrays, evicting what runs, and print each id.

    Name them by id, or choose them with options, all of which must match. If the scheduler refuses
    any, such as another tenant's, the exit status is 1.
    """
    wanted = {name: value for name, value in fields.items() if value is not None}
    if bool(ids) == bool(wanted or prefix):
        raise click.UsageError("Give either ids, or some of --queue, --class, --user and --prefix.")
    chosen = ids or _choose(bus, tenant, prefix, wanted)
    requests = [cancellation(id, tenant) for id in dict.fromkeys(chosen)]
    if not requests:
        note("No workload that waits or runs matches.")
    elif not dry_run:
        ask_and_print(bus, requests, as_json)
    else:
        from berth.cli.lookup import warn_unless_live

        if ids:
            warn_unless_live(bus, [request.id for request in requests])
        print_ids([request.id for request in requests], as_json)


def _choose(bus: Bus, tenant: str | None, prefix: str | None, wanted: dict[str, str]) -> list[str]:
    from berth.cli.pool import read_pool, resolve_queue

    engine = read_pool(bus)
    if "queue" in wanted:
        wanted = wanted | {"queue": resolve_queue(bus, engine, wanted["queue"])}
    start = full_id(prefix, tenant) if prefix else f"{tenant}/" if tenant else ""
    matches = [
        workload
        for workload in engine.view.workloads()
        if workload.id.startswith(start)
        and all(getattr(workload, name) == value for name, value in wanted.items())
    ]
    # Those that wait go first, or they would be admitted into the room that the others free.
    return [workload.id for workload in sorted(matches, key=lambda w: w.state != "waiting")]
