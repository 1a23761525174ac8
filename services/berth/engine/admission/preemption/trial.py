"""What both victim searches share: who may be evicted, and removing work on paper."""

from collections.abc import Iterator
from heapq import merge
from itertools import chain

from berth.engine.fleet.clearing import Clearing
from berth.engine.fleet.placement import Placement
from berth.engine.quota.accounts import Account, Demand, charge, fits
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.workload import Workload
from berth.model.decisions import EvictionReason
from berth.model.state import Phase

Victims = dict[Workload, EvictionReason]
# Sorts in victim order: the lowest comes first.
Candidate = tuple[bool, int, Workload]


class Trial:
    """A search for victims. It changes the accounts as it goes, and `conclude` restores them."""

    def __init__(
        self,
        preemptor: Workload,
        demand: Demand,
        short: list[Account],
        now: int,
        clearing: Clearing | None = None,
    ) -> None:
        self.preemptor = preemptor
        self.queue = preemptor.queue
        self.demand = demand
        self.short = short
        self.clearing = clearing
        self.removed: Victims = {}
        self.tried = 0
        self.placement: Placement | None = None
        # Whether the goal is also to stay within the queue's own quota.
        self.nominal_only = False
        self._now = now
        self._short_roots = {account.root for account in short}
        self._preferred: dict[Workload, None] = {}

    def rivals(self) -> list[QueueState]:
        """The other queues of the tree that are over in a short slot, if any may lose work."""
        if self.queue.spec.preemption.reclaim_within_cohort == "Never":
            return []
        over = {queue: None for account in self.short for queue in account.root.borrowers}
        return [queue for queue in over if queue.victims and queue is not self.queue]

    def candidates(self, queue: QueueState) -> Iterator[Candidate]:
        """The work of `queue` that the preemptor may evict, in victim order."""
        priority, arrival = self.preemptor.priority, self.preemptor.arrival
        own = queue is self.queue
        highest: int | None = None
        if own:
            highest = queue.highest_own_victim(priority)
            if highest is None:
                return
        elif self.queue.spec.preemption.reclaim_within_cohort == "LowerPriority":
            highest = priority - 1

        preferred = self._preferred
        for workload in preferred:
            if workload.queue is queue:
                yield False, -workload.expendability(), workload
        for expendability, workload in reversed(queue.victims):
            if highest is not None and workload.priority > highest:
                return
            if own and workload.priority == priority and workload.arrival < arrival:
                continue
            if workload not in preferred and self._helps(workload) and not self._is_new(workload):
                yield True, -expendability, workload

    def _helps(self, workload: Workload) -> bool:
        for account, amount in workload.demand.items():
            if amount and account.root in self._short_roots:
                return True
        return self.clearing is not None and any(
            self.clearing.suits(node) for node, _ in workload.loads
        )

    def _is_new(self, workload: Workload) -> bool:
        protection = workload.queue.min_runtime
        if not protection or workload.phase is Phase.CLAIMING:
            return False
        return self._now < workload.current.time + protection

    def shift(self, workload: Workload, sign: int) -> None:
        charge(workload.demand, sign)
        if self.clearing is not None:
            self.clearing.shift(workload, sign)

    def remove(self, workload: Workload, reason: EvictionReason) -> None:
        self.shift(workload, -1)
        self.removed[workload] = reason
        self.tried += 1

    def goal_is_met(self) -> bool:
        if not fits(self.demand):
            return False
        if self.nominal_only and any(
            account.used + amount > account.nominal for account, amount in self.demand.items()
        ):
            return False
        return self.clearing is None or self.clearing.placement() is not None

    def conclude(self, met: bool) -> Victims | None:
        """Put back whoever need not go, then restore the accounts."""
        victims, self.removed = self.removed, {}
        if met:
            for workload in list(victims)[-2::-1]:
                self.shift(workload, 1)
                if self.goal_is_met():
                    del victims[workload]
                else:
                    self.shift(workload, -1)
            self.placement = self.clearing.placement() if self.clearing else None
        for workload in victims:
            self.shift(workload, 1)
        return victims if met else None

    def prefer_those_that_free_nodes(self) -> bool:
        """Move a set of candidates that would free whole places to the front of victim order.

        Another queue loses only as much as it borrows. In plain victim order that allowance can
        be spent on scattered work, and free no node.
        """
        rivals = self.rivals()
        if not rivals:
            return False
        for _, _, workload in chain(
            merge(*map(self.candidates, rivals)), self.candidates(self.queue)
        ):
            self.remove(workload, EvictionReason.COHORT_RECLAMATION)
            if self.goal_is_met():
                self._preferred = dict.fromkeys(self.conclude(True) or ())
                return True
        self.conclude(False)
        return False
