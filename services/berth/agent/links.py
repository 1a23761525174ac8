"""An agent's way to the scheduler: over the bus, or over MQTT through the bridge."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from typing import Protocol

from berth.client.execution.transport import BusTransport, Transport
from berth.client.output.requests import follow_requests
from berth.log.base import Log
from berth.model.topics import NODES, OUTPUT
from berth.runtime.logs import Logger


class Link(Transport, Protocol):
    """Each call raises `LogUnavailable` in an outage."""

    def connect(self) -> AbstractAsyncContextManager[None]: ...

    async def send_heartbeat(self, heartbeat: bytes) -> None: ...

    async def listen(self, seconds: float) -> None:
        """Pass the time until the next heartbeat."""

    async def take_requests(self, take: Callable[[bytes], None]) -> None:
        """Pass on each request for output from now on. No outage or missing right ends it."""

    async def send_output(self, request_id: str, answer: bytes) -> None: ...


class BusLink(BusTransport):
    def __init__(self, log: Log, node: str, logger: Logger) -> None:
        super().__init__(log, node)
        self._logger = logger
        self._key = node.encode()

    def connect(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def send_heartbeat(self, heartbeat: bytes) -> None:
        await self._log.publish({NODES: [(self._key, heartbeat)]})

    async def listen(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def take_requests(self, take: Callable[[bytes], None]) -> None:
        async with aclosing(follow_requests(self._log, self._logger, self._node)) as batches:
            async for records in batches:
                for record in records:
                    if record.value:
                        take(record.value)

    async def send_output(self, request_id: str, answer: bytes) -> None:
        await self._log.publish_repeatable({OUTPUT: [(request_id.encode(), answer)]})
