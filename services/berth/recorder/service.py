"""The recorder's loop. It saves a checkpoint, and then the summaries that come from it."""

import asyncio
import functools
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from berth.client.decisions.reading import countable_decision
from berth.log import Bus
from berth.log.base import Log, Reader, Record, Writer
from berth.model import topics
from berth.model.decisions import AnyDecision
from berth.recorder.checkpoint import Checkpoint, DamagedCheckpoint
from berth.recorder.history import config_after_expiry
from berth.recorder.metrics import RecorderMetrics
from berth.recorder.outputs import in_commits, summaries
from berth.recorder.schedule import Schedule
from berth.runtime.context import Context
from berth.runtime.retry import ride_out_outages
from berth.summary.fold import Fold
from berth.wire.events import InvalidEvent, InvalidNotice

ROLE = "recorder"

_BATCH_LIMIT = 5000
# Waking for every small commit would take processor time from the scheduler, for no gain.
_FEW_RECORDS = 20
_GATHER_SECONDS = 0.05


class RecorderSettings(NamedTuple):
    # Changes may pile up to this size, or to twice the last snapshot's, before the next snapshot.
    snapshot_floor_bytes: int = 4 << 20


async def serve(bus: Bus, settings: RecorderSettings, context: Context) -> None:
    metrics = RecorderMetrics(context)
    warn_once = functools.cache(context.logger.warning)

    async def stand(connected: Callable[[], None]) -> None:
        async with bus.open() as log:
            for warning in await log.ensure_topics():
                warn_once(warning)
            await log.check_election(ROLE)
            connected()
            async with log.lead(ROLE) as writer:
                await _Term(log, writer, settings, context, metrics).run()

    await ride_out_outages(context, stand)


class _Term:
    """One term as leader. After a failed commit its memory is ahead of the log, so it ends."""

    def __init__(
        self,
        log: Log,
        writer: Writer,
        settings: RecorderSettings,
        context: Context,
        metrics: RecorderMetrics,
    ) -> None:
        self._log, self._writer = log, writer
        self._logger, self._metrics = context.logger, metrics
        self._now = asyncio.get_running_loop().time
        self._checkpoint = Checkpoint(log, settings.snapshot_floor_bytes)
        self._fold = Fold(())
        self._notices: list[InvalidNotice] = []
        self._consumed: Counter[type[AnyDecision]] = Counter()
        # The `seq` of the last commit, and the queues and classes that it published.
        self._fresh: tuple[int, list[str], list[str]] = (0, [], [])

    async def run(self) -> None:
        began = self._now()
        position = await self._recover()
        fold = self._fold
        start = None if position is None else {topics.DECISIONS_PARTITION: position}
        ids = self._checkpoint.topic_ids
        async with self._log.follow([topics.DECISIONS], start, topic_ids=ids) as reader:
            self._logger.info("recording", seq=fold.seq, openWorkloads=len(fold.workloads))
            with self._metrics.recording(fold, reader, self._now() - began):
                await self._record(reader)

    async def _record(self, reader: Reader) -> None:
        fold, now = self._fold, self._now
        schedule = Schedule(now())
        while True:
            if records := await reader.poll(_BATCH_LIMIT, schedule.poll_timeout(now())):
                self._take(records)
                schedule.heard(now())
            self._report_losses(reader)
            sweep = schedule.sweep_due(now())
            if sweep or schedule.commit_due(now()) or self._notices:
                self._checkpoint.topic_ids = reader.topic_ids()
                changed = await self._commit(
                    reader.positions().get(topics.DECISIONS_PARTITION, 0), sweep
                )
                schedule.committed(
                    now(),
                    sweep=sweep,
                    changed=changed,
                    summaries=len(fold.queues) + len(fold.classes),
                    open_workloads=len(fold.workloads),
                )
            elif records and len(records) < _FEW_RECORDS:
                await asyncio.sleep(_GATHER_SECONDS)

    async def _recover(self) -> int | None:
        position = None
        try:
            self._fold, position = await self._checkpoint.recover()
        except DamagedCheckpoint as error:
            self._logger.error(
                "the checkpoint is damaged: starting again from the oldest decision that is kept",
                cause=str(error),
            )
        if not self._fold.seq:
            self._fold.assumed = await config_after_expiry(self._log)
        return position

    def _take(self, records: list[Record]) -> None:
        decisions = []
        for record in records:
            try:
                decisions.append(countable_decision(record))
            except InvalidEvent as error:
                self._notices.append(self._metrics.invalid.notice(record, error))
        self._fold.add(decisions)
        self._metrics.count_batch(records)
        self._consumed.update(map(type, decisions))

    def _report_losses(self, reader: Reader) -> None:
        for _, span in reader.take_losses():
            self._logger.error(
                "decisions expired before they were recorded, or their topic was deleted: "
                "any that were not read are missing from the summaries",
                fromOffset=span.start,
                toOffset=span.end,
            )

    async def _commit(self, position: int, sweep: bool) -> int:
        """Returns how many queues and classes had changed."""
        fold = self._fold
        if not fold.seq and not self._notices:
            return 0
        queues, classes = fold.changed()
        changed = len(queues) + len(classes)
        if sweep:
            seq, *fresh = self._fresh
            queues = sorted(fold.queues.keys() - (fresh[0] if seq == fold.seq else ()))
            classes = sorted(fold.classes.keys() - (fresh[1] if seq == fold.seq else ()))
        checkpoint = await self._checkpoint.save(fold, position)
        notices = list(map(self._metrics.invalid.message, self._notices))
        for batch in in_commits(checkpoint, notices, summaries(fold, queues, classes)):
            with self._metrics.committing(batch):
                await self._writer.commit(batch)
        self._metrics.count_saved(fold, self._consumed)
        self._fresh = (fold.seq, queues, classes)
        for notice in self._notices:
            self._metrics.invalid.count(notice)
        self._consumed.clear()
        self._notices.clear()
        return changed
