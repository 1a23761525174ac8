"""Where a term gets its engine: from the state topic, or from memory if that topic was lost."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, cast

from msgspec.structs import replace
from prometheus_client import Counter

from berth.engine import Engine
from berth.log.base import Fenced, Log, LogError, Writer
from berth.model import topics
from berth.model.decisions import Decision
from berth.runtime.collector import collect_less_often
from berth.runtime.context import Context
from berth.runtime.replies import Reply
from berth.scheduler.commit_size import CommitSize
from berth.scheduler.transaction import Transaction
from berth.store.changelog import Series, end_of, last_record
from berth.store.follower import Follower, Headless, find_head
from berth.store.journal import JournalMark
from berth.store.replay import seq_of
from berth.store.snapshot import Capture
from berth.store.state import Head, StateWriter
from berth.wire.codec import decode_decision


class Replica(NamedTuple):
    """The pool's state in memory. `heard` is an uptime by which the head had been written."""

    engine: Engine
    head: Head
    heard: int
    # Whether that was within moments, as for a standby that follows the leader.
    is_prompt: bool = False
    # The engine's last decisions, if their commit may not have happened.
    unconfirmed: tuple[bytes, ...] = ()
    # And its answers. With the state topic lost, nothing says if they were written, so they are.
    unconfirmed_replies: tuple[Reply, ...] = ()

    def missing_after(self, last: bytes) -> tuple[bytes, ...] | None:
        """What the log lacks if `last` is its last decision. None: this replica does not fit it."""
        known = len(self.unconfirmed) - (self.engine.seq - seq_of(last))
        if not 0 <= known <= len(self.unconfirmed):
            return None
        if known and self.unconfirmed[known - 1] != last:
            return None
        return self.unconfirmed[known:]


class Recovery:
    """What a scheduler knows of the pool while it does not lead."""

    def __init__(
        self,
        context: Context,
        commit_size: CommitSize,
        remade: Counter,
        tune_garbage_collector: bool,
    ) -> None:
        self._remade = remade
        self._context = context
        self._commit_size = commit_size
        self._tune = tune_garbage_collector
        self._follower = self._new_follower()
        self._last_term: Replica | None = None

    def keep(self, replica: Replica) -> None:
        """Hold on to a term's memory until we have seen that the state topic is still there."""
        self._last_term = replica

    async def catch_up(self, log: Log) -> bool:
        """Whether the state topic has a state."""
        with suppress(Headless):
            if self._last_term and await find_head(log) is None:
                return False
            self._last_term = None
            with _long_lived(self._tune):
                return await self._follower.catch_up(log)
        return False

    async def follow(self, log: Log) -> None:
        await self._follower.follow(log)

    async def recover(self, log: Log, writer: Writer) -> Replica:
        """The writer has fenced the last leader, so the state that we read is final."""
        is_stored = await self.catch_up(log)
        follower = self._follower
        replica = self._last_term or Replica(
            follower.engine, follower.head, follower.heard, follower.is_watching
        )
        if not is_stored:
            replica = await self._without_topic(log, writer, replica)
        self._follower, self._last_term = self._new_follower(), None
        return replica

    def _new_follower(self) -> Follower:
        return Follower(self._context.uptime, _free_last_engine if self._tune else lambda: None)

    async def _without_topic(self, log: Log, writer: Writer, replica: Replica) -> Replica:
        last = await last_record(log, topics.DECISIONS, lambda _: True)
        with suppress(Headless):
            if await find_head(log):
                raise Fenced("Another scheduler began this pool while we were reading it.")
        has_replica = self._last_term is not None or self._follower.has_state
        missing: tuple[bytes, ...] | None
        if last is not None:
            missing = replica.missing_after(last.value or b"") if has_replica else None
        elif has_replica and await _has_outlived_state(log, replica.head):
            # The decisions are gone too, but the pool is not a new one.
            missing = replica.unconfirmed
        else:
            new = Follower()
            return Replica(new.engine, new.head, 0)
        if missing is None:
            # Starting over, we would repeat `seq` and hand out what is in use.
            raise LogError(
                f"{log.pool}.{topics.DECISIONS} has records, but {log.pool}.{topics.STATE} is "
                "empty. Restore it from a backup, or start a new --pool and adopt the running work."
            )
        head = await self._write_again(log, writer, replica, missing)
        self._remade.labels(topics.STATE).inc()
        self._context.logger.error(
            "a topic was deleted and made again: it has been written again from memory",
            topic=f"{log.pool}.{topics.STATE}",
        )
        return replica._replace(head=head, unconfirmed=())

    async def _write_again(
        self, log: Log, writer: Writer, replica: Replica, missing: tuple[bytes, ...]
    ) -> Head:
        """The head comes last, so that no reader takes a part of the state for all of it."""
        state = StateWriter(
            replace(
                replica.head,
                snapshot=Series(),
                changes=Series(),
                journal=JournalMark(replica.head.journal.step, is_broken=True),
                generation=replica.head.generation + 1,
                topic_ids=replica.head.topic_ids | await log.topic_ids([topics.STATE]),
            )
        )
        replica.engine.changes()  # The snapshot has them.
        end = await end_of(log, topics.STATE)
        state.begin_snapshot(Capture(replica.engine.snapshot()).documents(), end)
        while state.busy:
            with self._commit_size.timing(size := self._commit_size.bytes):
                await writer.commit({topics.STATE: state.continue_snapshot(size)})
        if used := state.head.admissions_partitions:
            writer.keep_to(topics.ADMISSIONS, used)
        transaction = Transaction()
        transaction.add_decisions(
            cast("list[Decision]", list(map(decode_decision, missing))), missing
        )
        transaction.add(topics.STATE, state.close_commit())
        await writer.commit(transaction.batch())
        return state.head


async def _has_outlived_state(log: Log, head: Head) -> bool:
    """Not so if a new pool's first commit failed, or if the whole pool was deleted."""
    ids = await log.topic_ids([topics.CONFIG, topics.STATE])
    same = {topic: id == ids.get(topic) for topic, id in head.topic_ids.items()}
    return same.get(topics.CONFIG, False) and not same.get(topics.STATE, True)


def _free_last_engine() -> None:
    gc.unfreeze()
    gc.collect()


@contextmanager
def _long_lived(tune: bool) -> Iterator[None]:
    """Spare the collector from ever looking at what the block builds."""
    if not tune:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        collect_less_often()
        gc.enable()
