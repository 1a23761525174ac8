"""A sorted list that is quick to change, and that knows how many workloads lie before a place."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from enum import IntEnum
from itertools import accumulate
from operator import attrgetter

from msgspec import Struct

from berth.engine.workloads.workload import Workload

_MAX_CHUNK = 1024

# In line, the negated priority, and elsewhere the id in natural order. Then the arrival.
Key = tuple[int | str, int]
# The tasks of an array that are awake and stand alike, by position.
Part = dict[int, Workload]

_by_key = attrgetter("key")


class Section(IntEnum):
    HOLDING = 0
    # Also all that waits for the pool's first config.
    UNRANKED = 1
    LINE = 2


class Entry(Struct, gc=False, eq=False):
    """A workload or, with `parts`, those tasks of an array that lie side by side."""

    key: Key
    section: Section
    # For tasks, their array's head.
    workload: Workload
    # Its id, name, user and queue in lower case, each after a line break.
    text: str
    size: int = 1
    parts: list[Part] | None = None
    # The states of those tasks that are asleep, in groups that stand alike.
    asleep: tuple[tuple[int, ...], ...] = ()


class EntryList:
    """One section of one queue."""

    def __init__(self) -> None:
        # In workloads, and those of its entries that stand for tasks.
        self.size = 0
        self.of_arrays: dict[Entry, None] = {}
        self._chunks: list[list[Entry]] = []
        # For each chunk: the sum of its sizes, and a key that parts it from the next chunk.
        self._sizes: list[int] = []
        self._bounds: list[Key] = []

    def add(self, entry: Entry) -> None:
        if not self._chunks:
            self._chunks, self._sizes, self._bounds = [[]], [0], [entry.key]
        if (at := bisect_left(self._bounds, entry.key)) < len(self._chunks):
            insort(self._chunks[at], entry, key=_by_key)
        else:
            at -= 1
            self._chunks[at].append(entry)
            self._bounds[at] = entry.key
        self._sizes[at] += entry.size
        self.size += entry.size
        if entry.parts is not None:
            self.of_arrays[entry] = None
        if len(chunk := self._chunks[at]) > _MAX_CHUNK:
            halves = chunk[: _MAX_CHUNK // 2], chunk[_MAX_CHUNK // 2 :]
            self._chunks[at : at + 1] = halves
            self._sizes[at : at + 1] = [sum(each.size for each in half) for half in halves]
            self._bounds.insert(at, halves[0][-1].key)

    def remove(self, entry: Entry) -> None:
        at = bisect_left(self._bounds, entry.key)
        chunk = self._chunks[at]
        del chunk[bisect_left(chunk, entry.key, key=_by_key)]
        self._sizes[at] -= entry.size
        self.size -= entry.size
        self.of_arrays.pop(entry, None)
        if not chunk:
            del self._chunks[at], self._sizes[at], self._bounds[at]

    def size_before(self, entry: Entry) -> int:
        at = bisect_left(self._bounds, entry.key)
        chunk = self._chunks[at]
        within = bisect_left(chunk, entry.key, key=_by_key)
        if self._sizes[at] != len(chunk):
            within = sum([each.size for each in chunk[:within]])
        return sum(self._sizes[:at]) + within

    def sizes_before(self) -> list[int]:
        """The `size_before` of every entry."""
        found, before = list[int](), 0
        for chunk, size in zip(self._chunks, self._sizes, strict=True):
            if size == len(chunk):
                found += range(before, before + size)
            else:
                found += accumulate([each.size for each in chunk[:-1]], initial=before)
            before += size
        return found

    def chunks(self, start: Key | None = None) -> Iterator[list[Entry]]:
        """The entries from `start` on, some hundreds at a time."""
        if start is None:
            yield from self._chunks
        elif (at := bisect_left(self._bounds, start)) < len(self._chunks):
            chunk = self._chunks[at]
            if rest := chunk[bisect_left(chunk, start, key=_by_key) :]:
                yield rest
            yield from self._chunks[at + 1 :]
