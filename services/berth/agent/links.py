"""An agent's way to the scheduler: over the bus, or over MQTT through the bridge."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Protocol

from berth.client.transport import BusTransport, Transport
from berth.log.base import Log
from berth.model.topics import NODES


class Link(Transport, Protocol):
    """Each call raises `LogUnavailable` in an outage."""

    def connect(self) -> AbstractAsyncContextManager[None]: ...

    async def send_heartbeat(self, heartbeat: bytes) -> None: ...

    async def listen(self, seconds: float) -> None:
        """Pass the time until the next heartbeat."""


class BusLink(BusTransport):
    def __init__(self, log: Log, node: str) -> None:
        super().__init__(log, node)
        self._key = node.encode()

    def connect(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def send_heartbeat(self, heartbeat: bytes) -> None:
        await self._log.publish({NODES: [(self._key, heartbeat)]})

    async def listen(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
