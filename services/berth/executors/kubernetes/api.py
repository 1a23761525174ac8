"""Requests to the API server: paced, and repeated while it is away or asks for patience."""

import asyncio
import random
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from typing import Generic, TypeVar

import aiohttp
import msgspec
from aiolimiter import AsyncLimiter
from kubernetes_asyncio.client import ApiClient
from msgspec import Raw, Struct, field

from berth import __version__
from berth.backoff import Backoff
from berth.executors.kubernetes.credentials import Credentials
from berth.executors.kubernetes.objects import Document, Object
from berth.model.errors import BerthError
from berth.runtime.context import Context

T = TypeVar("T", bound=Object)

Query = Mapping[str, str | int]

_PAGE = 500
_REQUEST_SECONDS = 70
# A watch is renewed this often, so that a connection that died in silence is soon found out.
_WATCH_SECONDS = 60
_BACKOFF = Backoff(0.2, 5.0)
_LONGEST_RETRY_AFTER_SECONDS = 300
_BROKEN = (aiohttp.ClientError, TimeoutError, OSError)


class Refused(BerthError):
    """The API server answered, and the same request would get the same answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Status(Struct):
    code: int = 0
    message: str = ""


class _PageMetadata(Struct, rename="camel"):
    resource_version: str = ""
    continue_: str = field(name="continue", default="")


class _Page(Struct, Generic[T]):
    metadata: _PageMetadata
    items: list[T] | None = None


class _Change(Struct):
    type: str
    object: Raw


class Api:
    """`before_write` is called right before each write is sent, and may raise."""

    def __init__(
        self,
        credentials: Credentials,
        context: Context,
        per_second: float,
        before_write: Callable[[], None],
    ) -> None:
        self._credentials = credentials
        self._context = context
        self._before_write = before_write
        try:
            self._client = ApiClient(credentials.configuration)
        except OSError as error:
            raise BerthError(f"the kubeconfig's certificates cannot be used: {error}") from None
        self._client.user_agent = f"berth/{__version__}"
        burst = max(per_second, 1)
        self._limiter = AsyncLimiter(burst, burst / per_second)
        self._quiet_until = 0.0
        self._has_answered = False
        self._is_away = False

    async def aclose(self) -> None:
        await self._client.close()

    async def get(self, path: str, kind: type[T]) -> T:
        return msgspec.json.decode(await self._fetch("GET", path), type=kind)

    async def create(self, path: str, body: Document) -> None:
        await self._fetch("POST", path, body=body)

    async def patch(self, path: str, seen: T, patch: Document) -> T:
        """A merge patch, which is refused with 409 unless the object is still as it was `seen`."""
        meta = seen.metadata
        precondition = {"uid": meta.uid, "resourceVersion": meta.resource_version}
        body = patch | {"metadata": patch.get("metadata", {}) | precondition}
        return msgspec.json.decode(await self._fetch("PATCH", path, body=body), type=type(seen))

    async def some(self, path: str, kind: type[T], query: Query, most: int) -> list[T]:
        """The first `most` objects. A page may be empty and still not be the last."""
        items: list[T] = []
        async for page in self._pages(path, kind, query):
            items += page.items or ()
            if len(items) >= most:
                break
        return items[:most]

    async def all(self, path: str, kind: type[T], query: Query) -> tuple[list[T], str]:
        """Every object as of one moment, and the version to watch from."""
        pages = [page async for page in self._pages(path, kind, query)]
        items = [item for page in pages for item in page.items or ()]
        return items, pages[-1].metadata.resource_version

    async def watch(
        self, path: str, kind: type[T], query: Query, version: str
    ) -> AsyncGenerator[tuple[bool, T]]:
        """Each change after `version`, and whether it is a deletion, until it raises `Refused`."""
        while True:
            seconds = _WATCH_SECONDS + random.randrange(_WATCH_SECONDS // 4)
            asked: Query = {
                **query,
                "watch": "true",
                "allowWatchBookmarks": "true",
                "resourceVersion": version,
                "timeoutSeconds": seconds,
            }
            with suppress(*_BROKEN):
                async with await self._open("GET", path, asked, None, 2 * seconds) as response:
                    async for line in _lines(response):
                        change = msgspec.json.decode(line, type=_Change)
                        if change.type == "ERROR":
                            status = msgspec.json.decode(change.object, type=_Status)
                            raise Refused(status.code, status.message)
                        if change.type == "BOOKMARK":
                            mark = msgspec.json.decode(change.object, type=Object)
                            version = mark.metadata.resource_version
                            continue
                        item = msgspec.json.decode(change.object, type=kind)
                        version = item.metadata.resource_version
                        yield change.type == "DELETED", item
            await asyncio.sleep(_BACKOFF.first)

    async def _pages(self, path: str, kind: type[T], query: Query) -> AsyncGenerator[_Page[T]]:
        decoder = msgspec.json.Decoder(_Page[kind])  # type: ignore[valid-type]
        asked: Query = {**query, "limit": _PAGE}
        while True:
            page: _Page[T] = decoder.decode(await self._fetch("GET", path, asked))
            yield page
            if not page.metadata.continue_:
                return
            asked = {**asked, "continue": page.metadata.continue_}

    async def _fetch(
        self, method: str, path: str, query: Query | None = None, body: Document | None = None
    ) -> bytes:
        async def fetch() -> bytes:
            opened = await self._open(method, path, query or {}, body, _REQUEST_SECONDS)
            async with opened as answer:
                return await answer.read()

        return await _BACKOFF.retry(fetch, _BROKEN)

    async def _open(
        self, method: str, path: str, query: Query, body: Document | None, seconds: float
    ) -> aiohttp.ClientResponse:
        """Every write has a precondition or a name, so one that is repeated is harmless."""
        loop = asyncio.get_running_loop()
        pauses, may_log_in = _BACKOFF.pauses(), True
        while True:
            while (quiet := self._quiet_until - loop.time()) > 0:
                await asyncio.sleep(quiet)
            await self._limiter.acquire()
            if method != "GET":
                self._before_write()
            try:
                response = await self._send(method, path, query, body, seconds)
                if response.ok:
                    self._note_answer()
                    return response
                status, message = response.status, _message_in(await response.read())
            except _BROKEN as error:
                if isinstance(error, aiohttp.ClientSSLError) and not self._has_answered:
                    raise BerthError(f"{error}: check the kubeconfig's certificates") from None
                self._note_outage(str(error) or "it did not answer in time")
            else:
                if status == 401 and may_log_in:
                    may_log_in = False
                    await self._credentials.renew()
                    continue
                if status == 429:
                    self._quiet_until = max(self._quiet_until, loop.time() + _retry_after(response))
                    continue
                # A webhook that fails for one Job gives a 500, which is no outage.
                if status <= 500 or "Too large resource version" in message:
                    raise Refused(status, message)
                self._note_outage(message)
            await asyncio.sleep(next(pauses))

    async def _send(
        self, method: str, path: str, query: Query, body: Document | None, seconds: float
    ) -> aiohttp.ClientResponse:
        content = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response: aiohttp.ClientResponse = await self._client.call_api(
            path,
            method,
            query_params=list(query.items()),
            header_params={"Accept": "application/json", "Content-Type": content},
            body=body,
            auth_settings=["BearerToken"],
            _preload_content=False,
            _request_timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=10),
        )
        return response

    def _note_outage(self, cause: str) -> None:
        if not self._is_away:
            self._context.logger.warning("waiting for the API server", cause=cause)
        self._is_away, self._context.ready = True, False

    def _note_answer(self) -> None:
        if self._is_away:
            self._context.logger.info("reached the API server")
            self._context.ready = True
        self._is_away, self._has_answered = False, True


async def _lines(response: aiohttp.ClientResponse) -> AsyncGenerator[bytes]:
    """Unlike `readline`, this takes an object of any size, and drops a line that was cut off."""
    rest = b""
    async for chunk in response.content.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line


def _message_in(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_Status).message
    except msgspec.DecodeError:
        return body[:200].decode(errors="replace").strip()


def _retry_after(response: aiohttp.ClientResponse) -> int:
    text = response.headers.get("Retry-After", "")
    return max(1, min(int(text), _LONGEST_RETRY_AFTER_SECONDS)) if text.isdecimal() else 1
