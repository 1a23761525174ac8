"""All of a pool's decisions for a report, from the bus or through a server."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from typing import NamedTuple

from berth.client.decisions.reading import countable_decision
from berth.client.target import Server, Target
from berth.log import Bus
from berth.log.base import Record
from berth.model.config import Config
from berth.model.decisions import AnyDecision
from berth.model.errors import BerthError
from berth.model.topics import DECISIONS
from berth.wire.events import InvalidEvent


class Decisions(NamedTuple):
    pool: str
    # Today's config, if the oldest decisions have expired.
    assumed: Config | None
    # The latest decision's.
    clock_offset: int
    size: int
    # Each with how much of `size` has been read.
    batches: AsyncGenerator[tuple[list[AnyDecision], int]]


def open_decisions(target: Target) -> AbstractAsyncContextManager[Decisions]:
    return _through(target) if isinstance(target, Server) else _from(target)


@asynccontextmanager
async def _from(bus: Bus) -> AsyncIterator[Decisions]:
    from berth.client.decisions.reading import decisions_span, latest_decision
    from berth.recorder.history import config_after_expiry

    async def batches() -> AsyncGenerator[tuple[list[AnyDecision], int]]:
        async with aclosing(log.read(DECISIONS)) as source:
            async for records in source:
                yield _countable(records), records[-1].offset - start

    async with bus.open() as log:
        start, end = await decisions_span(log)
        if start == end:
            raise no_decisions(bus.pool)
        assumed, latest = await config_after_expiry(log), await latest_decision(log)
        offset = latest.clock_offset if latest else 0
        async with aclosing(batches()) as each:
            yield Decisions(bus.pool, assumed, offset, end - start, each)


@asynccontextmanager
async def _through(server: Server) -> AsyncIterator[Decisions]:
    from berth.client.decisions.remote import follow_decision_lines, latest_decision
    from berth.client.http import Connection
    from berth.model.listings import ConfigInForce

    async def batches(seq: int, first: int) -> AsyncGenerator[tuple[list[AnyDecision], int]]:
        async with aclosing(follow_decision_lines(connection, seq, follow=False)) as source:
            async for lines in source:
                if found := _countable(Record(DECISIONS, 0, 0, 0, None, each) for each in lines):
                    yield found, found[-1].seq - first

    async def decision_from(seq: int) -> AnyDecision | None:
        async with aclosing(batches(seq, 0)) as source:
            return next(iter((await anext(source, ([], 0)))[0]), None)

    async with Connection(server) as connection:
        head = await latest_decision(connection)
        if (oldest := await decision_from(0)) is None:
            raise no_decisions(head.pool, "--server")
        latest = await decision_from(head.seq) or oldest
        assumed: Config | None = None
        if oldest.seq > 1:
            assumed = (await connection.call("GET", "/config", ConfigInForce)).config
        async with aclosing(batches(0, oldest.seq)) as each:
            yield Decisions(head.pool, assumed, latest.clock_offset, latest.seq - oldest.seq, each)


def _countable(records: Iterable[Record]) -> list[AnyDecision]:
    """If what is left out was a decision, the gap in `seq` counts it as missed."""
    decisions = []
    for record in records:
        with suppress(InvalidEvent):
            decisions.append(countable_decision(record))
    return decisions


def no_decisions(pool: str, options: str = "--bus and --pool") -> BerthError:
    return BerthError(
        f"the pool {pool} has no decisions to report on. "
        f"Check {options}, or start a scheduler and submit some work."
    )
