"""An array's tasks. Most are *dormant*: a byte each, until it is their turn or someone names them.

Tasks differ only in their place in line, so just the first that is ready stands in it, as the
array's *front*. The others wait for room behind it, in the phase of ineligible work.

With `sameIndex` the array is *paired*, and a task is *blocked* until its counterparts let it go.
Blocked, dormant and unannounced tasks are *asleep*: they are not workloads yet.
"""

import zlib
from array import array
from collections.abc import Iterator, Mapping
from itertools import compress

from berth.engine.quota.accounts import UNLIMITED
from berth.engine.support.ordered import KeyedHeap
from berth.engine.workloads.workload import Workload, rank_of
from berth.model.decisions import Outcome, TaskCounts
from berth.model.indexes import Indexes, task_id
from berth.model.state import Phase, Tasks, Waits
from berth.model.status import WaitReason

# A task's byte is one of these, with `STARTED` added once it has.
UNANNOUNCED, DORMANT, AWAKE, SUCCEEDED, FAILED, CANCELLED, BLOCKED = range(7)
STARTED = 8
OUTCOMES = {SUCCEEDED: Outcome.SUCCEEDED, FAILED: Outcome.FAILED, CANCELLED: Outcome.CANCELLED}
ASLEEP = UNANNOUNCED, DORMANT, BLOCKED


class Array:
    def __init__(self, head: Workload) -> None:
        """`head` is the workload that stands for all of it."""
        assert head.spec.array is not None, f"{head} is no array"
        self.head = head
        self.spec = head.spec.array
        self.indexes = Indexes(self.spec.indexes)
        # By array and condition, the bits of the entries of `after` that have `sameIndex`.
        self.pairs: dict[str, dict[str, int]] = {}
        self._pair_bits = 0
        for place, dependency in enumerate(head.spec.after):
            if dependency.same_index:
                conditions = self.pairs.setdefault(dependency.id, {})
                conditions[dependency.when] = conditions.get(dependency.when, 0) | 1 << place
                self._pair_bits |= 1 << place
        # The states of the sleepers that await nothing of their own, and of those that do.
        self.free: tuple[int, ...] = (DORMANT,) if self.pairs else (UNANNOUNCED, DORMANT)
        self.blocked: tuple[int, ...] = (UNANNOUNCED, BLOCKED) if self.pairs else ()
        # If it is paired, the `unmet` and the `since` that each sleeper would have as a workload.
        count = len(self.indexes) if self.pairs else 0
        self.unmet, self.since = [self._pair_bits] * count, array("q", [head.submitted]) * count
        self.unpack()
        self.clear_indexes()

    @property
    def facts(self) -> Tasks:
        assert self.head.waits is not None and self.head.waits.tasks is not None
        return self.head.waits.tasks

    def pack(self) -> None:
        self.facts.states = zlib.compress(self.states, 1)

    def unpack(self) -> None:
        packed = self.facts.states
        self.states = bytearray(zlib.decompress(packed) if packed else len(self.indexes))
        self._counts = [self.states.count(byte) for byte in range(2 * STARTED)]
        # No dormant task lies before this position.
        self._cursor = 0

    def clear_indexes(self) -> None:
        # By rank, the tasks that are awake and that nothing of their own holds back.
        self.ready: KeyedHeap[Workload] = KeyedHeap()
        self.in_line: dict[Workload, None] = {}
        self.claiming: dict[Workload, None] = {}
        self.holding = 0

    def count(self, state: int) -> int:
        return self._counts[state] + self._counts[state + STARTED]

    def asleep(self, states: tuple[int, ...] = ASLEEP) -> int:
        return sum(map(self._counts.__getitem__, states))

    def free_before(self, position: int | None) -> int:
        states = self.states if position is None else self.states[: max(0, position)]
        return sum(map(states.count, self.free))

    def positions(self, states: tuple[int, ...] = ASLEEP) -> list[int]:
        if not self.asleep(states):
            return []
        is_wanted = bytes([state in states for state in range(256)])
        return list(compress(range(len(self.states)), self.states.translate(is_wanted)))

    def sleepers_with_news(self) -> Iterator[int]:
        """The positions of those that have heard from a counterpart."""
        return (
            p for p in (self.positions() if self.pairs else ()) if self.unmet[p] != self._pair_bits
        )

    def started(self) -> int:
        return sum(self._counts[STARTED:])

    def ended_unstarted(self) -> int:
        return sum(self._counts[SUCCEEDED : CANCELLED + 1])

    def is_over(self) -> bool:
        return not (self.count(AWAKE) or self.asleep())

    def counts(self) -> TaskCounts:
        waiting = self.asleep() + self.count(AWAKE) - self.holding
        return TaskCounts(len(self.states), waiting, self.holding, *map(self.count, OUTCOMES))

    def mark(self, position: int, state: int) -> None:
        self._counts[self.states[position]] -= 1
        self._counts[state] += 1
        self.states[position] = state
        if state == DORMANT and position < self._cursor:
            self._cursor = position

    def position_of(self, task: Workload) -> int:
        return task.arrival - self.head.arrival - 1

    def id_at(self, position: int) -> str:
        return task_id(self.head.id, self.indexes[position])

    def task(self, position: int) -> Workload:
        """A new workload for a task that is asleep. The array's size covers it."""
        head = self.head
        unmet = self.unmet[position] if self.pairs else 0
        return Workload(
            self.id_at(position),
            head.queue_name,
            head.arrival + 1 + position,
            head.priority,
            head.submitted,
            self.since[position] if self.pairs else head.submitted,
            head.priority_class,
            head.runtime_limit,
            Phase.NEW,
            waits=Waits(unmet=unmet) if unmet else None,
            spec=head.spec,
            name=head.name,
            size=0,
            terms=head.terms,
        )

    def may_sleep(self, task: Workload) -> bool:
        """Whether `task` would give all of it back."""
        is_new = not task.attempt and task.preempted_at < 0 and not task.own_obstacle()
        is_alike = task.priority == self.head.priority and not self.facts.lifted
        return bool(self.pairs) and is_new and is_alike

    def places(self) -> int:
        """How many more of its tasks may hold resources."""
        return (self.spec.max_running or UNLIMITED) - self.holding - len(self.claiming)

    def gates(self) -> dict[str, bool]:
        return self.head.waits.gates if self.head.waits else {}

    def gates_of(self, task: Workload) -> dict[str, bool]:
        """Its own and its array's, each with whether it is an operator's."""
        gates = dict(task.waits.gates) if task.waits else {}
        for gate, is_operators in self.gates().items():
            if task.id not in self.facts.lifted.get(gate, ()):
                gates[gate] = is_operators or gates.get(gate, False)
        return gates

    def condition(self, task: Workload | None = None) -> WaitReason | None:
        """Which of its gates, dependencies or time holds back all its tasks, or this one."""
        if task is None:
            return self.head.own_obstacle()
        return self.head.own_obstacle([g for g, ids in self.facts.lifted.items() if task.id in ids])

    def obstacle(self, task: Workload | None = None) -> WaitReason | None:
        if reason := self.condition(task):
            return reason
        return WaitReason.ARRAY_LIMIT if self.places() <= 0 or self.facts.cancellation else None

    def first(self, live: Mapping[str, Workload], is_held: bool) -> Workload | int | None:
        """Which task should be in line: one that is awake, or the position of one that is not.

        `is_held` is whether it has an `obstacle`.
        """
        if is_held:
            lifted = (live.get(id_) for ids in self.facts.lifted.values() for id_ in ids)
            free = [t for t in lifted if t is not None and t in self.ready and not self.obstacle(t)]
            return min(free, key=self.ready.__getitem__, default=None)
        rank = self.ready.lowest() if self.ready else None
        if self._counts[DORMANT]:
            position = self._cursor = self.states.index(DORMANT, self._cursor)
            if rank is None or rank_of(self.head.priority, self.head.arrival + 1 + position) < rank:
                return position
        return None if rank is None else self.ready.first()

    def behind(self) -> int:
        """How many tasks are held back by nothing of their own, and are not in line."""
        return self.asleep(self.free) + len(self.ready) - len(self.in_line)

    def eligible_behind(self) -> int:
        """How many of those could start if there were room."""
        return 0 if self.obstacle() else min(self.behind(), self.places() - len(self.in_line))
