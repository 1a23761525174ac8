"""The page and the routes that only look, with no login, beside a service that is not the server.

It reads the state and the decisions, and only while somebody looks.
"""

import asyncio
import gc
from time import monotonic

from berth.log import Bus
from berth.model.errors import BerthError
from berth.runtime.context import Context
from berth.runtime.tasks import run_together
from berth.server.backend import Backend
from berth.server.dispatch import Dispatcher
from berth.server.routes import ROUTES
from berth.server.settings import ServerSettings

_IDLE_SECONDS = 60.0
_DECISIONS_REMEMBERED = 100_000


async def serve_view(bus: Bus, context: Context) -> None:
    view = _View(bus, context)
    dispatcher = Dispatcher(ROUTES, view.backend, None, ServerSettings(public_view=True), context)
    context.handler = dispatcher.handle
    try:
        await view.run()
    finally:
        context.handler = None


class _View:
    def __init__(self, bus: Bus, context: Context) -> None:
        self._bus = bus
        # Its own, since whether the service is ready does not depend on the view.
        self._context = Context(context.service, context.pool)
        self._backend: Backend | None = None
        self._is_wanted = asyncio.Event()
        self._last_request = 0.0

    def backend(self) -> Backend:
        self._last_request = monotonic()
        if self._backend is None:
            self._backend = Backend(self._bus.open(), None, last=_DECISIONS_REMEMBERED)
            self._is_wanted.set()
        return self._backend

    async def run(self) -> None:
        while True:
            await self._is_wanted.wait()
            await self._serve(self.backend())
            gc.collect()  # An engine is full of cycles.

    async def _serve(self, backend: Backend) -> None:
        async with backend.log:
            try:
                await run_together(*backend.jobs(self._context), self._until_idle())
            except BerthError as error:  # The next request tries again.
                self._context.logger.error("cannot read the pool for the page", cause=str(error))
            finally:
                self._backend = None
                self._is_wanted.clear()
                await backend.close()

    async def _until_idle(self) -> None:
        while (left := self._last_request + _IDLE_SECONDS - monotonic()) > 0:
            await asyncio.sleep(left)
