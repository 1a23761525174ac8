"""One HTTP server for all the services in a process: metrics, health and their own routes."""

import asyncio
import errno
import os
import socket
import ssl
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, contextmanager
from pathlib import Path

from aiohttp import web

from berth.model.errors import BerthError
from berth.runtime.address import Endpoints, HttpAddress
from berth.runtime.context import Context, Handler
from berth.runtime.listener import Listener
from berth.runtime.metrics import scrape
from berth.runtime.tasks import SingleFlight

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BACKLOG = 2048


@asynccontextmanager
async def serve_http(
    endpoints: Endpoints, contexts: Sequence[Context]
) -> AsyncIterator[str | None]:
    """Serve for the length of the block, which gets the URL of `endpoints.http`."""
    tls = _tls(endpoints.certificate, endpoints.key) if endpoints.certificate else None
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
        for context in contexts if request.path not in own else ():
            if handler := context.handler:
                try:
                    return await handler(request)
                except web.HTTPException:
                    raise
                except Exception as error:
                    context.logger.error("a request failed", path=request.path, cause=repr(error))
                    raise
        if request.method not in ("GET", "HEAD"):
            raise web.HTTPMethodNotAllowed(request.method, ["GET", "HEAD"])
        raise web.HTTPNotFound(text="not found: try /metrics, /healthz or /readyz\n")

    @web.middleware
    async def timed(request: web.Request, handler: Handler) -> web.StreamResponse:
        with listener.answering(request.protocol):
            return await handler(request)

    app = web.Application(middlewares=[timed])
    own = {"/metrics": metrics, "/healthz": health, "/readyz": readiness}
    app.add_routes([web.get(path, handler) for path, handler in own.items()])
    app.router.add_route("*", "/{path:(?s:.*)}", service_route)
    runner = web.AppRunner(
        app,
        access_log=None,
        shutdown_timeout=1,
        # Requests whose clients have left must not pile up behind a slow bus.
        handler_cancellation=True,
        auto_decompress=False,
        # Of a body that was refused. Closing at once could lose its sender the answer.
        lingering_time=1,
    )
    async with AsyncExitStack() as stack:
        stack.push_async_callback(scraping.cancel)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        assert runner.server
        sockets, url = list[socket.socket](), None
        if address := endpoints.http:
            sockets += map(stack.enter_context, await _bind(address))
            address = address._replace(port=sockets[0].getsockname()[1])
            url = f"{'https' if tls else 'http'}://{address}"
        if endpoints.socket:
            sockets.append(stack.enter_context(_unix_socket(endpoints.socket)))
        listener = Listener(sockets, runner.server, tls, endpoints.connections)
        stack.push_async_callback(listener.close)
        yield url


def _tls(certificate: Path, key: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")  # Or it would ask on the terminal.
    except ssl.SSLError:
        raise BerthError(
            f"cannot use {certificate} with {key or 'the key in it'}: give --tls-cert a PEM "
            "certificate, and --tls-key its PEM key with no password"
        ) from None
    return context


@contextmanager
def _unix_socket(path: Path) -> Iterator[socket.socket]:
    """Every account may connect, as the kernel says which one it is."""
    with socket.socket(socket.AF_UNIX) as listening:
        try:
            if path.is_socket():
                with socket.socket(socket.AF_UNIX) as probe:
                    probe.setblocking(False)
                    if probe.connect_ex(str(path)) == errno.ECONNREFUSED:
                        path.unlink()  # A server that was killed left it.
            path.parent.mkdir(parents=True, exist_ok=True)
            listening.bind(str(path))
        except OSError as error:
            cause = error.strerror or error
            raise BerthError(f"cannot listen on {path}: {cause}. Give another --socket.") from None
        try:
            path.chmod(0o666)
            listening.listen(_BACKLOG)
            yield listening
        finally:
            path.unlink(missing_ok=True)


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
