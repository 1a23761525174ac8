"""Small helpers over sorted lists and heaps."""

from bisect import bisect_left
from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from typing import Any, Generic, TypeVar

Entry = TypeVar("Entry", bound=tuple[Any, ...])
Item = TypeVar("Item")


def discard(entries: list[Entry], *key: object) -> None:
    """Remove the entry of a sorted list that starts with the unique `key`."""
    del entries[bisect_left(entries, key)]


def ascending(heap: list[Entry]) -> Iterator[Entry]:
    """A heap's entries in order, at a cost that follows how many are taken. It stays intact."""
    frontier = [(heap[0], 0)] if heap else []
    while frontier:
        entry, index = heappop(frontier)
        yield entry
        for child in range(2 * index + 1, min(2 * index + 3, len(heap))):
            heappush(frontier, (heap[child], child))


class Timers(Generic[Item]):
    """At most one alarm for each item. Those of one instant ring in the order of their keys."""

    def __init__(self) -> None:
        self._due: dict[Item, int] = {}
        self._heap: list[tuple[int, int | str, int, Item]] = []
        self._pushes = 0

    def __len__(self) -> int:
        return len(self._due)

    def set(self, item: Item, key: int | str, time: int | None) -> None:
        if time is None:
            self._due.pop(item, None)
        elif self._due.get(item) != time:
            self._due[item] = time
            self._pushes += 1
            heappush(self._heap, (time, key, self._pushes, item))
            if len(self._heap) > 2 * len(self._due) + 64:
                live = {e[3]: e for e in self._heap if self._due.get(e[3]) == e[0]}
                self._heap = list(live.values())
                heapify(self._heap)

    def set_no_later(self, item: Item, key: int | str, time: int) -> None:
        if time < self._due.get(item, time + 1):
            self.set(item, key, time)

    def next_time(self) -> int | None:
        heap = self._heap
        while heap and self._due.get(heap[0][3]) != heap[0][0]:
            heappop(heap)
        return heap[0][0] if heap else None

    def ring(self, now: int) -> Iterator[Item]:
        while (time := self.next_time()) is not None and time <= now:
            item = heappop(self._heap)[3]
            del self._due[item]
            yield item
