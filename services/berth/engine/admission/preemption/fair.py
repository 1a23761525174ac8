"""Victims under fair sharing: from whoever has the highest share, while that makes it fairer."""

from collections.abc import Iterator
from heapq import heappop, heappush

from berth.engine.admission.preemption.trial import Candidate, Trial, Victims
from berth.engine.quota.accounts import Member, charge
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.workload import Workload
from berth.model.config import FairStrategy
from berth.model.decisions import EvictionReason


class _Walk:
    """Finds the open queue reached by always going down into the child with the highest share."""

    def __init__(self, trial: Trial, lists: dict[QueueState, Iterator[Candidate]]) -> None:
        self._root = trial.queue.root
        self._own_queue = trial.queue
        self._own_path = set(trial.queue.path())
        self._lists = lists
        self.next: dict[Member, Candidate] = {}
        self._children: dict[Member, list[tuple[int, bool, tuple[int, ...], Member]]] = {}
        for queue in lists:
            self.advance(queue)
            for member in queue.path():
                known = member.parent is not None and bool(self._children.get(member.parent))
                if not self._offer(member) or known:
                    break

    def advance(self, queue: QueueState) -> None:
        if candidate := next(self._lists[queue], None):
            self.next[queue] = candidate
        else:
            self.close(queue)

    def close(self, queue: QueueState) -> None:
        self.next.pop(queue, None)

    def __iter__(self) -> Iterator[QueueState]:
        while True:
            member = self._root
            while self._children.get(member):
                member = heappop(self._children[member])[3]
            if not isinstance(member, QueueState) or member not in self.next:
                return
            yield member
            for visited in member.path():
                self._offer(visited)

    def _offer(self, member: Member) -> bool:
        """Put a member among its parent's open children, if it is open."""
        candidate = self.next.get(member)
        if member.parent is None or not (candidate or self._children.get(member)):
            return False
        if member not in self._own_path and not member.is_over():
            return False
        is_own = member is self._own_queue
        tie_break = (candidate[0], is_own, candidate[1]) if candidate else (member.index,)
        entry = -member.share(), candidate is not None, tie_break, member
        heappush(self._children.setdefault(member.parent, []), entry)
        return True


def search(trial: Trial) -> Victims | None:
    queues = [*trial.rivals(), trial.queue]
    strategies = trial.queue.config.settings.fair_sharing_strategies
    set_aside: dict[QueueState, Candidate] = {}
    charge(trial.demand)
    met = _round_one(trial, queues, strategies[0], set_aside) or (
        len(strategies) > 1 and _round_two(trial, set_aside)
    )
    charge(trial.demand, -1)
    return trial.conclude(met)


def _round_one(
    trial: Trial,
    queues: list[QueueState],
    strategy: FairStrategy,
    set_aside: dict[QueueState, Candidate],
) -> bool:
    within_quota = not trial.queue.is_over(trial.short)
    walk = _Walk(trial, {queue: trial.candidates(queue) for queue in queues})
    for queue in walk:
        if queue is trial.queue:
            reason = EvictionReason.IN_QUEUE_PREEMPTION
        elif within_quota:
            reason = EvictionReason.COHORT_RECLAMATION
        elif _skip_to_fair_victim(trial, walk, queue, strategy, set_aside):
            reason = EvictionReason.FAIR_SHARING
        else:
            continue
        if _remove(trial, walk.next[queue][2], reason):
            return True
        walk.advance(queue)
    return False


def _skip_to_fair_victim(
    trial: Trial,
    walk: _Walk,
    queue: QueueState,
    strategy: FairStrategy,
    set_aside: dict[QueueState, Candidate],
) -> bool:
    """Pass over the queue's candidates until one passes. Round two needs only the first passed."""
    own_side, their_side = _sides(trial.queue, queue)
    mine, theirs = own_side.share(), their_side.share()
    while candidate := walk.next.get(queue):
        if mine > theirs or (strategy == "LessThanInitialShare" and mine == theirs):
            set_aside.setdefault(queue, candidate)
            walk.close(queue)
        elif _would_take_it_back(trial.preemptor, candidate[2]):
            walk.advance(queue)
        elif strategy == "LessThanInitialShare" or mine <= _share_without(their_side, candidate[2]):
            return True
        else:
            set_aside.setdefault(queue, candidate)
            walk.advance(queue)
    return False


def _share_without(member: Member, workload: Workload) -> int:
    charge(workload.demand, -1)
    share = member.share()
    charge(workload.demand)
    return share


def _would_take_it_back(preemptor: Workload, victim: Workload) -> bool:
    """Whether a victim would be requeued within its own quota, and reclaim the room at once.

    A share counts all flavors, so a queue that borrows one could lose work in another that it owns.
    """
    policy = victim.queue.spec.preemption.reclaim_within_cohort
    return (
        preemptor.preemptible
        and victim.requeues != victim.spec.max_requeues
        and (
            policy == "Any" or (policy == "LowerPriority" and victim.priority > preemptor.priority)
        )
        and not victim.queue.is_over(victim.demand)
    )


def _round_two(trial: Trial, set_aside: dict[QueueState, Candidate]) -> bool:
    walk = _Walk(trial, {queue: iter([candidate]) for queue, candidate in set_aside.items()})
    for queue in walk:
        own_side, their_side = _sides(trial.queue, queue)
        victim = walk.next[queue][2]
        if (
            own_side.share() < their_side.share()
            and not _would_take_it_back(trial.preemptor, victim)
            and _remove(trial, victim, EvictionReason.FAIR_SHARING)
        ):
            return True
        walk.close(queue)
    return False


def _remove(trial: Trial, victim: Workload, reason: EvictionReason) -> bool:
    """Remove a victim and test the goal, which is without the preemptor's own charge."""
    trial.remove(victim, reason)
    charge(trial.demand, -1)
    met = trial.goal_is_met()
    charge(trial.demand)
    return met


def _sides(mine: Member, theirs: Member) -> tuple[Member, Member]:
    """The two children of the lowest cohort that holds both."""
    own_side = {member.parent: member for member in mine.path()}
    return next((own_side[m.parent], m) for m in theirs.path() if m.parent in own_side)
