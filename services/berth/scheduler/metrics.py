"""The scheduler's metrics about the pipeline, which a standby has too."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from prometheus_client import Counter, Gauge, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from berth.engine import Engine
from berth.log.base import Batch
from berth.model import topics
from berth.model.decisions import ConfigAccepted
from berth.model.events import ConfigApplied, ConfigRefused
from berth.model.rounds import Termination
from berth.model.topics import family
from berth.runtime.context import Context
from berth.runtime.invalid import InvalidMessages
from berth.runtime.metrics import FAST_BUCKETS, SIZE_BUCKETS, BulkHistogram
from berth.runtime.replies import ReplyMetrics
from berth.scheduler.inbox import INPUT_TOPICS, Inbox
from berth.scheduler.outputs import MENDED_TOPICS
from berth.scheduler.pool_counters import PoolCounters
from berth.scheduler.pool_gauges import pool_gauges
from berth.scheduler.transaction import Transaction


class SchedulerMetrics(Collector):
    def __init__(self, context: Context) -> None:
        self._clock = context.clock
        self._term: tuple[Engine, Inbox] | None = None
        self._pool = PoolCounters()
        self._seq = 0
        self.invalid = InvalidMessages(context)
        self.replies = ReplyMetrics(context)
        registry = context.registry
        registry.register(self)

        def counter(name: str, text: str, *labels: str, zeros: Sequence[str] = ()) -> Counter:
            metric = Counter(f"berth_{name}_total", text, labels, registry=registry)
            for value in zeros:  # `increase()` misses the step from no series to 1.
                metric.labels(value)
            return metric

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(f"berth_{name}", text, registry=registry)

        def seconds(name: str, text: str, label: str | None = None) -> BulkHistogram:
            return BulkHistogram(f"berth_{name}_seconds", text, FAST_BUCKETS, registry, label)

        self.commits = counter(
            "commits", "Transactions.", "result", zeros=("committed", "aborted", "fenced")
        )
        self.lost = counter(
            "lost_input_records",
            "Input offsets that expired before they were read.",
            "topic",
            zeros=[family(topic) for topic in INPUT_TOPICS],
        )
        self.remade = counter(
            "remade_topics",
            "Topics that were deleted and made again.",
            "topic",
            zeros=[*map(family, INPUT_TOPICS), *MENDED_TOPICS],
        )
        self.clock_steps = counter("clock_steps", "Times that the pool's time jumped to the clock.")
        self.inflight = gauge("inflight_records", "Records in the commit under way.")
        self.stage = seconds("stage_duration", "Time in each stage of a step.", "stage")
        self._round = seconds("round_duration", "Time for a round.", "termination")
        self._commit = seconds("commit_duration", "Time for a commit.")
        self._batch = BulkHistogram("berth_batch_events", "Events a step.", SIZE_BUCKETS, registry)
        self._leader = gauge("leader", "1 on the active scheduler.")
        self._takeovers = counter("leader_changes", "Times that this process took over.")
        self._recovery = gauge("recovery_duration_seconds", "How long the last recovery took.")
        self._last_commit = gauge("last_commit_timestamp_seconds", "When the last commit ended.")
        self._consumed = counter("events_consumed", "Events applied.", "topic", "type")
        self._produced = counter("records_produced", "Records committed.", "topic")
        self._configs = counter(
            "config_updates", "Answers to configs.", "result", zeros=("accepted", "rejected")
        )

    @contextmanager
    def leading(self, engine: Engine, inbox: Inbox, recovery_seconds: float) -> Iterator[None]:
        self._term, self._seq = (engine, inbox), engine.seq
        self._pool.follow(engine.config)
        self._leader.set(1)
        self._takeovers.inc()
        self._recovery.set(recovery_seconds)
        try:
            yield
        finally:
            self._term = None
            self._leader.set(0)

    def count_step(self, events: int, seconds: float, termination: Termination) -> None:
        self._batch.observe(events)
        self.stage.observe(seconds, "admit")
        self._round.observe(seconds, termination)

    def count_commit(self, transaction: Transaction, batch: Batch, seconds: float) -> None:
        now = self._clock()
        self.commits.labels("committed").inc()
        self._commit.observe(seconds)
        self._last_commit.set(now / 1000)
        for topic, messages in batch.items():
            self._produced.labels(family(topic)).inc(len(messages))
        for event_type, count in transaction.consumed.items():
            kind = ConfigApplied if event_type is ConfigRefused else event_type
            if kind in topics.TOPIC_OF_EVENT:
                tag = kind.__struct_config__.tag
                self._consumed.labels(topics.TOPIC_OF_EVENT[kind], tag).inc(count)
        for notice in transaction.notices:
            self.invalid.count(notice)
        for answer in transaction.configs:
            if isinstance(answer, ConfigAccepted):
                self._pool.follow(answer.config)
            result = "accepted" if isinstance(answer, ConfigAccepted) else "rejected"
            self._configs.labels(result).inc()
        self._seq = transaction.last_seq or self._seq
        self._pool.count(transaction.counts, transaction.tally, now)

    def collect(self) -> Iterator[Metric]:
        """What only the leader knows."""
        if self._term is None:
            return
        engine, inbox = self._term
        yield GaugeMetricFamily("berth_decision_seq", "The last seq written or folded.", self._seq)
        records = GaugeMetricFamily(
            "berth_consumer_lag_records", "Offsets not yet read.", labels=["topic", "partition"]
        )
        for (topic, number), lag in inbox.lag_records().items():
            records.add_metric([topic, str(number)], lag)
        seconds = GaugeMetricFamily(
            "berth_consumer_lag_seconds",
            "The age of the last record handled, or 0 when caught up.",
            labels=["topic"],
        )
        for topic, age in inbox.lag_seconds().items():
            seconds.add_metric([topic], age)
        yield from (records, seconds)
        yield from self._pool.collect()
        yield from pool_gauges(engine, self._clock())
