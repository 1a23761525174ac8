"""Items that wait for conditions, indexed so that a look costs what is due and not what waits.

Entries of one form and with thresholds of like size share a *bucket*, in the order of their keys.
A bucket and each of its blocks have a *floor*, the lowest of their thresholds. Where the floor is
not met, nothing below it is looked at. A floor may lag too low, which only costs a look.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from heapq import heapify, heappop, heapreplace
from operator import attrgetter, le
from typing import Any, TypeVar

from berth.engine.support.conditions import (
    ALWAYS,
    NEVER,
    Condition,
    Form,
    Join,
    Readings,
    Thresholds,
    meets,
)

Item = TypeVar("Item")
# No two items may have the same key.
Key = tuple[int, ...]
_Entry = tuple[Key, Thresholds, Any]

_BLOCK_SIZE = 128
# With each time this many buckets, the next ones take a wider range of thresholds.
_FEW_BUCKETS = 12
# Few, since one can hold on to the constraints of a workload that has left.
_MAX_INTERNED_FORMS = 16


class _Block:
    __slots__ = ("entries", "floor", "has_shrunk", "start")

    def __init__(self, entries: list[_Entry]) -> None:
        self.entries = entries
        # No entry of this block sorts before it, and none of the block before sorts after it.
        self.start: tuple[Any, ...] = entries[0][:2]
        self.floor = _floor([e[1] for e in entries]) if len(entries) > 1 else entries[0][1]
        self.has_shrunk = False


_start = attrgetter("start")


class _Bucket:
    __slots__ = ("blocks", "floor", "form", "name")

    def __init__(self, name: tuple[Any, ...], form: Form, entry: _Entry) -> None:
        self.name = name
        self.form = form
        self.blocks = [_Block([entry])]
        self.floor = entry[1]

    def add(self, entry: _Entry) -> None:
        blocks, thresholds = self.blocks, entry[1]
        index = bisect_left(blocks, entry, 1, key=_start) - 1
        block = blocks[index]
        entries = block.entries
        insort(entries, entry)
        if not all(map(le, block.floor, thresholds)):
            block.floor = tuple(map(min, block.floor, thresholds))
            self.floor = tuple(map(min, self.floor, thresholds))
        if len(entries) > _BLOCK_SIZE:
            half = _BLOCK_SIZE // 2
            blocks[index : index + 1] = map(_Block, [entries[:half], entries[half:]])

    def first_due(self, start: Key, met: Thresholds, readings: Readings) -> _Entry | None:
        """The first entry from the key `start` on whose condition is met, as `met` is."""
        form, blocks, first = self.form, self.blocks, (start,)
        for index in range(bisect_left(blocks, first, 1, key=_start) - 1, len(blocks)):
            block = blocks[index]
            readings.tests += 1
            if block.floor != met and not meets(form, block.floor, readings):
                continue
            entries = block.entries
            for place in range(bisect_left(entries, first), len(entries)):
                thresholds = entries[place][1]
                if thresholds == met or meets(form, thresholds, readings):
                    return entries[place]
                readings.tests += 1
            if block.has_shrunk:
                block.floor, block.has_shrunk = _floor([entry[1] for entry in entries]), False
        if len(blocks) > 1:
            self.floor = _floor([block.floor for block in blocks])
        elif blocks:
            self.floor = blocks[0].floor
        return None


class Waitlist(dict[Item, list[tuple[_Bucket, _Entry]]]):
    """As a dict it has the items that are listed. Change it only through these methods."""

    __slots__ = ("_buckets", "_forms")

    def __init__(self) -> None:
        self._buckets: dict[Hashable, _Bucket] = {}
        self._forms: dict[Form, Form] = {}

    def intern(self, condition: Condition) -> Condition:
        """An equal condition that shares its form with others, since a form is many objects."""
        if not condition.thresholds:
            return condition
        if len(self._forms) >= _MAX_INTERNED_FORMS:
            self._forms.clear()
        form = condition.form
        return Condition(self._forms.setdefault(form, form), condition.thresholds)

    def put(
        self,
        item: Item,
        entries: Iterable[tuple[Key, Condition]],
        sizes: Sequence[Mapping[Any, int]] | None = None,
    ) -> None:
        """List an item afresh. It is due, at the key beside it, while any condition is met.

        `sizes` has amounts for each entry, which only `floors` gives back.
        """
        if item in self:
            self.drop(item)
        buckets, places = self._buckets, []
        widening = len(buckets) // _FEW_BUCKETS
        for index, (key, condition) in enumerate(entries):
            if condition is NEVER:
                continue
            form, thresholds = condition.form, condition.thresholds
            sized: tuple[Any, ...] = ()
            if sizes is not None:
                sized = tuple(sizes[index])
                thresholds += tuple(sizes[index].values())
            name: tuple[Any, ...] = form, sized
            if len(thresholds) == 1:
                name = form, sized, thresholds[0].bit_length() >> widening
            elif widening:
                name += tuple([threshold.bit_length() >> widening for threshold in thresholds])
            else:
                name += tuple(map(int.bit_length, thresholds))
            entry = key, thresholds, item
            if (bucket := buckets.get(name)) is None:
                bucket = buckets[name] = _Bucket(name, form, entry)
            elif (bucket, entry) in places:
                continue
            else:
                bucket.add(entry)
            places.append((bucket, entry))
        if places:
            self[item] = places

    def drop(self, item: Item) -> None:
        for bucket, entry in self.pop(item, ()):
            blocks = bucket.blocks
            index = bisect_left(blocks, entry, 1, key=_start) - 1
            block = blocks[index]
            del block.entries[bisect_left(block.entries, entry)]
            block.has_shrunk = True
            if not block.entries:
                del blocks[index]
                if not blocks:
                    del self._buckets[bucket.name]

    def due(self, readings: Readings) -> Iterator[tuple[Key, Item]]:
        """The items that are due, best key first. Each may be put or dropped once it has come."""
        readings.tests += len(self._buckets)
        # No entry of a bucket that is due comes before the key beside it.
        heap: list[tuple[Key, int, _Bucket, Thresholds]] = []
        for bucket in self._buckets.values():
            form, floor = bucket.form, bucket.floor
            if (
                not floor or meets(form, floor, readings)
                if isinstance(form, Join)
                else readings[form] >= floor[0]
            ):
                heap.append((bucket.blocks[0].entries[0][0], len(heap), bucket, floor))
        heapify(heap)
        seen = set()
        while heap:
            start, index, bucket, met = heap[0]
            entry = bucket.blocks[0].entries[0] if bucket.blocks else None
            if entry is not None and (entry[0] is not start or entry[1] != met):
                entry = bucket.first_due(start, met, readings)
            if entry is None:
                heappop(heap)
            elif entry[0] > start and len(heap) > 1:
                heapreplace(heap, (entry[0], index, bucket, met))
            else:
                key, _, item = entry
                if item not in seen:
                    seen.add(item)
                    yield key, item
                heapreplace(heap, ((*key, 0), index, bucket, met))

    def floors(self) -> Iterator[tuple[Item, dict[Any, int], Condition]]:
        """For each bucket: its first item, its least size, and its lowest thresholds."""
        for bucket in self._buckets.values():
            sized, floor = bucket.name[1], bucket.floor
            width = len(floor) - len(sized)
            condition = Condition(bucket.form, floor[:width]) if width else ALWAYS
            yield (
                bucket.blocks[0].entries[0][2],
                dict(zip(sized, floor[width:], strict=True)),
                condition,
            )


def _floor(thresholds: list[Thresholds]) -> Thresholds:
    return thresholds[0] if len(thresholds) == 1 else tuple(map(min, *thresholds))
