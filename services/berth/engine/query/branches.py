"""The tree of cohorts and queues, with what lies below each cohort added up."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from msgspec.structs import replace

from berth.model.config import Config
from berth.model.listings import Branch, TreePage, TreeQuery
from berth.model.quantity import Amount, ByFlavor
from berth.model.status import QueueStatus
from berth.model.text import natural_order

# A tree with more rows than this starts with its cohorts folded.
_UNFOLDED_ROWS = 24

# By flavor and resource.
_Amounts = dict[tuple[str, str], int]

_natural_order = lru_cache(maxsize=1 << 14)(natural_order)


class Sums:
    def __init__(self) -> None:
        self.pending = self.ineligible = self.admitted = self.queues = 0
        self.nominal: _Amounts = {}
        self.usage: _Amounts = {}

    def add_queue(self, queue: QueueStatus) -> None:
        self.pending += queue.pending
        self.ineligible += queue.ineligible
        self.admitted += queue.admitted
        self.queues += 1
        _add(self.nominal, queue.nominal)
        _add(self.usage, queue.usage)

    def add(self, other: "Sums") -> None:
        self.pending += other.pending
        self.ineligible += other.ineligible
        self.admitted += other.admitted
        self.queues += other.queues
        for ours, theirs in (self.nominal, other.nominal), (self.usage, other.usage):
            for slot, amount in theirs.items():
                ours[slot] = ours.get(slot, 0) + amount


class _Row:
    def __init__(self, name: str, parent: str | None, depth: int, of: Sums | QueueStatus) -> None:
        self.name, self.parent, self.depth, self.of = name, parent, depth, of


class Tree:
    def __init__(self, config: Config, statuses: list[QueueStatus]) -> None:
        self.statuses = statuses
        cohorts = config.cohorts
        queues: dict[str | None, list[QueueStatus]] = defaultdict(list)
        sums: dict[str | None, Sums] = defaultdict(Sums)
        for queue in sorted(statuses, key=lambda queue: _natural_order(queue.queue)):
            queues[queue.cohort].append(queue)
            sums[queue.cohort].add_queue(queue)
        names = {*cohorts, *queues, *(cohort.parent for cohort in cohorts.values())}
        children: dict[str | None, list[str]] = defaultdict(list)
        for name in sorted(filter(None, names), key=_natural_order):
            children[cohorts[name].parent if name in cohorts else None].append(name)

        # Depth first with a stack, since nothing limits a tree's depth.
        order: list[_Row] = []
        stack = [_Row(name, None, 0, sums[name]) for name in reversed(children[None])]
        while stack:
            order.append(row := stack.pop())
            stack += [_Row(n, row.name, row.depth + 1, sums[n]) for n in children[row.name][::-1]]
        for row in reversed(order):
            for quota in cohorts[row.name].quotas if row.name in cohorts else ():
                _add(sums[row.name].nominal, {quota.flavor: quota.nominal})
            sums[row.parent].add(sums[row.name])

        self.total = sums[None]
        self._rows: list[_Row] = []
        for row in order:
            self._rows.append(row)
            self._rows += [_Row(q.queue, row.name, row.depth + 1, q) for q in queues[row.name]]
        self._rows += [_Row(queue.queue, None, 0, queue) for queue in queues[None]]

    def page(self, query: TreeQuery) -> TreePage:
        if text := query.search.lower():
            rows = [(row, None) for row in self._rows if text in row.name.lower()]
        shown = rows if text else list(self._unfolded(set(query.toggle)))
        items = [
            replace(_branch(row), open=is_open)
            for row, is_open in shown[query.offset : query.offset + query.limit]
        ]
        return TreePage(items=items, total=len(shown))

    def _unfolded(self, toggled: set[str]) -> Iterator[tuple[_Row, bool | None]]:
        starts_open, hidden_below = len(self._rows) <= _UNFOLDED_ROWS, None
        for row in self._rows:
            if hidden_below is None or row.depth <= hidden_below:
                is_open = starts_open != (row.name in toggled) if isinstance(row.of, Sums) else None
                hidden_below = row.depth if is_open is False else None
                yield row, is_open


def by_resource(amounts: _Amounts) -> dict[str, Amount]:
    totals: dict[str, Amount] = {}
    for (_, resource), amount in amounts.items():
        totals[resource] = Amount(totals.get(resource, 0) + amount)
    return totals


def _branch(row: _Row) -> Branch:
    kind: Literal["cohort", "queue"]
    if isinstance(row.of, Sums):
        kind, sums, active = "cohort", row.of, True
    else:
        kind, sums, active = "queue", Sums(), row.of.active
        sums.add_queue(row.of)
    over = {slot: used - sums.nominal.get(slot, 0) for slot, used in sums.usage.items()}
    return Branch(
        kind=kind,
        name=row.name,
        parent=row.parent,
        depth=row.depth,
        active=active,
        pending=sums.pending,
        admitted=sums.admitted,
        nominal=by_resource(sums.nominal),
        usage=by_resource(sums.usage),
        # A queue with no quota shares the fleet, and borrows from nobody.
        borrowed=by_resource({slot: n for slot, n in over.items() if n > 0 and sums.nominal}),
        queues=sums.queues if kind == "cohort" else None,
        ineligible=sums.ineligible,
    )


def _add(totals: _Amounts, amounts: ByFlavor) -> None:
    for flavor, resources in amounts.items():
        for resource, amount in resources.pairs:
            totals[flavor, resource] = totals.get((flavor, resource), 0) + amount
