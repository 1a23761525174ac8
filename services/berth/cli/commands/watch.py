"""`berth watch`: decisions as they are taken."""

import asyncio
import sys
from collections.abc import Callable, Container
from contextlib import aclosing, suppress
from typing import get_args

import click

from berth.cli.options import bus_options, json_option
from berth.cli.terminal import note, say
from berth.cli.wording import local_time, pods_on_nodes
from berth.client.decisions import follow_decision_records
from berth.log import Bus
from berth.model import decisions
from berth.model.decisions import AnyDecision, Decision
from berth.model.indexes import split_task_id
from berth.model.text import counted, first_few
from berth.model.timetext import format_duration

_PREFIX = "workload."
_TYPES = [str(kind.__struct_config__.tag) for kind in get_args(Decision)]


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
    type=click.Choice(sorted({*_TYPES, *(name.removeprefix(_PREFIX) for name in _TYPES)})),
    help="Only of this type, such as workload.evicted, or evicted for short.",
)
@json_option
@bus_options
def watch(
    from_start: bool,
    from_seq: int | None,
    no_follow: bool,
    ids: tuple[str, ...],
    queues: tuple[str, ...],
    types: tuple[str, ...],
    as_json: bool,
    bus: Bus,
) -> None:
    """Print decisions as they are taken, each exactly once and in order.

    Each filter may be given several times. With --json, the lines are the messages of the
    decisions topic, byte for byte.
    """
    if from_start and from_seq:
        raise click.UsageError("Give either --from-start or --from-seq.")
    if from_seq is None and (from_start or no_follow):
        from_seq = 0

    arrays: set[str] = set()

    def wanted(decision: AnyDecision) -> bool:
        if (array := getattr(decision, "array", None)) in ids:
            arrays.add(str(array))
        return (
            (not types or decision.type in types or decision.type.removeprefix(_PREFIX) in types)
            and (not ids or _is_about(decision, ids, arrays))
            and (not queues or getattr(decision, "queue", None) in queues)
        )

    if from_seq is None and sys.stderr.isatty():
        note(f"Waiting for the next decision of the pool {bus.pool}. Ctrl-C ends it.")
    with suppress(KeyboardInterrupt):
        if not asyncio.run(_print(bus, from_seq, not no_follow, wanted, as_json)):
            which = "such " if ids or queues or types or from_seq else ""
            note(f"The pool {bus.pool} at {bus.address} has no {which}decisions yet.")


def _is_about(decision: AnyDecision, ids: Container[str], arrays: Container[str]) -> bool:
    """A task's eviction does not name its array, so `arrays` has those that were seen to be one."""
    id = getattr(decision, "id", None) or ""
    task = split_task_id(id)
    return id in ids or (task is not None and task[0] in arrays)


async def _print(
    bus: Bus,
    from_seq: int | None,
    follow: bool,
    wanted: Callable[[AnyDecision], bool],
    as_json: bool,
) -> int:
    printed = 0
    async with (
        bus.open() as log,
        aclosing(follow_decision_records(log, from_seq, follow=follow)) as source,
    ):
        async for batch in source:
            chosen = [
                (decision, record.value or b"") for decision, record in batch if wanted(decision)
            ]
            if as_json:
                sys.stdout.buffer.write(b"".join(data + b"\n" for _, data in chosen))
            else:
                for decision, _ in chosen:
                    say(_line(decision))
            sys.stdout.flush()
            printed += len(chosen)
    return printed


def _line(decision: AnyDecision) -> str:
    kind = decision.type.removeprefix(_PREFIX)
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
