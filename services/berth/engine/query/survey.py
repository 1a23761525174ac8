"""Answers about a pool of any size at a bounded cost, for an engine that follows another.

Its index and its statuses are each built when they are first needed. Where a method takes `units`,
it does about that much work, and None asks for the exact answer at any cost.
"""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from berth.engine.fleet.node import Node
from berth.engine.lifecycle.state import State
from berth.engine.query import explain, similar, status
from berth.engine.query.across import QUERIES, Kind, across_queues
from berth.engine.query.branches import Tree, by_resource
from berth.engine.query.census import Census
from berth.engine.query.index import Index
from berth.engine.query.listing import Listing, LiveCursor, LivePage
from berth.engine.query.node_status import cordon_reason, node_state, node_status
from berth.engine.support.budget import NO_LIMIT
from berth.model.config import Config
from berth.model.decisions import TaskCounts
from berth.model.explanation import Explanation
from berth.model.listings import (
    NodePage,
    Overview,
    Paging,
    QueuePage,
    QueueQuery,
    WorkloadPage,
    WorkloadQuery,
)
from berth.model.state import Facts
from berth.model.status import INELIGIBLE_REASONS, NodeStatus, QueueStatus, WaitReason

_FIRST_COUNT_UNITS = 200_000


class Survey:
    def __init__(self, state: State) -> None:
        self._state = state
        self._has_config = state.config is not None
        self._kept_index: Index | None = None
        self._kept_census: Census | None = None
        self._tree: tuple[int, Tree] | None = None

    def note(self, facts: Facts) -> None:
        changed, self._state.changed_queues = self._state.changed_queues, {}
        if facts.config is not None:
            self._kept_census = self._tree = None
            if not self._has_config:
                self._has_config, self._kept_index = True, None
        if self._kept_index:
            self._kept_index.note(each.id for each in facts.endings)
            self._kept_index.note(each.id for each in facts.progress)
            self._kept_index.note(facts.sleepers)
        if self._kept_census and (changed or facts.nodes):
            self._kept_census.note(changed)

    def prepare(self) -> None:
        """Do now what the first questions would have to wait for."""
        self.settle(NO_LIMIT)
        self.recount(_FIRST_COUNT_UNITS)
        for _ in self.refresh_queues(NO_LIMIT):
            pass

    def settle(self, units: int) -> bool:
        """Work on the index. Once this returns True, a question about workloads finds it ready."""
        self._kept_index = self._kept_index or Index(self._state)
        return self._kept_index.settle(units)

    def refresh_queues(self, units: int) -> Iterator[None]:
        """Go through it before a question about queues. The engine may follow at each pause."""
        return self._census.refresh(units)

    def recount(self, units: int) -> bool:
        """Work on the queues' reasons. Returns whether there may be more to do."""
        return self._census.recount(units)

    def explain(self, workload_id: str, now: int) -> Explanation | None:
        return explain.explain(self._state, workload_id, now, self._index())

    def workloads(
        self, query: WorkloadQuery, start: LiveCursor | None, units: int | None
    ) -> LivePage:
        return Listing(self._state, self._index(), query, units).page(start)

    def across_queues(
        self, kind: Kind, queues: tuple[str, ...], paging: Paging, units: int | None
    ) -> WorkloadPage:
        query = replace(QUERIES[kind], queue=queues)
        return across_queues(self._state, self._index(), query, paging, units)

    def task_counts(self, array_id: str) -> TaskCounts:
        return self._state.workloads.arrays[array_id].counts()

    def longer_ids(self, part: str, most: int) -> tuple[list[str], int]:
        return similar.longer_ids(self._state, part, most)

    def latest_ids(self, most: int) -> list[str]:
        return similar.latest_ids(self._state, most)

    def queues(self, query: QueueQuery, units: int | None) -> QueuePage:
        text = query.search.lower()
        names = sorted(
            name
            for name, queue in self._state.tree.queues.items()
            if not queue.is_gone()
            and query.cohort in (None, queue.spec.cohort)
            and text in name.lower()
        )
        shown = names[query.offset : query.offset + query.limit]
        return QueuePage(items=self.statuses(shown, units), total=len(names))

    def statuses(self, names: list[str], units: int | None) -> list[QueueStatus]:
        state = self._state
        if units is None:
            return [status.queue(state, state.tree.queues[name]) for name in names]
        self._census.recount(units, names)
        return [replace(self._census.status(n), time=state.on_clock(state.now)) for n in names]

    def tree(self, units: int | None) -> Tree:
        state = self._state
        names = [name for name, queue in state.tree.queues.items() if not queue.is_gone()]
        if units is None:
            return Tree(state.config or Config(), self.statuses(names, None))
        self._census.recount(units)
        if self._tree is None or self._tree[0] != self._census.version:
            tree = Tree(state.config or Config(), [self._census.status(name) for name in names])
            self._tree = self._census.version, tree
        return self._tree[1]

    def overview(
        self, units: int | None, *, pool: str, now: int, read_time: int, warnings: list[str]
    ) -> Overview:
        state, tree, reasons = self._state, self.tree(units), Counter[WaitReason]()
        for queue in tree.statuses:
            for reason, count in queue.blocked.items():
                reasons[reason] += count
        times = [q.oldest_pending_time for q in tree.statuses if q.oldest_pending_time is not None]
        # Before the first config, work is in no queue.
        unqueued = len(state.early_submissions())
        return Overview(
            pool=pool,
            now=now,
            read_time=read_time,
            warnings=warnings,
            status=replace(status.pool(state), cohort_shares={}),
            placement=state.settings.placement,
            ignored_resources=tuple(state.settings.ignored_resources),
            device_resources=tuple(state.settings.device_resources),
            queues=tree.total.queues,
            pending=tree.total.pending + unqueued,
            ineligible=tree.total.ineligible,
            admitted=tree.total.admitted,
            evicting=sum(queue.evicting for queue in tree.statuses),
            oldest_pending_time=min(times, default=None),
            blocked={k: n for k, n in reasons.most_common() if k not in INELIGIBLE_REASONS},
            held_back={k: n for k, n in reasons.most_common() if k in INELIGIBLE_REASONS},
            nominal=by_resource(tree.total.nominal),
            usage=by_resource(tree.total.usage),
        )

    def node_names(self) -> list[str]:
        return [node.name for node in self._state.fleet.known()]

    def are_nodes_silent(self) -> bool:
        return bool(self._state.fleet.silent)

    def node(self, name: str) -> NodeStatus | None:
        node = self._state.fleet.nodes.get(name)
        return node_status(self._state, node) if node and node.is_known() else None

    def nodes(self, query: Paging) -> NodePage:
        text = query.search.lower()
        found = [node for node in self._state.fleet.known() if not text or text in _words(node)]
        found.sort(key=lambda node: (not node.closed(), node.maintenance is None, node.name))
        shown = found[query.offset : query.offset + query.limit]
        return NodePage(items=[node_status(self._state, node) for node in shown], total=len(found))

    def _index(self) -> Index:
        self.settle(NO_LIMIT)
        assert self._kept_index
        return self._kept_index

    @property
    def _census(self) -> Census:
        self._kept_census = self._kept_census or Census(self._state)
        return self._kept_census


def _words(node: Node) -> str:
    labels = [f"{key}={value}" for key, value in node.labels.items()]
    reason = cordon_reason(node) or ""
    return "\n".join([node.name, node_state(node), reason, *labels]).lower()
