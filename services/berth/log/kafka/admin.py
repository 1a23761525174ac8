"""Creates topics, and checks the settings of those that exist."""

from collections.abc import Collection
from functools import partial

from aiokafka.protocol.admin import CreateTopicsRequest, DescribeConfigsRequest

from berth.log.base import LogError, LogUnavailable
from berth.log.kafka.cluster import TOPIC_DENIED, Cluster, TopicInfo
from berth.log.provisioning import REPLICAS, kafka_configs, risks

_TOPIC_EXISTS = 36
_TOPIC_RESOURCE = 2
_CREATE_SECONDS = 30


async def create_missing(cluster: Cluster, topics: Collection[str]) -> dict[str, TopicInfo]:
    """Returns all of `topics`. One that this user may not even see has an error, and no more."""
    found = await cluster.patiently(partial(cluster.describe, topics))
    if missing := [topic for topic in topics if topic not in found]:
        await cluster.patiently(partial(_create, cluster, missing))
        found |= await cluster.patiently(partial(_created, cluster, missing))
    return found


async def _create(cluster: Cluster, topics: list[str]) -> None:
    await cluster.describe([])
    if cluster.controller is None:
        raise LogUnavailable(f"Kafka at {cluster.servers} has no controller yet.")
    replicas = min(REPLICAS, len(cluster.brokers))
    wanted = [
        (cluster.full_name(topic), 1, replicas, (), list(kafka_configs(topic, replicas).items()))
        for topic in topics
    ]
    request = CreateTopicsRequest(wanted, _CREATE_SECONDS * 1000, validate_only=False)
    response = await cluster.channel.send(cluster.controller, request, _CREATE_SECONDS)
    for name, error, detail in response.topic_errors:
        if error == TOPIC_DENIED:
            raise LogError(
                f"The topic {name} does not exist, and this user may not create it. "
                "Ask an administrator to run `berth init`, or what `berth init --print` shows."
            )
        if error != _TOPIC_EXISTS:
            cluster.check(error, f"create {name}", detail)


async def _created(cluster: Cluster, topics: list[str]) -> dict[str, TopicInfo]:
    found = await cluster.describe(topics)
    for topic in topics:
        if topic not in found or not found[topic].leaders.get(0):
            raise cluster.leaderless((topic, 0))
    return found


async def warnings(cluster: Cluster, topics: dict[str, TopicInfo]) -> list[str]:
    """Of the topics whose configs this user may not see, only the shape is checked."""
    visible = {topic: info for topic, info in topics.items() if not info.error}
    if not visible:
        return []
    resources = [(_TOPIC_RESOURCE, cluster.full_name(topic), None) for topic in visible]
    response = await cluster.patiently(partial(cluster.ask_any, DescribeConfigsRequest(resources)))
    configs = {
        cluster.short_name(name): {key: value for key, value, *_ in entries if value is not None}
        for _, _, _, name, entries in response.resources
    }
    brokers = len(cluster.brokers)
    return [
        f"The topic {cluster.full_name(topic)} {risk}"
        for topic, info in visible.items()
        for risk in risks(topic, len(info.leaders), info.replicas, brokers, configs.get(topic, {}))
    ]
