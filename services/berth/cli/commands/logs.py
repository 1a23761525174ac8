import asyncio
import sys
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from berth.cli.options.common import pool_options, tenant_option
from berth.cli.rendering.job_output import output_writer
from berth.cli.rendering.terminal import note
from berth.client.output.logs import from_nodes, through_server, unless_here
from berth.client.producing.submissions import full_id
from berth.client.target import Server, Target
from berth.log import Bus
from berth.log.base import LogError, LogUnavailable
from berth.model.errors import BerthError, NotFound
from berth.model.output import MAX_LINES, OutputLine, OutputNote, OutputQuery

if TYPE_CHECKING:
    from berth.client.output.local import OutputReader

_ASK_AGAIN_SECONDS = 3.0


@click.command()
@click.argument("id")
@click.option("--follow", "-f", is_flag=True, help="Wait for output, until the job ends.")
@click.option(
    "--tail",
    "-n",
    type=click.IntRange(0, MAX_LINES),
    metavar="LINES",
    help="Of what each pod has written so far, only the last lines.",
)
@click.option("--attempt", type=click.IntRange(1, 10**18), metavar="N", help="Only this attempt.")
@click.option("--rank", type=click.IntRange(0, 10**18), metavar="N", help="Only this pod.")
@click.option(
    "--work-dir",
    envvar="BERTH_AGENT_DIR",
    show_envvar=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The --work-dir of this machine's agent, if it was given one.",
)
@tenant_option
@pool_options
def logs(
    target: Target,
    tenant: str | None,
    id: str,
    follow: bool,
    tail: int | None,
    attempt: int | None,
    rank: int | None,
    work_dir: Path | None,
) -> None:
    """Show the output of a command, on whichever node it ran.

    Without --server it reads this machine's files if the job has any here, and otherwise asks
    the nodes over the bus. Where there are several attempts or pods, or an array's tasks, a line
    on standard error names each. It exits with 1 if some output could not be had.
    """
    printer = _Printer(id := full_id(id, tenant))
    query = OutputQuery(attempt=attempt, rank=rank, follow=follow, lines=tail)
    if isinstance(target, Server):
        asyncio.run(printer.show(through_server(target, id, query)))
    elif _show_from_bus(target, id, query, work_dir, printer):
        return
    if printer.is_incomplete:
        sys.exit(1)


class _Printer:
    """For output that comes from other machines."""

    def __init__(self, id: str) -> None:
        self.has_output = False
        self.is_incomplete = False
        self._write = output_writer()
        self._id = id
        self._pod: tuple[int, int] | None = None

    async def show(self, lines: AsyncGenerator[OutputLine]) -> None:
        async with aclosing(lines):
            async for line in lines:
                if isinstance(line, OutputNote):
                    self.is_incomplete |= line.missing
                    note(line.note)
                    continue
                if line.id != self._id:
                    self._id, self._pod = line.id, None
                    note(f"==> {line.id} <==")
                if line.several and (line.attempt, line.rank) != self._pod:
                    note(f"==> attempt {line.attempt}, rank {line.rank}, on {line.node} <==")
                self._pod, self.has_output = (line.attempt, line.rank), True
                self._write(line.data)


def _show_from_bus(
    bus: Bus, id: str, query: OutputQuery, work_dir: Path | None, printer: _Printer
) -> bool:
    """Returns whether the files were on this machine."""
    from berth.client.output.local import OutputReader, tasks_here

    def reader_of(id: str, lines: int | None = query.lines) -> OutputReader:
        return OutputReader(bus, id, work_dir, query.attempt, query.rank, lines)

    if (reader := reader_of(id)).pods():
        _show_files(reader, query.follow)
        return True
    if not query.follow and (tasks := tasks_here(bus, id, work_dir)):
        for task in tasks:
            note(f"==> {task} <==")
            _show_files(reader_of(task), follow=False)
        return True
    reader = reader_of(id, None)  # Whatever turns up here is new.
    asyncio.run(_ask_nodes(bus, id, query, reader, printer))
    if printer.has_output or not reader.pods():
        return False
    _show_files(reader, query.follow)
    return True


async def _ask_nodes(
    bus: Bus, id: str, query: OutputQuery, reader: "OutputReader", printer: _Printer
) -> None:
    """A node may have no way to the bus, and can still wait for a job of its own."""

    async def lines() -> AsyncGenerator[OutputLine]:
        has_warned = False
        while True:
            try:
                bus.require()
                async with bus.open() as log, aclosing(from_nodes(log, id, query)) as source:
                    async for line in source:
                        yield line
                return
            except (NotFound, LogError, LogUnavailable) as error:
                if printer.has_output:
                    raise
                if not query.follow:
                    raise BerthError(
                        f"this machine has no such output of {id}. {error} "
                        "If its agent was given --work-dir, give it here too."
                    ) from None
                if not has_warned:
                    has_warned = True
                    note(f"Waiting for {id} to start on this machine. No other is asked: {error}")
            await asyncio.sleep(_ASK_AGAIN_SECONDS)

    await printer.show(unless_here(lines(), reader.pods))


def _show_files(reader: "OutputReader", follow: bool) -> None:
    from berth.client.output.local import LOOK_AGAIN_SECONDS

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
