"""A queue's waiting line, in groups, so that one refusal stands for many workloads."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Iterator
from itertools import repeat, takewhile

from berth.engine.quota.accounts import UNLIMITED, Demand
from berth.engine.support.budget import Effort
from berth.engine.support.conditions import ALWAYS, Condition, Readings
from berth.engine.support.waitlist import Key, Waitlist
from berth.engine.workloads.backlog import Backlog
from berth.engine.workloads.contenders import Contenders, by_rank, discard_group
from berth.engine.workloads.shape import Shape
from berth.engine.workloads.workload import Group, Workload

# Up to this many groups are quicker to go through than to index.
SHORT_LINE = 16

# A workload that may have a plan while the condition is met, and the least that it would take.
Wait = tuple[Workload, Demand, Condition]

_UNTRIED: Iterable[Condition] = repeat(ALWAYS)


def in_rank_order(workload: Workload) -> Key:
    return (workload.rank,)


def shortest_first(workload: Workload) -> Key:
    return workload.runtime_limit or UNLIMITED, workload.rank


class Line:
    __slots__ = (
        "_contenders",
        "_orders",
        "_strict",
        "_waitlists",
        "backlog",
        "earliest_since",
        "groups",
        "in_order",
    )

    def __init__(self, strict: bool, by_length_too: bool) -> None:
        self.groups: dict[Hashable, Group] = {}
        # The groups, by the place of their first workload.
        self.in_order: list[Group] = []
        self.backlog = Backlog()
        # No wait in this line began earlier.
        self.earliest_since = 0
        self._strict = strict
        self._orders = (in_rank_order, shortest_first) if by_length_too else (in_rank_order,)
        # One for each order, while the line is long.
        self._waitlists: list[Waitlist[Group]] = []
        self._contenders: Contenders | None = None

    def add(self, workload: Workload, key: Hashable, shape: Shape) -> None:
        if not self.groups or workload.since < self.earliest_since:
            self.earliest_since = workload.since
        group = self.groups.get(key)
        if group is None:
            group = self.groups[key] = Group(key, shape, workload)
            self._list(group)
        elif workload.rank < group.first.rank:
            self._unlist(group)
            group.add(workload)
            self._list(group)
        else:
            group.add(workload)
        self.backlog.add(group.shape, 1)

    def remove(self, workload: Workload) -> None:
        group = workload.group
        assert group is not None, f"{workload} is not in line"
        self.backlog.add(group.shape, -1)
        if workload is not group.first:
            group.remove(workload)
            return
        self._unlist(group)
        group.remove(workload)
        if group.size:
            self._list(group)
        else:
            del self.groups[group.key]
            if self._waitlists and len(self.groups) <= SHORT_LINE // 2:
                self._waitlists = []

    def set_apart(self, group: Group) -> Group:
        """Give a group's first a group of its own, as its refusal says nothing of the others."""
        workload = group.first
        if group.key != workload.id:
            self.remove(workload)
            self.add(workload, workload.id, group.shape)
        return self.groups[workload.id]

    def wait(self, group: Group, until: list[Condition] | None) -> None:
        group.until = until
        if self._waitlists:
            if until:  # In place, since the throttle knows a deferred group by this very list.
                until[:] = map(self._waitlists[0].intern, until)
            self._file(group)

    def due(self, readings: Readings, holder: Workload | None) -> Iterator[Group]:
        """The groups whose wait may be over, in the order of the line or, behind a holder, of
        backfilling. Each may be told to `wait` once it has come."""
        if len(self._orders) == 1:
            holder = None
        if self._waitlists:
            yield from self._indexed(readings, holder)
            return
        groups = self.in_order[:1] if self._strict else self.in_order
        if holder is not None:
            behind = bisect_left(groups, holder.rank + 1, key=by_rank)
            by_length = sorted(groups[behind:], key=lambda group: shortest_first(group.first))
            groups = groups[:behind] + by_length
        for group in groups:
            if group.until is None:
                yield group
                continue
            for condition in group.until:
                if condition.is_met(readings):
                    yield group
                    break

    def waits(self) -> list[Wait]:
        """No workload has a plan unless, for one of these, the condition is met, the workload is
        no earlier in line than the one given, and it takes no less than the demand."""
        if self._waitlists:
            return [
                (group.first, least, until) for group, least, until in self._waitlists[0].floors()
            ]
        found: list[Wait] = []
        for group in self.in_order[:1] if self._strict else self.in_order:
            until = _UNTRIED if group.until is None else group.until
            for choice, condition in zip(group.shape.minimums, until, strict=False):
                found.append((group.first, choice.demand, condition))
        return found

    def is_long(self) -> bool:
        """Whether each of its `waits` may stand for many groups."""
        return bool(self._waitlists)

    def is_untried(self) -> bool:
        """Whether it is one group, of which nothing is known."""
        return len(self.in_order) == 1 and self.in_order[0].until is None

    def contenders(self, effort: Effort) -> Contenders:
        """Without those that have been ruled out for a hold."""
        found = self._contenders or Contenders()
        if not self._strict:
            self._contenders = found
        found.catch_up(self.in_order[:1] if self._strict else self.in_order, effort)
        return found

    def reconsider_all(self) -> None:
        self._contenders = None

    def check(self, waiting: list[Workload]) -> None:
        members: dict[Group, list[Workload]] = {}
        for workload in waiting:
            assert workload.group is not None, f"{workload} is not in line"
            members.setdefault(workload.group, []).append(workload)
        for group, workloads in members.items():
            assert group.size == len(workloads), f"the group of {group.first} miscounts"
            assert group.first.rank == min(workload.rank for workload in workloads)
        assert self.in_order == sorted(members, key=by_rank), "the line is out of order"
        assert self.groups == {group.key: group for group in members}
        for waitlist in self._waitlists:
            assert members.keys() >= set(waitlist), "a group that has left is on the waitlist"

    def _indexed(self, readings: Readings, holder: Workload | None) -> Iterator[Group]:
        ranked = (group for _, group in self._waitlists[0].due(readings))
        if holder is None:
            yield from ranked
            return
        yield from takewhile(lambda group: group.first.rank <= holder.rank, ranked)
        for _, group in self._waitlists[1].due(readings):
            if group.first.rank > holder.rank:
                yield group

    def _list(self, group: Group) -> None:
        insort(self.in_order, group, key=by_rank)
        if self._contenders is not None:
            self._contenders.add(group)
        if self._waitlists:
            self._file(group)
        elif len(self.groups) > SHORT_LINE and not self._strict:
            self._waitlists = [Waitlist() for _ in self._orders]
            for each in self.in_order:
                self._file(each)

    def _unlist(self, group: Group) -> None:
        if self.in_order[0] is group:
            del self.in_order[0]
        else:
            discard_group(self.in_order, group)
        if self._contenders is not None:
            self._contenders.discard(group)
        for waitlist in self._waitlists:
            waitlist.drop(group)

    def _file(self, group: Group) -> None:
        until, demands = group.listing()
        for order, waitlist in zip(self._orders, self._waitlists, strict=False):
            waitlist.put(group, zip(repeat(order(group.first)), until), demands)
