"""One HTTP server for all the services in a process: metrics, health and their own routes."""

import asyncio
import errno
import os
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing

from aiohttp import web

from berth.model.errors import BerthError
from berth.runtime.address import HttpAddress
from berth.runtime.context import Context, Handler
from berth.runtime.listener import Listener
from berth.runtime.metrics import scrape
from berth.runtime.tasks import SingleFlight

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BACKLOG = 2048


@asynccontextmanager
async def serve_http(address: HttpAddress, contexts: Sequence[Context]) -> AsyncIterator[str]:
    """Serve for the length of the block, which gets the server's URL."""
    scraping = SingleFlight(lambda: scrape(contexts))

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await scraping.join(), headers={"Content-Type": _METRICS_TYPE})

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readiness(_: web.Request) -> web.Response:
        if waiting := [context.service for context in contexts if not context.ready]:
            return web.Response(status=503, text=f"not ready: {', '.join(waiting)}\n")
        return web.Response(text="ready\n")

    async def service_route(request: web.Request) -> web.StreamResponse:
        for context in contexts:
            if handler := context.routes.get(request.path):
                try:
                    return await handler(request)
                except web.HTTPException:
                    raise
                except Exception as error:
                    context.logger.error("a request failed", path=request.path, cause=repr(error))
                    raise
        raise web.HTTPNotFound(text="not found: try /metrics, /healthz or /readyz\n")

    @web.middleware
    async def timed(request: web.Request, handler: Handler) -> web.StreamResponse:
        with listener.answering(request.protocol):
            return await handler(request)

    app = web.Application(middlewares=[timed])
    app.router.add_get("/metrics", metrics)
    app.router.add_get("/healthz", health)
    app.router.add_get("/readyz", readiness)
    app.router.add_get("/{path:.*}", service_route)
    runner = web.AppRunner(
        app,
        access_log=None,
        shutdown_timeout=1,
        # Requests whose clients have left must not pile up behind a slow bus.
        handler_cancellation=True,
        # No route takes a body, so none is unpacked or read to its end.
        auto_decompress=False,
        lingering_time=0,
    )
    async with AsyncExitStack() as stack:
        stack.push_async_callback(scraping.cancel)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        assert runner.server
        sockets = await _bind(address)
        listener = Listener(sockets, runner.server)
        stack.push_async_callback(listener.close)
        yield f"http://{address._replace(port=sockets[0].getsockname()[1])}"


async def _bind(address: HttpAddress) -> list[socket.socket]:
    """A socket for each of the host's addresses."""
    try:
        bound = await asyncio.get_running_loop().create_server(
            asyncio.Protocol, address.host, address.port, start_serving=False
        )
        with closing(bound), ExitStack() as stack:
            sockets = [stack.enter_context(each.dup()) for each in bound.sockets]
            for each in sockets:
                each.listen(_BACKLOG)
            stack.pop_all()
            return sockets
    except (OSError, UnicodeError) as error:
        code = getattr(error, "errno", None) or 0
        if address.or_any_port and code == errno.EADDRINUSE:
            return await _bind(HttpAddress(address.host, 0))
        cause = os.strerror(code) if code > 0 else "the host is unknown"
        raise BerthError(f"cannot listen on {address}: {cause}. Give another --http.") from None
