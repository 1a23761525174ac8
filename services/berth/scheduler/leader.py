"""A leader's term: recover, then read, step and commit until something fails."""

import asyncio
from collections.abc import Callable

from berth.engine import Engine
from berth.log.base import Log, Reader, Writer
from berth.log.layout import is_followed
from berth.model.config import Config
from berth.model.events import ClockStepped, ConfigApplied, Event, Resumed
from berth.model.topics import family
from berth.runtime.collector import YoungCollector
from berth.runtime.context import Context
from berth.scheduler.clock import PoolClock
from berth.scheduler.commit_size import CommitSize
from berth.scheduler.committer import Committer
from berth.scheduler.inbox import INPUT_TOPICS, Inbox
from berth.scheduler.metrics import SchedulerMetrics
from berth.scheduler.recovery import Recovery
from berth.scheduler.settings import SchedulerSettings
from berth.scheduler.step_size import step_bytes
from berth.scheduler.topic_repair import TopicRepair
from berth.scheduler.watermark import Watermark
from berth.wire.codec import encode

# Even the shortest record leads to about this much in a commit.
_LEAST_BYTES_A_RECORD = 256
# The first config queues all that waited for it in one step, and so in one commit.
_BYTES_BEFORE_CONFIG = 16 << 20


class Term:
    """The next term learns what happened from the log, since memory may be ahead of it."""

    def __init__(
        self,
        log: Log,
        settings: SchedulerSettings,
        context: Context,
        metrics: SchedulerMetrics,
        commit_size: CommitSize,
    ) -> None:
        self._log = log
        self._settings = settings
        self._context = context
        self._metrics = metrics
        self._commit_size = commit_size
        self._loop = asyncio.get_running_loop()
        self._collector = YoungCollector()
        self._starter = settings.starter_config
        # The revision of the config for which it was worked out, and the input of a step.
        self._sized_for, self._step_bytes = 0, step_bytes(None)
        self._input_ids: dict[str, str] = {}
        # Whether the inputs had been read up to the time of the last step.
        self._had_timers = False

    async def lead(self, writer: Writer, recovery: Recovery, on_ready: Callable[[], None]) -> None:
        log, context, metrics = self._log, self._context, self._metrics
        began = self._loop.time()
        replica = await recovery.recover(log, writer)
        engine, head = replica.engine, replica.head
        repair = TopicRepair(log, writer, self._commit_size, context.logger, metrics.remade)
        await repair.run(engine, head)
        clock = PoolClock(context, replica)
        self._input_ids = {
            t: id for t, id in head.topic_ids.items() if is_followed(t, INPUT_TOPICS)
        }
        async with log.follow(INPUT_TOPICS, head.positions(), topic_ids=self._input_ids) as reader:
            inbox = Inbox(log, reader, head.read_until, clock, metrics.invalid)
            watermark = Watermark(inbox, clock, context.uptime)
            committer = Committer(
                log, replica, clock, self._commit_size, self._settings, context, metrics
            )
            seconds = self._loop.time() - began
            with metrics.leading(engine, inbox, seconds):
                context.logger.info("leading", seq=engine.seq, recoverySeconds=round(seconds, 3))
                on_ready()
                committer.start(writer, watermark)
                try:
                    while True:
                        if engine.is_undecided:
                            self._decide(engine, committer, [], engine.now, self._had_timers)
                            watermark.note_presence()
                        else:
                            await self._step(engine, inbox, clock, watermark, committer)
                            self._report_losses(reader)
                        await committer.wait_for_room()
                finally:
                    await committer.close()
                    recovery.keep(committer.remains())

    async def _step(
        self,
        engine: Engine,
        inbox: Inbox,
        clock: PoolClock,
        watermark: Watermark,
        committer: Committer,
    ) -> None:
        poll_timeout = await watermark.poll_timeout(engine.next_deadline(), engine.now)
        self._hold_workloads(inbox, engine.config is None, committer.stored_bytes)
        if self._sized_for != engine.revision:
            self._sized_for, self._step_bytes = engine.revision, step_bytes(engine.config)
        share = self._commit_size.part_bytes
        limit = min(self._settings.step_records, 1 + share // _LEAST_BYTES_A_RECORD)
        events, notices, refusals, decode_seconds = await inbox.take(
            limit, min(share, self._step_bytes), poll_timeout, engine.config
        )
        # Nothing is awaited from here on, so a commit holds all of this step or none of it.
        if committer.is_stalled():
            watermark.note_absence()
        if self._starter and inbox.config_is_read and ConfigApplied not in map(type, events):
            events[:0] = self._take_starter(engine, self._starter)
        if was_absent := watermark.take_absence():
            events.insert(0, Resumed())
        if stepped := clock.take_step():
            self._metrics.clock_steps.inc()
            inbox.shift(stepped, events)
            watermark.note_clock_step()
            events.insert(0, ClockStepped(stepped))
        now, timers = watermark.step_time(engine.now + stepped)

        committer.note_read(inbox, len(events) >= limit and inbox.lag_records().total() > 0)
        if notices:
            committer.open.add_notices(notices)
            for _, answer in refusals:
                answer.after_seq = engine.seq
            committer.open.add_replies(refusals)
            committer.wake()
        if events or timers:
            self._metrics.stage.observe(decode_seconds, "decode")
            self._decide(engine, committer, events, now, timers)
        if was_absent:
            watermark.note_return()

    def _decide(
        self, engine: Engine, committer: Committer, events: list[Event], now: int, timers: bool
    ) -> None:
        committer.open.consumed.update(map(type, events))
        encoded, self._had_timers = encode(events), timers
        began = self._loop.time()
        decisions = engine.step(events, now, timers=timers, max_bytes=self._commit_size.part_bytes)
        seconds = self._loop.time() - began
        committer.add_step(encoded, now, timers, decisions)
        committer.statuses.note_round(seconds)
        self._metrics.count_step(len(events), seconds, engine.termination)
        self._collector.note_work(seconds)

    def _hold_workloads(self, inbox: Inbox, lacks_config: bool, stored_bytes: int) -> None:
        was_holding = inbox.holds_workloads
        inbox.holds_workloads = lacks_config and (
            was_holding or stored_bytes > _BYTES_BEFORE_CONFIG
        )
        if inbox.holds_workloads and not was_holding:
            self._context.logger.warning(
                "the pool has no config, so further submissions wait in their topics: "
                "run `berth apply`"
            )

    def _take_starter(self, engine: Engine, config: Config) -> list[Event]:
        self._starter = None
        if engine.revision == 0:
            return [ConfigApplied(config, if_revision=0)]
        if config != engine.config:
            self._context.logger.info(
                "the pool already has a config, which `berth apply` changes",
                revision=engine.revision,
            )
        return []

    def _report_losses(self, reader: Reader) -> None:
        known, self._input_ids = self._input_ids, reader.topic_ids()
        for (topic, number), span in reader.take_losses():
            where = {"topic": f"{self._log.pool}.{topic}", "partition": number}
            if topic in known and known[topic] != self._input_ids.get(topic):
                self._metrics.remade.labels(family(topic)).inc()
                self._context.logger.error(
                    "a topic was deleted and made again, and is read from its beginning. Any "
                    "inputs in the old one from this offset on are lost: have them sent again",
                    **where,
                    fromOffset=span.end,
                )
            else:
                self._metrics.lost.labels(family(topic)).inc(abs(span.end - span.start))
                self._context.logger.error(
                    "inputs expired before they were read, and are lost: have them sent again",
                    **where,
                    fromOffset=span.start,
                    toOffset=span.end,
                )
