"""A cluster's brokers, which of them are alive, and what they know of topics and offsets."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from aiokafka.errors import for_code

from berth.backoff import Backoff
from berth.log.base import LogError, LogUnavailable, Partition, Positions
from berth.log.kafka import failures
from berth.log.kafka.addresses import Address, parse_servers, show
from berth.log.kafka.connections import REQUEST_SECONDS, Connections
from berth.log.kafka.internals import (
    READ_COMMITTED,
    READ_UNCOMMITTED,
    FindCoordinatorRequest,
    OffsetRequest,
    PartitionState,
    metadata_request,
    topics_in,
    transaction_in,
    transaction_request,
)
from berth.log.kafka.properties import ClientProperties

# Nobody takes over from a lone broker, so its outage is soon told.
PATIENCE_SECONDS = 5.0
# By default a cluster gives a broker up after 9 s, and may first have to elect a controller.
FAILOVER_SECONDS = 20.0
UNKNOWN_TOPIC = 3
TOPIC_DENIED = 29
_UNKNOWN_TRANSACTION = 105
# The kinds of coordinator.
GROUP, TRANSACTION = 0, 1
_EARLIEST, _LATEST = -2, -1
# How long a broker has to answer before the next is asked as well.
_HEAD_START_SECONDS = 0.25
_OVERDUE_SECONDS = 1.0
_WATCH_SECONDS = 0.2
_BACKOFF = Backoff(0.002, 0.3)
_TURN_SECONDS = 5.0

T = TypeVar("T")


class TopicInfo(NamedTuple):
    error: int
    # A topic that is deleted and made again gets another. Empty before Kafka 3.1.
    id: str
    # By partition. None while it has no leader.
    leaders: dict[int, Address | None]
    partitions: list[PartitionState]
    # False only if we asked for our rights, and the broker is new enough to tell them.
    may_write: bool = True

    @property
    def replicas(self) -> int:
        return min((len(partition.replicas) for partition in self.partitions), default=0)


class Cluster:
    """A pool's view of a cluster. Topics go by their short names."""

    def __init__(self, servers: str, pool: str, properties: ClientProperties) -> None:
        # The one that answered last comes first.
        self._contacts = parse_servers(servers)
        self.servers = ",".join(map(show, self._contacts))
        self.pool = pool
        self.properties = properties
        self.connections = Connections(properties)
        # Only those that are alive, as far as the cluster knows.
        self.brokers: dict[int, Address] = {}
        self.controller: Address | None = None
        self.can_fail_over = False
        # Why this process can lead no longer.
        self.outage: failures.Failure | None = None
        # What this process has committed: the broker marks it as such only after it has answered.
        self.committed: Positions = {}
        self._leaders: dict[Partition, Address | None] = {}
        self._last_seen: dict[str, TopicInfo] = {}
        self._coordinators: dict[str, Address] = {}
        self._next_turn = time.monotonic() + _TURN_SECONDS
        self._former_ids: set[str] = set()

    def copy(self) -> "Cluster":
        """With connections of its own, for another event loop."""
        other = Cluster(self.servers, self.pool, self.properties)
        other._contacts, other.can_fail_over = list(self._contacts), self.can_fail_over
        return other

    @property
    def patience(self) -> float:
        """For how many seconds to try again before an outage is told."""
        return FAILOVER_SECONDS if self.can_fail_over else PATIENCE_SECONDS

    def full_name(self, topic: str) -> str:
        return f"{self.pool}.{topic}"

    def short_name(self, name: str) -> str:
        return name[len(self.pool) + 1 :]

    def check(self, code: int, doing: str, detail: str | None = None) -> None:
        if code:
            error = for_code(code)(detail) if detail else for_code(code)()
            raise failures.of_request(self.servers, doing, error)

    async def send(
        self,
        broker: Address,
        request: Any,
        seconds: float = REQUEST_SECONDS,
        connections: Connections | None = None,
    ) -> Any:
        """A frozen broker closes no connection, so we wait only until the cluster gives it up."""
        connections = connections or self.connections
        if len(self.brokers) < 2:
            return await connections.send(broker, request, seconds)

        def leave_if_dead(_: object) -> None:
            if broker not in self.brokers.values() and not deadline.expired():
                deadline.reschedule(0)

        try:
            async with asyncio.timeout(None) as deadline:
                with self.watch_if_overdue([], leave_if_dead):
                    return await connections.send(broker, request, seconds)
        except TimeoutError as error:
            connections.disconnect(broker)
            raise failures.of_connection(show(broker), error) from error

    @contextmanager
    def watch_if_overdue(
        self, topics: Collection[str], see: Callable[[dict[str, TopicInfo]], None]
    ) -> Iterator[None]:
        """If the block takes long, keep `brokers` fresh, and show `see` the topics each time."""

        async def watch() -> None:
            while True:
                with suppress(LogError, LogUnavailable):  # The block has a deadline of its own.
                    see(await self.describe(topics))
                await asyncio.sleep(_WATCH_SECONDS)

        loop = asyncio.get_running_loop()
        started: list[asyncio.Task[None]] = []
        timer = loop.call_later(_OVERDUE_SECONDS, lambda: started.append(loop.create_task(watch())))
        try:
            yield
        finally:
            timer.cancel()
            for task in started:
                task.cancel()

    async def ask_any(self, request: Any) -> Any:
        """The first answer. A broker that is slow to give one costs only its head start."""
        self._take_turns()
        untried = list(dict.fromkeys([*self._contacts, *self.brokers.values()]))
        asked: dict[asyncio.Task[Any], Address] = {}
        problems: list[LogUnavailable] = []
        try:
            while untried or asked:
                if untried:
                    address = untried.pop(0)
                    asked[asyncio.create_task(self.connections.send(address, request))] = address
                done, _ = await asyncio.wait(
                    asked,
                    timeout=_HEAD_START_SECONDS if untried else None,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                for task in done:
                    address = asked.pop(task)
                    try:
                        response = task.result()
                    except LogUnavailable as problem:
                        problems.append(problem)
                    else:
                        self._contacts = list(dict.fromkeys([address, *self._contacts]))
                        return response
            raise problems[0]
        finally:
            abandon(asked)

    def _take_turns(self) -> None:
        """A broker that is cut off from the others would tell us its last view for ever."""
        if len(self.brokers) > 1 and time.monotonic() > self._next_turn:
            self._next_turn = time.monotonic() + _TURN_SECONDS
            chosen = random.choice(list(self.brokers.values()))
            self._contacts = list(dict.fromkeys([chosen, *self._contacts]))

    async def retry(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Try again for a while, unless the cluster has never answered at all."""
        began = time.monotonic()

        def on_failure(error: LogUnavailable) -> None:
            self._leaders.clear()
            if not self.brokers or time.monotonic() - began > self.patience:
                raise error

        return await _BACKOFF.retry(attempt, LogUnavailable, on_failure=on_failure)

    async def describe(
        self, topics: Collection[str] | None, *, with_rights: bool = False
    ) -> dict[str, TopicInfo]:
        """The named topics that exist or are denied, or with None all of the pool's."""
        names = None if topics is None else [self.full_name(topic) for topic in topics]
        response = await self.ask_any(metadata_request(names, with_rights))
        self.brokers = {id: (host, port) for id, host, port, *_ in response.brokers} or self.brokers
        self.controller = self.brokers.get(response.controller_id)
        self.can_fail_over |= len(self.brokers) > 1
        found = {}
        for error, name, id, partitions, may_write in topics_in(response):
            if error != UNKNOWN_TOPIC and name.startswith(f"{self.pool}."):
                leaders = {each.number: self.brokers.get(each.leader) for each in partitions}
                topic = self.short_name(name)
                found[topic] = TopicInfo(error, id, leaders, partitions, may_write)
                if not error:
                    self._remember(topic, found[topic])
        return found

    def _remember(self, topic: str, info: TopicInfo) -> None:
        self.can_fail_over |= info.replicas > 1
        before = self._last_seen.pop(topic, info)
        if before.id != info.id and info.id not in self._former_ids:
            self._former_ids |= {before.id} - {""}
            self.committed = {key: end for key, end in self.committed.items() if key[0] != topic}
        elif before.id != info.id or _epochs(info) < _epochs(before):
            # A broker that has just thawed still takes itself for a leader, with a short log.
            stale, *others = dict.fromkeys([*self._contacts, *self.brokers.values()])
            self._contacts = [*others, stale]
            raise LogUnavailable(f"A broker of Kafka at {self.servers} is behind the others.")
        self._last_seen[topic] = info
        self._leaders |= {(topic, number): leader for number, leader in info.leaders.items()}

    async def coordinator(self, kind: int, name: str, doing: str) -> Address:
        found = await self.ask_any(FindCoordinatorRequest(name, kind))
        self.check(found.error_code, doing)
        return found.host, found.port

    async def transaction_state(self, id: str, doing: str) -> str:
        """Of its last transaction. Empty if there was none, or Kafka is too old to say."""
        coordinator = self._coordinators.pop(id, None)
        coordinator = coordinator or await self.coordinator(TRANSACTION, id, doing)
        error, state = transaction_in(await self.send(coordinator, transaction_request(id)))
        self.check(0 if error == _UNKNOWN_TRANSACTION else error, doing)
        self._coordinators[id] = coordinator
        return state

    async def starts(self, partitions: Collection[Partition]) -> Positions:
        return await self.retry(lambda: self._offsets(partitions, _EARLIEST))

    async def ends(self, partitions: Collection[Partition]) -> Positions:
        """The last stable offsets, once they cover what this process has committed."""

        async def attempt() -> Positions:
            ends = await self._offsets(partitions, _LATEST)
            if any(end < self.committed.get(partition, 0) for partition, end in ends.items()):
                raise LogUnavailable(f"Kafka at {self.servers} has yet to finish a transaction.")
            return ends

        return await self.retry(attempt)

    async def uncommitted_ends(self, partitions: Collection[Partition]) -> Positions:
        return await self.retry(lambda: self._offsets(partitions, _LATEST, READ_UNCOMMITTED))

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
            for name, answers in (await self.send(leader, request)).topics:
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


def abandon(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancel them, and let none be logged for an error that nobody saw."""
    for task in tasks:
        task.cancel()
        task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())


def _epochs(info: TopicInfo) -> int:
    return sum(partition.epoch for partition in info.partitions)
