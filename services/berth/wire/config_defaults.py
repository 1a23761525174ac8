"""Keeping a config readable by the client of Berth 0.1, which refuses a field it does not know.

msgspec leaves a field out only if it is the very object that is its default. So a later field that
a config spells out with its default value is given that object here.
"""

from typing import Any, TypeVar, cast

from msgspec.structs import astuple, fields, replace

from berth.model import config
from berth.model.config import Section

T = TypeVar("T")

# These are written as they were given. Never add to them.
_FIRST_FIELDS: dict[type[Section], str] = {
    config.Config: "flavors cohorts queues priority_classes settings",
    config.Flavor: "node_labels node_taints tolerations",
    config.Quota: "flavor nominal borrowing_limit lending_limit",
    config.Cohort: "parent weight quotas",
    config.BorrowWithinCohort: "policy max_priority_threshold",
    config.Preemption: "within_queue reclaim_within_cohort borrow_within_cohort "
    "min_runtime_seconds",
    config.FlavorFungibility: "when_can_borrow when_can_preempt preference",
    config.RateLimit: "per_second burst",
    config.Queue: "cohort class_ aliases tenant max_priority weight queueing_strategy stop_policy "
    "quotas preemption flavor_fungibility rate_limit max_pending default_runtime_seconds "
    "max_runtime_seconds",
    config.PriorityClass: "priority preemptible eviction_grace_seconds default",
    config.NodePressure: "memory_percent memory_min memory_max disk_percent disk_max "
    "inodes_free_percent evict_after_seconds reopen_after_seconds",
    config.Settings: "placement fair_sharing fair_sharing_strategies rate_limit ignored_resources "
    "device_resources eviction_grace_seconds node_timeout_seconds forget_nodes_after_seconds "
    "node_pressure start_timeout_seconds reserve_after_seconds backfill_order "
    "id_retention_seconds paused",
}
# Of each field in order: its name, its default, and whether it is a later one.
_FIELDS = {
    kind: [(field.name, field.default, field.name not in first.split()) for field in fields(kind)]
    for kind, first in _FIRST_FIELDS.items()
}


def without_later_defaults(part: T) -> T:
    """An equal config, or part of one."""
    result: Any = part
    if type(result) in _FIELDS:
        changed = {}
        for value, (name, default, is_later) in zip(
            astuple(result), _FIELDS[type(result)], strict=True
        ):
            if value is not default:
                new = default if is_later and value == default else without_later_defaults(value)
                if new is not value:
                    changed[name] = new
        result = replace(result, **changed) if changed else result
    elif type(result) is dict and result:
        result = {key: without_later_defaults(value) for key, value in result.items()}
    elif type(result) is tuple and result and type(result[0]) in _FIELDS:
        result = tuple(map(without_later_defaults, result))
    return cast("T", result)
