"""`berth shares`: who has used what lately, what is left of the budgets, and who is next."""

from collections.abc import Iterator, Sequence

import click

from berth.cli.commands.shared.pool import Pool, look_at
from berth.cli.options.common import json_option, pool_options
from berth.cli.options.values import checked, name
from berth.cli.rendering.terminal import note, print_json, print_table, say
from berth.cli.rendering.wording import NO_USER, local_time, used_of
from berth.client.target import Target
from berth.model.hours import hours_in_words, hours_unit, rounded_hours
from berth.model.listings import USERS_LISTED, SharesQuery
from berth.model.shares import MAX_LISTED_USERS, BudgetStatus, QueueShare, Shares
from berth.model.timetext import format_duration

Row = tuple[object, ...]

_NO_MEMORY = (
    "No use is remembered. `lineOrder: LeastUsage` turns that on among a queue's users, "
    "and `settings.usage` with `settings.fairSharing` among queues."
)


@click.command()
@click.argument("queue", required=False, callback=checked(name))
@click.option(
    "--user", metavar="NAME", callback=checked(name), help="Of the users, list only this one."
)
@click.option(
    "--limit",
    type=click.IntRange(0, MAX_LISTED_USERS),
    default=USERS_LISTED,
    show_default=True,
    metavar="N",
    help="The most users to list for each queue.",
)
@json_option
@pool_options
def shares(queue: str | None, user: str | None, limit: int, as_json: bool, target: Target) -> None:
    """Show each queue's and user's recent use, the budgets, and who is next.

    Use is in hours of a core, a device or a GiB, and halves in each half-life. A budget does not
    fade: what is left of it is what is neither spent, nor committed to running work by its limits.

    With --json, it is one object, and memory is in byte hours.
    """

    async def show(pool: Pool) -> None:
        found = await pool.queries.shares(SharesQuery(queue=queue, user=user, users=limit))
        if as_json:
            print_json([found])
        elif found.queues:
            _print_tables(found)
            for remark in _remarks(found, user):
                note(remark)
        else:
            pool.note_nothing("There are no queues.")

    look_at(target, show)


def _print_tables(found: Shares) -> None:
    header = ("queue", "order", ">weight", "recent use", "of that borrowed", "holds", "next")
    print_table(header, map(_queue_row, found.queues))
    _print_below(
        ("queue", "user", ">weight", "recent use", "holds", ">running", ">waiting"),
        [row for queue in found.queues for row in _user_rows(queue)],
    )
    _print_below(
        ("budget of", "user", "in", ">granted", ">spent", ">committed", ">left", "renews"),
        _budget_rows(found.queues),
    )


def _print_below(header: Sequence[str], rows: list[Row]) -> None:
    if rows:
        say()
        print_table(header, rows)


def _queue_row(queue: QueueShare) -> Row:
    whose = f" of {queue.next_user}" if queue.next_user else ""
    return (
        queue.queue,
        queue.line_order,
        f"{queue.weight:g}",
        hours_in_words(queue.used_hours) or None,
        hours_in_words(queue.borrowed_hours) or None,
        used_of(queue.held, {}) or None,
        queue.next and f"{queue.next}{whose}",
    )


def _user_rows(queue: QueueShare) -> Iterator[Row]:
    for each in queue.users:
        yield (
            queue.queue,
            each.user or NO_USER,
            f"{each.weight:g}",
            hours_in_words(each.used_hours) or None,
            used_of(each.held, {}) or None,
            each.running,
            each.waiting,
        )


def _budget_rows(queues: list[QueueShare]) -> list[Row]:
    """A cohort's budgets come with each of its queues, and are shown once."""
    whole = [_budget_row(budget, None) for queue in queues for budget in queue.budgets]
    of_users = [
        _budget_row(budget, each.user or NO_USER)
        for queue in queues
        for each in queue.users
        for budget in each.budgets
    ]
    return list(dict.fromkeys(whole + of_users))


def _budget_row(budget: BudgetStatus, user: str | None) -> Row:
    left = max(0, budget.hours - budget.spent - budget.committed)
    amounts = budget.hours, budget.spent, budget.committed, left
    return (
        f"{budget.kind} {budget.name}",
        user,
        hours_unit(budget.resource),
        *(rounded_hours(budget.resource, hours) for hours in amounts),
        "never" if budget.renewal_time is None else local_time(budget.renewal_time),
    )


def _remarks(found: Shares, user: str | None) -> Iterator[str]:
    if found.half_life_seconds is None:
        yield _NO_MEMORY
        return
    yield f"Recent use halves every {format_duration(found.half_life_seconds * 1000)}."
    listed = sum(len(queue.users) for queue in found.queues)
    if user is not None:
        if not listed:
            yield f"No use by {user} is remembered here."
    elif 0 < listed < (count := sum(queue.user_count for queue in found.queues)):
        yield (
            f"These are the {listed:,} of {count:,} users who have used most. "
            "For others, name a queue and raise --limit, or give --user."
        )
