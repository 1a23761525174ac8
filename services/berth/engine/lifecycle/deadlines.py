"""When a workload's timers are due. Each starts again after the scheduler has been away."""

from berth.engine.lifecycle.state import State
from berth.engine.workloads.workload import Workload
from berth.model.limits import to_millis
from berth.model.state import Phase

# After an outage, this long is left for a report that the work ended within its limit.
_REPORT_ALLOWANCE = 15_000


def runtime_deadline(state: State, workload: Workload) -> int | None:
    if workload.runtime_limit is None:
        return None
    deadline, resumed = workload.current.time + workload.runtime_limit, state.counters.resumed
    return (
        deadline if resumed <= workload.current.time else max(deadline, resumed + _REPORT_ALLOWANCE)
    )


def start_deadline(state: State, workload: Workload) -> int | None:
    timeout, run = state.settings.start_timeout_seconds, workload.current
    if not timeout or run.started is not None:
        return None
    return max(run.time, state.counters.resumed) + to_millis(timeout)


def next_deadline(state: State, workload: Workload) -> int | None:
    if workload.phase is Phase.BACKOFF:
        return workload.backoff_until
    run = workload.current
    if run.eviction is not None and run.deadline is not None:
        return run.deadline + max(0, state.counters.resumed - run.eviction.time)
    if workload.phase is not Phase.ADMITTED or not (
        workload.runtime_limit or workload.queue.min_runtime or state.settings.start_timeout_seconds
    ):
        return None
    times = [runtime_deadline(state, workload), start_deadline(state, workload)]
    if (protected_until := run.time + workload.queue.min_runtime) > state.now:
        times.append(protected_until)
    return min([time for time in times if time is not None], default=None)
