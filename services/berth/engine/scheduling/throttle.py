"""Keeps searches that lead to no admission from taking the pool's time.

Each queue has a leaky bucket for such work. While that is full, its searches get a small budget,
and one that fails is not tried again until a delay has passed, which doubles each time.
"""

from collections.abc import Iterator
from typing import NamedTuple

from berth.engine.admission.request import Pool
from berth.engine.support.conditions import NEVER, Condition
from berth.engine.support.ordered import KeyedHeap
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.workload import Group

# All buckets together lose a unit each millisecond, and this many for each pick.
_UNITS_A_PICK = 25
_BUCKET_UNITS = 100_000
# A search that costs no more than an admission is not counted.
_FREE_UNITS = 20
_SMALL_BUDGET = 200
_FIRST_DELAY, _MAX_DELAY = 250, 60_000


class _Deferral(NamedTuple):
    queue: QueueState
    # What the group waits for meanwhile, and what it did before.
    stand_in: list[Condition]
    until: list[Condition] | None


class Throttle:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._picks = 0
        # By how much must have leaked for each bucket to be empty.
        self.empty_at: KeyedHeap[QueueState] = KeyedHeap()
        self.timers: KeyedHeap[Group] = KeyedHeap()
        self._deferrals: dict[Group, _Deferral] = {}

    def budget(self, queue: QueueState) -> int | None:
        """None is the full one."""
        empty_at = self.empty_at.get(queue)
        is_full = empty_at is not None and empty_at - self._leaked() > _BUCKET_UNITS
        return _SMALL_BUDGET if is_full else None

    def charge(self, queue: QueueState, units: int) -> bool:
        """Returns whether it counted. The more queues share the leak, the more it counts."""
        if units <= _FREE_UNITS:
            return False
        leaked, buckets = self._leaked(), self.empty_at
        for _ in buckets.take_through(leaked):
            pass
        level = (buckets.get(queue) or leaked) - leaked
        if level <= _BUCKET_UNITS:
            queues = len(buckets) + (not level)
            buckets.set(queue, queue.index, leaked + min(level + units * queues, 2 * _BUCKET_UNITS))
        return True

    def note_picked(self, queue: QueueState, units: int) -> None:
        """Its search was not in vain after all."""
        self._picks += 1
        if units > _FREE_UNITS and (empty_at := self.empty_at.get(queue)) is not None:
            self.empty_at.set(queue, queue.index, empty_at - units * len(self.empty_at))

    def defer(self, queue: QueueState, group: Group, until: list[Condition] | None) -> None:
        group.delay = min(2 * group.delay or _FIRST_DELAY, _MAX_DELAY)
        deferral = self._deferrals[group] = _Deferral(queue, [NEVER], until)
        queue.line.wait(group, deferral.stand_in)
        self.timers.set(group, group.first.arrival, self._pool.now + group.delay)

    def resume(self) -> Iterator[QueueState]:
        """End the delays that are over, and give their queues."""
        for group in self.timers.take_through(self._pool.now):
            queue, stand_in, until = self._deferrals.pop(group)
            if group.size and group.until is stand_in:
                self._pool.effort.units += 2
                if group.delay == _MAX_DELAY and self.budget(queue) is not None:
                    self.defer(queue, group, until)  # There may be too many even for small ones.
                else:
                    queue.line.wait(group, until)
                    yield queue

    def _leaked(self) -> int:
        return self._pool.now + _UNITS_A_PICK * self._picks
