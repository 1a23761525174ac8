import asyncio
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import click

from berth.cli.commands.shared.answers import print_ids
from berth.cli.commands.shared.submitting import OnResult, exit_as, remark_on_delay, send
from berth.cli.options import workload as read
from berth.cli.options.after import TakesTaskIds, after_options
from berth.cli.options.common import json_option, pool_options, tenant_option
from berth.cli.options.times import TIME_FORMS, future_time, time_limit
from berth.cli.options.values import checked, pairs
from berth.cli.rendering.terminal import note
from berth.client.producing.exports import exported, variables
from berth.client.producing.node_range import node_range
from berth.client.producing.producer import BaseProducer, producer_for
from berth.client.producing.requests import Request
from berth.client.producing.submissions import (
    DEFAULT_QUEUE,
    ArrayRequest,
    TaskIds,
    Workload,
    array_request,
    submission,
)
from berth.client.target import Target
from berth.log.base import LogUnavailable
from berth.model.errors import BerthError
from berth.model.resources import NVIDIA_GPU
from berth.model.text import first_few
from berth.slurm.submitting.script import has_directives

_LEAST_LIKELY_BYTES = 1 << 20
_WORDS_BEFORE_A_SCRIPT = 4
_SCRIPT_HEAD_BYTES = 64 << 10


@click.command(cls=TakesTaskIds, context_settings={"allow_interspersed_args": False})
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
    help=f"{NVIDIA_GPU} for each pod. A fraction shares one.",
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
    callback=checked(node_range),
    help="One pod on each of this many nodes, in place of --count.",
)
@click.option("--within", metavar="LEVEL", help="All pods in one rack, or other topology level.")
@click.option(
    "--prefer",
    metavar="LEVEL[@TIME]",
    callback=checked(read.preference),
    help="The same if there is room, or room comes within TIME, as in rack@10m.",
)
@click.option(
    "--slice",
    "slices",
    multiple=True,
    metavar="LEVEL=SIZE",
    callback=checked(read.slices),
    help="Each run of SIZE pods in one domain of LEVEL. Repeatable, the largest first.",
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
    callback=checked(time_limit),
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
@click.option(
    "--id",
    metavar="ID",
    help="Default: a new one. The same submission twice runs once, and other work under an id that "
    "the pool remembers is refused.",
)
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
    help="Pass on all your variables, or those listed. Whoever reads the bus can see them.",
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
    type=click.Path(path_type=Path, readable=False),
    metavar="DIR",
    help="Where the command starts. Default: a work directory of its own.",
)
@click.option(
    "--array",
    metavar="INDEXES[%LIMIT]",
    callback=checked(array_request),
    help="One task, ID-INDEX, for each of 0-99, 0-99:10 or 1,5,7. With 0-199%8, at most 8 run at "
    "once. Sets BERTH_ARRAY_INDEX.",
)
@click.option(
    "--max-failures",
    type=click.IntRange(0),
    metavar="N",
    help="Cancel the rest of an array once more than this many tasks have failed.",
)
@click.option("--parsable", is_flag=True, help="Print an array's own id, in place of its tasks'.")
@after_options
@click.option("--hold", is_flag=True, help="Do not start before `berth release ID`.")
@click.option(
    "--gate",
    "gates",
    multiple=True,
    metavar="NAME",
    help="Do not start before `berth release ID --gate NAME`. Repeatable.",
)
@click.option(
    "--begin",
    "not_before_time",
    metavar="TIME",
    callback=checked(future_time),
    help=f"Do not start before then. {TIME_FORMS}",
)
@click.option("--wait", is_flag=True, help="Wait for the end, and exit with the command's status.")
@click.option("--follow", "-f", is_flag=True, help="As --wait, and show the output meanwhile.")
@tenant_option
@json_option
@pool_options
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def submit(
    target: Target,
    tenant: str | None,
    as_json: bool,
    wait: bool,
    follow: bool,
    parsable: bool,
    **options: Any,
) -> None:
    """Submit a workload, or an array of them, and print each id.

    COMMAND is a program and its arguments, with no shell. An agent that was started with --run
    executes it, and `berth logs ID` shows its output.

    \b
      berth submit --gpu 2 --chdir . -- python train.py
      berth submit --array 0-99 -- sh -c 'echo $BERTH_ARRAY_INDEX'
      berth submit --after prepare --array 0-199%8 -- ./sweep.sh

    Options after COMMAND are its own. A refusal gives exit status 1. With --wait, so does a
    cancel or a final eviction, and otherwise it is the command's, or the highest of an array.
    """
    if follow and as_json:
        raise click.UsageError("--follow prints the command's output: use --wait with --json.")
    workload = _workload(**options)
    request = submission(workload, tenant)
    ids = TaskIds.of(request)

    def announce() -> None:
        fields = {"queue": workload["queue"]} | ({"array": ids.array} if ids.array else {})
        if follow:  # Standard output is the command's.
            note(f"Submitted {first_few(ids)}")
        else:
            print_ids([request.id] if parsable else ids, as_json, **fields)
            sys.stdout.flush()

    if wait or follow:
        waiting = partial(_send_and_wait, target, request, ids, not parsable, announce, follow)
        exit_as(waiting, as_json)
    rejection = asyncio.run(_send(target, request, not parsable))
    announce()
    if rejection:
        raise BerthError(f"{first_few(ids)} {'were' if ids[1:] else 'was'} rejected: {rejection}")


def _workload(
    cpu: str | None,
    memory: str | None,
    gpu: str | None,
    requests: dict[str, str],
    command: Sequence[str],
    env: dict[str, str],
    export: dict[str, str] | None,
    nodes: tuple[int, int] | None,
    array: ArrayRequest | None,
    max_failures: int | None,
    **fields: Any,
) -> Workload:
    for name, amount in (("cpu", cpu), ("memory", memory), (NVIDIA_GPU, gpu)):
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
    fields["topology"] = read.topology(*map(fields.pop, ("within", "prefer", "slices")))
    if array:
        fields["array"] = {**array, "max_failures": max_failures}
    elif max_failures is not None or fields["after_each"]:
        raise click.UsageError("--max-failures and --after-each need --array.")
    _warn_of_directives(command, fields["chdir"])
    if fields["chdir"] is None:
        _warn_of_relative_files(command)
    fields |= {name: fields[name] or None for name in ("retry_on_timeout", "gates")}
    fields |= {"command": command or None, "env": (export or {}) | env or None}
    fields["requests"] = requests or {"cpu": 1}
    return cast(Workload, fields)


def _warn_of_directives(command: Sequence[str], chdir: Path | None) -> None:
    """The script is the program, or one of the first words after a shell."""
    for word in command[:_WORDS_BEFORE_A_SCRIPT]:
        with suppress(OSError, ValueError):
            if (path := Path(chdir or "", word)).is_file():
                with path.open("rb") as file:
                    if has_directives(file.read(_SCRIPT_HEAD_BYTES)):
                        note(
                            f"Warning: {word} has #SBATCH lines, which `berth submit` ignores. "
                            "`berth slurm install DIR` gives an sbatch that reads them."
                        )
                        return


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


async def _send(target: Target, request: Request, by_tasks: bool) -> str | None:
    async with producer_for(target) as producer:
        return await send(target, producer, request, will_wait=False, by_tasks=by_tasks)


async def _send_and_wait(
    target: Target,
    request: Request,
    ids: TaskIds,
    by_tasks: bool,
    announce: Callable[[], None],
    follow: bool,
    report: OnResult,
) -> None:
    async with producer_for(target) as producer:
        await send(target, producer, request, will_wait=True, by_tasks=by_tasks)
        announce()
        await remark_on_delay(target, producer, ids[0])
        if follow:
            await _show_output(target, producer, ids)
        async for result in producer.tracker.each_result(ids):
            report(result)


async def _show_output(target: Target, producer: BaseProducer, ids: list[str]) -> None:
    """An array's tasks take turns, so their lines do not mix."""
    from berth.cli.rendering.job_output import output_writer
    from berth.client.output.logs import read_output

    write = output_writer()
    for id in ids:
        try:
            async with aclosing(read_output(target, producer.tracker, id, follow=True)) as outputs:
                async for output in outputs:
                    write(output.data)
        except LogUnavailable as error:  # The work goes on, and so does the wait for its end.
            note(f"Warning: the output was cut off, and `berth logs {id}` has the rest: {error}")
