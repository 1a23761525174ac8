"""Asks a server about its pool."""

from collections.abc import Callable, Iterable
from itertools import islice

from msgspec import Raw, Struct

from berth.client.http import Connection, segment
from berth.client.values import End
from berth.model.details import DetailsPage, DetailsQuery
from berth.model.explanation import Explanation
from berth.model.listings import (
    MAX_HINTS,
    ConfigInForce,
    ConfigQuery,
    DecisionPage,
    HintQuery,
    Hints,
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
from berth.wire.codec import decoder, tolerant_decoder


class _Typed(Struct):
    """A decision has a type, and an explanation has none."""

    type: str | None = None


_decode_type: Callable[[bytes], _Typed] = decoder(_Typed)
_decode_end: Callable[[bytes], End] = tolerant_decoder(End)
_decode_explanation: Callable[[bytes], Explanation] = tolerant_decoder(Explanation)


class RemoteQueries:
    def __init__(self, connection: Connection) -> None:
        self._call = connection.call

    async def outline(self) -> Outline:
        return await self._call("GET", "/outline", Outline)

    async def overview(self) -> Overview:
        return await self._call("GET", "/pool", Overview)

    async def explain(self, id: str) -> Explanation | End:
        data = bytes(await self._call("GET", f"/workloads/{segment(id)}/why", Raw))
        return _decode_end(data) if _decode_type(data).type else _decode_explanation(data)

    async def workloads(self, query: WorkloadQuery) -> WorkloadPage:
        return await self._call("GET", "/workloads", WorkloadPage, query)

    async def details(self, query: DetailsQuery) -> DetailsPage:
        return await self._call("POST", "/details", DetailsPage, body=query)

    async def queues(self, query: QueueQuery) -> QueuePage:
        return await self._call("GET", "/queues", QueuePage, query)

    async def queue(self, name: str) -> QueueStatus:
        return await self._call("GET", f"/queues/{segment(name)}", QueueStatus)

    async def shares(self, query: SharesQuery) -> Shares:
        return await self._call("GET", "/shares", Shares, query)

    async def tree(self, query: TreeQuery) -> TreePage:
        return await self._call("GET", "/queue-tree", TreePage, query)

    async def nodes(self, query: Paging) -> NodePage:
        return await self._call("GET", "/nodes", NodePage, query)

    async def node(self, name: str) -> NodeStatus:
        return await self._call("GET", f"/nodes/{segment(name)}", NodeStatus)

    async def config(self, revision: int | None = None) -> ConfigInForce:
        return await self._call("GET", "/config", ConfigInForce, ConfigQuery(revision=revision))

    async def recent_decisions(self, query: Paging) -> DecisionPage:
        return await self._call("GET", "/recent-decisions", DecisionPage, query)

    async def hints(self, ids: Iterable[str] = (), nodes: Iterable[str] = ()) -> dict[str, str]:
        query = HintQuery(id=tuple(islice(ids, MAX_HINTS)), node=tuple(islice(nodes, MAX_HINTS)))
        found: Hints = await self._call("GET", "/hints", Hints, query)
        return found.hints
