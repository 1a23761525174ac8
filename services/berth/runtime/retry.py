"""Waiting for a broker that is not up yet, and riding out its restart."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from berth.log.base import LogUnavailable
from berth.runtime.context import Context

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 2.0


async def ride_out_outages(
    context: Context,
    attempt: Callable[[Callable[[], None]], Awaitable[T]],
    *,
    peer: str = "the bus",
    errors: tuple[type[Exception], ...] = (LogUnavailable,),
) -> T:
    """Run `attempt(connected)` again after each of `errors`, until it returns.

    The attempt calls `connected()` once it works, which makes the service ready. An outage is
    logged once when it begins and once when it ends, however many attempts it takes.
    """
    loop = asyncio.get_running_loop()
    down_since: float | None = None
    pause = _FIRST_PAUSE_SECONDS

    def connected() -> None:
        nonlocal down_since, pause
        if down_since is not None:
            context.logger.info(f"reached {peer}", downSeconds=round(loop.time() - down_since, 1))
        down_since, pause = None, _FIRST_PAUSE_SECONDS
        context.ready = True

    while True:
        try:
            return await attempt(connected)
        except errors as error:
            context.ready = False
            if down_since is None:
                down_since = loop.time()
                context.logger.warning(f"waiting for {peer}", cause=str(error))
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
