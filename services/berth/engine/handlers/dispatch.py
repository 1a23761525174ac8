"""Hands each event to its handler, or keeps it until there is a config, and answers it."""

from collections.abc import Callable
from typing import Any

from berth.engine.handlers import changes, config, cordons, nodes, reports, submissions
from berth.engine.handlers.verdicts import DONE, Verdict, refused
from berth.engine.lifecycle import announce
from berth.engine.lifecycle.state import State
from berth.model import events as ev
from berth.model.config import Queue
from berth.model.decisions import RejectionReason
from berth.model.replies import Answered, Cause, Result

_MAX_BEFORE_CONFIG = Queue().max_pending
_NEED_A_CONFIG = (ev.Submission, ev.Cancelled, ev.Reprioritized, ev.GateChange, ev.Report)


def apply(state: State, event: ev.Event) -> None:
    request_id, seq = event.request_id, state.counters.seq
    if state.config is None and isinstance(event, _NEED_A_CONFIG):
        verdict = _keep_for_first_config(state, event)
    else:
        verdict = _HANDLERS[type(event)](state, event)
    if request_id is not None and verdict is not None:
        is_refused = verdict.result is Result.REFUSED
        answer = Answered(
            request_id=request_id,
            result=verdict.result,
            message=verdict.message,
            time=state.on_clock(state.now),
            after_seq=seq,
            id=getattr(event, "id", None),
            reason=verdict.cause if is_refused else None,
            warning=None if is_refused else verdict.cause,
            wait_reason=verdict.wait_reason,
        )
        is_operators = isinstance(event, ev.Adopted) or getattr(event, "operator", False)
        state.answers.append((None if is_operators else getattr(event, "tenant", None), answer))


def _keep_for_first_config(state: State, event: ev.Event) -> Verdict | None:
    """What is kept is answered when it is handled."""
    if len(state.before_config) < _MAX_BEFORE_CONFIG:
        event.time = state.elapsed(event.time)
        state.before_config.append(event)
        state.unsaved.before_config.append(event)
        return None
    message = f"the pool has no config, and {_MAX_BEFORE_CONFIG:,} events wait for one already"
    if isinstance(event, ev.Submission):
        announce.rejected(state, event, RejectionReason.QUEUE_FULL, message)
    return refused(Cause.QUEUE_FULL, message)


def _on_config(state: State, event: ev.ConfigApplied) -> Verdict:
    verdict = config.on_applied(state, event)
    if state.config is not None:
        waiting, state.before_config = state.before_config, []
        for earlier in waiting:
            earlier.time = state.on_clock(earlier.time or 0)
            apply(state, earlier)
    return verdict


def _on_adopted(state: State, event: ev.Adopted) -> Verdict:
    verdict = submissions.on_submission(state, event)
    if (workload := state.workloads.live.get(event.id)) and workload.spec is event:
        nodes.expect(state, workload)
    return verdict


def _on_stats(state: State, event: ev.NodeStats) -> Verdict:
    nodes.on_stats(state, event)
    return DONE


def _on_resumed(state: State, _: ev.Resumed) -> None:
    state.counters.resumed = state.now
    nodes.watch_nodes(state, {}, [])  # Our own absence says nothing about the nodes.


def _move_only_the_time(state: State, event: ev.Event) -> None:
    """A step has taken its time before it applies any event."""


_HANDLERS: dict[type, Callable[[State, Any], Verdict | None]] = {
    ev.Submitted: submissions.on_submission,
    ev.Adopted: _on_adopted,
    ev.Cancelled: changes.on_cancelled,
    ev.Reprioritized: changes.on_reprioritized,
    ev.Held: changes.on_gate_change,
    ev.Released: changes.on_gate_change,
    ev.Started: reports.on_started,
    ev.Stopped: reports.on_stopped,
    ev.Completed: reports.on_completed,
    ev.NodeStats: _on_stats,
    ev.NodeCordoned: cordons.on_cordoned,
    ev.NodeRemoved: nodes.on_removed,
    ev.ConfigApplied: _on_config,
    ev.ConfigRefused: config.on_refused,
    ev.Resumed: _on_resumed,
    ev.ClockStepped: _move_only_the_time,
    ev.Tick: _move_only_the_time,
}
