"""What jobs have written."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from aiohttp import web

from berth.client.output_stream import OutputStream
from berth.client.timelines import from_history
from berth.log.base import LogError, LogUnavailable
from berth.model.errors import NotFound
from berth.model.output import OutputLine, OutputNote, OutputQuery
from berth.server.routing import Access, Call, Routes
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
    await backend.history.fresh()
    if (record := backend.history.find(id)) is None:
        raise NotFound(" ".join([f"No workload {id} is known.", *backend.history.warnings()]))
    call.require_owner(id, record.user)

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
