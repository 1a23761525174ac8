"""A copy of the pool's state that keeps itself up to date, for a service that answers questions."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from berth.engine import Engine
from berth.log.base import Log, LogUnavailable
from berth.model import topics
from berth.store.follower import Follower

_FRESH_SECONDS = 1.0
_LOADING_SECONDS = 20.0
_IDLE_SECONDS = 0.2


class Mirror:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._follower = Follower()
        self._loaded = asyncio.Event()

    @property
    def engine(self) -> Engine:
        """As it was last seen. Only after `fresh` has returned once."""
        return self._follower.engine

    async def follow(self, connected: Callable[[], None]) -> None:
        """For ever, or until an outage. Call it again then."""
        while True:
            await self._follower.catch_up(self._log)
            self._loaded.set()
            connected()
            await self._follower.follow(self._log)
            await asyncio.sleep(_IDLE_SECONDS)

    async def fresh(self) -> Engine:
        """With all that was committed before this call or, in an outage, as it was last seen.

        Use it before the next `await`.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOADING_SECONDS):
                await self._loaded.wait()
        if not self._loaded.is_set():
            raise LogUnavailable("the server has yet to read the pool's state: try again shortly")
        with suppress(TimeoutError, LogUnavailable):
            async with asyncio.timeout(_FRESH_SECONDS):
                await self._catch_up()
        return self._follower.engine

    async def _catch_up(self) -> None:
        span = (await self._log.spans(topics.STATE)).get((topics.STATE, 0))
        while span and (self._follower._position or 0) < span.end - 1:
            await asyncio.sleep(0.002)
