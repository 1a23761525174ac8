"""The retained list of what each node should be running."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing
from itertools import islice
from typing import Any

from msgspec import Raw

from berth.bridge.metrics import BridgeMetrics
from berth.client.admissions import Entries, Entry, follow_entries, nodes_of
from berth.log.base import Log
from berth.model.node_admissions import NodeAdmissions
from berth.mqtt.connection import Connection
from berth.mqtt.topics import Topics, fits_a_level
from berth.runtime.context import Clock
from berth.runtime.tasks import run_together
from berth.wire.codec import encode

_LISTS_AT_ONCE = 100
# Past this, the names are forgotten, which only costs each node one more list.
_MAX_GREETED_NODES = 200_000


class AdmissionLists:
    """Keeps the lists right for one connection. It trusts none that the broker had before."""

    def __init__(
        self, connection: Connection, log: Log, metrics: BridgeMetrics, clock: Clock
    ) -> None:
        self._connection = connection
        self._log = log
        self._topics = Topics(log.pool)
        self._metrics = metrics
        self._clock = clock
        self._connected_time = self._time = clock()
        self._entries: dict[str, Entry] = {}
        self._by_node: dict[str, dict[str, Entry]] = defaultdict(dict)
        self._greeted: set[str] = set()
        # In the order in which they became stale, so that a busy node starves no other.
        self._stale: dict[str, None] = {}
        self._has_stale = asyncio.Event()

    def greet(self, node: str) -> None:
        """See that a node has a list: without one it cannot tell "nothing" from "not known"."""
        if node not in self._greeted:
            if len(self._greeted) >= _MAX_GREETED_NODES:
                self._greeted.clear()
            self._greeted.add(node)
            self._mark_stale([node])

    async def keep(self, on_loaded: Callable[[], None]) -> None:
        """Publishes nothing before the admissions topic is read to its end: nodes would obey."""
        async with aclosing(follow_entries(self._log)) as stream:
            self._apply(await anext(stream))
            on_loaded()
            await run_together(self._follow(stream), self._publish())

    async def _follow(self, stream: AsyncIterator[Entries]) -> None:
        async for changes in stream:
            self._apply(changes)

    async def _publish(self) -> None:
        """A slow broker gets fewer lists, and never older ones."""
        while True:
            await self._has_stale.wait()
            nodes = list(islice(self._stale, _LISTS_AT_ONCE))
            for node in nodes:
                del self._stale[node]
            if not self._stale:
                self._has_stale.clear()
            self._time = max(self._time + 1, self._clock())
            lists = [(self._topics.of(node, "admissions"), self._list(node)) for node in nodes]
            await self._connection.publish(lists, retain=True)
            self._metrics.count("to_mqtt", "forwarded", len(lists))

    def _apply(self, changes: Entries) -> None:
        for id, entry in changes.items():
            if previous := self._entries.pop(id, None):
                nodes = nodes_of(previous.holding)
                for node in nodes:
                    del self._by_node[node][id]
                    if not self._by_node[node]:
                        del self._by_node[node]
                self._mark_stale(nodes)
            if entry and (nodes := nodes_of(entry.holding)):
                self._entries[id] = entry
                for node in nodes:
                    self._by_node[node][id] = entry
                self._mark_stale(nodes)

    def _mark_stale(self, nodes: Iterable[str]) -> None:
        for node in filter(fits_a_level, nodes):
            self._stale[node] = None
            self._has_stale.set()

    def _list(self, node: str) -> bytes:
        entries = sorted(self._by_node.get(node, {}).values(), key=lambda entry: entry.holding.seq)
        holdings: list[Any] = [Raw(entry.data) for entry in entries]
        return encode(NodeAdmissions(node, self._time, self._connected_time, holdings))
