"""Durations in bounded space: an exact count, sum and maximum, and quantiles within 1%."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate
from math import ceil, log

from msgspec import Struct

from berth.model.summaries import Distribution

_GROWTH = 1.02
_BUCKETS_PER_LOG = 1 / log(_GROWTH)


def _bucket_of(millis: int) -> int:
    """Zero has a bucket of its own. Thirty days need 1,100."""
    return ceil(log(millis) * _BUCKETS_PER_LOG) + 1 if millis else 0


class Histogram(Struct, array_like=True, gc=False):
    count: int = 0
    total: int = 0
    longest: int = 0
    buckets: dict[int, int] = {}

    def withdraw(self, millis: int) -> None:
        """Take back a sample that one at least as long will replace, so that `longest` holds."""
        self.count -= 1
        self.total -= millis
        bucket = _bucket_of(millis)
        self.buckets[bucket] -= 1
        if not self.buckets[bucket]:
            del self.buckets[bucket]

    def merge(self, other: "Histogram") -> None:
        self.count += other.count
        self.total += other.total
        self.longest = max(self.longest, other.longest)
        for bucket, count in other.buckets.items():
            self.buckets[bucket] = self.buckets.get(bucket, 0) + count

    def percentiles(self, *percents: int) -> list[int]:
        """By nearest rank. There must be a sample."""
        buckets = sorted(self.buckets)
        ranks = list(accumulate(map(self.buckets.__getitem__, buckets)))

        def at(rank: int) -> int:
            if rank == self.count:
                return self.longest
            bucket = buckets[bisect_left(ranks, rank)]
            middle = 2 * _GROWTH ** (bucket - 1) / (1 + _GROWTH) if bucket else 0
            return min(round(middle), self.longest)

        return [at(max(1, -(-self.count * percent // 100))) for percent in percents]

    def distribution(self) -> Distribution:
        if not self.count:
            return Distribution(count=0, mean=None, p50=None, p95=None, p99=None, max=None)
        p50, p95, p99 = self.percentiles(50, 95, 99)
        mean = self.total // self.count
        return Distribution(
            count=self.count, mean=mean, p50=p50, p95=p95, p99=p99, max=self.longest
        )


def add_sample(millis: int, histograms: Iterable[Histogram]) -> None:
    bucket = _bucket_of(millis)
    for histogram in histograms:
        histogram.count += 1
        histogram.total += millis
        if millis > histogram.longest:
            histogram.longest = millis
        buckets = histogram.buckets
        buckets[bucket] = buckets.get(bucket, 0) + 1
