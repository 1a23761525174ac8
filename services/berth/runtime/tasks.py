"""Jobs that live and end together."""

import asyncio
from collections.abc import Awaitable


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
