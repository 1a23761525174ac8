import asyncio
import codecs
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click

from berth.agent.runner.directories import JobDirectory, PodFiles, default_directories
from berth.agent.runner.output import read_output
from berth.cli.options import bus_options, tenant_option
from berth.cli.terminal import note
from berth.client.submissions import full_id
from berth.log import Bus
from berth.model.errors import BerthError
from berth.model.text import plain

_LOOK_AGAIN_SECONDS = 0.2
_ASK_AGAIN_SECONDS = 3.0
# All but line ends and tabs, which a terminal may act on.
_RUN_OF_TEXT = re.compile(r"[^\n\r\t]+")


@click.command()
@click.argument("id")
@click.option("--follow", "-f", is_flag=True, help="Wait for output, until the attempt ends.")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Only this attempt.")
@click.option("--rank", type=click.IntRange(0), metavar="N", help="Only this pod.")
@click.option(
    "--work-dir",
    envvar="BERTH_AGENT_DIR",
    show_envvar=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The agent's --work-dir, if it was given one.",
)
@tenant_option
@bus_options
def logs(
    bus: Bus,
    tenant: str | None,
    id: str,
    follow: bool,
    attempt: int | None,
    rank: int | None,
    work_dir: Path | None,
) -> None:
    """Show the output of a command that ran on this machine.

    Where there are several attempts or pods, a line on standard error names each.
    """
    id = full_id(id, tenant)

    def find() -> list[PodFiles]:
        roots = [work_dir] if work_dir else default_directories(bus.pool, bus.address)
        pods = sorted(pod for root in roots for pod in JobDirectory.of(root, id).pods())
        return [pod for pod in pods if attempt in (None, pod.attempt) and rank in (None, pod.rank)]

    if not find():
        if not follow:
            raise BerthError(
                f"this machine has no such output of {id}. `berth why {id}` says whether and where "
                "it runs. If the agent was given --work-dir, give it here too."
            )
        note(f"Waiting for {id} to start on this machine.")
        _await_start(bus, id, find)

    write, shown = _writer(), None
    for pod, data in read_output(find, follow=follow):
        if pod != shown and len(find()) > 1:
            note(f"==> attempt {pod.attempt}, rank {pod.rank} <==")
        shown = pod
        write(data)
        sys.stdout.flush()
    if follow and (pods := find()) and pods[-1].status().interrupted:
        note(f"Attempt {pods[-1].attempt} was stopped before it ended.")


def _await_start(bus: Bus, id: str, find: Callable[[], list[PodFiles]]) -> None:
    ask_at, said = 0.0, None
    while not find():
        if time.monotonic() >= ask_at:
            has_ended, standing = asyncio.run(_standing(bus, id))
            if has_ended and not find():
                raise BerthError(
                    f"{id} has ended with no such output on this machine. "
                    f"`berth why {id}` says how."
                )
            if standing and not said:
                note(said := standing)
            ask_at = time.monotonic() + _ASK_AGAIN_SECONDS
        time.sleep(_LOOK_AGAIN_SECONDS)


async def _standing(bus: Bus, id: str) -> tuple[bool, str | None]:
    """Whether the workload has ended, and where it stands. A node may have no way to the bus."""
    from berth.cli.lookup import find_workload, unknown_workload
    from berth.model.explanation import Explanation
    from berth.store import load_engine

    with suppress(BerthError):
        async with bus.open() as log:
            engine = await load_engine(log)
            found = await find_workload(log, engine, id)
        if isinstance(found, Explanation):
            return found.state == "finished", found.summary
        if found:
            return True, None
        if engine.config:
            return False, unknown_workload(bus, engine, id)
    return False, None


def _writer() -> Callable[[bytes], object]:
    """A pipe gets the bytes as they are. A terminal gets nothing that would control it."""
    if not sys.stdout.isatty():
        return sys.stdout.buffer.write
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    return lambda data: sys.stdout.write(_RUN_OF_TEXT.sub(lambda m: plain(m[0]), decode(data)))
