import asyncio
import getpass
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
from berth.client.submissions import DEFAULT_QUEUE, Workload, new_id, send, submission
from berth.log import Bus
from berth.log.base import Log
from berth.model.decisions import Rejected
from berth.model.errors import BerthError
from berth.model.text import first_few

if TYPE_CHECKING:
    from berth.client.values import Result

_GPU = "nvidia.com/gpu"
_PATIENCE_SECONDS = 10
_LEAST_LIKELY_BYTES = 1 << 20


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--queue", "-q", default=DEFAULT_QUEUE, show_default=True, metavar="NAME")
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
@click.option("--id", metavar="ID", help="Default: a new one. A repeat of an id is ignored.")
@click.option("--name", metavar="NAME", help="A name for people. Default: the id.")
@click.option("--class", "class_", metavar="NAME", help="Groups workloads in summaries.")
@click.option(
    "--env",
    multiple=True,
    metavar="NAME[=VALUE]",
    callback=checked(read.variables),
    help="Set a variable for the command, or pass on your own. Repeatable.",
)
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
@tenant_option
@json_option
@bus_options
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def submit(
    bus: Bus,
    tenant: str | None,
    as_json: bool,
    wait: bool,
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
    workloads = [workload] if array is None else _array(workload, array)
    may_repeat = options["id"] is not None
    if not wait:
        asyncio.run(_send(bus, tenant, workloads, may_repeat, as_json))
        return
    try:
        results = asyncio.run(_send_and_wait(bus, tenant, workloads, may_repeat, as_json))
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
    chdir: Path | None,
    **fields: Any,
) -> Workload:
    for name, amount in (("cpu", cpu), ("memory", memory), (_GPU, gpu)):
        if amount is not None and requests.setdefault(name, amount) != amount:
            raise click.UsageError(f"{name} is requested twice: keep one.")
    if fields["priority"] is not None and fields["priority_class"] is not None:
        raise click.UsageError("Give --priority or --priority-class, not both.")
    if memory and memory.isdecimal() and 0 < int(memory) < _LEAST_LIKELY_BYTES:
        note(f"Warning: --memory {memory} is in bytes. Did you mean {memory}Gi or {memory}Mi?")
    if chdir is None:
        _warn_of_relative_files(command)
    payload = {"command": command, "env": env, "chdir": chdir and str(chdir.absolute())}
    fields["payload"] = {name: value for name, value in payload.items() if value} or None
    fields["requests"] = requests or {"cpu": 1}
    with suppress(KeyError, OSError):  # A container's user may have no name.
        fields["user"] = getpass.getuser()
    return cast(Workload, fields)


def _warn_of_relative_files(command: Sequence[str]) -> None:
    for place, word in enumerate(command):
        with suppress(OSError, ValueError):
            if (place or "/" in word) and not word.startswith("/") and Path(word).is_file():
                note(f"The command starts in its own directory: for {word}, add `--chdir .`")
                return


def _array(workload: Workload, indexes: list[int]) -> list[Workload]:
    id = workload["id"] or new_id()
    payload = workload["payload"] or {}
    env = payload.get("env", {})
    return [
        {
            **workload,
            "id": f"{id}-{index}",
            "payload": payload | {"env": env | {"BERTH_ARRAY_INDEX": str(index)}},
        }
        for index in indexes
    ]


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
    bus: Bus, tenant: str | None, workloads: list[Workload], may_repeat: bool, as_json: bool
) -> list["Result"]:
    from berth.client.api import Client
    from berth.client.values import NotAdmitted

    client = Client(bus.address, bus.pool, kafka_config=bus.kafka_config, tenant=tenant)
    async with client as pool, bus.open() as log:
        offset = await next_decision_offset(log)
        ids = await pool.submit_many(workloads)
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
        return await results
