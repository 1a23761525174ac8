"""Does, piece by piece, what one event can mean for any number of workloads."""

from collections.abc import Callable

from berth.engine.lifecycle import eligibility, sleepers
from berth.engine.lifecycle import transitions as lifecycle
from berth.engine.lifecycle.cycles import CycleSearch
from berth.engine.lifecycle.dependents import UNPAIRED, wait_order
from berth.engine.lifecycle.evictions import cancel
from berth.engine.lifecycle.state import State
from berth.engine.workloads.array import AWAKE, STARTED, UNANNOUNCED, Array
from berth.engine.workloads.workload import Workload
from berth.model.decisions import CancelReason
from berth.model.indexes import split_task_id
from berth.model.state import Cancellation, FollowUp, Job

# An item is about one workload's move.
_ITEMS_A_TURN = 64
_UNITS_AN_ITEM = 6
_ENTRIES_AN_ITEM = 16
_EDGES_A_PIECE, _UNITS_A_PIECE = 200, 100


def follow_up(state: State, items: int) -> int:
    """Returns how many of `items` are left. It stops at a search for a cycle."""
    left = items
    while left > 0 and state.follow_ups.due and not is_search_due(state):
        due = state.take_follow_up()
        spent, is_done = _JOBS[due.job](state, due, min(left, _ITEMS_A_TURN))
        left -= spent or 1
        if not is_done:
            state.leave_for_later(due)
    state.effort.units += _UNITS_AN_ITEM * (items - left)
    return left


def _tell(state: State, due: FollowUp, items: int) -> tuple[int, bool]:
    key, spent = (due.id, due.when), 0
    while (first := state.dependents.first(*key)) and wait_order(first[0]) < due.before:
        if spent >= items:
            return spent, False
        dependent, bits = first
        spent += 1
        is_met = due.is_met
        if due.when == UNPAIRED:
            is_met, spent = eligibility.pairs_with(state, dependent, due.indexes), items
        if is_met:
            eligibility.meet(state, dependent, key, bits)
        else:
            spent += len(dependent.spec.after) // _ENTRIES_AN_ITEM
            cancel(state, dependent, eligibility.failed(key))
    return spent, True


def _tell_counterparts(state: State, due: FollowUp, items: int) -> tuple[int, bool]:
    task, spent = split_task_id(due.id), 0
    assert task is not None
    while head := state.dependents.next_paired(task[0], due.told):
        if wait_order(head) >= due.before:
            break
        if spent >= items:
            return spent, False
        spent += 1 + len(head.spec.after) // _ENTRIES_AN_ITEM
        due.told = wait_order(head)
        sleepers.tell_counterpart(state, state.workloads.arrays[head.id], *task, due.task_state)
    return spent, True


def _sweep(state: State, due: FollowUp, items: int) -> tuple[int, bool]:
    array, spent = state.workloads.arrays.get(due.id), 0
    if array is None or array.head.arrival >= due.before:
        return 0, True
    facts, count = array.facts, len(array.states)
    cost = 1 + bool(array.pairs) * len(array.head.spec.after) // _ENTRIES_AN_ITEM
    state.unsaved.workloads[array.head] = None
    while facts.swept < count:
        if spent >= items:
            return spent, False
        spent, position, cancellation = spent + cost, facts.swept, facts.cancellation
        _bring_up_to_date(state, array, position)
        if facts.cancellation is cancellation:  # Otherwise the sweep has just begun again.
            facts.swept = position + 1
    facts.has_new_priority = False
    return spent, True


def _bring_up_to_date(state: State, array: Array, position: int) -> None:
    facts = array.facts
    if array.states[position] == UNANNOUNCED:
        sleepers.announce_task(state, array, position)
    if facts.cancellation is not None:
        if task := sleepers.task_at(state, array, position):
            cancel(state, task, facts.cancellation)
    elif facts.has_new_priority and array.states[position] & ~STARTED == AWAKE:
        task = state.workloads.live[array.id_at(position)]
        lifecycle.reprioritize(state, task, array.head.priority)


_JOBS = {
    Job.TELL_DEPENDENTS: _tell,
    Job.TELL_COUNTERPARTS: _tell_counterparts,
    Job.SWEEP_ARRAY: _sweep,
}


def is_search_due(state: State) -> bool:
    return next(iter(state.follow_ups.due.values())).job is Job.SEEK_CYCLE


class LateSearches:
    """A search for a cycle changes nothing, so a step may end in it, and the next go on."""

    def __init__(self) -> None:
        self._begun: tuple[tuple[int, int], CycleSearch] | None = None

    def finish_first(self, state: State, begin_action: Callable[[], None]) -> None:
        due = next(iter(state.follow_ups.due.values()))
        workload = state.workloads.live.get(due.id)
        if workload is not None and workload.arrival >= due.before:
            workload = None
        is_cycle = workload is not None and self._is_on_cycle(state, workload)
        begin_action()
        self._begun = None
        state.take_follow_up()
        if workload is not None and is_cycle:
            message = "it depends on itself, by way of others"
            cancel(state, workload, Cancellation(CancelReason.DEPENDENCY_CYCLE, message))

    def _is_on_cycle(self, state: State, workload: Workload) -> bool:
        # While no follow-up runs, dependencies change only with a submission or a decision.
        version = state.counters.order, state.counters.seq
        if self._begun is None or self._begun[0] != version:
            self._begun = version, CycleSearch(state, workload)
        search = self._begun[1]
        while not search.go_on(_EDGES_A_PIECE):
            state.effort.units += _UNITS_A_PIECE
            state.effort.pause_if_spent()
        return search.is_cycle
