"""What it takes to read the log for a caller: a place among their few readers, and their turn."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from berth.server.limits import Allowance, TooMany
from berth.server.routing import Call


class ReaderLimit:
    """Each reader holds a few MiB, and on Kafka a connection."""

    def __init__(self, most: int, what: str) -> None:
        self._most, self._what = most, what
        self._open: WeakKeyDictionary[Allowance, int] = WeakKeyDictionary()

    @contextmanager
    def open_for(self, call: Call) -> Iterator[None]:
        if (count := self._open.get(call.allowance, 0)) >= self._most:
            raise TooMany(f"you have {self._most} {self._what} open, which is the limit")
        self._open[call.allowance] = count + 1
        try:
            yield
        finally:
            self._open[call.allowance] -= 1


STREAMS = ReaderLimit(8, "streams of decisions")
SEARCHES = ReaderLimit(4, "searches of the log")


async def take_turn(call: Call) -> None:
    """Between two steps of work. A caller's requests then take one step at a time in all."""
    async with call.allowance.turn:
        await asyncio.sleep(0)
