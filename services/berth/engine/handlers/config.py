"""Puts a new config in force."""

from msgspec.structs import replace

from berth.engine.handlers import nodes as node_life
from berth.engine.handlers.submissions import drain_if_stopped
from berth.engine.handlers.verdicts import Verdict, applied, refused
from berth.engine.lifecycle import metering
from berth.engine.lifecycle import transitions as lifecycle
from berth.engine.lifecycle.restore import book, lay_out
from berth.engine.lifecycle.state import State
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

    workloads = list(state.workloads.live.values())
    # A claim was a plan under the old rules. Its victims still leave, and it is planned afresh.
    for workload in workloads:
        lifecycle.withdraw_claim(state, workload)
    state.unsaved.buckets |= {name: None for name, q in state.tree.queues.items() if q.bucket}
    metering.close_records(state, Memory(state.records, event.config.settings.usage))
    lay_out(state, event.config, _retired(state, event.config))
    for workload in workloads if state.tree.ledgers else ():
        users = state.queue_of(workload).users
        if users and users.ledgers and not (workload.runtime_limit or workload.run):
            workload.runtime_limit = users.limit_of(workload) or None  # A budget needs one.
            state.unsaved.workloads[workload] = None
    book(state, workloads)
    metering.open_records(state)
    for workload in sorted(workloads, key=lambda workload: workload.arrival):
        drain_if_stopped(state, workload)
    node_life.on_configured(state)
    return applied(f"revision {counters.revision} is in force")


def _retired(state: State, config: Config) -> dict[str, Queue]:
    """Removed queues that still have work. Their quota is gone, but their use still counts."""
    return {
        name: replace(queue.spec, quotas=(), aliases=(), stop_policy="Hold")
        for name, queue in state.tree.queues.items()
        if name not in config.queues and not queue.is_gone()
    }
