"""One HTTP server for all the services in a process: metrics, health and their own routes."""

import errno
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from aiohttp import web

from berth.model.errors import BerthError
from berth.runtime.address import HttpAddress
from berth.runtime.context import Context
from berth.runtime.metrics import scrape

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@asynccontextmanager
async def serve_http(address: HttpAddress, contexts: Sequence[Context]) -> AsyncIterator[str]:
    """Serve for the length of the block, which gets the server's URL."""

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await scrape(contexts), headers={"Content-Type": _METRICS_TYPE})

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

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    app.router.add_get("/healthz", health)
    app.router.add_get("/readyz", readiness)
    app.router.add_get("/{path:.*}", service_route)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await _listen(runner, address)
        yield f"http://{address._replace(port=runner.addresses[0][1])}"
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, address: HttpAddress) -> None:
    try:
        await web.TCPSite(runner, address.host, address.port).start()
    except (OSError, UnicodeError) as error:
        code = getattr(error, "errno", None) or 0
        if address.or_any_port and code == errno.EADDRINUSE:
            await _listen(runner, HttpAddress(address.host, 0))
            return
        cause = os.strerror(code) if code > 0 else "the host is unknown"
        raise BerthError(f"cannot listen on {address}: {cause}. Give another --http.") from None
