"""The live workloads in the order in which they are listed, kept from the ids that change."""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain

from berth.engine.lifecycle.state import State
from berth.engine.query.entries import Entry, EntryList, Key, Part, Section
from berth.engine.query.reasons import ineligibility
from berth.engine.query.workload_status import state_of
from berth.engine.workloads.array import Array
from berth.engine.workloads.workload import Workload
from berth.model.events import Submission
from berth.model.state import Phase
from berth.model.text import natural_order

_ENTRY_UNITS = 2


class _Tasks:
    """An array's tasks that are awake, in parts. What befalls the array then moves whole parts."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.parts: dict[Hashable, Part] = {}
        self.entries: list[Entry] = []
        self._places: dict[str, tuple[Hashable, int]] = {}
        self._lifted: dict[str, list[str]] = {}

    def add(self, task: Workload) -> None:
        lifted = tuple([gate for gate, ids in self._lifted.items() if task.id in ids])
        kind = state_of(task), task.phase, task.priority, task.own_obstacle(), lifted
        position = self.array.position_of(task)
        self.parts.setdefault(kind, {})[position] = task
        self._places[task.id] = kind, position

    def remove(self, id_: str) -> Workload:
        kind, position = self._places.pop(id_)
        task = self.parts[kind].pop(position)
        if not self.parts[kind]:
            del self.parts[kind]
        return task

    def follow_lifted_gates(self) -> None:
        before, self._lifted = self._lifted, self.array.facts.lifted
        if before != self._lifted:
            for id_ in self._places.keys() & chain(*before.values(), *self._lifted.values()):
                self.add(self.remove(id_))


class Index:
    """Read it only right after `settle` has returned True."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.lists: dict[tuple[str, Section], EntryList] = {}
        self._entries: dict[str, Entry] = {}
        # By an array's id, and by that of each of its tasks that is awake.
        self._arrays: dict[str, _Tasks] = {}
        self._homes: dict[str, _Tasks] = {}
        # The last comes first, as `popitem` takes it and a list is quickest to append to.
        self._changed = dict.fromkeys(reversed(state.workloads.live))
        self._changed_arrays: dict[_Tasks, None] = {}
        self._early_events = 0

    def note(self, ids: Iterable[str]) -> None:
        self._changed |= dict.fromkeys(ids)

    def settle(self, units: int) -> bool:
        """Take in what has changed, or as much of it as `units` allow."""
        events = self._state.before_config
        for _ in range(units // _ENTRY_UNITS):
            if self._changed:
                self._refile(self._changed.popitem()[0])
            elif self._changed_arrays:
                self._refile_array(self._changed_arrays.popitem()[0])
            elif self._early_events < len(events):
                if isinstance(event := events[self._early_events], Submission):
                    self._add(_entry(_stand_in(event, self._early_events), Section.UNRANKED))
                self._early_events += 1
            else:
                return True
        return False

    def list_of(self, entry: Entry) -> EntryList:
        return self.lists[entry.workload.queue_name, entry.section]

    def place_in_line(self, workload: Workload) -> tuple[int, int]:
        """From 1, and the line's length."""
        if workload.spec.array is None:
            entry, ahead = self._entries[workload.id], 0
        else:
            tasks = self._arrays[workload.spec.id]
            entry = next(each for each in tasks.entries if each.key[0] == -workload.priority)
            ahead = bisect_left(positions(tasks.array, entry), tasks.array.position_of(workload))
        listed = self.list_of(entry)
        return 1 + listed.size_before(entry) + ahead, listed.size

    def holding(self, queue: str) -> Iterator[Workload]:
        listed = self.lists.get((queue, Section.HOLDING)) or EntryList()
        for entry in chain(*listed.chunks()):
            if entry.parts is None:
                yield entry.workload
            for part in entry.parts or ():
                yield from part.values()

    def _refile(self, id_: str) -> None:
        if entry := self._entries.pop(id_, None):
            self._remove(entry)
        if tasks := self._homes.pop(id_, None):
            tasks.remove(id_)
        if tasks := tasks or self._arrays.get(id_):
            self._changed_arrays[tasks] = None
        if (workload := self._state.workloads.live.get(id_)) is None:
            return
        if workload.spec.array is None:
            self._entries[id_] = entry = _entry(workload, self._section(workload))
            self._add(entry)
            return
        array = self._state.workloads.arrays[workload.spec.id]
        if (tasks := self._arrays.get(array.head.id)) is None or tasks.array is not array:
            if tasks:  # Of an earlier array with this id.
                self._changed_arrays[tasks] = None
            tasks = self._arrays[array.head.id] = _Tasks(array)
        self._changed_arrays[tasks] = None
        if workload is not array.head:
            self._homes[id_] = tasks
            tasks.add(workload)

    def _refile_array(self, tasks: _Tasks) -> None:
        array, head = tasks.array, tasks.array.head
        while tasks.entries:
            self._remove(tasks.entries.pop())
        if self._state.workloads.arrays.get(head.id) is not array:
            if self._arrays.get(head.id) is tasks:
                del self._arrays[head.id]
            return
        tasks.follow_lifted_gates()
        entries: dict[tuple[Section, Key], Entry] = {}

        def entry_for(section: Section, priority: int) -> Entry:
            key = key_in(section, priority, listed_as(head, is_array=True), head.arrival)
            if (section, key) not in entries:
                entries[section, key] = Entry(key, section, head, _text(head, "-"), 0, [])
            return entries[section, key]

        for part in tasks.parts.values():
            task = next(iter(part.values()))
            entry = entry_for(self._section(task), task.priority)
            assert entry.parts is not None
            entry.parts.append(part)
            entry.size += len(part)
        section = Section.UNRANKED if array.obstacle() else Section.LINE
        for states, where in (array.free, section), (array.blocked, Section.UNRANKED):
            if count := array.asleep(states):
                entry = entry_for(where, head.priority)
                entry.asleep += (states,)
                entry.size += count
        tasks.entries = list(entries.values())
        for entry in tasks.entries:
            self._add(entry)

    def _section(self, workload: Workload) -> Section:
        if workload.phase.holds_resources:
            return Section.HOLDING
        if workload.phase is Phase.INELIGIBLE and ineligibility(self._state, workload):
            return Section.UNRANKED
        return Section.LINE

    def _add(self, entry: Entry) -> None:
        if (name := (entry.workload.queue_name, entry.section)) not in self.lists:
            self.lists[name] = EntryList()
        self.lists[name].add(entry)

    def _remove(self, entry: Entry) -> None:
        (listed := self.list_of(entry)).remove(entry)
        if not listed.size:
            del self.lists[entry.workload.queue_name, entry.section]


def key_in(section: Section, priority: int, name: str, arrival: int) -> Key:
    return -priority if section is Section.LINE else natural_order(name), arrival


def listed_as(workload: Workload, is_array: bool) -> str:
    """Out of line, an array's tasks stay together, where the first of them would be."""
    return f"{workload.id}-0" if is_array else workload.id


def positions(array: Array, entry: Entry) -> list[int]:
    """Of all the entry's tasks, in order."""
    return sorted(chain(*map(array.positions, entry.asleep), *entry.parts or ()))


def _entry(workload: Workload, section: Section) -> Entry:
    key = key_in(section, workload.priority, workload.id, workload.arrival)
    return Entry(key, section, workload, _text(workload))


def _text(workload: Workload, after_id: str = "") -> str:
    user = workload.spec.user
    names = workload.id + after_id, workload.name or "", user or "", workload.queue_name
    return "\n".join(["", *names]).lower()


def _stand_in(spec: Submission, arrival: int) -> Workload:
    """For a submission that waits for the first config."""
    time = spec.time or 0
    return Workload(spec.id, spec.queue, arrival, 0, time, time, spec=spec, name=spec.name, size=0)  # type: ignore[arg-type]
