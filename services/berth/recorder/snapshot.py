"""The pool as of one commit, cut into the bounded answers that the live page asks for."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple, TypeVar

import msgspec

from berth.engine import Engine
from berth.model.config import Config
from berth.model.explanation import Explanation
from berth.model.quantity import Amount, ByFlavor
from berth.model.status import (
    INELIGIBLE_REASONS,
    NodeStatus,
    QueueStatus,
    View,
    WaitReason,
    WorkloadStatus,
)
from berth.model.text import natural_order

T = TypeVar("T")

# A tree with more rows than this starts with its cohorts folded.
_UNFOLDED_ROWS = 24
_NAMES_IN_A_ROW = 8
# Of one array, in each list.
_LISTED_TASKS = 200

LISTS = ("waiting", "ineligible", "admitted")


class Query(NamedTuple):
    """Which rows to give: those that contain `search`, and of them one page."""

    search: str
    offset: int
    limit: int

    def page(
        self, rows: Sequence[T], trim: Callable[[T], object] = lambda row: row
    ) -> dict[str, object]:
        items = [trim(row) for row in rows[self.offset : self.offset + self.limit]]
        return {"total": len(rows), "offset": self.offset, "items": items}


class Branch(View, kw_only=True):
    """A queue, or a cohort with all that is below it. Amounts are by resource."""

    kind: Literal["cohort", "queue"]
    name: str
    parent: str | None
    depth: int
    active: bool
    pending: int
    admitted: int
    nominal: dict[str, Amount]
    usage: dict[str, Amount]
    # Usage above quota, flavor by flavor.
    borrowed: dict[str, Amount]
    queues: int | None = None
    open: bool | None = None
    # Of the pending.
    ineligible: int = 0


class _Sums:
    def __init__(self) -> None:
        self.pending = self.ineligible = self.admitted = self.queues = 0
        # By (flavor, resource).
        self.nominal: Counter[tuple[str, str]] = Counter()
        self.usage: Counter[tuple[str, str]] = Counter()

    def add(self, other: "_Sums") -> None:
        self.pending += other.pending
        self.ineligible += other.ineligible
        self.admitted += other.admitted
        self.queues += other.queues
        self.nominal.update(other.nominal)
        self.usage.update(other.usage)


class _List:
    """Workloads in one state. The first task of an array stands for it among the `rows`."""

    def __init__(self) -> None:
        self.rows: list[WorkloadStatus] = []
        self.tasks: dict[str, list[WorkloadStatus]] = {}

    def add(self, workload: WorkloadStatus) -> None:
        if workload.array is None:
            self.rows.append(workload)
        elif (tasks := self.tasks.get(workload.array)) is None:
            self.rows.append(workload)
            self.tasks[workload.array] = [workload]
        elif len(tasks) < _LISTED_TASKS:
            tasks.append(workload)


class PoolSnapshot:
    def __init__(self, engine: Engine) -> None:
        self._view = view = engine.view
        self._config = engine.config or Config()
        self._status = view.pool()
        self._nodes = view.nodes()
        self._queues = [queue for queue in map(view.queue, view.queue_names()) if queue]
        self._total = _Sums()
        self._branches = self._grow_tree()
        self._lists = _lists(view.workloads(_LISTED_TASKS))

    @cached_property
    def overview(self) -> dict[str, object]:
        total, reasons = self._total, Counter[WaitReason]()
        for queue in self._queues:
            reasons.update(queue.blocked)
        oldest = [q.oldest_pending_time for q in self._queues if q.oldest_pending_time is not None]
        # Before the first config, work is in no queue.
        homeless = sum(row.reason is WaitReason.NO_CONFIG for row in self._lists["waiting"].rows)
        return {
            "status": msgspec.structs.replace(self._status, cohort_shares={}),
            "placement": self._config.settings.placement,
            "queues": total.queues,
            "pending": total.pending + homeless,
            "ineligible": total.ineligible,
            "admitted": total.admitted,
            "evicting": sum(queue.evicting for queue in self._queues),
            "oldestPendingTime": min(oldest, default=None),
            "blocked": {k: n for k, n in reasons.most_common() if k not in INELIGIBLE_REASONS},
            "heldBack": {k: n for k, n in reasons.most_common() if k in INELIGIBLE_REASONS},
            "nominal": _by_resource(total.nominal),
            "usage": _by_resource(total.usage),
        }

    def tree(self, query: Query, toggled: Collection[str]) -> dict[str, object]:
        """Cohorts and queues, depth first. `toggled` cohorts are folded or unfolded by hand."""
        if query.search:
            return query.page([row for row in self._branches if query.search in row.name.lower()])
        unfolded = len(self._branches) <= _UNFOLDED_ROWS
        rows, hidden_below = [], None
        for row in self._branches:
            if hidden_below is None or row.depth <= hidden_below:
                hidden_below = None
                if row.kind == "cohort":
                    row = msgspec.structs.replace(row, open=unfolded != (row.name in toggled))
                    hidden_below = None if row.open else row.depth
                rows.append(row)
        return query.page(rows)

    def workloads(
        self, query: Query, state: str, *, queue: str | None, array: str | None
    ) -> dict[str, object]:
        """One of the `LISTS`, with its arrays folded. Or else the first tasks of `array` in it."""
        listed, is_folded = self._lists[state], array is None
        rows = listed.rows if array is None else listed.tasks.get(array, [])
        if queue is not None:
            rows = [row for row in rows if row.queue == queue]
        if query.search:
            rows = [row for row in rows if _mentions(row, query.search, is_folded)]
        return query.page(rows, self._folded if is_folded else _without_most_nodes)

    def nodes(self, query: Query) -> dict[str, object]:
        rows = [node for node in self._nodes if _describes(node, query.search)]
        # Those that need attention come first.
        rows.sort(key=lambda node: (node.state == "ready", node.start_time is None))
        return query.page(rows, _without_most_workloads)

    def explain(self, id_: str, now: int) -> Explanation | None:
        return self._view.explain(id_, max(now, self._status.time))

    def _folded(self, workload: WorkloadStatus) -> object:
        row = _without_most_nodes(workload)
        if row.array is None or (whole := self.explain(row.array, 0)) is None:
            return row
        return fields_of(row, left_out=("index", "nodes")) | {
            "id": row.array,
            "counts": whole.counts,
        }

    def _grow_tree(self) -> list[Branch]:
        cohorts = self._config.cohorts
        queues: dict[str | None, list[QueueStatus]] = defaultdict(list)
        for queue in self._queues:
            queues[queue.cohort].append(queue)
        names = {*cohorts, *queues, *(cohort.parent for cohort in cohorts.values())}
        children: dict[str | None, list[str]] = defaultdict(list)
        for name in sorted(filter(None, names), key=natural_order):
            children[cohorts[name].parent if name in cohorts else None].append(name)

        # Depth first with a stack, since nothing limits a tree's depth.
        order: list[tuple[str, str | None, int]] = []
        stack: list[tuple[str, str | None, int]] = [(n, None, 0) for n in reversed(children[None])]
        while stack:
            order.append(stack.pop())
            name, _, depth = order[-1]
            stack += [(child, name, depth + 1) for child in reversed(children[name])]

        sums: dict[str | None, _Sums] = defaultdict(_Sums, {None: self._total})
        own = {queue.queue: _queue_sums(queue) for queue in self._queues}
        for queue in self._queues:
            sums[queue.cohort].add(own[queue.queue])
        for name, parent, _ in reversed(order):
            for quota in cohorts[name].quotas if name in cohorts else ():
                sums[name].nominal.update(_by_pair({quota.flavor: quota.nominal}))
            sums[parent].add(sums[name])

        def queues_of(cohort: str | None, depth: int) -> Iterator[Branch]:
            for queue in sorted(queues[cohort], key=lambda queue: natural_order(queue.queue)):
                yield _branch("queue", queue.queue, cohort, depth, own[queue.queue], queue.active)

        rows = []
        for name, parent, depth in order:
            rows.append(_branch("cohort", name, parent, depth, sums[name], active=True))
            rows += queues_of(name, depth + 1)
        return [*rows, *queues_of(None, 0)]


def fields_of(struct: msgspec.Struct, left_out: Collection[str] = ()) -> dict[str, object]:
    """By their names in JSON."""
    names = zip(struct.__struct_fields__, struct.__struct_encode_fields__, strict=True)
    return {key: getattr(struct, name) for name, key in names if name not in left_out}


def _lists(workloads: Iterable[WorkloadStatus]) -> dict[str, _List]:
    waiting, ineligible, admitted = lists = _List(), _List(), _List()
    for each in workloads:
        if each.state != "waiting":
            admitted.add(each)
        else:
            (ineligible if each.reason in INELIGIBLE_REASONS else waiting).add(each)
    # The heads of all lines come first, then the seconds, and so on.
    waiting.rows.sort(key=lambda each: (each.position or 0, -each.priority, each.submitted_time))
    ineligible.rows.sort(key=lambda each: each.submitted_time)
    admitted.rows.sort(key=lambda each: -each.since)
    return dict(zip(LISTS, lists, strict=True))


def _queue_sums(queue: QueueStatus) -> _Sums:
    sums = _Sums()
    sums.pending, sums.admitted, sums.queues = queue.pending, queue.admitted, 1
    sums.ineligible = queue.ineligible
    sums.nominal.update(_by_pair(queue.nominal))
    sums.usage.update(_by_pair(queue.usage))
    return sums


def _branch(
    kind: Literal["cohort", "queue"],
    name: str,
    parent: str | None,
    depth: int,
    sums: _Sums,
    active: bool,
) -> Branch:
    return Branch(
        kind=kind,
        name=name,
        parent=parent,
        depth=depth,
        active=active,
        pending=sums.pending,
        admitted=sums.admitted,
        nominal=_by_resource(sums.nominal),
        usage=_by_resource(sums.usage),
        # A queue with no quota shares the fleet, and borrows from nobody.
        borrowed=_by_resource(sums.usage - sums.nominal) if sums.nominal else {},
        queues=sums.queues if kind == "cohort" else None,
        ineligible=sums.ineligible,
    )


def _by_pair(amounts: ByFlavor) -> dict[tuple[str, str], int]:
    return {
        (flavor, resource): amount
        for flavor, resources in amounts.items()
        for resource, amount in resources.pairs
    }


def _by_resource(amounts: Counter[tuple[str, str]]) -> dict[str, Amount]:
    totals: dict[str, Amount] = {}
    for (_, resource), amount in amounts.items():
        totals[resource] = Amount(totals.get(resource, 0) + amount)
    return totals


def _mentions(workload: WorkloadStatus, text: str, is_folded: bool) -> bool:
    if is_folded and workload.array and text.startswith(f"{workload.array.lower()}-"):
        return True
    return text in f"{workload.id}\n{workload.queue}\n{workload.user or ''}".lower()


def _describes(node: NodeStatus, text: str) -> bool:
    labels = (f"{key}={value}" for key, value in node.labels.items())
    return (
        not text or text in "\n".join([node.node, node.state, node.reason or "", *labels]).lower()
    )


def _without_most_nodes(workload: WorkloadStatus) -> WorkloadStatus:
    nodes = dict(islice(workload.nodes.items(), _NAMES_IN_A_ROW))
    return msgspec.structs.replace(workload, nodes=nodes)


def _without_most_workloads(node: NodeStatus) -> dict[str, object]:
    return fields_of(node) | {
        "workloads": node.workloads[:_NAMES_IN_A_ROW],
        "held": len(node.workloads),
    }
