"""What a pool needs of a Kafka cluster: its topics' configs, and the least rights of each role."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from berth.log.layout import COMPACTION_LAG_MS, DAY, MIB, MINUTE, settings_of
from berth.model import topics

REPLICAS = 3
_BATCH_OVERHEAD_BYTES = 4096
_NO_LIMIT = "-1"
# Some managed services allow no more. A larger record is compressed, to fit all the same.
ENOUGH_MESSAGE_BYTES = 8 * MIB


def in_sync_needed(replicas: int) -> int:
    return 2 if replicas >= REPLICAS else 1


def kafka_configs(topic: str, replicas: int) -> dict[str, str]:
    settings = settings_of(topic)
    configs: dict[str, object] = {
        # First, since a cluster's policy may refuse any topic without it.
        "min.insync.replicas": in_sync_needed(replicas),
        "max.message.bytes": settings.max_record_bytes + _BATCH_OVERHEAD_BYTES,
    }
    if settings.compacted:
        configs |= {
            "cleanup.policy": "compact",
            "delete.retention.ms": settings.retention_ms,
            "min.compaction.lag.ms": COMPACTION_LAG_MS,
            # The newest segment is never compacted, so it is as small as the largest record allows.
            "segment.bytes": settings.max_record_bytes + MIB,
            "segment.ms": 10 * MINUTE,
        }
    else:
        configs |= {
            "cleanup.policy": "delete",
            "retention.ms": settings.retention_ms,
            "retention.bytes": _NO_LIMIT,
            "segment.ms": min(settings.retention_ms // 4, 7 * DAY),
        }
    if settings.is_input:
        configs["message.timestamp.type"] = "LogAppendTime"
    return {name: str(value) for name, value in configs.items()}


def managed_configs(topic: str, replicas: int) -> dict[str, str]:
    """Only what keeps data safe, and no more of it than Berth needs."""
    configs = kafka_configs(topic, replicas)
    size = min(int(configs["max.message.bytes"]), ENOUGH_MESSAGE_BYTES)
    kept = {name: value for name, value in configs.items() if not name.startswith("segment.")}
    return kept | {"max.message.bytes": str(size)}


def fallbacks(name: str, value: str) -> list[str]:
    """The values to ask a cluster for, from the best. Past them, its default has to do."""
    sizes = (ENOUGH_MESSAGE_BYTES, 4 * MIB, 2 * MIB) if name == "max.message.bytes" else ()
    return [value, *(str(size) for size in sizes if size < int(value))]


_CONSEQUENCES = {
    "cleanup.policy": "records that Berth needs would be deleted, or old ones kept for ever",
    "retention.ms": "records would expire early",
    "retention.bytes": "records would expire early under load",
    "delete.retention.ms": "a slow reader would miss deletions",
    "min.compaction.lag.ms": "a reader could miss a key that changes while it reads",
    "max.message.bytes": "a large message would be refused",
    "segment.bytes": "a large message would be refused",
    "min.insync.replicas": "an acknowledged write could be lost with one broker",
    "message.timestamp.type": "a producer's wrong clock could expire records",
    "unclean.leader.election.enable": "a replica that is behind could replace committed records",
}


def risks(
    topic: str, partitions: int, replicas: int, brokers: int, configs: Mapping[str, str]
) -> Iterator[str]:
    """How an existing topic could lose data. Configs that are not given are taken to be right."""
    if partitions > 1 and settings_of(topic).ordered:
        yield f"has {partitions} partitions, so its order is lost. Create it again with one."
    if replicas < min(brokers, REPLICAS):
        yield (
            f"has a replication factor of {replicas}, so it could be lost with a broker. "
            f"Raise it to {min(brokers, REPLICAS)}."
        )
    needed = managed_configs(topic, replicas) | {"unclean.leader.election.enable": "false"}
    needed["segment.bytes"] = needed["max.message.bytes"]
    for name, consequence in _CONSEQUENCES.items():
        if name in needed and name in configs and not _suffices(configs[name], needed[name]):
            yield f"has {name}={configs[name]}, so {consequence}. Set it to {needed[name]}."


def _suffices(found: str, needed: str) -> bool:
    if found.isdigit() and needed.isdigit():
        return int(found) >= int(needed)
    return found in (needed, _NO_LIMIT)


class Role(NamedTuple):
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    has_leader: bool = False
    # For consumers that divide a topic's partitions among them.
    has_group: bool = False
    # For executors: it may lead every role that starts so.
    leader_prefix: str | None = None


_VIEWS = (topics.STATE, topics.DECISIONS, topics.QUEUES, topics.ROUNDS)
_PREFIXES = (topics.TENANT_PREFIX, topics.REPLIES_PREFIX)
_WORK = (topics.ADMISSIONS, topics.DECISIONS)
EXECUTOR = "executor"

ROLES = {
    "scheduler": Role(
        reads=(
            topics.CONFIG,
            topics.WORKLOADS,
            topics.TENANT_PREFIX,
            topics.REPORTS,
            topics.NODES,
            topics.STATE,
            topics.DECISIONS,
        ),
        writes=(
            topics.DECISIONS,
            topics.ADMISSIONS,
            topics.QUEUES,
            topics.ROUNDS,
            topics.INVALID,
            topics.REPLIES,
            topics.REPLIES_PREFIX,
            topics.STATE,
            topics.JOURNAL,
        ),
        has_leader=True,
    ),
    "recorder": Role(
        reads=(topics.DECISIONS, topics.STATE, topics.RECORDER_STATE),
        writes=(topics.SUMMARIES, topics.RECORDER_STATE, topics.INVALID),
        has_leader=True,
    ),
    "operator": Role(
        reads=(*_VIEWS, topics.JOURNAL, topics.INVALID, topics.REPLIES, topics.TOKENS),
        writes=(topics.CONFIG, topics.TOKENS),
    ),
    # It asks on behalf of everyone, admins and tenants included.
    "server": Role(
        reads=(
            *(topics.STATE, topics.DECISIONS, topics.ROUNDS, topics.TOKENS, topics.OUTPUT),
            *(topics.CONFIG, topics.WORKLOADS, topics.TENANT_PREFIX),
            *(topics.REPLIES, topics.REPLIES_PREFIX),
        ),
        writes=(
            *(topics.CONFIG, topics.WORKLOADS, topics.TENANT_PREFIX, topics.REPORTS, topics.NODES),
            *(topics.TOKENS, topics.OUTPUT_REQUESTS),
        ),
    ),
    # `berth retry` reads the submission back.
    "producer": Role(
        reads=(topics.DECISIONS, topics.REPLIES, topics.WORKLOADS), writes=(topics.WORKLOADS,)
    ),
    "downstream": Role(reads=(*_WORK, topics.REPLIES), writes=(topics.REPORTS,), has_group=True),
    # `berth executor`. Each kind and name has a leader of its own.
    EXECUTOR: Role(
        reads=_WORK, writes=(topics.NODES, topics.REPORTS), leader_prefix=f"{EXECUTOR}."
    ),
    # This one also submits Jobs, and says on them why they wait.
    "kubernetes": Role(
        reads=(topics.ADMISSIONS, topics.REPLIES, topics.STATE),
        writes=(topics.NODES, topics.REPORTS, topics.WORKLOADS),
        leader_prefix=f"{EXECUTOR}.kubernetes.",
    ),
    "agent": Role(writes=(topics.NODES,)),
    "agent-run": Role(
        reads=(*_WORK, topics.OUTPUT_REQUESTS), writes=(topics.NODES, topics.REPORTS, topics.OUTPUT)
    ),
    "bridge": Role(
        reads=(*_WORK, topics.OUTPUT_REQUESTS),
        writes=(topics.NODES, topics.REPORTS, topics.INVALID, topics.REPLIES, topics.OUTPUT),
    ),
    "viewer": Role(reads=(*_VIEWS, topics.SUMMARIES)),
}


Pattern = Literal["literal", "prefixed"]


class Acl(Struct, frozen=True, tag="acl", rename="camel"):
    role: str
    principal: str
    resource_type: Literal["topic", "group", "transactional-id"]
    name: str
    pattern_type: Pattern
    operations: list[str]


def leader_id(pool: str, role: str) -> str:
    """The name of both the group that elects a role's leader and its transactional id."""
    return f"{pool}.{role}"


def executor_role(kind: str, name: str) -> str:
    return f"{EXECUTOR}.{kind}.{name}"


def written_by_leader(role: str) -> Sequence[str]:
    """An executor only elects. A transaction that it left open would stall all reports."""
    return () if role.startswith(f"{EXECUTOR}.") else ROLES[role].writes


def least_acls(pool: str, tenants: Sequence[str]) -> Iterator[Acl]:
    """Read and Write each imply Describe. Berth's readers join no group, so they need none."""
    of_tenants = {
        f"tenant-{tenant}": Role([topics.replies_topic(tenant)], [topics.workloads_topic(tenant)])
        for tenant in tenants
    }
    for name, role in (ROLES | of_tenants).items():
        principal = f"User:{pool}-{name}"
        for topic in dict.fromkeys([*role.reads, *role.writes]):
            granted = {
                "Read": topic in role.reads,
                "Write": topic in role.writes,
                # So that a service can warn of settings that would lose data.
                "DescribeConfigs": role.has_leader,
            }
            operations = [operation for operation, needed in granted.items() if needed]
            pattern: Pattern = "prefixed" if topic in _PREFIXES else "literal"
            yield Acl(name, principal, "topic", f"{pool}.{topic}", pattern, operations)
        if role.has_group:
            yield Acl(name, principal, "group", f"{pool}.{name}", "literal", ["Read"])
        if role.has_leader or role.leader_prefix:
            id = leader_id(pool, role.leader_prefix or name)
            pattern = "literal" if role.has_leader else "prefixed"
            yield Acl(name, principal, "group", id, pattern, ["Read"])
            yield Acl(name, principal, "transactional-id", id, pattern, ["Write"])
