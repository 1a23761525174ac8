"""Standing for election again whenever leadership is lost."""

from collections.abc import Awaitable, Callable

from berth.log import Bus
from berth.log.base import Fenced, Log
from berth.runtime.context import Context
from berth.runtime.retry import ride_out_outages

# With no leader, an election takes less than this, so whoever waits for longer is a standby.
STANDBY_AFTER_SECONDS = 5.0


async def keep_standing(
    bus: Bus, context: Context, stand: Callable[[Log, Callable[[], None]], Awaitable[None]]
) -> None:
    """Run `stand(log, connected)` on a new connection after each term and each outage."""

    async def attempt(connected: Callable[[], None]) -> None:
        while True:
            try:
                async with bus.open() as log:
                    await stand(log, connected)
            except Fenced:
                context.ready = False
                context.logger.warning("lost leadership, and stands by")

    await ride_out_outages(context, attempt)
