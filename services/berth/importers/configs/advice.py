"""Warnings about a config that is legal, but probably does not do what its author expects."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from berth.model.config import DEFAULT_WEIGHT, Budget, Config, Queue, Quota
from berth.model.quantity import MILLI, Resources, format_amount
from berth.model.resources import counts_bytes
from berth.wire.problems import Location, Problem, closest, show_name, show_names

_SMALLEST_LIKELY_MEMORY = (1 << 20) * MILLI
# Looking for a likely slip compares names pairwise.
_MAX_NAMES_COMPARED = 100
_PROMISE = Queue().promise_after_seconds


def advise(config: Config, *, flavors_are_defined: bool) -> list[Problem]:
    """At most one warning of each kind, which names the others that it holds for.

    A config that defines no flavors, and need not, uses them as mere names.
    """
    warnings = []
    for check in (*_CHECKS, _unlisted_flavor) if flavors_are_defined else _CHECKS:
        if found := list(check(config)):
            first = found[0]
            others = dict.fromkeys(str(other.at[1]) for other in found[1:])
            others.pop(str(first.at[1]) if first.at[1:] else "", None)
            likewise = f" (likewise in {show_names(others)})" if others else ""
            warnings.append(first._replace(problem=first.problem + likewise))
    return warnings


def _quotas(config: Config) -> Iterator[tuple[Location, Quota]]:
    for section, owners in (("cohorts", config.cohorts), ("queues", config.queues)):
        for name, owner in owners.items():
            for index, quota in enumerate(owner.quotas):
                yield (section, name, "quotas", index), quota


def _ancestors(config: Config, cohort: str | None) -> list[str]:
    chain = []
    while cohort is not None:
        chain.append(cohort)
        cohort = config.cohorts[cohort].parent if cohort in config.cohorts else None
    return chain


def _slots(quotas: tuple[Quota, ...]) -> set[tuple[str, str]]:
    return {(quota.flavor, resource) for quota in quotas for resource in quota.nominal}


def _nothing_is_admitted(config: Config) -> Iterator[Problem]:
    if not config.queues:
        yield Problem((), "the config has no queue, so every workload is rejected", "Add one.")
    elif config.settings.paused:
        problem = "the pool is paused, so nothing is admitted"
        yield Problem(("settings", "paused"), problem, "Set it to false to resume.")


def _drains(config: Config) -> Iterator[Problem]:
    for name, queue in config.queues.items():
        if queue.stop_policy == "HoldAndDrain":
            problem = "HoldAndDrain evicts all the queue's running work"
            yield Problem(("queues", name, "stopPolicy"), problem, "Hold would let it finish.")


def _no_quota(config: Config) -> Iterator[Problem]:
    for name, queue in config.queues.items():
        if not queue.quotas and (queue.cohort or not config.settings.is_placing):
            remedy = (
                "List what it may borrow, with a nominal quota of 0."
                if queue.cohort
                else "Give it quotas, or share the nodes with settings.placement: Pack."
            )
            yield Problem(("queues", name), "has no quotas, so its workloads will wait", remedy)


def _lends_for_good(config: Config) -> Iterator[Problem]:
    roots = {n: _ancestors(config, q.cohort)[-1] for n, q in config.queues.items() if q.cohort}
    users = Counter((roots[n], *slot) for n in roots for slot in _slots(config.queues[n].quotas))
    for name, root in roots.items():
        queue = config.queues[name]
        if queue.preemption.reclaim_within_cohort == "Never" and any(
            nominal
            and quota.lending_limit.get(resource, 1)
            and users[root, quota.flavor, resource] > 1
            for quota in queue.quotas
            for resource, nominal in quota.nominal.pairs
        ):
            yield Problem(
                ("queues", name),
                "lends its quota but can never reclaim it, so it must wait for borrowers to finish",
                "Set preemption.reclaimWithinCohort to Any, or set a lendingLimit of 0.",
            )


def _alone_in_cohort(config: Config) -> Iterator[Problem]:
    members = Counter(queue.cohort for queue in config.queues.values() if queue.cohort)
    members.update(cohort.parent for cohort in config.cohorts.values() if cohort.parent)
    known = [*members, *config.cohorts]
    for name, queue in config.queues.items():
        if queue.cohort and members[queue.cohort] == 1 and queue.cohort not in config.cohorts:
            yield Problem(
                ("queues", name, "cohort"),
                f"nothing else is in the cohort {show_name(queue.cohort)}, so nothing is shared",
                _slip(queue.cohort, known, len(members)) or "Check its spelling.",
            )


def _slip(name: str, known: list[str], names: int) -> str | None:
    if names + len(known) > _MAX_NAMES_COMPARED:
        return None
    meant = closest(name, (other for other in known if other != name))
    return f"Did you mean {show_name(meant)}?" if meant else None


def _unreachable_quota(config: Config) -> Iterator[Problem]:
    listed: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    for queue in config.queues.values():
        if queue.cohort:
            listed[_ancestors(config, queue.cohort)[-1]] |= _slots(queue.quotas)
    for name, cohort in config.cohorts.items():
        if unused := _slots(cohort.quotas) - listed[_ancestors(config, name)[-1]]:
            flavor, resource = map(show_name, min(unused))
            yield Problem(
                ("cohorts", name, "quotas"),
                f"no queue in the tree lists {resource} of {flavor}, so none can borrow it",
                "List it in the queues' quotas, with a nominal quota of 0.",
            )


def _unlisted_flavor(config: Config) -> Iterator[Problem]:
    unlisted = [(at, quota) for at, quota in _quotas(config) if quota.flavor not in config.flavors]
    known = list(config.flavors)
    for at, quota in unlisted:
        yield Problem(
            (*at, "flavor"),
            f"the flavor {show_name(quota.flavor)} is not defined, so it has no labels or taints",
            _slip(quota.flavor, known, len(unlisted)) or "Define it, if that is what you want.",
        )


def _tiny_memory(config: Config) -> Iterator[Problem]:
    for at, quota in _quotas(config):
        if 0 < (memory := quota.nominal.get("memory", 0)) < _SMALLEST_LIKELY_MEMORY:
            problem = f"is only {format_amount(memory)} bytes"
            yield Problem((*at, "nominal", "memory"), problem, "Give it a unit, such as Mi or Gi.")


def _quota_on_ignored(config: Config) -> Iterator[Problem]:
    prefixes = config.settings.ignored_resources[:_MAX_NAMES_COMPARED]
    for at, quota in _quotas(config):
        for resource in quota.nominal:
            if resource.startswith(prefixes):
                problem = "is never charged, since settings.ignoredResources covers it"
                yield Problem((*at, "nominal", resource), problem, "Remove one of the two.")


def _idle_weight(config: Config) -> Iterator[Problem]:
    for section, owners in (("cohorts", config.cohorts), ("queues", config.queues)):
        for name, owner in owners.items():
            if owner.weight != DEFAULT_WEIGHT and not config.settings.fair_sharing:
                problem = "has no effect without fair sharing"
                yield Problem((section, name, "weight"), problem, "Set settings.fairSharing.")


def _idle_levels(config: Config) -> Iterator[Problem]:
    if config.settings.is_placing:
        return
    owners: list[Location] = [
        ("flavors", name)
        for name, flavor in config.flavors.items()
        if flavor.topology_levels is not None
    ]
    for at in owners or [("settings",)] * bool(config.settings.topology_levels):
        yield Problem(
            (*at, "topologyLevels"),
            "has no effect without placement, so work that requires a topology will not start",
            "Set settings.placement to Pack, in a file of its own beside any manifests.",
        )


def _idle_threshold(config: Config) -> Iterator[Problem]:
    for name, queue in config.queues.items():
        borrow = queue.preemption.borrow_within_cohort
        if borrow.policy == "Never" and borrow.max_priority_threshold is not None:
            yield Problem(
                ("queues", name, "preemption", "borrowWithinCohort", "maxPriorityThreshold"),
                "has no effect while the policy is Never",
                "Set the policy to LowerPriority.",
            )


def _default_priority_refused(config: Config) -> Iterator[Problem]:
    default = next((kind.priority for kind in config.priority_classes.values() if kind.default), 0)
    for name, queue in config.queues.items():
        if queue.max_priority is not None and queue.max_priority < default:
            yield Problem(
                ("queues", name, "maxPriority"),
                f"is below the default priority, {default}, so work that gives none is rejected",
                "Raise it, or lower the default.",
            )


def _idle_for_line_order(config: Config) -> Iterator[Problem]:
    for name, queue in config.queues.items():
        for field, order, is_set in (
            ("userWeights", "LeastUsage", bool(queue.user_weights)),
            ("promiseAfterSeconds", "ShortestEstimate", queue.promise_after_seconds != _PROMISE),
        ):
            if is_set and queue.line_order != order:
                problem = f"has no effect while the lineOrder is {queue.line_order}"
                yield Problem(("queues", name, field), problem, f"Set lineOrder to {order}.")


def _idle_usage(config: Config) -> Iterator[Problem]:
    settings, orders = config.settings, {queue.line_order for queue in config.queues.values()}
    if settings.usage and not settings.fair_sharing and "LeastUsage" not in orders:
        yield Problem(
            ("settings", "usage"),
            "orders nothing without fair sharing or a queue that goes by it",
            "Set settings.fairSharing, or a queue's lineOrder to LeastUsage.",
        )


def _budgets(config: Config) -> Iterator[tuple[Location, Budget]]:
    for section, owners in (("cohorts", config.cohorts), ("queues", config.queues)):
        for name, owner in owners.items():
            if owner.budget:
                yield (section, name, "budget"), owner.budget


def _caps(config: Config) -> Iterator[tuple[Location, Resources]]:
    """The budgets, and the limits on what a user holds."""
    for at, budget in _budgets(config):
        yield (*at, "hours"), budget.hours
        yield (*at, "perUserHours"), budget.per_user_hours
    for name, queue in config.queues.items():
        if queue.per_user:
            yield ("queues", name, "perUser", "maxResources"), queue.per_user.max_resources


def _empty_budget(config: Config) -> Iterator[Problem]:
    for at, budget in _budgets(config):
        if not budget.hours and not budget.per_user_hours:
            yield Problem(at, "limits nothing", "Give it hours or perUserHours.")


def _cap_on_unknown(config: Config) -> Iterator[Problem]:
    """Under placement nodes can bring any resource, so there only a near miss is suspect."""
    settings = config.settings
    known = {resource for _, quota in _quotas(config) for resource in quota.nominal}
    if is_open := settings.is_placing:
        known |= {"cpu", "memory", *settings.device_resources}
    ignored = settings.ignored_resources[:_MAX_NAMES_COMPARED]
    unknown = [(at, name) for at, caps in _caps(config) for name in caps if name not in known]
    names = sorted(known)
    by_ending = {name.rpartition("/")[2]: name for name in names}
    slips = {name: _slip(name, names, 1) for _, name in unknown[:_MAX_NAMES_COMPARED]}
    for at, name in unknown:
        meant = by_ending.get(name.lower().removesuffix("s"))
        slip = f"Did you mean {show_name(meant)}?" if meant else slips.get(name)
        if (slip or not is_open) and not name.startswith(ignored):
            problem = "is in no quota, so it may limit nothing"
            yield Problem((*at, name), problem, slip or "Check its spelling.")


def _tiny_cap(config: Config) -> Iterator[Problem]:
    for at, caps in _caps(config):
        for name, milli in caps.pairs:
            if 0 < milli < _SMALLEST_LIKELY_MEMORY and counts_bytes(name):
                unit = "bytes" if at[-1] == "maxResources" else "byte hours"
                problem = f"is only {format_amount(milli)} {unit}"
                yield Problem((*at, name), problem, "Give it a unit, such as Gi or Ti.")


_CHECKS: tuple[Callable[[Config], Iterator[Problem]], ...] = (
    _nothing_is_admitted,
    _drains,
    _no_quota,
    _lends_for_good,
    _alone_in_cohort,
    _unreachable_quota,
    _tiny_memory,
    _quota_on_ignored,
    _idle_weight,
    _idle_levels,
    _idle_threshold,
    _default_priority_refused,
    _idle_for_line_order,
    _idle_usage,
    _empty_budget,
    _cap_on_unknown,
    _tiny_cap,
)
