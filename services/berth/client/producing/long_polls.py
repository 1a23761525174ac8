"""Any number of waits at a server, over a few requests."""

import asyncio
from collections.abc import Sequence
from functools import partial
from itertools import islice

from berth.client.http import Connection
from berth.client.outages import persist
from berth.log.base import LogError
from berth.model.waits import MAX_WAITS, Wait, Waited, WaitResult, Waits
from berth.runtime.tasks import cancel_and_wait

_POLLS = 8
# Proxies tend to cut off a request after 30 s or 60 s.
_LONG_SECONDS = 25
# Once half of the polls are taken the others are short, so that each wait gets its turn.
_SHORT_SECONDS = 1
# The server looks up every wait of a poll anew, so a large one is not repeated at once.
_PAUSE_SECONDS_A_WAIT = 0.0002

_Waiters = dict[asyncio.Future[WaitResult], Wait]


class LongPolls:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # Those that are in no poll, the oldest first.
        self._backlog: _Waiters = {}
        self._polls: dict[asyncio.Task[None], _Waiters] = {}

    async def check(self, waits: Sequence[Wait], seconds: float = 0) -> list[WaitResult | None]:
        """For each of up to `MAX_WAITS`, where it stands if it is met."""
        body = Waits(waits=list(waits), any=True, seconds=seconds)
        call = partial(self._connection.call, "POST", "/waits", Waited, body=body)
        waited: Waited = await persist(call, "the server")
        return waited.items

    async def until(self, wait: Wait) -> WaitResult:
        loop = asyncio.get_running_loop()
        if not self._backlog:
            loop.call_soon(self._start_polls)  # Waits that begin together share a poll.
        self._backlog[waiter := loop.create_future()] = wait
        try:
            found: WaitResult = await waiter
            return found
        finally:
            self._backlog.pop(waiter, None)
            for poll, waiters in self._polls.items():
                if waiters.pop(waiter, None) and not waiters:
                    poll.cancel()

    async def close(self) -> None:
        for waiters in (self._backlog, *self._polls.values()):
            _fail(waiters, LogError("the client was closed"))
        await cancel_and_wait(*self._polls)

    def _start_polls(self) -> None:
        while self._backlog and len(self._polls) < _POLLS:
            waiters = {w: self._backlog.pop(w) for w in list(islice(self._backlog, MAX_WAITS))}
            seconds = _LONG_SECONDS if len(self._polls) < _POLLS // 2 else _SHORT_SECONDS
            poll = asyncio.create_task(self._poll(waiters, seconds))
            self._polls[poll] = waiters
            poll.add_done_callback(self._on_done)

    async def _poll(self, waiters: _Waiters, seconds: float) -> None:
        asked = dict(waiters)
        for waiter, found in zip(asked, await self.check([*asked.values()], seconds), strict=True):
            if found and waiters.pop(waiter, None) and not waiter.done():
                waiter.set_result(found)
        await asyncio.sleep(len(waiters) * _PAUSE_SECONDS_A_WAIT)

    def _on_done(self, poll: asyncio.Task[None]) -> None:
        waiters = self._polls.pop(poll)
        if not poll.cancelled() and (failure := poll.exception()):
            _fail(waiters, failure)
        self._backlog |= waiters
        self._start_polls()


def _fail(waiters: _Waiters, failure: BaseException) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_exception(failure)
    waiters.clear()
