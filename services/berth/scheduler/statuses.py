"""Queue statuses and round reports: prompt in a quiet pool, and of bounded cost in a busy one."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from traceback import format_exception

from berth.engine import Engine
from berth.model import topics
from berth.model.rounds import RoundReport
from berth.model.status import QueueStatus
from berth.runtime.logs import Logger
from berth.scheduler.abridging import MAX_RECORD_BYTES, abridged
from berth.scheduler.transaction import Transaction
from berth.wire.codec import encode

# Publications come once a second, and a quiet pool saves up for a few in a row.
_BURST = 5
_QUEUES_A_PUBLICATION = 500
# A publication is spread over several commits, or it would hold their decisions back.
_QUEUES_A_COMMIT = 20
_DECISIONS_A_QUEUE = 20


class Statuses:
    def __init__(self, engine: Engine, logger: Logger) -> None:
        self._logger = logger
        self._has_warned = self._has_failed = False
        self._engine = engine
        self._loop = asyncio.get_running_loop()
        # Longest unpublished first. The last leader may not have come to any of them.
        self._stale = dict.fromkeys(engine.view.queue_names())
        self._outgoing: dict[str, None] = {}
        self._round_seconds: float | None = None
        self._not_before = self._loop.time() - _BURST

    def note_round(self, seconds: float) -> None:
        self._round_seconds = (self._round_seconds or 0) + seconds

    def seconds_until_due(self) -> float | None:
        """When an otherwise idle leader should commit for our sake."""
        if self._outgoing:
            return 0
        if self._round_seconds is not None:
            return self._not_before - self._loop.time()
        return 0 if self._stale else None

    def publish(self, transaction: Transaction, budget_bytes: int) -> None:
        view, config = self._engine.view, self._engine.config
        removed = []
        for name in view.take_changed_queues():
            if config is None or name in config.queues:
                self._stale[name] = None
            else:
                # A removed queue cannot wait: the next leader would not know to delete it.
                self._stale.pop(name, None)
                self._outgoing.pop(name, None)
                removed.append(name)

        now = self._loop.time()
        due = self._round_seconds is not None and now >= self._not_before
        if due:
            self._not_before = max(self._not_before, now - _BURST) + 1
            with self._left_out_if_it_fails():
                if report := view.take_round_report():
                    report.duration_ms = round(1000 * (self._round_seconds or 0), 3)
                    transaction.add(topics.ROUNDS, [(None, self._encode(report))])
        if due or self._round_seconds is None:
            self._round_seconds = None
            room = _QUEUES_A_PUBLICATION - len(self._outgoing)
            self._outgoing |= dict.fromkeys(_take(self._stale, room))
        transaction.add(topics.QUEUES, [(name.encode(), None) for name in removed])
        share = max(_QUEUES_A_COMMIT, len(transaction.decided) // _DECISIONS_A_QUEUE)
        full = transaction.size + budget_bytes
        for name in list(islice(self._outgoing, share)):
            if transaction.size >= full:
                break
            del self._outgoing[name]
            with self._left_out_if_it_fails():
                transaction.add(topics.QUEUES, [(name.encode(), self._encode(view.queue(name)))])

    @contextmanager
    def _left_out_if_it_fails(self) -> Iterator[None]:
        """Describing the state changes nothing, so a fault in it need not stop the decisions."""
        try:
            yield
        except Exception as error:
            if not self._has_failed:
                self._has_failed = True
                self._logger.error(
                    "cannot make a status or a round report, and leaves it out: report this bug",
                    cause="".join(format_exception(error)),
                )

    def _encode(self, output: QueueStatus | RoundReport | None) -> bytes | None:
        """A record that its topic refused would fail this commit, and every one after it."""
        if output is None:
            return None
        record = encode(output)
        if len(record) <= MAX_RECORD_BYTES:
            return record
        if not self._has_warned:
            self._has_warned = True
            self._logger.warning(
                "a status or a round report is too large, and is published without its details",
                bytes=len(record),
                queue=getattr(output, "queue", None),
            )
        return encode(abridged(output))


def _take(names: dict[str, None], count: int) -> list[str]:
    taken = list(islice(names, count))
    for name in taken:
        del names[name]
    return taken
