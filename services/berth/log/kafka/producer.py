"""Writes through aiokafka's producer, with a deadline on everything and no second try.

The producer retries for ever, and after some errors can neither go on nor stop. So it runs on a
loop of its own, and the first error of any kind is its last: the loop ends, and the caller starts
another producer.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import chain, repeat, zip_longest
from operator import itemgetter
from typing import Any, TypeVar

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaConnectionError, KafkaError

from berth.log.base import (
    Batch,
    Fenced,
    LogError,
    LogUnavailable,
    Message,
    Partition,
    Positions,
    WithHeaders,
)
from berth.log.kafka import failures
from berth.log.kafka.addresses import show
from berth.log.kafka.cluster import FAILOVER_SECONDS, Cluster, TopicInfo
from berth.log.kafka.internals import BatchBuilder, DefaultRecordBatch, fill
from berth.log.kafka.loop_thread import LoopThread
from berth.log.kafka.partitioning import spread
from berth.log.kafka.topic_creation import create_missing
from berth.log.layout import check_record_size, settings_of
from berth.log.topic_configs import ENOUGH_MESSAGE_BYTES

# A successor's fencing ends a transaction at once, so this can outlast a failover or a slow broker.
TRANSACTION_TIMEOUT_MS = 60_000
# With no batch acknowledged. A coordinator waits 30 s for a frozen broker by default, and a leader
# gains nothing by giving up meanwhile, since its successor would have to wait too.
_PROGRESS_SECONDS, _LEADER_PROGRESS_SECONDS = FAILOVER_SECONDS, 45.0
# Under a broker's default limit for a batch, in case someone else created the topic.
_BATCH_BYTES = 900 << 10
# A broker drops a connection that sends a request of 100 MiB, and a request spans topics.
_UNACKNOWLEDGED_BYTES = 64 << 20
# Until a transaction's markers are written, the next is turned away, and aiokafka then waits this
# long. They take a few milliseconds, so it is quicker to ask the coordinator before beginning.
_TURNED_AWAY_SECONDS = 0.02

T = TypeVar("T")
# aiokafka's batches, each with its partition.
Packed = list[tuple[Partition, Any]]


class Producer:
    def __init__(self, cluster: Cluster, transactional_id: str | None = None) -> None:
        self._cluster = cluster
        self._transactional_id = transactional_id
        self._loop = LoopThread("berth-producer")
        self._client = _Client(cluster, transactional_id)
        self.topic_ids = self._client.topic_ids
        self._failure: failures.Failure | None = None
        self._running: asyncio.Timeout | None = None
        self.is_closed = False

    async def start(self) -> None:
        """With a transactional id, this fences the earlier writer and ends its transaction."""
        id = self._transactional_id
        doing = f"use the transactional id {id}" if id else "write any topic"
        async with self._last_if_it_fails():
            # aiokafka does not say why it could not connect, so our own connection goes first.
            await self._cluster.describe([])
            brokers = list(map(show, self._cluster.brokers.values()))
            await self._run(partial(self._client.start, brokers, doing), ())

    def expect(self, topics: dict[str, TopicInfo], ends: Positions) -> None:
        """Commit nothing to a topic that has taken the place of one of these."""
        self.topic_ids |= {topic: info.id for topic, info in topics.items() if not info.error}
        self._client.ends |= ends

    def keep_to(self, topic: str, partitions: int) -> None:
        self._client.partitions[topic] = partitions

    def check_topics(self, topics: Collection[str], found: dict[str, TopicInfo]) -> None:
        """Fail if any of `topics` that we have known is gone from `found`, or is another one."""
        if deleted := list(map(self._cluster.full_name, _deleted(self.topic_ids, topics, found))):
            self.fail(failures.of_deletion(deleted, is_leader=bool(self._transactional_id)))

    def fail(self, failure: failures.Failure) -> None:
        """The write under way raises it, or else the next."""
        self._failure = self._failure or failure
        if self._running and not self._running.expired():
            self._running.reschedule(0)

    async def write(self, batch: Batch) -> None:
        if self.is_closed:
            raise Fenced("This writer gave up leadership after an error.")
        batch = {topic: messages for topic, messages in batch.items() if messages}
        if not batch:
            return
        cluster = self._cluster
        async with self._last_if_it_fails():
            if unknown := batch.keys() - self.topic_ids.keys():
                for topic, info in (await create_missing(cluster, unknown)).items():
                    cluster.check(info.error, f"write {cluster.full_name(topic)}")
                    self.topic_ids[topic] = info.id
            # On the other thread's core, each message would have to come from this one's cache.
            packed = self._client.pack(batch) if self._client.can_pack(batch) else None
            ends = await self._run(partial(self._client.write, batch, packed), batch)
        if self._transactional_id:
            cluster.committed |= ends

    async def close(self) -> None:
        """End it without a flush."""
        self.is_closed = True
        await self._loop.end()

    async def _run(self, work: Callable[[], Coroutine[Any, Any, T]], topics: Collection[str]) -> T:
        """aiokafka would wait for a frozen broker or a deleted topic until the deadline."""

        def intervene(found: dict[str, TopicInfo]) -> None:
            self._loop.keep_only(self._cluster.brokers.values())
            self.check_topics(topics, found)

        try:
            if not self._failure:
                async with asyncio.timeout(None) as self._running:
                    with self._cluster.watch_if_overdue(topics, intervene):
                        return await self._loop.run(work())
        except TimeoutError:
            pass
        finally:
            self._running = None
        assert self._failure
        raise self._failure

    @asynccontextmanager
    async def _last_if_it_fails(self) -> AsyncIterator[None]:
        try:
            yield
        except BaseException:
            await self.close()
            raise


class _Client:
    """The part that runs on the loop thread. Between writes, any thread may `pack`."""

    def __init__(self, cluster: Cluster, transactional_id: str | None) -> None:
        # No partition of a transaction may have become shorter than this.
        self.ends: Positions = {}
        self.topic_ids: dict[str, str] = {}
        # The most partitions to use, by topic.
        self.partitions: dict[str, int] = {}
        # How many partitions each topic had when it was last written.
        self._counts: dict[str, int] = {}
        self._cluster = cluster.copy()
        self._servers, self._full_name = cluster.servers, cluster.full_name
        self._properties = cluster.properties
        self._transactional_id = transactional_id
        self._producer: Any = None
        self._tasks: set[asyncio.Task[Any]] = set()
        # When the last transaction ended, and the least time that ending one has taken.
        self._last_end, self._quickest_end = -math.inf, math.inf
        self._has_markers = True
        self._asking: asyncio.Task[None] | None = None

    async def start(self, brokers: list[str], doing: str) -> None:
        self._producer = AIOKafkaProducer(
            bootstrap_servers=brokers,
            enable_idempotence=True,
            transactional_id=self._transactional_id,
            transaction_timeout_ms=TRANSACTION_TIMEOUT_MS,
            max_batch_size=_BATCH_BYTES,
            compression_type=self._properties.compression,
            request_timeout_ms=int(FAILOVER_SECONDS * 1000),
            retry_backoff_ms=30,
            **self._properties.connection,
        )
        self._stopper = asyncio.create_task(self._stop_when_cancelled())
        async with self._deadline(doing):
            try:
                await self._producer.start()
            except KafkaConnectionError as error:
                raise LogUnavailable(
                    f"Kafka at {self._servers} names its brokers as {','.join(brokers)}, where "
                    "none answers. If that goes on, check their advertised.listeners."
                ) from error
        self._tasks = asyncio.all_tasks()

    async def write(self, batch: Batch, packed: Packed | None) -> Positions:
        """Returns where each partition now ends."""
        async with self._deadline(f"write {', '.join(map(self._full_name, batch))}") as deadline:
            for topic in batch:
                count = len(await self._producer.partitions_for(self._full_name(topic)))
                if self._counts.get(topic) != count:
                    self._counts[topic], packed = count, None
            batches = packed or self.pack(batch)
            if self._transactional_id is None:
                return await self._deliver(batches, deadline)
            is_back_to_back = time.monotonic() < self._last_end + _TURNED_AWAY_SECONDS
            await self._await_markers(self._transactional_id)
            await self._producer.begin_transaction()
            # aiokafka would commit even though a batch had failed, so each is awaited first.
            ends = await self._deliver(batches, deadline)
            await self._check_first_writes(ends)
            began = time.monotonic()
            await self._producer.commit_transaction()
            self._last_end, self._has_markers = time.monotonic(), False
            self._quickest_end = min(self._quickest_end, self._last_end - began)
            self.ends |= ends
            if is_back_to_back:  # What the caller gathers meanwhile is then in time for the next.
                await self._await_markers(self._transactional_id)
            return ends

    async def _check_first_writes(self, written: Positions) -> None:
        """An offset cannot tell a partition that was always empty from one of a new topic."""
        first = {topic for topic, number in written if not self.ends.get((topic, number))}
        if topics := first and first & {topic for (topic, _), end in self.ends.items() if end}:
            found = await self._cluster.retry(partial(self._cluster.describe, topics))
            if deleted := _deleted(self.topic_ids, topics, found):
                raise failures.of_deletion(list(map(self._full_name, deleted)), is_leader=True)

    @property
    def _patience(self) -> float:
        is_leader = self._transactional_id and self._tasks
        outlasts_a_broker = is_leader and self._cluster.can_fail_over
        return _LEADER_PROGRESS_SECONDS if outlasts_a_broker else _PROGRESS_SECONDS

    async def _await_markers(self, id: str) -> None:
        async def ask() -> None:
            with suppress(LogError, LogUnavailable):  # It only saves time.
                while await self._cluster.transaction_state(id, "commit") == "PrepareCommit":
                    await asyncio.sleep(0.001)

        left = self._last_end + _TURNED_AWAY_SECONDS - time.monotonic()
        # From far away, the markers are written before a question could arrive.
        if not self._has_markers and left > 0 and self._quickest_end < _TURNED_AWAY_SECONDS / 2:
            # It is never cancelled, or a slow login would start over at every commit.
            if self._asking is None or self._asking.done():
                self._asking = asyncio.create_task(ask())
            await asyncio.wait([self._asking], timeout=left)
            self._has_markers = True

    async def _stop_when_cancelled(self) -> None:
        """Or the producer would warn that it was never closed."""
        try:
            await asyncio.Future()
        finally:
            self._cluster.connections.close()
            await self._producer.stop()

    @asynccontextmanager
    async def _deadline(self, doing: str) -> AsyncIterator[asyncio.Timeout]:
        try:
            async with asyncio.timeout(self._patience) as deadline:
                yield deadline
        except (KafkaError, OSError, AssertionError) as error:
            # Once a task of its own has failed, aiokafka answers each call with a bare assertion.
            ended = (t.exception() for t in self._tasks if t.done() and not t.cancelled())
            cause = next((each for each in ended if isinstance(each, KafkaError)), error)
            raise failures.of_request(self._servers, doing, cause) from error

    def can_pack(self, batch: Batch) -> bool:
        return batch.keys() <= self._counts.keys()

    def pack(self, batch: Batch) -> Packed:
        by_partition = []
        for topic, messages in batch.items():
            count, settings = self._counts[topic], settings_of(topic)
            used = 1 if settings.ordered else min(count, self.partitions.get(topic, count))
            for_empty_key = count if settings.partitions > 1 else 0
            shares = spread(_in_columns(messages), used, for_empty_key)
            for number, share in shares.items():
                by_partition.append([((topic, number), part) for part in self._split(topic, share)])
        # Each partition's first batch goes first, so that they join the transaction in one request.
        return list(filter(None, chain.from_iterable(zip_longest(*by_partition))))

    def _split(self, topic: str, messages: WithHeaders) -> Iterator[Any]:
        now, first = time.time_ns() // 1_000_000, 0
        while first < len(messages):
            size = len(messages.keys[first] or b"") + len(messages.values[first] or b"")
            check_record_size(topic, size)
            part = self._new_batch(size)
            first += fill(part, messages, first, now)
            yield part

    def _new_batch(self, first_bytes: int) -> Any:
        if first_bytes < ENOUGH_MESSAGE_BYTES - _BATCH_BYTES:
            return self._producer.create_batch()
        # A broker's limit is on the compressed size, and every client can read gzip.
        is_transactional = self._transactional_id is not None
        return BatchBuilder(0, DefaultRecordBatch.CODEC_GZIP, is_transactional=is_transactional)

    async def _deliver(self, batches: Packed, deadline: asyncio.Timeout) -> Positions:
        ends: Positions = {}
        sent: list[tuple[Partition, int, asyncio.Future[Any]]] = []
        unacknowledged = 0

        def extend_deadline() -> None:
            deadline.reschedule(asyncio.get_running_loop().time() + self._patience)

        async def await_deliveries() -> None:
            for partition, count, delivery in sent:
                offset = (await delivery).offset
                if 0 <= offset < self.ends.get(partition, 0):
                    raise failures.of_deletion([self._full_name(partition[0])], is_leader=True)
                ends[partition] = offset + count
                extend_deadline()
            sent.clear()

        for (topic, number), part in batches:
            count, size = part.record_count(), part.size()
            unacknowledged += size
            if unacknowledged > _UNACKNOWLEDGED_BYTES:
                await await_deliveries()
                unacknowledged = size
            name = self._full_name(topic)
            delivery = await self._producer.send_batch(part, name, partition=number)
            sent.append(((topic, number), count, delivery))
            extend_deadline()
        await await_deliveries()
        return ends


def _in_columns(messages: Sequence[Message] | WithHeaders) -> WithHeaders:
    if isinstance(messages, WithHeaders):
        return messages
    keys, values = map(itemgetter(0), messages), map(itemgetter(1), messages)
    return WithHeaders(keys, values, repeat([], len(messages)))


def _deleted(
    ids: dict[str, str], topics: Collection[str], found: dict[str, TopicInfo]
) -> list[str]:
    """Those of `topics` that had one of `ids`, and are gone from `found` or have another now."""
    return [
        topic
        for topic in topics
        if topic in ids
        and (topic not in found or (not found[topic].error and found[topic].id != ids[topic]))
    ]
