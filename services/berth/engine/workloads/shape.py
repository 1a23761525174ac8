"""What a workload asks of its queue. Workloads of one shape are interchangeable in a round."""

from collections.abc import Hashable, Iterator
from itertools import islice, product, repeat
from typing import TYPE_CHECKING, NamedTuple

from berth.engine.fleet.gang import Constraints, Gang, Kind
from berth.engine.fleet.node import Node
from berth.engine.fleet.room import Load
from berth.engine.quota.accounts import Account
from berth.model.config import Flavor
from berth.model.constraints import first_untolerated
from berth.model.events import PodSet, Submission
from berth.model.quantity import MILLI, Resources
from berth.model.state import Grant
from berth.model.status import WaitReason

if TYPE_CHECKING:
    from berth.engine.workloads.queue import QueueState

# The resource that is charged one for each pod, unasked.
PODS = "pods"
# How many combinations of flavors are looked at, where all cannot be.
MAX_COMBINATIONS = 32


class Option(NamedTuple):
    """A flavor that a pod set could take for one resource group, and the charge for each pod."""

    name: str
    flavor: Flavor
    charges: tuple[tuple[Account, int], ...]


# For each pod set, its option in each resource group that it touches.
Picks = list[list[Option]]


class Ask:
    """One pod set's options, by resource group and in the queue's order of preference."""

    def __init__(self, pods: PodSet, queue: "QueueState") -> None:
        self.pods = pods
        self.least = pods.min_count or pods.count
        self.groups: list[list[Option]] = []
        self.ineligible: list[tuple[str, str]] = []
        self._kinds: dict[tuple[str, ...], Kind] = {}

        wanted = queue.chargeable(pods.requests)
        for resources, flavors in queue.resource_groups(wanted):
            amounts = [(name, wanted.pop(name)) for name in resources if name in wanted]
            if amounts:
                self.groups.append(list(self._options(queue, flavors, amounts)))
        self.unquoted = [name for name, amount in wanted.items() if amount]

    def _options(
        self, queue: "QueueState", flavors: dict[str, Flavor], amounts: list[tuple[str, int]]
    ) -> Iterator[Option]:
        for name, flavor in flavors.items():
            if mismatch := _mismatch(self.pods, flavor):
                self.ineligible.append((name, mismatch))
            else:
                charges = tuple((queue.account(name, resource), each) for resource, each in amounts)
                yield Option(name, flavor, charges)

    def kind(self, options: list[Option]) -> Kind:
        """Its pods as the fleet sees them, with these flavors' labels and tolerations."""
        names = tuple(option.name for option in options)
        if names not in self._kinds:
            constraints = Constraints.of(self.pods, [option.flavor for option in options])
            self._kinds[names] = Kind(constraints, self.pods.requests)
        return self._kinds[names]


class Shape:
    def __init__(self, spec: Submission, queue: "QueueState") -> None:
        self.pod_sets = spec.all_pod_sets()
        self.asks = [Ask(pods, queue) for pods in self.pod_sets]
        self.uniformity_label = spec.uniformity_label
        self.counts = [ask.pods.count for ask in self.asks]
        self.least = [ask.least for ask in self.asks]
        self.slack = sum(self.counts) - sum(self.least)
        self.total = total_requests(self.pod_sets, self.counts)

        groups = [options for ask in self.asks for options in ask.groups]
        combinations = list(islice(product(*groups), MAX_COMBINATIONS + 1))
        self.has_choices = len(combinations) > 1
        self.all_listed = len(combinations) <= MAX_COMBINATIONS
        # Ways to choose flavors that an idle tree has quota for, each at the smallest size.
        # Those that need no borrowing come first.
        self.ways = [
            (picks, demand)
            for picks in map(self._by_pod_set, combinations)
            if _within_ceilings(demand := demand_of(picks, self.least))
        ]
        self.ways.sort(key=lambda way: any(need > a.total for a, need in way[1].items()))
        # Without choices: the picks, demand and grants of the full size, which all its plans share.
        self.only_way: tuple[Picks, dict[Account, int], tuple[Grant, ...]] | None = None
        if self.ways and not self.has_choices and not any(ask.unquoted for ask in self.asks):
            picks = self.ways[0][0]
            grants = tuple(map(grant_of, picks, self.counts, repeat(None)))
            self.only_way = picks, demand_of(picks, self.counts), grants
        # Why it cannot run until the config changes.
        self.hopeless: WaitReason | None = None
        if any(ask.unquoted for ask in self.asks):
            self.hopeless = WaitReason.NO_QUOTA_FOR_RESOURCE
        elif not all(groups):
            self.hopeless = WaitReason.NO_MATCHING_FLAVOR
        elif self.all_listed and not self.ways:
            self.hopeless = WaitReason.EXCEEDS_MAX_QUOTA

    def _by_pod_set(self, combination: tuple[Option, ...]) -> Picks:
        options = iter(combination)
        return [list(islice(options, len(ask.groups))) for ask in self.asks]

    def gang(self, picks: Picks, counts: list[int]) -> Gang:
        kinds = map(Ask.kind, self.asks, picks)
        return Gang(tuple(zip(kinds, counts, strict=True)), self.uniformity_label)

    def counts_at(self, step: int) -> list[int]:
        """The pod counts at a step of partial admission, from 0 (all) to `slack` (the least)."""
        return [
            count - (count - least) * step // self.slack
            for count, least in zip(self.counts, self.least, strict=True)
        ]


def shape_key(spec: Submission) -> Hashable:
    if spec.requests is not None and spec.uniformity_label is None:
        return spec.requests
    return spec.uniformity_label, *(
        (
            *(pods.name, pods.count, pods.min_count, pods.requests),
            *(tuple(pods.node_selector.items()), pods.tolerations, pods.node_affinity),
        )
        for pods in spec.all_pod_sets()
    )


def demand_of(picks: Picks, counts: list[int]) -> dict[Account, int]:
    demand: dict[Account, int] = {}
    for options, count in zip(picks, counts, strict=True):
        for option in options:
            for account, each in option.charges:
                demand[account] = demand.get(account, 0) + each * count
    return demand


def grant_of(options: list[Option], count: int, loads: dict[Node, Load] | None) -> Grant:
    flavors = {account.resource: option.name for option in options for account, _ in option.charges}
    if loads is None:
        return Grant(count, flavors)
    devices: dict[str, list[list[int]]] = {}
    for load in loads.values():
        for seat in load.seats:
            for resource, indexes in seat.items():
                devices.setdefault(resource, []).append(indexes)
    return Grant(count, flavors, {node.name: load.count for node, load in loads.items()}, devices)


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


def _within_ceilings(demand: dict[Account, int]) -> bool:
    return all(amount <= account.ceiling for account, amount in demand.items())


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
