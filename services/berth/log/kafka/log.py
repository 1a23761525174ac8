"""A pool's topics on a Kafka cluster."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from berth.log.base import (
    Batch,
    Fenced,
    Log,
    LogUnavailable,
    Partition,
    Positions,
    Reader,
    Span,
    Writer,
)
from berth.log.kafka import admin, hanging
from berth.log.kafka.cluster import Cluster
from berth.log.kafka.election import Candidate
from berth.log.kafka.producer import Producer
from berth.log.kafka.properties import ClientProperties
from berth.log.kafka.reader import KafkaReader
from berth.log.layout import TOPICS, check_pool, settings_of
from berth.log.provisioning import ROLES, seat_name

_SETTLE_SECONDS = 1.0


class KafkaWriter(Writer):
    def __init__(self, candidate: Candidate, producer: Producer, deposed: str) -> None:
        self._candidate = candidate
        self._producer = producer
        self._deposed = deposed

    async def commit(self, batch: Batch) -> None:
        if not self._candidate.is_seated:
            raise Fenced(self._deposed)
        await self._producer.write(batch)


class KafkaLog(Log):
    def __init__(self, servers: str, pool: str, kafka_config: Path | None = None) -> None:
        self.pool = check_pool(pool)
        self._cluster = Cluster(servers, pool, ClientProperties(kafka_config))
        self._publisher: Producer | None = None
        self._publishing = asyncio.Lock()

    async def close(self) -> None:
        self._cluster.channel.close()
        if self._publisher:
            await self._publisher.drop()
        await asyncio.sleep(0)  # Lets the sockets close.

    async def ensure_topics(self, extra: Sequence[str] = ()) -> list[str]:
        topics = {topic: settings_of(topic) for topic in (*TOPICS, *extra)}
        found = await admin.create_missing(self._cluster, topics)
        return await admin.warnings(self._cluster, {topic: found[topic] for topic in topics})

    async def publish(self, batch: Batch) -> None:
        if not [settings_of(topic) for topic, messages in batch.items() if messages]:
            return
        async with self._publishing:
            if self._publisher is None or self._publisher.is_spent:
                self._publisher = Producer(self._cluster)
                await self._publisher.start()
            await self._publisher.write(batch)

    async def spans(self, topic: str) -> dict[Partition, Span]:
        cluster = self._cluster
        info = (await cluster.patiently(partial(cluster.describe, [topic]))).get(topic)
        if info is None:
            return {}
        cluster.check(info.error, f"read {cluster.full_name(topic)}")
        partitions = [(topic, number) for number in sorted(info.leaders)]
        starts, ends = await cluster.starts(partitions), await cluster.ends(partitions)
        return {partition: Span(starts[partition], ends[partition]) for partition in partitions}

    @asynccontextmanager
    async def follow(
        self, topics: Sequence[str], start: Positions | None = None
    ) -> AsyncIterator[Reader]:
        reader = KafkaReader(self._cluster, topics, start)
        try:
            await reader.open()
            yield reader
        finally:
            await reader.close()

    @asynccontextmanager
    async def lead(self, role: str) -> AsyncIterator[Writer]:
        seat = seat_name(self.pool, role)
        async with AsyncExitStack() as stack:
            candidate = Candidate(self._cluster, seat)
            stack.push_async_callback(candidate.withdraw)
            await candidate.win()
            producer = Producer(self._cluster, seat)
            stack.push_async_callback(producer.drop)
            await self._fence(producer, role)
            yield KafkaWriter(
                candidate, producer, f"Another {role} may have taken over the pool {self.pool}."
            )
            # So that whoever reads after a clean stop finds the last commit.
            with suppress(LogUnavailable, TimeoutError):
                async with asyncio.timeout(_SETTLE_SECONDS):
                    await self._cluster.ends(list(self._cluster.committed))

    async def _fence(self, producer: Producer, role: str) -> None:
        """On return, all that earlier writers wrote is either visible or aborted for good."""
        cluster = self._cluster
        await cluster.describe([])
        committed = await hanging.last_was_committed(cluster, seat_name(self.pool, role))
        await producer.start()
        cluster.committed.clear()
        partitions = await hanging.find_hanging(cluster, list(ROLES[role].writes))
        if not partitions:
            return
        if committed is None:
            hanging.refuse_to_guess(cluster, partitions)
            return
        ends = await cluster.uncommitted_ends(hanging.surely_ours(partitions))
        await producer.end_hanging(partitions, committed)
        cluster.committed |= ends
        await cluster.ends(list(cluster.committed))
