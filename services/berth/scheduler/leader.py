"""A leader's term: recover, then read, step and commit until something fails."""

import asyncio
import gc
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager

from berth.engine import Engine
from berth.log.base import Fenced, Log, LogError, Reader, Writer
from berth.model import topics
from berth.model.config import Config
from berth.model.events import ConfigApplied, Event, Resumed
from berth.runtime.context import Context
from berth.scheduler.committer import Committer
from berth.scheduler.horizon import ABSENCE_MILLIS, Horizon
from berth.scheduler.inbox import INPUT_TOPICS, Inbox, family
from berth.scheduler.metrics import SchedulerMetrics
from berth.scheduler.settings import SchedulerSettings
from berth.store.state import Head, read_state

# A step makes thousands of objects and few cycles, so collecting after each 700 is waste.
_GC_THRESHOLDS = (50_000, 20, 100)


class Term:
    """All of its memory dies with it. The next term learns what happened from the log alone."""

    def __init__(
        self, log: Log, settings: SchedulerSettings, context: Context, metrics: SchedulerMetrics
    ) -> None:
        self._log = log
        self._settings = settings
        self._context = context
        self._metrics = metrics
        self._loop = asyncio.get_running_loop()
        self._starter = settings.starter_config

    async def lead(self, writer: Writer, on_ready: Callable[[], None]) -> None:
        """The writer has fenced the last leader, so the state that we read is final."""
        log, context, metrics = self._log, self._context, self._metrics
        began = self._loop.time()
        engine, head = await self._recover()
        async with log.follow(INPUT_TOPICS, head.positions()) as reader:
            inbox = Inbox(log, reader, head.positions(), context, metrics.invalid)
            horizon = Horizon(inbox, context.clock)
            committer = Committer(log, engine, head, self._settings, context, metrics)
            seconds = self._loop.time() - began
            with metrics.leading(engine, inbox, seconds):
                context.logger.info("leading", seq=engine.seq, recoverySeconds=round(seconds, 3))
                on_ready()
                committer.start(writer, horizon)
                try:
                    while True:
                        await self._step(engine, inbox, horizon, committer)
                        self._report_losses(reader)
                        await committer.wait_for_room()
                finally:
                    await committer.close()

    async def _recover(self) -> tuple[Engine, Head]:
        saved = await read_state(self._log)
        if not saved.chunks:
            await self._refuse_to_start_over()
        with _long_lived(self._settings.tune_garbage_collector):
            engine = saved.engine()
        if (ahead := engine.now - self._context.clock()) > ABSENCE_MILLIS:
            self._context.logger.warning(
                "this clock is behind the last leader's: timers wait until it has caught up",
                seconds=ahead // 1000,
            )
        return engine, saved.head

    async def _refuse_to_start_over(self) -> None:
        """With decisions but no state, we would repeat `seq` and hand out what is in use."""
        if not any(span.end for span in (await self._log.spans(topics.DECISIONS)).values()):
            return
        async with aclosing(self._log.read(topics.DECISIONS)) as batches:
            if not await anext(batches, None):
                return
        if (await read_state(self._log)).chunks:
            raise Fenced("Another scheduler began this pool while we were reading it.")
        pool = self._log.pool
        raise LogError(
            f"{pool}.{topics.DECISIONS} has records, but {pool}.{topics.STATE} is empty. "
            "Restore it from a backup, or start a new --pool and adopt the running work."
        )

    async def _step(
        self, engine: Engine, inbox: Inbox, horizon: Horizon, committer: Committer
    ) -> None:
        patience = await horizon.patience(engine.next_deadline(), engine.now)
        events, notices, decode_seconds = await inbox.take(
            self._settings.step_records, patience, engine.config
        )
        # Nothing is awaited from here on, so a commit holds all of this step or none of it.
        if committer.is_stalled():
            horizon.note_absence()
        if self._starter and inbox.config_is_read and ConfigApplied not in map(type, events):
            events[:0] = self._take_starter(engine, self._starter)
        if was_absent := horizon.take_absence():
            events.insert(0, Resumed())
        now, timers = horizon.step_time(engine.now)

        committer.open.positions |= inbox.positions
        if notices:
            committer.open.add_notices(notices)
            committer.wake()
        if events or timers:
            committer.add_step(events, now, timers)
            began = self._loop.time()
            decisions = engine.step(events, now, timers=timers)
            seconds = self._loop.time() - began
            committer.open.add_decisions(decisions)
            committer.statuses.note_round(seconds)
            self._metrics.count_step(len(events), decode_seconds, seconds, engine.termination)
        if was_absent:
            horizon.note_return()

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
        for (topic, number), span in reader.take_losses():
            self._metrics.lost.labels(family(topic)).inc(abs(span.end - span.start))
            self._context.logger.error(
                "inputs expired before they were read, and are lost: have them sent again",
                topic=f"{self._log.pool}.{topic}",
                partition=number,
                fromOffset=span.start,
                toOffset=span.end,
            )


@contextmanager
def _long_lived(tune: bool) -> Iterator[None]:
    """Spare the collector from ever looking at what the block builds."""
    if not tune:
        yield
        return
    gc.unfreeze()
    gc.collect()  # The engine of an earlier term.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(*_GC_THRESHOLDS)
        gc.enable()
