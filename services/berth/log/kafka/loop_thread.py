"""An event loop on a thread of its own, for a client that can be neither hurried nor stopped.

All its tasks and sockets are that client's. So asyncio alone can cut it off from a dead broker,
and end it whatever it is waiting for.
"""

import asyncio
import threading
from collections.abc import Collection, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from berth.log.kafka.addresses import Address
from berth.log.kafka.internals import silenced

T = TypeVar("T")


class LoopThread(asyncio.SelectorEventLoop):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._connected: WeakKeyDictionary[asyncio.Transport, Address] = WeakKeyDictionary()
        self._connecting: dict[asyncio.Timeout, Address] = {}
        self._is_ending = False
        self._ended: Future[None] = Future()
        self._ended.set_running_or_notify_cancel()
        # A client that is cut off leaves errors in futures that nobody will await.
        self.set_exception_handler(lambda *_: None)
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work` from another loop. Cancelling that cancels the work."""
        with silenced():
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self))

    def keep_only(self, alive: Collection[Address]) -> None:
        """Break every connection to any other address. Any thread may call it."""
        with suppress(RuntimeError):  # The loop has closed.
            self.call_soon_threadsafe(self._disconnect, set(alive))

    async def end(self) -> None:
        """Break every connection, cancel every task, and wait for the thread."""
        if not self._is_ending:
            self._is_ending = True
            self.call_soon_threadsafe(self.stop)
        await asyncio.wrap_future(self._ended)

    async def create_connection(  # type: ignore[override]
        self, protocol: Any, host: str | None = None, port: int | None = None, **options: Any
    ) -> Any:
        if host is None or port is None:  # Not a broker: aiohttp brings its own socket.
            return await super().create_connection(protocol, **options)
        async with asyncio.timeout(None) as attempt:
            self._connecting[attempt] = host, port
            try:
                transport, made = await super().create_connection(protocol, host, port, **options)
            finally:
                del self._connecting[attempt]
        self._connected[transport] = host, port
        return transport, made

    def _disconnect(self, alive: Collection[Address]) -> None:
        for attempt, address in self._connecting.items():
            if address not in alive and not attempt.expired():
                attempt.reschedule(0)
        for transport, address in list(self._connected.items()):
            if address not in alive:
                del self._connected[transport]
                # asyncio fails to abort a transport that it has finished closing.
                with suppress(AttributeError):
                    transport.abort()

    def _serve(self) -> None:
        try:
            self.run_forever()
            self.run_until_complete(self._end_tasks())
        finally:
            self.close()
            self._ended.set_result(None)

    async def _end_tasks(self) -> None:
        # In a loop, since a task that is cancelled may start or await another.
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            self._disconnect(())
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=0.01)
        self._disconnect(())
        await asyncio.sleep(0)  # Lets the sockets close.
