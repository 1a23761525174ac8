"""`berth report`."""

import asyncio
from contextlib import aclosing, suppress
from pathlib import Path

import click

from berth.cli.options import bus_options, json_option, out_option
from berth.cli.terminal import note, print_json, progress, say
from berth.cli.values import checked
from berth.log import Bus
from berth.model import topics
from berth.model.errors import BerthError
from berth.model.summaries import Summary
from berth.runtime.clock import wall_clock
from berth.summary.times import parse_time

_ASSUMED_CONFIG = (
    "The oldest decisions have expired. Until the first config among the rest, "
    "quotas are those of today's config."
)
_read_time = checked(lambda text: parse_time(text, wall_clock()))


@click.command()
@out_option("Write summary.yaml, summary.json, queues.csv, workloads.csv and report.html here.")
@click.option(
    "--since", metavar="TIME", callback=_read_time, help="Default: the oldest decision kept."
)
@click.option("--until", metavar="TIME", callback=_read_time, help="Default: the last decision.")
@json_option
@bus_options
def report(bus: Bus, out: Path | None, since: int | None, until: int | None, as_json: bool) -> None:
    """Fold the pool's decisions into usage and waiting figures. It needs no recorder.

    A TIME is a date such as 2026-03-01 or 2026-03-01T09:30+01:00 (UTC unless it says otherwise),
    epoch milliseconds, a time ago such as 90m or 7d, or `now`.

    \b
      berth report --out march --since 2026-03 --until 2026-04
    """
    from berth.cli.summary_tables import print_summary

    if since is not None and since >= (wall_clock() if until is None else min(until, wall_clock())):
        raise click.UsageError("--since must be in the past, and earlier than --until.")
    if until is not None and until > wall_clock():
        until = None  # Nobody knows yet how long the running work will run.
    summary = asyncio.run(_fold(bus, out, since, until))
    if as_json:
        print_json([summary.pool, *summary.queues.values(), *summary.classes.values()])
        return
    print_summary(summary)
    if out is not None:
        say()
        say(f"The charts are in {out / 'report.html'}, and all the figures beside it.")


async def _fold(bus: Bus, out: Path | None, since: int | None, until: int | None) -> Summary:
    from berth.client.decisions import decisions_span, latest_decision
    from berth.recorder.history import config_after_expiry, countable_decision
    from berth.summary.report import Report
    from berth.wire.events import InvalidEvent

    async with bus.open() as log:
        start, end = await decisions_span(log)
        if start == end:
            raise BerthError(
                f"the pool {bus.pool} has no decisions to report on. "
                "Check --bus and --pool, or start a scheduler and submit some work."
            )
        assumed = await config_after_expiry(log)
        notes = [_ASSUMED_CONFIG] if assumed else []
        title = f"Pool {bus.pool}"
        latest = await latest_decision(log)
        writer = Report(
            out,
            title=title,
            notes=notes,
            since=since,
            until=until,
            assumed=assumed,
            clock_offset=latest.clock_offset if latest else 0,
        )
        with progress("Reading decisions", end - start) as advance:
            async with aclosing(log.read(topics.DECISIONS)) as batches:
                async for records in batches:
                    decisions = []
                    for record in records:
                        # If it was a decision, the gap in `seq` counts it as missed.
                        with suppress(InvalidEvent):
                            decisions.append(countable_decision(record))
                    writer.add(decisions)
                    advance(records[-1].offset - start)
                    if writer.is_past_end:
                        break
    for text in notes:
        note(text)
    return writer.finish(wall_clock()).summary
