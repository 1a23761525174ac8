"""Requests to Nomad's HTTP API."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, Self, TypeVar

import aiohttp
import msgspec

from berth.backoff import Backoff
from berth.executors.nomad.endpoint import Endpoint
from berth.model.errors import BerthError

T = TypeVar("T")

# An agent takes 100 connections from one address.
_REQUESTS_AT_ONCE = 16
_REQUEST_SECONDS = 30
_BLOCK_SECONDS = 60
_BACKOFF = Backoff(0.2, 3.0)
_RESTART_SECONDS = 120
_MAX_ERROR_LENGTH = 800


class NomadUnavailable(BerthError):
    """A write that raised this may or may not have happened."""


class NomadRefused(BerthError):
    """Nomad answered with an error. It gives 500 for a bad job and for a lost leader alike."""

    def __init__(self, endpoint: Endpoint, request: str, status: int, text: str) -> None:
        self.status = status
        self.text = " ".join(text.split())[:_MAX_ERROR_LENGTH]
        advice = "Check NOMAD_ADDR, NOMAD_NAMESPACE and NOMAD_REGION."
        if status in (401, 403):
            advice = "Set NOMAD_TOKEN to a token with the policy in docs/nomad.md."
        super().__init__(
            f"Nomad at {endpoint.url} answered {request} with {status}: {self.text}. {advice}"
        )


class Answer(NamedTuple):
    body: bytes
    # For the next blocking query.
    raft_index: int


class Nomad:
    """`before_write` is called at the last moment, and stops the write by raising."""

    def __init__(self, endpoint: Endpoint, before_write: Callable[[], None]) -> None:
        # Until this is set, a denial or a fault of TLS is taken for a wrong setting.
        self.has_worked = False
        self._endpoint = endpoint
        self._before_write = before_write
        self._turns = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._session = aiohttp.ClientSession(headers=endpoint.headers)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def read(self, path: str, kind: type[T], **query: str | int) -> T:
        """It waits out an outage."""
        return self.decode(await self._patiently(lambda: self.ask("GET", path, **query)), kind)

    async def write(self, method: str, path: str, body: object = None, **query: str | int) -> None:
        """For what is safe to repeat. It waits out an outage."""
        await self._patiently(lambda: self.ask(method, path, body, **query))

    async def block(self, path: str, index: int, **query: str | int) -> Answer:
        """Answers once the result has changed since `index`, or else after a while."""
        query |= {"index": index, "wait": f"{_BLOCK_SECONDS}s"}
        send = partial(self._send, "GET", path, None, query, _REQUEST_SECONDS + _BLOCK_SECONDS)
        return await self._despite_restart(send)

    async def ask(self, method: str, path: str, body: object = None, **query: str | int) -> Answer:
        """One try."""
        async with self._turns:
            if method != "GET":
                self._before_write()
            return await self._send(method, path, body, query, _REQUEST_SECONDS)

    def decode(self, answer: Answer, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(answer.body, type=kind)
        except msgspec.DecodeError as error:
            raise BerthError(
                f"{self._endpoint.url} does not answer as Nomad does: {error}. Check NOMAD_ADDR."
            ) from None

    async def _patiently(self, call: Callable[[], Awaitable[Answer]]) -> Answer:
        return await _BACKOFF.retry(partial(self._despite_restart, call), NomadUnavailable)

    async def _despite_restart(self, call: Callable[[], Awaitable[Answer]]) -> Answer:
        """A server that restarts has no leader at first, and knows no token until it has one."""

        def unless_denied(error: NomadRefused) -> None:
            if error.status != 403 or not self.has_worked:
                raise error

        attempt = partial(_unless_leaderless, call)
        return await _BACKOFF.retry(
            attempt, NomadRefused, seconds=_RESTART_SECONDS, on_failure=unless_denied
        )

    async def _send(
        self, method: str, path: str, body: object, query: dict[str, str | int], seconds: float
    ) -> Answer:
        endpoint = self._endpoint
        try:
            async with self._session.request(
                method,
                f"{endpoint.url}/v1/{path}",
                params={**endpoint.scope, **query},
                data=None if body is None else msgspec.json.encode(body),
                ssl=endpoint.tls or True,
                server_hostname=endpoint.server_name,
                # The token would go along.
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(seconds),
            ) as response:
                data = await response.read()
        except aiohttp.ClientSSLError as error:
            raise (NomadUnavailable if self.has_worked else BerthError)(
                f"TLS with Nomad at {endpoint.url} failed: {error.__cause__}. Check NOMAD_ADDR, "
                "NOMAD_CACERT and NOMAD_TLS_SERVER_NAME."
            ) from None
        except (aiohttp.ClientError, OSError) as error:
            cause = getattr(error, "os_error", error)
            raise NomadUnavailable(f"{endpoint.url}: {str(cause) or 'no answer'}") from None
        if response.status >= 300:
            text = data.decode(errors="replace")
            raise NomadRefused(endpoint, f"{method} /v1/{path}", response.status, text)
        index = response.headers.get("X-Nomad-Index", "")
        return Answer(data, int(index) if index.isdecimal() else 0)


async def _unless_leaderless(call: Callable[[], Awaitable[Answer]]) -> Answer:
    try:
        return await call()
    except NomadRefused as error:
        if error.status == 429 or error.status >= 500:
            raise NomadUnavailable(error.text) from None
        raise
