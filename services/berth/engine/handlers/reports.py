"""What downstream systems say about the attempts that they run."""

from berth.engine.lifecycle import transitions as lifecycle
from berth.engine.lifecycle.evictions import evict
from berth.engine.lifecycle.state import State
from berth.engine.workloads.workload import Workload
from berth.model.decisions import EvictionReason, Outcome
from berth.model.events import Completed, Report, Started, Stopped
from berth.model.state import Phase

_MAX_MESSAGE_LENGTH = 2000
_MAX_AVOIDED_NODES = 64


def on_started(state: State, report: Started) -> None:
    workload = _subject(state, report)
    if workload is None or workload.current.started is not None:
        return
    run = workload.current
    run.started = state.now
    state.activity.note_start(state.now - run.time)
    state.unsaved.workloads[workload] = None
    if workload.phase is Phase.ADMITTED:
        workload.queue.running += 1
        state.changed_queues[workload.queue_name] = None
        if state.settings.start_timeout_seconds:
            lifecycle.set_timer(state, workload)


def on_stopped(state: State, report: Stopped) -> None:
    if (workload := _subject(state, report)) is None:
        return
    unasked = workload.phase is Phase.ADMITTED
    workload.current.backs_off |= unasked
    workload.current.cut_short = True
    if _is_last_word(state, workload, report):
        lifecycle.release(state, workload)
    elif unasked:
        evict(state, workload, EvictionReason.NODE_LOST, f"its pods on {report.node} stopped")


def on_completed(state: State, report: Completed) -> None:
    if (workload := _subject(state, report)) is None:
        return
    run, failed = workload.current, report.outcome == "Failed"
    is_last = _is_last_word(state, workload, report)
    run.cut_short |= failed
    # A gang that was asked to stop has ended by itself only if every node says that it succeeded.
    speaks_for_all = not run.reported or (is_last and not run.cut_short)
    decides = workload.phase is Phase.ADMITTED or (run.outcome is None and speaks_for_all)
    if decides and (failed or is_last):
        run.outcome, run.may_retry, run.backs_off = Outcome(report.outcome), failed, False
        run.exit_code = report.exit_code
        run.message = report.message and report.message[:_MAX_MESSAGE_LENGTH]
        if failed:
            suspects = [report.node] if report.node else workload.nodes()
            avoided = dict.fromkeys([*workload.avoid_nodes, *suspects])
            workload.avoid_nodes = tuple(avoided)[-_MAX_AVOIDED_NODES:]
    if is_last:
        lifecycle.release(state, workload)
    elif failed and decides:
        evict(state, workload, EvictionReason.GANG_FAILED, f"its pods on {report.node} failed")


def _subject(state: State, report: Report) -> Workload | None:
    """The workload that a report has news of. Repeats and late reports are normal traffic."""
    workload = state.workloads.get(report.id)
    if workload is None:
        cause = "stale_attempt" if report.id in state.endings else "unknown_id"
    elif workload.phase < Phase.ADMITTED or workload.attempt != report.attempt:
        cause = "stale_attempt"
    elif report.node is None or not workload.loads:
        return workload
    elif (node := state.fleet.nodes.get(report.node)) is None or workload not in node.residents:
        cause = "not_allowed"
    elif report.node in (workload.current.reported or ()):
        cause = "duplicate"
    else:
        return workload
    state.activity.tally.ignored[cause] += 1
    return None


def _is_last_word(state: State, workload: Workload, report: Report) -> bool:
    """Note a node's report that its pods have ended, and tell whether all have now."""
    if report.node is None or len(workload.loads) <= 1:
        return True
    run = workload.current
    nodes = workload.node_count = workload.node_count or len(workload.nodes())
    if nodes == 1:
        return True
    run.reported = run.reported or set()
    run.reported.add(report.node)
    state.unsaved.workloads[workload] = None
    return len(run.reported) == nodes
