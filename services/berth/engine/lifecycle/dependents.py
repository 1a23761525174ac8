"""Who awaits which id."""

from bisect import bisect_left, bisect_right
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import get_args

from berth.engine.workloads.workload import Workload
from berth.model.events import When
from berth.model.indexes import split_task_id

# An array that pairs its tasks with another's awaits that one's submission, to compare their
# indexes. For as long as it lives, it also hears of that one's tasks on behalf of its own.
UNPAIRED, PAIRED = "Unpaired", "Paired"
CONDITIONS: tuple[str, ...] = (UNPAIRED, *get_args(When))

# An id, and a condition on it.
Key = tuple[str, str]


def awaited_by(workload: Workload) -> dict[Key, int]:
    """Each with the bits of the entries of `after` that it stands for."""
    keys: dict[Key, int] = {}
    waits = workload.waits
    if waits is None or (waits.tasks and waits.tasks.cancellation):
        return keys
    if waits.tasks or (waits.unmet and workload.spec.array is None):
        for place, dependency in enumerate(workload.spec.after):
            if bit := waits.unmet & 1 << place:
                key = dependency.id, UNPAIRED if dependency.same_index else dependency.when
                keys[key] = keys.get(key, 0) | bit
            if dependency.same_index:
                keys[dependency.id, PAIRED] = 0
    return keys


class Dependents:
    def __init__(self) -> None:
        # By id and condition, in the `order` of their waits.
        self.of: dict[str, dict[str, OrderedDict[Workload, int]]] = {}
        # The ids above that could be tasks', by their array's.
        self.tasks_of: dict[str, dict[str, None]] = {}
        # By id, the arrays that are `PAIRED` with it, in the same order.
        self.paired: dict[str, list[Workload]] = {}

    def is_awaited(self, id_: str) -> bool:
        return id_ in self.of or id_ in self.tasks_of or id_ in self.paired

    def add(self, workload: Workload, keys: dict[Key, int]) -> None:
        for (id_, condition), bits in keys.items():
            if condition == PAIRED:
                heads = self.paired.setdefault(id_, [])
                at = bisect_left(heads, wait_order(workload), key=wait_order)
                if workload not in heads[at : at + 1]:
                    heads.insert(at, workload)
                continue
            if (conditions := self.of.get(id_)) is None:
                conditions = self.of[id_] = {}
                if task := split_task_id(id_):
                    self.tasks_of.setdefault(task[0], {})[id_] = None
            conditions.setdefault(condition, OrderedDict())[workload] = bits

    def remove(self, workload: Workload, keys: Iterable[Key]) -> None:
        for id_, condition in keys:
            if condition == PAIRED:
                heads = self.paired[id_]
                del heads[bisect_left(heads, wait_order(workload), key=wait_order)]
                if not heads:
                    del self.paired[id_]
                continue
            conditions = self.of[id_]
            del conditions[condition][workload]
            if not conditions[condition]:
                del conditions[condition]
            if not conditions:
                del self.of[id_]
                if task := split_task_id(id_):
                    del self.tasks_of[task[0]][id_]
                    if not self.tasks_of[task[0]]:
                        del self.tasks_of[task[0]]

    def first(self, id_: str, condition: str) -> tuple[Workload, int] | None:
        waiters = self.of[id_].get(condition) if id_ in self.of else None
        return next(iter(waiters.items())) if waiters else None

    def next_paired(self, id_: str, after: int) -> Workload | None:
        heads = self.paired.get(id_, [])
        at = bisect_right(heads, after, key=wait_order)
        return heads[at] if at < len(heads) else None

    def all_of(self, id_: str) -> Iterator[Workload]:
        yield from self.paired.get(id_, ())
        for waiters in self.of.get(id_, {}).values():
            yield from waiters

    def check(self, workloads: Iterable[Workload]) -> None:
        fresh = Dependents()
        for workload in sorted(workloads, key=wait_order):
            fresh.add(workload, awaited_by(workload))
        assert vars(self) == vars(fresh), "the dependents are off"


def wait_order(workload: Workload) -> int:
    return workload.waits.order if workload.waits else 0
