"""Lets in a submission that has dependencies, gates or a start time, or that is an array."""

from berth.engine.handlers.changes import foreign_id
from berth.engine.lifecycle import announce, eligibility
from berth.engine.lifecycle.cycles import CycleSearch
from berth.engine.lifecycle.dependencies import Standing, indexes_of, standing, stop_awaiting
from berth.engine.lifecycle.dependents import UNPAIRED
from berth.engine.lifecycle.state import State
from berth.engine.lifecycle.table import Cause, move
from berth.engine.workloads.workload import Workload
from berth.model.decisions import RejectionReason
from berth.model.events import Submitted
from berth.model.state import Cancellation, FollowUp, Job, Tasks, Waits

Rejection = tuple[RejectionReason, str]

# What one step's events may look up in all, and what each may whatever the others have.
LOOKUPS_A_STEP, _OWN_LOOKUPS = 600_000, 500
_LOOKUPS_AN_EDGE = 20
# A queue's status looks at each of them.
_MAX_ARRAYS = 10_000


def has_any(spec: Submitted) -> bool:
    return bool(spec.after or spec.gates or spec.array or spec.not_before_time is not None)


def enrol(state: State, workload: Workload, spec: Submitted) -> Rejection | Cancellation | None:
    """Put it in the registry and among the dependents, unless it is refused.

    Returns the rejection, or else why it can never be eligible, if so.
    """
    for dependency in spec.after:
        if foreign_id(spec.tenant, dependency.id):
            message = f"it may depend only on ids that start with {spec.tenant}/"
            return RejectionReason.NOT_ALLOWED, message
        if dependency.same_index and spec.array is None:
            return RejectionReason.INVALID_DEPENDENCY, "only an array can depend with `sameIndex`"
    if rejection := _too_many_arrays(state, workload, spec):
        return rejection

    begins = (spec.not_before_time or 0) - state.counters.clock_offset
    waits = workload.waits = Waits(
        unmet=(1 << len(spec.after)) - 1,
        not_before=begins if begins > state.now else None,
        gates=dict.fromkeys(spec.gates, False),
        tasks=Tasks() if spec.array else None,
    )
    state.workloads.add(workload)
    if spec.array is not None:
        state.counters.order += len(state.workloads.arrays[spec.id].states)  # The tasks' arrivals.
    cancellation = eligibility.begin_waiting(state, workload, waits)
    if rejection := _array_problem(state, workload) or _cycle(state, workload):
        stop_awaiting(state, workload)
        state.workloads.remove(workload)
    return rejection or cancellation


def let_in(state: State, workload: Workload) -> None:
    if array := state.workloads.arrays.get(workload.id):
        announce.array_queued(state, array)
        move(state, workload, Cause.SUBMIT_ARRAY)
        state.leave_for_later(FollowUp(Job.SWEEP_ARRAY, workload.id, workload.arrival + 1))
    else:
        is_held = workload.own_obstacle() is not None
        announce.queued(state, workload, False, is_held)
        move(state, workload, Cause.HOLD_BACK if is_held else Cause.SUBMIT)


def _too_many_arrays(state: State, workload: Workload, spec: Submitted) -> Rejection | None:
    if spec.array is None:
        return None
    queue, lookups = state.queue_of(workload), spec.array.most_tasks()
    if len(queue.arrays) >= _MAX_ARRAYS:
        return (
            RejectionReason.QUEUE_FULL,
            f"{queue.name} has {_MAX_ARRAYS:,} arrays: submit it later",
        )
    if lookups > max(_OWN_LOOKUPS, state.lookups_left):
        return RejectionReason.QUEUE_FULL, "too many large arrays came at once: submit it again"
    state.lookups_left -= lookups
    return None


def _array_problem(state: State, head: Workload) -> Rejection | None:
    known = state.workloads
    if (array := known.arrays.get(head.id)) is None:
        return None
    for id_ in dict.fromkeys(each.id for each in head.spec.after if each.same_index):
        is_known = standing(state, id_, UNPAIRED) is Standing.MET
        if is_known and not eligibility.pairs_with(state, head, indexes_of(state, id_)):
            message = f"`sameIndex` needs an array with the same indexes, and {id_} is none"
            return RejectionReason.INVALID_DEPENDENCY, message
    for id_ in map(f"{head.id}-".__add__, map(str, array.indexes)):
        if id_ in known.live or id_ in known.endings:
            message = f"its task {id_} would have the id of another workload: choose another"
            return RejectionReason.ID_IN_USE, message
    return None


def _cycle(state: State, workload: Workload) -> Rejection | None:
    """A search that is too long for this step is left for later, and then ends in a cancel."""
    if not (workload.spec.after and state.dependents.is_awaited(workload.id)):
        return None
    most = max(_OWN_LOOKUPS, state.lookups_left) // _LOOKUPS_AN_EDGE
    search = CycleSearch(state, workload)
    is_done = search.go_on(most)
    state.lookups_left -= _LOOKUPS_AN_EDGE * search.edges
    if not is_done:
        state.leave_for_later(FollowUp(Job.SEEK_CYCLE, workload.id, workload.arrival + 1))
    elif search.is_cycle:
        message = f"{workload.id} would depend on itself: take a dependency out of the circle"
        return RejectionReason.DEPENDENCY_CYCLE, message
    return None
