"""Creates topics as well as a cluster allows."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from berth.log.base import LogError, LogUnavailable
from berth.log.kafka.cluster import TOPIC_DENIED, Cluster, TopicInfo
from berth.log.kafka.internals import CreateTopicsRequest
from berth.log.layout import settings_of
from berth.log.topic_configs import REPLICAS, fallbacks, kafka_configs

_TOPIC_EXISTS = 36
_TOO_FEW_BROKERS = 38
# An invalid config, and a violation of the cluster's policy.
_REFUSED = (40, 44)
_CREATE_SECONDS = 30

Configs = dict[str, str]
# An error's code, and the broker's words.
Answer = tuple[int, str | None]


async def create_missing(cluster: Cluster, topics: Collection[str]) -> dict[str, TopicInfo]:
    """Returns all of `topics`. One that this user may not even see has an error, and no more."""
    found = await cluster.retry(partial(cluster.describe, topics))
    if missing := [topic for topic in topics if topic not in found]:
        await cluster.retry(partial(_create, cluster, missing))
        found |= await cluster.retry(partial(_created, cluster, missing))
    return found


async def unwritable(cluster: Cluster, topics: Collection[str]) -> dict[str, str]:
    """Creates what it can. A write that is refused would cost a leader its whole transaction."""
    problems: dict[str, str] = {}

    @contextmanager
    def blaming(topic: str) -> Iterator[None]:
        try:
            yield
        except LogError as problem:
            problems[topic] = str(problem)

    for topic in topics:
        with blaming(topic):
            settings_of(topic)
    legal = [topic for topic in topics if topic not in problems]
    refusal = "The topic does not exist."
    try:
        found = await create_missing(cluster, legal)
    except LogError as error:
        found, refusal = {}, str(error)
    # A broker that has yet to hear of a new topic leaves it out.
    found |= await cluster.retry(partial(cluster.describe, legal, with_rights=True))
    for topic, info in found.items():
        with blaming(topic):
            code = info.error or (0 if info.may_write else TOPIC_DENIED)
            cluster.check(code, f"write {cluster.full_name(topic)}")
    return problems | {topic: refusal for topic in legal if topic not in found}


async def _create(cluster: Cluster, topics: list[str]) -> None:
    await cluster.describe([])
    # Metadata lists only live brokers. The controller also places replicas on those that are down.
    for replicas in range(REPLICAS, 0, -1):
        wanted = {topic: kafka_configs(topic, replicas) for topic in topics}
        answers = await _ask_to_create(cluster, wanted, replicas)
        if refused := {t: wanted[t] for t, (error, _) in answers.items() if error in _REFUSED}:
            allowed = await _most_allowed(cluster, refused, replicas)
            answers |= await _ask_to_create(cluster, allowed, replicas)
        if all(error != _TOO_FEW_BROKERS for error, _ in answers.values()):
            break
    for topic, (error, detail) in answers.items():
        if error == TOPIC_DENIED:
            raise LogError(
                f"The topic {cluster.full_name(topic)} does not exist, and this user may not "
                "create it. Ask an administrator to run `berth init`, or what "
                "`berth init --print` shows."
            )
        if error != _TOPIC_EXISTS:
            cluster.check(error, f"create {cluster.full_name(topic)}", detail)


async def _most_allowed(
    cluster: Cluster, wanted: dict[str, Configs], replicas: int
) -> dict[str, Configs]:
    """A refusal names its cause in free text, so each setting is tried in a dry run."""
    # A compacted topic is never made as another kind.
    allowed = {
        topic: {"cleanup.policy": "compact"} if configs["cleanup.policy"] == "compact" else {}
        for topic, configs in wanted.items()
    }
    for name in dict.fromkeys(name for configs in wanted.values() for name in configs):
        values = {t: fallbacks(name, c[name]) for t, c in wanted.items() if name in c}
        while trials := {t: allowed[t] | {name: left.pop(0)} for t, left in values.items() if left}:
            answers = await _ask_to_create(cluster, trials, replicas, dry_run=True)
            for topic, (error, detail) in answers.items():
                if error in (0, _TOPIC_EXISTS):
                    allowed[topic] = trials[topic]
                    del values[topic]
                elif error not in (*_REFUSED, _TOO_FEW_BROKERS):
                    cluster.check(error, f"create {cluster.full_name(topic)}", detail)
    return allowed


async def _ask_to_create(
    cluster: Cluster, topics: Mapping[str, Configs], replicas: int, *, dry_run: bool = False
) -> dict[str, Answer]:
    if cluster.controller is None:
        raise LogUnavailable(f"Kafka at {cluster.servers} has no controller yet.")
    wanted = [
        (cluster.full_name(t), settings_of(t).partitions, replicas, (), list(configs.items()))
        for t, configs in topics.items()
    ]
    request = CreateTopicsRequest(wanted, _CREATE_SECONDS * 1000, validate_only=dry_run)
    response = await cluster.send(cluster.controller, request, _CREATE_SECONDS)
    return {cluster.short_name(name): (error, why) for name, error, why in response.topic_errors}


async def _created(cluster: Cluster, topics: list[str]) -> dict[str, TopicInfo]:
    found = await cluster.describe(topics)
    for topic in topics:
        if topic not in found or not all(found[topic].leaders.values() or [None]):
            raise cluster.leaderless((topic, 0))
    return found
