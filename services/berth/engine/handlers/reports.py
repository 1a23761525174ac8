"""What downstream systems say about the attempts that they run."""

from berth.engine.handlers.nodes import close_as_faulty
from berth.engine.handlers.verdicts import DONE, Verdict, applied, refused, repeated
from berth.engine.lifecycle import broken_nodes
from berth.engine.lifecycle import transitions as lifecycle
from berth.engine.lifecycle.dependencies import note_start
from berth.engine.lifecycle.evictions import evict
from berth.engine.lifecycle.state import State
from berth.engine.lifecycle.table import ADMITTED
from berth.engine.workloads.workload import Workload
from berth.model.decisions import EvictionReason, Outcome
from berth.model.events import (
    NODE_FAULT,
    OUT_OF_MEMORY,
    Completed,
    EndReport,
    Report,
    Started,
    Stopped,
)
from berth.model.explanation import Usage
from berth.model.replies import Cause
from berth.model.state import Ending

_MAX_MESSAGE_LENGTH = 2000
_OUTCOMES = {outcome.value: outcome for outcome in Outcome}


def on_started(state: State, report: Started) -> Verdict:
    workload = _subject(state, report)
    if isinstance(workload, Verdict):
        return workload
    run = workload.current
    if run.lease is not None:
        run.renewed = state.now
        state.unsaved.workloads[workload] = None
    if run.started is not None or report.pending:
        if run.lease is not None:
            return applied("its lease is renewed")
        return repeated("it has no lease" if report.pending else "it had started already")
    run.started = state.now
    note_start(state, workload)
    state.activity.note_start(state.now - run.time)
    state.unsaved.workloads[workload] = None
    if workload.phase is ADMITTED:
        state.queue_of(workload).running += 1
        state.changed_queues[workload.queue_name] = None
    return DONE


def on_stopped(state: State, report: Stopped) -> Verdict:
    workload = _subject(state, report)
    if isinstance(workload, Verdict):
        return workload
    _add_usage(workload, report)
    unasked = workload.phase is ADMITTED
    workload.current.backs_off |= unasked
    workload.current.cut_short = True
    if unasked and workload.loads:
        suspects = _suspects(workload, report)
        # An agent that shuts down stops all its work at once, which is one event and not many.
        streak = state.fleet.nodes[suspects[0]].streak
        is_blamed = streak is None or workload.current.time >= streak.last
        broken_nodes.note_failure(state, workload, suspects, is_blamed)
    if _is_last_word(state, workload, report):
        lifecycle.release(state, workload)
    elif unasked:
        evict(state, workload, EvictionReason.NODE_LOST, f"its pods on {report.node} stopped")
    return DONE


def on_completed(state: State, report: Completed) -> Verdict:
    workload = _subject(state, report)
    if isinstance(workload, Verdict):
        return workload
    _add_usage(workload, report)
    run, failed = workload.current, report.outcome == "Failed"
    if failed and report.reason == NODE_FAULT:
        _on_node_fault(state, workload, report)
        return DONE
    is_last = _is_last_word(state, workload, report)
    run.cut_short |= failed
    # A gang that was asked to stop has ended by itself only if every node says that it succeeded.
    speaks_for_all = not run.reported or (is_last and not run.cut_short)
    decides = workload.phase is ADMITTED or (run.outcome is None and speaks_for_all)
    if decides and (failed or is_last):
        run.outcome, run.may_retry, run.backs_off = _OUTCOMES[report.outcome], failed, False
        run.exit_code, run.reason = report.exit_code, report.reason
        run.message = report.message and report.message[:_MAX_MESSAGE_LENGTH]
        if failed:
            is_blamed = report.reason != OUT_OF_MEMORY
            broken_nodes.note_failure(state, workload, _suspects(workload, report), is_blamed)
        elif state.fleet.suspects.failing:
            broken_nodes.note_success(state, workload)
    if is_last:
        lifecycle.release(state, workload)
    elif failed and decides:
        evict(state, workload, EvictionReason.GANG_FAILED, f"its pods on {report.node} failed")
    return DONE


def _on_node_fault(state: State, workload: Workload, report: Completed) -> None:
    """It costs no retry. Where no node can be closed for it, it counts as an unasked stop."""
    run, suspects = workload.current, _suspects(workload, report)
    cause = (report.message or "it could not start a pod")[:_MAX_MESSAGE_LENGTH]
    node = state.fleet.nodes.get(suspects[0]) if len(suspects) == 1 else None
    # Only a heartbeat reopens a node, and a static one sends none.
    closes = state.placing and node is not None and node.seen and not node.static
    if node is not None and closes:
        close_as_faulty(state, node, cause)
    if is_first := workload.phase is ADMITTED:
        run.reason, run.message, run.backs_off = NODE_FAULT, cause, not closes
    run.cut_short = True
    if closes or not is_first:
        broken_nodes.avoid(workload, suspects)
    else:
        broken_nodes.note_failure(state, workload, suspects, is_blamed=True)
    if _is_last_word(state, workload, report):
        lifecycle.release(state, workload)
    elif is_first:
        evict(state, workload, EvictionReason.NODE_LOST, f"node {report.node} could not start it")


def _suspects(workload: Workload, report: Report) -> list[str]:
    return [report.node] if report.node else list(workload.nodes())


def _add_usage(workload: Workload, report: EndReport) -> None:
    if report.cpu_seconds is None and report.peak_memory_bytes is None:
        return
    usage = workload.current.usage = workload.current.usage or Usage()
    if report.cpu_seconds is not None:
        usage.cpu_seconds = round((usage.cpu_seconds or 0) + report.cpu_seconds, 3)
    if report.peak_memory_bytes is not None:
        usage.peak_memory_bytes = max(usage.peak_memory_bytes or 0, report.peak_memory_bytes)


def _subject(state: State, report: Report) -> Workload | Verdict:
    """The workload that a report has news of. Repeats and late reports are normal traffic."""
    workload, ignored = state.workloads.live.get(report.id), state.activity.tally.ignored
    if workload is None and report.id not in state.workloads.endings:
        ignored["unknown_id"] += 1
        return refused(Cause.UNKNOWN_ID, f"there is no workload {report.id}")
    if workload is None or not _is_about_present_run(workload, report):
        ignored["stale_attempt"] += 1
        return _too_late(workload or state.workloads.endings[report.id], report)
    if report.node is None or not workload.loads:
        return workload
    if (node := state.fleet.nodes.get(report.node)) is None or workload not in node.residents:
        ignored["not_allowed"] += 1
        return refused(Cause.NOT_ALLOWED, f"{report.id} has no pod on {report.node}")
    if report.node in (workload.current.reported or ()):
        ignored["duplicate"] += 1
        return repeated(f"its pods on {report.node} had ended already")
    return workload


def _is_about_present_run(workload: Workload, report: Report) -> bool:
    if not workload.phase.holds_resources or workload.attempt != report.attempt:
        return False
    return report.admission_seq is None or workload.current.seq in (None, report.admission_seq)


def _too_late(known: Workload | Ending, report: Report) -> Verdict:
    if isinstance(report, EndReport) and any(p.attempt == report.attempt for p in known.past):
        return repeated(f"attempt {report.attempt} of {report.id} had ended already")
    return refused(Cause.STALE_ATTEMPT, f"that admission of {report.id} holds no resources")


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
