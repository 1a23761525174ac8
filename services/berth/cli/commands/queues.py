"""`berth queues`: each queue's usage, quota and backlog."""

from collections import Counter

import click

from berth.cli.commands.shared.pool import Pool, look_at
from berth.cli.options.common import json_option, pool_options
from berth.cli.rendering.terminal import note, print_json, print_table, say
from berth.cli.rendering.wording import rounded_amount, used_of
from berth.client.queries.hints import did_you_mean
from berth.client.queries.interface import all_queues
from berth.client.target import Target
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
@pool_options
def queues(
    names: tuple[str, ...], cohort: str | None, verbose: bool, as_json: bool, target: Target
) -> None:
    """Show each queue's usage, quota and backlog.

    Naming a queue implies -v. With --json, the lines are queue.status records.
    """

    async def show(pool: Pool) -> None:
        named = [await pool.queries.queue(name) for name in names]
        found = named or await all_queues(pool.queries, cohort)
        statuses = [status for status in found if cohort in (None, status.cohort)]
        if statuses and as_json:
            print_json(statuses)
            return
        config = (await pool.queries.config()).config or Config()
        if statuses:
            _print_tables(statuses, config, verbose or bool(names))
        elif cohort:
            others = {q.cohort for q in config.queues.values() if q.cohort and q.cohort != cohort}
            hint = did_you_mean(cohort, others)
            pool.note_nothing(f"There are no queues in {cohort}. {hint}".rstrip())
        else:
            pool.note_nothing("There are no queues.")

    look_at(target, show)


def _print_tables(statuses: list[QueueStatus], config: Config, with_slots: bool) -> None:
    print_table(_HEADER, [_row(status, config) for status in statuses])
    if with_slots:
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
