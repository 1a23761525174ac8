"""Following a pool's decisions, on its bus or through a server."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from berth.client.decisions.reading import DecisionFilter, follow_decision_records
from berth.client.target import Server, Target
from berth.log import Bus
from berth.model.decisions import AnyDecision

# Each with its JSON.
Batches = AsyncGenerator[list[tuple[AnyDecision, bytes]]]


def watch_decisions(
    target: Target, from_seq: int | None, wanted: DecisionFilter, *, follow: bool
) -> Batches:
    """As `follow_decisions`, for those that are wanted. A batch may be empty."""
    if isinstance(target, Server):
        return _through_server(target, from_seq, wanted, follow)
    return _on_the_bus(target, from_seq, wanted, follow)


async def pool_name(target: Target) -> str:
    if not isinstance(target, Server):
        return target.pool
    from berth.client.decisions.remote import latest_decision
    from berth.client.http import Connection

    async with Connection(target) as connection:
        return (await latest_decision(connection)).pool


async def _on_the_bus(
    bus: Bus, from_seq: int | None, wanted: DecisionFilter, follow: bool
) -> Batches:
    async with (
        bus.open() as log,
        aclosing(follow_decision_records(log, from_seq, follow=follow)) as source,
    ):
        async for batch in source:
            yield [(it, record.value or b"") for it, record in batch if wanted(it)]


async def _through_server(
    server: Server, from_seq: int | None, wanted: DecisionFilter, follow: bool
) -> Batches:
    # Imported here, as only a server needs an HTTP client.
    from berth.client.decisions.remote import follow_wanted
    from berth.client.http import Connection

    async with (
        Connection(server) as connection,
        aclosing(follow_wanted(connection, from_seq, wanted, follow=follow)) as source,
    ):
        async for batch in source:
            yield batch
