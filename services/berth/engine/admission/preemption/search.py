"""What both ways to choose victims share: who may be evicted, and removing work on paper."""

from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import chain
from operator import itemgetter

from berth.engine.admission.request import Request
from berth.engine.fleet.dry_run import DryRun
from berth.engine.fleet.placement import Placement
from berth.engine.quota.accounts import UNLIMITED, Account, Demand, charge, fits
from berth.engine.quota.gauges import Owed
from berth.engine.support.budget import Budget
from berth.engine.support.conditions import ALWAYS, NEVER, Condition, Gauge, at_least, known
from berth.engine.workloads.queue import QueueState, Scope
from berth.engine.workloads.workload import Workload
from berth.model.decisions import EvictionReason

Victims = dict[Workload, EvictionReason]
# Sorts in victim order: the lowest comes first.
Candidate = tuple[bool, int, Workload]

_RUNS_A_UNIT = 8


def may_seek_victims(queue: QueueState, account: Account, amount: int) -> Condition:
    """Whether a slot that is short may be made free: unless its policy says so, not to borrow."""
    if amount <= account.nominal or queue.preempts_to_borrow:
        return ALWAYS
    is_nested = account.parent is not None and account.parent.parent is not None
    return at_least(Owed(account), amount) if is_nested else NEVER


def has_own_victims(request: Request) -> Condition:
    if request.queue.spec.preemption.within_queue == "Never":
        return NEVER
    return at_least(_LastVictimsRank(request.queue), request.workload.rank)


def own_victims_up_to(request: Request, account: Account) -> int | None:
    """The highest priority of its own victims, rounded up so that many workloads share a gauge."""
    highest = request.queue.highest_own_victim(request.workload.priority)
    if highest is None:
        return None
    request.queue.index_victims()
    return account.by_priority.key_after(highest, UNLIMITED) - 1


def has_rivals(request: Request, demand: Demand) -> Condition:
    queue = request.queue
    if queue.spec.preemption.reclaim_within_cohort == "Never" or queue.parent is None:
        return NEVER
    slots = tuple([account.root for account, amount in demand.items() if amount])
    highest = _highest_rival(queue, request.workload.priority)
    return at_least(_LowestBorrower(queue.scope, slots), -highest)


def _highest_rival(queue: QueueState, priority: int) -> int:
    is_any = queue.spec.preemption.reclaim_within_cohort == "Any"
    return UNLIMITED if is_any else priority - 1


class _LastVictimsRank(Gauge, frozen=True):
    queue: QueueState

    def read(self) -> int:
        return self.queue.last_victims_rank()

    def shared(self, threshold: int) -> Condition:
        return known(self.read() >= threshold)


class _LowestBorrower(Gauge, frozen=True):
    """Negated, the lowest priority that may be preempted in the queues that borrow these slots."""

    scope: Scope
    slots: tuple[Account, ...]

    def read(self) -> int:
        borrowers = [queue for slot in self.slots for queue in self.scope.borrowers.get(slot, ())]
        lowest = [runs[-1][1].priority for queue in borrowers if (runs := queue.victims())]
        return -min(lowest, default=UNLIMITED + 1)


class VictimSearch:
    """It changes the accounts as it goes. However it ends, `restore` puts them back."""

    def __init__(
        self,
        request: Request,
        demand: Demand,
        short: list[Account],
        budget: Budget,
        dry_run: DryRun | None = None,
    ) -> None:
        self.pool = request.pool
        self.preemptor = request.workload
        self.queue = request.queue
        self.demand = demand
        self.short = short
        self.budget = budget
        self.dry_run = dry_run
        self.tried = 0
        self.placement: Placement | None = None
        # Whether the goal is also to stay within the queue's own quota.
        self.nominal_only = False
        self._removed: Victims = {}
        self._is_charged = False
        self._short_slots = [(account.flavor, account.resource) for account in short]
        # By queue, the candidates that go before all others.
        self._preferred: dict[str, dict[Workload, None]] = {}

    def rivals(self) -> list[QueueState]:
        """The other queues of the tree that are over in a short slot, if any may lose work."""
        if self.queue.spec.preemption.reclaim_within_cohort == "Never":
            return []
        over: dict[QueueState, None] = {}
        for account in self.short:
            over |= self.queue.scope.borrowers.get(account.root, {})
        self.budget.spend(len(over) // _RUNS_A_UNIT)
        return [queue for queue in over if queue.victims() and queue is not self.queue]

    def candidates(self, queue: QueueState) -> Iterator[Candidate]:
        """The work of `queue` that the preemptor may evict, in victim order."""
        priority, arrival = self.preemptor.priority, self.preemptor.arrival
        own = queue is self.queue
        highest = (
            queue.highest_own_victim(priority) if own else _highest_rival(self.queue, priority)
        )
        if highest is None:
            return
        preferred, dry_run = self._preferred.get(queue.name, ()), self.dry_run
        slots = queue.slots_with_victims(self._short_slots)
        if not slots and dry_run is None:
            return
        victims = queue.victims_using(slots) if dry_run is None else reversed(queue.victims())
        self.budget.spend(1 + len(preferred) // _RUNS_A_UNIT)
        for workload in preferred:
            yield False, -workload.expendability(), workload
        for place, (expendability, workload) in enumerate(victims, 1):
            if workload.priority > highest:
                return
            if not place % _RUNS_A_UNIT:
                self.budget.spend(1)
            if own and workload.priority == priority and workload.arrival < arrival:
                continue
            helps = (
                dry_run is None
                or any(map(workload.demand.get, slots))
                or any(dry_run.suits(node) for node, _ in workload.loads)
            )
            if helps and workload not in preferred:
                yield True, -expendability, workload

    def all_candidates(self, rivals: list[QueueState], at_once: bool = False) -> Iterator[Workload]:
        """The rivals' in victim order, and then its own queue's.

        `at_once` is quicker for a caller that reads them all.
        """
        lists = map(self.candidates, rivals)
        theirs = sorted(chain(*lists)) if at_once else merge(*lists)
        return map(itemgetter(2), chain(theirs, self.candidates(self.queue)))

    def prefer(self, candidates: Iterable[Workload]) -> None:
        """Move these to the front of victim order."""
        self._preferred = {}
        for workload in candidates:
            self._preferred.setdefault(workload.queue_name, {})[workload] = None

    def earliest_possible(self, queue: QueueState) -> Candidate | None:
        """None of the queue's `candidates` sorts before this, which need not be one of them."""
        victims = queue.victims()
        if not victims:
            return None
        return queue.name not in self._preferred, -victims[-1][0], victims[-1][1]

    def charge_preemptor(self, is_charged: bool) -> None:
        if is_charged is not self._is_charged:
            self._is_charged = is_charged
            charge(self.demand, 1 if is_charged else -1)

    def remove(self, workload: Workload, reason: EvictionReason) -> None:
        self.tried += 1
        self._take_off(workload, reason)

    def has_removed(self, workload: Workload) -> bool:
        return workload in self._removed

    def goal_is_met(self) -> bool:
        if not fits(self.demand):
            return False
        if self.nominal_only and any(
            account.used + amount > account.nominal for account, amount in self.demand.items()
        ):
            return False
        return self.dry_run is None or self.dry_run.placement(self.budget) is not None

    def conclude(self, met: bool) -> Victims | None:
        """Put back whoever need not go, and then the others too."""
        victims = dict(self._removed)
        if met:
            for workload in list(victims)[-2::-1]:
                self._put_back(workload)
                if self.goal_is_met():
                    del victims[workload]
                else:
                    self._take_off(workload, victims[workload])
            self.placement = self.dry_run.placement(self.budget) if self.dry_run else None
        for workload in victims:
            self._put_back(workload)
        return victims if met else None

    def restore(self) -> None:
        self.charge_preemptor(False)
        while self._removed:
            charge(self._removed.popitem()[0].demand)

    def prefer_those_that_free_nodes(self) -> bool:
        """Move a set of candidates that would free whole places to the front of victim order.

        Another queue loses only as much as it borrows. In plain victim order that allowance can
        be spent on scattered work, and free no node.
        """
        rivals = self.rivals()
        if not rivals:
            return False
        for workload in self.all_candidates(rivals):
            self.remove(workload, EvictionReason.COHORT_RECLAMATION)
            if self.goal_is_met():
                self.prefer(self.conclude(True) or ())
                return True
        self.conclude(False)
        return False

    def cost_of_a_shift(self, workload: Workload) -> int:
        """In units of work, to take a run off on paper or to put it back."""
        nodes = len(workload.loads) * self.dry_run.cost_of_a_node if self.dry_run else 0
        return 1 + nodes + len(workload.demand) // _RUNS_A_UNIT

    def _take_off(self, workload: Workload, reason: EvictionReason) -> None:
        self._shift(workload, -1)
        self._removed[workload] = reason

    def _put_back(self, workload: Workload) -> None:
        self._shift(workload, 1)
        del self._removed[workload]

    def _shift(self, workload: Workload, sign: int) -> None:
        self.budget.spend(self.cost_of_a_shift(workload))
        charge(workload.demand, sign)
        if self.dry_run is not None:
            self.dry_run.shift(workload.loads, sign)
