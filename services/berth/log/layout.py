"""The settings of each topic, which both logs keep to, and the names that are legal."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from berth.log.base import LogError
from berth.model import topics
from berth.model.limits import MAX_CONFIG_BYTES, MAX_MESSAGE_BYTES

MINUTE = 60_000
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MIB = 1 << 20

# A record outlives its successor by this long, so that a reader who began earlier misses no key.
COMPACTION_LAG_MS = MINUTE


class TopicSettings(NamedTuple):
    # On a compacted topic, how long a deletion is kept. Live keys are kept for ever.
    retention_ms: int
    max_record_bytes: int = 64 * MIB
    compacted: bool = False
    # Others write it, so the log's clock stamps the records and theirs cannot expire any.
    is_input: bool = False
    # Its readers need one order, so it must never get a second partition.
    ordered: bool = False
    # Of a new topic on Kafka. With more than one, a message whose key is empty goes to each.
    partitions: int = 1
    # Every node follows it and it is mostly silent, so its readers ask Kafka seldom.
    is_quiet: bool = False


def _input(retention_ms: int, limit: int, *, ordered: bool = False) -> TopicSettings:
    # Twice the limit: a message at the limit fits with its key, and one past it gets an answer.
    return TopicSettings(retention_ms, 2 * limit, is_input=True, ordered=ordered)


TOPICS = {
    topics.CONFIG: _input(365 * DAY, MAX_CONFIG_BYTES, ordered=True),
    topics.WORKLOADS: _input(14 * DAY, MAX_MESSAGE_BYTES),
    topics.REPORTS: _input(14 * DAY, MAX_MESSAGE_BYTES),
    topics.NODES: _input(6 * HOUR, MAX_MESSAGE_BYTES),
    topics.DECISIONS: TopicSettings(90 * DAY, ordered=True),
    topics.ADMISSIONS: TopicSettings(DAY, compacted=True, partitions=6),
    topics.QUEUES: TopicSettings(DAY, compacted=True),
    topics.ROUNDS: TopicSettings(DAY),
    topics.SUMMARIES: TopicSettings(DAY, compacted=True),
    topics.INVALID: TopicSettings(14 * DAY),
    topics.REPLIES: TopicSettings(DAY),
    topics.STATE: TopicSettings(HOUR, compacted=True, ordered=True),
    topics.JOURNAL: TopicSettings(35 * DAY, ordered=True),
    topics.RECORDER_STATE: TopicSettings(HOUR, compacted=True, ordered=True),
    topics.TOKENS: TopicSettings(DAY, 2 * MIB, compacted=True, ordered=True),
    # These only carry output to a reader who is waiting for it.
    topics.OUTPUT_REQUESTS: _input(2 * MINUTE, MAX_MESSAGE_BYTES)._replace(is_quiet=True),
    topics.OUTPUT: _input(2 * MINUTE, MAX_MESSAGE_BYTES),
}

_LEGAL = "letters, digits, '.', '_' and '-'"


def is_tenant(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z0-9._-]{1,128}", name) is not None


def settings_of(topic: str) -> TopicSettings:
    """The settings of one of a pool's topics. Any other name is refused."""
    if topic.startswith((topics.TENANT_PREFIX, topics.REPLIES_PREFIX)):
        family, _, tenant = topic.partition(".")
        if not is_tenant(tenant):
            raise LogError(f"{tenant[:140]!r} cannot name a tenant. Use 1 to 128 {_LEGAL}.")
        return TOPICS[family]
    if topic not in TOPICS:
        raise LogError(f"A pool has no topic {topic!r}. It has {', '.join(TOPICS)}.")
    return TOPICS[topic]


def check_pool(pool: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", pool):
        raise LogError(
            f"{pool[:140]!r} cannot name a pool. Use 1 to 100 {_LEGAL}, "
            "and start with a letter or a digit."
        )
    if owner := _owner(pool, topics.WORKLOADS):
        raise _clash(pool, owner, topics.WORKLOADS)
    return pool


def name_warnings(pool: str, *, is_new: bool) -> list[str]:
    """Berth 0.1 had no replies, so a pool whose name clashes with them is refused only if new."""
    if not (owner := _owner(pool, topics.REPLIES)):
        return []
    if is_new:
        raise _clash(pool, owner, topics.REPLIES)
    return [
        f"The topics of {pool} have the names of tenants' replies in a pool {owner}. "
        "Make no pool of that name here."
    ]


def _owner(pool: str, family: str) -> str | None:
    """The pool whose tenants' topics of this family would have the names of this pool's."""
    owner, clash, _ = f"{pool}.".partition(f".{family}.")
    return owner if clash else None


def _clash(pool: str, owner: str, family: str) -> LogError:
    return LogError(
        f"{pool!r} cannot name a pool: its topics would be those of a tenant of the pool "
        f"{owner!r}. Choose a name without '.{family}'."
    )


def is_followed(topic: str, followed: Sequence[str]) -> bool:
    return any(topic.startswith(name) if name.endswith(".") else topic == name for name in followed)


def check_record_size(topic: str, size: int) -> None:
    limit = settings_of(topic).max_record_bytes
    if size > limit:
        raise LogError(
            f"A record of {size:,} bytes is too large for the topic {topic}, "
            f"which takes {limit // MIB} MiB. Nothing was written."
        )
