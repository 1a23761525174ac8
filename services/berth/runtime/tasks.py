"""Jobs that live and end together."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")


async def run_together(*jobs: Awaitable[object]) -> None:
    """Run `jobs` until one ends, and raise its error as it is, not in a group.

    The others are cancelled one by one, last first, so that a later job can count on the earlier
    ones while it cleans up.
    """
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            if task in done:
                task.result()
    finally:
        while tasks:
            task = tasks.pop()
            task.cancel()
            try:
                await asyncio.gather(task, return_exceptions=True)
            except asyncio.CancelledError:
                for other in tasks:
                    other.cancel()
                raise


async def cancel_and_wait(*tasks: asyncio.Future[Any]) -> None:
    """Return once all have ended, however they do."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def is_set_within(event: asyncio.Event, seconds: float | None) -> bool:
    """Wait for `event`, with None for as long as it takes."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def readable(descriptor: int, *unless: asyncio.Future[Any]) -> None:
    """Wait until `descriptor` can be read, or one of `unless` is done."""
    loop = asyncio.get_running_loop()
    ready = loop.create_future()
    loop.add_reader(descriptor, ready.cancel)  # Unlike setting a result, it may happen twice.
    try:
        await asyncio.wait([ready, *unless], return_when=asyncio.FIRST_COMPLETED)
    finally:
        loop.remove_reader(descriptor)


class SingleFlight(Generic[T]):
    """A job that runs once for all who ask for it meanwhile, and goes on if they leave."""

    def __init__(self, job: Callable[[], Awaitable[T]]) -> None:
        self._job = job
        self._running: asyncio.Future[T] | None = None

    async def join(self) -> T:
        if self._running is None or self._running.done():
            self._running = asyncio.ensure_future(self._job())
            # Or asyncio logs the error of a job that all have left.
            self._running.add_done_callback(lambda job: job.cancelled() or job.exception())
        # Unlike `await`, this leaves the job alone when the caller is cancelled.
        await asyncio.wait([running := self._running])
        return running.result()

    async def cancel(self) -> None:
        if self._running:
            self._running.cancel()
            await asyncio.wait([self._running])
