"""Recorded events and decisions, turned back into a script that another config can be tried on."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median_low

from berth.importers.traces.source import FOR_EVER, RUNTIME_KEY, declared_run
from berth.model import decisions, events
from berth.model.decisions import AnyDecision, CancelReason, EvictionReason, Outcome
from berth.model.events import Event
from berth.model.limits import to_millis
from berth.model.status import NodeStatus, WorkloadStatus
from berth.sim.recorded_fleet import RecordedFleet
from berth.sim.script import Behaviour, Cue, Ending

# What is like a workload: the tasks of an array, a queue's class, or with None the whole pool.
_Kind = str | tuple[str, str] | None


@dataclass(slots=True)
class _Life:
    """What the record shows of one workload. An array's stands for tasks that it does not show."""

    id: str
    group: tuple[str, str]
    declared_run: int | None = None
    # Of a task, or of the array itself.
    array: str | None = None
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
    # The attempt's downstream system fell silent, as it would have under any config.
    abandoned: bool = False

    def kinds(self) -> tuple[_Kind, ...]:
        """The most alike come first."""
        return (self.array, self.group, None) if self.array else (self.group, None)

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
        self._has_heartbeats = self._has_workflows = False
        # The latest time at which anything was planned to become possible.
        self._planned_until = 0
        self._aborted_arrays: set[str] = set()
        self._lives: list[_Life] = []
        self._submitted: dict[str, _Life] = {}
        self._open: dict[str, _Life] = {}

    def inherit(self, workload: WorkloadStatus) -> Behaviour:
        """Know of a workload that was queued before the record begins."""
        life = self._open[workload.id] = _Life(workload.id, (workload.queue, workload.class_))
        life.queued, life.array = True, workload.array
        self._lives.append(life)
        if workload.state != "waiting":
            life.admitted_at = workload.since
        if workload.state == "evicting":
            life.evicted_at = workload.since
        return life.behaviour

    def inherit_nodes(self, nodes: Iterable[NodeStatus], now: int) -> None:
        for node in nodes:
            self._has_heartbeats |= not node.static and node.state != "lost"
            self.cues += self._fleet.inherit(node, now)
        self.end = now

    def set_node_timeout(self, seconds: float) -> None:
        self._fleet.timeout = to_millis(seconds)

    def add_events(self, step: Iterable[Event], now: int) -> None:
        for event in step:
            if isinstance(event, events.Submission):
                self.cues.append(Cue(now, event, self._life_of(event).behaviour))
                if isinstance(event, events.Submitted):
                    self._has_workflows |= bool(event.after or event.not_before_time)
                    self._planned_until = max(self._planned_until, event.not_before_time or 0)
            elif isinstance(event, events.Cancelled | events.Reprioritized | events.GateChange):
                self._has_workflows |= isinstance(event, events.GateChange)
                self.cues.append(Cue(now, event))
            elif isinstance(event, events.NodeStats | events.NodeCordoned | events.NodeRemoved):
                self._has_heartbeats |= isinstance(event, events.NodeStats) and not event.static
                self.cues += self._fleet.add(event, now)
                if isinstance(event, events.NodeCordoned):
                    self._planned_until = max(self._planned_until, event.end_time or 0)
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
            life = _Life(event.id, (event.queue, event.class_), declared_run(event))
            self._submitted[event.id] = life
        return life

    def add_decision(self, decision: AnyDecision) -> None:
        if isinstance(decision, decisions.ConfigAccepted):
            self.configs += 1
            self.config_time = decision.time if self.config_time is None else self.config_time
            self.set_node_timeout(decision.config.settings.node_timeout_seconds)
        elif isinstance(decision, decisions.Queued) and decision.array is not None:
            if array := self._open.get(decision.array):  # Otherwise the task was inherited.
                self._add_task(array, decision)
        elif isinstance(decision, decisions.Queued | decisions.ArrayQueued):
            if life := self._submitted.pop(decision.id, None):
                life.array = life.id if isinstance(decision, decisions.ArrayQueued) else None
                self._let_in(life)
        elif isinstance(decision, decisions.Rejected):
            if decision.id in self._submitted:
                self._lives.append(self._submitted[decision.id])
        elif isinstance(decision, decisions.ArrayFinished):
            self._open.pop(decision.id, None)
            if decision.reason == CancelReason.TOO_MANY_FAILURES:
                self._aborted_arrays.add(decision.id)
        elif isinstance(decision, decisions.WorkloadDecision) and decision.id in self._open:
            self._follow(self._open[decision.id], decision)

    def _let_in(self, life: _Life) -> None:
        life.queued = True
        self._open[life.id] = life
        self._lives.append(life)

    def _add_task(self, array: _Life, queued: decisions.Queued) -> None:
        task = _Life(queued.id, array.group, array.declared_run, array.id)
        tasks = array.behaviour.tasks = array.behaviour.tasks or {}
        tasks[queued.index or 0] = task.behaviour
        self._let_in(task)

    def _follow(self, life: _Life, decision: AnyDecision) -> None:
        if isinstance(decision, decisions.Admitted):
            life.admitted_at = decision.time
        elif isinstance(decision, decisions.Evicted) and life.admitted_at is not None:
            life.evicted_at = decision.time
            life.abandoned = decision.reason is EvictionReason.LEASE_EXPIRED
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
        elif life.evicted_at is not None and not life.abandoned:
            if not end.forced:
                life.stop_after = end.time - life.evicted_at
            elif end.time > life.evicted_at:  # With no grace at all, it had no chance to stop.
                life.stop_after = FOR_EVER
        elif _has_failed(life, end):
            life.add_ending(Ending(ran, "Failed"))
            life.ended = True
        else:
            life.add_ending(Ending(ran, "Stopped"))
        life.longest_attempt = max(life.longest_attempt, ran)
        life.admitted_at = life.evicted_at = None
        life.abandoned = False

    def close(self) -> None:
        """Settle the run times that the record does not show."""
        self._fleet.listened_until(self.end, self.end)
        self.cues += self._fleet.cues
        self.cues.sort(key=lambda cue: cue.time)
        lives = list({id(life): life for life in self._lives}.values())
        _settle_stops(lives)
        runs: dict[_Kind, list[int]] = defaultdict(list)
        for life in lives:
            if life.ended:
                self.ended.add(life.id)
                for kind in life.kinds():
                    runs[kind].append(life.behaviour.endings[-1].after)
        typical = {kind: median_low(times) for kind, times in runs.items()}
        declared = endless = guessed = 0
        for life in (life for life in lives if not life.ended):
            counts = life.queued and life.array != life.id
            # The failures that cut a task off may now be waiting for its room.
            life.cut_off &= life.array not in self._aborted_arrays
            if life.declared_run is not None:
                life.add_ending(Ending(life.declared_run))
                declared += counts
            elif life.cut_off or life.admitted_at is not None or not typical:
                if life.behaviour.endings:
                    life.add_ending(Ending(FOR_EVER))
                endless += counts
            else:
                run = next(typical[kind] for kind in life.kinds() if kind in typical)
                life.add_ending(Ending(max(run, life.longest_attempt + 1)))
                guessed += counts
        self._state_assumptions(declared, endless, guessed)
        if rejected := sum(not life.queued for life in lives):
            self.assumptions.append(f"{rejected:,} were rejected, and count as never started.")

    def has_open_work(self) -> bool:
        return bool(self._open)

    def has_work_in_flight(self) -> bool:
        """Whether anything ran at the end, or may have waited for a time that was still to come."""
        if self._open and self._planned_until > self.end:
            return True
        return any(life.admitted_at is not None for life in self._open.values())

    def _state_assumptions(self, declared: int, endless: int, guessed: int) -> None:
        say = self.assumptions.append
        say(
            "Each attempt runs as long as the recorded one did, from its new start, and an "
            "eviction loses all progress. Submissions, cancels and nodes keep their times."
        )
        if self._has_workflows:
            say(
                "What depends on other work follows that work's new start or end. Holds, releases "
                "and start times keep their times."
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
                f"{guessed:,} never finished, and were last seen waiting or cancelled with their "
                "array: they are assumed to run for the median time of their array, or else of "
                "their queue and class, or else of the pool."
            )
        if self.configs > 1:
            say(f"The new config stands for all {self.configs:,} recorded ones.")
        if self._has_heartbeats:
            say("Nodes come and go with their heartbeats. Pressure and restarts are left out.")


def _has_failed(life: _Life, end: decisions.Requeued | decisions.Finished) -> bool:
    """The decision says. A report may have been stale, and is all that Berth 0.1 left of it."""
    if isinstance(end, decisions.Finished):
        return end.outcome is Outcome.FAILED
    return end.reason == Outcome.FAILED if end.reason else life.failed_attempt == end.attempt


def _settle_stops(lives: list[_Life]) -> None:
    """Work that was never evicted is taken to stop as promptly as the others did."""
    seen = [life.stop_after for life in lives if life.stop_after is not None]
    typical = median_low(seen or [0])
    for life in lives:
        if life.evicted_at is not None:
            life.behaviour.stop_after = FOR_EVER  # It had not let go when the record ended.
        else:
            life.behaviour.stop_after = typical if life.stop_after is None else life.stop_after
