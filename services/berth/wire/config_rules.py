"""The rules across a config's fields. The engine relies on every one of them."""

from collections.abc import Callable, Iterator

from berth.model.config import Config, Queue, Quota, Settings
from berth.model.quantity import format_amount
from berth.model.topology import NODE_LEVEL
from berth.wire.problems import Location, Problem, show_name, show_names

MAX_COHORT_DEPTH = 32

# Whether a field holds what its author wrote. No rule judges the stand-in for a faulty value.
Intact = Callable[[Location], bool]


def broken_rules(config: Config, intact: Intact) -> Iterator[Problem]:
    yield from _tree(config)
    for name, cohort in config.cohorts.items():
        yield from _quotas(("cohorts", name), cohort.quotas, "parent", cohort.parent, intact)
    for name, queue in config.queues.items():
        yield from _quotas(("queues", name), queue.quotas, "cohort", queue.cohort, intact)
        yield from _queue(("queues", name), queue, intact)
    yield from _budgets(config, intact)
    yield from _aliases(config, intact)
    for name, flavor in config.flavors.items():
        yield from _levels(("flavors", name), flavor.topology_levels or (), intact)
    yield from _levels(("settings",), config.settings.topology_levels, intact)
    yield from _priority_classes(config)
    yield from _settings(config.settings, intact)


def _tree(config: Config) -> Iterator[Problem]:
    parents = {name: cohort.parent for name, cohort in config.cohorts.items()}
    # Levels from the root, which is 1. None in or below a ring.
    depths: dict[str, int | None] = {}
    for start in parents:
        climbed: dict[str, int] = {}
        name: str | None = start
        while name is not None and name not in depths and name not in climbed:
            climbed[name] = len(climbed)
            name = parents.get(name)
        depth = 0 if name is None else depths.get(name)
        if name is not None and name in climbed:
            ring = [show_name(member) for member in list(climbed)[climbed[name] :]]
            shown = ring if len(ring) <= MAX_COHORT_DEPTH else [*ring[:MAX_COHORT_DEPTH], "..."]
            yield Problem(
                ("cohorts", name, "parent"),
                f"the cohorts form a ring (a cycle of parents): {' -> '.join([*shown, ring[0]])}",
                "Take the parent off one of them.",
            )
        for member in reversed(climbed):
            depth = depths[member] = None if depth is None else depth + 1
            if depth == MAX_COHORT_DEPTH + 1:
                yield Problem(
                    ("cohorts", member, "parent"),
                    f"the tree is deeper here than the limit of {MAX_COHORT_DEPTH} cohorts",
                    "Hang this cohort closer to the root.",
                )


def _quotas(
    owner: Location, quotas: tuple[Quota, ...], link: str, above: str | None, intact: Intact
) -> Iterator[Problem]:
    flavors: dict[str, int] = {}
    groups: dict[str, tuple[int, frozenset[str]]] = {}
    for index, quota in enumerate(quotas):
        at = (*owner, "quotas", index)
        if intact((*at, "flavor")) and flavors.setdefault(quota.flavor, index) != index:
            yield Problem(
                (*at, "flavor"),
                f"the flavor {show_name(quota.flavor)} is listed twice",
                "Put all of its resources in one entry, or use another flavor.",
            )
        if len(quotas) > 1 and intact((*at, "nominal")):
            yield from _one_group(at, quota, index, groups, quotas)
        if quota.borrowing_limit or quota.lending_limit:
            if above is None and intact((*owner, link)):
                yield from _limits_on_root(at, quota, link)
            yield from _limits(at, quota, intact)


def _one_group(
    at: Location,
    quota: Quota,
    index: int,
    groups: dict[str, tuple[int, frozenset[str]]],
    quotas: tuple[Quota, ...],
) -> Iterator[Problem]:
    names = frozenset(quota.nominal)
    compared = {index}
    for resource in quota.nominal:
        first, others = groups.setdefault(resource, (index, names))
        if first not in compared and others != names:
            yield Problem(
                (*at, "nominal"),
                f"{show_name(resource)} is in two resource groups: it stands here with "
                f"[{show_names(quota.nominal)}], and in the flavor "
                f"{show_name(quotas[first].flavor)} with [{show_names(quotas[first].nominal)}]",
                "List the same resources in both, with 0 where a flavor has none.",
            )
            return
        compared.add(first)


def _limits_on_root(at: Location, quota: Quota, link: str) -> Iterator[Problem]:
    for field, limits, verb in (
        ("borrowingLimit", quota.borrowing_limit, "borrow from"),
        ("lendingLimit", quota.lending_limit, "lend to"),
    ):
        if limits:
            yield Problem(
                (*at, field),
                f"with no {link}, there is nobody to {verb}",
                f"Remove the limit, or name a {link}.",
            )


def _limits(at: Location, quota: Quota, intact: Intact) -> Iterator[Problem]:
    for field, limits in (
        ("borrowingLimit", quota.borrowing_limit),
        ("lendingLimit", quota.lending_limit),
    ):
        for resource, limit in limits.pairs:
            if not intact((*at, "nominal", resource)):
                continue
            if resource not in quota.nominal:
                yield Problem(
                    (*at, field, resource),
                    f"limits {show_name(resource)}, which nominal does not list",
                    "Add it to nominal, with 0 if none is owned, or remove the limit.",
                )
            # A cohort may lend more than its own: it also passes on what its children lend.
            elif field == "lendingLimit" and at[0] == "queues" and limit > quota.nominal[resource]:
                nominal = format_amount(quota.nominal[resource])
                yield Problem(
                    (*at, field, resource),
                    f"lends {format_amount(limit)}, but the nominal quota is {nominal}",
                    f"Lower it to {nominal} or less, or raise the nominal quota.",
                )


def _queue(at: Location, queue: Queue, intact: Intact) -> Iterator[Problem]:
    preemption = queue.preemption
    if (
        preemption.borrow_within_cohort.policy != "Never"
        and preemption.reclaim_within_cohort == "Never"
        and intact((*at, "preemption", "reclaimWithinCohort"))
        and intact((*at, "preemption", "borrowWithinCohort", "policy"))
    ):
        yield Problem(
            (*at, "preemption", "borrowWithinCohort"),
            "preempts in order to borrow, but reclaimWithinCohort is Never",
            "Set reclaimWithinCohort to LowerPriority or Any, or this policy to Never.",
        )
    default, maximum = queue.default_runtime_seconds, queue.max_runtime_seconds
    if default and maximum and default > maximum:
        yield Problem(
            (*at, "defaultRuntimeSeconds"),
            f"is {default:.15g}, but maxRuntimeSeconds is {maximum:.15g}",
            f"Lower it to {maximum:.15g} or less, or raise the maximum.",
        )


def _budgets(config: Config, intact: Intact) -> Iterator[Problem]:
    """Work is charged in advance by its limit, so all that is under a budget needs one."""
    has_any = any(cohort.budget for cohort in config.cohorts.values())
    for name, queue in config.queues.items():
        whose, above = "its own" if queue.budget else None, queue.cohort
        for _ in range(MAX_COHORT_DEPTH * has_any):
            if whose or (cohort := config.cohorts.get(above or "")) is None:
                break
            whose, above = (
                f"cohort {show_name(above or '')}'s" if cohort.budget else None,
                cohort.parent,
            )
        fields = "defaultRuntimeSeconds", "maxRuntimeSeconds"
        has_limit = queue.default_runtime_seconds or queue.max_runtime_seconds
        if whose and not has_limit and all(intact(("queues", name, each)) for each in fields):
            yield Problem(
                ("queues", name),
                f"it is under {whose} budget, but its work may have no time limit to be charged by",
                f"Give it {' or '.join(fields)}.",
            )


def _aliases(config: Config, intact: Intact) -> Iterator[Problem]:
    owners = {name: name for name in config.queues}
    for name, queue in config.queues.items():
        for index, alias in enumerate(queue.aliases):
            at = ("queues", name, "aliases", index)
            if intact(at) and (owner := owners.setdefault(alias, name)) != name:
                yield Problem(
                    at,
                    f"the alias {show_name(alias)} already leads to the queue {show_name(owner)}",
                    "Remove it, or choose another name.",
                )


def _levels(owner: Location, levels: tuple[str, ...], intact: Intact) -> Iterator[Problem]:
    for index, level in enumerate(levels):
        at = (*owner, "topologyLevels", index)
        if intact(at) and level in levels[:index]:
            yield Problem(at, f"the level {show_name(level)} is listed twice", "Keep one.")
        elif level == NODE_LEVEL and index < len(levels) - 1:
            yield Problem(
                at,
                f"{NODE_LEVEL} is always the last level",
                "List the levels from the widest to the narrowest.",
            )


def _priority_classes(config: Config) -> Iterator[Problem]:
    defaults = [name for name, kind in config.priority_classes.items() if kind.default]
    for name in defaults[1:]:
        yield Problem(
            ("priorityClasses", name, "default"),
            f"{show_name(defaults[0])} is already the default priority class",
            "Keep only one default.",
        )
    for name in defaults:
        if config.priority_classes[name].members is not None:
            yield Problem(
                ("priorityClasses", name, "members"),
                "the default priority class is everyone's, so it can have no members",
                "Remove them, or make another class the default.",
            )


def _settings(settings: Settings, intact: Intact) -> Iterator[Problem]:
    at = ("settings", "fairSharingStrategies")
    strategies, both = settings.fair_sharing_strategies, Settings().fair_sharing_strategies
    if intact(at) and len(strategies) != 1 and strategies != both:
        yield Problem(
            at,
            "is neither one strategy nor both in their order",
            f"Write one of them, or [{', '.join(both)}].",
        )
