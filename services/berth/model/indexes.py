"""The indexes of an array, and the ids of its tasks."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby

from berth.model.limits import MAX_ARRAY_SIZE

# The variable in which a task finds its index.
ARRAY_INDEX = "BERTH_ARRAY_INDEX"

_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?::([0-9]{1,18}))?)?")
_TASK_ID = re.compile(r"(.+)-(0|[1-9][0-9]{0,17})", re.DOTALL)


# A submission is asked for them several times, and a long list is slow to read.
@lru_cache(maxsize=2)
def read_ranges(text: str) -> Sequence[range]:
    """Read `0-99`, `0-99:10` or `1,5,20-22`, or raise `ValueError`."""
    ranges, count = [], 0
    for part in text.split(",", MAX_ARRAY_SIZE + 1):
        match = _RANGE.fullmatch(part.replace(" ", ""))
        if match is None:
            raise ValueError(f"{part[:40]!r} is not a range: write it like 0-99, 0-99:10 or 1,5,7")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first or not step:
            raise ValueError(f"{part[:60]} is empty: a range goes up, in steps of 1 or more")
        ranges.append(range(first, last + 1, step))
        if (count := count + len(ranges[-1])) > MAX_ARRAY_SIZE:
            raise ValueError(f"the array is over the limit of {MAX_ARRAY_SIZE:,} workloads")
    return ranges


def write_ranges(indexes: Iterable[int]) -> str:
    """The text that `Indexes` reads as these, in their order."""
    parts = []
    for _, run in groupby(enumerate(indexes), lambda pair: pair[1] - pair[0]):
        first, *rest = (index for _, index in run)
        parts.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(parts)


class Indexes:
    """In the order in which they were written. One that is named twice counts once."""

    __slots__ = ("_indexes", "_positions")

    def __init__(self, text: str) -> None:
        ranges = read_ranges(text)
        self._indexes: Sequence[int] = ranges[0]
        self._positions: dict[int, int] | None = None
        if len(ranges) > 1:
            self._indexes = list(dict.fromkeys(chain(*ranges)))
            self._positions = {index: place for place, index in enumerate(self._indexes)}

    def __len__(self) -> int:
        return len(self._indexes)

    def __iter__(self) -> Iterator[int]:
        return iter(self._indexes)

    def __getitem__(self, position: int) -> int:
        return self._indexes[position]

    def position(self, index: int) -> int | None:
        if self._positions is not None:
            return self._positions.get(index)
        return self._indexes.index(index) if index in self._indexes else None

    def matches(self, other: "Indexes") -> bool:
        """Whether they are the same in any order."""
        return len(self) == len(other) and (
            self._indexes == other._indexes or set(self) == set(other)
        )


def task_id(array_id: str, index: int) -> str:
    return f"{array_id}-{index}"


def split_task_id(id_: str) -> tuple[str, int] | None:
    """The array and the index that it would have, if it were a task's."""
    match = _TASK_ID.fullmatch(id_)
    return (match[1], int(match[2])) if match else None
