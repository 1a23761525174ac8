"""The workloads that the pool knows: live, lately finished, or named before they came."""

from collections import OrderedDict

from berth.engine.workloads.array import AWAKE, BLOCKED, DORMANT, STARTED, Array
from berth.engine.workloads.workload import Workload
from berth.model.events import Adopted, Event, Submitted
from berth.model.indexes import split_task_id
from berth.model.limits import MAX_REMEMBERED_IDS
from berth.model.state import EarlyGates, Ending, FollowUp, Phase, Subject

# (tenant, id)
CancelKey = tuple[str | None, str]
# (tenant, whether an operator asked, id)
GatesKey = tuple[str | None, bool, str]


class Unsaved:
    """What has changed since the state was last handed out for storing."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.config = False
        self.before_config: list[Event] = []
        self.submitted: dict[Workload, Submitted | Adopted] = {}
        self.workloads: dict[Workload, None] = {}
        self.endings: list[Ending] = []
        self.nodes: dict[str, None] = {}
        self.buckets: dict[str, None] = {}
        self.records: dict[Subject, None] = {}
        self.early_cancels: list[tuple[str | None, str, int | None]] = []
        self.early_gates: list[tuple[str | None, bool, str, EarlyGates | None]] = []
        self.follow_ups: dict[int, FollowUp | None] = {}
        self.sleepers: dict[tuple[Array, int], None] = {}


class Registry:
    def __init__(self) -> None:
        self.live: dict[str, Workload] = {}
        self.stored_bytes = 0
        self.arrays: dict[str, Array] = {}
        # All oldest first.
        self.endings: OrderedDict[str, Ending] = OrderedDict()
        self.early_cancels: OrderedDict[CancelKey, int] = OrderedDict()
        self.early_gates: OrderedDict[GatesKey, EarlyGates] = OrderedDict()

    def add(self, workload: Workload) -> None:
        self.live[workload.id] = workload
        self.stored_bytes += workload.size
        if workload.waits and workload.waits.tasks:
            self.arrays[workload.id] = Array(workload)

    def remove(self, workload: Workload) -> None:
        del self.live[workload.id]
        self.stored_bytes -= workload.size
        if self.arrays:
            self.arrays.pop(workload.id, None)

    def find_task(self, id_: str) -> tuple[Array, int] | None:
        """The live array that has a task of this id, in whatever state, and its position."""
        if self.arrays and (task := split_task_id(id_)) and (array := self.arrays.get(task[0])):
            position = array.indexes.position(task[1])
            return None if position is None else (array, position)
        return None

    def submitted_as(self, id_: str) -> Workload | None:
        """A live workload, or for a task that is not awake, its array."""
        return self.live.get(id_) or (task[0].head if (task := self.find_task(id_)) else None)

    def remember(self, ending: Ending) -> None:
        self.endings.pop(ending.id, None)
        self.endings[ending.id] = ending
        if len(self.endings) > MAX_REMEMBERED_IDS:
            self.endings.popitem(last=False)

    def expire(self, cutoff: int, unsaved: Unsaved) -> None:
        endings, cancels = self.endings, self.early_cancels
        while endings and next(iter(endings.values())).time <= cutoff:
            endings.popitem(last=False)
        while cancels and next(iter(cancels.values())) < cutoff:
            unsaved.early_cancels.append((*cancels.popitem(last=False)[0], None))
        gates = self.early_gates
        while gates and next(iter(gates.values())).time < cutoff:
            unsaved.early_gates.append((*gates.popitem(last=False)[0], None))

    def check(self) -> None:
        assert self.stored_bytes == sum(workload.size for workload in self.live.values())
        for name, workload in self.live.items():
            assert name == workload.id, f"{workload} is filed as {name}"
            assert name not in self.endings, f"{workload} is remembered as finished"
            assert workload.phase not in (Phase.NEW, Phase.FINISHED), f"{workload} is not live"
            has_run = workload.phase.holds_resources or workload.phase is Phase.CLAIMING
            assert has_run == (workload.run is not None), f"{workload} and its run disagree"
            if workload.spec.array is None and workload.phase in (Phase.WAITING, Phase.INELIGIBLE):
                is_free = workload.own_obstacle() is None
                assert is_free == (workload.phase is Phase.WAITING), f"{workload} is misplaced"
        assert self.arrays.keys() == {w.id for w in self.live.values() if w.phase is Phase.ARRAY}
        for array in self.arrays.values():
            self._check_array(array)

    def _check_array(self, array: Array) -> None:
        awake = (place for place, state in enumerate(array.states) if state & ~STARTED == AWAKE)
        tasks = [self.live[array.id_at(position)] for position in awake]
        waiting = [task for task in tasks if task.phase in (Phase.WAITING, Phase.INELIGIBLE)]
        first = array.first(self.live, array.obstacle() is not None)
        wrong = f"the tasks of {array.head} are off"
        assert len(tasks) == array.count(AWAKE) and not array.is_over(), wrong
        assert array.ready.keys() == {task for task in waiting if not task.own_obstacle()}, wrong
        assert array.holding == sum(task.phase.holds_resources for task in tasks), wrong
        assert set(array.claiming) == {t for t in tasks if t.phase is Phase.CLAIMING}, wrong
        for position in array.positions((DORMANT, BLOCKED)) if array.pairs else ():
            assert bool(array.unmet[position]) == (array.states[position] == BLOCKED), wrong
        in_line = [task for task in waiting if task.phase is Phase.WAITING]
        assert in_line == list(array.in_line) == ([] if first is None else [first]), wrong
