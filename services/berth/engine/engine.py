"""The engine's face. One step applies events, fires timers and runs a round, in that order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from berth.engine.handlers import config as configure
from berth.engine.handlers import nodes as node_life
from berth.engine.handlers import reports
from berth.engine.handlers import submissions as intake
from berth.engine.lifecycle import announce, evictions
from berth.engine.lifecycle import transitions as lifecycle
from berth.engine.lifecycle.state import State
from berth.engine.persistence import storage
from berth.engine.query import View
from berth.engine.scheduling.round import run_round
from berth.model import events as ev
from berth.model.config import Config, Queue
from berth.model.decisions import Decision, RejectionReason
from berth.model.events import Event
from berth.model.limits import to_millis
from berth.model.rounds import Termination
from berth.model.state import Cuts, Facts, Phase
from berth.model.status import Tally

_MAX_BEFORE_CONFIG = Queue().max_pending


class Engine:
    """Decides. The same events at the same times give the same decisions, on any machine."""

    def __init__(self, saved: Iterable[Facts] | None = None) -> None:
        """`saved` is a snapshot's parts and then the later changes, or empty for a new pool.

        Without it the engine keeps no record of changes or activity, as nobody will collect it.
        """
        self._is_served = saved is not None
        self._state = storage.load(saved or ())
        self._state.activity.is_kept = self._is_served
        _absorb_fleet_changes(self._state)
        self.view = View(self._state)
        self.cuts: Cuts | None = None

    @property
    def now(self) -> int:
        return self._state.now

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

    def follow(self, facts: Facts) -> None:
        """Take a part of a snapshot, or what another engine's `changes` gave."""
        self._state = storage.load([*self.snapshot(), facts])
        _absorb_fleet_changes(self._state)
        self.view = View(self._state)

    def replay(
        self, events: Sequence[Event], now: int, *, timers: bool, cuts: Cuts | None
    ) -> list[Decision]:
        """Take a step again, given the `cuts` that it left."""
        return self.step(events, now, timers=timers)

    def step(
        self, events: Sequence[Event], now: int, *, timers: bool = True, max_bytes: int = 1 << 20
    ) -> list[Decision]:
        """Pass `timers=False` until the inputs have been read up to `now`: silence proves nothing.

        The engine keeps the events, and may change them.
        """
        state = self._state
        state.now = max(state.now, now)
        _expire_ids(state)
        for event in events:
            _apply(state, event)
        if timers:
            node_life.fire_timers(state)
            for workload in state.workload_timers.ring(state.now):
                evictions.on_timer(state, workload)
        for queue in state.queue_timers.ring(state.now):
            state.wake(queue)
        _absorb_fleet_changes(state)
        state.termination = run_round(state)
        state.activity.rounds += 1

        decisions, state.decisions = state.decisions, []
        if not self._is_served:
            state.unsaved.clear()
        return decisions

    def advance(self, events: Sequence[Event], now: int) -> list[Decision]:
        """A step in virtual time: earlier timers fire at their own times, and all is decided."""
        decisions = []
        while (deadline := self.next_deadline()) is not None and deadline < now:
            decisions += self.step((), deadline)
        decisions += self.step(events, now)
        while (deadline := self.next_deadline()) is not None and deadline <= now:
            decisions += self.step((), now)
        return decisions

    def next_deadline(self) -> int | None:
        """When to step again if no event comes. It may be early, but is never late."""
        state = self._state
        times = (
            state.resume_at,
            state.workload_timers.next_time(),
            state.queue_timers.next_time(),
            state.node_timers.next_time(),
            node_life.next_timeout(state),
        )
        return min([time for time in times if time is not None], default=None)

    def changes(self) -> Facts:
        """What has changed since the last call. Encode it before the next step."""
        return storage.changes(self._state)

    def snapshot(self) -> Iterator[Facts]:
        """The whole state, in parts. Encode them all before the next step."""
        return storage.snapshot(self._state)

    def take_tally(self) -> Tally:
        return self._state.activity.take_tally()


def _apply(state: State, event: Event) -> None:
    if state.config is None and isinstance(event, _NEED_A_CONFIG):
        _keep_for_first_config(state, event)
    else:
        _HANDLERS[type(event)](state, event)


def _keep_for_first_config(state: State, event: Event) -> None:
    if len(state.before_config) < _MAX_BEFORE_CONFIG:
        event.time = state.now if event.time is None else min(event.time, state.now)
        state.before_config.append(event)
        state.unsaved.before_config.append(event)
    elif isinstance(event, ev.Submission):
        message = f"the pool has no config, and {_MAX_BEFORE_CONFIG:,} events wait for one already"
        announce.rejected(state, event, RejectionReason.QUEUE_FULL, message)


def _on_config(state: State, event: ev.ConfigApplied) -> None:
    configure.on_applied(state, event)
    if state.config is not None:
        waiting, state.before_config = state.before_config, []
        for earlier in waiting:
            _apply(state, earlier)


def _on_adopted(state: State, event: ev.Adopted) -> None:
    intake.on_submission(state, event)
    if (workload := state.workloads.get(event.id)) and workload.spec is event:
        node_life.expect(state, workload)


def _on_resumed(state: State, _: ev.Resumed) -> None:
    state.counters.resumed = state.now
    node_life.watch_nodes(state, {}, [])  # Our own absence says nothing about the nodes.
    for workload in state.workloads.values():
        if workload.phase >= Phase.ADMITTED:
            lifecycle.set_timer(state, workload)


def _expire_ids(state: State) -> None:
    cutoff = state.now - to_millis(state.settings.id_retention_seconds)
    endings, cancels = state.endings, state.early_cancels
    while endings and next(iter(endings.values())).time <= cutoff:
        endings.popitem(last=False)
    while cancels and next(iter(cancels.values())) < cutoff:
        state.unsaved.early_cancels.append((*cancels.popitem(last=False)[0], None))


def _absorb_fleet_changes(state: State) -> None:
    """Nodes that came or went change the shares, and what could ever fit."""
    if not state.fleet.reshaped:
        return
    state.fleet.survey()
    if (scope := state.layout.shared_scope) is not None:
        state.layout.fleet_cohort.lendable = state.fleet.capacity
        state.stir(scope)
        for queue in scope.queues:
            queue.mark_reshared()
            queue.line.parking = None
            if queue.pending:
                state.wake(queue)


_NEED_A_CONFIG = (ev.Submission, ev.Cancelled, ev.Reprioritized, ev.Report)
_HANDLERS: dict[type, Callable[[State, Any], None]] = {
    ev.Submitted: intake.on_submission,
    ev.Adopted: _on_adopted,
    ev.Cancelled: intake.on_cancelled,
    ev.Reprioritized: intake.on_reprioritized,
    ev.Started: reports.on_started,
    ev.Stopped: reports.on_stopped,
    ev.Completed: reports.on_completed,
    ev.NodeStats: node_life.on_stats,
    ev.NodeCordoned: node_life.on_cordoned,
    ev.NodeRemoved: node_life.on_removed,
    ev.ConfigApplied: _on_config,
    ev.ConfigRefused: configure.on_refused,
    ev.Resumed: _on_resumed,
    ev.Tick: lambda state, event: None,
}
