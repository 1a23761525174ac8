"""When a workload's timers are due. Each starts again after the scheduler has been away."""

from berth.engine.lifecycle.state import State
from berth.engine.support.ordered import earlier
from berth.engine.workloads.workload import Workload
from berth.model.limits import to_millis
from berth.model.state import Phase, Waits

# After an outage, this long is left for a report that the work ended within its limit.
_REPORT_ALLOWANCE = 15_000


def runtime_deadline(state: State, workload: Workload) -> int | None:
    if workload.runtime_limit is None:
        return None
    began, resumed = workload.current.time, state.counters.resumed
    deadline = began + workload.runtime_limit
    return deadline if resumed <= began else max(deadline, resumed + _REPORT_ALLOWANCE)


def start_deadline(state: State, workload: Workload) -> int | None:
    timeout, run = state.settings.start_timeout_seconds, workload.current
    if not timeout or run.started is not None:
        return None
    return max(run.time, state.counters.resumed) + to_millis(timeout)


def lease_deadline(state: State, workload: Workload) -> int | None:
    """A new config may lengthen or lift the lease that an admission named, but never shorten it."""
    run = workload.current
    if run.lease is None or (seconds := state.queue_of(workload).spec.lease_seconds) is None:
        return None
    return max(run.renewed or run.time, state.counters.resumed) + max(run.lease, to_millis(seconds))


def unknown_deadline(state: State, waits: Waits) -> int | None:
    if waits.unknown_since is None or not waits.unmet:
        return None
    patience = to_millis(state.settings.dependency_wait_seconds)
    return max(waits.unknown_since, state.counters.resumed) + patience


def placement_waits(state: State, workload: Workload) -> list[int]:
    """How long it waits in line for a preferred level, and for other nodes than it failed on."""
    found = workload.preferred_waits()
    return [*found, state.fleet.avoid_for] if workload.avoid_nodes else found


def has_placement_waits(workload: Workload) -> bool:
    """Whether it has any `placement_waits`."""
    for pods in workload.spec.pod_sets:
        if pods.topology is not None:
            return True
    return bool(workload.avoid_nodes)


def next_deadline(state: State, workload: Workload) -> int | None:
    """While its phase lasts this only ever gets later, so its timer may be left to ring early."""
    if not workload.phase.holds_resources:
        if workload.phase is Phase.BACKOFF:
            return workload.backoff_until
        if workload.phase is Phase.WAITING:
            left = [each for each in placement_waits(state, workload) if each > workload.waited]
            return workload.since + min(left) if left else None
        waits = workload.waits
        return earlier(waits.not_before, unknown_deadline(state, waits)) if waits else None
    run = workload.run
    if run and run.eviction is not None and run.deadline is not None:
        return run.deadline + max(0, state.counters.resumed - run.eviction.time)
    if not (workload.runtime_limit or state.settings.start_timeout_seconds or (run and run.lease)):
        return None
    time = earlier(runtime_deadline(state, workload), start_deadline(state, workload))
    return earlier(time, lease_deadline(state, workload))
