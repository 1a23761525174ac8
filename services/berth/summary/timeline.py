"""Usage and backlog over a span of time that is not known in advance, in bounded space.

Time is cut into equal intervals, which double in length whenever there are too many. At the end
of an interval, only the queues that changed in it get a segment. That gives each sum over time as
a straight line, which holds until the queue's next, so the means of all intervals are exact.
A wait that comes to light only at its end is kept apart, as a correction to those lines.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise
from operator import add

from msgspec import Struct

from berth.model.quantity import MILLI
from berth.summary.fold import Fold
from berth.summary.ledger import Account, Meter

_MOST_INTERVALS = 320
_FEWEST_INTERVALS = 32
_MOST_SEGMENTS = 120_000
# A segment with more resources than this counts as several.
_METERS_IN_A_SEGMENT = 8

# The base and the level of: the backlog, then each resource's usage, borrowing and quota.
Segment = tuple[int, ...]


class ResourceSeries(Struct):
    used: list[float]
    borrowed: list[float]
    nominal: list[float]


class Series(Struct):
    """The mean of each interval, in base units."""

    pending: list[float]
    resources: dict[str, ResourceSeries]


class Timeline:
    def __init__(self, fold: Fold, start: int) -> None:
        self._fold = fold
        self._start = start
        self._width = 1
        # By queue (None: the pool), then by the number of the boundary from which it holds.
        self._segments: dict[str | None, dict[int, Segment]] = defaultdict(dict)
        # In the same way: what is added to the backlog's base and level from that boundary on.
        self._corrections: dict[str, dict[int, Segment]] = defaultdict(dict)
        self.next_boundary = start + 1

    def correct_backlog(self, queue: str, start: int, end: int, change: int) -> None:
        for time, level in (max(start, self._start), change), (max(end, self._start), -change):
            self._correct(queue, -((self._start - time) // self._width), -level * time, level)

    def advance(self, time: int) -> None:
        """Call this before folding a decision whose steady time has reached `next_boundary`."""
        self._record_changes()
        accounts = self._fold.queues.values()
        segments_each = sum(1 + len(account.meters) // _METERS_IN_A_SEGMENT for account in accounts)
        limit = _MOST_SEGMENTS // max(1, segments_each)
        limit = max(_FEWEST_INTERVALS, min(limit, _MOST_INTERVALS))
        factor = 1
        while time - self._start >= limit * self._width * factor:
            factor *= 2
        if factor > 1:
            self._width *= factor
            for name, segments in self._segments.items():
                self._segments[name] = {
                    -(-index // factor): segment for index, segment in segments.items()
                }
            for queue in list(self._corrections):
                for index, (base, level) in self._corrections.pop(queue).items():
                    self._correct(queue, -(-index // factor), base, level)
        self.next_boundary = time - (time - self._start) % self._width + self._width

    def close(self) -> list[int]:
        """End at the fold's time, and return the boundaries of the intervals."""
        self.advance(self._fold.time)
        return [*range(self._start, self._fold.time, self._width), self._fold.time]

    def series(self, boundaries: list[int]) -> Iterator[tuple[str, Series]]:
        for name, account in self._fold.queues.items():
            series = _series(
                boundaries, self._segments[name], _queue_segment(account), account.meters
            )
            if corrections := self._corrections.get(name):
                steps = (corrections.get(index, (0, 0)) for index in range(len(boundaries)))
                lines = list(accumulate(steps, _add))
                series.pending = list(map(add, series.pending, _means(boundaries, lines, 0, 1)))
            yield name, series

    def pool_quotas(self, boundaries: list[int]) -> dict[str, list[float]]:
        """Cohorts own quota too, so this is more than the sum over the queues."""
        meters = self._fold.meters
        series = _series(boundaries, self._segments[None], _segment((0, 0), meters), meters)
        return {name: resource.nominal for name, resource in series.resources.items()}

    def _correct(self, queue: str, index: int, base: int, level: int) -> None:
        corrections = self._corrections[queue]
        corrections[index] = _add(corrections.get(index, (0, 0)), (base, level))

    def _record_changes(self) -> None:
        index = (self.next_boundary - self._start) // self._width
        for name in self._fold.changed_queues:
            self._segments[name][index] = _queue_segment(self._fold.queues[name])
        self._fold.changed_queues.clear()
        self._segments[None][index] = _segment((0, 0), self._fold.meters)


def _add(first: Segment, second: Segment) -> Segment:
    return first[0] + second[0], first[1] + second[1]


def _queue_segment(account: Account) -> Segment:
    return _segment((account.pending_base, account.tally.backlog), account.meters)


def _segment(segment: Segment, meters: dict[str, Meter]) -> Segment:
    for meter in meters.values():
        segment += (meter.used_base, meter.used, meter.borrowed_base, meter.borrowed)
        segment += (meter.nominal_base, meter.nominal)
    return segment


def _series(
    boundaries: list[int], segments: dict[int, Segment], last: Segment, meters: dict[str, Meter]
) -> Series:
    segment: Segment = ()
    in_force = [segment := segments.get(index, segment) for index in range(len(boundaries) - 1)]
    in_force.append(last)
    resources = {
        resource: ResourceSeries(
            *(_means(boundaries, in_force, at, MILLI) for at in range(2 + 6 * i, 8 + 6 * i, 2))
        )
        for i, resource in enumerate(meters)
    }
    return Series(_means(boundaries, in_force, 0, 1), resources)


def _means(boundaries: list[int], segments: list[Segment], at: int, unit: int) -> list[float]:
    sums = [
        (time, segment[at] + segment[at + 1] * time if at < len(segment) else 0)
        for time, segment in zip(boundaries, segments, strict=True)
    ]
    return [(b - a) / ((end - start) * unit) for (start, a), (end, b) in pairwise(sums)]
