"""The members that a config describes, and which of them a new config leaves standing."""

from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from berth.model.config import DEFAULT_WEIGHT, Cohort, Config, Queue, Quota
from berth.model.quantity import Resources

Spec = TypeVar("Spec", Cohort, Queue)

# The name of the cohort that stands for the live nodes.
FLEET = ""

_PLAIN_COHORT = Cohort()


class Kept(NamedTuple):
    """The members that differ at most in their amounts of quota and their weights."""

    cohorts: set[str]
    queues: set[str]


class Layout:
    def __init__(self, config: Config, retired: dict[str, Queue]) -> None:
        self.config = config
        self.queues = config.queues | retired
        self.is_placing = config.settings.is_placing
        # A parent precedes its children.
        self.cohorts: dict[str, Cohort] = {}
        self._roots: dict[str | None, str | None] = {None: None, FLEET: FLEET}
        for name in *config.cohorts, *(spec.cohort for spec in self.queues.values()):
            self._add_cohort(name)
        self._reclaiming = {
            self._roots[self.parent_of(spec)]
            for spec in self.queues.values()
            if spec.preemption.reclaim_within_cohort != "Never"
        } - {None}

    def parent_of(self, queue: Queue) -> str | None:
        return queue.cohort or (FLEET if self.is_placing and not queue.quotas else None)

    def is_exposed(self, queue: Queue) -> bool:
        """Whether anybody could ever preempt its work."""
        preemption = queue.preemption
        return queue.stop_policy == "None" and (
            preemption.within_queue != "Never"
            or preemption.reclaim_within_cohort != "Never"
            or self._roots[self.parent_of(queue)] in self._reclaiming
        )

    def kept_from(self, earlier: "Layout") -> Kept | None:
        """None if something has changed that concerns all work."""
        old, new = earlier.config, self.config
        if _common_to_all(old) != _common_to_all(new):
            return None
        kept = Kept({FLEET}, set())
        for name, cohort in self.cohorts.items():
            has_its_parent = cohort.parent is None or cohort.parent in kept.cohorts
            if has_its_parent and _is_like(cohort, earlier.cohorts.get(name)):
                kept.cohorts.add(name)
        for name, queue in self.queues.items():
            if (
                (queue.cohort or FLEET) in kept.cohorts
                and _is_like(queue, earlier.queues.get(name))
                and (name in new.queues) == (name in old.queues)
                and self.is_exposed(queue) == earlier.is_exposed(queue)
            ):
                kept.queues.add(name)
        return kept

    def _add_cohort(self, name: str | None) -> None:
        if name and name not in self.cohorts:
            spec = self.config.cohorts.get(name, _PLAIN_COHORT)
            self._add_cohort(spec.parent)
            self.cohorts[name], self._roots[name] = spec, self._roots[spec.parent] or name


def _common_to_all(config: Config) -> object:
    # Admissions give a flavor's labels in their order, which equal dicts need not share.
    labels = {name: list(flavor.node_labels) for name, flavor in config.flavors.items()}
    return config.settings, config.flavors, labels, config.priority_classes


def _is_like(spec: Spec, other: Spec | None) -> bool:
    return other is not None and (
        spec == other or _without_amounts(spec) == _without_amounts(other)
    )


def _without_amounts(spec: Spec) -> Spec:
    slots = [Quota(each.flavor, Resources(dict.fromkeys(each.nominal, 0))) for each in spec.quotas]
    return replace(spec, weight=DEFAULT_WEIGHT, quotas=tuple(slots))
