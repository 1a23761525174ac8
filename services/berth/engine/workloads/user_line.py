"""The line of a queue that limits its users, or orders them by use or by estimated run time."""

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import takewhile
from typing import Any

from berth.engine.support.conditions import Condition, Readings, all_of
from berth.engine.support.waitlist import Key
from berth.engine.workloads.by_class import ByClass
from berth.engine.workloads.line import Line, Wait, in_rank_order, shortest_first
from berth.engine.workloads.shape import Lane, Shape
from berth.engine.workloads.users import Class, Users
from berth.engine.workloads.workload import Group, Workload


def by_score(workload: Workload, score: int) -> Key:
    return -workload.priority, score, workload.arrival


class UserLine(Line):
    """`in_order` still goes by priority and arrival. Each group has one user and one priority."""

    __slots__ = (
        *("_allowed", "_by_length", "_classes", "_oldest", "_ruled_out", "_waiting"),
        *("holder", "is_strict", "lanes", "users"),
    )

    def __init__(self, users: Users, strict: bool, by_length_too: bool) -> None:
        super().__init__(strict=True, by_length_too=False)  # So it keeps no plain waitlists.
        self.users, self.is_strict = users, strict
        # It comes first within its priority.
        self.holder: Workload | None = None
        self.lanes: Counter[Lane] = Counter()
        self._classes: dict[str, Counter[Class]] = {}
        self._ruled_out: dict[Group, None] = {}
        memory, order = users.memory, users.spec.line_order
        self._waiting = ByClass(
            by_score, lambda kind: users.score(kind, memory.as_of), lambda: self._era(memory.as_of)
        )
        # Those that no limit or budget stops. This order changes only with the queue's own work.
        self._allowed = ByClass(
            by_score,
            lambda kind: users.score(kind, users.own_time()),
            lambda: self._era(users.own_time()),
        )
        self._oldest, self._by_length = self._allowed, None
        if order == "ShortestEstimate":
            self._oldest = ByClass(lambda workload, _: in_rank_order(workload), lambda _: 0)
        elif order == "Arrival" and by_length_too:
            self._by_length = ByClass(lambda workload, _: shortest_first(workload), lambda _: 0)

    def add(self, workload: Workload, key: Hashable, shape: Shape) -> None:
        super().add(workload, workload.id if workload.id == self.users.lead else key, shape)

    def score_of(self, workload: Workload) -> int:
        return self.users.score(self.users.class_of(workload), self.users.memory.as_of)

    def key_of(self, workload: Workload) -> Key:
        """Its place now."""
        is_first = workload is self.holder and self.users.spec.line_order != "Arrival"
        return by_score(workload, -1 if is_first else self.score_of(workload))

    def note_change(self, user: str | None) -> None:
        """In what a user holds, has spent or has run. None is every user."""
        users = self.users
        if not (users.spec.line_order == "LeastUsage" or users.spec.per_user or users.ledgers):
            return
        for index in self._indexes():
            if user is None:
                index.refresh_all()
            for kind in self._classes.get(user or "", ()):
                index.refresh(kind)

    def note_new_estimate(self, kind: Class) -> None:
        for index in self._indexes():
            index.refresh(kind)

    def has_work_of(self, user: str) -> bool:
        return user in self._classes

    def allowance(self, group: Group) -> Condition:
        return all_of(self.users.allowances(group.first, group.shape.least))

    def allowed(self, oldest_first: bool = False) -> Iterator[Group]:
        """Those that room could be held for, in order."""
        return (self._oldest if oldest_first else self._allowed).due(Readings())

    def rule_out(self, group: Group) -> None:
        """It could not start on an empty fleet."""
        self._ruled_out[group] = None
        for index in self._allowed, self._oldest:
            index.drop(self.users.class_of(group.first), group)

    def reconsider_all(self) -> None:
        while self._ruled_out:
            self._allow(self._ruled_out.popitem()[0])

    def head(self) -> Group | None:
        """Under `StrictFIFO`, the only one that may start."""
        first, holder = next(self.allowed(), None), self.holder
        if holder and holder.group and (not first or first.first.priority <= holder.priority):
            return holder.group
        return first

    def wait(self, group: Group, until: list[Condition] | None) -> None:
        group.until = until
        self._file(group)

    def due(self, readings: Readings, holder: Workload | None) -> Iterator[Group]:
        if self.is_strict:
            yield from _if_due(self.head(), readings)
            return
        groups, holder = self._waiting.due(readings), self.holder
        if holder is None or (self.users.spec.line_order == "Arrival" and not self._by_length):
            yield from groups
        elif self._by_length:
            yield from takewhile(lambda group: group.first.rank <= holder.rank, groups)
            yield from (g for g in self._by_length.due(readings) if g.first.rank > holder.rank)
        else:
            own = _if_due(holder.group, readings)
            for group in groups:
                if group.first.priority <= holder.priority:
                    yield from own
                if group is not holder.group:
                    yield group
            yield from own

    def waits(self) -> list[Wait]:
        first = self.in_order[0].first
        return [(first, least, until) for least, until in self._waiting.floors()]

    def is_long(self) -> bool:
        return True

    def is_untried(self) -> bool:
        return False

    def _era(self, time: int) -> Hashable:
        users = self.users
        if users.spec.line_order != "LeastUsage":
            return None
        return time // users.memory.half_life, *users.capacity().items()

    def _indexes(self) -> set[ByClass]:
        return {self._waiting, self._allowed, self._oldest, self._by_length or self._waiting}

    def _list(self, group: Group) -> None:
        super()._list(group)
        kind = self.users.class_of(group.first)
        self._classes.setdefault(kind[0], Counter())[kind] += 1
        self.lanes[group.shape.lane()] += 1
        self._file(group)
        self._allow(group)

    def _unlist(self, group: Group) -> None:
        super()._unlist(group)
        kind = self.users.class_of(group.first)
        _count_down(self._classes[kind[0]], kind)
        if not self._classes[kind[0]]:
            del self._classes[kind[0]]
        _count_down(self.lanes, group.shape.lane())
        self._ruled_out.pop(group, None)
        for index in self._indexes():
            index.drop(kind, group)

    def _allow(self, group: Group) -> None:
        for index in {self._allowed, self._oldest}:
            index.put(self.users.class_of(group.first), group, [self.allowance(group)])

    def _file(self, group: Group) -> None:
        until, demands = group.listing()
        for index in filter(None, (self._waiting, self._by_length)):
            index.put(self.users.class_of(group.first), group, until, demands)


def _if_due(group: Group | None, readings: Readings) -> Iterator[Group]:
    if group and (group.until is None or any(each.is_met(readings) for each in group.until)):
        yield group


def _count_down(counts: Counter[Any], key: Hashable) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
