"""How a route is declared, and what its handler is given."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from enum import Enum
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import msgspec
from aiohttp import web
from msgspec import Struct, inspect

from berth.model.api import Caller, Problem
from berth.model.errors import BerthError, Forbidden, NotFound
from berth.model.limits import MAX_MESSAGE_BYTES, MAX_NAME_LENGTH
from berth.model.text import first_few
from berth.runtime.tasks import cancel_and_wait
from berth.server.backend import Backend
from berth.server.limits import Allowance
from berth.wire.codec import UNREADABLE, decoder, encode

T = TypeVar("T")
Q = TypeVar("Q", bound=Struct)

JSON, JSON_LINES = "application/json", "application/jsonl"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

_BODY_SECONDS = 30.0
# A quiet stream gets an empty line, so that either end notices when the other has gone.
_QUIET_SECONDS = 10.0

_decoder: Callable[[Any], Callable[[bytes], Any]] = cache(partial(decoder, own=False))


class Access(Enum):
    ANYONE = "anyone"
    # Any user, and under the public prefix anyone. It shows no payload or output.
    VIEWER = "viewer"
    # Any user. The handler checks whose the workload is.
    USER = "user"
    ADMIN = "admin"


class Route(NamedTuple):
    method: str
    # After the API's prefix, unless it `is_absolute`.
    path: str
    access: Access
    # Its docstring is the description. It returns a struct, a dict or a response.
    handler: Callable[["Call"], Awaitable[object]]
    # The types of its parameters, body and answer, for the OpenAPI file too.
    query: type[Struct] | None = None
    body: Any = None
    # A list is for answers that share no tag, and so cannot be a union.
    reply: Any = None
    # The answer is JSON Lines, each a `reply`.
    is_stream: bool = False
    # It may wait or stream, so it takes the caller's turn itself, and only while it computes.
    waits: bool = False
    max_body: int = MAX_MESSAGE_BYTES
    # It lies outside the API: the page's files, and the routes that the recorder released.
    is_absolute: bool = False
    # Its answers other than 200 and errors, by status.
    other_replies: Mapping[int, Any] = {}


Handler = TypeVar("Handler", bound=Callable[["Call"], Awaitable[object]])


class Routes(list[Route]):
    def add(
        self, method: str, path: str, access: Access, **details: Any
    ) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            details.setdefault("waits", method != "GET" or details.get("is_stream", False))
            self.append(Route(method, path, access, handler, **details))
            return handler

        return register


class HttpError(BerthError):
    """For a status that no other error stands for."""

    def __init__(self, status: int, message: str, **more: Any) -> None:
        super().__init__(message)
        self.status = status
        self.problem = Problem(error=message, **more)


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(body=encode(value), status=status, content_type=JSON, headers=HEADERS)


class Call:
    """One request, from a caller who has the access that its route asks for."""

    def __init__(
        self,
        request: web.Request,
        route: Route,
        path: Mapping[str, str],
        backend: Backend,
        allowance: Allowance,
        identify: Callable[[], Awaitable[Caller]],
    ) -> None:
        self.request = request
        self.route = route
        self.path = path
        self.backend = backend
        self.allowance = allowance
        self.user: Caller | None = None
        self.streamed: web.StreamResponse | None = None
        self._identify = identify

    @property
    def caller(self) -> Caller:
        """Not for a route that may be public, which has `user`."""
        assert self.user is not None
        return self.user

    def name(self, parameter: str) -> str:
        """From the path. A long one would make the search for similar names slow."""
        if len(name := self.path[parameter]) > MAX_NAME_LENGTH:
            raise NotFound(f"no {parameter} is longer than {MAX_NAME_LENGTH} characters")
        return name

    def require_owner(self, id: str, owner: str | None) -> None:
        if not self.caller.may_act_for(owner):
            raise not_yours(id, owner)

    def query(self, kind: type[Q]) -> Q:
        """A parameter that takes several values is repeated."""
        given, lists = self.request.query, _list_fields(kind)
        if unknown := [name for name in given if name not in kind.__struct_encode_fields__]:
            known = ", ".join(kind.__struct_encode_fields__)
            raise BerthError(f"no such parameter: {first_few(unknown)[:200]}. Use {known}")
        fields = {name: given.getall(name) if name in lists else given[name] for name in given}
        try:
            return msgspec.convert(fields, kind, strict=False)
        except msgspec.ValidationError as error:
            raise BerthError(f"a parameter is not valid: {str(error)[:300]}") from None

    async def read(self) -> bytes:
        request, most = self.request, self.route.max_body
        too_large = HttpError(413, f"the body is over this route's limit of {most:,} bytes")
        if (request.content_length or 0) > most:
            raise too_large
        if request.can_read_body and request.headers.get("Content-Encoding"):
            raise HttpError(415, "send the body as it is, with no Content-Encoding")
        data = bytearray()
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for chunk in request.content.iter_any():
                    data += chunk
                    self.allowance.charge_bytes(len(chunk))
                    if len(data) > most:
                        raise too_large
        except TimeoutError:
            raise HttpError(408, f"the body did not come within {_BODY_SECONDS:g} s") from None
        return bytes(data)

    async def body(self, kind: type[T] | Any) -> T:
        """No body counts as an empty object."""
        try:
            found: T = _decoder(kind)(await self.read() or b"{}")
        except UNREADABLE as error:
            raise BerthError(f"the body is not valid: {str(error)[:300]}") from None
        return found

    async def stream(self, batches: AsyncGenerator[list[bytes]]) -> web.StreamResponse:
        """Send lines of JSON until they end, the client leaves, or its rights are withdrawn.

        An empty batch sends the headers. Until then, an error still gets its status.
        """
        response, rights = web.StreamResponse(headers=HEADERS), self.user
        response.content_type = JSON_LINES
        response.headers["X-Accel-Buffering"] = "no"  # Or nginx would hold the lines back.
        async with aclosing(_paced(batches)) as paced:
            async for lines in paced:
                if self.user and await self._identify() != rights:
                    raise Forbidden("your rights have changed")
                if self.streamed is None:
                    await response.prepare(self.request)
                    self.streamed = response
                await response.write(b"\n".join([*(lines or [b""]), b""]))
                await asyncio.sleep(0)
        return response


def not_yours(id: str, owner: str | None) -> Forbidden:
    whose = f"{owner}'s: ask them or an admin" if owner else "no user's: ask an admin"
    return Forbidden(f"{id} is {whose}")


def only_for_admins(action: str) -> Forbidden:
    return Forbidden(f"only an admin may {action}: the config lists them under `admins`")


async def _paced(batches: AsyncGenerator[list[bytes]]) -> AsyncGenerator[list[bytes]]:
    """The batches, and an empty one whenever none has come for a while."""
    while True:
        coming = asyncio.ensure_future(anext(batches, None))
        try:
            while not (await asyncio.wait([coming], timeout=_QUIET_SECONDS))[0]:
                yield []
            if (lines := coming.result()) is None:
                return
            yield lines
        except BaseException:
            await cancel_and_wait(coming)
            await batches.aclose()
            raise


@cache
def _list_fields(kind: type[Struct]) -> set[str]:
    info = inspect.type_info(kind)
    assert isinstance(info, inspect.StructType)
    return {each.encode_name for each in info.fields if isinstance(each.type, inspect.VarTupleType)}
