"""Victims under fair sharing: from whoever has the highest share, while that makes it fairer."""

from collections.abc import Callable, Iterable, Iterator
from heapq import heappop, heappush

from berth.engine.admission.preemption.search import (
    Candidate,
    Victims,
    VictimSearch,
    own_victims_up_to,
)
from berth.engine.admission.request import Request
from berth.engine.quota.accounts import Demand, Member, charge
from berth.engine.quota.gauges import FairRoom, Free, Unused
from berth.engine.support.conditions import Condition, all_of, any_of, at_least
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.workload import Workload
from berth.model.config import FairStrategy
from berth.model.decisions import EvictionReason

# Sorts the highest share first, then cohorts before queues, and then by a tie-break.
_Child = tuple[int, bool, tuple[int, ...], Member]


class _Walk:
    """Finds the open queue reached by always going down into the child with the highest share.

    A cohort's children are looked at only once the walk goes down into it.
    """

    def __init__(
        self,
        search: VictimSearch,
        queues: Iterable[QueueState],
        candidates: Callable[[QueueState], Iterator[Candidate]],
    ) -> None:
        self._search = search
        self._own_path = set(search.queue.path())
        self._candidates = candidates
        self._lists: dict[Member, Iterator[Candidate]] = {}
        self.next: dict[Member, Candidate] = {}
        self._unopened: dict[Member, list[Member]] = {}
        self._children: dict[Member, list[_Child]] = {}
        for queue in queues:
            member: Member = queue
            while (parent := member.parent) is not None:
                if siblings := self._unopened.get(parent):
                    siblings.append(member)
                    break
                self._unopened[parent], member = [member], parent

    def advance(self, queue: QueueState) -> None:
        if candidate := next(self._lists[queue], None):
            self.next[queue] = candidate
        else:
            self.close(queue)

    def close(self, queue: QueueState) -> None:
        self.next.pop(queue, None)

    def __iter__(self) -> Iterator[QueueState]:
        while queue := self._descend(self._search.queue.root):
            yield queue
            for visited in queue.path():
                self._offer(visited)

    def _descend(self, member: Member) -> QueueState | None:
        if isinstance(member, QueueState):
            if member not in self._lists:
                self._start(member)
            return member if member in self.next else None
        for child in self._unopened.pop(member, ()):
            self._offer(child)
        children = self._children.get(member)
        while children:
            negated_share, is_queue, tie_break, child = heappop(children)
            if is_queue and len(tie_break) == 2:
                # Among equal shares its first candidate decides, which only now is worth finding.
                assert isinstance(child, QueueState)
                self._start(child)
                self._offer(child, -negated_share)
            elif queue := self._descend(child):
                return queue
        return None

    def _start(self, queue: QueueState) -> None:
        self._lists[queue] = self._candidates(queue)
        self.advance(queue)

    def _offer(self, member: Member, share: int | None = None) -> None:
        """Put a member among its parent's children, unless it has nothing more to give."""
        if member.parent is None or not (member in self._own_path or member.is_over()):
            return
        tie_break: tuple[int, ...]
        if not isinstance(member, QueueState):
            tie_break = (member.index,)
        elif member not in self._lists:
            tie_break = -1, member.index
        elif candidate := self.next.get(member):
            tie_break = candidate[0], member is self._search.queue, candidate[1]
        else:
            return
        if share is None:
            self._search.budget.spend(_share_units(member))
            share = member.share()
        entry = -share, isinstance(member, QueueState), tie_break, member
        heappush(self._children.setdefault(member.parent, []), entry)


def has_claim(request: Request, demand: Demand) -> Condition:
    """It is within its own quota where it is short, or some side of it has no higher a share."""
    wanted = [(account, amount) for account, amount in demand.items() if amount]
    within = [at_least(Unused(account), amount) for account, amount in wanted]
    if len(wanted) > 1:
        free = [at_least(Free(account), amount) for account, amount in wanted]
        within = [all_of([any_of(within), *map(any_of, zip(within, free, strict=True))])]
    # With one slot, and no node to free, every victim lowers its queue's share. Then an equal
    # share is not enough.
    margin = int(len(request.queue.root.accounts) == 1 and not request.pool.placing)
    fair = [at_least(FairRoom(a, own_victims_up_to(request, a), margin), n) for a, n in wanted]
    return any_of([*within, all_of(fair)])


def choose(search: VictimSearch) -> Victims | None:
    queues = [*search.rivals(), search.queue]
    strategies = search.queue.config.settings.fair_sharing_strategies
    set_aside: dict[QueueState, Candidate] = {}
    search.charge_preemptor(True)
    met = _round_one(search, queues, strategies[0], set_aside) or (
        len(strategies) > 1 and _round_two(search, set_aside)
    )
    search.charge_preemptor(False)
    return search.conclude(met)


def _round_one(
    search: VictimSearch,
    queues: list[QueueState],
    strategy: FairStrategy,
    set_aside: dict[QueueState, Candidate],
) -> bool:
    within_quota = not search.queue.is_over(search.short)
    walk = _Walk(search, queues, search.candidates)
    for queue in walk:
        if queue is search.queue:
            reason = EvictionReason.IN_QUEUE_PREEMPTION
        elif within_quota:
            reason = EvictionReason.COHORT_RECLAMATION
        elif _skip_to_fair_victim(search, walk, queue, strategy, set_aside):
            reason = EvictionReason.FAIR_SHARING
        else:
            continue
        if _remove(search, walk.next[queue][2], reason):
            return True
        walk.advance(queue)
    return False


def _skip_to_fair_victim(
    search: VictimSearch,
    walk: _Walk,
    queue: QueueState,
    strategy: FairStrategy,
    set_aside: dict[QueueState, Candidate],
) -> bool:
    """Pass over the queue's candidates until one passes. Round two needs only the first passed."""
    own_side, their_side = _sides(search.queue, queue)
    mine, theirs = own_side.share(), their_side.share()
    if _has_used_more(own_side, their_side):
        walk.close(queue)
    # Like runs tend to follow each other, and fail for the same reason.
    too_large: Demand | None = None
    units = 2 * _share_units(their_side)
    while candidate := walk.next.get(queue):
        search.budget.spend(units)
        victim = candidate[2]
        if mine > theirs or (strategy == "LessThanInitialShare" and mine == theirs):
            set_aside.setdefault(queue, candidate)
            walk.close(queue)
        elif _would_take_it_back(search, victim):
            walk.advance(queue)
        elif strategy == "LessThanInitialShare" or (
            victim.demand != too_large and mine <= _share_without(their_side, victim)
        ):
            return True
        else:
            too_large = victim.demand
            set_aside.setdefault(queue, candidate)
            walk.advance(queue)
    return False


def _has_used_more(own_side: Member, their_side: Member) -> bool:
    """Memory never evicts, but without this each admission that it won would be undone."""
    return own_side.memory is not None and own_side.score() > their_side.score()


def _share_units(member: Member) -> int:
    return 1 + len(member.accounts) // 3


def _share_without(member: Member, workload: Workload) -> int:
    charge(workload.demand, -1)
    share = member.share()
    charge(workload.demand)
    return share


def _would_take_it_back(search: VictimSearch, victim: Workload) -> bool:
    """Whether a victim would be requeued within its own quota, and reclaim the room at once.

    A share counts all flavors, so a queue that borrows one could lose work in another that it owns.
    """
    preemptor, queue = search.preemptor, search.pool.queue_of(victim)
    policy = queue.spec.preemption.reclaim_within_cohort
    return (
        preemptor.terms.preemptible
        and victim.requeues != victim.spec.max_requeues
        and (
            policy == "Any" or (policy == "LowerPriority" and victim.priority > preemptor.priority)
        )
        and not queue.is_over(victim.demand)
    )


def _round_two(search: VictimSearch, set_aside: dict[QueueState, Candidate]) -> bool:
    if not set_aside:
        return False
    walk = _Walk(search, set_aside, lambda queue: iter([set_aside[queue]]))
    for queue in walk:
        own_side, their_side = _sides(search.queue, queue)
        victim = walk.next[queue][2]
        if (
            own_side.share() < their_side.share()
            and not _has_used_more(own_side, their_side)
            and not _would_take_it_back(search, victim)
            and _remove(search, victim, EvictionReason.FAIR_SHARING)
        ):
            return True
        walk.close(queue)
    return False


def _remove(search: VictimSearch, victim: Workload, reason: EvictionReason) -> bool:
    """Remove a victim and test the goal, which is without the preemptor's own charge."""
    search.remove(victim, reason)
    search.charge_preemptor(False)
    met = search.goal_is_met()
    search.charge_preemptor(True)
    return met


def _sides(mine: Member, theirs: Member) -> tuple[Member, Member]:
    """The two children of the lowest cohort that holds both."""
    own_side = {member.parent: member for member in mine.path()}
    return next((own_side[m.parent], m) for m in theirs.path() if m.parent in own_side)
