"""Commits one transaction after another, while the steps go on filling the next."""

import asyncio
from contextlib import suppress

from berth.log.base import Batch, Log, Writer
from berth.model import topics
from berth.model.decisions import ConfigAccepted, Decision
from berth.runtime.context import Context
from berth.runtime.replies import ReplyTopics
from berth.runtime.tasks import is_set_within
from berth.scheduler.clock import PoolClock
from berth.scheduler.commit_size import CommitSize
from berth.scheduler.inbox import Inbox
from berth.scheduler.metrics import SchedulerMetrics
from berth.scheduler.recovery import Replica
from berth.scheduler.settings import SchedulerSettings
from berth.scheduler.statuses import Statuses
from berth.scheduler.tenants import TenantTopics
from berth.scheduler.transaction import Transaction
from berth.scheduler.watermark import ABSENCE_MILLIS, Watermark
from berth.store.changelog import end_of
from berth.store.journal import JournalWriter
from berth.store.snapshot import Capture
from berth.store.state import StateWriter
from berth.wire.codec import encode

_CLOSING_SECONDS = 3.0
# A commit needs the event loop many times over. Steps that kept it waiting for long would delay
# their own decisions, and make a healthy broker look absent.
_OVERLAP_MILLIS = 500
# A commit costs much the same whatever it holds. So while inputs wait to be read, and are late
# anyway, it waits this long for their steps. Much longer, and producers that wait for decisions
# run dry, and leave the scheduler idle.
_GATHER_SECONDS = 0.03
# Capturing a snapshot stops the steps for about as long as this rate gives. A new leader waits
# that long before its first, so that what has piled up during the takeover is decided first.
_CAPTURED_BYTES_A_SECOND = 100 << 20


class Committer:
    """Steps add to `open`. Any error ends it for good: memory is then ahead of the log."""

    def __init__(
        self,
        log: Log,
        replica: Replica,
        clock: PoolClock,
        commit_size: CommitSize,
        settings: SchedulerSettings,
        context: Context,
        metrics: SchedulerMetrics,
    ) -> None:
        engine, head = replica.engine, replica.head
        self.open = Transaction()
        self.statuses = Statuses(engine, context.logger)
        # How far the steps so far have read.
        self._positions, self._read_until = head.positions(), head.read_until
        self._topic_ids: dict[str, str] = {}
        self._under_way = Transaction()
        self._clock = clock
        self._commit_size = commit_size
        self._log = log
        self._engine = engine
        self._settings = settings
        self._context = context
        self._metrics = metrics
        self._loop = asyncio.get_running_loop()
        self._state = StateWriter(head)
        self._journal = JournalWriter(head.journal)
        self._no_snapshot_before = self._loop.time() + self.stored_bytes / _CAPTURED_BYTES_A_SECOND
        self._replies = ReplyTopics(log, context, metrics.replies)
        self._tenants = TenantTopics(log, self._replies, context.logger)
        self._work = asyncio.Event()
        self._progress = asyncio.Event()
        # A guess at the changes that the open transaction will get: as large as its events.
        self._changes_bytes = 0
        self._closing = self._is_behind = False
        self._busy_since: int | None = None
        self._task: asyncio.Task[None]
        self.open.add_replies(replica.unconfirmed_replies)
        if head.journal.step == 0 or head.journal.is_broken:
            self._journal.begin_snapshot(Capture(engine.snapshot()), clock.now())
            self.open.add(topics.JOURNAL, self._journal.continue_snapshot(commit_size.part_bytes))

    def start(self, writer: Writer, watermark: Watermark) -> None:
        self._task = asyncio.create_task(self._commit_forever(writer, watermark))
        self._task.add_done_callback(lambda _: self._progress.set())

    async def close(self) -> None:
        """Let the commit under way end, since one left open holds readers back. Begin no other."""
        self._closing = True
        self._work.set()
        try:
            await asyncio.wait([self._task], timeout=_CLOSING_SECONDS)
        finally:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)

    async def wait_for_room(self) -> None:
        """Return when another step may be added, or raise what ended the commits."""
        await asyncio.sleep(0)  # A poll with records at hand does not let a commit advance.
        while not self._task.done() and (self._is_full() or self._commit_age() > _OVERLAP_MILLIS):
            self._progress.clear()
            await self._progress.wait()
        if self._task.done():
            self._task.result()

    @property
    def stored_bytes(self) -> int:
        """Of the state topic's live records."""
        return self._state.head.snapshot_bytes + self._state.head.bytes_since

    def is_stalled(self) -> bool:
        return self._commit_age() > ABSENCE_MILLIS

    def add_step(self, events: bytes, now: int, timers: bool, decisions: list[Decision]) -> None:
        """Record the step just taken. It is committed after the next `await`."""
        self.open.add(
            topics.JOURNAL, self._journal.add_step(events, now, timers, self._engine.cuts)
        )
        self.open.add_decisions(decisions, list(map(encode, decisions)))
        self.open.add_replies(self._engine.take_answers())
        self.open.steps += 1
        self._changes_bytes += len(events)
        self._work.set()

    def note_read(self, inbox: Inbox, is_behind: bool) -> None:
        self._is_behind = is_behind
        self._positions, self._topic_ids = dict(inbox.positions), inbox.topic_ids
        self._read_until = inbox.read_until

    def remains(self) -> Replica:
        """What the steps have led to, whether or not it was committed."""
        unconfirmed = tuple(filter(None, self._under_way.decided.values + self.open.decided.values))
        replies = (*self._under_way.replies, *self.open.replies)
        self._update_head()
        heard = self._context.uptime()
        return Replica(self._engine, self._state.head, heard, True, unconfirmed, replies)

    def wake(self) -> None:
        self._work.set()

    def _commit_age(self) -> int:
        return 0 if self._busy_since is None else self._context.uptime() - self._busy_since

    def _is_full(self) -> bool:
        return (
            self.open.records >= self._settings.transaction_records
            or self.open.size + self._changes_bytes >= self._commit_size.bytes
        )

    async def _commit_forever(self, writer: Writer, watermark: Watermark) -> None:
        await self._replies.prepare([None])
        await self._tenants.create(self._engine.config)
        while True:
            await self._wait_for_work()
            await self._gather()
            self._busy_since = self._context.uptime()
            is_due = self._snapshot_is_due()
            snapshot_offset = await end_of(self._log, topics.STATE) if is_due else None
            if self._closing:  # A step may have failed halfway, and left the engine unfit to save.
                return
            transaction = self._seal(snapshot_offset)
            for answer in transaction.configs:
                if isinstance(answer, ConfigAccepted):
                    await self._tenants.create(answer.config)
            async with self._replies.writing(transaction.replies) as unwritable:
                await self._commit(writer, transaction, transaction.batch(without=unwritable))
            if self.is_stalled():
                watermark.note_absence()
            self._busy_since = None
            self._progress.set()

    async def _wait_for_work(self) -> None:
        if self._state.busy or self._journal.busy:
            return
        due = self.statuses.seconds_until_due()
        heartbeat = self._settings.heartbeat_seconds
        await is_set_within(self._work, heartbeat if due is None else min(due, heartbeat))

    async def _gather(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_GATHER_SECONDS):
                while self._is_behind and not (self._closing or self._is_full()):
                    self._work.clear()
                    await self._work.wait()

    def _snapshot_is_due(self) -> bool:
        if self._state.busy or self._journal.busy or self._loop.time() < self._no_snapshot_before:
            return False
        is_outgrown = self._state.outgrown(self._settings.snapshot_floor_bytes)
        return is_outgrown or self._journal.stale(self._clock.now())

    def _seal(self, snapshot_offset: int | None) -> Transaction:
        """Complete the open transaction with the state that its steps led to."""
        began = self._loop.time()
        transaction = self._under_way = self.open
        self.open, self._changes_bytes = Transaction(), 0
        self._work.clear()
        self._progress.set()
        if transaction.steps:
            transaction.add(topics.STATE, self._state.add_changes(self._engine.changes()))
            transaction.tally = self._engine.take_tally()
        if snapshot_offset is not None:
            self._begin_snapshot(snapshot_offset)
        # A snapshot keeps up with the changes, or under load it would fall ever further behind.
        budget = max(self._settings.snapshot_bytes_a_commit, transaction.size)
        budget = min(budget, 2 * self._commit_size.part_bytes)
        self.statuses.publish(transaction, self._commit_size.part_bytes)
        transaction.add(topics.JOURNAL, self._journal.continue_snapshot(budget))
        transaction.add(topics.STATE, self._state.continue_snapshot(budget))
        self._update_head()
        transaction.add(topics.STATE, self._state.close_commit())
        self._metrics.stage.observe(self._loop.time() - began, "encode")
        return transaction

    def _update_head(self) -> None:
        head = self._state.head
        head.set_positions(self._positions)
        head.topic_ids |= self._topic_ids
        head.read_until, head.clock = self._read_until, self._clock.mark()

    def _begin_snapshot(self, offset: int) -> None:
        capture, now = Capture(self._engine.snapshot()), self._clock.now()
        self._state.begin_snapshot(capture.documents(), offset)
        if self._journal.stale(now) or self._journal.outgrown(capture.size):
            self._journal.begin_snapshot(capture, now)

    async def _commit(self, writer: Writer, transaction: Transaction, batch: Batch) -> None:
        self._metrics.inflight.set(sum(map(len, batch.values())))
        try:
            with self._metrics.committing(batch), self._commit_size.timing(transaction.size):
                await writer.commit(batch)
        finally:
            self._metrics.inflight.set(0)
        self._under_way = Transaction()
        self._metrics.count_commit(transaction)
        for answer in transaction.configs:
            if isinstance(answer, ConfigAccepted):
                self._context.logger.info("accepted a config", revision=answer.revision)
            else:
                self._context.logger.warning("rejected a config", cause=answer.message[:1000])
