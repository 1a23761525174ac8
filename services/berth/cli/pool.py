"""What the commands that look at a pool have in common."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from berth.cli.terminal import note
from berth.engine import Engine
from berth.log import Bus
from berth.log.base import Log, LogError, Positions
from berth.model import topics
from berth.model.errors import BerthError
from berth.model.timetext import format_duration
from berth.runtime.clock import wall_clock
from berth.store.follower import read_state
from berth.wire.problems import closest, show_name, show_names

T = TypeVar("T")

_RECORDS_SAMPLED = 200
_INPUTS = (topics.CONFIG, topics.WORKLOADS, topics.REPORTS, topics.NODES)
_OVERDUE_MILLIS = 5000


def on_pool(bus: Bus, read: Callable[[Log], Awaitable[T]]) -> T:
    """Open the log for the length of one call, from code that is not asynchronous."""

    async def run() -> T:
        async with bus.open() as log:
            return await read(log)

    return asyncio.run(run())


def read_pool(bus: Bus) -> Engine:
    """The pool as the scheduler last saved it."""
    return on_pool(bus, load_pool)


async def load_pool(log: Log) -> Engine:
    """Like `load_engine`, but it warns when no scheduler keeps the saved state up to date."""
    saved = await read_state(log)
    asked = wall_clock()
    with suppress(LogError):  # A viewer need not have the right to read the inputs.
        oldest = await _oldest_unread(log, saved.head.positions())
        if oldest is not None and asked - oldest > _OVERDUE_MILLIS:
            note(
                f"Warning: the pool {log.pool} has input that no scheduler has read for "
                f"{format_duration(asked - oldest)}. Is `berth scheduler` or `berth up` running?"
            )
    return saved.engine


async def _oldest_unread(log: Log, positions: Positions) -> int | None:
    start = {partition: at for partition, at in positions.items() if partition[0] in _INPUTS}
    async with log.follow(_INPUTS, start) as reader:
        ends = await reader.ends()
        while not reader.reached(ends):
            if records := await reader.poll(_RECORDS_SAMPLED, 0.05):
                return min(record.timestamp for record in records)
    return None


def no_config(bus: Bus) -> str:
    return (
        f"The pool {bus.pool} at {bus.address} has no config in force. Give it one with "
        "`berth apply FILE` and run `berth scheduler` or `berth up`, or check --bus and --pool."
    )


def note_nothing(bus: Bus, engine: Engine, nothing: str) -> None:
    """Say why a listing is empty."""
    note(nothing if engine.config else f"{nothing} {no_config(bus)}")


def suggest(name: str, known: Iterable[str]) -> str:
    meant = closest(name, known)
    return f" Did you mean {show_name(meant)}?" if meant else ""


def resolve_queue(bus: Bus, engine: Engine, name: str) -> str:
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


def check_nodes(bus: Bus, engine: Engine, names: Iterable[str]) -> None:
    known = {status.node for status in engine.view.nodes()}
    for name in names:
        if name not in known:
            raise BerthError(f"The pool {bus.pool} has no node {name}.{suggest(name, known)}")
