"""Recorded events and decisions, turned back into a script that another config can be tried on."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import median_low

import orjson

from berth.model import decisions, events
from berth.model.decisions import AnyDecision, EvictionReason, Outcome
from berth.model.events import Event
from berth.model.limits import to_millis
from berth.model.status import WorkloadStatus
from berth.sim.recorded_fleet import RecordedFleet
from berth.sim.script import RUNTIME_KEY, Behaviour, Cue, Ending

# Longer than any history, in milliseconds.
_FOR_EVER = 10**13


@dataclass(slots=True)
class _Life:
    """What the record shows of one workload."""

    id: str
    group: tuple[str, str]
    declared_run: int | None = None
    behaviour: Behaviour = field(default_factory=Behaviour)
    # Of the attempt that holds resources.
    admitted_at: int | None = None
    evicted_at: int | None = None
    failed_attempt: int = 0
    longest_attempt: int = 0
    stop_after: int | None = None
    queued: bool = False
    # It came to its last ending by itself. Or it was ended while it ran, and so for good.
    ended: bool = False
    cut_off: bool = False

    def add_ending(self, ending: Ending) -> None:
        self.behaviour.endings += (ending,)


class History:
    """Give it events and decisions in the order of their times, events first, then `close`."""

    def __init__(self) -> None:
        self.cues: list[Cue] = []
        self.config_time: int | None = None
        self.configs = 0
        self.end = 0
        # The ids that ended by themselves, and what was assumed of the others.
        self.ended: set[str] = set()
        self.assumptions: list[str] = []
        self._fleet = RecordedFleet()
        self._has_heartbeats = False
        self._lives: list[_Life] = []
        self._submitted: dict[str, _Life] = {}
        self._open: dict[str, _Life] = {}

    def inherit(self, workload: WorkloadStatus) -> Behaviour:
        """Know of a workload that was queued before the record begins."""
        life = self._open[workload.id] = _Life(workload.id, (workload.queue, workload.class_))
        life.queued = True
        self._lives.append(life)
        if workload.state != "waiting":
            life.admitted_at = workload.since
        if workload.state == "evicting":
            life.evicted_at = workload.since
        return life.behaviour

    def set_node_timeout(self, seconds: float) -> None:
        self._fleet.timeout = to_millis(seconds)

    def add_events(self, step: Iterable[Event], now: int) -> None:
        for event in step:
            if isinstance(event, events.Submission):
                self.cues.append(Cue(now, event, self._life_of(event).behaviour))
            elif isinstance(event, events.Cancelled | events.Reprioritized):
                self.cues.append(Cue(now, event))
            elif isinstance(event, events.NodeStats | events.NodeCordoned | events.NodeRemoved):
                self._has_heartbeats |= isinstance(event, events.NodeStats) and not event.static
                self.cues += self._fleet.add(event, now)
            elif isinstance(event, events.Resumed):
                self._fleet.listened_until(self.end, now)
            elif isinstance(event, events.Completed) and event.outcome == "Failed":
                life = self._open.get(event.id) or self._submitted.get(event.id)
                if life:
                    life.failed_attempt = event.attempt
        self.end = now

    def _life_of(self, event: events.Submission) -> _Life:
        """A repeat, or a second try after a rejection, is the same work."""
        life = self._open.get(event.id) or self._submitted.get(event.id)
        if life is None:
            life = _Life(event.id, (event.queue, event.class_), _declared_run(event))
            self._submitted[event.id] = life
        return life

    def add_decision(self, decision: AnyDecision) -> None:
        if isinstance(decision, decisions.ConfigAccepted):
            self.configs += 1
            self.config_time = decision.time if self.config_time is None else self.config_time
            self.set_node_timeout(decision.config.settings.node_timeout_seconds)
        elif isinstance(decision, decisions.Queued | decisions.Rejected):
            if isinstance(decision, decisions.Queued) and decision.id in self._submitted:
                life = self._open[decision.id] = self._submitted.pop(decision.id)
                life.queued = True
                self._lives.append(life)
            elif decision.id in self._submitted:
                self._lives.append(self._submitted[decision.id])
        elif isinstance(decision, decisions.WorkloadDecision) and decision.id in self._open:
            self._follow(self._open[decision.id], decision)

    def _follow(self, life: _Life, decision: AnyDecision) -> None:
        if isinstance(decision, decisions.Admitted):
            life.admitted_at = decision.time
        elif isinstance(decision, decisions.Evicted) and life.admitted_at is not None:
            life.evicted_at = decision.time
            if decision.reason is EvictionReason.GANG_FAILED:
                life.add_ending(Ending(decision.time - life.admitted_at, "Failed"))
                life.ended = True
            life.cut_off = decision.reason in (
                EvictionReason.CANCELLED,
                EvictionReason.RUNTIME_EXCEEDED,
            )
        elif isinstance(decision, decisions.Requeued | decisions.Finished):
            if life.admitted_at is not None:
                self._release(life, decision, decision.time - life.admitted_at)
            if isinstance(decision, decisions.Finished):
                del self._open[life.id]
            else:
                life.ended = life.cut_off = False

    def _release(self, life: _Life, end: decisions.Requeued | decisions.Finished, ran: int) -> None:
        outcome = end.outcome if isinstance(end, decisions.Finished) else None
        if outcome is Outcome.SUCCEEDED:
            life.add_ending(Ending(ran))
            life.ended = True
        elif life.evicted_at is not None:
            if not end.forced:
                life.stop_after = end.time - life.evicted_at
            elif end.time > life.evicted_at:  # With no grace at all, it had no chance to stop.
                life.stop_after = _FOR_EVER
        elif outcome is Outcome.FAILED or life.failed_attempt == end.attempt:
            life.add_ending(Ending(ran, "Failed"))
            life.ended = True
        else:
            life.add_ending(Ending(ran, "Stopped"))
        life.longest_attempt = max(life.longest_attempt, ran)
        life.admitted_at = life.evicted_at = None

    def close(self) -> None:
        """Settle the run times that the record does not show."""
        self._fleet.listened_until(self.end, self.end)
        self.cues += self._fleet.cues
        self.cues.sort(key=lambda cue: cue.time)
        lives = list({id(life): life for life in self._lives}.values())
        _settle_stops(lives)
        runs: dict[tuple[str, str] | None, list[int]] = defaultdict(list)
        for life in lives:
            if life.ended:
                self.ended.add(life.id)
                for group in life.group, None:
                    runs[group].append(life.behaviour.endings[-1].after)
        typical = {group: median_low(times) for group, times in runs.items()}
        declared = endless = guessed = 0
        for life in (life for life in lives if not life.ended):
            if life.declared_run is not None:
                life.add_ending(Ending(life.declared_run))
                declared += life.queued
            elif life.cut_off or life.admitted_at is not None or not typical:
                if life.behaviour.endings:
                    life.add_ending(Ending(_FOR_EVER))
                endless += life.queued
            else:
                run = typical.get(life.group, typical[None])
                life.add_ending(Ending(max(run, life.longest_attempt + 1)))
                guessed += life.queued
        self._state_assumptions(declared, endless, guessed)
        if rejected := sum(not life.queued for life in lives):
            self.assumptions.append(f"{rejected:,} were rejected, and count as never started.")

    def has_open_work(self) -> bool:
        return bool(self._open)

    def has_running_work(self) -> bool:
        return any(life.admitted_at is not None for life in self._open.values())

    def _state_assumptions(self, declared: int, endless: int, guessed: int) -> None:
        say = self.assumptions.append
        say(
            "Each attempt runs as long as the recorded one did, from its new start, and an "
            "eviction loses all progress. Submissions, cancels and nodes keep their times."
        )
        if not declared + endless + guessed:
            say("There is no work that never finished, so no run time had to be assumed.")
        if declared:
            say(f"{declared:,} never finished, and run for their payload's {RUNTIME_KEY}.")
        if endless:
            say(
                f"{endless:,} never finished and have no known run time: they are assumed to hold "
                "their resources until their cancel, their run time limit or the end."
            )
        if guessed:
            say(
                f"{guessed:,} never finished and were last seen waiting: they are "
                "assumed to run for the median time of their queue and class, or else of the pool."
            )
        if self.configs > 1:
            say(f"The new config stands for all {self.configs:,} recorded ones.")
        if self._has_heartbeats:
            say("Nodes come and go with their heartbeats. Pressure and restarts are left out.")


def _settle_stops(lives: list[_Life]) -> None:
    """Work that was never evicted is taken to stop as promptly as the others did."""
    seen = [life.stop_after for life in lives if life.stop_after is not None]
    typical = median_low(seen or [0])
    for life in lives:
        if life.evicted_at is not None:
            life.behaviour.stop_after = _FOR_EVER  # It had not let go when the record ended.
        else:
            life.behaviour.stop_after = typical if life.stop_after is None else life.stop_after


def _declared_run(event: events.Submission) -> int | None:
    if event.payload is not events.NO_PAYLOAD:
        with suppress(orjson.JSONDecodeError):
            payload = orjson.loads(bytes(event.payload))
            run = payload.get(RUNTIME_KEY) if isinstance(payload, dict) else None
            if type(run) is int and 0 <= run <= _FOR_EVER:
                return run
    return None
