"""Whether existing topics can take a write now, and whether their settings could lose data."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial

from berth.log.base import LogUnavailable
from berth.log.kafka.cluster import Cluster, TopicInfo, abandon
from berth.log.kafka.internals import DescribeConfigsRequest, metadata_request
from berth.log.topic_configs import REPLICAS, in_sync_needed, risks

_TOPIC_RESOURCE, _BROKER_RESOURCE = 2, 4
_COORDINATOR_REPLICAS = "transaction.state.log.replication.factor"


async def check_writable(cluster: Cluster, topics: Mapping[str, TopicInfo]) -> None:
    """A cluster that has lost its quorum goes on listing the dead as in sync, so each is asked."""
    answering: set[int] = set()

    def short_of(needed: Mapping[str, int]) -> dict[str, int]:
        return {
            topic: count
            for topic, count in needed.items()
            if any(len(answering.intersection(p.in_sync)) < count for p in topics[topic].partitions)
        }

    async def ask(broker: int) -> None:
        with suppress(LogUnavailable):
            await cluster.connections.send(brokers[broker], metadata_request([]))
            answering.add(broker)

    brokers = cluster.brokers
    short = short_of({topic: in_sync_needed(info.replicas) for topic, info in topics.items()})
    asked = {asyncio.create_task(ask(broker)) for broker in brokers if short}
    try:
        while asked and short:
            done, asked = await asyncio.wait(asked, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.gather(*done)
            short = short_of(short)
    finally:
        abandon(asked)
    # Whoever made a topic may have settled for fewer replicas than Berth asks for.
    for topic, configs in (await _configs(cluster, short)).items():
        short[topic] = int(configs.get("min.insync.replicas", short[topic]))
    for topic in short_of(short):
        raise LogUnavailable(
            f"Kafka at {cluster.servers} has too few brokers up to write "
            f"{cluster.full_name(topic)}: {len(answering)} answered."
        )


async def _configs(cluster: Cluster, topics: Collection[str]) -> dict[str, dict[str, str]]:
    if not topics:
        return {}
    resources = [(_TOPIC_RESOURCE, cluster.full_name(topic), None) for topic in topics]
    response = await cluster.ask_any(DescribeConfigsRequest(resources))
    return {
        cluster.short_name(name): {key: value for key, value, *_ in entries if value is not None}
        for _, _, _, name, entries in response.resources
    }


async def warnings(cluster: Cluster, topics: dict[str, TopicInfo]) -> list[str]:
    """Of the topics whose configs this user may not see, only the shape is checked."""
    visible = {topic: info for topic, info in topics.items() if not info.error}
    if not visible:
        return []
    configs = await cluster.retry(partial(_configs, cluster, visible))
    brokers = await _size(cluster, visible)
    return [
        f"The topic {cluster.full_name(topic)} {risk}"
        for topic, info in visible.items()
        for risk in risks(topic, len(info.leaders), info.replicas, brokers, configs.get(topic, {}))
    ]


async def _size(cluster: Cluster, topics: dict[str, TopicInfo]) -> int:
    """How many brokers the cluster is meant to have at least, whether or not they are up."""
    placed = (partition.replicas for info in topics.values() for partition in info.partitions)
    size = len(set(cluster.brokers).union(*placed))
    if size >= REPLICAS:
        return size
    id, broker = min(cluster.brokers.items())
    request = DescribeConfigsRequest([(_BROKER_RESOURCE, str(id), [_COORDINATOR_REPLICAS])])
    with suppress(LogUnavailable):
        # A user who may not see the broker's configs gets no entry.
        for *_, entries in (await cluster.send(broker, request)).resources:
            size = max([size, *(int(value) for _, value, *_ in entries if value)])
    return size
