"""Names the holder of a line that goes by use. That is stored, as it must not move with scores."""

from berth.engine.backfill.holders import first_by_score, holder_of
from berth.engine.lifecycle.metering import set_lead
from berth.engine.lifecycle.state import State
from berth.engine.scheduling.allowance import Allowance
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.user_line import UserLine


def appoint_leads(state: State, allowance: Allowance) -> bool:
    """Returns whether any has changed."""
    has_changed = False
    for queue in sorted(state.holds.unled, key=lambda queue: queue.index):
        line = queue.line
        assert isinstance(line, UserLine)
        if (lead := _due(state, queue, line)) != line.users.lead:
            allowance.begin_action()
            set_lead(state, queue, line.users, lead)
            has_changed = True
        del state.holds.unled[queue]
    return has_changed


def _due(state: State, queue: QueueState, line: UserLine) -> str | None:
    if queue.hold_after is None or not queue.active:
        return None
    first = first_by_score(state.fleet, line, state.now)
    lead = state.workloads.live.get(line.users.lead or "")
    if (
        lead is not None
        and lead.group is not None
        and not (first and first.group.first.priority > lead.priority)
        and holder_of(state.fleet, line, lead.group, state.now)
    ):
        return lead.id
    if first is None:
        return None
    if (begins := first.group.first.since + queue.hold_after) > state.now:
        state.holds.timers.lower(queue, queue.index, begins)
        return None
    return first.group.first.id
