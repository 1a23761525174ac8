"""A pool's topics on a Kafka cluster."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path

from berth.log.base import Batch, Log, LogError, Partition, Positions, Reader, Span, Writer
from berth.log.kafka import topic_checks, topic_creation, writer
from berth.log.kafka.cluster import Cluster, TopicInfo
from berth.log.kafka.producer import Producer
from berth.log.kafka.properties import ClientProperties
from berth.log.kafka.reader import KafkaReader
from berth.log.layout import TOPICS, check_pool, name_warnings, settings_of
from berth.model.topics import OPTIONAL, STATE


class KafkaLog(Log):
    def __init__(self, servers: str, pool: str, kafka_config: Path | None = None) -> None:
        self.pool = check_pool(pool)
        self._cluster = Cluster(servers, pool, ClientProperties(kafka_config))
        self._publisher: Producer | None = None
        self._publishing = asyncio.Lock()

    async def close(self) -> None:
        self._cluster.connections.close()
        if self._publisher:
            await self._publisher.close()
        await asyncio.sleep(0)  # Lets the sockets close.

    async def ensure_topics(self, extra: Sequence[str] = ()) -> list[str]:
        topics = {topic: settings_of(topic) for topic in (*TOPICS, *extra)}
        if warnings := name_warnings(self.pool, is_new=False):
            name_warnings(self.pool, is_new=STATE not in await self._describe([STATE]))
        try:
            found = await topic_creation.create_missing(self._cluster, topics)
        except LogError:
            for topic in set(OPTIONAL).difference(extra, await self._describe(OPTIONAL)):
                del topics[topic]
            found = await topic_creation.create_missing(self._cluster, topics)
        await topic_checks.check_writable(self._cluster, found)
        return warnings + await topic_checks.warnings(self._cluster, {t: found[t] for t in topics})

    async def unwritable(self, topics: Sequence[str]) -> dict[str, str]:
        return await topic_creation.unwritable(self._cluster, topics)

    async def check_election(self, role: str) -> None:
        await writer.check_election(self._cluster, role)

    async def topic_ids(self, topics: Sequence[str]) -> dict[str, str]:
        return {topic: info.id for topic, info in (await self._describe(topics)).items() if info.id}

    async def publish(self, batch: Batch) -> None:
        if not [settings_of(topic) for topic, messages in batch.items() if messages]:
            return
        async with self._publishing:
            if self._publisher is None or self._publisher.is_closed:
                self._publisher = Producer(self._cluster)
                await self._publisher.start()
            await self._publisher.write(batch)

    async def spans(self, topic: str) -> dict[Partition, Span]:
        cluster = self._cluster
        info = (await self._describe([topic])).get(topic)
        if info is None:
            return {}
        cluster.check(info.error, f"read {cluster.full_name(topic)}")
        partitions = [(topic, number) for number in sorted(info.leaders)]
        starts, ends = await cluster.starts(partitions), await cluster.ends(partitions)
        return {partition: Span(starts[partition], ends[partition]) for partition in partitions}

    @asynccontextmanager
    async def follow(
        self,
        topics: Sequence[str],
        start: Positions | None = None,
        *,
        topic_ids: Mapping[str, str] | None = None,
    ) -> AsyncIterator[Reader]:
        reader = KafkaReader(self._cluster, topics, start, topic_ids or {})
        try:
            await reader.open()
            yield reader
        finally:
            await reader.close()

    def lead(self, role: str) -> AbstractAsyncContextManager[Writer]:
        return writer.lead(self._cluster, role)

    async def _describe(self, topics: Sequence[str]) -> dict[str, TopicInfo]:
        return await self._cluster.retry(partial(self._cluster.describe, topics))
