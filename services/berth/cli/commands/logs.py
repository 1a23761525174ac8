import asyncio
import time
from collections.abc import Callable
from pathlib import Path

import click

from berth.cli.job_output import output_writer
from berth.cli.options import bus_options, tenant_option
from berth.cli.terminal import note
from berth.client.output import LOOK_AGAIN_SECONDS, OutputReader, tasks_here
from berth.client.pod_files import PodFiles
from berth.client.submissions import full_id
from berth.log import Bus
from berth.model.errors import BerthError

_ASK_AGAIN_SECONDS = 3.0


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

    Where there are several attempts or pods, or an array's tasks, a line on standard error names
    each.
    """
    id = full_id(id, tenant)
    reader = OutputReader(bus, id, work_dir, attempt, rank)
    find = reader.pods
    if not find():
        if not follow and (tasks := tasks_here(bus, id, work_dir)):
            for task in tasks:
                note(f"==> {task} <==")
                _show(OutputReader(bus, task, work_dir, attempt, rank), follow=False)
            return
        if not follow:
            raise BerthError(
                f"this machine has no such output of {id}. `berth why {id}` says whether and where "
                "it runs. If the agent was given --work-dir, give it here too."
            )
        note(f"Waiting for {id} to start on this machine.")
        _await_start(bus, id, find)
    _show(reader, follow)


def _show(reader: OutputReader, follow: bool) -> None:
    write, find, shown = output_writer(), reader.pods, None
    while True:
        # Asked first, so that nothing written before the end is missed.
        ended = all(pod.status().ended for pod in find())
        for output in reader.read():
            if (output.attempt, output.rank) != shown and len(find()) > 1:
                note(f"==> attempt {output.attempt}, rank {output.rank} <==")
            shown = output.attempt, output.rank
            write(output.data)
        if ended or not follow:
            break
        time.sleep(LOOK_AGAIN_SECONDS)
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
        time.sleep(LOOK_AGAIN_SECONDS)


async def _standing(bus: Bus, id: str) -> tuple[bool, str | None]:
    """Whether the workload has ended, and where it stands. A node may have no way to the bus."""
    from berth.cli.lookup import find_workload, unknown_workload
    from berth.model.explanation import Explanation
    from berth.store import load_engine

    try:
        async with bus.open() as log:
            engine = await load_engine(log)
            found = await find_workload(log, engine, id)
    except BerthError:
        return False, None
    if getattr(found, "counts", None):
        raise BerthError(f"{id} is an array: follow one of its tasks, {id}-INDEX")
    if isinstance(found, Explanation):
        return found.state == "finished", found.summary
    if found:
        return True, None
    return False, unknown_workload(bus, engine, id) if engine.config else None
