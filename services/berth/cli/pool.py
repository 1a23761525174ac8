"""What the commands that look at a pool have in common."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from berth.cli.terminal import note
from berth.client import hints
from berth.client.queries import Queries, open_queries
from berth.client.server import Target
from berth.log import Bus
from berth.log.base import Log
from berth.model.errors import BerthError
from berth.model.listings import Outline
from berth.wire.problems import show_name, show_names

if TYPE_CHECKING:
    from berth.engine import Engine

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


def look_at(target: Target, look: Callable[[Pool], Awaitable[T]]) -> T:
    """From code that is not asynchronous. It warns first if what it sees may be out of date."""

    async def run() -> T:
        async with open_queries(target) as queries:
            outline = await queries.outline()
            for warning in outline.warnings:
                note(f"Warning: {warning[:1].lower()}{warning[1:]}")
            return await look(Pool(target, queries, outline))

    return asyncio.run(run())


def on_pool(bus: Bus, read: Callable[[Log], Awaitable[T]]) -> T:
    """Open the log for the length of one call, from code that is not asynchronous."""

    async def run() -> T:
        async with bus.open() as log:
            return await read(log)

    return asyncio.run(run())


def read_pool(bus: Bus) -> "Engine":
    """The pool as the scheduler last saved it."""
    from berth.store import load_engine

    return on_pool(bus, load_engine)


def no_config(bus: Bus) -> str:
    return hints.no_config(bus.pool, bus.address)


def suggest(name: str, known: Iterable[str]) -> str:
    return f" {hints.did_you_mean(name, known)}".rstrip()


def resolve_queue(bus: Bus, engine: "Engine", name: str) -> str:
    """The queue that has this name or alias."""
    names = engine.view.queue_names()
    if name in names:
        return name
    if engine.config is None:
        raise BerthError(no_config(bus))
    for queue_name, queue in engine.config.queues.items():
        if name in queue.aliases:
            return queue_name
    hint = suggest(name, names) or f" It has: {show_names(names, 10) or 'none'}."
    raise BerthError(f"The pool {bus.pool} has no queue {show_name(name)}.{hint}")
