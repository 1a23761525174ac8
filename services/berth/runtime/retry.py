"""Waiting for a broker that is not up yet, and riding out its restart."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from berth.backoff import Outage
from berth.log.base import LogUnavailable
from berth.runtime.context import Context

T = TypeVar("T")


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
    outage = Outage(
        lambda error: context.logger.warning(f"waiting for {peer}", cause=str(error)),
        lambda seconds: context.logger.info(f"reached {peer}", downSeconds=round(seconds, 1)),
    )

    def connected() -> None:
        outage.end()
        context.ready = True

    while True:
        try:
            return await attempt(connected)
        except errors as error:
            context.ready = False
            await outage.pause(error)
