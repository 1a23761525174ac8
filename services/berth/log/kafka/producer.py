"""Writes through aiokafka's producer, with a deadline on everything and no second try.

The producer retries for ever, and after some errors can neither go on nor stop. So the first
error of any kind is its last: it is dropped, and the caller starts another.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import chain, zip_longest
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError
from aiokafka.partitioner import murmur2
from aiokafka.producer import sender

from berth.log.base import Batch, Fenced, LogUnavailable, Message, Partition, Positions
from berth.log.kafka import failures
from berth.log.kafka.admin import create_missing
from berth.log.kafka.cluster import REQUEST_SECONDS, TRANSACTION, Cluster
from berth.log.layout import check_record_size, settings_of

# A transaction that follows another closely is turned away until the first one's markers are
# written, which takes a millisecond or two. aiokafka would wait 20 before it asked again.
sender.BACKOFF_OVERRIDE = 0.002

_TRANSACTION_TIMEOUT_MS = 15_000
_PROGRESS_SECONDS = 15.0
_DIAGNOSIS_SECONDS = 2.0
# Under a broker's default limit for a batch, in case someone else created the topic.
_BATCH_BYTES = 900 << 10
# A broker drops a connection that sends a request of 100 MiB, and a request spans topics.
_UNACKNOWLEDGED_BYTES = 64 << 20


class Producer:
    def __init__(self, cluster: Cluster, transactional_id: str | None = None) -> None:
        self._cluster = cluster
        self._transactional_id = transactional_id
        self._existing: set[str] = set()
        self.is_spent = False
        self._client = AIOKafkaProducer(
            bootstrap_servers=cluster.servers.split(","),
            enable_idempotence=True,
            transactional_id=transactional_id,
            transaction_timeout_ms=_TRANSACTION_TIMEOUT_MS,
            max_batch_size=_BATCH_BYTES,
            compression_type=cluster.properties.compression,
            request_timeout_ms=int(REQUEST_SECONDS * 1000),
            retry_backoff_ms=30,
            **cluster.properties.connection,
        )

    async def start(self) -> None:
        """With a transactional id, this fences the earlier writer and ends its transaction."""
        seat = self._transactional_id
        doing = f"use the transactional id {seat}" if seat else "write any topic"
        try:
            async with self._last_if_it_fails(doing):
                # aiokafka does not say why it could not connect, so our own connection goes first.
                await self._cluster.describe([])
                await self._client.start()
        except LogUnavailable as error:
            if seat and isinstance(error.__cause__, TimeoutError):
                # Nor does it say that it has been waiting for a coordinator.
                with suppress(TimeoutError):
                    async with asyncio.timeout(_DIAGNOSIS_SECONDS):
                        await self._cluster.coordinator(TRANSACTION, seat, doing)
            raise

    async def write(self, batch: Batch) -> None:
        if self.is_spent:
            raise Fenced("This writer gave up its seat after an error.")
        batch = {topic: messages for topic, messages in batch.items() if messages}
        if not batch:
            return
        names = ", ".join(map(self._cluster.full_name, batch))
        async with self._last_if_it_fails(f"write {names}") as deadline:
            batches = await self._pack(batch)
            if self._transactional_id is None:
                await self._deliver(batches, deadline)
                return
            await self._client.begin_transaction()
            # aiokafka would commit even though a batch had failed, so each is awaited first.
            ends = await self._deliver(batches, deadline)
            await self._client.commit_transaction()
            self._cluster.committed |= ends

    async def end_hanging(self, partitions: list[Partition], commit: bool) -> None:
        """An empty transaction's markers also end what an earlier writer left open."""
        async with self._last_if_it_fails("end a hanging transaction"):
            await self._client.begin_transaction()
            for topic, number in partitions:
                partition = TopicPartition(self._cluster.full_name(topic), number)
                self._client._txn_manager.maybe_add_partition_to_txn(partition)
            await (self._client.commit_transaction if commit else self._client.abort_transaction)()

    async def drop(self) -> None:
        """End it without a flush. aiokafka's own `stop` waits for a broker that may be gone."""
        self.is_spent = True
        client = self._client
        client._closed = True
        while tasks := [task for task in _tasks_of(client._sender) if task.cancel()]:
            await asyncio.wait(tasks, timeout=0.01)
        for future in _futures_of(client):
            if future and not future.cancel() and not future.cancelled():
                future.exception()  # Or asyncio would log it as never retrieved.
        closing = asyncio.create_task(client.client.close())
        await asyncio.wait([closing], timeout=0.5)
        closing.cancel()

    @asynccontextmanager
    async def _last_if_it_fails(self, doing: str) -> AsyncIterator[asyncio.Timeout]:
        try:
            try:
                async with asyncio.timeout(_PROGRESS_SECONDS) as deadline:
                    yield deadline
            except (KafkaError, OSError, AssertionError) as error:
                # Once its sender has failed, aiokafka answers each call with a bare assertion.
                task = self._client._sender.sender_task
                failed = task and task.done() and not task.cancelled() and task.exception()
                raise failures.of_request(self._cluster.servers, doing, failed or error) from error
        except BaseException:
            await self.drop()
            raise

    async def _pack(self, batch: Batch) -> list[tuple[Partition, Any]]:
        cluster = self._cluster
        if unknown := batch.keys() - self._existing:
            for topic, info in (await create_missing(cluster, unknown)).items():
                cluster.check(info.error, f"write {cluster.full_name(topic)}")
            self._existing |= unknown
        by_partition = []
        for topic, messages in batch.items():
            count = len(await self._client.partitions_for(cluster.full_name(topic)))
            shares = _spread(messages, 1 if settings_of(topic).ordered else count)
            for number, share in shares.items():
                by_partition.append([((topic, number), part) for part in self._split(topic, share)])
        # Each partition's first batch goes first, so that they join the transaction in one request.
        return list(filter(None, chain.from_iterable(zip_longest(*by_partition))))

    def _split(self, topic: str, messages: Sequence[Message]) -> Iterator[Any]:
        now = time.time_ns() // 1_000_000
        part = self._client.create_batch()
        for key, value in messages:
            if part.append(timestamp=now, key=key, value=value) is None:
                yield part
                part = self._client.create_batch()
                part.append(timestamp=now, key=key, value=value)
            if part.size() > _BATCH_BYTES:
                check_record_size(topic, len(key or b"") + len(value or b""))
        yield part

    async def _deliver(
        self, batches: list[tuple[Partition, Any]], deadline: asyncio.Timeout
    ) -> Positions:
        ends: Positions = {}
        sent: list[tuple[Partition, int, asyncio.Future[Any]]] = []
        unacknowledged = 0

        def extend_deadline() -> None:
            deadline.reschedule(asyncio.get_running_loop().time() + _PROGRESS_SECONDS)

        async def await_deliveries() -> None:
            for partition, count, delivery in sent:
                ends[partition] = (await delivery).offset + count
            sent.clear()
            extend_deadline()

        try:
            for (topic, number), part in batches:
                count, size = part.record_count(), part.size()
                unacknowledged += size
                if unacknowledged > _UNACKNOWLEDGED_BYTES:
                    await await_deliveries()
                    unacknowledged = size
                name = self._cluster.full_name(topic)
                delivery = await self._client.send_batch(part, name, partition=number)
                sent.append(((topic, number), count, delivery))
                extend_deadline()
            await await_deliveries()
        finally:
            for _, _, delivery in sent:
                if not delivery.cancel() and not delivery.cancelled():
                    delivery.exception()
        return ends


def _spread(messages: Sequence[Message], partitions: int) -> dict[int, Sequence[Message]]:
    """By key, as Java's clients do. Messages without one stay together, and so in order."""
    if partitions == 1:
        return {0: messages}
    shares: dict[int, list[Message]] = {}
    for message in messages:
        number = 0 if message[0] is None else (murmur2(message[0]) & 0x7FFFFFFF) % partitions
        shares.setdefault(number, []).append(message)
    return dict(shares)


def _tasks_of(owner: object) -> Iterator[asyncio.Task[Any]]:
    """The tasks that run methods of `owner`. aiokafka keeps no list of them that we can reach."""
    for task in asyncio.all_tasks():
        frame = getattr(task.get_coro(), "cr_frame", None)
        if frame and frame.f_locals.get("self") is owner:
            yield task


def _futures_of(client: Any) -> Iterator[asyncio.Future[Any] | None]:
    yield client._txn_manager._transaction_waiter
    accumulator = client._message_accumulator
    for batch in chain(accumulator._pending_batches, *accumulator._batches.values()):
        yield batch._drain_waiter
        if batch.future.done():
            yield batch.future
