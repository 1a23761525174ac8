"""`berth rounds`: what recent scheduling rounds did."""

import asyncio
from collections.abc import Iterator

import click

from berth.cli.commands.shared.pool import require_pool
from berth.cli.options.common import json_option, pool_options
from berth.cli.rendering.terminal import note, print_json, say
from berth.cli.rendering.wording import excluded_because, local_time
from berth.client.decisions.watching import pool_name
from berth.client.queries.rounds import Highlights, read_rounds
from berth.client.target import Target
from berth.model.following import RoundQuery
from berth.model.rounds import BlockedGroup, QueueRound, RoundReport, Termination, Totals
from berth.model.text import counted, first_few

_ENDINGS = {
    Termination.IDLE: "nothing waits",
    Termination.BLOCKED: "nothing that waits can start",
    Termination.RATE_LIMITED: "a rate limit holds work back",
    Termination.BUDGET_SPENT: "its budget of work was spent, and another round followed",
    Termination.PAUSED: "the pool is paused",
    Termination.NO_CONFIG: "there is no config",
}


@click.command()
@click.option(
    "--queue", "-q", metavar="NAME", help="Only rounds that touched this queue, and its part."
)
@click.option(
    "--last", type=click.IntRange(1), metavar="N", help="Show the last N reports instead."
)
@click.option(
    "-v",
    "--verbose",
    count=True,
    help="Add each queue's part. Twice: also its allocation, and why its work waits.",
)
@json_option
@pool_options
def rounds(
    queue: str | None, last: int | None, verbose: int, as_json: bool, target: Target
) -> None:
    """Show the latest round, the latest that admitted and the latest that evicted.

    Under load, one report covers about a second of rounds. With --json, the lines are round.report
    records, oldest first.
    """
    require_pool(target)
    found = asyncio.run(_find(target, RoundQuery(queue=queue, last=last)))
    if as_json:
        print_json(report for report, _ in found)
        return
    for index, (report, titles) in enumerate(found):
        if index:
            say()
        for line in _lines(report, titles, max(verbose, 1) if queue else verbose, whole=not queue):
            say(line)


async def _find(target: Target, query: RoundQuery) -> list[tuple[RoundReport, list[str]]]:
    """Each with its titles, oldest first."""
    queue, reports = query.queue, await read_rounds(target, query)
    if queue and not reports:  # Reports outlive their queue, so the name is checked only now.
        from berth.client.queries.interface import open_queries

        async with open_queries(target) as queries:
            query.queue = (await queries.queue(queue)).queue
        if query.queue != queue:
            reports = await read_rounds(target, query)
    if not reports:
        pool = await pool_name(target)
        about = f" about the queue {queue}" if queue else ""
        note(
            f"The pool {pool} at {target.address} has no recent round report{about}. "
            "The scheduler writes one when it decides something."
        )
    highlights = Highlights(query)
    return [(report, highlights.titles(report)) for report in reports][::-1]


def _lines(report: RoundReport, titles: list[str], verbose: int, *, whole: bool) -> Iterator[str]:
    title = f" ({', '.join(titles)})" if titles else ""
    took = "" if report.duration_ms is None else f", in {report.duration_ms:.1f} ms"
    yield f"Round {report.round:,} at {local_time(report.time)}{took}{title}"
    ending = _ENDINGS.get(report.termination, "a newer Berth can say what that means")
    yield f"  Ended     {report.termination}: {ending}"
    for heading, totals, names in (
        ("Admitted", report.admitted, [part.queue for part in report.queues if part.admitted]),
        ("Evicted", report.evicted, [part.queue for part in report.queues if part.evicted]),
    ):
        if totals and whole:
            where = f", in {first_few(names, 5)}" if names and not verbose else ""
            yield f"  {heading:<9} {_totals(totals)}{where}"
    if not verbose:
        if waiting := [f"{part.queue} {part.pending:,}" for part in report.queues if part.pending]:
            yield f"  Waiting   {first_few(waiting, 5)}"
        return
    tokens = "" if report.tokens is None else f", {counted(report.tokens, 'token')} left"
    yield (
        f"  Work      {report.considered:,} considered, "
        f"{report.skipped_by_shape:,} skipped as alike, "
        f"{counted(report.nodes, 'node')}, revision {report.revision}{tokens}"
    )
    for part in report.queues:
        yield from _queue_lines(part, verbose)
    if report.omitted_queues:
        yield f"  The report leaves out {counted(report.omitted_queues, 'more queue')}."


def _totals(totals: Totals) -> str:
    resources = f" ({totals.resources})" if totals.resources else ""
    return f"{counted(totals.workloads, 'workload')}, {counted(totals.pods, 'pod')}{resources}"


def _queue_lines(part: QueueRound, verbose: int) -> Iterator[str]:
    tokens = "" if part.tokens is None else f", {counted(part.tokens, 'token')} left"
    standing = f"{part.pending:,} waiting, share {part.share:.3g}, weight {part.weight:g}{tokens}"
    yield f"  Queue {part.queue}: {standing}"
    for heading, totals in (("Admitted", part.admitted), ("Evicted", part.evicted)):
        if totals:
            reasons = "".join(f", {count:,} for {why}" for why, count in totals.by_reason.items())
            yield f"    {heading:<9} {_totals(totals)}{reasons}"
            for name, resources in totals.by_priority_class.items() if verbose > 1 else ():
                yield f"      priority class {name}: {resources}"
    if verbose > 1:
        for flavor, resources in part.usage.items():
            yield f"    Holds     of flavor {flavor}: {resources}"
        for name, resources in part.allocated_by_priority_class.items():
            yield f"    Holds     in priority class {name}: {resources}"
        for group in part.blocked:
            yield from _blocked_lines(group)


def _blocked_lines(group: BlockedGroup) -> Iterator[str]:
    fit = ""
    if group.needed is not None:
        fit = f": {group.fitted or 0:,} of {counted(group.needed, 'pod')} of {group.pod_set} fit"
    yield f"    Blocked   {group.workloads:,} by {group.reason}, such as {group.example}{fit}"
    for excluded in group.excluded_nodes:
        yield f"      {counted(excluded.nodes, 'node')} {excluded_because(excluded)}"
