"""Gauges of recent use and of budgets. A pool that has neither gets none, and pays nothing."""

from collections.abc import Container, Iterable
from itertools import islice

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from berth.engine import Engine
from berth.model.config import Config
from berth.model.shares import Hours, QueueShare

_BUDGET = ("queue", "cohort", "resource")

# By name: the help text and the labels. All are in resource seconds.
_GAUGES = {
    "queue_recent_use": ("Use, which halves in each half-life.", "queue", "resource"),
    "queue_recent_borrowing": ("The part of recent use that was borrowed.", "queue", "resource"),
    "user_recent_use": ("Of the users who have used most.", "queue", "user", "resource"),
    "budget_granted": ("What may be used in a period.", *_BUDGET),
    "budget_spent": ("What was used in this period.", *_BUDGET),
    "budget_committed": ("What running work may still use by its limits.", *_BUDGET),
}

# Anyone can make up users, so their series are bounded.
_USERS_A_QUEUE = 5
_USERS_A_POOL = 200
# To rank more would hold up the scheduler at every scrape.
_USERS_RANKED = 20_000
_HOUR = 3600


def share_gauges(engine: Engine, now: int, resources: Container[str]) -> Iterable[Metric]:
    """Use is given only of `resources`."""
    if (config := engine.config) is None or not _has_shares(config):
        return ()
    families = {
        name: GaugeMetricFamily(f"berth_{name}_seconds", text, labels=labels)
        for name, (text, *labels) in _GAUGES.items()
    }

    def add_use(name: str, use: Hours, *labels: str) -> None:
        for resource, hours in use.items():
            if resource in resources:
                families[name].add_metric([*labels, resource], hours * _HOUR)

    found = engine.view.shares(now, most_users=0).queues
    if 0 < sum(queue.user_count for queue in found) <= _USERS_RANKED:
        found = engine.view.shares(now, most_users=_USERS_A_QUEUE).queues
    queues = [queue for queue in found if queue.queue in config.queues]
    for queue in queues:
        add_use("queue_recent_use", queue.used_hours, queue.queue)
        add_use("queue_recent_borrowing", queue.borrowed_hours, queue.queue)
    for name, user, use in islice(_top_users(queues), _USERS_A_POOL):
        add_use("user_recent_use", use, name, user)
    budgets = {(b.kind, b.name, b.resource): b for queue in queues for b in queue.budgets}
    for (kind, name, resource), budget in budgets.items():
        labels = [name, "", resource] if kind == "queue" else ["", name, resource]
        families["budget_granted"].add_metric(labels, budget.hours * _HOUR)
        families["budget_spent"].add_metric(labels, budget.spent * _HOUR)
        families["budget_committed"].add_metric(labels, budget.committed * _HOUR)
    return [family for family in families.values() if family.samples]


def _has_shares(config: Config) -> bool:
    return (
        config.settings.usage is not None
        or any(q.budget or q.per_user or q.line_order != "Arrival" for q in config.queues.values())
        or any(cohort.budget for cohort in config.cohorts.values())
    )


def _top_users(queues: list[QueueShare]) -> Iterable[tuple[str, str, Hours]]:
    """The first of every queue, then the second of every queue, and so on."""
    for rank in range(_USERS_A_QUEUE):
        for queue in queues:
            for each in queue.users[rank : rank + 1]:
                yield queue.queue, each.user or "", each.used_hours
