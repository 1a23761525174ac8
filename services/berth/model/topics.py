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
REPLIES = "replies"
STATE = "state"
JOURNAL = "journal"
RECORDER_STATE = "recorder-state"
TOKENS = "tokens"
OUTPUT_REQUESTS = "output-requests"
OUTPUT = "output"

# Berth 0.1 made none of these, and a pool decides without them.
OPTIONAL = (REPLIES, TOKENS, OUTPUT_REQUESTS, OUTPUT)

# Decisions have one order, and so one partition.
DECISIONS_PARTITION = (DECISIONS, 0)

# In each partition of `admissions`, this key has a value only while the topic is being written
# again. No id is empty.
ANY_KEY = b""

TENANT_PREFIX = f"{WORKLOADS}."
REPLIES_PREFIX = f"{REPLIES}."

TOPIC_OF_EVENT: dict[type[events.Input], str] = {
    events.ConfigApplied: CONFIG,
    events.NodeCordoned: CONFIG,
    events.NodeRemoved: CONFIG,
    events.Adopted: CONFIG,
    events.Submitted: WORKLOADS,
    events.Cancelled: WORKLOADS,
    events.Reprioritized: WORKLOADS,
    events.Held: WORKLOADS,
    events.Released: WORKLOADS,
    events.Started: REPORTS,
    events.Stopped: REPORTS,
    events.Completed: REPORTS,
    events.NodeStats: NODES,
}


def workloads_topic(tenant: str | None) -> str:
    return WORKLOADS if tenant is None else TENANT_PREFIX + tenant


def replies_topic(tenant: str | None) -> str:
    return REPLIES if tenant is None else REPLIES_PREFIX + tenant


def of_tenant(tenant: str) -> tuple[str, str]:
    return workloads_topic(tenant), replies_topic(tenant)


def family(topic: str) -> str:
    """Tenants' topics count as `workloads` and `replies`."""
    return topic.partition(".")[0]


def tenant_of(topic: str) -> str | None:
    return topic.removeprefix(TENANT_PREFIX) if topic.startswith(TENANT_PREFIX) else None


def topic_of(event: events.Input, tenant: str | None = None) -> str:
    """Where to send an event. `tenant` takes the place of the event's own."""
    if isinstance(event, events.ConfigRefused) or getattr(event, "operator", False):
        return CONFIG
    topic = TOPIC_OF_EVENT[type(event)]
    if topic == WORKLOADS:
        return workloads_topic(tenant or getattr(event, "tenant", None))
    return topic


def key_of(event: events.Input) -> bytes | None:
    """The key that keeps the events of one workload or node in order."""
    name: str | None = getattr(event, "id", None) or getattr(event, "node", None)
    return name.encode() if name else None
