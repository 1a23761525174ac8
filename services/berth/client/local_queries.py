"""Answers questions about a pool from its state and its history."""

from berth.client.history_feed import HistoryFeed
from berth.log.base import Log
from berth.store.mirror import Mirror


class LocalQueries:
    def __init__(self, log: Log, mirror: Mirror, history: HistoryFeed) -> None:
        self._log, self._mirror, self._history = log, mirror, history

    async def keep_warm(self) -> None:
        """For ever: the work that a service does between requests."""
        import asyncio

        await asyncio.Event().wait()
