"""Finds the best offer of a scope, and looks only at the queues that could make it."""

from collections.abc import Iterable

from berth.engine.admission.search import Plan
from berth.engine.lifecycle.state import State
from berth.engine.quota.accounts import Account, Cohort, Demand
from berth.engine.scheduling.heads import Heads
from berth.engine.scheduling.listing import entries, needs_no_loan, prospects
from berth.engine.scheduling.order import key_of
from berth.engine.support.conditions import ALWAYS, Readings, all_of
from berth.engine.support.ordered import KeyedHeap
from berth.engine.support.waitlist import Key, Waitlist
from berth.engine.workloads.line import Wait
from berth.engine.workloads.queue import QueueState, Scope
from berth.engine.workloads.workload import Workload

# What each wait costs to list, and to work out first for a queue that has been looked at.
_LISTING_UNITS, _LOSING_UNITS = 1, 9
_DROPS_A_UNIT = 3

_Best = tuple[Key, Plan] | None


class _Match:
    """The queues whose offers are compared directly, and the matches whose winners join them."""

    def __init__(self, cohort: Cohort | None, parent: "_Match | None") -> None:
        self.cohort = cohort
        self.parent = parent
        self.waitlist: Waitlist[QueueState | _Match] = Waitlist()
        # Those that are not on the waitlist as they now are.
        self.unlisted: dict[QueueState | _Match, None] = {}
        # By rank, untried queues that need no loan. That is the commonest wait, and the simplest.
        self.owners: KeyedHeap[QueueState] = KeyedHeap()
        # No offer from here is earlier in line, or takes less of the cohort's accounts.
        self.ranks: KeyedHeap[QueueState | _Match] = KeyedHeap()
        self.least: dict[Account, int] | None = None

    def delist(self, member: "QueueState | _Match") -> None:
        self.waitlist.drop(member)
        if self.parent is not None:  # Only a match above reads these.
            self.ranks.set(member, 0, None)
            if not self.waitlist:
                self.least = None

    def include(self, member: "QueueState | _Match", rank: int, demand: Demand) -> None:
        self.ranks.lower(member, rank, rank)
        passed = {a.parent: max(0, n - a.kept) for a, n in demand.items() if a.parent is not None}
        if self.least is not None:
            passed = {a: min(n, passed[a]) for a, n in self.least.items() if a in passed}
        self.least = passed


class Tournament:
    def __init__(self, state: State, scope: Scope, heads: Heads) -> None:
        self._state = state
        self._scope = scope
        self._heads = heads
        self.queues = scope.queues
        self._matches: dict[Cohort, _Match] = {}
        roots = {queue.root for queue in scope.queues}
        self._top = _Match(None, None)
        if scope.fair and len(roots) == 1 and isinstance(root := roots.pop(), Cohort):
            self._top = self._matches[root] = _Match(root, None)
        self._is_nested = scope.fair and any(q.parent is not self._top.cohort for q in scope.queues)
        # Each queue's offer, after the version of the scope and the time for which it was found.
        self._found: dict[QueueState, tuple[int, int, Plan | None]] = {}
        # The heads for which queues were listed, and those that were listed while nobody held.
        self._listed_for: dict[QueueState, tuple[Workload, Demand]] = {}
        self._were_sure: dict[QueueState, None] = {}
        # Listed as they were. All can change at once, so delisting them may take several steps.
        self._outdated: dict[QueueState, _Match] = {}

    def note_change(self, queues: Iterable[QueueState]) -> None:
        for queue in queues:
            match = self._match_in(queue.parent) if self._is_nested else self._top
            self._found.pop(queue, None)
            self._heads.cut_short.pop(queue, None)
            match.owners.pop(queue, None)
            self._listed_for.pop(queue, None)
            if queue.active and queue.line.groups:
                match.unlisted[queue] = None
            else:
                match.unlisted.pop(queue, None)
            if match.parent is not None:
                self._outdated[queue] = match
                self._unlist_above(match)
            elif queue in match.waitlist:
                self._outdated[queue] = match

    def best(self) -> Plan | None:
        if self._were_sure and self._state.is_timed(self._scope):
            were_sure, self._were_sure = self._were_sure, {}
            self.note_change(were_sure)
        if self._outdated:
            self._delist_outdated()
        top, readings = self._top, Readings()
        if not (top.waitlist or top.owners) and len(top.unlisted) <= 1:
            only = next(iter(top.unlisted), None)
            if not isinstance(only, _Match):  # It has no rival, and so no need of a waitlist.
                return self._offer(only, readings) if only else None
        best = self._play(top, readings)
        winner = best[1] if best else None
        # The winner's numbers are about to change, so listing it would be in vain.
        spared = winner.request.queue if winner else None
        if len(top.unlisted) > (spared in top.unlisted):
            self._list_all(top, spared, readings)
        if readings.tests:
            self._state.effort.units += readings.take_cost()
        return winner

    def _delist_outdated(self) -> None:
        effort = self._state.effort
        while self._outdated:
            queue, match = self._outdated.popitem()
            units = len(match.waitlist.get(queue, ())) // _DROPS_A_UNIT
            match.delist(queue)
            if units:
                effort.units += units
                effort.pause_if_spent()

    def _play(self, match: _Match, readings: Readings) -> _Best:
        best: _Best = None
        owners = match.owners
        if unlisted := match.unlisted:
            is_crowded = len(unlisted) > 1 or len(match.waitlist) > 0 or len(owners) > 0
            for member in list(unlisted):
                if is_crowded and isinstance(member, QueueState) and member.line.is_untried():
                    # Most of these will lose, and a bound costs less than a look.
                    self._list_untried(match, member)
                else:
                    best = self._better(best, match, member, readings)
        while owners and (best is None or (0, 0, owners.lowest() or 0) < best[0]):
            unlisted[queue := owners.take_first()] = None
            best = self._better(best, match, queue, readings)
        for bound, member in match.waitlist.due(readings) if match.waitlist else ():
            if best is not None and best[0] < bound:
                break
            if member not in unlisted:
                best = self._better(best, match, member, readings)
                if best is not None and best[0] == bound:
                    break
        return best

    def _better(
        self,
        best: _Best,
        match: _Match,
        member: QueueState | _Match,
        readings: Readings,
    ) -> _Best:
        if isinstance(member, _Match):
            winner = self._play(member, readings)
            offer = winner[1] if winner else None
        else:
            refusals = self._heads.refusals
            offer = self._offer(member, readings)
            head = (offer.request.workload, offer.choice.demand) if offer else None
            if (
                self._heads.refusals != refusals
                or self._scope.remembers  # Its score may have risen.
                or head != self._listed_for.get(member)
                or (head is None and self._heads.is_out_of_tokens(member))
            ):
                match.unlisted[member] = None
                if match.parent is not None:
                    self._unlist_above(match)
        if offer is None:
            return best
        key = key_of(offer, match.cohort)
        return (key, offer) if best is None or key < best[0] else best

    def _offer(self, queue: QueueState, readings: Readings) -> Plan | None:
        """What was found stands until the scope changes, or time passes where that counts."""
        scope, now, found = self._scope, self._state.now, self._found.get(queue)
        if (
            found
            and found[0] == scope.version
            and (found[1] == now or not self._state.is_timed(scope))
        ):
            return found[2]
        heads = self._heads
        offer = (heads.head_with_tokens if queue.spec.rate_limit else heads.head)(queue, readings)
        self._found[queue] = scope.version, now, offer
        effort = self._state.effort
        if readings.tests:
            effort.units += readings.take_cost()
        effort.pause_if_spent()
        return offer

    def _list_all(self, match: _Match, winner: QueueState | None, readings: Readings) -> None:
        for member in list(match.unlisted):
            if isinstance(member, _Match):
                self._list_all(member, winner, readings)
                if not member.unlisted:
                    self._list_match(match, member)
            elif member is not winner:
                self._list_loser(match, member, readings)
                self._state.effort.pause_if_spent()

    def _list_untried(self, match: _Match, queue: QueueState) -> None:
        group = queue.line.in_order[0]
        if self._scope.fair or not needs_no_loan(group.shape.only):
            self._list_queue(match, queue, queue.line.waits())
        else:
            del match.unlisted[queue]
            if queue in match.waitlist:
                match.waitlist.drop(queue)
            match.owners.set(queue, 0, group.first.rank)

    def _list_loser(self, match: _Match, queue: QueueState, readings: Readings) -> None:
        head, scope = self._found[queue][2], self._scope
        found = [] if self._heads.is_out_of_tokens(queue) else prospects(self._state, queue, head)
        self._state.effort.units += _LOSING_UNITS * len(found)
        if head is not None:
            self._listed_for[queue] = head.request.workload, head.choice.demand
            if not self._state.is_timed(scope):
                self._were_sure[queue] = None
        else:
            self._listed_for.pop(queue, None)
            # What is met already has just been found wanting. Under a hold, though, time alone
            # can take its plan from a head that waits for tokens.
            if not (queue.spec.rate_limit and self._state.is_timed(scope)):
                for index, (workload, demand, condition) in enumerate(found):
                    if condition.is_met(readings):
                        found[index] = workload, demand, all_of([condition, scope.any_change()])
        self._list_queue(match, queue, found)

    def _list_queue(self, match: _Match, queue: QueueState, found: list[Wait]) -> None:
        del match.unlisted[queue]
        self._state.effort.units += _LISTING_UNITS * len(found)
        match.waitlist.put(queue, entries(queue, found))
        if match.parent is not None:
            match.ranks.set(queue, 0, None)
            for workload, demand, _ in found:
                match.include(queue, workload.rank, demand)

    def _list_match(self, match: _Match, child: _Match) -> None:
        del match.unlisted[child]
        match.delist(child)
        if (rank := child.ranks.lowest()) is not None and child.cohort is not None:
            least = child.least or {}
            standing = child.cohort.standing_with(least) if match.cohort else (0, 0)
            match.waitlist.put(child, [((*standing, rank), ALWAYS)])
            if match.parent is not None:
                match.include(child, rank, least)

    def _unlist_above(self, match: _Match) -> None:
        while match.parent is not None:
            match.parent.unlisted[match] = None
            match = match.parent

    def _match_in(self, cohort: Cohort | None) -> _Match:
        if cohort is None:
            return self._top
        if cohort not in self._matches:
            self._matches[cohort] = _Match(cohort, self._match_in(cohort.parent))
        return self._matches[cohort]
