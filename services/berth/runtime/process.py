"""Running services in one process, until a signal stops them or one of them ends."""

import asyncio
import signal
import sys
from collections.abc import Mapping
from contextlib import AsyncExitStack

from prometheus_client import ProcessCollector

from berth import __version__
from berth.runtime.address import Endpoints
from berth.runtime.context import Context, Service
from berth.runtime.metrics import watch_event_loop

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# The log commits on a thread, which after each system call waits this long for a busy event loop.
_SWITCH_SECONDS = 0.001


async def run_until_stopped(
    services: Mapping[str, Service], pool: str, endpoints: Endpoints
) -> None:
    """Run `services` together, and raise the error of the first that fails.

    They are cancelled one by one, last first, so that a later one can count on the earlier ones
    while it cleans up. A second signal cuts the cleaning up short.
    """
    sys.setswitchinterval(_SWITCH_SECONDS)
    contexts = [Context(name, pool) for name in services]
    ProcessCollector(registry=contexts[0].registry)
    tasks: list[asyncio.Future[None]] = []
    stop = asyncio.Event()

    def on_signal() -> None:
        if stop.is_set():
            for task in tasks:
                task.cancel()
        stop.set()

    for number in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, on_signal)

    async with AsyncExitStack() as stack:
        if endpoints.http or endpoints.socket:
            from berth.runtime.http import serve_http  # aiohttp is slow to import.

            url = await stack.enter_async_context(serve_http(endpoints, contexts))
            for each in filter(None, (url, endpoints.socket and f"unix:{endpoints.socket}")):
                contexts[0].logger.info("serving HTTP", url=each)
            for context in contexts:
                context.url = url
            stack.callback(asyncio.create_task(watch_event_loop(contexts)).cancel)
        for context in contexts:
            context.logger.info("starting", pool=pool, version=__version__)
            tasks.append(asyncio.ensure_future(services[context.service](context)))
            tasks[-1].add_done_callback(lambda _: stop.set())

        await stop.wait()
        failed_first = [task for task in tasks if task.done()]
        for context, task in reversed(list(zip(contexts, tasks, strict=True))):
            context.ready = False
            task.cancel()
            await asyncio.wait([task])
            context.logger.info("stopped")

    errors = [task.exception() for task in failed_first + tasks if not task.cancelled()]
    if error := next(filter(None, errors), None):
        raise error
