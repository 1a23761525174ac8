"""The server's life: it follows the pool, and answers from what it has read."""

from berth.client.history.feed import history_path
from berth.log import Bus
from berth.runtime.context import Context
from berth.runtime.tasks import run_together
from berth.server.backend import Backend
from berth.server.dispatch import Dispatcher
from berth.server.identity import Identities
from berth.server.routes import ROUTES
from berth.server.settings import ServerSettings


async def serve(bus: Bus, settings: ServerSettings, context: Context) -> None:
    async with bus.open() as log:
        backend = Backend(log, settings.history or history_path(bus))
        try:
            identities = Identities(backend.tokens, settings.proxy, context.logger)
            dispatcher = Dispatcher(ROUTES, lambda: backend, identities, settings, context)
            context.handler = dispatcher.handle
            await run_together(*backend.jobs(context), identities.watch_tokens())
        finally:
            context.handler = None
            await backend.close()
