"""Connections to brokers."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from typing import Any

from aiokafka.errors import KafkaConnectionError, KafkaError

from berth.log.kafka import failures
from berth.log.kafka.addresses import Address, show
from berth.log.kafka.internals import Connection, silenced
from berth.log.kafka.properties import ClientProperties

REQUEST_SECONDS = 10.0
_CONNECT_SECONDS = 8.0


async def _ask(connection: Connection, request: Any, seconds: float) -> Any:
    try:
        async with asyncio.timeout(seconds):
            return await connection.send(request)
    except (OSError, KafkaError, UnicodeError):
        connection.close()
        raise


class Connections:
    """One connection to each broker. A broker answers a connection's requests in turn."""

    def __init__(self, properties: ClientProperties) -> None:
        self._properties = properties
        self._open: dict[Address, Connection] = {}
        self._connecting: dict[Address, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def send(self, address: Address, request: Any, seconds: float = REQUEST_SECONDS) -> Any:
        """Only for requests that may be repeated."""
        used = self._open.get(address)
        with silenced():
            try:
                if used and used.connected():
                    # A broker tells that a login has expired by hanging up at the next request.
                    with suppress(KafkaConnectionError):
                        return await _ask(used, request, seconds)
                return await _ask(await self._connect(address), request, seconds)
            except (OSError, KafkaError, UnicodeError) as error:
                raise failures.of_connection(show(address), error) from error

    def disconnect(self, address: Address) -> None:
        if connection := self._open.pop(address, None):
            with silenced():
                connection.close()

    def close(self) -> None:
        for address in list(self._open):
            self.disconnect(address)

    async def _connect(self, address: Address) -> Connection:
        connection = self._open.get(address)
        if connection and connection.connected():
            return connection
        async with asyncio.timeout(_CONNECT_SECONDS), self._connecting[address]:
            connection = self._open.get(address)
            if not (connection and connection.connected()):
                settings = self._properties.connection
                connection = Connection(*address, request_timeout_ms=120_000, **settings)
                await connection.connect()
                self._open[address] = connection
            return connection
