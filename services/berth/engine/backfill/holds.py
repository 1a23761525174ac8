"""Which workloads have room held for them, and which of those holds are the most senior.

A queue's holds bind its own later work. Towards other queues, only the most senior hold on each
slot counts, and the most senior that lacks nodes. Seniority is one total order, so the first in it
is bound by nobody and holds cannot deadlock.
"""

from bisect import insort
from collections import Counter
from operator import attrgetter

from berth.engine.backfill.holders import Holder, first_by_score, holders
from berth.engine.backfill.reservation import Reservation
from berth.engine.fleet.inventory import Fleet
from berth.engine.quota.accounts import Account, Cohort, Member, fits
from berth.engine.support.ordered import KeyedHeap, discard
from berth.engine.workloads import rate
from berth.engine.workloads.queue import QueueState, Scope
from berth.engine.workloads.user_line import UserLine
from berth.engine.workloads.workload import Workload, rank_of

# Whether it borrows; under fair sharing, the shares from the root's child down; its place in line.
Seniority = tuple[bool, tuple[int, ...], int]

_MAX_FORECAST_ITEMS = 300_000
# The place of a soft hold, which comes after its queue's others.
SOFT = -1


class Hold:
    """A soft one is for the shortest by its estimate. It promises nothing, to nobody outside."""

    def __init__(
        self, queue: QueueState, holder: Holder, earlier: list["Hold"], is_soft: bool = False
    ) -> None:
        self.queue = queue
        self.place = SOFT if is_soft else len(earlier)
        self.workload = workload = holder.group.first
        self.demand = demand = holder.choice.demand
        self.gang = holder.gang
        self.roots: list[Account] = []
        # Those before it in its queue bind it, so it must not be more senior.
        borrows, binds_others = bool(earlier) and earlier[-1].seniority[0], not is_soft
        for account, amount in demand.items():
            if amount:
                self.roots.append(account.root)
            if account.parent is not None and account.used + amount > account.total:
                borrows = borrows or account.level(amount) > 0
            # While its queue's own limit is what stops it, others' work is not in its way.
            if amount > account.headroom():
                binds_others = False
        shares = (queue.score(),) if queue.scope.fair else ()
        self.seniority: Seniority = borrows, shares, workload.rank
        self.slots = self.roots if binds_others else []
        # The latest place in its queue's line that it does not bind.
        self.last_ahead = workload.rank
        if is_soft or queue.spec.line_order == "LeastUsage":
            self.last_ahead = rank_of(workload.priority, 0)


def _tell_line(line: UserLine, before: list[Hold], after: list[Hold]) -> None:
    line.holder = after[0].workload if after and after[0].place != SOFT else None
    for hold in after:  # It may have been bound by a hold that it is now exempt from.
        was = any((each.workload, each.place) == (hold.workload, hold.place) for each in before)
        if not was and hold.workload.group is not None:
            line.wait(hold.workload.group, None)


def _differ(some: list[Hold], others: list[Hold]) -> bool:
    return list(map(_terms, some)) != list(map(_terms, others))


_terms = attrgetter("workload", "place", "seniority", "slots", "demand", "gang")
_NONE: list[Hold] = []
# A hold, with its seniority as seen from some cohort above it.
Ranked = tuple[Seniority, Hold]


class Holds:
    def __init__(self, fleet: Fleet, now: int) -> None:
        self.fleet = fleet
        self.now = now
        # In the order of the line.
        self.of: dict[QueueState, list[Hold]] = {}
        # When a queue's hold may be due.
        self.timers: KeyedHeap[QueueState] = KeyedHeap()
        # Queues whose line goes by use, and has changed since its lead was last thought over.
        self.unled: dict[QueueState, None] = {}
        # By a cohort and a root's account: the holds of the queues right below, most senior first.
        self._below: dict[tuple[Member, Account], list[Ranked]] = {}
        # The least lately used first.
        self._reservations: dict[tuple[QueueState, int], Reservation] = {}
        # By a root's account or, for the nodes, by the scope: a version, and its senior hold.
        self._senior: dict[Account | Scope, tuple[int, Ranked | None]] = {}

    def review(self, queue: QueueState) -> None:
        """Start, keep or end the hold of a queue whose line or use has changed."""
        before, timer = self.of.get(queue, _NONE), self.timers.get(queue)
        line = queue.line
        if type(line) is UserLine:
            if queue.spec.line_order == "LeastUsage":
                self.unled[queue] = None
        elif not before and timer and timer <= line.earliest_since + (queue.hold_after or 0):
            return  # No wait is long enough yet, and the timer rings before any is.
        after = self._due(queue) if line.groups else _NONE
        if before is not after and _differ(before, after):
            self._replace(queue, before, after)

    def forget(self, queue: QueueState) -> None:
        """It is no longer in its tree."""
        self.unled.pop(queue, None)
        self._senior.clear()
        if queue in self.of:
            self._replace(queue, self.of[queue], _NONE)

    def _replace(self, queue: QueueState, before: list[Hold], after: list[Hold]) -> None:
        if type(queue.line) is UserLine:
            _tell_line(queue.line, before, after)
        scope, home = queue.scope, queue.parent or queue
        trees = scope.holding_trees
        trees[queue.root] = trees.get(queue.root, 0) + bool(after) - bool(before)
        if not trees[queue.root]:
            del trees[queue.root]
        self.of.pop(queue, None)
        for hold in before:
            for slot in hold.slots:
                discard(self._below[home, slot], hold.seniority)
                if not self._below[home, slot]:
                    del self._below[home, slot]
            if not any(each.place == hold.place for each in after):
                self._reservations.pop((queue, hold.place), None)
        for hold in after:
            self.of[queue] = after
            for slot in hold.slots:
                insort(self._below.setdefault((home, slot), []), (hold.seniority, hold))
        if not trees:
            scope.bookings.cut()
        scope.version += 1
        self.fleet.effort.units += 4

    def reservation(self, hold: Hold) -> Reservation:
        key = hold.queue, hold.place
        reservation = self._reservations.pop(key, None) or self._spare_reservation(hold.queue)
        self._reservations[key] = reservation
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
                due = self._due(queue) if queue.line.groups else _NONE
                for hold in self.of.get(queue, _NONE):
                    self._rank_afresh(hold)
                assert not _differ(self.of.get(queue, _NONE), due), f"{queue.name}'s holds"
        for scope in {queue.scope for queue in queues}:
            trees = Counter(queue.root for queue in self.of if queue.scope is scope)
            assert scope.holding_trees == trees, "the holds are miscounted"
        listed = Counter(hold for ranked in self._below.values() for _, hold in ranked)
        assert listed == Counter(h for own in self.of.values() for h in own for _ in h.slots)

    def _spare_reservation(self, queue: QueueState) -> Reservation:
        """Each has a copy of the runs and nodes, so past a limit the least used one is taken."""
        size = 1 + len(queue.scope.ending) + len(self.fleet.nodes) * queue.catalog.placing
        if len(self._reservations) * size > _MAX_FORECAST_ITEMS:
            # A plan needs the senior holds' beside its own, and must not lose one for the next.
            senior = {top[1].queue for _, top in self._senior.values() if top}
            if oldest := next((each for each in self._reservations if each[0] not in senior), None):
                reservation = self._reservations.pop(oldest)
                if reservation.root is queue.root:
                    return reservation
        return Reservation(self.fleet, queue.scope, queue.root)

    def _due(self, queue: QueueState) -> list[Hold]:
        if (after := queue.hold_after) is None or not queue.active:
            return _NONE
        line, due = queue.line, _NONE
        if (begins := line.earliest_since + after) > self.now:
            self.timers.lower(queue, queue.index, begins)
        else:
            due = self._firm(queue, after)
        if queue.spec.line_order == "ShortestEstimate":
            assert isinstance(line, UserLine)
            first = None if line.is_strict else first_by_score(self.fleet, line, self.now)
            if first and not any(hold.workload is first.group.first for hold in due):
                self._note_maintenance(queue, first.group.first)
                return [*due, Hold(queue, first, due, is_soft=True)]
        return due

    def _note_maintenance(self, queue: QueueState, workload: Workload) -> None:
        end = workload.release_by(self.now)
        if end is not None and (closing := self.fleet.next_closing(end)) is not None:
            # From then on it would run into that maintenance, and must look elsewhere.
            self.timers.lower(queue, queue.index, self.now + closing - end + 1)

    def _firm(self, queue: QueueState, after: int) -> list[Hold]:
        due: list[Hold] = []
        for holder in holders(self.fleet, queue, self.now):
            workload = holder.group.first
            begins = workload.since + after
            if limit := queue.spec.rate_limit:
                pods = sum(holder.choice.counts)
                begins = max(begins, rate.ready_at(limit, queue.bucket, pods, self.now))
            if self.fleet.nodes:
                self._note_maintenance(queue, workload)
            if begins <= self.now:
                due.append(Hold(queue, holder, due))
            else:
                self.timers.lower(queue, queue.index, begins)
        return due

    def _rank_afresh(self, hold: Hold) -> bool:
        """A score that remembers rises with time. Returns whether it had."""
        queue, (borrows, scores, rank) = hold.queue, hold.seniority
        if queue.memory is None or (score := queue.score()) == scores[0]:
            return False
        before, hold.seniority = hold.seniority, (borrows, (score,), rank)
        for slot in hold.slots:
            discard(ranked := self._below[queue.parent or queue, slot], before)
            insort(ranked, (hold.seniority, hold))
        return True

    def _senior_below(self, member: Member, slot: Account, fair: bool) -> Ranked | None:
        own = self._below.get((member, slot))
        while own and own[0][1].queue.memory and self._rank_afresh(own[0][1]):
            self.fleet.effort.units += 2
        best = own[0] if own else None
        for cohort in member.subcohorts if isinstance(member, Cohort) else ():
            self.fleet.effort.units += 1
            if found := self._senior_below(cohort, slot, fair):
                (borrows, shares, rank), hold = found
                seniority = borrows, (cohort.score(), *shares) if fair else (), rank
                if best is None or seniority < best[0]:
                    best = seniority, hold
        return best
