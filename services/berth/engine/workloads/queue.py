"""A queue, with its line and its running work, and the scope in which it competes."""

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from heapq import merge
from itertools import groupby

from msgspec import Struct

from berth.engine.fleet.node import Loads
from berth.engine.quota.accounts import Account, Cohort, Demand, Member
from berth.engine.quota.budgets import Ledger
from berth.engine.quota.usage import Memory
from berth.engine.support.conditions import Condition, Gauge, at_least
from berth.engine.support.ordered import ChangeLog, KeyedHeap, discard
from berth.engine.support.waitlist import Waitlist
from berth.engine.workloads.array import Array
from berth.engine.workloads.line import Line
from berth.engine.workloads.shape import Catalog, Shape
from berth.engine.workloads.size import bare_size
from berth.engine.workloads.user_line import UserLine
from berth.engine.workloads.users import Users
from berth.engine.workloads.workload import LAST_RANK, Workload, rank_of
from berth.model.config import Config, Queue
from berth.model.decisions import AdmittedPodSet
from berth.model.events import Submitted
from berth.model.limits import to_millis
from berth.model.state import Bucket, Grant, Phase
from berth.model.status import WaitReason

_MAX_UNINDEXED = 64
_CLAIMING, _EVICTING = Phase.CLAIMING, Phase.EVICTING

# A run that may be preempted, after its expendability.
Victim = tuple[int, Workload]


class Booking(Struct):
    """A run that was added to the planned use or, with a sign of -1, taken off it."""

    sign: int
    order: int
    # By when it must have let go, if it has started and has a limit.
    end: int | None
    demand: Demand
    loads: Loads


class Scope:
    """Queues that compete: one quota tree or, under placement, the whole pool."""

    def __init__(self, fair: bool, memory: Memory) -> None:
        self.fair = fair
        self.memory = memory
        # Whether recent use orders its queues, and whether it orders the users of any of them.
        self.remembers = self.has_user_order = False
        self.queues: list[QueueState] = []
        # Rises with every change of use, holds or nodes: whatever could change a plan.
        self.version = 0
        # Queues whose own line, use or tokens changed since a round last took note.
        self.touched: dict[QueueState, None] = {}
        # By the root's account, the queues that are over in that slot.
        self.borrowers: defaultdict[Account, dict[QueueState, None]] = defaultdict(dict)
        # By tree, the runs on nodes that use no quota and may be preempted, as `victims` has them.
        self.unmetered: dict[Member, list[Victim]] = {}
        self.claims: Waitlist[Workload] = Waitlist()
        self.leaving: dict[Workload, None] = {}
        # Admitted work that has a run time limit, by when it must have let go.
        self.ending: list[tuple[int, int, Workload]] = []
        # How many queues have a hold, for each tree that has any.
        self.holding_trees: dict[Member, int] = {}
        # Kept only while there are holds, whose forecasts follow it.
        self.bookings: ChangeLog[Booking] = ChangeLog()

    def log(self, booking: Booking) -> None:
        # A forecast that is further behind than this is quicker to start afresh.
        self.bookings.add(booking, keep=64 + len(self.ending))

    def any_change(self) -> Condition:
        return at_least(_Version(self), self.version + 1)

    def any_leaving(self) -> Condition:
        return at_least(_Leaving(self), 1)


class _Version(Gauge, frozen=True):
    scope: Scope

    def read(self) -> int:
        return self.scope.version


class _Leaving(Gauge, frozen=True):
    scope: Scope

    def read(self) -> int:
        return len(self.scope.leaving)


class QueueState(Member):
    scope: Scope

    # With this many attributes, Python would give each queue a large and slow dict.
    __slots__ = (
        "_negated_ranks",
        "_unindexed",
        "_victims",
        "_victims_by_slot",
        "active",
        "admitted",
        "arrays",
        "aside",
        "asleep",
        "bucket",
        "catalog",
        "config",
        "evicting",
        "exposed",
        "held_by_class",
        "hold_after",
        "ineligible",
        "last_admitted",
        "line",
        "may_preempt",
        "min_runtime",
        "obstacles",
        "pending",
        "pending_bytes",
        "preempts_to_borrow",
        "retired",
        "running",
        "scope",
        "spec",
        "stored_bytes",
        "strict",
        "users",
    )

    def __init__(
        self, name: str, index: int, spec: Queue, parent: Cohort | None, config: Config
    ) -> None:
        super().__init__(name, index, spec.weight, parent)
        self.spec = spec
        self.config = config
        self.catalog = Catalog(self, spec, config)
        self.retired = name not in config.queues
        self.active = spec.stop_policy == "None"
        # A line that keeps its users apart sees to its own strictness.
        self.strict = spec.queueing_strategy == "StrictFIFO"
        self.min_runtime = to_millis(spec.preemption.min_runtime_seconds)
        self.may_preempt = spec.preemption.within_queue != "Never" or (
            parent is not None and spec.preemption.reclaim_within_cohort != "Never"
        )
        self.preempts_to_borrow = spec.preemption.borrow_within_cohort.policy != "Never" or (
            config.settings.fair_sharing and spec.preemption.reclaim_within_cohort != "Never"
        )
        self.bucket: Bucket | None = None
        after = config.settings.reserve_after_seconds
        after = spec.promise_after_seconds if spec.line_order == "ShortestEstimate" else after
        self.hold_after = None if after is None else to_millis(after)
        # Kept only where use is remembered, limited or ordered by.
        self.users: Users | None = None

        self.line = Line(self.strict, config.settings.backfill_order == "ShortestFirst")
        # All that wait and are eligible, in the order in which their waits began.
        self.pending: dict[Workload, None] = {}
        # Those that wait outside the line: in a backoff, or with a claim.
        self.aside: dict[Workload, None] = {}
        # The others, each with what holds it back, or None if that is its array. And how many.
        self.ineligible: dict[Workload, WaitReason | None] = {}
        self.obstacles: Counter[WaitReason | None] = Counter()
        self.arrays: dict[Array, None] = {}
        # Their tasks that are not workloads yet.
        self.asleep = 0
        self.pending_bytes = 0
        self.stored_bytes = 0

        # If nobody could ever preempt its work, it keeps no `victims`.
        self.exposed = False
        self._victims: list[Victim] = []
        self._victims_by_slot: dict[Account, list[Victim]] = {}
        # Most runs end before anybody looks for a victim, and so are never put in order.
        self._unindexed: dict[Workload, None] = {}
        self._negated_ranks: KeyedHeap[Workload] | None = None
        if spec.preemption.within_queue == "LowerOrNewerEqualPriority":
            self._negated_ranks = KeyedHeap()
        self.admitted = 0
        self.running = 0
        self.evicting = 0
        # Like work shares its grants, and then also what its admissions say of its pods.
        self.last_admitted: tuple[tuple[Grant, ...], tuple[AdmittedPodSet, ...]] = (), ()
        self.held_by_class: dict[tuple[str, str], int] = {}

    def join_scope(self) -> None:
        """After the quotas of its tree have been settled."""
        scope = self.scope
        scope.queues.append(self)
        self.catalog.forget_shapes()
        for account in self.accounts.values():
            if account.used > account.total:
                scope.borrowers[account.root][self] = None
        if scope.fair and self.admitted:
            self.note_new_share()
        if self.users is not None:
            self.users.read_ceilings()

    def keep_users(self, ledgers: list[Ledger]) -> None:
        spec, scope = self.spec, self.scope
        self.users = Users(self, spec, scope.memory, ledgers)
        scope.remembers = scope.fair and self.config.settings.usage is not None
        for member in self.path() if scope.remembers else ():
            member.memory = scope.memory
        if ledgers or spec.per_user or spec.line_order != "Arrival":
            by_length_too = self.config.settings.backfill_order == "ShortestFirst"
            self.line, self.strict = UserLine(self.users, self.strict, by_length_too), False
            scope.has_user_order |= spec.line_order == "LeastUsage"

    def priority_problem(self, priority: int) -> str | None:
        if (highest := self.spec.max_priority) is None or priority <= highest:
            return None
        return f"{self.name} has a maxPriority of {highest}: ask for no more"

    def is_gone(self) -> bool:
        """Whether it was removed from the config, and its last workload has ended."""
        return self.retired and not (
            self.pending or self.admitted or self.ineligible or self.arrays
        )

    def waiting(self) -> int:
        return len(self.pending) + len(self.ineligible) + self.asleep

    def join_line(self, workload: Workload, reads: Hashable) -> Shape:
        """`reads` is all that the rules read of it, beside its shape and its place in line."""
        spec, shape_key = workload.spec, self.catalog.key_of(workload.spec)
        if type(self.line) is UserLine:
            reads = reads, spec.user, workload.runtime_limit, workload.priority
        key = shape_key, reads
        group = self.line.groups.get(key)
        shape = (
            group.shape if group else self.catalog.shape_of(spec, shape_key, _own_size(workload))
        )
        if spec.pod_sets and isinstance(spec, Submitted):
            # Equal pod sets are kept once, however many workloads wait with them.
            spec.pod_sets = shape.pod_sets
        workload.rank = rank_of(workload.priority, workload.arrival)
        self.line.add(workload, key, shape)
        return shape

    def shape_of(self, workload: Workload) -> Shape:
        if workload.group is not None:
            return workload.group.shape
        spec = workload.spec
        return self.catalog.shape_of(spec, self.catalog.key_of(spec), _own_size(workload))

    def charge(self, workload: Workload, sign: int) -> None:
        """Add a run to the use that its phase counts in or, with a sign of -1, take it off."""
        phase, scope = workload.phase, self.scope
        for account, amount in workload.demand.items():
            if phase is _EVICTING:
                account.present.add(sign * amount)
                continue
            if phase is _CLAIMING:
                account.add(sign * amount)
            else:
                account.add_held(sign * amount)
            if account.used > account.total:
                scope.borrowers[account.root][self] = None
            elif sign < 0 and account.used + amount > account.total:
                scope.borrowers[account.root].pop(self, None)
        if scope.fair and phase is not _EVICTING:
            self.note_new_share()
        if phase is not _CLAIMING:
            self.admitted += sign
            if workload.priority_class is not None:
                self._count_by_class(workload.priority_class, workload.demand, sign)

    def expose(self, workload: Workload, sign: int) -> None:
        """Add a run to those that may be preempted, or with a sign of -1 take it off."""
        if workload.loads and not any(workload.demand.values()):
            self._expose_unmetered(workload, sign)
        if sign > 0:
            self._unindexed[workload] = None
            if len(self._unindexed) > _MAX_UNINDEXED:
                self.index_victims()
        elif workload in self._unindexed:
            del self._unindexed[workload]
        else:
            self._index_victim(workload, -1)

    def index_victims(self) -> None:
        while self._unindexed:
            self._index_victim(self._unindexed.popitem()[0], 1)

    def victims(self) -> list[Victim]:
        """The runs that may be preempted now, with the first in victim order at the end."""
        if self._unindexed:
            self.index_victims()
        return self._victims

    def slots_with_victims(self, slots: list[tuple[str, str]]) -> list[Account]:
        """Its accounts for those of these slots that any of its `victims` uses."""
        if self._unindexed:
            self.index_victims()
        accounts = map(self.accounts.get, slots)
        return [each for each in accounts if each and each in self._victims_by_slot]

    def victims_using(self, accounts: list[Account]) -> Iterator[Victim]:
        """Those that use any of these `slots_with_victims`, in victim order."""
        lists = [self._victims_by_slot[account] for account in accounts]
        for runs in lists:
            if len(lists) == 1 or len(runs) == len(self._victims):
                return reversed(runs)
        return (victim for victim, _ in groupby(merge(*map(reversed, lists), reverse=True)))

    def highest_own_victim(self, priority: int) -> int | None:
        """The highest priority of its own work that a workload of `priority` may preempt."""
        policy = self.spec.preemption.within_queue
        if policy == "Never":
            return None
        return priority - 1 if policy == "LowerPriority" else priority

    def last_victims_rank(self) -> int:
        """No workload of this rank or a later one has a victim within the queue."""
        if not (victims := self.victims()):
            return -LAST_RANK
        if self._negated_ranks is None:
            return rank_of(victims[-1][1].priority, 0)
        return -(self._negated_ranks.lowest() or 0)

    def _count_by_class(self, priority_class: str, demand: Demand, sign: int) -> None:
        for account, amount in demand.items():
            key = priority_class, account.resource
            self.held_by_class[key] = self.held_by_class.get(key, 0) + sign * amount
            if not self.held_by_class[key]:
                del self.held_by_class[key]

    def _expose_unmetered(self, workload: Workload, sign: int) -> None:
        runs = self.scope.unmetered.setdefault(self.root, [])
        if sign > 0:
            insort(runs, (workload.expendability(), workload))
        else:
            discard(runs, workload.expendability())
        if not runs:
            del self.scope.unmetered[self.root]

    def _index_victim(self, workload: Workload, sign: int) -> None:
        priority, by_slot, lists = workload.priority, self._victims_by_slot, [self._victims]
        for account, amount in workload.demand.items():
            if amount:
                account.by_priority.add(priority, sign * amount)
                lists.append(by_slot.setdefault(account, []))
                if sign < 0 and len(lists[-1]) == 1:
                    del by_slot[account]
        victim = workload.expendability(), workload
        for runs in lists:
            if sign > 0:
                insort(runs, victim)
            else:
                discard(runs, victim[0])
        if self._negated_ranks is not None:
            rank = rank_of(priority, workload.arrival)
            self._negated_ranks.set(workload, 0, -rank if sign > 0 else None)


def _own_size(workload: Workload) -> int:
    """Without what an array takes for its tasks."""
    return workload.size if workload.spec.array is None else bare_size(workload.spec)
