"""Where a workload stands in its line, and what stands before it."""

from collections import Counter
from collections.abc import Iterator
from heapq import nsmallest
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple

from berth.engine.query.entries import EntryList, Section
from berth.engine.query.index import Index
from berth.engine.query.workload_status import line_order
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.user_line import UserLine, by_score
from berth.engine.workloads.workload import Group, Workload
from berth.model.explanation import Ahead

_MAX_SUBMISSIONS = 500
_MAX_USERS = 5


class Stretch(NamedTuple):
    """One workload, or an array's head and how many of its tasks stand side by side."""

    workload: Workload
    size: int


class Place(NamedTuple):
    position: int
    line_length: int
    # From the front of the line. Of a long one, only the first part.
    before: list[Stretch]

    def is_whole(self) -> bool:
        return sum([each.size for each in self.before]) == self.position - 1

    def by_user(self) -> list[Ahead]:
        users: dict[str | None, Ahead] = {}
        for workload, size in self.before:
            user = workload.spec.user
            users.setdefault(
                user, Ahead(user=user, first=workload.id, workloads=0)
            ).workloads += size
        return sorted(users.values(), key=lambda each: -each.workloads)[:_MAX_USERS]


def place_of(queue: QueueState, workload: Workload, front: Workload, index: Index | None) -> Place:
    """`front` is the one that stands in line for it. With `index`, it walks only groups."""
    if index is None:
        position, length = _counted(queue, workload)
        line: Iterator[Stretch] = _line(queue)
    else:
        position, length = index.place_in_line(workload)
        listed = index.lists.get((queue.name, Section.LINE)) or EntryList()
        line = (Stretch(each.workload, each.size) for each in chain.from_iterable(listed.chunks()))
    if isinstance(queue.line, UserLine) and queue.spec.line_order != "Arrival" and front.group:
        place, line = _by_score(queue, queue.line, front, front is not workload)
        if front is not workload:
            own = position - (index.place_in_line(front) if index else _counted(queue, front))[0]
            place, line = place + own, chain(line, [Stretch(front, own)])
        position = place
    before, left = [], position - 1
    for stretch in islice(line, _MAX_SUBMISSIONS):
        if left <= 0:
            break
        before.append(Stretch(stretch.workload, min(stretch.size, left)))
        left -= stretch.size
    return Place(position, length, before)


def _by_score(
    queue: QueueState, line: UserLine, workload: Workload, is_behind: bool
) -> tuple[int, Iterator[Stretch]]:
    """As the scores stand now. Tasks behind a holder do not share its place."""
    own = by_score(workload, line.score_of(workload)) if is_behind else line.key_of(workload)
    behind = {front: array.eligible_behind() for array in queue.arrays for front in array.in_line}
    behind_group = Counter[Group | None]()
    for front, count in behind.items():
        behind_group[front.group] += count
    found = []
    for group in line.in_order:
        first = group.first
        key = by_score(first, score := line.score_of(first))
        if key[:2] < own[:2]:
            size = group.size + behind_group[group]
        else:
            members = group.members() if key < own else ()
            size = sum([1 + behind.get(each, 0) for each in members if by_score(each, score) < own])
        if first is line.holder and first is not workload and line.key_of(first) < own:
            key, size = line.key_of(first), max(1, size)
        if size:
            found.append((key, Stretch(first, size)))
    first_ones = nsmallest(_MAX_SUBMISSIONS, found, key=itemgetter(0))
    return 1 + sum([each.size for _, each in found]), map(itemgetter(1), first_ones)


def _behind_fronts(queue: QueueState) -> Iterator[Workload]:
    """The tasks that are awake and wait only for room, though they are not in line."""
    for array in queue.arrays:
        is_held = array.obstacle() is not None
        for task in array.ready if array.facts.lifted or not is_held else ():
            if task not in array.in_line and not (is_held and array.obstacle(task)):
                yield task


def _counted(queue: QueueState, workload: Workload) -> tuple[int, int]:
    order, awake = line_order(workload), [*queue.pending, *_behind_fronts(queue)]
    ahead, length = sum(line_order(other) < order for other in awake), len(awake)
    for array in queue.arrays:
        if array.obstacle() is None:
            length += array.asleep(array.free)
            if (head := array.head).priority >= workload.priority:
                is_level = head.priority == workload.priority
                ahead += array.free_before(
                    workload.arrival - head.arrival - 1 if is_level else None
                )
    return 1 + ahead, length


def _line(queue: QueueState) -> Iterator[Stretch]:
    heads = {array.head.id: array.head for array in queue.arrays}
    asleep = [(a.head, a.asleep(a.free)) for a in queue.arrays if a.obstacle() is None]
    stretches: dict[tuple[int, int], Stretch] = {}
    for workload, size in (
        *asleep,
        *[(each, 1) for each in (*queue.pending, *_behind_fronts(queue))],
    ):
        first = heads.get(workload.spec.id, workload)
        if size:
            earlier = stretches.get(key := (-workload.priority, first.arrival))
            stretches[key] = Stretch(first, size + (earlier.size if earlier else 0))
    return map(stretches.__getitem__, nsmallest(_MAX_SUBMISSIONS, stretches))
