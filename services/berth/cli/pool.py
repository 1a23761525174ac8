"""What the commands that look at a pool have in common."""

import asyncio
from collections.abc import AsyncGenerator, Iterable

from berth.cli.terminal import note
from berth.engine import Engine
from berth.log import Bus
from berth.log.base import Log, Record
from berth.model.errors import BerthError
from berth.store import load_engine
from berth.wire.problems import closest, show_name, show_names

_FIRST_WINDOW = 200
_LARGEST_WINDOW = 50_000


def read_pool(bus: Bus) -> Engine:
    """The pool as the scheduler last saved it."""

    async def read() -> Engine:
        async with bus.open() as log:
            return await load_engine(log)

    return asyncio.run(read())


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


async def read_backwards(log: Log, topic: str, limit: int | None = None) -> AsyncGenerator[Record]:
    """The records of a topic of one partition, newest first, from its last `limit` offsets."""
    partition = (topic, 0)
    oldest, end = (await log.spans(topic)).get(partition, (0, 0))
    if limit is not None:
        oldest = max(oldest, end - limit)
    window = _FIRST_WINDOW
    while end > oldest:
        start = max(oldest, end - window)
        found: list[Record] = []
        async with log.follow([topic], {partition: start}) as reader:
            while not reader.reached({partition: end}):
                records = await reader.poll(end - start, 0.05)
                found += (r for r in records if r.partition == 0 and r.offset < end)
        for record in reversed(found):
            yield record
        end, window = start, min(window * 10, _LARGEST_WINDOW)
