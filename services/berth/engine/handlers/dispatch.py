"""Hands each event to its handler, or keeps it until there is a config."""

from collections.abc import Callable
from typing import Any

from berth.engine.handlers import config, nodes, reports, submissions
from berth.engine.lifecycle import announce
from berth.engine.lifecycle.state import State
from berth.model import events as ev
from berth.model.config import Queue
from berth.model.decisions import RejectionReason

_MAX_BEFORE_CONFIG = Queue().max_pending
_NEED_A_CONFIG = (ev.Submission, ev.Cancelled, ev.Reprioritized, ev.Report)


def apply(state: State, event: ev.Event) -> None:
    if state.config is None and isinstance(event, _NEED_A_CONFIG):
        _keep_for_first_config(state, event)
    else:
        _HANDLERS[type(event)](state, event)


def _keep_for_first_config(state: State, event: ev.Event) -> None:
    if len(state.before_config) < _MAX_BEFORE_CONFIG:
        event.time = state.elapsed(event.time)
        state.before_config.append(event)
        state.unsaved.before_config.append(event)
    elif isinstance(event, ev.Submission):
        message = f"the pool has no config, and {_MAX_BEFORE_CONFIG:,} events wait for one already"
        announce.rejected(state, event, RejectionReason.QUEUE_FULL, message)


def _on_config(state: State, event: ev.ConfigApplied) -> None:
    config.on_applied(state, event)
    if state.config is not None:
        waiting, state.before_config = state.before_config, []
        for earlier in waiting:
            earlier.time = state.on_clock(earlier.time or 0)
            apply(state, earlier)


def _on_adopted(state: State, event: ev.Adopted) -> None:
    submissions.on_submission(state, event)
    if (workload := state.workloads.live.get(event.id)) and workload.spec is event:
        nodes.expect(state, workload)


def _on_resumed(state: State, _: ev.Resumed) -> None:
    state.counters.resumed = state.now
    nodes.watch_nodes(state, {}, [])  # Our own absence says nothing about the nodes.


def _move_only_the_time(state: State, event: ev.Event) -> None:
    """A step has taken its time before it applies any event."""


_HANDLERS: dict[type, Callable[[State, Any], None]] = {
    ev.Submitted: submissions.on_submission,
    ev.Adopted: _on_adopted,
    ev.Cancelled: submissions.on_cancelled,
    ev.Reprioritized: submissions.on_reprioritized,
    ev.Started: reports.on_started,
    ev.Stopped: reports.on_stopped,
    ev.Completed: reports.on_completed,
    ev.NodeStats: nodes.on_stats,
    ev.NodeCordoned: nodes.on_cordoned,
    ev.NodeRemoved: nodes.on_removed,
    ev.ConfigApplied: _on_config,
    ev.ConfigRefused: config.on_refused,
    ev.Resumed: _on_resumed,
    ev.ClockStepped: _move_only_the_time,
    ev.Tick: _move_only_the_time,
}
