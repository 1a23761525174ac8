"""The way to a `berth server`: over HTTP, HTTPS or a Unix socket."""

import asyncio
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache
from time import monotonic
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from yarl import URL

from berth.client.target import Server
from berth.log.base import LogError, LogUnavailable
from berth.model.api import PREFIX, Problem
from berth.model.errors import BerthError, Forbidden, NotFound
from berth.wire.codec import UNREADABLE, decoder, encode, tolerant_decoder

T = TypeVar("T")

# The server answers a wait, and writes to a stream, well within the second of these.
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=45)
_RATE_PATIENCE_SECONDS = 60.0
_CONNECTIONS = 32
_ERRORS: dict[int, type[BerthError]] = {
    401: LogError,
    403: Forbidden,
    404: NotFound,
    **dict.fromkeys((429, 502, 503, 504), LogUnavailable),
}

_decode_problem: Callable[[bytes], Problem] = decoder(Problem)
_decoder: Callable[[Any], Callable[[bytes], Any]] = cache(tolerant_decoder)


def segment(name: str) -> str:
    """An id or a name as one level of a path."""
    return quote(name, safe="", errors="replace")


class Connection:
    """An outage raises `LogUnavailable` and wrong credentials `LogError`, as they do on the bus."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self._session: aiohttp.ClientSession | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def call(
        self, method: str, path: str, kind: type[T] | Any, query: object = None, body: object = None
    ) -> T:
        """`path` comes after `/api/v1`. `query` is a struct or a dict, and `body` may be bytes."""
        async with self.request(method, path, query, body) as response:
            data = await response.read()
        found: T = self.decode(_decoder(kind), data)
        return found

    def decode(self, decode: Callable[[bytes], T], data: bytes) -> T:
        try:
            return decode(data)
        except UNREADABLE as error:
            raise LogError(f"{self.server} did not answer as Berth does: {error}") from None

    async def lines(self, path: str, query: object = None) -> AsyncGenerator[list[bytes]]:
        """A stream of JSON Lines, in batches as they come."""
        async with self.request("GET", path, query) as response:
            rest = bytearray()
            async for chunk in response.content.iter_any():
                rest += chunk
                if b"\n" in chunk:
                    whole, _, rest = rest.rpartition(b"\n")
                    if lines := [line for line in bytes(whole).split(b"\n") if line]:
                        yield lines

    @asynccontextmanager
    async def request(
        self, method: str, path: str, query: object = None, body: object = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """It keeps to the server's rate limit, and raises what the server refuses."""
        url = URL(f"{self.server.base_url}{PREFIX}{path}{_query_text(query)}", encoded=True)
        data = body if body is None or isinstance(body, bytes) else encode(body)
        headers = {} if data is None else {"Content-Type": "application/json"}
        deadline = monotonic() + _RATE_PATIENCE_SECONDS
        try:
            while True:
                async with self._open().request(
                    method, url, data=data, headers=headers, allow_redirects=False
                ) as response:
                    if response.status < 300:
                        yield response
                        return
                    error = await self._error(response)
                if response.status != 429 or monotonic() > deadline:
                    raise error
                pause = response.headers.get("Retry-After", "")
                await asyncio.sleep(min(int(pause), 10) if pause.isdecimal() else 1)
        except aiohttp.ClientConnectorCertificateError as error:
            raise LogError(
                f"the certificate of {self.server} is not trusted: "
                f"{error.certificate_error}. Name its authority's file in SSL_CERT_FILE."
            ) from None
        except aiohttp.ClientSSLError:
            raise LogError(f"{self.server} does not speak TLS: try http://") from None
        except aiohttp.ClientError as error:
            number = getattr(error, "errno", None) or 0
            cause = os.strerror(number) if number > 0 else str(error) or type(error).__name__
            is_hung_up = isinstance(error, aiohttp.ServerDisconnectedError)
            may_want_tls = is_hung_up and self.server.address.startswith("http:")
            raise LogUnavailable(
                f"cannot reach the server at {self.server}: {cause}. "
                f"Is `berth server` running?{' If it has TLS, use https://' * may_want_tls}"
            ) from None

    def _open(self) -> aiohttp.ClientSession:
        if self._session is None:
            path, token = self.server.socket, self.server.token
            # Its own, so that a command can import aiohttp without the cost of the authorities.
            tls = self.server.address.lower().startswith("https:") and ssl.create_default_context()
            self._session = aiohttp.ClientSession(
                connector=aiohttp.UnixConnector(path, limit=_CONNECTIONS)
                if path
                else aiohttp.TCPConnector(limit=_CONNECTIONS, ssl=tls or True),
                headers={"Authorization": f"Bearer {token}"} if token else {},
                timeout=_TIMEOUT,
            )
        return self._session

    async def _error(self, response: aiohttp.ClientResponse) -> BerthError:
        message = f"{self.server} answered {response.status} {response.reason}"
        with suppress(*UNREADABLE):
            problem = _decode_problem(await response.read())
            return _ERRORS.get(response.status, BerthError)(problem.error)
        if response.status >= 500 or response.status == 429:
            return LogUnavailable(message)
        return LogError(f"{message}. Check that --server names a `berth server` or `berth up`.")


def _query_text(query: object) -> str:
    fields = {name: v for name, v in msgspec.to_builtins(query or {}).items() if v is not None}
    fields |= {name: str(v).lower() for name, v in fields.items() if isinstance(v, bool)}
    return f"?{urlencode(fields, doseq=True, errors='replace')}" if fields else ""
