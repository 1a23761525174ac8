"""Groups that wait for conditions, in an order that depends on the score of their class.

Each class has a waitlist of its own, whose order never changes, and is itself on one waitlist. So
a new score moves one entry, however much work the class has. A class may be listed at a score that
has risen since, and is put right when its turn comes.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from heapq import heappop, heappush

from berth.engine.quota.accounts import Demand
from berth.engine.support.conditions import Condition, Readings
from berth.engine.support.waitlist import Key, Waitlist
from berth.engine.workloads.users import Class
from berth.engine.workloads.workload import Group, Workload

# What a score costs, counted as tests of a condition are.
_TESTS_A_CLASS = 6


class ByClass:
    def __init__(
        self,
        key: Callable[[Workload, int], Key],
        score: Callable[[Class], int],
        era: Callable[[], Hashable] = tuple,
    ) -> None:
        """Call `refresh` when a class changes. Otherwise its score only rises within an era."""
        self._key = key
        self._score = score
        self._era, self._listed_in = era, era()
        self._parts: dict[Class, Waitlist[Group]] = {}
        self._classes: Waitlist[Class] = Waitlist()
        self._stale: dict[Class, None] = {}

    def put(
        self,
        kind: Class,
        group: Group,
        until: list[Condition],
        demands: Sequence[Demand] | None = None,
    ) -> None:
        if (part := self._parts.get(kind)) is None:
            part = self._parts[kind] = Waitlist()
        key = self._key(group.first, 0)
        part.put(group, [(key, condition) for condition in until], demands)
        self._stale[kind] = None

    def drop(self, kind: Class, group: Group) -> None:
        if (part := self._parts.get(kind)) is not None:
            part.drop(group)
            self._stale[kind] = None

    def refresh(self, kind: Class) -> None:
        if kind in self._parts:
            self._stale[kind] = None

    def refresh_all(self) -> None:
        self._stale = dict.fromkeys(self._parts)

    def due(self, readings: Readings) -> Iterator[Group]:
        """In order. Each may be put or dropped once it has come."""
        self._list_stale(readings)
        opened: list[tuple[Key, Group, int, Iterator[tuple[Key, Group]]]] = []

        def advance(score: int, rest: Iterator[tuple[Key, Group]]) -> Key | None:
            for _, group in rest:
                heappush(opened, (key := self._key(group.first, score), group, score, rest))
                return key
            return None

        classes = self._classes.due(readings)
        upcoming = next(classes, None)
        while upcoming or opened:
            if upcoming and not (opened and opened[0][0] < upcoming[0]):
                bound, kind = upcoming
                readings.tests += _TESTS_A_CLASS
                if advance(self._score(kind), self._parts[kind].due(readings)) != bound:
                    self._stale[kind] = None
                upcoming = next(classes, None)
            else:
                _, group, score, rest = heappop(opened)
                yield group
                advance(score, rest)

    def floors(self) -> Iterator[tuple[Demand, Condition]]:
        """No group is due unless one of these is met, and it takes no less than the demand."""
        self._list_stale(Readings())
        return ((least, condition) for _, least, condition in self._classes.floors())

    def _list_stale(self, readings: Readings) -> None:
        if (era := self._era()) != self._listed_in:
            self._listed_in = era
            self.refresh_all()
        while self._stale:
            kind, _ = self._stale.popitem()
            readings.tests += _TESTS_A_CLASS
            if floors := list(self._parts[kind].floors()):
                score = self._score(kind)
                entries = [(self._key(g.first, score), c.for_all_users()) for g, _, c in floors]
                self._classes.put(kind, entries, [least for _, least, _ in floors])
            else:
                self._classes.drop(kind)
                del self._parts[kind]
