"""Wait to be elected, lead while that lasts, and wait again."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from traceback import format_exception

from berth.log import Bus
from berth.log.base import Log, LogError, LogUnavailable
from berth.runtime.context import Context
from berth.runtime.election import STANDBY_AFTER_SECONDS, keep_standing
from berth.runtime.tasks import cancel_and_wait
from berth.scheduler.commit_size import CommitSize
from berth.scheduler.leader import Term
from berth.scheduler.metrics import SchedulerMetrics
from berth.scheduler.recovery import Recovery
from berth.scheduler.settings import SchedulerSettings

__all__ = ["SchedulerSettings", "serve"]

ROLE = "scheduler"

_FOLLOW_AGAIN_SECONDS = 1.0


async def serve(bus: Bus, settings: SchedulerSettings, context: Context) -> None:
    """Schedule the pool until cancelled, or until a `LogError` that no retry can mend."""
    metrics = SchedulerMetrics(context)
    commit_size = CommitSize(settings.transaction_bytes)
    recovery = Recovery(context, commit_size, metrics.remade, settings.tune_garbage_collector)
    warned: set[str] = set()

    async def stand(log: Log, connected: Callable[[], None]) -> None:
        for warning in await log.ensure_topics():
            if warning not in warned:
                warned.add(warning)
                context.logger.warning(warning)
        await log.check_election(ROLE)
        async with AsyncExitStack() as stack:
            async with _standing_by(log, recovery, context, connected):
                writer = await stack.enter_async_context(log.lead(ROLE))
            context.ready = False
            term = Term(log, settings, context, metrics, commit_size)
            await term.lead(writer, recovery, connected)

    await keep_standing(bus, context, stand)


@asynccontextmanager
async def _standing_by(
    log: Log, recovery: Recovery, context: Context, connected: Callable[[], None]
) -> AsyncIterator[None]:
    """Follow the state for the length of the block. Its faults may mend before we need it."""
    has_read = asyncio.Event()

    async def follow() -> None:
        fault = None
        while True:
            await asyncio.sleep(_FOLLOW_AGAIN_SECONDS)
            try:
                with suppress(LogUnavailable):
                    is_stored = await recovery.catch_up(log)
                    has_read.set()
                    if is_stored:
                        await recovery.follow(log)
            except Exception as error:
                if fault != (fault := str(error)):
                    is_bug = not isinstance(error, LogError)
                    context.logger.error(
                        "cannot follow the state, and keeps trying",
                        cause="".join(format_exception(error)) if is_bug else fault,
                    )

    async def announce() -> None:
        await asyncio.sleep(STANDBY_AFTER_SECONDS)
        await has_read.wait()
        connected()
        context.logger.info("standing by while another scheduler leads")

    tasks = [asyncio.create_task(follow()), asyncio.create_task(announce())]
    try:
        yield
    finally:
        await cancel_and_wait(*tasks)
