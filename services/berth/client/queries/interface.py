"""What can be asked about a pool, whether on its bus or through a server."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Protocol

from msgspec.structs import replace

from berth.client.target import Server, Target
from berth.client.values import End
from berth.model.details import DetailsPage, DetailsQuery
from berth.model.explanation import Explanation
from berth.model.listings import (
    MAX_ROWS,
    ConfigInForce,
    DecisionPage,
    NodePage,
    Outline,
    Overview,
    Paging,
    QueuePage,
    QueueQuery,
    SharesQuery,
    TreePage,
    TreeQuery,
    WorkloadPage,
    WorkloadQuery,
)
from berth.model.shares import Shares
from berth.model.status import NodeStatus, QueueStatus


class Queries(Protocol):
    """What the pool does not have raises `NotFound`, which says what may have been meant."""

    async def outline(self) -> Outline:
        """It costs next to nothing, unlike the overview on the bus."""

    async def overview(self) -> Overview: ...

    async def explain(self, id: str) -> Explanation | End:
        """Of work that was rejected, or that the scheduler has forgotten, its last decision."""

    async def workloads(self, query: WorkloadQuery) -> WorkloadPage:
        """A queue may go by an alias. Of live work alone, its queues and node must exist."""

    async def details(self, query: DetailsQuery) -> DetailsPage:
        """For at least the first of the ids."""

    async def queues(self, query: QueueQuery) -> QueuePage:
        """By name."""

    async def queue(self, name: str) -> QueueStatus:
        """By its name or an alias."""

    async def shares(self, query: SharesQuery) -> Shares:
        """Recent use and budgets, by queue and by user."""

    async def tree(self, query: TreeQuery) -> TreePage:
        """Cohorts and queues, depth first."""

    async def nodes(self, query: Paging) -> NodePage:
        """Those that need attention come first."""

    async def node(self, name: str) -> NodeStatus: ...

    async def config(self, revision: int | None = None) -> ConfigInForce: ...

    async def recent_decisions(self, query: Paging) -> DecisionPage: ...

    async def hints(self, ids: Iterable[str] = (), nodes: Iterable[str] = ()) -> dict[str, str]:
        """For those of the first `MAX_HINTS` that may be typos: "Did you mean train-17?"."""


@asynccontextmanager
async def open_queries(target: Target) -> AsyncIterator[Queries]:
    """On the bus it reads the whole state once, and answers as of then."""
    # Imported here, so that a command through a server does not load the engine.
    if isinstance(target, Server):
        from berth.client.http import Connection
        from berth.client.queries.remote import RemoteQueries

        async with Connection(target) as connection:
            yield RemoteQueries(connection)
    else:
        from berth.client.queries.bus import open_bus_queries

        async with open_bus_queries(target) as queries:
            yield queries


async def workload_pages(queries: Queries, query: WorkloadQuery) -> AsyncGenerator[WorkloadPage]:
    """Every page, each of up to `query.limit` rows. Some may have none."""
    while True:
        yield (page := await queries.workloads(query))
        if page.next is None:
            return
        query = replace(query, cursor=page.next)


async def all_queues(queries: Queries, cohort: str | None = None) -> list[QueueStatus]:
    found: list[QueueStatus] = []
    while True:
        page = await queries.queues(QueueQuery(cohort=cohort, offset=len(found), limit=MAX_ROWS))
        found += page.items
        if len(found) >= page.total:
            return found


async def all_nodes(queries: Queries) -> dict[str, NodeStatus]:
    found: list[NodeStatus] = []
    while True:
        page = await queries.nodes(Paging(offset=len(found), limit=MAX_ROWS))
        found += page.items
        if len(found) >= page.total:
            return {status.node: status for status in found}
