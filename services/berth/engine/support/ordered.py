"""Small helpers over sorted lists and heaps."""

from bisect import bisect_left, bisect_right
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


class KeyedHeap(dict[Item, int]):
    """At most one number for each item, such as the time of its timer. Ties go by `tie`.

    Read it as a dict, but change it only through these methods.
    """

    __slots__ = ("_heap", "_pushes")

    def __init__(self) -> None:
        # An entry that is out of date stays until it reaches the top, or there are too many.
        self._heap: list[tuple[int, int | str, int, Item]] = []
        self._pushes = 0

    def set(self, item: Item, tie: int | str, value: int | None) -> None:
        if value is None:
            self.pop(item, None)
        elif self.get(item) != value:
            self[item] = value
            self._pushes += 1
            heappush(self._heap, (value, tie, self._pushes, item))
            if len(self._heap) > 2 * len(self) + 64:
                live = {e[3]: e for e in self._heap if self.get(e[3]) == e[0]}
                self._heap = list(live.values())
                heapify(self._heap)

    def lower(self, item: Item, tie: int | str, value: int) -> None:
        if value < self.get(item, value + 1):
            self.set(item, tie, value)

    def lowest(self) -> int | None:
        heap = self._heap
        while heap and self.get(heap[0][3]) != heap[0][0]:
            heappop(heap)
        return heap[0][0] if heap else None

    def first(self) -> Item:
        """The item that has the lowest number. There must be one."""
        self.lowest()
        return self._heap[0][3]

    def take_first(self) -> Item:
        self.lowest()
        del self[item := heappop(self._heap)[3]]
        return item

    def take_through(self, limit: int) -> Iterator[Item]:
        """Remove the items up to `limit`, lowest first."""
        while (value := self.lowest()) is not None and value <= limit:
            item = heappop(self._heap)[3]
            del self[item]
            yield item


def earlier(one: int | None, other: int | None) -> int | None:
    """None is never."""
    return other if one is None or (other is not None and other < one) else one


class SortedTotals:
    """An amount for each key, and the sum of those up to any key."""

    __slots__ = ("_amounts", "_keys", "_last_key", "_last_sum")

    def __init__(self) -> None:
        self._keys: list[int] = []
        self._amounts: list[int] = []
        # The sum last asked for is kept up to date, and the next one starts from it.
        self._last_key = self._last_sum = 0

    def add(self, key: int, amount: int) -> None:
        keys, amounts = self._keys, self._amounts
        index = bisect_left(keys, key)
        if index == len(keys) or keys[index] != key:
            keys.insert(index, key)
            amounts.insert(index, 0)
        amounts[index] += amount
        if not amounts[index]:
            del keys[index], amounts[index]
        if key <= self._last_key:
            self._last_sum += amount

    def sum_through(self, key: int) -> int:
        if key != self._last_key:
            old, new = bisect_right(self._keys, self._last_key), bisect_right(self._keys, key)
            self._last_sum += sum(self._amounts[old:new]) - sum(self._amounts[new:old])
            self._last_key = key
        return self._last_sum

    def key_after(self, key: int, default: int) -> int:
        index = bisect_right(self._keys, key)
        return self._keys[index] if index < len(self._keys) else default


class ChangeLog(Generic[Item]):
    """The latest changes, for indexes that catch up only when they are used."""

    def __init__(self) -> None:
        self.end = 0
        self._items: list[Item] = []

    def add(self, item: Item, keep: int) -> None:
        self._items.append(item)
        self.end += 1
        if len(self._items) > 2 * keep:
            del self._items[:-keep]

    def cut(self) -> None:
        """Make every reader start afresh."""
        self._items.clear()
        self.end += 1

    def since(self, position: int) -> list[Item] | None:
        """None for a reader that is too far behind."""
        start = len(self._items) - (self.end - position)
        return self._items[start:] if start >= 0 else None
