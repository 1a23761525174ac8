"""What jobs have written."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from aiohttp import web

from berth.client.output.messages import deliver
from berth.client.output.stream import OutputStream
from berth.client.output.timelines import from_history
from berth.log.base import LogError, LogUnavailable
from berth.model.api import Problem
from berth.model.history import WorkloadRecord
from berth.model.output import Delivery, JobMessage, OutputLine, OutputNote, OutputQuery
from berth.server.routes.history import get_history
from berth.server.routing import Access, Call, HttpError, Routes
from berth.wire.codec import encode

routes = Routes()


@routes.add(
    "GET",
    "/workloads/{id}/output",
    Access.USER,
    query=OutputQuery,
    reply=OutputLine,
    is_stream=True,
)
async def read_output(call: Call) -> web.StreamResponse:
    """What your workload's pods have written, from their nodes. An admin may read anyone's.

    A line has a chunk of one pod's output, or a `note` for the reader. An array gives its tasks'.
    """
    id, query, backend = call.path["id"], call.query(OutputQuery), call.backend
    record = await _own_record(call)

    def is_static(node: str) -> bool:
        status = backend.mirror.engine.view.survey().node(node)
        return status is not None and status.static

    async def batches(stream: OutputStream) -> AsyncGenerator[list[bytes]]:
        yield []
        try:
            async with aclosing(stream.lines()) as lines:
                async for line in lines:
                    yield [encode(line)]
        except (LogError, LogUnavailable) as error:
            note = f"The server cannot ask the nodes. {error}"
            yield [encode(OutputNote(id=id, note=note, missing=True))]

    async with from_history(backend.history, record) as timeline:
        stream = OutputStream(backend.output, timeline, query, call.caller.user, is_static)
        return await call.stream(batches(stream))


@routes.add(
    "POST",
    "/workloads/{id}/message",
    Access.USER,
    body=JobMessage,
    reply=Delivery,
    other_replies={409: Problem},
)
async def send_message(call: Call) -> Delivery:
    """Hand a line of text to your running command, if it has a `runnerChannel`."""
    message: JobMessage = await call.body(JobMessage)
    record = await _own_record(call)
    last = record.attempts[-1] if record.attempts else None
    if last is None or last.released_time is not None or not last.nodes:
        raise HttpError(409, f"{record.id} does not run on any node now")
    run = next(iter(last.nodes)), last.admission_seq, last.attempt
    await deliver(call.backend.output, call.caller.user, record.id, run, message.text)
    return Delivery(node=run[0])


async def _own_record(call: Call) -> WorkloadRecord:
    record = await get_history(call)
    call.require_owner(record.id, record.user)
    return record
