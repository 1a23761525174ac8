"""What the commands that look at a pool have in common."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from berth.cli.rendering.terminal import note
from berth.client.queries import hints
from berth.client.queries.interface import Queries, open_queries
from berth.client.target import Target
from berth.log import Bus
from berth.log.base import Log
from berth.model.listings import Outline

T = TypeVar("T")


class Pool(NamedTuple):
    target: Target
    queries: Queries
    outline: Outline

    def no_config(self) -> str:
        address = self.target.address if isinstance(self.target, Bus) else None
        return hints.no_config(self.outline.pool, address)

    def note_nothing(self, nothing: str) -> None:
        """Say why a listing is empty."""
        note(nothing if self.outline.revision else f"{nothing} {self.no_config()}")


def require_pool(target: Target) -> None:
    """A command that only looks, or that acts on earlier work, must not create a log."""
    if isinstance(target, Bus):
        target.require()


def look_at(target: Target, look: Callable[[Pool], Awaitable[T]]) -> T:
    """From code that is not asynchronous. It warns first if what it sees may be out of date."""
    require_pool(target)

    async def run() -> T:
        async with open_queries(target) as queries:
            outline = await queries.outline()
            for warning in outline.warnings:
                note(f"Warning: {warning[:1].lower()}{warning[1:]}")
            return await look(Pool(target, queries, outline))

    return asyncio.run(run())


def on_pool(bus: Bus, read: Callable[[Log], Awaitable[T]]) -> T:
    """Open the log for the length of one call, from code that is not asynchronous."""
    bus.require()

    async def run() -> T:
        async with bus.open() as log:
            return await read(log)

    return asyncio.run(run())
