"""The live page and its JSON, which only ever read."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web

from berth.model.errors import BerthError
from berth.recorder.cache import PoolCache, Reading
from berth.recorder.snapshot import LISTS, Query
from berth.runtime.context import Context, Handler
from berth.wire.codec import encode

MAX_ROWS = 500

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

Answer = Callable[[Reading, web.Request], object]


class _Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class LivePage:
    def __init__(self, cache: PoolCache, context: Context) -> None:
        self._cache = cache
        self._context = context
        self._on_loopback = _is_loopback(urlsplit(context.url or "").hostname or "")

    def routes(self) -> dict[str, Handler]:
        return {
            "/api/pool": self._api(self._pool, keep=False),
            "/api/why": self._api(self._why),
            "/api/queues": self._api(_queues),
            "/api/workloads": self._api(_workloads),
            "/api/nodes": self._api(_nodes),
            "/api/decisions": self._api(_decisions),
        }

    def _api(self, answer: Answer, *, keep: bool = True) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            self._check_host(request)
            key = request.path_qs if keep else None
            try:
                body = await self._cache.answer(key, lambda reading: answer(reading, request))
            except (_Refusal, BerthError) as error:
                status = error.status if isinstance(error, _Refusal) else 503
                return _json(encode({"error": str(error)}), status)
            return _json(body, 200)

        return handle

    def _check_host(self, request: web.Request) -> None:
        """Another site can point its own name at 127.0.0.1, and then read this page as its own."""
        host = ""
        with suppress(ValueError):
            host = urlsplit(f"//{request.headers.get('Host', '')}").hostname or ""
        if self._on_loopback and not _is_loopback(host):
            raise web.HTTPForbidden(text="this page answers only to localhost and 127.0.0.1\n")

    def _pool(self, reading: Reading, _: web.Request) -> object:
        return {
            "pool": self._context.pool,
            "now": self._context.clock(),
            "readTime": self._cache.checked_time,
            "refreshSeconds": round(self._cache.life, 1),
            **reading.snapshot.overview,
        }

    def _why(self, reading: Reading, request: web.Request) -> object:
        if "id" not in request.query:
            raise _Refusal(400, "give the workload's id, as in /api/why?id=train-17")
        id_ = request.query["id"]
        explanation = reading.snapshot.explain(id_, self._context.clock())
        if explanation is None:
            raise _Refusal(404, f"no workload {id_[:253]!r} is waiting, running or remembered")
        return explanation


def _queues(reading: Reading, request: web.Request) -> object:
    return reading.snapshot.tree(_query(request.query), set(request.query.getall("toggle", ())))


def _workloads(reading: Reading, request: web.Request) -> object:
    state = request.query.get("state", "waiting")
    if state not in LISTS:
        raise _Refusal(400, "`state` must be waiting, ineligible or admitted")
    queue, array = request.query.get("queue"), request.query.get("array")
    return reading.snapshot.workloads(_query(request.query), state, queue=queue, array=array)


def _nodes(reading: Reading, request: web.Request) -> object:
    return reading.snapshot.nodes(_query(request.query))


def _decisions(reading: Reading, request: web.Request) -> object:
    return _query(request.query).page(reading.decisions)


def _query(parameters: Mapping[str, str]) -> Query:
    def whole(name: str, default: int, most: int) -> int:
        with suppress(ValueError):
            if 0 <= (value := int(parameters.get(name, default))) <= most:
                return value
        raise _Refusal(400, f"`{name}` must be a whole number from 0 to {most}")

    search = parameters.get("search", "").lower()
    return Query(search, whole("offset", 0, 10**9), whole("limit", 50, MAX_ROWS))


def _json(body: bytes, status: int) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/json", headers=_HEADERS)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.rstrip(".").rpartition(".")[2] == "localhost"
