"""Waiting out a log that cannot be reached."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from berth.log.base import LogUnavailable

T = TypeVar("T")

logger = logging.getLogger("berth.client")

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 3.0


class Outage:
    """Paces the tries during an outage, and says once that it began and once that it ended."""

    def __init__(self, of: str = "the bus") -> None:
        self._of = of
        self._pause = 0.0

    async def pause(self, error: LogUnavailable) -> None:
        if not self._pause:
            logger.warning("waiting for %s: %s", self._of, error)
        self._pause = min(_LONGEST_PAUSE, max(_FIRST_PAUSE, self._pause * 2))
        await asyncio.sleep(self._pause)

    def end(self) -> None:
        if self._pause:
            logger.info("reached %s", self._of)
        self._pause = 0.0


async def persist(call: Callable[[], Awaitable[T]], of: str = "the bus") -> T:
    """Repeat `call` until the log answers."""
    outage = Outage(of)
    while True:
        try:
            result = await call()
        except LogUnavailable as error:
            await outage.pause(error)
        else:
            outage.end()
            return result
