"""Takes requests for output within bounds, so that no flood keeps the agent from its work."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from prometheus_client import Counter

from berth.agent.host.probes import in_thread
from berth.agent.links import Link
from berth.agent.output.files import PodOutput
from berth.model.errors import BerthError
from berth.model.output import OutputRead, OutputRequested, OutputState
from berth.runtime.context import Context
from berth.runtime.tasks import cancel_and_wait
from berth.wire.codec import UNREADABLE, decoder, encode
from berth.wire.events import request_in

T = TypeVar("T")

_MAX_OPEN = 1024
_MAX_REQUEST_BYTES = 16 << 10
# Past this, a request is answered without its wait.
_MAX_WAITING = 128
_MAX_READING = 4
_MAX_THREADS = 2 * _MAX_WAITING
_READ_SECONDS = 5.0

_decode: Callable[[bytes], OutputRequested] = decoder(OutputRequested, own=False)


class _Lane:
    """Logs and named files each have one, so that a user's dead mount holds up no log."""

    def __init__(self) -> None:
        self.waiting = 0
        # Held until the answer is sent, which bounds the chunks in memory.
        self.reading = asyncio.Semaphore(_MAX_READING)
        # With those that hang.
        self._threads = threading.Semaphore(_MAX_THREADS)

    async def call(self, work: Callable[[], T], seconds: float) -> T:
        def work_and_leave() -> T:
            try:
                return work()
            finally:
                self._threads.release()

        if not self._threads.acquire(blocking=False):
            raise TimeoutError
        try:
            return await in_thread(work_and_leave, seconds)
        except RuntimeError:  # No thread could be started.
            self._threads.release()
            raise TimeoutError from None


class OutputService:
    def __init__(self, node: str, directory: Path, link: Link, context: Context) -> None:
        self._node, self._link = node, link
        self._root = directory.expanduser().resolve()
        self._logs, self._named = _Lane(), _Lane()
        self._open: set[asyncio.Task[None]] = set()
        # Heartbeats and reports go the same way, and so wait for one answer at most.
        self._sending = asyncio.Lock()
        requests = Counter(
            "berth_agent_output_requests_total",
            "Requests for a pod's output.",
            ["result"],
            registry=context.registry,
        )
        self._answered, self._dropped = requests.labels("answered"), requests.labels("dropped")

    async def run(self) -> None:
        try:
            await self._link.take_requests(self._take)
        finally:
            await cancel_and_wait(*self._open)

    def _take(self, data: bytes) -> None:
        if len(self._open) >= _MAX_OPEN or len(data) > _MAX_REQUEST_BYTES:
            self._dropped.inc()
            return
        task = asyncio.create_task(self._answer(data))
        self._open.add(task)
        task.add_done_callback(self._open.discard)

    async def _answer(self, data: bytes) -> None:
        try:
            request = _decode(data)
            if request.node != self._node:
                raise ValueError(f"this is the node {self._node}")
        except UNREADABLE as error:
            if request_id := request_in(data)[0]:
                await self._send(self._refusal(request_id, f"The request is not valid: {error}"))
            else:
                self._dropped.inc()
            return
        output, lane = PodOutput(self._root, request), self._named if request.file else self._logs
        if request.wait_seconds and lane.waiting < _MAX_WAITING:
            lane.waiting += 1
            try:
                with suppress(TimeoutError):
                    await lane.call(output.await_news, request.wait_seconds + 1)
            finally:
                lane.waiting -= 1
        async with lane.reading:
            try:
                answer = await lane.call(output.read, _READ_SECONDS)
            except TimeoutError:
                answer = self._refusal(request.request_id, "Its file system does not answer")
            await self._send(answer)

    def _refusal(self, request_id: str, message: str) -> OutputRead:
        state = OutputState.REFUSED
        return OutputRead(
            request_id=request_id, node=self._node, state=state, message=message[:200]
        )

    async def _send(self, answer: OutputRead) -> None:
        try:
            async with self._sending:
                await self._link.send_output(answer.request_id, encode(answer))
        except BerthError:  # The reader asks again.
            self._dropped.inc()
        else:
            self._answered.inc()
