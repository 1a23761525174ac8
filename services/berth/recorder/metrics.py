"""The recorder's metrics. They have the names that the scheduler's have for the same things."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from prometheus_client import Counter, Gauge, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from berth.log.base import Batch, Fenced, LogUnavailable, Reader, Record
from berth.model import topics
from berth.model.decisions import AnyDecision
from berth.runtime.context import Context
from berth.runtime.invalid import InvalidMessages
from berth.runtime.metrics import FAST_BUCKETS, SIZE_BUCKETS, BulkHistogram
from berth.summary.fold import Fold


class RecorderMetrics(Collector):
    def __init__(self, context: Context) -> None:
        self._clock = context.clock
        self._reader: Reader | None = None
        self._last_record_time: int | None = None
        self._seq = self._missed = 0
        self.invalid = InvalidMessages(context)
        registry = context.registry
        registry.register(self)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"berth_{name}_total", text, labels, registry=registry)

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(f"berth_{name}", text, registry=registry)

        self._commits = counter("commits", "Transactions.", "result")
        for result in "committed", "aborted", "fenced":
            self._commits.labels(result)
        self._consumed = counter("events_consumed", "Events applied.", "topic", "type")
        self._produced = counter("records_produced", "Records committed.", "topic")
        self._recovery = gauge("recovery_duration_seconds", "How long the last recovery took.")
        self._last_commit = gauge("last_commit_timestamp_seconds", "When the last commit ended.")
        self._batch = BulkHistogram("berth_batch_events", "Events a step.", SIZE_BUCKETS, registry)
        self._commit = BulkHistogram(
            "berth_commit_duration_seconds", "Time for a commit.", FAST_BUCKETS, registry
        )

    @contextmanager
    def recording(self, fold: Fold, reader: Reader, recovery_seconds: float) -> Iterator[None]:
        self._reader, self._seq, self._missed = reader, fold.seq, fold.missed
        self._recovery.set(recovery_seconds)
        try:
            yield
        finally:
            self._reader = None

    def count_batch(self, records: list[Record]) -> None:
        self._batch.observe(len(records))
        self._last_record_time = records[-1].timestamp

    @contextmanager
    def committing(self, batch: Batch) -> Iterator[None]:
        now = asyncio.get_running_loop().time
        began = now()
        try:
            yield
        except LogUnavailable as error:
            self._commits.labels("fenced" if isinstance(error, Fenced) else "aborted").inc()
            raise
        self._commits.labels("committed").inc()
        self._commit.observe(now() - began)
        self._last_commit.set(self._clock() / 1000)
        for topic, messages in batch.items():
            self._produced.labels(topic).inc(len(messages))

    def count_saved(self, fold: Fold, consumed: Mapping[type[AnyDecision], int]) -> None:
        """`consumed` counts the decisions since the last checkpoint, by their types."""
        self._seq, self._missed = fold.seq, fold.missed
        for kind, count in consumed.items():
            tag = kind.__struct_config__.tag or "unknown"
            self._consumed.labels(topics.DECISIONS, tag).inc(count)

    def collect(self) -> Iterator[Metric]:
        """What only the leader knows."""
        if self._reader is None:
            return
        yield GaugeMetricFamily("berth_decision_seq", "The last seq written or folded.", self._seq)
        yield GaugeMetricFamily(
            "berth_missed_decisions", "Decisions that are in no summary.", self._missed
        )
        lag = self._reader.lag().get(topics.DECISIONS_PARTITION, 0)
        records = GaugeMetricFamily(
            "berth_consumer_lag_records", "Offsets not yet read.", labels=["topic", "partition"]
        )
        records.add_metric([topics.DECISIONS, "0"], lag)
        seconds = GaugeMetricFamily(
            "berth_consumer_lag_seconds",
            "The age of the last record handled, or 0 when caught up.",
            labels=["topic"],
        )
        behind = self._clock() - self._last_record_time if lag and self._last_record_time else 0
        seconds.add_metric([topics.DECISIONS], max(0, behind) / 1000)
        yield from (records, seconds)
