"""The retained list of what each node should be running."""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import aclosing

from berth.bridge.publisher import Publisher
from berth.bridge.retained import Retained
from berth.client.execution.admissions import Entries, Entry, follow_entries, nodes_of
from berth.log.base import Log
from berth.mqtt.lists import ListWriter
from berth.mqtt.topics import Topics, fits_a_level
from berth.runtime.context import Clock
from berth.runtime.tasks import run_together

# Past this, the names are forgotten, which only costs each node one more list.
_MAX_REMEMBERED_NODES = 200_000


class AdmissionLists:
    """Keeps the lists right for one connection. It trusts none that the broker had before."""

    def __init__(self, publisher: Publisher, log: Log, clock: Clock, retained: Retained) -> None:
        self._publisher = publisher
        self._log = log
        self._writer = ListWriter(Topics(log.pool), publisher.room)
        self._clock = clock
        self._connected_time = clock()
        # Nodes ignore a list that is older than the last, even if this clock has been set back.
        self._time = retained.time + 1
        self._listed_at_that_time: set[str] = set()
        self._entries: dict[str, Entry] = {}
        self._by_node: dict[str, dict[str, Entry]] = defaultdict(dict)
        self._listed: set[str] = set()
        # The nodes that are owed a list take turns, one message each, so that none starves another.
        # Each has the rest of the list that is on its way, or None before that is begun.
        self._turns: OrderedDict[str, Iterator[tuple[str, bytes]] | None] = OrderedDict()
        self._changed_meanwhile: set[str] = set()
        self._has_turns = asyncio.Event()
        # Their work may have ended while no bridge was there to empty their lists.
        for node, parts in retained.lists.items():
            self._writer.inherit(node, parts)
            self.ensure_list(node)

    def ensure_list(self, node: str) -> None:
        """See that a node has a list: without one it cannot tell "nothing" from "not known"."""
        if node not in self._listed:
            if len(self._listed) >= _MAX_REMEMBERED_NODES:
                self._listed.clear()
            self._listed.add(node)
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
            await self._has_turns.wait()
            self._has_turns.clear()
            await self._publisher.send(self._take_turns(), retain=True)

    def _take_turns(self) -> Iterator[tuple[str, bytes]]:
        while self._turns:
            node, rest = self._turns.popitem(last=False)
            rest = rest or self._begin_list(node)
            if message := next(rest, None):
                self._turns[node] = rest
                yield message
            elif node in self._changed_meanwhile:
                self._changed_meanwhile.remove(node)
                self._turns[node] = None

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
            if self._turns.setdefault(node, None) is not None:
                self._changed_meanwhile.add(node)
            self._has_turns.set()

    def _begin_list(self, node: str) -> Iterator[tuple[str, bytes]]:
        time = max(self._time + (node in self._listed_at_that_time), self._clock())
        if time > self._time:
            self._time, self._listed_at_that_time = time, set()
        self._listed_at_that_time.add(node)
        entries = self._by_node.get(node, {}).values()
        decisions = sorted((entry.holding.seq, entry.data) for entry in entries)
        return self._writer.messages(node, self._time, self._connected_time, decisions)
