"""The recorder's metrics."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from berth.log.base import Reader, Record
from berth.model import topics
from berth.model.decisions import AnyDecision
from berth.runtime.context import Context
from berth.runtime.loop_metrics import LoopMetrics
from berth.summary.fold import Fold


class RecorderMetrics(LoopMetrics):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._reader: Reader | None = None
        self._last_record_time: int | None = None
        self._missed = 0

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

    def count_saved(self, fold: Fold, consumed: Mapping[type[AnyDecision], int]) -> None:
        """`consumed` counts the decisions since the last checkpoint, by their types."""
        self._seq, self._missed = fold.seq, fold.missed
        for kind, count in consumed.items():
            tag = kind.__struct_config__.tag or "unknown"
            self._consumed.labels(topics.DECISIONS, tag).inc(count)

    def collect(self) -> Iterator[Metric]:
        if self._reader is None:
            return
        yield GaugeMetricFamily(
            "berth_missed_decisions", "Decisions that are in no summary.", self._missed
        )
        lag = self._reader.lag().get(topics.DECISIONS_PARTITION, 0)
        behind = self._clock() - self._last_record_time if lag and self._last_record_time else 0
        yield from self._progress(
            {topics.DECISIONS_PARTITION: lag}, {topics.DECISIONS: max(0, behind) / 1000}
        )
