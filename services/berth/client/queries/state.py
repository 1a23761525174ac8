"""Answers questions from a copy of the pool's state, and from its history."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING

from msgspec.structs import replace

from berth.client.queries.cursors import Cursor, read_cursor
from berth.client.queries.details import read_details
from berth.client.queries.hints import did_you_mean, no_config
from berth.client.queries.recent_decisions import RecentDecisions, earlier_config
from berth.client.values import End
from berth.engine import Engine
from berth.engine.query.survey import Survey
from berth.log.base import Log
from berth.model import topics
from berth.model.details import DetailsPage, DetailsQuery
from berth.model.errors import NotFound
from berth.model.explanation import Explanation
from berth.model.listings import (
    END_STATES,
    MAX_HINTS,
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
from berth.runtime.clock import wall_clock
from berth.wire.problems import show_name, show_names

if TYPE_CHECKING:
    from berth.client.history.index import History

_IDS_NAMED = 3
_USERS_IN_AN_ANSWER = 5000


class StateQueries(ABC):
    """`Queries`, but for where the state and the history come from, and what an answer may cost."""

    # In the engine's units, for a page of workloads and for the reasons in queues. None is any.
    _listing_units: int | None = None
    _reason_units: int | None = None
    # Comparing spellings is slow: so many characters of names are compared with a typo.
    _compared_characters = 100_000
    # Of the bus, if the one who asks may know it.
    _address: str | None = None

    def __init__(self, log: Log) -> None:
        self._log = log
        self._recent = RecentDecisions(log)
        self._looking_back = asyncio.Lock()

    @property
    @abstractmethod
    def _engine(self) -> Engine:
        """It may be another after any `await`."""

    @abstractmethod
    def _read_time(self) -> int: ...

    @abstractmethod
    def _warnings(self) -> list[str]: ...

    @abstractmethod
    async def explain_known(self, id: str) -> Explanation | None:
        """Of work that the scheduler holds or remembers."""

    @abstractmethod
    async def _last_decision(self, id: str) -> End | None: ...

    @abstractmethod
    async def _current_history(self) -> "History": ...

    async def _ready_for_workloads(self) -> Survey:
        return self._survey

    async def _ready_for_queues(self) -> Survey:
        return self._survey

    @property
    def _survey(self) -> Survey:
        return self._engine.view.survey()

    async def outline(self) -> Outline:
        engine = self._engine
        return Outline(
            pool=self._log.pool,
            revision=engine.revision,
            paused=engine.config is not None and engine.config.settings.paused,
            nodes_silent=self._survey.are_nodes_silent(),
            absent_cordons=engine.view.absent_cordons(),
            warnings=self._warnings(),
        )

    async def overview(self) -> Overview:
        return (await self._ready_for_queues()).overview(
            self._reason_units,
            pool=self._log.pool,
            now=wall_clock(),
            read_time=self._read_time(),
            warnings=self._warnings(),
        )

    async def explain(self, id: str) -> Explanation | End:
        if found := await self.explain_known(id) or await self._last_decision(id):
            return found
        raise NotFound(self._unknown_workload(id))

    async def workloads(self, query: WorkloadQuery) -> WorkloadPage:
        ended = tuple([state for state in query.state if state in END_STATES])
        cursor = None if query.cursor is None else read_cursor(query.cursor)
        # Finished work may have been in a queue or on a node that is gone.
        queues = [self._resolve_queue(name, must_exist=not ended) for name in set(query.queue)]
        if query.node is not None and not ended:
            await self.node(query.node)
        query = replace(query, queue=tuple(queues))

        page = WorkloadPage(items=[], total=None if cursor else 0)
        if (not query.state or len(ended) < len(query.state)) and (cursor is None or cursor.live):
            survey = await self._ready_for_workloads()
            live = survey.workloads(query, cursor.live if cursor else None, self._listing_units)
            page.items, page.total = live.items, live.total
            page.next = str(Cursor(live.next)) if live.next else None
        if not ended or (page.next and page.total is None):
            return page

        # With no room left it is still asked, for its total and for whether it has any.
        room = 0 if page.next else query.limit - len(page.items)
        more = (await self._current_history()).finished(
            replace(query, state=ended, limit=room or 1, cursor=cursor.finished if cursor else None)
        )
        page.total = None if page.total is None or more.total is None else page.total + more.total
        if room:
            page.items += more.items
            page.next = str(Cursor(finished=more.next)) if more.next else None
        elif not page.next and (more.items or more.next):
            page.next = str(Cursor())
        return page

    async def details(self, query: DetailsQuery) -> DetailsPage:
        return await read_details(query, lambda: self._engine, self._current_history)

    async def queues(self, query: QueueQuery) -> QueuePage:
        return (await self._ready_for_queues()).queues(query, self._reason_units)

    async def queue(self, name: str) -> QueueStatus:
        survey = await self._ready_for_queues()
        return survey.statuses([self._resolve_queue(name)], self._reason_units)[0]

    async def shares(self, query: SharesQuery) -> Shares:
        await self._ready_for_workloads()
        view, queue = self._engine.view, query.queue and self._resolve_queue(query.queue)
        room = _USERS_IN_AN_ANSWER // (1 if queue else len(view.queue_names()) or 1)
        found = view.shares(wall_clock(), queue, query.user, min(query.users, room or 1))
        found.queues.sort(key=lambda each: each.queue)
        return found

    async def tree(self, query: TreeQuery) -> TreePage:
        return (await self._ready_for_queues()).tree(self._reason_units).page(query)

    async def nodes(self, query: Paging) -> NodePage:
        return self._survey.nodes(query)

    async def node(self, name: str) -> NodeStatus:
        if found := self._survey.node(name):
            return found
        hint = self._spelt_like(name, self._survey.node_names())
        raise NotFound(f"The pool {self._log.pool} has no node {name}. {hint}".rstrip())

    async def config(self, revision: int | None = None) -> ConfigInForce:
        latest, config = self._engine.revision, self._engine.config
        if revision is None or revision == latest or config is None:
            return ConfigInForce(revision=latest, config=config)
        async with self._looking_back:
            config = await earlier_config(self._log, revision, latest)
        return ConfigInForce(revision=revision, config=config)

    async def recent_decisions(self, query: Paging) -> DecisionPage:
        found = await self._recent.read()
        return DecisionPage(items=found[query.offset :][: query.limit], total=len(found))

    async def hints(self, ids: Iterable[str] = (), nodes: Iterable[str] = ()) -> dict[str, str]:
        found = {}
        for id in islice(ids, MAX_HINTS):
            found[id] = self._workload_hint(id)
            await asyncio.sleep(0)
        for node in islice(nodes, MAX_HINTS):
            found[node] = self._spelt_like(node, self._survey.node_names())
            await asyncio.sleep(0)
        return {name: hint for name, hint in found.items() if hint}

    def _resolve_queue(self, name: str, *, must_exist: bool = True) -> str:
        """The queue of this name, or else the one that a submission to it would go to."""
        config, view = self._engine.config, self._engine.view
        if (config and name in config.queues) or name in (names := view.queue_names()):
            return name
        if found := view.resolve_queue("default", name):
            return found[0]
        if not must_exist:
            return name
        if config is None:
            raise NotFound(no_config(self._log.pool, self._address))
        hint = self._spelt_like(name, names) or f"It has: {show_names(names, 10) or 'none'}."
        raise NotFound(f"The pool {self._log.pool} has no queue {show_name(name)}. {hint}")

    def _unknown_workload(self, id: str) -> str:
        pool = self._log.pool
        message = f"The pool {pool} knows no workload {id}."
        if id in self._engine.view.queue_names():
            return f"{message} It is a queue: `berth workloads --queue {id}` lists its work."
        if hint := self._workload_hint(id):
            return f"{message} {hint}"
        if self._engine.config is None:
            return f"{message} {no_config(pool, self._address)}"
        return (
            f"{message} It may have finished long ago, or the scheduler may not have read it yet. "
            f"`berth workloads` lists the live ones, and {pool}.{topics.INVALID} has invalid ones."
        )

    def _workload_hint(self, id: str) -> str:
        # The tasks of an array, and a tenant's work, have longer ids than people type.
        longer, count = self._survey.longer_ids(id, _IDS_NAMED)
        if not longer and "/" in id:  # As kubectl names a Job, whose id has dots instead.
            longer, count = self._survey.longer_ids(f".{id.replace('/', '.')}.", _IDS_NAMED)
        if longer:
            more = f" and {count - len(longer):,} more" if count > len(longer) else ""
            return f"Did you mean {', '.join(longer)}{more}?"
        return self._spelt_like(id, self._survey.latest_ids(self._most_compared(id)))

    def _spelt_like(self, name: str, known: list[str]) -> str:
        if len(known) > (most := self._most_compared(name)):
            # A typo is in one half of a name, so the right one shares the other half with it.
            start, end = name[: len(name) // 2], name[len(name) // 2 :]
            known = sorted(known, key=lambda n: -n.startswith(start) - n.endswith(end))[:most]
        return did_you_mean(name, known)

    def _most_compared(self, name: str) -> int:
        return self._compared_characters // max(20, len(name))
