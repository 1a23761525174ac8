"""A queue's waiting line, grouped by shape so that one refusal stands for many workloads."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from heapq import heapify, heappop, heappush
from operator import attrgetter

from berth.engine.scheduling.parking import Parking
from berth.engine.support.ordered import ascending
from berth.engine.workloads.shape import Shape
from berth.engine.workloads.workload import Workload
from berth.model.status import WaitReason

_by_rank = attrgetter("first.rank")


class Group:
    """Waiting workloads with one shape and one run time limit."""

    __slots__ = ("_heap", "first", "key", "reason", "refused_at", "shape", "size")

    def __init__(self, key: Hashable, shape: Shape, first: Workload) -> None:
        self.key = key
        self.shape = shape
        self.first = first
        self.size = 0
        # Why it was last refused, and at which version of its scope if that took a full search.
        self.reason: WaitReason | None = None
        self.refused_at = -1
        # Entries of workloads that have left stay until they reach the top, or are too many.
        self._heap: list[tuple[int, Workload]] = []

    def _holds(self, entry: tuple[int, Workload]) -> bool:
        return entry[1].group is self and entry[1].rank == entry[0]

    def add(self, workload: Workload) -> None:
        workload.group = self
        self.size += 1
        heappush(self._heap, (workload.rank, workload))
        if workload.rank < self.first.rank:
            self.first = workload
        self.refused_at = -1

    def remove(self, workload: Workload) -> None:
        workload.group = None
        self.size -= 1
        self.refused_at = -1
        if not self.size:
            return
        heap = self._heap
        if len(heap) > 2 * self.size + 16:
            heap[:] = dict(filter(self._holds, heap)).items()
            heapify(heap)
        while not self._holds(heap[0]):
            heappop(heap)
        self.first = heap[0][1]

    def __iter__(self) -> Iterator[Workload]:
        """Its workloads in the order of the line."""
        previous = None
        for _, workload in filter(self._holds, ascending(self._heap)):
            if workload is not previous:  # One that left and came back has two entries.
                yield workload
            previous = workload


class Line:
    def __init__(self) -> None:
        self.groups: dict[Hashable, Group] = {}
        # The groups, by the place of their first workload.
        self.in_order: list[Group] = []
        self.parking: Parking | None = None
        # No wait in this line began earlier.
        self.earliest_since = 0

    def add(self, workload: Workload, shape: Shape, key: Hashable) -> None:
        workload.rank = (-workload.priority << 64) + workload.arrival
        if workload.runtime_limit is not None:
            key = key, workload.runtime_limit, workload.grace
        if not self.groups or workload.since < self.earliest_since:
            self.earliest_since = workload.since
        group = self.groups.get(key)
        if group is None:
            group = self.groups[key] = Group(key, shape, workload)
        elif workload.rank < group.first.rank:
            self._unlist(group)
        group.add(workload)
        if group.first is workload:
            self._list(group)

    def remove(self, workload: Workload) -> None:
        group = workload.group
        assert group is not None, f"{workload} is not in line"
        if workload is not group.first:
            group.remove(workload)
            return
        self._unlist(group)
        group.remove(workload)
        if group.size:
            self._list(group)
        else:
            del self.groups[group.key]

    def awake(self) -> list[Group]:
        """The groups that may have a plan, in order."""
        return self.parking.awake if self.parking and self.parking.counts() else self.in_order

    def _list(self, group: Group) -> None:
        insort(self.in_order, group, key=_by_rank)
        if self.parking is not None:
            insort(self.parking.awake, group, key=_by_rank)

    def _unlist(self, group: Group) -> None:
        if self.in_order[0] is group:
            del self.in_order[0]
        else:
            discard_group(self.in_order, group)
        if self.parking is not None:
            discard_group(self.parking.awake, group)


def discard_group(groups: list[Group], group: Group) -> None:
    index = bisect_left(groups, group.first.rank, key=_by_rank)
    if index < len(groups) and groups[index] is group:
        del groups[index]
