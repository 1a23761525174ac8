import asyncio
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from berth.cli import workload_options as read
from berth.cli.options import bus_options, json_option, tenant_option
from berth.cli.receipts import Receipts, next_decision_offset
from berth.cli.terminal import note, print_json, say
from berth.cli.values import checked, pairs
from berth.client.program import exported, variables
from berth.client.submissions import DEFAULT_QUEUE, Workload, array_of, send, submission
from berth.log import Bus
from berth.log.base import Log
from berth.model.decisions import Rejected
from berth.model.errors import BerthError
from berth.model.text import first_few

if TYPE_CHECKING:
    from berth.client.api import Client
    from berth.client.values import Result

_GPU = "nvidia.com/gpu"
_PATIENCE_SECONDS = 10
_LEAST_LIKELY_BYTES = 1 << 20


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--queue",
    "-q",
    envvar="BERTH_QUEUE",
    show_envvar=True,
    default=DEFAULT_QUEUE,
    show_default=True,
    metavar="NAME",
)
@click.option(
    "--cpu",
    metavar="N",
    callback=checked(read.amount),
    help="Cores for each pod. Default: 1, if nothing else is requested.",
)
@click.option(
    "--memory",
    metavar="AMOUNT",
    callback=checked(read.memory_amount),
    help="Memory for each pod, such as 16Gi.",
)
@click.option(
    "--gpu",
    metavar="N",
    callback=checked(read.amount),
    help=f"{_GPU} for each pod. A fraction shares one.",
)
@click.option(
    "--request",
    "requests",
    multiple=True,
    metavar="NAME=AMOUNT",
    callback=checked(lambda texts: pairs(texts, "amd.com/gpu=1")),
    help="Any other resource. Repeatable.",
)
@click.option("--count", type=click.IntRange(1), metavar="N", help="Pods that start together.")
@click.option(
    "--min-count", type=click.IntRange(1), metavar="N", help="Start with as few as this many."
)
@click.option(
    "--nodes",
    "-N",
    metavar="N[-MAX]",
    callback=checked(read.node_range),
    help="One pod on each of this many nodes, in place of --count.",
)
@click.option(
    "--toleration",
    "tolerations",
    multiple=True,
    metavar="KEY[=VALUE][:EFFECT]",
    callback=checked(read.tolerations),
    help="Accept nodes with this taint. Repeatable.",
)
@click.option(
    "--selector",
    "node_selector",
    multiple=True,
    metavar="KEY=VALUE",
    callback=checked(lambda texts: pairs(texts, "gpu=a100") or None),
    help="A label that the nodes must have. Repeatable.",
)
@click.option(
    "--priority",
    type=int,
    metavar="P",
    help="Higher goes first. Default: the default class's, or 0.",
)
@click.option("--priority-class", metavar="NAME", help="One of the config's priority classes.")
@click.option(
    "--time",
    "max_runtime_seconds",
    metavar="LIMIT",
    callback=checked(read.time_limit),
    help="Fail an attempt that runs longer: 90s, 1h30m, 01:30:00. A bare number is minutes.",
)
@click.option(
    "--retries",
    "max_retries",
    type=click.IntRange(0),
    metavar="N",
    help="Run it again up to this often after a failure.",
)
@click.option(
    "--retry-on-timeout",
    is_flag=True,
    help="Let --retries also cover running out of --time, to go on from a checkpoint.",
)
@click.option("--id", metavar="ID", help="Default: a new one. A repeat of an id is ignored.")
@click.option("--name", metavar="NAME", help="A name for people. Default: the id.")
@click.option("--class", "class_", metavar="NAME", help="Groups workloads in summaries.")
@click.option(
    "--env",
    multiple=True,
    metavar="NAME[=VALUE]",
    callback=checked(variables),
    help="Set a variable for the command, or pass on your own. Repeatable.",
)
@click.option(
    "--export",
    metavar="ALL|NAME[=VALUE],...",
    callback=checked(exported),
    help="Pass on all your variables, or those listed. Whoever reads the pool can see them.",
)
@click.option(
    "--output",
    "-o",
    metavar="FILE",
    help="Write the output here, and not to the agent's log. %j is the id, %x the name, "
    "%A and %a an array's id and index, %t the rank, %N the node and %u the user.",
)
@click.option("--error", "-e", metavar="FILE", help="The same for standard error alone.")
@click.option(
    "--chdir",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Where the command starts. Default: a work directory of its own.",
)
@click.option(
    "--array",
    metavar="INDEXES",
    callback=checked(read.array_indexes),
    help="One workload, ID-INDEX, for each of 0-99, 0-99:10 or 1,5,7. Sets BERTH_ARRAY_INDEX.",
)
@click.option("--wait", is_flag=True, help="Wait for the end, and exit with the command's status.")
@click.option("--follow", "-f", is_flag=True, help="As --wait, and show the output meanwhile.")
@tenant_option
@json_option
@bus_options
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def submit(
    bus: Bus,
    tenant: str | None,
    as_json: bool,
    wait: bool,
    follow: bool,
    array: list[int] | None,
    **options: Any,
) -> None:
    """Submit a workload, or an array of them, and print each id.

    COMMAND is a program and its arguments, with no shell. An agent that was started with --run
    executes it, and `berth logs ID` shows its output.

    \b
      berth submit --gpu 2 --chdir . -- python train.py
      berth submit --array 0-99 -- sh -c 'echo $BERTH_ARRAY_INDEX'

    Options after COMMAND are its own. A rejection gives exit status 1. With --wait, so does a
    cancel or a final eviction, and otherwise it is the command's, or the highest of an array.
    """
    workload = _workload(**options)
    workloads = [workload] if array is None else array_of(workload, array)
    may_repeat = options["id"] is not None
    if follow and as_json:
        raise click.UsageError("--follow prints the command's output: use --wait with --json.")
    if not (wait or follow):
        asyncio.run(_send(bus, tenant, workloads, may_repeat, as_json))
        return
    try:
        results = asyncio.run(_send_and_wait(bus, tenant, workloads, may_repeat, as_json, follow))
    except KeyboardInterrupt:
        note("Stopped waiting. The work goes on, unless you `berth cancel` it.")
        raise
    if as_json:
        print_json(results)
    failures = [result for result in results if not result.succeeded]
    for failure in failures:
        note(f"berth: {failure}")
    sys.exit(max((_exit_status(failure.exit_code) for failure in failures), default=0))


def _workload(
    cpu: str | None,
    memory: str | None,
    gpu: str | None,
    requests: dict[str, str],
    command: Sequence[str],
    env: dict[str, str],
    export: dict[str, str] | None,
    nodes: tuple[int, int] | None,
    **fields: Any,
) -> Workload:
    for name, amount in (("cpu", cpu), ("memory", memory), (_GPU, gpu)):
        if amount is not None and requests.setdefault(name, amount) != amount:
            raise click.UsageError(f"{name} is requested twice: keep one.")
    if fields["priority"] is not None and fields["priority_class"] is not None:
        raise click.UsageError("Give --priority or --priority-class, not both.")
    if memory and memory.isdecimal() and 0 < int(memory) < _LEAST_LIKELY_BYTES:
        note(f"Warning: --memory {memory} is in bytes. Did you mean {memory}Gi or {memory}Mi?")
    if fields["retry_on_timeout"] and not fields["max_retries"]:
        raise click.UsageError("--retry-on-timeout needs --retries, which says how often.")
    if nodes:
        if fields["count"] not in (None, nodes[1]) or fields["min_count"] not in (None, nodes[0]):
            raise click.UsageError(
                "--nodes gives one pod to each node: leave out --count and --min-count, and "
                "request for that pod all that you need of a node."
            )
        fields |= {"nodes": nodes[1], "min_count": nodes[0] if nodes[0] < nodes[1] else None}
    if fields["chdir"] is None:
        _warn_of_relative_files(command)
    fields["retry_on_timeout"] = fields["retry_on_timeout"] or None
    fields |= {"command": command or None, "env": (export or {}) | env or None}
    fields["requests"] = requests or {"cpu": 1}
    return cast(Workload, fields)


def _warn_of_relative_files(command: Sequence[str]) -> None:
    for place, word in enumerate(command):
        with suppress(OSError, ValueError):
            if word.startswith("/") or not Path(word).is_file():
                continue
            if place or "/" in word:
                note(f"The command starts in its own directory: for {word}, add `--chdir .`")
                return
            if not shutil.which(word):
                note(f"{word} is not on the PATH: write ./{word}, and add `--chdir .`")
                return


def _announce(ids: list[str], queue: str, as_json: bool) -> None:
    if as_json:
        print_json({"id": id, "queue": queue} for id in ids)
        return
    for id in ids:
        say(id)
    sys.stdout.flush()


def _exit_status(code: int | None) -> int:
    """A downstream system may report any integer, and a process can exit with only some."""
    return code if code and 0 < code < 256 else 1


async def _send(
    bus: Bus, tenant: str | None, workloads: list[Workload], may_repeat: bool, as_json: bool
) -> None:
    events = [submission(workload, tenant) for workload in workloads]
    ids = [event.id for event in events]
    async with bus.open() as log:
        offset = await next_decision_offset(log)
        await send(log, tenant, events)
        _announce(ids, workloads[0]["queue"], as_json)
        # Where nothing was ever decided, an answer is too unlikely to wait for.
        rejected = await _follow_up(bus, log, offset, ids, may_repeat) if offset else []
    if offset == 0:
        _warn_of_silence(bus, offset)
    if rejected:
        names = first_few(rejection.id for rejection in rejected)
        verb = "was" if len(rejected) == 1 else "were"
        raise BerthError(f"{names} {verb} rejected: {rejected[0].message}")


async def _follow_up(
    bus: Bus, log: Log, offset: int, ids: list[str], may_repeat: bool
) -> list[Rejected]:
    """Warn of submissions that the scheduler ignored or has not answered, and return rejections."""
    receipts = Receipts(ids)
    await receipts.collect(log, offset, may_repeat=may_repeat)
    if receipts.repeated:
        note(
            f"Warning: the pool already has {first_few(receipts.repeated)}, and ignores a repeat. "
            "To run the work again, give another --id."
        )
    if receipts.unanswered:
        _warn_of_silence(bus, offset)
    return receipts.rejected


def _warn_of_silence(bus: Bus, offset: int) -> None:
    if offset:
        note(
            f"Warning: no scheduler of the pool {bus.pool} has answered yet. The work is kept "
            "until one does. Is `berth scheduler` or `berth up` running?"
        )
    else:
        note(
            f"Warning: the pool {bus.pool} at {bus.address} has decided nothing so far. The work "
            "waits for a scheduler with a config, such as `berth up --run`."
        )


async def _send_and_wait(
    bus: Bus,
    tenant: str | None,
    workloads: list[Workload],
    may_repeat: bool,
    as_json: bool,
    follow: bool,
) -> list["Result"]:
    from berth.client.api import Client
    from berth.client.values import NotAdmitted

    client = Client(bus.address, bus.pool, kafka_config=bus.kafka_config, tenant=tenant)
    async with client as pool, bus.open() as log:
        offset = await next_decision_offset(log)
        ids = await pool.submit_many(workloads)
        if follow:  # Standard output is the command's.
            note(f"Submitted {first_few(ids)}")
        else:
            _announce(ids, workloads[0]["queue"], as_json)
        if offset:  # A pool that has decided nothing yet may only be starting.
            await _follow_up(bus, log, offset, ids, may_repeat)
        results = asyncio.create_task(pool.wait_many(ids))
        try:
            await pool.wait_admitted(ids[0], timeout=_PATIENCE_SECONDS)
        except TimeoutError:
            if await next_decision_offset(log) == 0:
                _warn_of_silence(bus, 0)
            else:
                note(f"Not admitted yet. `berth why {ids[0]}` says what it waits for.")
        except NotAdmitted:
            pass
        except BaseException:
            results.cancel()
            raise
        is_elsewhere = follow and not await _show_output(pool, ids)
        ends = await results
    if is_elsewhere and any(end.exit_code is not None for end in ends):
        note(
            "No output was found on this machine. For a job on another node, give --output a "
            "file that both can see, or run `berth logs` there."
        )
    return ends


async def _show_output(pool: "Client", ids: list[str]) -> bool:
    """Returns whether there was any. An array's workloads take turns, so their lines do not mix."""
    from berth.cli.job_output import output_writer

    write, is_here = output_writer(), False
    for id in ids:
        async for output in pool.logs(id, follow=True):
            write(output.data)
            is_here = True
    return is_here
