"""One page of the live workloads. Only the rows that it shows have their reasons worked out."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct

from berth.engine.lifecycle.state import State
from berth.engine.query.entries import Entry, Key, Part, Section
from berth.engine.query.filters import Filter, exact_filters, quick_filters, sections
from berth.engine.query.index import Index, key_in, listed_as, positions
from berth.engine.query.reasons import group_reason, search_units, standing_reason
from berth.engine.query.tasks import containing, starting_with
from berth.engine.query.workload_status import (
    before_config,
    describe,
    in_state_since,
    size_of,
    sleeper,
    stand_in,
    state_of,
)
from berth.engine.support.budget import NO_LIMIT
from berth.engine.workloads.array import Array
from berth.engine.workloads.workload import Group, Workload
from berth.model.indexes import write_ranges
from berth.model.listings import LIVE_STATES, WorkloadQuery
from berth.model.quantity import Resources
from berth.model.status import WaitReason, WorkloadStatus

# What things cost, in looks at one entry.
_UNIT, _WORKLOAD, _ROW, _REASON, _TASK, _ARRAY = 40, 4, 150, 15, 2, 200


class LiveCursor(Struct, array_like=True):
    """Where a page begins. It stays good whatever comes and goes meanwhile."""

    queue: str
    section: Section
    priority: int
    name: str
    arrival: int
    # Among an array's tasks: in line the position, and elsewhere the index.
    task: int = 0


class LivePage(NamedTuple):
    items: list[WorkloadStatus]
    total: int | None
    next: LiveCursor | None


class _Alike(NamedTuple):
    """Tasks that match, and that would share a row."""

    reason: WaitReason | None
    positions: list[int]
    awake: Part


class Listing:
    """With `units`, a page ends early once it has spent them, and may then lack a total."""

    def __init__(self, state: State, index: Index, query: WorkloadQuery, units: int | None) -> None:
        self._state, self._index, self._query = state, index, query
        self._last_unit = state.effort.units + (units or NO_LIMIT)
        self._search_units = None if units is None else search_units(state)
        self._looks = 0
        self._reasons: dict[Group, WaitReason | None] = {}
        self._may_plan = True
        quick = [(keep, 1) for keep in quick_filters(query)]
        # For each section in which anything can match, with their costs.
        self._filters: dict[Section, list[tuple[Filter, int]]] = {
            section: quick + [(keep, _WORKLOAD) for keep in exact_filters(state, query, section)]
            for section in sections(state, query)
        }

    def page(self, start: LiveCursor | None) -> LivePage:
        items, following = self._fill(start)
        if start is not None:
            return LivePage(items, None, following)
        return LivePage(items, self._count() if following else len(items), following)

    def lists(self) -> list[tuple[str, Section]]:
        """In order, those in which anything can match."""
        queues = set(self._query.queue)
        names = [n for n in self._index.lists if n[1] in self._filters]
        if self._query.array is not None:
            names = [name for name in names if self._index.lists[name].of_arrays]
        return sorted([n for n in names if not queues or n[0] in queues], key=_list_order)

    def first_row(self, entry: Entry) -> WorkloadStatus:
        """Of an entry that matches. Once the units are spent, it may lack its reason."""
        self._may_plan = not self._is_spent()
        return next(self._rows(entry, 0))[1]

    def _is_spent(self) -> bool:
        return self._state.effort.units + self._looks // _UNIT > self._last_unit

    def _fill(self, start: LiveCursor | None) -> tuple[list[WorkloadStatus], LiveCursor | None]:
        items: list[WorkloadStatus] = []
        has_advanced = False
        for first, passed in self._chunks(start):
            if has_advanced and self._is_spent():
                return items, _cursor(first)
            for entry in passed:
                if has_advanced and self._is_spent():
                    return items, _cursor(entry)
                is_resumed = start and start.task and _cursor(entry, start.task) == start
                for task, row in self._rows(entry, start.task if start and is_resumed else 0):
                    if len(items) == self._query.limit:
                        return items, _cursor(entry, task)
                    items.append(row)
                has_advanced = True
            has_advanced = True
        return items, None

    def _count(self) -> int | None:
        total, query = 0, self._query
        for name in self.lists():
            listed = self._index.lists[name]
            batches: Iterable[list[Entry]]
            if self._filters[name[1]] or query.reason:
                batches = (passed for _, passed in self._filtered(name, None))
            else:
                batches = [folded := list(listed.of_arrays) if query.fold else []]
                total += listed.size - sum(entry.size for entry in folded)
            for passed in batches:
                if self._is_spent():
                    return None
                for entry in passed:
                    if entry.parts is None:
                        total += not query.reason or self._reason(entry.workload) == query.reason
                    else:
                        groups = self._alike(entry)
                        total += (
                            len(groups) if query.fold else sum(len(g.positions) for g in groups)
                        )
                    if (query.reason or entry.parts is not None) and self._is_spent():
                        return None
                self._looks += len(passed)
        return total

    def _chunks(self, start: LiveCursor | None) -> Iterator[tuple[Entry, list[Entry]]]:
        for name in self.lists():
            if start is None or _list_order(name) > _list_order((start.queue, start.section)):
                yield from self._filtered(name, None)
            elif name == (start.queue, start.section):
                key = key_in(start.section, start.priority, start.name, start.arrival)
                yield from self._filtered(name, key)

    def _filtered(
        self, name: tuple[str, Section], start: Key | None
    ) -> Iterator[tuple[Entry, list[Entry]]]:
        """The first entry of each of a list's chunks, and those of its entries that pass."""
        for chunk in self._index.lists[name].chunks(start):
            passed = chunk
            for keep, cost in self._filters[name[1]]:
                self._looks += cost * len(passed)
                passed = keep(passed)
            yield chunk[0], passed

    def _rows(self, entry: Entry, from_task: int) -> Iterator[tuple[int, WorkloadStatus]]:
        """Each with its `LiveCursor.task`."""
        if entry.parts is not None:
            yield from self._task_rows(entry, from_task)
        elif self._state.config is None:
            yield 0, before_config(self._state, entry.workload.spec)
        elif (reason := self._reason(entry.workload)) == (self._query.reason or reason):
            self._looks += _ROW
            position = self._first_position(entry)
            yield 0, describe(self._state, entry.workload, position, reason)

    def _first_position(self, entry: Entry) -> int | None:
        if entry.section is not Section.LINE:
            return None
        return 1 + self._index.list_of(entry).size_before(entry)

    def _task_rows(self, entry: Entry, from_task: int) -> Iterator[tuple[int, WorkloadStatus]]:
        if not (groups := self._alike(entry)):
            return
        array, first = self._state.workloads.arrays[entry.workload.id], self._first_position(entry)
        in_line = positions(array, entry) if first else []
        order = (range(len(array.states)) if first else list(array.indexes)).__getitem__
        heads = []
        for alike in groups:
            alike.positions.sort(key=None if first else order)
            skipped = bisect_left(alike.positions, from_task, key=order)
            if not self._query.fold:
                shown = alike.positions[skipped : skipped + self._query.limit + 1]
            else:
                shown = [] if skipped else alike.positions[:1]
            heads += [(order(position), position, alike) for position in shown]
        for task, position, alike in sorted(heads, key=itemgetter(0)):
            self._looks += _ROW
            workload = alike.awake.get(position) or sleeper(array, position)
            place = first and first + bisect_left(in_line, position)
            row = describe(self._state, workload, place, alike.reason)
            if self._query.fold and len(alike.positions) > 1:
                self._add_up(row, array, alike)
            yield task, row

    def _alike(self, entry: Entry) -> list[_Alike]:
        query, array = self._query, self._state.workloads.arrays[entry.workload.id]
        self._looks += _ARRAY + _TASK * (entry.size + len(array.states) // 4)
        parts = [(next(iter(part.values())), list(part), part) for part in entry.parts or ()]
        for asleep in map(array.positions, entry.asleep):
            parts.append((sleeper(array, asleep[0]), asleep, {}))
        groups: dict[object, _Alike] = {}
        for task, candidates, awake in parts:
            if (stands := state_of(task)) not in (query.state or LIVE_STATES):
                continue
            if not (found := self._matching(array, entry, candidates, awake)):
                continue
            if (reason := self._reason(task)) == (query.reason or reason):
                alike = groups.setdefault((stands, reason, task.priority), _Alike(reason, [], {}))
                alike.positions.extend(found)
                alike.awake.update(awake)
        return list(groups.values())

    def _matching(self, array: Array, entry: Entry, found: list[int], awake: Part) -> list[int]:
        query = self._query
        if (text := query.search.lower()) not in entry.text:
            found = containing(array, f"{array.head.id}-".lower(), text, found)
        if query.prefix:
            found = starting_with(array, query.prefix, found)
        if query.node is not None:
            node = self._state.fleet.nodes.get(query.node)
            found = [position for position in found if node and awake[position] in node.residents]
        return found

    def _add_up(self, row: WorkloadStatus, array: Array, alike: _Alike) -> None:
        """Make the row of their first task stand for them all."""
        awake = list(filter(None, map(alike.awake.get, alike.positions))) if alike.awake else []
        self._looks += _TASK * len(alike.positions) + _REASON * len(awake)
        sleepers = [p for p in alike.positions if p not in alike.awake] if array.pairs else ()
        asleep = sleeper(array, min(sleepers, key=array.since.__getitem__, default=0))
        tasks = chain(awake, [asleep] * (len(awake) < len(alike.positions)))
        row.since = self._state.on_clock(min(map(in_state_since, tasks)))

        # Only a run can have fewer pods than were asked for.
        runs = [task for task in awake if task.run]
        sizes = [tuple([grant.count for grant in task.current.grants]) for task in runs]
        samples, requests, nodes = dict(zip(sizes, runs, strict=True)), Counter[str](), row.nodes
        counted = [(samples[size], count) for size, count in Counter(sizes).items()]
        row.pods = 0
        for task, count in [*counted, (asleep, len(alike.positions) - len(runs))]:
            pods, each = size_of(task)
            row.pods += pods * count
            requests.update({name: amount * count for name, amount in each.pairs})
        if nodes:
            row.nodes = nodes = {}
            for node, load in chain.from_iterable(task.loads for task in runs):
                nodes[node.name] = nodes.get(node.name, 0) + load.count
        row.id, row.index, row.requests = array.head.id, None, Resources(requests)
        row.tasks, row.indexes = len(alike.positions), _ranges(array, alike.positions)

    def _reason(self, workload: Workload) -> WaitReason | None:
        state = self._state
        self._looks += _REASON
        if state.config is None:
            return WaitReason.NO_CONFIG
        if workload.phase.holds_resources:
            return None
        reason = standing_reason(state, workload)
        if reason or (group := stand_in(state, workload).group) is None:
            return reason
        queue = state.queue_of(workload)
        if queue.strict and workload is not queue.line.in_order[0].first:
            return WaitReason.BEHIND_HEAD
        if group not in self._reasons and self._may_plan:
            self._reasons[group] = group_reason(state, queue, group, self._search_units)
        return self._reasons.get(group)


def _list_order(name: tuple[str, Section]) -> tuple[bool, str, Section]:
    return name[1] is not Section.HOLDING, *name


def _cursor(entry: Entry, task: int = 0) -> LiveCursor:
    workload, (order, arrival) = entry.workload, entry.key
    if isinstance(order, int):
        return LiveCursor(workload.queue_name, entry.section, -order, "", arrival, task)
    name = listed_as(workload, is_array=entry.parts is not None)
    return LiveCursor(workload.queue_name, entry.section, 0, name, arrival, task)


def _ranges(array: Array, positions: list[int]) -> str:
    indexes = sorted(map(list(array.indexes).__getitem__, positions))
    if indexes[-1] - indexes[0] + 1 == len(indexes):
        return f"{indexes[0]}-{indexes[-1]}"
    return write_ranges(indexes)
