"""Stand for the seat, lead while it lasts, and stand again."""

import asyncio
from collections.abc import Callable

from berth.log import Bus
from berth.log.base import Fenced, Log
from berth.runtime.context import Context
from berth.runtime.retry import ride_out_outages
from berth.scheduler.leader import Term
from berth.scheduler.metrics import SchedulerMetrics
from berth.scheduler.settings import SchedulerSettings

__all__ = ["SchedulerSettings", "serve"]

ROLE = "scheduler"

# A free seat is taken sooner than this, so whoever waits for longer is a standby.
_STANDBY_AFTER_SECONDS = 5.0


async def serve(bus: Bus, settings: SchedulerSettings, context: Context) -> None:
    """Schedule the pool until cancelled, or until a `LogError` that no retry can mend."""
    metrics = SchedulerMetrics(context)
    warned: set[str] = set()

    async def attempt(connected: Callable[[], None]) -> None:
        while True:
            try:
                async with bus.open() as log:
                    for warning in await log.ensure_topics():
                        if warning not in warned:
                            warned.add(warning)
                            context.logger.warning(warning)
                    await _stand(log, Term(log, settings, context, metrics), context, connected)
            except Fenced:
                context.ready = False
                context.logger.warning("lost the seat, and stands for it again")

    await ride_out_outages(context, attempt)


async def _stand(log: Log, term: Term, context: Context, connected: Callable[[], None]) -> None:
    def stand_by() -> None:
        connected()
        context.logger.info("standing by until the scheduler's seat is free")

    standby = asyncio.get_running_loop().call_later(_STANDBY_AFTER_SECONDS, stand_by)
    try:
        async with log.lead(ROLE) as writer:
            standby.cancel()
            context.ready = False
            await term.lead(writer, connected)
    finally:
        standby.cancel()
