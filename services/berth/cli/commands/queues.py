"""`berth queues`: each queue's usage, quota and backlog."""

from collections import Counter

import click

from berth.cli.options import bus_options, json_option
from berth.cli.pool import note_nothing, read_pool, resolve_queue, suggest
from berth.cli.terminal import note, print_json, print_table, say
from berth.cli.wording import rounded_amount, used_of
from berth.log import Bus
from berth.model.config import Config
from berth.model.quantity import NO_RESOURCES, ByFlavor
from berth.model.status import QueueStatus
from berth.model.text import first_few
from berth.model.timetext import format_duration
from berth.runtime.clock import wall_clock

_HEADER = (
    "queue",
    "cohort",
    "state",
    ">admitted",
    ">pending",
    ">oldest",
    "used/quota",
    "waits for",
)
_SLOT_HEADER = ("queue", "flavor", "resource", ">quota", ">used", ">borrowed", ">held", ">wanted")


@click.command()
@click.argument("names", nargs=-1, metavar="[QUEUE]...")
@click.option("--cohort", metavar="NAME", help="Only the queues directly in this cohort.")
@click.option("-v", "--verbose", is_flag=True, help="Add a row for each flavor and resource.")
@json_option
@bus_options
def queues(
    names: tuple[str, ...], cohort: str | None, verbose: bool, as_json: bool, bus: Bus
) -> None:
    """Show each queue's usage, quota and backlog.

    Naming a queue implies -v. With --json, the lines are queue.status records.
    """
    engine = read_pool(bus)
    chosen = [resolve_queue(bus, engine, name) for name in names] or sorted(
        engine.view.queue_names()
    )
    statuses = [
        status
        for name in chosen
        if (status := engine.view.queue(name)) and cohort in (None, status.cohort)
    ]
    if not statuses:
        queues = engine.config.queues.values() if engine.config else ()
        others = {queue.cohort for queue in queues if queue.cohort and queue.cohort != cohort}
        where = f" in {cohort}.{suggest(cohort, others)}" if cohort else "."
        note_nothing(bus, engine, f"There are no queues{where}")
    elif as_json:
        print_json(statuses)
    else:
        config = engine.config or Config()
        print_table(_HEADER, [_row(status, config) for status in statuses])
        if verbose or names:
            say()
            print_table(_SLOT_HEADER, [row for status in statuses for row in _slot_rows(status)])
        if config.settings.paused:
            note("The pool is paused: nothing is admitted until settings.paused is false.")


def _row(status: QueueStatus, config: Config) -> tuple[object, ...]:
    queue = config.queues.get(status.queue)
    state = "removed" if queue is None else "active" if status.active else queue.stop_policy
    oldest = status.oldest_pending_time
    reasons = Counter(status.blocked).most_common()
    return (
        status.queue,
        status.cohort,
        "paused" if state == "None" else state,
        status.admitted,
        status.pending,
        None if oldest is None else format_duration(wall_clock() - oldest),
        used_of(_over_flavors(status.usage), _over_flavors(status.nominal)) or None,
        first_few((f"{reason} {count:,}" for reason, count in reasons if count), 2) or None,
    )


def _over_flavors(amounts: ByFlavor) -> Counter[str]:
    total: Counter[str] = Counter()
    for resources in amounts.values():
        total.update(resources)
    return total


def _slot_rows(status: QueueStatus) -> list[tuple[object, ...]]:
    columns = (status.nominal, status.usage, status.reserved, status.unmet_demand)
    slots = {(flavor, name): None for part in columns for flavor in part for name in part[flavor]}
    rows: list[tuple[object, ...]] = []
    for flavor, name in slots:
        quota, used, held, wanted = (
            part.get(flavor, NO_RESOURCES).get(name, 0) for part in columns
        )
        amounts = (quota, used, max(0, used - quota), held, wanted)
        rows.append((status.queue, flavor, name, *(rounded_amount(name, n) for n in amounts)))
    return rows
