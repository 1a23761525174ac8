"""The scheduler's metrics about the pipeline, which a standby has too."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import Metric

from berth.engine import Engine
from berth.model import topics
from berth.model.decisions import ConfigAccepted
from berth.model.events import ConfigApplied, ConfigRefused
from berth.model.rounds import Termination
from berth.model.topics import family
from berth.runtime.context import Context
from berth.runtime.loop_metrics import LoopMetrics
from berth.runtime.replies import ReplyMetrics
from berth.scheduler.inbox import INPUT_TOPICS, Inbox
from berth.scheduler.pool_counters import PoolCounters
from berth.scheduler.pool_gauges import pool_gauges
from berth.scheduler.topic_repair import REPAIRED_TOPICS
from berth.scheduler.transaction import Transaction


class SchedulerMetrics(LoopMetrics):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._term: tuple[Engine, Inbox] | None = None
        self._pool = PoolCounters()
        self.replies = ReplyMetrics(context)
        counter, gauge, seconds = self._counter, self._gauge, self._seconds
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
            zeros=[*map(family, INPUT_TOPICS), *REPAIRED_TOPICS],
        )
        self.clock_steps = counter("clock_steps", "Times that the pool's time jumped to the clock.")
        self.inflight = gauge("inflight_records", "Records in the commit under way.")
        self.stage = seconds("stage_duration", "Time in each stage of a step.", "stage")
        self._round = seconds("round_duration", "Time for a round.", "termination")
        self._leader = gauge("leader", "1 on the active scheduler.")
        self._takeovers = counter("leader_changes", "Times that this process took over.")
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

    def count_commit(self, transaction: Transaction) -> None:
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
        self._pool.count(transaction.counts, transaction.tally, self._clock())

    def collect(self) -> Iterator[Metric]:
        if self._term is None:
            return
        engine, inbox = self._term
        yield from self._progress(inbox.lag_records(), inbox.lag_seconds())
        yield from self._pool.collect()
        yield from pool_gauges(engine, self._clock())
