"""A finished report's figures, with the series that its charts need."""

from dataclasses import dataclass, field
from operator import add

from berth.model.summaries import Summary
from berth.summary.figures import merged
from berth.summary.fold import Fold
from berth.summary.histogram import Histogram
from berth.summary.results import Results
from berth.summary.timeline import ResourceSeries, Series, Timeline

# So many points of single queues' charts are kept, those of the busiest queues.
_MOST_POINTS = 500_000


@dataclass
class Run:
    summary: Summary
    boundaries: list[int]
    pool: Series
    queues: dict[str, Series]
    # The wait until the last admission at each percentile from 1 to 100: in all, and by class.
    waits: list[int]
    class_waits: dict[str, list[int]]
    results: Results | None = field(default=None, compare=False)


def chart(fold: Fold, timeline: Timeline, summary: Summary) -> Run:
    boundaries = timeline.close()
    zeros = [0.0] * (len(boundaries) - 1)
    pool = Series(zeros, {name: ResourceSeries(zeros, zeros, zeros) for name in fold.meters})
    busiest = _busiest(summary, len(zeros))
    queues = {}
    for name, series in timeline.series(boundaries):
        pool.pending = _sum(pool.pending, series.pending)
        for resource, own in series.resources.items():
            total = pool.resources[resource]
            total.used = _sum(total.used, own.used)
            total.borrowed = _sum(total.borrowed, own.borrowed)
        if name in busiest:
            queues[name] = series
    for resource, nominal in timeline.pool_quotas(boundaries).items():
        pool.resources[resource].nominal = nominal
    class_waits = {name: _percentiles(fold.classes[name].last_wait) for name in summary.classes}
    waits = _percentiles(merged(fold.classes.values()).last_wait)
    on_the_clock = [boundary + fold.skew for boundary in boundaries]
    return Run(summary, on_the_clock, pool, queues, waits, class_waits)


def _busiest(summary: Summary, intervals: int) -> set[str]:
    names, points = set(), 0
    for queue in sorted(summary.queues.values(), key=lambda queue: -queue.count):
        points += intervals * (1 + 3 * len(queue.resources))
        if points > _MOST_POINTS:
            break
        names.add(queue.queue)
    return names


def _sum(first: list[float], second: list[float]) -> list[float]:
    return list(map(add, first, second))


def _percentiles(histogram: Histogram) -> list[int]:
    return histogram.percentiles(*range(1, 101)) if histogram.count else []
