"""Gauges of the queues and the fleet, worked out from the engine when they are scraped."""

from collections.abc import Iterable, Mapping
from typing import get_args

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from berth.engine import Engine
from berth.model.quantity import MILLI, Resources
from berth.model.status import INELIGIBLE_REASONS, NodeState, PoolStatus, QueueStatus, WaitReason
from berth.scheduler.share_gauges import share_gauges

_QUOTA = ("queue", "flavor", "resource")

# By name: the help text and the labels.
_GAUGES = {
    "pending_workloads": ("Workloads that wait for room.", "queue", "state"),
    "pending_pods": ("Pods that wait.", "queue"),
    "pending_resources": ("What waiting work asks for.", "queue", "resource"),
    "blocked_workloads": ("Workloads that wait, by why.", "queue", "reason"),
    "ineligible_workloads": ("Workloads that do not wait for room yet, by why.", "queue", "reason"),
    "oldest_pending_age_seconds": ("The longest wait still going on.", "queue"),
    "active_workloads": ("Workloads that hold resources.", "queue", "state"),
    "queue_usage": ("What admitted work holds.", *_QUOTA),
    "queue_reserved": ("Room that is held for waiting work.", *_QUOTA),
    "queue_nominal_quota": ("What the queue owns.", *_QUOTA),
    "queue_borrowing_limit": ("The most that it may borrow.", *_QUOTA),
    "queue_lending_limit": ("The most that it lends.", *_QUOTA),
    "queue_share": ("The queue's weighted share of what can be borrowed.", "queue"),
    "queue_active": ("1 unless the queue is stopped.", "queue"),
    "queue_info": ("Always 1, for joins.", "queue", "cohort", "class"),
    "cohort_share": ("The cohort's weighted share of what can be borrowed.", "cohort"),
    "fleet_capacity": ("What the nodes have.", "resource"),
    "fleet_allocated": ("What admitted work holds on nodes.", "resource"),
    "fleet_reserved": ("Room on nodes that is held for waiting work.", "resource"),
    "nodes": ("Nodes.", "state"),
    "nodes_silent": ("1 while so many nodes are silent that none is taken for lost.",),
    "paused": ("1 while the config pauses admissions.",),
    "state_objects": ("Objects in memory.", "kind"),
    "config_revision": ("The revision of the config in force.",),
}

# Under placement a resource needs no quota, so nodes and workloads can bring any name.
_MAX_UNCONFIGURED_RESOURCES = 32


def pool_gauges(engine: Engine, now: int) -> Iterable[Metric]:
    config, pool = engine.config, engine.view.pool()
    queues = config.queues if config else {}
    cohorts = config.cohorts if config else {}
    quotas = [*(queue.quotas for queue in queues.values()), *(c.quotas for c in cohorts.values())]
    configured = {name for owned in quotas for quota in owned for name in quota.nominal}
    others = [name for name in pool.capacity if name not in configured]
    resources = configured.union(others[:_MAX_UNCONFIGURED_RESOURCES])
    gauges = _Gauges(resources)
    gauges.add_pool(pool)
    for name, queue in queues.items():
        if status := engine.view.queue(name):
            gauges.add_queue(status, now)
        for quota in queue.quotas:
            gauges.add_amounts("queue_borrowing_limit", quota.borrowing_limit, name, quota.flavor)
            gauges.add_amounts("queue_lending_limit", quota.lending_limit, name, quota.flavor)
    return [*gauges.families.values(), *share_gauges(engine, now, resources)]


def _or_zero(amounts: Mapping[str, int], resources: Iterable[str]) -> Resources:
    """What is idle shows as 0, so that a ratio to the quota or the capacity has a value."""
    return Resources({**dict.fromkeys(resources, 0), **amounts})


class _Gauges:
    def __init__(self, resources: set[str]) -> None:
        self._resources = resources
        self.families = {
            name: GaugeMetricFamily(f"berth_{name}", text, labels=labels)
            for name, (text, *labels) in _GAUGES.items()
        }

    def add(self, name: str, value: float, *labels: str) -> None:
        self.families[name].add_metric(labels, value)

    def add_amounts(self, name: str, amounts: Resources, *labels: str) -> None:
        for resource, milli in amounts.pairs:
            if resource in self._resources:
                self.add(name, milli / MILLI, *labels, resource)

    def add_pool(self, pool: PoolStatus) -> None:
        self.add("config_revision", pool.revision)
        self.add("paused", pool.paused)
        self.add("nodes_silent", pool.nodes_silent)
        self.add_amounts("fleet_capacity", pool.capacity)
        self.add_amounts("fleet_allocated", _or_zero(pool.allocated, pool.capacity))
        self.add_amounts("fleet_reserved", _or_zero(pool.reserved, pool.capacity))
        for state in get_args(NodeState):
            self.add("nodes", pool.nodes.get(state, 0), state)
        for cohort, share in pool.cohort_shares.items():
            self.add("cohort_share", share, cohort)
        for kind, count in pool.objects.items():
            self.add("state_objects", count, kind)

    def add_queue(self, status: QueueStatus, now: int) -> None:
        queue, oldest = status.queue, status.oldest_pending_time
        # Ineligible work is no backlog, so the alerts on `pending_workloads` must not see it.
        pending = status.pending - status.ineligible
        blocked = sum(status.blocked.values()) - status.blocked.get(WaitReason.BACKOFF, 0)
        blocked -= status.ineligible
        self.add("pending_workloads", pending - blocked - status.backoff, queue, "ready")
        self.add("pending_workloads", blocked, queue, "blocked")
        self.add("pending_workloads", status.backoff, queue, "backoff")
        self.add("pending_pods", status.pending_pods, queue)
        self.add_amounts("pending_resources", status.pending_resources, queue)
        for reason, count in status.blocked.items():
            if count:
                kind = "ineligible" if reason in INELIGIBLE_REASONS else "blocked"
                self.add(f"{kind}_workloads", count, queue, reason)
        age = 0 if oldest is None else max(0, now - oldest) / 1000
        self.add("oldest_pending_age_seconds", age, queue)
        starting = status.admitted - status.running - status.evicting
        self.add("active_workloads", starting, queue, "admitted")
        self.add("active_workloads", status.running, queue, "running")
        self.add("active_workloads", status.evicting, queue, "evicting")
        self.add("queue_share", status.share, queue)
        self.add("queue_active", status.active, queue)
        self.add("queue_info", 1, queue, status.cohort or "", status.class_)
        for flavor, nominal in status.nominal.items():
            self.add_amounts("queue_nominal_quota", nominal, queue, flavor)
        for flavor in status.nominal | status.usage:
            usage = _or_zero(status.usage.get(flavor, {}), status.nominal.get(flavor, ()))
            self.add_amounts("queue_usage", usage, queue, flavor)
        for flavor, reserved in status.reserved.items():
            self.add_amounts("queue_reserved", reserved, queue, flavor)
