"""Takes each request through the checks that all routes share, and words what goes wrong."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from time import monotonic
from typing import NamedTuple

from aiohttp import web
from msgspec.structs import replace
from prometheus_client import Counter, Gauge, Histogram

from berth.log.base import LogError, LogUnavailable
from berth.model.api import PREFIX, PUBLIC_PREFIX, Caller, Problem
from berth.model.errors import BerthError, Forbidden, NotFound
from berth.runtime.context import Context
from berth.runtime.listener import connection_limit
from berth.runtime.metrics import FAST_BUCKETS
from berth.server.backend import Backend
from berth.server.browsers import check_host, check_origin
from berth.server.identity import Identities, Unidentified, is_listed, peer_uid
from berth.server.limits import Allowance, Limits, TooMany
from berth.server.routing import Access, Call, HttpError, Route, json_response, only_for_admins
from berth.server.settings import ServerSettings

_STATUSES = {
    Unidentified: 401,
    Forbidden: 403,
    NotFound: 404,
    TooMany: 429,
    LogError: 503,
    LogUnavailable: 503,
    BerthError: 400,
}
_NEW_TOKEN_SECONDS = 1.0


class _Mount(NamedTuple):
    route: Route
    needs_login: bool


class Dispatcher:
    """Without `identities`, it serves only what needs no login."""

    def __init__(
        self,
        routes: Iterable[Route],
        backend: Callable[[], Backend],
        identities: Identities | None,
        settings: ServerSettings,
        context: Context,
    ) -> None:
        self._backend, self._identities, self._context = backend, identities, context
        self._limits = Limits(settings.rate, connection_limit(settings.connections))
        self._router = web.UrlDispatcher()
        self._mounts: dict[object, _Mount] = {}
        for route in routes:
            is_public = route.access is Access.VIEWER and settings.public_view
            needs_login = route.access is not Access.ANYONE
            if route.is_absolute:
                self._mount(route.path, route, needs_login and not is_public)
                continue
            if identities:
                self._mount(PREFIX + route.path, route, needs_login)
            if is_public:
                self._mount(PUBLIC_PREFIX + route.path, route, False)

        registry, name = context.registry, "berth_server"
        self._requests = Counter(
            f"{name}_requests_total", "Requests.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            f"{name}_request_seconds",
            "Time to answer, of the routes that do not wait.",
            ["route"],
            buckets=FAST_BUCKETS,
            registry=registry,
        )
        open_ = Gauge(f"{name}_open_requests", "Requests being answered.", registry=registry)
        open_.set_function(lambda: self._limits.open)

    def _mount(self, path: str, route: Route, needs_login: bool) -> None:
        if self._identities or not needs_login:
            # By default a level cannot have braces, and an id can.
            pattern = "/".join(
                level.replace("}", ":[^/]+}") if ":" not in level else level
                for level in path.split("/")
            )
            methods = ("GET", "HEAD") if route.is_absolute else (route.method,)
            for method in methods:
                entry = self._router.add_route(method, pattern, self.handle)
                self._mounts[entry] = _Mount(route, needs_login)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        began, match = monotonic(), await self._router.resolve(request)
        mount = self._mounts.get(match.route)
        try:
            if mount is None:
                status = match.http_exception.status if match.http_exception else 404
                raise HttpError(status, f"no such route: {PREFIX}/openapi.json lists them")
            response = await self._answer(request, mount, match)
        except BerthError as error:
            response = _error_response(error)
        name = mount.route.handler.__name__ if mount else "unknown"
        self._requests.labels(name, response.status).inc()
        if mount and not mount.route.waits:
            self._seconds.labels(name).observe(monotonic() - began)
        return response

    async def _answer(
        self, request: web.Request, mount: _Mount, path: dict[str, str]
    ) -> web.StreamResponse:
        route, caller = mount.route, None
        if route.method != "GET":
            check_origin(request)
        if mount.needs_login:
            caller = await self._log_in(request)
        elif route.access is Access.VIEWER or (route.is_absolute and not self._identities):
            check_host(request, self._context.url)
        allowance = self._limits.of("user", caller.user) if caller else self._by_address(request)
        with self._limits.admit(allowance):
            backend = self._backend()
            call = Call(request, route, path, backend, allowance, lambda: self._identify(request))
            if caller:
                await backend.mirror.fresh()
                call.user = self._with_rights(caller)
            if route.access is Access.ADMIN and not call.caller.admin:
                raise only_for_admins("do this")
            turn: AbstractAsyncContextManager[object] = (
                nullcontext() if route.waits else allowance.turn
            )
            try:
                async with turn:
                    answer = await route.handler(call)
            except (BerthError, ConnectionError):
                if call.streamed is None:
                    raise
                # A stream that is cut off tells its client that it is not complete.
                if request.transport:
                    request.transport.abort()
                return call.streamed
            return answer if isinstance(answer, web.StreamResponse) else json_response(answer)

    async def _log_in(self, request: web.Request) -> Caller:
        assert self._identities
        try:
            return await self._identities.of(request)
        except (Unidentified, LogUnavailable):
            with self._limits.admit(self._by_address(request)), suppress(TimeoutError):
                if "Authorization" in request.headers:  # It may have been made a moment ago.
                    async with asyncio.timeout(_NEW_TOKEN_SECONDS):
                        await self._identities.refresh_tokens()
            return await self._identities.of(request)

    async def _identify(self, request: web.Request) -> Caller:
        assert self._identities
        return self._with_rights(await self._identities.of(request))

    def _with_rights(self, caller: Caller) -> Caller:
        config = self._backend().mirror.engine.config
        is_admin = config is not None and is_listed(caller, config.admins)
        return replace(caller, admin=True) if is_admin else caller

    def _by_address(self, request: web.Request) -> Allowance:
        return self._limits.of("address", request.remote or str(peer_uid(request)))


def _error_response(error: BerthError) -> web.Response:
    if isinstance(error, HttpError):
        return json_response(error.problem, error.status)
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    response = json_response(Problem(error=str(error)), status)
    if isinstance(error, TooMany):
        response.headers["Retry-After"] = str(error.retry_after)
    elif isinstance(error, Unidentified):
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
