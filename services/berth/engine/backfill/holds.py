"""Which workloads have room held for them, and which of those holds are the most senior.

A queue's hold binds its own later work. Towards other queues, only the most senior hold on each
slot counts, and the most senior that lacks nodes. Seniority is one total order, so the first in it
is bound by nobody and holds cannot deadlock.
"""

from bisect import insort
from collections import Counter
from collections.abc import Hashable

from berth.engine.backfill.reservation import Reservation
from berth.engine.fleet.dry_run import has_room_when_empty, packs_when_empty
from berth.engine.fleet.gang import Gang
from berth.engine.fleet.inventory import Fleet
from berth.engine.quota.accounts import Account, Cohort, Member, fits
from berth.engine.support.ordered import KeyedHeap, discard
from berth.engine.workloads import rate
from berth.engine.workloads.queue import QueueState, Scope
from berth.engine.workloads.shape import Choice
from berth.engine.workloads.workload import Workload
from berth.model.config import Settings
from berth.model.limits import to_millis

# Whether it borrows; under fair sharing, the shares from the root's child down; its place in line.
Seniority = tuple[bool, tuple[int, ...], int]

# To find that a gang of unlike pods does not pack takes a search, so only so many are passed over.
_MAX_UNPACKED_SHAPES = 4
_MAX_FORECAST_ITEMS = 300_000


class Hold:
    def __init__(
        self, queue: QueueState, workload: Workload, choice: Choice, gang: Gang | None
    ) -> None:
        self.queue = queue
        self.workload = workload
        self.demand = demand = choice.demand
        self.gang = gang
        self.roots = [account.root for account, amount in demand.items() if amount]
        borrows = any(account.level(amount) for account, amount in demand.items())
        shares = (queue.share(),) if queue.scope.fair else ()
        self.seniority: Seniority = borrows, shares, workload.rank
        # While its queue's own limit is what stops it, others' work is not in its way.
        binds_others = all(amount <= account.headroom() for account, amount in demand.items())
        self.slots = self.roots if binds_others else []

    def terms(self) -> tuple[object, ...]:
        return self.workload, self.seniority, self.slots, self.demand, self.gang


# A hold, with its seniority as seen from some cohort above it.
Ranked = tuple[Seniority, Hold]


class Holds:
    def __init__(self, fleet: Fleet, settings: Settings, now: int) -> None:
        self.fleet = fleet
        self.now = now
        self.of: dict[QueueState, Hold] = {}
        # When a queue's hold may be due.
        self.timers: KeyedHeap[QueueState] = KeyedHeap()
        after = settings.reserve_after_seconds
        self._after = None if after is None else to_millis(after)
        # By a cohort and a root's account: the holds of the queues right below, most senior first.
        self._below: dict[tuple[Member, Account], list[Ranked]] = {}
        # The least lately used first.
        self._reservations: dict[QueueState, Reservation] = {}
        # By a root's account or, for the nodes, by the scope: a version, and its senior hold.
        self._senior: dict[Account | Scope, tuple[int, Ranked | None]] = {}

    def begins(self, workload: Workload) -> int | None:
        return None if self._after is None else workload.since + self._after

    def review(self, queue: QueueState) -> None:
        """Start, keep or end the hold of a queue whose line or use has changed."""
        before, timer = self.of.get(queue), self.timers.get(queue)
        if not before and timer and timer <= queue.line.earliest_since + (self._after or 0):
            return  # No wait is long enough yet, and the timer rings before any is.
        after = self._due(queue) if queue.line.groups else None
        if before is after or (before and after and before.terms() == after.terms()):
            return
        scope, home = queue.scope, queue.parent or queue
        trees = scope.holding_trees
        if after:
            trees[queue.root] = trees.get(queue.root, 0) + 1
        if before:
            del self.of[queue]
            for slot in before.slots:
                discard(self._below[home, slot], before.seniority)
            trees[queue.root] -= 1
            if not trees[queue.root]:
                del trees[queue.root]
            if not after:
                self._reservations.pop(queue, None)
        if after:
            self.of[queue] = after
            for slot in after.slots:
                insort(self._below.setdefault((home, slot), []), (after.seniority, after))
        if not trees:
            scope.bookings.cut()
        scope.version += 1
        self.fleet.effort.units += 4

    def first_that_could_fit(self, queue: QueueState) -> tuple[Workload, Choice] | None:
        """Whom room is to be held for: its smallest size, and within its own quota if it can be."""
        contenders, fleet, index = queue.line.contenders(), self.fleet, 0
        unpacked: set[Hashable] = set()
        while index < len(contenders) and len(unpacked) <= _MAX_UNPACKED_SHAPES:
            group, has_room = contenders[index], False
            for choice in group.shape.choices:
                if (gang := fleet.until(choice.gang, group.first.release_by(self.now))) is None:
                    return group.first, choice
                if has_room_when_empty(fleet, gang):
                    has_room = True
                    if packs_when_empty(fleet, gang):
                        return group.first, choice
            if has_room:
                unpacked.add(group.shape.key)
                index += 1
            else:
                del contenders[index]
        return None

    def reservation(self, hold: Hold) -> Reservation:
        queue = hold.queue
        reservation = self._reservations.pop(queue, None) or self._spare_reservation(queue)
        self._reservations[queue] = reservation
        reservation.update(hold.demand, hold.gang)
        return reservation

    def senior(self, scope: Scope, slot: Account | None) -> Ranked | None:
        """The most senior hold on a root's slot or, with None, that has quota and lacks nodes."""
        version, found = self._senior.get(slot or scope, (-1, None))
        if version != scope.version:
            if slot is None:
                slots = [each for tree in scope.holding_trees for each in tree.accounts.values()]
                tops = [self._senior_below(each.member, each, scope.fair) for each in slots]
                with_quota = [top for top in tops if top and fits(top[1].demand)]
                found = min(with_quota, key=lambda top: top[0], default=None)
                self.fleet.effort.units += len(slots) // 2
            else:
                found = self._senior_below(slot.member, slot, scope.fair)
            self._senior[slot or scope] = scope.version, found
        return found

    def check(self, queues: list[QueueState]) -> None:
        for queue in queues:
            if queue not in queue.scope.touched:
                found, due = self.of.get(queue), self._due(queue) if queue.line.groups else None
                assert (found and found.terms()) == (due and due.terms()), f"{queue.name}'s hold"
        for scope in {queue.scope for queue in queues}:
            trees = Counter(queue.root for queue in self.of if queue.scope is scope)
            assert scope.holding_trees == trees, "the holds are miscounted"
        listed = Counter(hold for ranked in self._below.values() for _, hold in ranked)
        assert listed == Counter(hold for hold in self.of.values() for _ in hold.slots)

    def _spare_reservation(self, queue: QueueState) -> Reservation:
        """Each has a copy of the runs and nodes, so past a limit the least used one is taken."""
        size = 1 + len(queue.scope.ending) + len(self.fleet.nodes) * queue.catalog.placing
        if len(self._reservations) * size > _MAX_FORECAST_ITEMS:
            # A plan needs the senior holds' beside its own, and must not lose one for the next.
            senior = {top[1].queue for _, top in self._senior.values() if top}
            if oldest := next((each for each in self._reservations if each not in senior), None):
                reservation = self._reservations.pop(oldest)
                if reservation.root is queue.root:
                    return reservation
        return Reservation(self.fleet, queue.scope, queue.root)

    def _due(self, queue: QueueState) -> Hold | None:
        if self._after is None or not queue.active:
            return None
        begins = queue.line.earliest_since + self._after
        if begins <= self.now:
            if (target := self.first_that_could_fit(queue)) is None:
                return None
            workload, choice = target
            ready = rate.ready_at(queue.spec.rate_limit, queue.bucket, sum(choice.counts), self.now)
            begins = max(workload.since + self._after, ready)
            end = workload.release_by(self.now)
            if end is not None and (closing := self.fleet.next_closing(end)) is not None:
                # From then on it would run into that maintenance, and must look elsewhere.
                self.timers.lower(queue, queue.index, self.now + closing - end + 1)
            if begins <= self.now:
                return Hold(queue, workload, choice, self.fleet.until(choice.gang, end))
        if self.timers.get(queue, begins + 1) > begins:
            self.timers.set(queue, queue.index, begins)
        return None

    def _senior_below(self, member: Member, slot: Account, fair: bool) -> Ranked | None:
        own = self._below.get((member, slot))
        best = own[0] if own else None
        for cohort in member.subcohorts if isinstance(member, Cohort) else ():
            self.fleet.effort.units += 1
            if found := self._senior_below(cohort, slot, fair):
                (borrows, shares, rank), hold = found
                seniority = borrows, (cohort.share(), *shares) if fair else (), rank
                if best is None or seniority < best[0]:
                    best = seniority, hold
        return best
