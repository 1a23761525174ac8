"""A job's output from wherever it ran: through a server, from this machine, or over the bus."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from pathlib import Path

from msgspec import ValidationError

from berth.client.outages import logger
from berth.client.producing.tracker import BaseTracker
from berth.client.target import Server, Target
from berth.client.values import Admission, NotAdmitted, Output
from berth.log import Bus
from berth.log.base import Log, LogError, LogUnavailable
from berth.model.errors import NotFound
from berth.model.output import OutputChunk, OutputLine, OutputNote, OutputQuery
from berth.model.text import plain
from berth.runtime.tasks import cancel_and_wait
from berth.wire.codec import decoder

_LOOK_AGAIN_SECONDS = 0.1
_STARTING_SECONDS = 2.0

_decode_line: Callable[[bytes], OutputLine] = decoder(OutputLine)


async def read_output(
    target: Target, tracker: BaseTracker, id: str, *, follow: bool, work_dir: Path | None = None
) -> AsyncGenerator[Output]:
    """With `follow`, until the workload has ended. What cannot be read is logged as a warning."""
    admission = None
    if follow:
        try:  # Only the submitter's tracker can tell its work from an earlier use of the id.
            admission = await tracker.admission(id)
        except NotAdmitted:
            return
    if isinstance(target, Server):
        source = _data_of(through_server(target, id, OutputQuery(follow=follow)))
    else:
        source = _on_the_bus(target, tracker, id, admission, work_dir)
    async with aclosing(source):
        async for output in source:
            yield output


async def through_server(server: Server, id: str, query: OutputQuery) -> AsyncGenerator[OutputLine]:
    from berth.client.http import Connection, segment

    async with (
        Connection(server) as connection,
        aclosing(connection.lines(f"/workloads/{segment(id)}/output", query)) as batches,
    ):
        async for lines in batches:
            for line in lines:
                with suppress(ValidationError):  # A newer server may have other types.
                    yield _decode_line(line)


async def from_nodes(log: Log, id: str, query: OutputQuery) -> AsyncGenerator[OutputLine]:
    """As a server would ask them. With `follow`, an id that is unknown is waited for."""
    from berth.client.output.fetcher import OutputFetcher
    from berth.client.output.stream import OutputStream
    from berth.client.output.timelines import from_decisions

    async with from_decisions(log, id, follow=query.follow) as timeline:
        if not timeline.is_known:
            unknown = f"The pool {log.pool} knows no workload {id}"
            if not query.follow:
                raise NotFound(f"{unknown}.")
            yield OutputNote(id=id, note=f"{unknown} so far.")
        fetcher = OutputFetcher(log)
        try:
            async with aclosing(OutputStream(fetcher, timeline, query).lines()) as lines:
                async for line in lines:
                    yield line
        except LogError as error:
            # A job that is starting on this machine needs no warning.
            await asyncio.sleep(_STARTING_SECONDS if query.follow else 0)
            yield OutputNote(id=id, note=f"Other machines cannot be asked. {error}", missing=True)
            # The job may yet turn up on this one.
            while query.follow and not timeline.is_over:
                timeline.changed.clear()
                await timeline.changed.wait()
        finally:
            await fetcher.close()


async def unless_here(
    lines: AsyncGenerator[OutputLine], is_here: Callable[[], object]
) -> AsyncGenerator[OutputLine]:
    """They end early if the job turns up on this machine before any of its output has come."""
    async with aclosing(lines):
        line: OutputLine | None = None
        while not isinstance(line, OutputChunk):
            coming = asyncio.ensure_future(anext(lines, None))
            try:
                while not (coming.done() or is_here()):
                    await asyncio.wait([coming], timeout=_LOOK_AGAIN_SECONDS)
                if is_here() or (line := coming.result()) is None:
                    return
            finally:
                await cancel_and_wait(coming)
            yield line
        async for line in lines:
            yield line


async def _on_the_bus(
    bus: Bus, tracker: BaseTracker, id: str, admission: Admission | None, work_dir: Path | None
) -> AsyncGenerator[Output]:
    """With an `admission`, it follows."""
    from berth.client.output.local import OutputReader, agent_directory

    reader = OutputReader(bus, id, agent_directory(work_dir))
    if admission:
        reader.expect(admission)
    if not reader.has_files():
        has_come, query = False, OutputQuery(follow=admission is not None)
        async with bus.open() as log:
            lines = unless_here(from_nodes(log, id, query), reader.has_files)
            try:
                async with aclosing(_data_of(lines)) as outputs:
                    async for output in outputs:
                        has_come = True
                        yield output
            except (NotFound, LogError, LogUnavailable) as error:
                if has_come:
                    raise
                logger.warning("cannot ask other machines for the output of %s: %s", id, error)
        if has_come:
            return
    if admission:
        async with aclosing(reader.follow(tracker)) as outputs:
            async for output in outputs:
                yield output
    else:
        for output in reader.read():
            yield output


async def _data_of(lines: AsyncGenerator[OutputLine]) -> AsyncGenerator[Output]:
    async with aclosing(lines):
        async for line in lines:
            if isinstance(line, OutputChunk):
                yield Output(line.attempt, line.rank, line.data)
            elif line.missing:
                logger.warning("%s", plain(line.note))
