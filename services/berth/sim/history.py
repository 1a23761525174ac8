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
from berth.sim.script import Arrival, Behaviour, Ending

# What is like a workload: the tasks of an array, a queue's class, or with None the whole pool.
_Kind = str | tuple[str, str] | None


@dataclass(slots=True)
class _Recorded:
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
        self.arrivals: list[Arrival] = []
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
        self._all: list[_Recorded] = []
        self._submitted: dict[str, _Recorded] = {}
        self._open: dict[str, _Recorded] = {}

    def inherit(self, workload: WorkloadStatus) -> Behaviour:
        """Know of a workload that was queued before the record begins."""
        work = self._open[workload.id] = _Recorded(workload.id, (workload.queue, workload.class_))
        work.queued, work.array = True, workload.array
        self._all.append(work)
        if workload.state != "waiting":
            work.admitted_at = workload.since
        if workload.state == "evicting":
            work.evicted_at = workload.since
        return work.behaviour

    def inherit_nodes(self, nodes: Iterable[NodeStatus], now: int) -> None:
        for node in nodes:
            self._has_heartbeats |= not node.static and node.state != "lost"
            self.arrivals += self._fleet.inherit(node, now)
        self.end = now

    def set_node_timeout(self, seconds: float) -> None:
        self._fleet.timeout = to_millis(seconds)

    def add_events(self, step: Iterable[Event], now: int) -> None:
        for event in step:
            if isinstance(event, events.Submission):
                self.arrivals.append(Arrival(now, event, self._recorded_for(event).behaviour))
                if isinstance(event, events.Submitted):
                    self._has_workflows |= bool(event.after or event.not_before_time)
                    self._planned_until = max(self._planned_until, event.not_before_time or 0)
            elif isinstance(event, events.Cancelled | events.Reprioritized | events.GateChange):
                self._has_workflows |= isinstance(event, events.GateChange)
                self.arrivals.append(Arrival(now, event))
            elif isinstance(event, events.NodeStats | events.NodeCordoned | events.NodeRemoved):
                self._has_heartbeats |= isinstance(event, events.NodeStats) and not event.static
                self.arrivals += self._fleet.add(event, now)
                if isinstance(event, events.NodeCordoned):
                    self._planned_until = max(self._planned_until, event.end_time or 0)
            elif isinstance(event, events.Resumed):
                self._fleet.listened_until(self.end, now)
            elif isinstance(event, events.Completed) and event.outcome == "Failed":
                work = self._open.get(event.id) or self._submitted.get(event.id)
                if work:
                    work.failed_attempt = event.attempt
        self.end = now

    def _recorded_for(self, event: events.Submission) -> _Recorded:
        """A repeat, or a second try after a rejection, is the same work."""
        work = self._open.get(event.id) or self._submitted.get(event.id)
        if work is None:
            work = _Recorded(event.id, (event.queue, event.class_), declared_run(event))
            self._submitted[event.id] = work
        return work

    def add_decision(self, decision: AnyDecision) -> None:
        if isinstance(decision, decisions.ConfigAccepted):
            self.configs += 1
            self.config_time = decision.time if self.config_time is None else self.config_time
            self.set_node_timeout(decision.config.settings.node_timeout_seconds)
        elif isinstance(decision, decisions.Queued) and decision.array is not None:
            if array := self._open.get(decision.array):  # Otherwise the task was inherited.
                self._add_task(array, decision)
        elif isinstance(decision, decisions.Queued | decisions.ArrayQueued):
            if work := self._submitted.pop(decision.id, None):
                work.array = work.id if isinstance(decision, decisions.ArrayQueued) else None
                self._note_queued(work)
        elif isinstance(decision, decisions.Rejected):
            if decision.id in self._submitted:
                self._all.append(self._submitted[decision.id])
        elif isinstance(decision, decisions.ArrayFinished):
            self._open.pop(decision.id, None)
            if decision.reason == CancelReason.TOO_MANY_FAILURES:
                self._aborted_arrays.add(decision.id)
        elif isinstance(decision, decisions.WorkloadDecision) and decision.id in self._open:
            self._follow(self._open[decision.id], decision)

    def _note_queued(self, work: _Recorded) -> None:
        work.queued = True
        self._open[work.id] = work
        self._all.append(work)

    def _add_task(self, array: _Recorded, queued: decisions.Queued) -> None:
        task = _Recorded(queued.id, array.group, array.declared_run, array.id)
        tasks = array.behaviour.tasks = array.behaviour.tasks or {}
        tasks[queued.index or 0] = task.behaviour
        self._note_queued(task)

    def _follow(self, work: _Recorded, decision: AnyDecision) -> None:
        if isinstance(decision, decisions.Admitted):
            work.admitted_at = decision.time
        elif isinstance(decision, decisions.Evicted) and work.admitted_at is not None:
            work.evicted_at = decision.time
            work.abandoned = decision.reason is EvictionReason.LEASE_EXPIRED
            if decision.reason is EvictionReason.GANG_FAILED:
                work.add_ending(Ending(decision.time - work.admitted_at, "Failed"))
                work.ended = True
            work.cut_off = decision.reason in (
                EvictionReason.CANCELLED,
                EvictionReason.RUNTIME_EXCEEDED,
            )
        elif isinstance(decision, decisions.Requeued | decisions.Finished):
            if work.admitted_at is not None:
                self._release(work, decision, decision.time - work.admitted_at)
            if isinstance(decision, decisions.Finished):
                del self._open[work.id]
            else:
                work.ended = work.cut_off = False

    def _release(
        self, work: _Recorded, end: decisions.Requeued | decisions.Finished, ran: int
    ) -> None:
        outcome = end.outcome if isinstance(end, decisions.Finished) else None
        if outcome is Outcome.SUCCEEDED:
            work.add_ending(Ending(ran))
            work.ended = True
        elif work.evicted_at is not None and not work.abandoned:
            if not end.forced:
                work.stop_after = end.time - work.evicted_at
            elif end.time > work.evicted_at:  # With no grace at all, it had no chance to stop.
                work.stop_after = FOR_EVER
        elif _has_failed(work, end):
            work.add_ending(Ending(ran, "Failed"))
            work.ended = True
        else:
            work.add_ending(Ending(ran, "Stopped"))
        work.longest_attempt = max(work.longest_attempt, ran)
        work.admitted_at = work.evicted_at = None
        work.abandoned = False

    def close(self) -> None:
        """Settle the run times that the record does not show."""
        self._fleet.listened_until(self.end, self.end)
        self.arrivals += self._fleet.arrivals
        self.arrivals.sort(key=lambda arrival: arrival.time)
        recorded = list({id(work): work for work in self._all}.values())
        _settle_stops(recorded)
        runs: dict[_Kind, list[int]] = defaultdict(list)
        for work in recorded:
            if work.ended:
                self.ended.add(work.id)
                for kind in work.kinds():
                    runs[kind].append(work.behaviour.endings[-1].after)
        typical = {kind: median_low(times) for kind, times in runs.items()}
        declared = endless = guessed = 0
        for work in (work for work in recorded if not work.ended):
            counts = work.queued and work.array != work.id
            # The failures that cut a task off may now be waiting for its room.
            work.cut_off &= work.array not in self._aborted_arrays
            if work.declared_run is not None:
                work.add_ending(Ending(work.declared_run))
                declared += counts
            elif work.cut_off or work.admitted_at is not None or not typical:
                if work.behaviour.endings:
                    work.add_ending(Ending(FOR_EVER))
                endless += counts
            else:
                run = next(typical[kind] for kind in work.kinds() if kind in typical)
                work.add_ending(Ending(max(run, work.longest_attempt + 1)))
                guessed += counts
        self._state_assumptions(declared, endless, guessed)
        if rejected := sum(not work.queued for work in recorded):
            self.assumptions.append(f"{rejected:,} were rejected, and count as never started.")

    def has_open_work(self) -> bool:
        return bool(self._open)

    def has_work_in_flight(self) -> bool:
        """Whether anything ran at the end, or may have waited for a time that was still to come."""
        if self._open and self._planned_until > self.end:
            return True
        return any(work.admitted_at is not None for work in self._open.values())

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


def _has_failed(work: _Recorded, end: decisions.Requeued | decisions.Finished) -> bool:
    """The decision says. A report may have been stale, and is all that Berth 0.1 left of it."""
    if isinstance(end, decisions.Finished):
        return end.outcome is Outcome.FAILED
    return end.reason == Outcome.FAILED if end.reason else work.failed_attempt == end.attempt


def _settle_stops(recorded: list[_Recorded]) -> None:
    """Work that was never evicted is taken to stop as promptly as the others did."""
    seen = [work.stop_after for work in recorded if work.stop_after is not None]
    typical = median_low(seen or [0])
    for work in recorded:
        if work.evicted_at is not None:
            work.behaviour.stop_after = FOR_EVER  # It had not let go when the record ended.
        else:
            work.behaviour.stop_after = typical if work.stop_after is None else work.stop_after
