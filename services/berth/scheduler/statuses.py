"""Queue statuses and round reports: prompt in a quiet pool, and of bounded cost in a busy one."""

import asyncio
from itertools import islice

from berth.engine import Engine
from berth.log.base import Message
from berth.model import topics
from berth.scheduler.transaction import Transaction
from berth.wire.codec import encode

# Publications come once a second, and a quiet pool saves up for a few in a row.
_BURST = 5
_QUEUES_A_PUBLICATION = 500
# A publication is spread over several commits, or it would hold their decisions back.
_QUEUES_A_COMMIT = 20
_DECISIONS_A_QUEUE = 20


class Statuses:
    def __init__(self, engine: Engine) -> None:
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

    def publish(self, transaction: Transaction) -> None:
        view, config = self._engine.view, self._engine.config
        names = []
        for name in view.take_changed_queues():
            if config is None or name in config.queues:
                self._stale[name] = None
            else:
                # A removed queue cannot wait: the next leader would not know to delete it.
                self._stale.pop(name, None)
                self._outgoing.pop(name, None)
                names.append(name)

        now = self._loop.time()
        due = self._round_seconds is not None and now >= self._not_before
        if due:
            self._not_before = max(self._not_before, now - _BURST) + 1
            if report := view.take_round_report():
                report.duration_ms = round(1000 * (self._round_seconds or 0), 3)
                transaction.add(topics.ROUNDS, [(None, encode(report))])
        if due or self._round_seconds is None:
            self._round_seconds = None
            room = _QUEUES_A_PUBLICATION - len(self._outgoing)
            self._outgoing |= dict.fromkeys(_take(self._stale, room))
        share = max(_QUEUES_A_COMMIT, len(transaction.decisions) // _DECISIONS_A_QUEUE)
        names += _take(self._outgoing, share)
        transaction.add(topics.QUEUES, [self._status(name) for name in names])

    def _status(self, name: str) -> Message:
        status = self._engine.view.queue(name)
        return name.encode(), None if status is None else encode(status)


def _take(names: dict[str, None], count: int) -> list[str]:
    taken = list(islice(names, count))
    for name in taken:
        del names[name]
    return taken
