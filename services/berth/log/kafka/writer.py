"""A role's leader: it wins the election, fences its predecessor, and writes while it can."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from berth.log.base import Batch, Fenced, LogError, LogUnavailable, Writer
from berth.log.kafka import hanging, topic_checks
from berth.log.kafka.cluster import GROUP, Cluster, TopicInfo, abandon
from berth.log.kafka.election import Candidate
from berth.log.kafka.producer import Producer
from berth.log.roles import leader_id, written_by_leader
from berth.model.topics import REPLIES_PREFIX, replies_topic, tenant_of

_SETTLE_SECONDS = 1.0
_WATCH_SECONDS = 1.0


class KafkaWriter(Writer):
    def __init__(self, candidate: Candidate, producer: Producer, deposed: str) -> None:
        self._candidate = candidate
        self._producer = producer
        self._deposed = deposed

    async def commit(self, batch: Batch) -> None:
        if not self._candidate.is_leader:
            raise Fenced(self._deposed)
        await self._producer.write(batch)

    def keep_to(self, topic: str, partitions: int) -> None:
        self._producer.keep_to(topic, partitions)


async def check_election(cluster: Cluster, role: str) -> None:
    id = leader_id(cluster.pool, role)

    async def ask_coordinators() -> None:
        await cluster.coordinator(GROUP, id, f"join the group {id}")
        await cluster.transaction_state(id, f"use the transactional id {id}")

    await cluster.describe([])
    await cluster.retry(ask_coordinators)


@asynccontextmanager
async def lead(cluster: Cluster, role: str) -> AsyncIterator[Writer]:
    async with AsyncExitStack() as stack:
        candidate = Candidate(cluster, leader_id(cluster.pool, role))
        stack.push_async_callback(candidate.withdraw)
        await _win(cluster, role, candidate)
        producer = await _fence(cluster, role, stack)
        stack.callback(setattr, cluster, "outage", None)
        stack.callback(asyncio.create_task(_guard(cluster, role, producer)).cancel)
        deposed = f"Another {role} may have taken over the pool {cluster.pool}."
        yield KafkaWriter(candidate, producer, deposed)
        # So that whoever reads after a clean stop finds the last commit.
        with suppress(LogUnavailable, TimeoutError):
            async with asyncio.timeout(_SETTLE_SECONDS):
                await cluster.ends(list(cluster.committed))


async def _win(cluster: Cluster, role: str, candidate: Candidate) -> None:
    tasks = [asyncio.create_task(candidate.win()), asyncio.create_task(_watch(cluster, role))]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        min(done, key=tasks.index).result()
    finally:
        abandon(tasks)


async def _guard(cluster: Cluster, role: str, producer: Producer) -> None:
    try:
        await _watch(cluster, role, producer)
    except (LogError, LogUnavailable) as failure:
        producer.fail(failure)
        # An idle leader commits nothing, so it has to hear of this from its readers.
        cluster.outage = failure


async def _watch(cluster: Cluster, role: str, producer: Producer | None = None) -> None:
    """Raises once the role's topics have taken no writes for longer than a failover lasts.

    The group's coordinator may be the one broker that is left, and then the election sees no fault.
    """
    topics, failing_since = _named(written_by_leader(role)), None
    while True:
        # Taken before the pause, by the end of which every broker has heard of a new topic.
        known = set(topics).intersection(producer.topic_ids if producer else ())
        await asyncio.sleep(_WATCH_SECONDS)
        try:
            found = await cluster.describe(topics)
            if producer:
                producer.check_topics(known, found)
            await topic_checks.check_writable(cluster, found)
            failing_since = None
        except LogUnavailable:
            failing_since = failing_since or time.monotonic()
            if time.monotonic() - failing_since > cluster.patience:
                raise


def _named(topics: Sequence[str]) -> list[str]:
    return [topic for topic in topics if topic != REPLIES_PREFIX]


async def _written(cluster: Cluster, role: str) -> dict[str, TopicInfo]:
    """With tenants' replies, in which a transaction can hang like anywhere else."""
    topics = written_by_leader(role)
    found = await cluster.describe(_named(topics))
    if REPLIES_PREFIX in topics:
        every = await cluster.describe(None)
        replies = map(replies_topic, filter(None, map(tenant_of, every)))
        found |= {topic: every[topic] for topic in replies if topic in every}
    return found


async def _fence(cluster: Cluster, role: str, stack: AsyncExitStack) -> Producer:
    """On return, all that earlier writers wrote is either visible or aborted for good."""
    id = leader_id(cluster.pool, role)

    async def start_producer() -> Producer:
        producer = Producer(cluster, id)
        stack.push_async_callback(producer.close)
        await producer.start()
        return producer

    await cluster.describe([])
    committed = await hanging.last_was_committed(cluster, id)
    producer = await start_producer()
    cluster.committed.clear()
    written = await cluster.retry(partial(_written, cluster, role))
    ends = await cluster.uncommitted_ends(
        [(topic, n) for topic, info in written.items() if not info.error for n in info.leaders]
    )
    partitions = await hanging.find_hanging(cluster, ends)
    if committed is None:
        hanging.refuse_to_guess(cluster, partitions)
    elif partitions:
        await hanging.end_hanging(cluster, id, partitions, committed)
        cluster.committed |= {each: ends[each] for each in hanging.surely_ours(partitions)}
        await cluster.ends(list(cluster.committed))
        producer = await start_producer()
    producer.expect(written, ends)
    return producer
