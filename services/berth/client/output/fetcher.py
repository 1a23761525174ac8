"""Asking a node for a chunk of a pod's output, over the bus."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from weakref import WeakValueDictionary

from msgspec.structs import replace

from berth.log.base import Log, Message, Reader, ends_of
from berth.model.errors import BerthError
from berth.model.output import OutputRead, OutputRequested
from berth.model.topics import OUTPUT, OUTPUT_REQUESTS
from berth.runtime.tasks import cancel_and_wait, is_set_within, run_together
from berth.wire.codec import UNREADABLE, decoder, encode

# A node has this long beyond a request's own wait. Half way, the request is sent once more.
PATIENCE_SECONDS = 8.0
# For each user of a server. The bytes also bound what the topic holds.
REQUESTS_A_SECOND = 200
BYTES_A_SECOND = 8 << 20

_BURST_SECONDS = 1.0
_BATCH = 200
_BATCH_BYTES = 2 << 20
_IDLE_SECONDS = 30.0
_OUTAGE_SECONDS = 1.0


decode_answer: Callable[[bytes], OutputRead] = decoder(OutputRead, own=False)


class Throttle:
    """Keeps all of one user's streams to their share of the bus."""

    def __init__(self) -> None:
        self._paid_until = 0.0
        self._turn = asyncio.Lock()

    async def take_turn(self) -> None:
        async with self._turn:
            await asyncio.sleep(self._paid_until - _BURST_SECONDS - monotonic())
            self.charge(1 / REQUESTS_A_SECOND)

    def charge(self, seconds: float) -> None:
        self._paid_until = max(self._paid_until, monotonic()) + seconds


class OutputFetcher:
    """Asks agents for what their pods have written. It reads the bus only while it is in use."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._throttles: WeakValueDictionary[str, Throttle] = WeakValueDictionary()
        # By request: the node that was asked, and its answer.
        self._asked: dict[bytes | None, tuple[str, asyncio.Future[OutputRead]]] = {}
        self._unsent: list[Message] = []
        self._has_unsent = asyncio.Event()
        self._is_listening = asyncio.Event()
        self._exchange: asyncio.Task[None] | None = None

    def throttle_of(self, user: str) -> Throttle:
        return self._throttles.setdefault(user, Throttle())

    async def close(self) -> None:
        if self._exchange:
            await cancel_and_wait(self._exchange)

    async def ask(self, request: OutputRequested, throttle: Throttle) -> OutputRead | None:
        """None if the node does not answer. It sets the `request_id`, which nobody can guess."""
        await throttle.take_turn()
        request = replace(request, request_id=secrets.token_hex(12))
        key, loop = request.request_id.encode(), asyncio.get_running_loop()
        answer: asyncio.Future[OutputRead] = loop.create_future()
        self._asked[key] = request.node, answer
        try:
            # The node's time runs only once the bus can be heard.
            while not (self._is_listening.is_set() or answer.done()):
                if self._exchange is None or self._exchange.done():
                    self._exchange = asyncio.create_task(self._keep_exchanging())
                await is_set_within(self._is_listening, _OUTAGE_SECONDS)
            for each in (request, replace(request, wait_seconds=0)):
                if not answer.done():
                    self._unsent.append((each.node.encode(), encode(each)))
                    self._has_unsent.set()
                    await asyncio.wait([answer], timeout=each.wait_seconds + PATIENCE_SECONDS / 2)
            if not answer.done():
                return None
            throttle.charge(len(answer.result().data) / BYTES_A_SECOND)
            return answer.result()
        finally:
            del self._asked[key]
            if answer.done():
                answer.exception()  # Or asyncio logs that nobody looked.

    async def _keep_exchanging(self) -> None:
        try:
            async with self._log.follow([OUTPUT], ends_of(await self._log.spans(OUTPUT))) as reader:
                self._is_listening.set()
                await run_together(self._send(), self._receive(reader))
        except BerthError as error:
            for _, answer in self._asked.values():
                if not answer.done():
                    answer.set_exception(error)
        finally:
            self._is_listening.clear()
            self._unsent.clear()

    async def _send(self) -> None:
        """One write at a time, as users' submissions go the same way."""
        while True:
            await self._has_unsent.wait()
            self._has_unsent.clear()
            messages, self._unsent = self._unsent, []
            await self._log.publish_repeatable({OUTPUT_REQUESTS: messages})

    async def _receive(self, reader: Reader) -> None:
        used = monotonic()
        while self._asked or monotonic() - used < _IDLE_SECONDS:
            for record in await reader.poll(_BATCH, _IDLE_SECONDS, max_bytes=_BATCH_BYTES):
                if record.key in self._asked:
                    used, (node, answer) = monotonic(), self._asked[record.key]
                    with suppress(*UNREADABLE):
                        read = decode_answer(record.value or b"")
                        if read.node == node and not answer.done():
                            answer.set_result(read)
        self._is_listening.clear()
