"""The engine counts elapsed time. Only what goes in and comes out bears the clock's."""

from berth.engine.lifecycle.indexes import end_protections
from berth.engine.lifecycle.metering import renew
from berth.engine.lifecycle.state import State
from berth.model.decisions import Admitted, Decision, Evicted, Queued


def pass_time(state: State, now: int) -> None:
    """What follows from the time alone, with no need to know that the inputs have been read."""
    if now > state.now:
        state.now = state.holds.now = now
        if state.protected:
            end_protections(state)
        for queue in state.holds.timers.take_through(now):
            state.touch(queue)
    if state.renewals:
        for ledger in state.renewals.take_through(state.on_clock(state.now)):
            renew(state, ledger)


def stamp(state: State, decisions: list[Decision]) -> None:
    for decision in decisions:
        decision.clock_offset = state.counters.clock_offset
        decision.time = state.on_clock(decision.time)
        if isinstance(decision, Queued):
            decision.submitted_time = state.on_clock(decision.submitted_time)
        elif isinstance(decision, Evicted):
            decision.deadline = state.on_clock(decision.deadline)
        elif isinstance(decision, Admitted) and decision.eligible_time is not None:
            decision.eligible_time = state.on_clock(decision.eligible_time)
