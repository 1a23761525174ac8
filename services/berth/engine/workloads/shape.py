"""What a workload asks of its queue, and the flavors that it could have."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import islice, product, repeat
from math import ceil
from operator import attrgetter, le

from msgspec import UNSET, Raw, Struct, UnsetType, ValidationError
from msgspec.json import Decoder

from berth.engine.fleet.gang import NOWHERE, Constraints, Gang, Part, PodKind
from berth.engine.fleet.locality import Locality, labels_for, unknown_level
from berth.engine.fleet.node import Node
from berth.engine.fleet.room import PODS, Load, is_device
from berth.engine.quota.accounts import Account, Member
from berth.model.config import Config, Flavor, Queue
from berth.model.constraints import first_untolerated
from berth.model.events import NO_PAYLOAD, PodSet, Submission
from berth.model.quantity import MILLI, Resources
from berth.model.state import Grant
from berth.model.status import WaitReason

# The one flavor of queues that have no quotas and share the live nodes.
FLEET_FLAVOR = "fleet"
# How many combinations of flavors are looked at, where all cannot be.
MAX_COMBINATIONS = 32

_PLAIN_FLAVOR = Flavor()
_ceiling, _unquoted = attrgetter("ceiling"), attrgetter("unquoted")
_MAX_CACHED_SHAPES = 1024
_MAX_CACHED_BYTES = 16 << 10


class Option(Struct):
    """A flavor that a pod set could take for one resource group, and the charge for each pod."""

    name: str
    flavor: Flavor
    charges: list[tuple[Account, int]]


# For each pod set, its option in each resource group that it touches.
Picks = list[list[Option]]


class Choice(Struct, eq=False):
    """One way to run: the flavors and the number of pods of each pod set."""

    picks: Picks
    counts: list[int]
    demand: dict[Account, int]
    # Its pods as the fleet sees them, under placement.
    gang: Gang | None
    # Without placement, all runs of one choice share these.
    _grants: tuple[Grant, ...] | None = None

    def grants(self, placement: list[dict[Node, Load]] | None) -> tuple[Grant, ...]:
        if placement is not None:
            return tuple(map(_grant, self.picks, self.counts, placement))
        if self._grants is None:
            self._grants = tuple(map(_grant, self.picks, self.counts, repeat(None)))
        return self._grants


class Lane(Struct, frozen=True, cache_hash=True):
    """What a shape is after: its devices if it has any, and otherwise all that it is charged."""

    slots: frozenset[Account]
    selector: tuple[tuple[str, str], ...]

    def crosses(self, other: "Lane") -> bool:
        labels = dict(self.selector)
        if any(labels.get(key, value) != value for key, value in other.selector):
            return False
        return self.slots == other.slots or not self.slots.isdisjoint(other.slots)


_NO_LANE = Lane(frozenset(), ())


class Catalog:
    """The flavors that a queue offers, by resource group."""

    def __init__(self, member: Member, spec: Queue, config: Config) -> None:
        self.member = member
        self.settings = config.settings
        self.placing = config.settings.is_placing
        self.shares_fleet = member.parent is not None and member.parent.unlimited
        self._ignored = config.settings.ignored_resources
        self._groups: dict[tuple[str, ...], dict[str, Flavor]] = {}
        for quota in spec.quotas:
            flavor = config.flavors.get(quota.flavor, _PLAIN_FLAVOR)
            self._groups.setdefault(tuple(quota.nominal), {})[quota.flavor] = flavor
        self._counts_pods = any(PODS in resources for resources in self._groups)
        self._shapes: dict[Hashable, Shape] = {}
        self._last_lane: tuple[Hashable, Lane] = None, _NO_LANE

    def chargeable(self, requests: Resources) -> dict[str, int]:
        """What one pod needs quota for."""
        ignored = self._ignored
        wanted = {name: each for name, each in requests.pairs if not name.startswith(ignored)}
        if self._counts_pods or PODS in wanted:
            wanted[PODS] = MILLI
        return wanted

    def resource_groups(
        self, wanted: Iterable[str]
    ) -> Iterable[tuple[tuple[str, ...], dict[str, Flavor]]]:
        if self.shares_fleet:
            return [(tuple(wanted), {FLEET_FLAVOR: _PLAIN_FLAVOR})]
        return self._groups.items()

    def key_of(self, spec: Submission) -> Hashable:
        """Equal for submissions of one shape."""
        has_command = self.placing and _has_command(spec.payload)
        if spec.requests is not None and spec.uniformity_label is None and not has_command:
            return spec.requests.pairs
        return has_command, spec.uniformity_label, *map(_key_of_pods, spec.all_pod_sets())

    def lane_of(self, slots: tuple[Account, ...], selector: tuple[tuple[str, str], ...]) -> Lane:
        """Much unlike work has one lane, so the last is kept."""
        if self._last_lane[0] != (slots, selector):
            devices = [a for a in slots if is_device(a.resource, self.settings.device_resources)]
            self._last_lane = (slots, selector), Lane(frozenset(devices or slots), selector)
        return self._last_lane[1]

    def forget_shapes(self) -> None:
        self._shapes.clear()

    def shape_of(self, spec: Submission, key: Hashable, size: int) -> "Shape":
        shape = self._shapes.get(key)
        if shape is None:
            shape = Shape(key, spec, self)
            if len(self._shapes) >= _MAX_CACHED_SHAPES:
                self._shapes.clear()
            if size - len(spec.payload) <= _MAX_CACHED_BYTES:
                self._shapes[key] = shape
        return shape


class PodSetOptions:
    """One pod set's options, by resource group and in the queue's order of preference."""

    __slots__ = ("_catalog", "_has_command", "_kinds", "groups", "ineligible", "pods", "unquoted")

    def __init__(self, pods: PodSet, catalog: Catalog, has_command: bool) -> None:
        self.pods, self._catalog, self._has_command = pods, catalog, has_command
        self.groups: list[list[Option]] = []
        self.ineligible: list[tuple[str, str]] = []
        self._kinds: dict[tuple[str, ...], PodKind] = {}

        wanted = catalog.chargeable(pods.requests)
        for resources, flavors in catalog.resource_groups(wanted):
            amounts = [(name, wanted.pop(name)) for name in resources if name in wanted]
            if amounts:
                self.groups.append(list(self._options(catalog.member, flavors, amounts)))
        self.unquoted = [name for name, amount in wanted.items() if amount]

    def _options(
        self, queue: Member, flavors: dict[str, Flavor], amounts: list[tuple[str, int]]
    ) -> Iterator[Option]:
        for name, flavor in flavors.items():
            if flavor is not _PLAIN_FLAVOR and (mismatch := _mismatch(self.pods, flavor)):
                self.ineligible.append((name, mismatch))
            else:
                charges = [(queue.account(name, resource), each) for resource, each in amounts]
                yield Option(name, flavor, charges)

    def kind(self, options: list[Option]) -> PodKind:
        """Its pods as the fleet sees them, with these flavors' labels and tolerations."""
        names, pods = tuple([option.name for option in options]), self.pods
        if names not in self._kinds:
            flavors = [option.flavor for option in options]
            constraints, locality = Constraints.of(pods, flavors, self._has_command), None
            if (wish := pods.topology) is not None:
                labels = labels_for(self._catalog.settings, flavors)
                if unknown_level(wish, labels):
                    constraints = NOWHERE
                else:
                    locality = Locality.of(wish, labels)
            self._kinds[names] = PodKind(constraints, pods.requests, pods.one_per_node, locality)
        return self._kinds[names]


class Shape:
    __slots__ = (
        "_all",
        "_catalog",
        "_lane",
        "choices",
        "counts",
        "has_choices",
        "hopeless",
        "key",
        "least",
        "minimums",
        "only",
        "pod_sets",
        "sets",
        "slack",
        "uniformity_label",
    )

    def __init__(self, key: Hashable, spec: Submission, catalog: Catalog) -> None:
        self.key = key
        self.pod_sets = spec.all_pod_sets()
        has_command = catalog.placing and _has_command(spec.payload)
        self.sets = [PodSetOptions(pods, catalog, has_command) for pods in self.pod_sets]
        self.uniformity_label = spec.uniformity_label
        self.counts = [pods.count for pods in self.pod_sets]
        self.least = [pods.min_count or pods.count for pods in self.pod_sets]
        self.slack = sum(self.counts) - sum(self.least)
        if self.slack:
            self.slack = sum(map(_spare_slices, self.pod_sets))
        self._lane: Lane | None = None
        self._catalog = catalog

        self._all = self._first_choices(MAX_COMBINATIONS + 1)
        self.has_choices = len(self._all) > 1
        self.choices = self._within_quota()
        # Every plan takes at least as much as one of these.
        self.minimums = self.choices
        if len(self._all) > MAX_COMBINATIONS:
            first = next(index for index, each in enumerate(self.sets) if each.groups)
            options, pods = self.sets[first].groups[0], self.least[first]
            demands = [demand_of([[option]], [pods]) for option in options]
            self.minimums = [Choice([], self.least, demand, None) for demand in demands]

        # Why it cannot run until the config changes.
        self.hopeless: WaitReason | None = None
        if any(map(_unquoted, self.sets)):
            self.hopeless = WaitReason.NO_QUOTA_FOR_RESOURCE
        elif not self._all:
            self.hopeless = WaitReason.NO_MATCHING_FLAVOR
        elif not self.minimums:
            self.hopeless = WaitReason.EXCEEDS_MAX_QUOTA
        elif spec.pod_sets and self._lacks_levels():
            self.hopeless = WaitReason.NO_TOPOLOGY
        # The full size, if there is no flavor to choose.
        self.only: Choice | None = None
        if self.hopeless:
            self.choices = self.minimums = []
        elif not self.has_choices:
            (least,) = self.choices
            self.only = self.choice(least.picks, self.counts) if self.slack else least

    def choice(self, picks: Picks, counts: list[int]) -> Choice:
        gang = None
        if self._catalog.placing:
            kinds = map(PodSetOptions.kind, self.sets, picks)
            gang = Gang(tuple(zip(kinds, counts, strict=True)), self.uniformity_label)
        return Choice(picks, counts, demand_of(picks, counts), gang)

    def counts_at(self, step: int) -> list[int]:
        """The pod counts at a step of partial admission, from 0 (all) to `slack` (the least)."""
        return [
            pods.count - _spare_slices(pods) * step // self.slack * _slice_size(pods)
            for pods in self.pod_sets
        ]

    def lane(self) -> Lane:
        if self._lane is None:
            slots = [a for choice in self.choices for a, amount in choice.demand.items() if amount]
            selector = self.pod_sets[0].node_selector if self._catalog.placing else {}
            self._lane = self._catalog.lane_of(tuple(slots), tuple(selector.items()))
        return self._lane

    def is_outdated(self) -> bool:
        """Whether it might have other choices, now that the quotas have changed."""
        return self._within_quota() != self.choices

    def _within_quota(self) -> list[Choice]:
        """Those that an idle tree has quota for, at the smallest size. Borrowers come last."""
        found = [c for c in self._all if all(map(le, c.demand.values(), map(_ceiling, c.demand)))]
        if self.has_choices:
            found.sort(key=lambda each: any(n > a.total for a, n in each.demand.items()))
        return found

    def _lacks_levels(self) -> bool:
        """Whether a pod set's topology means nothing, whatever flavors it gets."""
        if not any(pods.topology for pods in self.pod_sets):
            return False
        if self.minimums is not self.choices:  # There are too many to go through.
            return not self._catalog.placing
        gangs = [choice.gang for choice in self.choices if choice.gang]
        return all(any(kind.constraints is NOWHERE for kind, _ in gang.parts) for gang in gangs)

    def _first_choices(self, most: int) -> list[Choice]:
        """At the smallest size, in order of preference. They share what their pod sets pick."""
        counts, needed = self.least, most
        picks: list[list[list[Option]]] = []
        parts: list[list[Part]] = []
        # The last pod set's flavors vary fastest, so an earlier one may need only its first.
        for each, count in zip(reversed(self.sets), reversed(counts), strict=True):
            own = list(map(list, islice(product(*each.groups), needed)))
            needed = ceil(needed / max(1, len(own)))
            picks.insert(0, own)
            if self._catalog.placing:
                parts.insert(0, list(zip(map(each.kind, own), repeat(count))))
        gangs = map(Gang, product(*parts), repeat(self.uniformity_label)) if parts else repeat(None)
        return [
            Choice(chosen, counts, demand_of(chosen, counts), gang)
            for chosen, gang in zip(map(list, islice(product(*picks), most)), gangs, strict=False)
        ]


def _slice_size(pods: PodSet) -> int:
    return pods.topology.slice_size() if pods.topology else 1


def _spare_slices(pods: PodSet) -> int:
    return (pods.count - (pods.min_count or pods.count)) // _slice_size(pods)


def demand_of(picks: Picks, counts: list[int]) -> dict[Account, int]:
    demand: dict[Account, int] = {}
    for options, count in zip(picks, counts, strict=True):
        for option in options:
            for account, each in option.charges:
                demand[account] = demand.get(account, 0) + each * count
    return demand


def total_requests(pod_sets: tuple[PodSet, ...], counts: list[int]) -> Resources:
    if counts == [1]:
        return pod_sets[0].requests
    total: dict[str, int] = {}
    for pods, count in zip(pod_sets, counts, strict=True):
        for resource, each in pods.requests.pairs:
            total[resource] = total.get(resource, 0) + each * count
    return Resources(total)


def charge_per_pod(requests: Resources, resource: str) -> int:
    return MILLI if resource == PODS else requests[resource]


class _Payload(Struct):
    command: Raw | UnsetType = UNSET


_read_payload = Decoder(_Payload).decode


def _has_command(payload: Raw) -> bool:
    try:
        return payload is not NO_PAYLOAD and _read_payload(payload).command is not UNSET
    except ValidationError:  # It is no object.
        return False


def _key_of_pods(pods: PodSet) -> Hashable:
    return (
        *(pods.name, pods.count, pods.min_count, pods.requests.pairs, pods.one_per_node),
        *(tuple(pods.node_selector.items()), pods.tolerations, pods.node_affinity, pods.topology),
    )


def _grant(options: list[Option], count: int, loads: dict[Node, Load] | None) -> Grant:
    flavors = {account.resource: option.name for option in options for account, _ in option.charges}
    if loads is None:
        return Grant(count, flavors)
    devices: dict[str, list[list[int]]] = {}
    for load in loads.values():
        for pod in load.devices:
            for resource, indexes in pod.items():
                devices.setdefault(resource, []).append(indexes)
    return Grant(count, flavors, {node.name: load.count for node, load in loads.items()}, devices)


def _mismatch(pods: PodSet, flavor: Flavor) -> str | None:
    """Why a pod set cannot have this flavor. A label that the flavor lacks is no obstacle."""
    labels = flavor.node_labels
    if taint := first_untolerated(flavor.node_taints, pods.tolerations + flavor.tolerations):
        return f"the flavor's taint {taint} is not tolerated"
    for key, value in pods.node_selector.items():
        if labels.get(key, value) != value:
            return f"the flavor has {key}={labels[key]}, but the selector wants {key}={value}"
    if pods.node_affinity and not any(
        all(rule.key not in labels or rule.holds_for(labels[rule.key]) for rule in term)
        for term in pods.node_affinity
    ):
        return "the flavor's labels fail the node affinity"
    return None
