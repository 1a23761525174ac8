"""The topics of a pool, by their names after the pool's prefix, and which event goes where."""

from berth.model import events

CONFIG = "config"
WORKLOADS = "workloads"
REPORTS = "reports"
NODES = "nodes"
DECISIONS = "decisions"
ADMISSIONS = "admissions"
QUEUES = "queues"
ROUNDS = "rounds"
SUMMARIES = "summaries"
INVALID = "invalid"
STATE = "state"
JOURNAL = "journal"
RECORDER_STATE = "recorder-state"

TENANT_PREFIX = f"{WORKLOADS}."

TOPIC_OF_EVENT: dict[type[events.Input], str] = {
    events.ConfigApplied: CONFIG,
    events.NodeCordoned: CONFIG,
    events.NodeRemoved: CONFIG,
    events.Adopted: CONFIG,
    events.Submitted: WORKLOADS,
    events.Cancelled: WORKLOADS,
    events.Reprioritized: WORKLOADS,
    events.Started: REPORTS,
    events.Stopped: REPORTS,
    events.Completed: REPORTS,
    events.NodeStats: NODES,
}


def workloads_topic(tenant: str | None) -> str:
    return WORKLOADS if tenant is None else TENANT_PREFIX + tenant


def tenant_of(topic: str) -> str | None:
    return topic.removeprefix(TENANT_PREFIX) if topic.startswith(TENANT_PREFIX) else None
