"""Commits one transaction after another, while the steps go on filling the next."""

import asyncio
from contextlib import suppress

from berth.engine import Engine
from berth.log.base import Fenced, Log, LogError, LogUnavailable, Writer
from berth.model import topics
from berth.model.config import Config
from berth.model.decisions import ConfigAccepted
from berth.model.events import Event
from berth.runtime.context import Context
from berth.scheduler.horizon import ABSENCE_MILLIS, Horizon
from berth.scheduler.metrics import SchedulerMetrics
from berth.scheduler.settings import SchedulerSettings
from berth.scheduler.statuses import Statuses
from berth.scheduler.transaction import Transaction
from berth.store.documents import CHUNK_BYTES, PackedParts
from berth.store.journal import JournalWriter
from berth.store.state import Head, StateWriter
from berth.wire.codec import encode

_CLOSING_SECONDS = 3.0
# A commit needs the event loop many times over. Steps that kept it waiting for long would delay
# their own decisions, and make a healthy broker look absent.
_OVERLAP_MILLIS = 500


class Committer:
    """Steps add to `open`. Any error ends it for good: memory is then ahead of the log."""

    def __init__(
        self,
        log: Log,
        engine: Engine,
        head: Head,
        settings: SchedulerSettings,
        context: Context,
        metrics: SchedulerMetrics,
    ) -> None:
        self.open = Transaction(head.positions())
        self.statuses = Statuses(engine)
        self._log = log
        self._engine = engine
        self._settings = settings
        self._context = context
        self._metrics = metrics
        self._loop = asyncio.get_running_loop()
        self._state = StateWriter(head)
        self._journal = JournalWriter(head.journal)
        self._tenants: set[str] = set()
        self._work = asyncio.Event()
        self._progress = asyncio.Event()
        self._closing = False
        self._busy_since: int | None = None
        self._task: asyncio.Task[None]
        if head.journal.step == 0:
            self._journal.begin_snapshot(self._encode_snapshot(), context.clock())
            self.open.add(topics.JOURNAL, self._journal.continue_snapshot(CHUNK_BYTES))

    def start(self, writer: Writer, horizon: Horizon) -> None:
        self._task = asyncio.create_task(self._commit_forever(writer, horizon))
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

    def is_stalled(self) -> bool:
        return self._commit_age() > ABSENCE_MILLIS

    def add_step(self, events: list[Event], now: int, timers: bool) -> None:
        """Record a step that is about to be taken. It is committed after the next `await`."""
        self.open.add(topics.JOURNAL, self._journal.add_step(events, now, timers))
        self.open.consumed.update(map(type, events))
        self.open.steps += 1
        self._work.set()

    def wake(self) -> None:
        self._work.set()

    def _commit_age(self) -> int:
        return 0 if self._busy_since is None else self._context.clock() - self._busy_since

    def _is_full(self) -> bool:
        return (
            self.open.records >= self._settings.transaction_records
            or self.open.size >= self._settings.transaction_bytes
        )

    async def _commit_forever(self, writer: Writer, horizon: Horizon) -> None:
        await self._create_tenant_topics(self._engine.config)
        while True:
            await self._wait_for_work()
            self._busy_since = self._context.clock()
            snapshot_offset = await self._state_end() if self._snapshot_is_due() else None
            if self._closing:  # A step may have failed halfway, and left the engine unfit to save.
                return
            transaction = self._seal(snapshot_offset)
            for answer in transaction.answers:
                if isinstance(answer, ConfigAccepted):
                    await self._create_tenant_topics(answer.config)
            await self._commit(writer, transaction)
            if self.is_stalled():
                horizon.note_absence()
            self._busy_since = None
            self._progress.set()

    async def _wait_for_work(self) -> None:
        if self._state.busy or self._journal.busy:
            return
        due = self.statuses.seconds_until_due()
        heartbeat = self._settings.heartbeat_seconds
        with suppress(TimeoutError):
            async with asyncio.timeout(heartbeat if due is None else min(due, heartbeat)):
                await self._work.wait()

    def _snapshot_is_due(self) -> bool:
        return not (self._state.busy or self._journal.busy) and (
            self._state.outgrown(self._settings.snapshot_floor_bytes)
            or self._journal.stale(self._context.clock())
        )

    async def _state_end(self) -> int:
        return (await self._log.spans(topics.STATE))[topics.STATE, 0].end

    def _seal(self, snapshot_offset: int | None) -> Transaction:
        """Complete the open transaction with the state that its steps led to."""
        began, budget = self._loop.time(), self._settings.snapshot_bytes_a_commit
        transaction, self.open = self.open, Transaction(self.open.positions)
        self._work.clear()
        self._progress.set()
        if transaction.steps:
            transaction.add(topics.STATE, self._state.add_changes(self._engine.changes()))
            transaction.tally = self._engine.take_tally()
        if snapshot_offset is not None:
            self._begin_snapshot(snapshot_offset)
        # A snapshot keeps pace with the changes, or under load it would fall ever further behind.
        budget = max(budget, min(transaction.size, self._settings.transaction_bytes))
        self.statuses.publish(transaction)
        transaction.add(topics.JOURNAL, self._journal.continue_snapshot(budget))
        transaction.add(topics.STATE, self._state.close_commit(transaction.positions, budget))
        self._metrics.stage.observe(self._loop.time() - began, "encode")
        return transaction

    def _encode_snapshot(self) -> PackedParts:
        return PackedParts(map(encode, self._engine.snapshot()))

    def _begin_snapshot(self, offset: int) -> None:
        parts, now = self._encode_snapshot(), self._context.clock()
        self._state.begin_snapshot(parts, offset)
        if self._journal.stale(now) or self._journal.outgrown(parts.size):
            self._journal.begin_snapshot(parts, now)

    async def _commit(self, writer: Writer, transaction: Transaction) -> None:
        began, batch = self._loop.time(), transaction.batch()
        self._metrics.inflight.set(sum(map(len, batch.values())))
        try:
            await writer.commit(batch)
        except (LogError, LogUnavailable) as error:
            self._metrics.commits.labels("fenced" if isinstance(error, Fenced) else "aborted").inc()
            raise
        finally:
            self._metrics.inflight.set(0)
        self._metrics.count_commit(transaction, batch, self._loop.time() - began)
        for answer in transaction.answers:
            if isinstance(answer, ConfigAccepted):
                self._context.logger.info("accepted a config", revision=answer.revision)
            else:
                self._context.logger.warning("rejected a config", cause=answer.message[:1000])

    async def _create_tenant_topics(self, config: Config | None) -> None:
        """Before the config's answer is visible, so that its tenants can submit at once."""
        queues = config.queues.values() if config else ()
        new = {queue.tenant for queue in queues if queue.tenant} - self._tenants
        if not new:
            return
        self._tenants |= new
        try:
            await self._log.ensure_topics([topics.workloads_topic(name) for name in sorted(new)])
        except LogError as error:
            self._context.logger.warning(
                "cannot create tenants' topics: have an administrator run `berth init`",
                cause=str(error),
            )
