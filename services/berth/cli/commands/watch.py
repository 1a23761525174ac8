"""`berth watch`: decisions as they are taken."""

import asyncio
import sys
from contextlib import aclosing, suppress

import click

from berth.cli.commands.shared.pool import require_pool
from berth.cli.options.common import json_option, pool_options
from berth.cli.rendering.terminal import note, say
from berth.cli.rendering.wording import local_time, pods_on_nodes
from berth.client.decisions.reading import TYPE_NAMES, DecisionFilter, short_type
from berth.client.decisions.watching import Batches, pool_name, watch_decisions
from berth.client.queries.interface import open_queries
from berth.client.target import Target
from berth.log import Bus
from berth.log.base import LogError
from berth.model import decisions
from berth.model.decisions import AnyDecision
from berth.model.errors import BerthError, NotFound
from berth.model.text import counted, first_few
from berth.model.timetext import format_duration


@click.command()
@click.option("--from-start", is_flag=True, help="Begin with the oldest decision that is kept.")
@click.option("--from-seq", type=click.IntRange(1), metavar="N", help="Begin with this decision.")
@click.option("--no-follow", is_flag=True, help="Print the decisions so far, and stop.")
@click.option("--id", "ids", multiple=True, metavar="ID", help="Only about this workload or array.")
@click.option(
    "--queue", "-q", "queues", multiple=True, metavar="NAME", help="Only about this queue."
)
@click.option(
    "--type",
    "types",
    multiple=True,
    metavar="TYPE",
    type=click.Choice(TYPE_NAMES),
    help="Only of this type, such as workload.evicted, or evicted for short.",
)
@json_option
@pool_options
def watch(
    from_start: bool,
    from_seq: int | None,
    no_follow: bool,
    ids: tuple[str, ...],
    queues: tuple[str, ...],
    types: tuple[str, ...],
    as_json: bool,
    target: Target,
) -> None:
    """Print decisions as they are taken, each exactly once and in order.

    Each filter may be given several times. With --json, the lines are the messages of the
    decisions topic, byte for byte. A server leaves out the payloads of other users' work.
    """
    if from_start and from_seq:
        raise click.UsageError("Give either --from-start or --from-seq.")
    if from_seq is None and (from_start or no_follow):
        from_seq = 0

    which = "such " if ids or queues or types or from_seq else ""
    if no_follow:
        require_pool(target)

    async def run() -> None:
        # All that a pool decides is new to one who waited for it to start.
        start = (from_seq or 0) if await _had_to_wait_for(target) else from_seq
        if start is None and sys.stderr.isatty():
            pool = await pool_name(target)
            note(f"Waiting for the next decision of the pool {pool}. Ctrl-C ends it.")
        wanted = DecisionFilter(ids, await _with_their_queues(target, queues), types)
        source = watch_decisions(target, start, wanted, follow=not no_follow)
        if not await _print(source, as_json):
            pool = await pool_name(target)
            note(f"The pool {pool} at {target.address} has no {which}decisions yet.")

    with suppress(KeyboardInterrupt):
        asyncio.run(run())


async def _had_to_wait_for(target: Target) -> bool:
    """A script may start this command beside the scheduler that will create the log."""
    try:
        require_pool(target)
    except LogError as error:
        note(f"Warning: {error} Waiting for one.")
        while isinstance(target, Bus) and target.is_missing():
            await asyncio.sleep(0.1)
        return True
    return False


async def _with_their_queues(target: Target, names: tuple[str, ...]) -> set[str]:
    """A decision names its queue, and not the alias that the work was sent to."""
    found = {*names}
    if names:
        with suppress(BerthError):  # A consumer need not have the right to read the state.
            async with open_queries(target) as queries:
                for name in names:
                    with suppress(NotFound):
                        found.add((await queries.queue(name)).queue)
    return found


async def _print(source: Batches, as_json: bool) -> int:
    printed = 0
    async with aclosing(source):
        async for batch in source:
            if as_json:
                sys.stdout.buffer.write(b"".join(data + b"\n" for _, data in batch))
            else:
                for decision, _ in batch:
                    say(_line(decision))
            sys.stdout.flush()
            printed += len(batch)
    return printed


def _line(decision: AnyDecision) -> str:
    kind = short_type(decision.type)
    start = f"{local_time(decision.time)} {decision.seq:>6}  {kind:<8}"
    if id := getattr(decision, "id", None):
        start += f"  {id}"
    if queue := getattr(decision, "queue", None):
        start += f" in {queue}"
    return f"{start}: {'; '.join(part for part in _details(decision) if part)}"


def _details(decision: AnyDecision) -> list[str | None]:
    match decision:
        case decisions.Queued():
            return [
                f"priority {decision.priority}",
                "adopted" * decision.adopted,
                "not yet eligible" * decision.ineligible,
            ]
        case decisions.Admitted():
            pod_sets = first_few(map(_pod_set, decision.pod_sets), separator=" + ")
            return [f"attempt {decision.attempt}", pod_sets, "borrowing" * decision.borrowing]
        case decisions.Evicted():
            grace = format_duration(decision.deadline - decision.time)
            return [decision.reason, decision.message, f"{grace} to stop"]
        case decisions.Requeued():
            return [
                f"after attempt {decision.attempt}",
                decision.reason,
                "forced" * decision.forced,
            ]
        case decisions.Finished():
            exit_code = f"exit code {decision.exit_code}" if decision.exit_code else None
            forced = "forced" * decision.forced
            return [decision.outcome, decision.reason, exit_code, decision.message, forced]
        case decisions.Rejected():
            return [decision.reason, decision.message]
        case decisions.ArrayQueued():
            return [counted(decision.tasks, "task"), first_few(decision.indexes.split(","), 8, ",")]
        case decisions.ArrayFinished():
            return [decision.outcome, str(decision.counts), decision.message]
        case decisions.ConfigAccepted():
            return [f"revision {decision.revision}", counted(len(decision.config.queues), "queue")]
        case decisions.ConfigRejected():
            return [*decision.message.split("\n")]
        case decisions.UnknownDecision():
            return ["from a newer Berth", "--json shows it whole"]


def _pod_set(pods: decisions.AdmittedPodSet) -> str:
    flavors = ", ".join(dict.fromkeys(pods.flavors.values()))
    return (
        f"{pods.count} x ({pods.requests})"
        + (f" of {flavors}" if flavors else "")
        + (f" on {pods_on_nodes(pods.nodes)}" if pods.nodes else "")
    )
