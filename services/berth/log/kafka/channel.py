"""Addresses of brokers, and connections to them."""

import asyncio
import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

from aiokafka.errors import KafkaConnectionError, KafkaError

from berth.log.base import LogError
from berth.log.kafka import failures
from berth.log.kafka.internals import Connection, silenced
from berth.log.kafka.properties import ClientProperties

REQUEST_SECONDS = 10.0
_CONNECT_SECONDS = 8.0

Address = tuple[str, int]


def parse_servers(servers: str) -> list[Address]:
    addresses = []
    for server in servers.rstrip("/").split(","):
        match = re.fullmatch(
            r"(?:kafka://)?(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?",
            server.strip(),
        )
        if match is None or not 0 < int(match[3] or 9092) < 65536:
            # Not quoted: it may hold a password.
            raise LogError(
                "The bus must be kafka://HOST:PORT[,HOST:PORT]. "
                "Credentials go in a file, named with --kafka-config."
            )
        addresses.append((match[1] or match[2], int(match[3] or 9092)))
    return addresses


def show(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


async def _ask(connection: Connection, request: Any, seconds: float) -> Any:
    try:
        async with asyncio.timeout(seconds):
            return await connection.send(request)
    except (OSError, KafkaError, UnicodeError):
        connection.close()
        raise


class Channel:
    """One connection to each broker. A broker answers a connection's requests in turn."""

    def __init__(self, properties: ClientProperties) -> None:
        self._properties = properties
        self._connections: dict[Address, Connection] = {}
        self._connecting: dict[Address, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def send(self, address: Address, request: Any, seconds: float = REQUEST_SECONDS) -> Any:
        """Only for requests that may be repeated."""
        used = self._connections.get(address)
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
        if connection := self._connections.pop(address, None):
            with silenced():
                connection.close()

    def close(self) -> None:
        for address in list(self._connections):
            self.disconnect(address)

    async def _connect(self, address: Address) -> Connection:
        connection = self._connections.get(address)
        if connection and connection.connected():
            return connection
        async with asyncio.timeout(_CONNECT_SECONDS), self._connecting[address]:
            connection = self._connections.get(address)
            if not (connection and connection.connected()):
                settings = self._properties.connection
                connection = Connection(*address, request_timeout_ms=120_000, **settings)
                await connection.connect()
                self._connections[address] = connection
            return connection
