"""Puts a new config in force."""

from msgspec.structs import replace

from berth.engine.handlers import nodes as node_life
from berth.engine.handlers.submissions import drain_if_stopped
from berth.engine.handlers.verdicts import Verdict, applied, refused
from berth.engine.lifecycle import metering
from berth.engine.lifecycle import transitions as lifecycle
from berth.engine.lifecycle.indexes import enter, leave
from berth.engine.lifecycle.restore import book, lay_out
from berth.engine.lifecycle.state import State
from berth.engine.lifecycle.table import CLAIMING
from berth.engine.quota.usage import Memory
from berth.model.config import Config, Queue
from berth.model.decisions import ConfigAccepted, ConfigRejected
from berth.model.events import ConfigApplied, ConfigRefused
from berth.model.replies import Cause


def on_refused(state: State, event: ConfigRefused, reason: Cause = Cause.INVALID) -> Verdict:
    revision = state.counters.revision
    state.decisions.append(
        ConfigRejected(state.next_seq(), state.now, revision, event.message, event.request_id)
    )
    return refused(reason, event.message)


def on_applied(state: State, event: ConfigApplied) -> Verdict:
    counters = state.counters
    if event.if_revision not in (None, counters.revision):
        message = (
            f"it was meant to follow revision {event.if_revision}, but revision "
            f"{counters.revision} is in force. Check `berth config diff`, then apply it again."
        )
        return on_refused(
            state, ConfigRefused(message, request_id=event.request_id), Cause.REVISION_CHANGED
        )
    counters.revision += 1
    state.unsaved.config = True
    state.advance_epoch()
    state.decisions.append(
        ConfigAccepted(
            state.next_seq(), state.now, counters.revision, event.config, event.request_id
        )
    )

    # A claim was a plan under the old rules. Its victims still leave, and it is planned afresh.
    live = state.workloads.live.values()
    for workload in [each for each in live if each.phase is CLAIMING]:
        lifecycle.withdraw_claim(state, workload)
    state.unsaved.buckets |= {name: None for name, q in state.tree.queues.items() if q.bucket}
    metering.close_records(state, Memory(state.records, event.config.settings.usage))
    moved = lay_out(state, event.config, _retired(state, event.config))
    book(state, moved)
    if state.tree.ledgers:
        _limit_run_times(state)
    metering.open_records(state)
    for workload in sorted(moved, key=lambda workload: workload.arrival):
        drain_if_stopped(state, workload)
    node_life.on_configured(state)
    return applied(f"revision {counters.revision} is in force")


def _limit_run_times(state: State) -> None:
    """Under a budget, waiting work needs a limit."""
    for workload in state.workloads.live.values():
        if not (workload.runtime_limit or workload.run):
            queue = state.queue_of(workload)
            if queue.users and queue.users.ledgers:
                leave(state, queue, workload, workload.phase.is_pending)
                workload.runtime_limit = queue.users.limit_of(workload) or None
                enter(state, queue, workload)
                state.unsaved.workloads[workload] = None


def _retired(state: State, config: Config) -> dict[str, Queue]:
    """Removed queues that still have work. Their quota is gone, but their use still counts."""
    return {
        name: replace(queue.spec, quotas=(), aliases=(), stop_policy="Hold")
        for name, queue in state.tree.queues.items()
        if name not in config.queues and not queue.is_gone()
    }
