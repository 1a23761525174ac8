"""`berth report`."""

import asyncio
from pathlib import Path
from typing import cast, get_args

import click

from berth.cli.commands.shared.pool import require_pool
from berth.cli.options.common import json_option, out_option, pool_options
from berth.cli.options.values import checked, entries
from berth.cli.rendering.terminal import note, print_json, progress, say
from berth.client.target import Server, Target
from berth.log import Bus
from berth.model.history import Bill, BillQuery, Dimension
from berth.model.summaries import Summary
from berth.runtime.clock import wall_clock
from berth.summary.times import parse_time

_ASSUMED_CONFIG = (
    "The oldest decisions have expired. Until the first config among the rest, "
    "quotas are those of today's config."
)
_read_time = checked(lambda text: parse_time(text, wall_clock()))


def _dimensions(texts: tuple[str, ...]) -> tuple[Dimension, ...]:
    named, known = tuple(dict.fromkeys(entries(texts))), get_args(Dimension)
    wrong = [each for each in named if each not in known]
    if wrong or (texts and not named):
        raise ValueError(f"{''.join(wrong[:1])[:40]!r} is not one of {', '.join(known)}")
    return cast(tuple[Dimension, ...], named)


@click.command()
@out_option("Write summary.yaml, summary.json, queues.csv, workloads.csv and report.html here.")
@click.option(
    "--since", metavar="TIME", callback=_read_time, help="Default: the oldest decision kept."
)
@click.option("--until", metavar="TIME", callback=_read_time, help="Default: the last decision.")
@click.option(
    "--by",
    multiple=True,
    metavar="LIST",
    callback=checked(_dimensions),
    help="Give a bill, by any of user, queue, class and flavor.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print the bill as CSV.")
@json_option
@pool_options
def report(
    target: Target,
    out: Path | None,
    since: int | None,
    until: int | None,
    by: tuple[Dimension, ...],
    as_csv: bool,
    as_json: bool,
) -> None:
    """Fold the pool's decisions into usage and waiting figures, or a bill. It needs no recorder.

    A TIME is a date such as 2026, 2026-03-01 or 2026-03-01T09:30+01:00 (UTC unless it says
    otherwise), epoch milliseconds, a time ago such as 90m or 7d, or `now`.

    A bill has resource hours and, if the config's flavors have prices, their cost. Through a
    server it has only your own work, unless you are an admin.

    \b
      berth report --out march --since 2026-03 --until 2026-04
      berth report --by user,flavor --since 2026-03 --until 2026-04 --csv
    """
    now = wall_clock()
    if since is not None and since >= (now if until is None else min(until, now)):
        raise click.UsageError("--since must be in the past, and earlier than --until.")
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    if as_csv and not by:
        raise click.UsageError("--csv is for a bill: add --by, as in --by user,flavor.")
    if by and out:
        raise click.UsageError("A bill is printed: leave out --out, and write --csv > FILE.")
    require_pool(target)
    if by:
        query = BillQuery(by=by, since=since, until=until and min(until, now))
        _print_bill(target, query, as_csv, as_json)
    else:
        # Nobody knows yet how long the running work will run.
        _print_report(target, out, since, None if until and until > now else until, as_json)


def _print_report(
    target: Target, out: Path | None, since: int | None, until: int | None, as_json: bool
) -> None:
    from berth.cli.rendering.summary_tables import print_summary

    summary = asyncio.run(_fold(target, out, since, until))
    if as_json:
        print_json([summary.pool, *summary.queues.values(), *summary.classes.values()])
        return
    print_summary(summary)
    if out is not None:
        say()
        say(f"The charts are in {out / 'report.html'}, and all the figures beside it.")


async def _fold(target: Target, out: Path | None, since: int | None, until: int | None) -> Summary:
    from berth.cli.commands.shared.decision_sources import open_decisions
    from berth.summary.report import Report

    async with open_decisions(target) as source:
        notes = [_ASSUMED_CONFIG] if source.assumed else []
        writer = Report(
            out,
            title=f"Pool {source.pool}",
            notes=notes,
            since=since,
            until=until,
            assumed=source.assumed,
            clock_offset=source.clock_offset,
        )
        with progress("Reading decisions", source.size) as advance:
            async for decisions, done in source.batches:
                writer.add(decisions)
                advance(done)
                if writer.is_past_end:
                    break
    for text in notes:
        note(text)
    return writer.finish(wall_clock()).summary


def _print_bill(target: Target, query: BillQuery, as_csv: bool, as_json: bool) -> None:
    from berth.cli.rendering.bills import print_bill, print_bill_csv, print_bill_notes

    asking = _ask_server(target, query) if isinstance(target, Server) else _ask_bus(target, query)
    bill = asyncio.run(asking)
    if as_json:
        print_json(bill.lines)
    else:
        (print_bill_csv if as_csv else print_bill)(bill, query.by)
    print_bill_notes(bill)


async def _ask_server(server: Server, query: BillQuery) -> Bill:
    from berth.client.http import Connection

    async with Connection(server) as connection:
        return await connection.call("GET", "/bill", Bill, query)


async def _ask_bus(bus: Bus, query: BillQuery) -> Bill:
    from berth.cli.commands.shared.decision_sources import no_decisions
    from berth.client.history.index import open_history
    from berth.recorder.history import config_after_expiry

    async with open_history(bus) as history:
        if history.is_empty():
            raise no_decisions(bus.pool)
        return await history.bill(query, wall_clock(), lambda: config_after_expiry(history.log))
