"""Keeps searches that lead to no admission from taking the pool's time.

Each queue has a leaky bucket for such work. While that is full, its searches get a small budget.
A group whose search then fails, or whose search is cut short at any time, is *deferred*: until its
turn comes, only free room wakes it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from berth.engine.admission.request import Pool
from berth.engine.support.conditions import Condition
from berth.engine.support.ordered import KeyedHeap
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.workload import Group

# All buckets together lose a unit each millisecond, and this many for each pick.
_UNITS_A_PICK = 25
_BUCKET_UNITS = 100_000
_SMALL_BUDGET = 100
# Busy pools have many failed searches of an ordinary size, so this much of each counts a quarter.
_ORDINARY_UNITS = 1000
# How long a queue waits between turns, and how many groups each turn takes up again.
_SHORTEST_DELAY, _LONGEST_DELAY = 250, 5000
_GROUPS_A_TURN = 4


class _Deferral(NamedTuple):
    # What the group waits for meanwhile, and what it does afterwards.
    meanwhile: list[Condition]
    until: list[Condition] | None


class Throttle:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.picks = 0
        # By how much must have leaked for each bucket to be empty.
        self.empty_at: KeyedHeap[QueueState] = KeyedHeap()
        # The queues that have deferred groups, by the time of their next turn.
        self.timers: KeyedHeap[QueueState] = KeyedHeap()
        # Oldest first.
        self._deferred: dict[QueueState, dict[Group, _Deferral]] = {}

    def budget(self, queue: QueueState) -> int | None:
        """None is the full one."""
        return _SMALL_BUDGET if self._level(queue) > _BUCKET_UNITS else None

    def charge(self, queue: QueueState, units: int) -> None:
        """The more queues share the leak, the more it counts."""
        leaked, buckets = self._leaked(), self.empty_at
        for _ in buckets.take_through(leaked):
            pass
        if (level := self._level(queue)) <= _BUCKET_UNITS:
            level += _weighed(units) * (len(buckets) + (not level))
            buckets.set(queue, queue.index, leaked + min(level, 2 * _BUCKET_UNITS))

    def refund(self, queue: QueueState, units: int) -> None:
        """Its search was not in vain after all."""
        if (empty_at := self.empty_at.get(queue)) is not None:
            self.empty_at.set(queue, queue.index, empty_at - _weighed(units) * len(self.empty_at))

    def defer(
        self,
        queue: QueueState,
        group: Group,
        meanwhile: list[Condition],
        until: list[Condition] | None,
    ) -> None:
        deferred = self._deferred.setdefault(queue, {})
        deferred[group] = _Deferral(meanwhile, until)
        queue.line.wait(group, meanwhile)
        if len(deferred) > 2 * len(queue.line.groups):
            self._deferred[queue] = {each: deferred[each] for each in deferred if each.size}
        if queue not in self.timers:
            self._set_timer(queue)

    def resume(self) -> Iterator[QueueState]:
        """Take up the groups whose turn it is, and give their queues."""
        for queue in self.timers.take_through(self._pool.now):
            deferred, resumed = self._deferred[queue], 0
            while deferred and resumed < _GROUPS_A_TURN and self.budget(queue) is None:
                group = next(iter(deferred))
                meanwhile, until = deferred.pop(group)
                if group.size and group.until is meanwhile:
                    queue.line.wait(group, until)
                    resumed += 1
            if deferred:
                self._set_timer(queue)
            if resumed:
                yield queue

    def _set_timer(self, queue: QueueState) -> None:
        delay = min(max(_SHORTEST_DELAY, self._level(queue) - _BUCKET_UNITS), _LONGEST_DELAY)
        self.timers.set(queue, queue.index, self._pool.now + delay)

    def _level(self, queue: QueueState) -> int:
        return max(0, self.empty_at.get(queue, 0) - self._leaked())

    def _leaked(self) -> int:
        return self._pool.now + _UNITS_A_PICK * self.picks


def _weighed(units: int) -> int:
    return units - min(units, _ORDINARY_UNITS) * 3 // 4
