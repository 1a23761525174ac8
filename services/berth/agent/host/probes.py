"""Calls into the system that may fail or never return, made so that neither stops a heartbeat."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Literal, TypeVar

T = TypeVar("T")
Source = Literal["memory", "cpu", "disk", "devices"]

LIMIT_SECONDS = 2.0

logger = logging.getLogger("berth.agent")


async def in_thread(read: Callable[[], T], limit: float = LIMIT_SECONDS) -> T:
    """Run `read`, or leave it running after `limit` seconds and raise `TimeoutError`."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(read())
        except Exception as error:
            outcome.set_exception(error)

    # A daemon thread, because an executor would fill up with hung calls and block the exit.
    threading.Thread(target=work, daemon=True).start()
    try:
        async with asyncio.timeout(limit):
            return await asyncio.wrap_future(outcome)
    except TimeoutError:
        raise TimeoutError(f"no answer in {limit:g} s") from None


class Probes:
    """A probe that fails gives None, and is logged once until it has worked again.

    It may fail with anything: psutil and drivers raise all kinds on unusual machines.
    """

    def __init__(self, on_error: Callable[[Source], None], limit: float = LIMIT_SECONDS) -> None:
        self._on_error = on_error
        self._limit = limit
        self._in_flight: set[str] = set()
        self._failing: set[str] = set()

    def call(self, source: Source, what: str, read: Callable[[], T]) -> T | None:
        """For a read that cannot block."""
        try:
            value = read()
        except Exception as error:
            self._fail(source, what, error)
            return None
        self._failing.discard(what)
        return value

    async def guard(self, source: Source, what: str, read: Callable[[], T]) -> T | None:
        """For a read that may hang, as on a dead mount or GPU. Each holds at most one thread."""
        if what in self._in_flight:
            self._on_error(source)
            return None

        def read_and_leave() -> T:
            try:
                return read()
            finally:
                self._in_flight.discard(what)

        self._in_flight.add(what)
        try:
            value = await in_thread(read_and_leave, self._limit)
        except Exception as error:
            self._fail(source, what, error)
            return None
        self._failing.discard(what)
        return value

    def _fail(self, source: Source, what: str, error: Exception) -> None:
        self._on_error(source)
        if what not in self._failing:
            self._failing.add(what)
            logger.warning("cannot read %s, so heartbeats leave it out: %s", what, error)
