"""Histogram buckets, the metrics that several services have, and the text of a scrape."""

import asyncio
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from prometheus_client import CollectorRegistry, Histogram, Metric, generate_latest
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.metrics import disable_created_metrics
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from berth.runtime.context import Context

FAST_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
WAIT_BUCKETS = (0.01, 0.05, 0.25, 1, 5, 15, 60, 300, 900, 3600, 14400, 43200, 86400, 259200)
SIZE_BUCKETS = (0, 1, 2, 4, 8, 16, 64, 256, 1024, 4096, 16384, 100000)

_LAG_PROBE_SECONDS = 0.25

disable_created_metrics()  # type: ignore[no-untyped-call]


class BulkHistogram(Collector):
    """A histogram with at most one label that takes many equal samples in one call."""

    def __init__(
        self,
        name: str,
        documentation: str,
        buckets: Sequence[float],
        registry: CollectorRegistry,
        label: str | None = None,
    ) -> None:
        self._name = name
        self._documentation = documentation
        self._buckets = buckets
        self._labels = [label] if label else []
        # By the label's value: the count in each bucket, then in the overflow, then the sum.
        self._cells: dict[str, list[float]] = defaultdict(lambda: [0.0] * (len(buckets) + 2))
        if label is None:
            self.observe(0, times=0)
        registry.register(self)

    def observe(self, value: float, label: str = "", times: int = 1) -> None:
        cells = self._cells[label]
        cells[bisect_left(self._buckets, value)] += times
        cells[-1] += value * times

    def keep_only(self, labels: Iterable[str]) -> None:
        for label in self._cells.keys() - labels:
            del self._cells[label]

    def collect(self) -> Iterator[Metric]:
        family = HistogramMetricFamily(self._name, self._documentation, labels=self._labels)
        bounds = [*(str(float(bound)) for bound in self._buckets), "+Inf"]
        for label, cells in self._cells.items():
            buckets = list(zip(bounds, accumulate(cells[:-1]), strict=True))
            family.add_metric([label] if self._labels else [], buckets, cells[-1])
        yield family


async def watch_event_loop(contexts: Sequence[Context]) -> None:
    """Measure how late a timer fires, for as long as the services run."""
    lag = Histogram(
        "berth_event_loop_lag_seconds",
        "How late a timer fires.",
        buckets=FAST_BUCKETS,
        registry=None,
    )
    for context in contexts:
        context.registry.register(lag)
    loop = asyncio.get_running_loop()
    while True:
        due = loop.time() + _LAG_PROBE_SECONDS
        await asyncio.sleep(_LAG_PROBE_SECONDS)
        lag.observe(max(0, loop.time() - due))


class _Family(Collector):
    def __init__(self, metric: Metric) -> None:
        self._metric = metric

    def collect(self) -> list[Metric]:
        return [self._metric]


async def scrape(contexts: Sequence[Context]) -> bytes:
    """The metrics of all the services in this process, in Prometheus' text format."""
    families: dict[str, Metric] = {}
    for context in contexts:
        constant = {"pool": context.pool, "service": context.service}
        for metric in context.registry.collect():
            empty = Metric(metric.name, metric.documentation, metric.type)
            families.setdefault(metric.name, empty).samples += [
                Sample(sample.name, sample.labels | constant, sample.value)
                for sample in metric.samples
            ]
    parts = []
    for family in families.values():
        parts.append(generate_latest(_Family(family)))
        await asyncio.sleep(0)  # A large pool has many series: let the services work meanwhile.
    return b"".join(parts)
