"""What each role reads and writes, and so the least ACLs that it needs on Kafka."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from berth.model import topics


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
