"""The engine's face. One step applies events, fires timers and runs a round, in that order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import ceil

from berth.engine.admission.rules import RULES, Rule
from berth.engine.handlers import nodes
from berth.engine.handlers.dispatch import apply
from berth.engine.handlers.workflows import LOOKUPS_A_STEP
from berth.engine.lifecycle import clock, eligibility, evictions, metering
from berth.engine.lifecycle.deadlines import next_deadline
from berth.engine.lifecycle.follow_ups import follow_up
from berth.engine.lifecycle.state import State
from berth.engine.persistence import following, storage
from berth.engine.query import View
from berth.engine.scheduling.allowance import STEP_EVENTS, STEP_UNITS, Allowance
from berth.engine.scheduling.order import Picker
from berth.engine.scheduling.picker import IndexedPicker
from berth.engine.scheduling.round import Rounds
from berth.engine.support.budget import NO_LIMIT, Paused
from berth.engine.support.ordered import earlier
from berth.model.config import Config
from berth.model.decisions import Decision
from berth.model.events import ClockStepped, Event
from berth.model.limits import to_millis
from berth.model.replies import Answered
from berth.model.rounds import Termination
from berth.model.state import Cuts, Facts, Phase
from berth.model.status import Tally

_TIMER_UNITS = 5
# So many follow-ups are done right after their events. The round does the rest.
_ITEMS_WITH_EVENTS = 1000


class Engine:
    """Decides. The same events at the same times give the same decisions, on any machine."""

    def __init__(
        self,
        saved: Iterable[Facts] | None = None,
        *,
        rules: Sequence[Rule] = RULES,
        picker: Callable[[State], Picker] = IndexedPicker,
    ) -> None:
        """`saved` is a snapshot's parts and then the later changes, or empty for a new pool.

        Without it the engine keeps no record of changes or activity, as nobody will collect it.
        """
        self._state = State(rules)
        self._is_served = self._state.activity.is_kept = saved is not None
        self._rounds = Rounds(self._state, picker)
        self.view = View(self._state)
        # Where the last step spared itself work, for the journal.
        self.cuts: Cuts | None = None
        self._deadline: int | None = None
        self._rounds_owed = 0
        self._follow(saved or ())

    @property
    def now(self) -> int:
        return self._state.on_clock(self._state.now)

    @property
    def seq(self) -> int:
        return self._state.counters.seq

    @property
    def revision(self) -> int:
        return self._state.counters.revision

    @property
    def config(self) -> Config | None:
        return self._state.config

    @property
    def termination(self) -> Termination:
        """Why the last round ended."""
        return self._state.termination

    @property
    def is_undecided(self) -> bool:
        """Whether to step again, with no events and at the same time, before more is read.

        Any change would start an unfinished first pick afresh. And picks that fall behind a flood
        of events are mostly looked at in vain, as the next events change their queues.
        """
        actions = self.cuts.after if self.cuts else None
        return actions is not None and (actions == 0 or self._rounds_owed > 0)

    def follow(self, facts: Facts) -> None:
        """Take what another engine's `changes` gave. Send `Resumed` before it decides by itself."""
        self._follow([facts])
        self.view.note_followed(facts)

    def step(
        self, events: Sequence[Event], now: int, *, timers: bool = True, max_bytes: int = 1 << 20
    ) -> list[Decision]:
        """Pass `timers=False` until the inputs have been read up to `now`: silence proves nothing.

        The engine keeps the events, and may change them. A step does a bounded amount of work
        beyond them, and decides about `max_bytes`. If more is left, `next_deadline` is now.
        """
        self._apply(events, now)
        if len(events) > STEP_EVENTS:
            units, self._rounds_owed = 0, ceil(len(events) / STEP_EVENTS)
        else:
            units, self._rounds_owed = STEP_UNITS, self._rounds_owed - 1
        return self._decide(Allowance(self._state, units, max_bytes), timers, None)

    def replay(
        self, events: Sequence[Event], now: int, *, timers: bool, cuts: Cuts | None
    ) -> list[Decision]:
        """Take a step again, given the `cuts` that it left."""
        cuts, state = cuts or Cuts(), self._state
        state.is_replaying = True
        self._apply(events, now)
        actions = -1 if cuts.after is None else cuts.after
        decisions = self._decide(Allowance(state, NO_LIMIT, NO_LIMIT, actions), timers, cuts.picks)
        state.is_replaying = False
        state.answers.clear()
        return decisions

    def advance(self, events: Sequence[Event], now: int) -> list[Decision]:
        """A step in virtual time: earlier timers fire at their own times, and all is decided."""
        decisions = []
        while self._deadline is not None and self._deadline < now:
            decisions += self.step((), self._deadline)
        decisions += self.step(events, now)
        while self._deadline is not None and self._deadline <= now:
            decisions += self.step((), now)
        return decisions

    def next_deadline(self) -> int | None:
        """When to step again if no event comes. It may be early, but is never late."""
        return self._deadline

    def changes(self) -> Facts:
        """What has changed since the last call. Encode it before the next step."""
        return storage.changes(self._state)

    def snapshot(self) -> Iterator[Facts]:
        """The whole state, in parts. Encode them all before the next step."""
        return storage.snapshot(self._state)

    def take_answers(self) -> list[tuple[str | None, Answered]]:
        """To the events that had a `requestId`, each with the tenant who asked."""
        answers, self._state.answers = self._state.answers, []
        return answers

    def take_tally(self) -> Tally:
        return self._state.activity.take_tally()

    def check(self) -> None:
        """Raise an `AssertionError` if any index differs from the facts. It is slow."""
        self._state.check()

    def _follow(self, stored: Iterable[Facts]) -> None:
        following.follow(self._state, stored)
        self._rounds.take_note_of_changes()
        self._deadline = self._next_timer() if self._state.config is None else self.now

    def _next_timer(self) -> int | None:
        state, rounds = self._state, self._rounds
        time = earlier(rounds.picker.next_deadline(), rounds.resume_at)
        for heap in state.workload_timers, state.protected, state.holds.timers, state.node_timers:
            if heap:
                time = earlier(time, heap.lowest())
        if state.fleet.heard:
            time = earlier(time, nodes.next_timeout(state))
        if state.renewals:
            time = earlier(time, metering.next_renewal(state))
        return None if time is None else state.on_clock(time)

    def _apply(self, events: Sequence[Event], now: int) -> None:
        state = self._state
        if events and isinstance(events[0], ClockStepped):
            state.counters.clock_offset += events[0].millis
        clock.pass_time(state, now - state.counters.clock_offset)
        cutoff = state.now - to_millis(state.settings.id_retention_seconds)
        state.workloads.expire(cutoff, state.unsaved)
        state.lookups_left, items = LOOKUPS_A_STEP, _ITEMS_WITH_EVENTS
        for event in events:
            had_none = not state.follow_ups.due
            apply(state, event)
            if had_none and state.follow_ups.due:
                items = follow_up(state, items)

    def _decide(
        self, allowance: Allowance, timers: bool, picks: list[str] | None
    ) -> list[Decision]:
        state, rounds = self._state, self._rounds
        rounds.begin()
        was_exact = rounds.picker.is_exact()
        try:
            if allowance.is_empty:
                rounds.take_note_of_changes()
                raise Paused
            if timers:
                self._fire_timers(allowance)
            state.termination, has_more = rounds.run(allowance, picks), False
        except Paused:
            state.termination, has_more = Termination.BUDGET_SPENT, True
        allowance.close()
        state.activity.rounds += 1
        self.cuts = None
        if not (is_exact := was_exact and rounds.picker.is_exact()) or has_more:
            after = allowance.actions if has_more else None
            self.cuts = Cuts(after, None if is_exact else rounds.picks)
        self._deadline = self.now if has_more else self._next_timer()

        decisions, state.decisions = state.decisions, []
        if state.counters.clock_offset:
            clock.stamp(state, decisions)
        if not self._is_served:
            state.unsaved.clear()
            state.answers.clear()
        return decisions

    def _fire_timers(self, allowance: Allowance) -> None:
        state = self._state
        if state.fleet.nodes:
            nodes.fire_timers(state, allowance.begin_action)
        timers = state.workload_timers
        while timers and (time := timers.lowest()) is not None and time <= state.now:
            workload = timers.first()
            if (deadline := next_deadline(state, workload)) == time:
                allowance.begin_action()
                if workload.phase is Phase.INELIGIBLE or workload.phase is Phase.ARRAY:
                    eligibility.on_timer(state, workload)
                else:
                    evictions.on_timer(state, workload)
                state.effort.units += _TIMER_UNITS
            else:
                timers.set(workload, workload.arrival, deadline)
                state.effort.units += 1
                state.effort.pause_if_spent()
