"""Waiting out a log that cannot be reached."""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from berth import backoff
from berth.log.base import LogUnavailable

T = TypeVar("T")

logger = logging.getLogger("berth.client")


class Outage(backoff.Outage):
    """One that the client's logger tells of."""

    def __init__(self, of: str = "the bus") -> None:
        super().__init__(
            lambda error: logger.warning("waiting for %s: %s", of, error),
            lambda _: logger.info("reached %s", of),
        )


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
