import codecs
import re
import sys
import time
from collections.abc import Callable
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
        while not find():
            time.sleep(_LOOK_AGAIN_SECONDS)

    write, shown = _writer(), None
    for pod, data in read_output(find, follow=follow):
        if pod != shown and len(find()) > 1:
            note(f"==> attempt {pod.attempt}, rank {pod.rank} <==")
        shown = pod
        write(data)
        sys.stdout.flush()
    if follow and (pods := find()) and pods[-1].status().interrupted:
        note(f"Attempt {pods[-1].attempt} was stopped before it ended.")


def _writer() -> Callable[[bytes], object]:
    """A pipe gets the bytes as they are. A terminal gets nothing that would control it."""
    if not sys.stdout.isatty():
        return sys.stdout.buffer.write
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    return lambda data: sys.stdout.write(_RUN_OF_TEXT.sub(lambda m: plain(m[0]), decode(data)))
