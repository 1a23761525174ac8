"""The metrics of a service that reads the log, and commits what follows in transactions."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from prometheus_client import Counter, Gauge, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from berth.log.base import Batch, Fenced, LogError, LogUnavailable, Partition
from berth.model.topics import family
from berth.runtime.context import Context
from berth.runtime.invalid import InvalidMessages
from berth.runtime.metrics import FAST_BUCKETS, SIZE_BUCKETS, BulkHistogram


class LoopMetrics(Collector):
    """A subclass `collect`s what only a leader knows."""

    def __init__(self, context: Context) -> None:
        self._clock = context.clock
        self._registry = registry = context.registry
        self._seq = 0
        self.invalid = InvalidMessages(context)
        self._commits = self._counter(
            "commits", "Transactions.", "result", zeros=("committed", "aborted", "fenced")
        )
        self._consumed = self._counter("events_consumed", "Events applied.", "topic", "type")
        self._produced = self._counter("records_produced", "Records committed.", "topic")
        self._recovery = self._gauge(
            "recovery_duration_seconds", "How long the last recovery took."
        )
        self._last_commit = self._gauge(
            "last_commit_timestamp_seconds", "When the last commit ended."
        )
        self._commit = self._seconds("commit_duration", "Time for a commit.")
        self._batch = BulkHistogram("berth_batch_events", "Events a step.", SIZE_BUCKETS, registry)
        registry.register(self)

    @contextmanager
    def committing(self, batch: Batch) -> Iterator[None]:
        now = asyncio.get_running_loop().time
        began = now()
        try:
            yield
        except (LogError, LogUnavailable) as error:
            self._commits.labels("fenced" if isinstance(error, Fenced) else "aborted").inc()
            raise
        self._commits.labels("committed").inc()
        self._commit.observe(now() - began)
        self._last_commit.set(self._clock() / 1000)
        for topic, messages in batch.items():
            self._produced.labels(family(topic)).inc(len(messages))

    def _progress(
        self, lag_records: Mapping[Partition, int], lag_seconds: Mapping[str, float]
    ) -> Iterator[Metric]:
        yield GaugeMetricFamily("berth_decision_seq", "The last seq written or folded.", self._seq)
        records = GaugeMetricFamily(
            "berth_consumer_lag_records", "Offsets not yet read.", labels=["topic", "partition"]
        )
        for (topic, number), lag in lag_records.items():
            records.add_metric([topic, str(number)], lag)
        seconds = GaugeMetricFamily(
            "berth_consumer_lag_seconds",
            "The age of the last record handled, or 0 when caught up.",
            labels=["topic"],
        )
        for topic, age in lag_seconds.items():
            seconds.add_metric([topic], age)
        yield from (records, seconds)

    def _counter(self, name: str, text: str, *labels: str, zeros: Sequence[str] = ()) -> Counter:
        metric = Counter(f"berth_{name}_total", text, labels, registry=self._registry)
        for value in zeros:  # `increase()` misses the step from no series to 1.
            metric.labels(value)
        return metric

    def _gauge(self, name: str, text: str) -> Gauge:
        return Gauge(f"berth_{name}", text, registry=self._registry)

    def _seconds(self, name: str, text: str, label: str | None = None) -> BulkHistogram:
        return BulkHistogram(f"berth_{name}_seconds", text, FAST_BUCKETS, self._registry, label)
