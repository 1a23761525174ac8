"""A queue: a leaf of the quota tree, with its line and its running work."""

from bisect import insort
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from berth.engine.quota.accounts import Account, Cohort, Member
from berth.engine.support.ordered import discard
from berth.engine.workloads.line import Line
from berth.engine.workloads.shape import PODS, Shape, shape_key
from berth.engine.workloads.workload import Workload
from berth.model.config import Config, Flavor, Queue
from berth.model.events import Submitted
from berth.model.limits import to_millis
from berth.model.quantity import MILLI, Resources
from berth.model.state import Bucket

if TYPE_CHECKING:
    from berth.engine.backfill.holds import Hold
    from berth.engine.scheduling.bracket import Bracket, Listing
    from berth.engine.workloads.scope import Scope

Key = TypeVar("Key")

# The one flavor of queues that have no quotas and share the live nodes.
FLEET_FLAVOR = "fleet"
_PLAIN_FLAVOR = Flavor()
_MAX_CACHED_SHAPES = 1024


class QueueState(Member):
    scope: "Scope"
    bracket: "Bracket"

    # With this many attributes, Python would give each queue a large and slow dict.
    __slots__ = (
        "_counts_pods",
        "_groups",
        "_shapes",
        "active",
        "admitted",
        "aside",
        "bracket",
        "bucket",
        "config",
        "evicting",
        "exposed",
        "held_by_class",
        "hold",
        "line",
        "listings",
        "min_runtime",
        "pending",
        "preempts_to_borrow",
        "retired",
        "running",
        "scope",
        "shares_fleet",
        "spec",
        "strict",
        "victims",
    )

    def __init__(
        self, name: str, index: int, spec: Queue, parent: Cohort | None, config: Config
    ) -> None:
        super().__init__(name, index, spec.weight, parent)
        self.spec = spec
        self.config = config
        self.retired = name not in config.queues
        self.active = spec.stop_policy == "None"
        self.strict = spec.queueing_strategy == "StrictFIFO"
        self.min_runtime = to_millis(spec.preemption.min_runtime_seconds)
        self.shares_fleet = parent is not None and parent.unlimited
        self.preempts_to_borrow = spec.preemption.borrow_within_cohort.policy != "Never" or (
            config.settings.fair_sharing and spec.preemption.reclaim_within_cohort != "Never"
        )
        self.bucket: Bucket | None = None

        self._groups: dict[tuple[str, ...], dict[str, Flavor]] = {}
        for quota in spec.quotas:
            flavor = config.flavors.get(quota.flavor, _PLAIN_FLAVOR)
            self._groups.setdefault(tuple(quota.nominal), {})[quota.flavor] = flavor
        self._counts_pods = any(PODS in resources for resources in self._groups)
        self._shapes: dict[Hashable, Shape] = {}

        self.line = Line()
        # All that wait, for whatever reason, in the order in which their waits began.
        self.pending: dict[Workload, None] = {}
        # Those that wait outside the line: in a backoff, or with a claim.
        self.aside: dict[Workload, None] = {}
        self.hold: Hold | None = None
        self.listings: list[Listing] = []

        # Whether anybody could ever preempt its work. If not, `victims` is not kept.
        self.exposed = False
        # Its preemptible runs, with the first in victim order at the end.
        self.victims: list[tuple[int, Workload]] = []
        self.admitted = 0
        self.running = 0
        self.evicting = 0
        self.held_by_class: dict[tuple[str, str], int] = {}

    def is_gone(self) -> bool:
        """Whether it was removed from the config, and its last workload has ended."""
        return self.retired and not (self.pending or self.admitted)

    def chargeable(self, requests: Resources) -> dict[str, int]:
        """What one pod needs quota for."""
        ignored = self.config.settings.ignored_resources
        wanted = {name: each for name, each in requests.pairs if not name.startswith(ignored)}
        if self._counts_pods or PODS in wanted:
            wanted[PODS] = MILLI
        return wanted

    def resource_groups(
        self, wanted: Iterable[str]
    ) -> Iterator[tuple[tuple[str, ...], dict[str, Flavor]]]:
        if self.shares_fleet:
            return iter([(tuple(wanted), {FLEET_FLAVOR: _PLAIN_FLAVOR})])
        return iter(self._groups.items())

    def join_line(self, workload: Workload) -> None:
        key = shape_key(workload.spec)
        shape = self._shapes.get(key)
        if shape is None:
            if len(self._shapes) >= _MAX_CACHED_SHAPES:
                self._shapes.clear()
            shape = self._shapes[key] = Shape(workload.spec, self)
        if workload.spec.pod_sets and isinstance(workload.spec, Submitted):
            # Equal pod sets are kept once, however many workloads wait with them.
            workload.spec.pod_sets = shape.pod_sets
        self.line.add(workload, shape, key)

    def charge(self, workload: Workload, sign: int) -> None:
        """Add a run to the planned use, or with a sign of -1 take it off."""
        exposed = self.exposed and workload.preemptible
        for account, amount in workload.demand.items():
            account.add(sign * amount)
            if account.used > account.total:
                account.root.borrowers[self] = None
            else:
                account.root.borrowers.pop(self, None)
            if exposed:
                _adjust(account.by_priority, workload.priority, sign * amount)
        if exposed and sign > 0:
            insort(self.victims, (workload.expendability(), workload))
        elif exposed:
            discard(self.victims, workload.expendability())
        if self.scope.fair:
            self.mark_reshared()
        if self.line.parking is not None and sign > 0 and self._may_displace(workload):
            self.line.parking = None

    def _may_displace(self, workload: Workload) -> bool:
        """Whether any work in line could preempt this run of the same queue."""
        line = self.line.in_order
        highest = self.highest_own_victim(line[0].first.priority) if line else None
        return highest is not None and workload.priority <= highest

    def mark_reshared(self) -> None:
        member: Member = self
        while member.parent is not None:
            member.parent.reshared[member] = None
            member = member.parent

    def occupy(self, workload: Workload, sign: int) -> None:
        """Add an attempt to what is really held, or with a sign of -1 take it off."""
        self.admitted += sign
        for account, amount in workload.demand.items():
            account.present.add(sign * amount)
            if workload.priority_class is not None:
                key = workload.priority_class, account.resource
                _adjust(self.held_by_class, key, sign * amount)

    def highest_own_victim(self, priority: int) -> int | None:
        """The highest priority of its own work that a workload of `priority` may preempt."""
        policy = self.spec.preemption.within_queue
        if policy == "Never":
            return None
        return priority - 1 if policy == "LowerPriority" else priority

    def evictable(self, account: Account, priority: int) -> int:
        """At most this much of a slot could be freed by preempting within the queue."""
        highest = self.highest_own_victim(priority)
        if highest is None or not account.by_priority:
            return 0
        return sum(amount for other, amount in account.by_priority.items() if other <= highest)

    def may_have_own_victims(self, priority: int) -> bool:
        highest = self.highest_own_victim(priority)
        if highest is None or not self.victims:
            return False
        return self.victims[-1][1].priority <= highest


def _adjust(totals: dict[Key, int], key: Key, change: int) -> None:
    if total := totals.get(key, 0) + change:
        totals[key] = total
    else:
        totals.pop(key, None)
