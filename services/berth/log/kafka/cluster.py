"""Connections to a cluster's brokers, and what they know of topics and offsets."""

import asyncio
import logging
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from typing import Any, NamedTuple, TypeVar

from aiokafka.conn import create_conn
from aiokafka.errors import KafkaError, for_code
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest, OffsetResetStrategy

from berth.log.base import LogError, LogUnavailable, Partition, Positions
from berth.log.kafka import failures
from berth.log.kafka.properties import ClientProperties

# It logs each retry as an error, and at DEBUG the bytes of a login. Berth reports failures itself.
if logging.getLogger("aiokafka").level == logging.NOTSET:
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)

REQUEST_SECONDS = 10.0
# Long enough to ride out a change of leader, and short enough that an outage is soon told.
PATIENCE_SECONDS = 5.0
READ_UNCOMMITTED, READ_COMMITTED = 0, 1
UNKNOWN_TOPIC = 3
TOPIC_DENIED = 29
# The kinds of coordinator.
GROUP, TRANSACTION = 0, 1
_CONNECT_SECONDS = 8.0

Address = tuple[str, int]
T = TypeVar("T")


class TopicInfo(NamedTuple):
    error: int
    # By partition. None while it has no leader.
    leaders: dict[int, Address | None]
    replicas: int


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


class Channel:
    """One connection to each broker. A broker answers a connection's requests in turn."""

    def __init__(self, properties: ClientProperties) -> None:
        self._properties = properties
        self._connections: dict[Address, Any] = {}
        self._connecting: dict[Address, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def send(self, address: Address, request: Any, seconds: float = REQUEST_SECONDS) -> Any:
        connection = None
        try:
            connection = await self._connect(address)
            async with asyncio.timeout(seconds):
                return await connection.send(request)
        except (OSError, KafkaError, UnicodeError) as error:
            if connection:
                connection.close()
            raise failures.of_connection(show(address), error) from error

    async def supports(self, address: Address, api_key: int) -> bool:
        try:
            return api_key in (await self._connect(address))._versions
        except (OSError, KafkaError) as error:
            raise failures.of_connection(show(address), error) from error

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    async def _connect(self, address: Address) -> Any:
        connection = self._connections.get(address)
        if connection and connection.connected():
            return connection
        async with asyncio.timeout(_CONNECT_SECONDS), self._connecting[address]:
            connection = self._connections.get(address)
            if not (connection and connection.connected()):
                connection = self._connections[address] = await create_conn(
                    *address, request_timeout_ms=120_000, **self._properties.connection
                )
            return connection


class Cluster:
    """A pool's view of a cluster. Topics go by their short names."""

    def __init__(self, servers: str, pool: str, properties: ClientProperties) -> None:
        # The one that answered last comes first.
        self._contacts = parse_servers(servers)
        self.servers = ",".join(map(show, self._contacts))
        self.pool = pool
        self.properties = properties
        self.channel = Channel(properties)
        self.brokers: dict[int, Address] = {}
        self.controller: Address | None = None
        # What this process has committed: the broker marks it as such only after it has answered.
        self.committed: Positions = {}
        self._leaders: dict[Partition, Address | None] = {}

    def full_name(self, topic: str) -> str:
        return f"{self.pool}.{topic}"

    def short_name(self, name: str) -> str:
        return name[len(self.pool) + 1 :]

    def check(self, code: int, doing: str, detail: str | None = None) -> None:
        if code:
            error = for_code(code)(detail) if detail else for_code(code)()
            raise failures.of_request(self.servers, doing, error)

    async def ask_any(self, request: Any) -> Any:
        problems = []
        for address in dict.fromkeys([*self._contacts, *self.brokers.values()]):
            try:
                response = await self.channel.send(address, request)
            except LogUnavailable as problem:
                problems.append(problem)
            else:
                self._contacts = list(dict.fromkeys([address, *self._contacts]))
                return response
        raise problems[0]

    async def patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Try again for a few seconds, unless the cluster has never answered at all."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        pause = 0.002
        while True:
            try:
                return await attempt()
            except LogUnavailable:
                self._leaders.clear()
                if not self.brokers or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(pause)
            pause = min(1.5 * pause, 0.2)

    async def describe(self, topics: Collection[str] | None) -> dict[str, TopicInfo]:
        """The named topics that exist or are denied, or with None all of the pool's."""
        names = None if topics is None else [self.full_name(topic) for topic in topics]
        response = await self.ask_any(MetadataRequest(names, allow_auto_topic_creation=False))
        self.brokers = {id: (host, port) for id, host, port, *_ in response.brokers} or self.brokers
        self.controller = self.brokers.get(response.controller_id)
        found = {}
        for error, name, _, partitions in response.topics:
            if error != UNKNOWN_TOPIC and name.startswith(f"{self.pool}."):
                topic = self.short_name(name)
                leaders = {number: self.brokers.get(id) for _, number, id, *_ in partitions}
                replicas = min((len(partition[3]) for partition in partitions), default=0)
                found[topic] = TopicInfo(error, leaders, replicas)
                self._leaders |= {(topic, number): leader for number, leader in leaders.items()}
        return found

    async def coordinator(self, kind: int, name: str, doing: str) -> Address:
        found = await self.ask_any(FindCoordinatorRequest(name, kind))
        self.check(found.error_code, doing)
        return found.host, found.port

    async def starts(self, partitions: Collection[Partition]) -> Positions:
        return await self.patiently(lambda: self._offsets(partitions, OffsetResetStrategy.EARLIEST))

    async def ends(self, partitions: Collection[Partition]) -> Positions:
        """The last stable offsets, once they cover what this process has committed."""

        async def attempt() -> Positions:
            ends = await self._offsets(partitions, OffsetResetStrategy.LATEST)
            if any(end < self.committed.get(partition, 0) for partition, end in ends.items()):
                raise LogUnavailable(f"Kafka at {self.servers} has yet to finish a transaction.")
            return ends

        return await self.patiently(attempt)

    async def uncommitted_ends(self, partitions: Collection[Partition]) -> Positions:
        latest = OffsetResetStrategy.LATEST
        return await self.patiently(lambda: self._offsets(partitions, latest, READ_UNCOMMITTED))

    async def _offsets(
        self, partitions: Collection[Partition], which: int, isolation: int = READ_COMMITTED
    ) -> Positions:
        if not all(map(self._leaders.get, partitions)):
            await self.describe({topic for topic, _ in partitions})
        wanted: dict[Address, dict[str, list[tuple[int, int]]]] = {}
        for topic, number in partitions:
            name, leader = self.full_name(topic), self._leaders.get((topic, number))
            if leader is None:
                raise self.leaderless((topic, number))
            wanted.setdefault(leader, {}).setdefault(name, []).append((number, which))
        offsets = {}
        for leader, topics in wanted.items():
            request = OffsetRequest(-1, isolation, list(topics.items()))
            for name, answers in (await self.channel.send(leader, request)).topics:
                for number, error, _, offset in answers:
                    self.check(error, f"read {name}")
                    offsets[self.short_name(name), number] = offset
        return offsets

    def leaderless(self, partition: Partition) -> LogUnavailable:
        topic, number = partition
        return LogUnavailable(
            f"Kafka at {self.servers} has no broker for partition {number} of "
            f"{self.full_name(topic)}."
        )
