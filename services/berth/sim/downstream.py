"""A stand-in for the system that runs the work: decisions in, reports out, on any clock."""

from collections.abc import Iterable
from heapq import heappop, heappush
from itertools import count

from msgspec import Struct

from berth.model.decisions import (
    Admitted,
    AnyDecision,
    ArrayFinished,
    ArrayQueued,
    Evicted,
    Finished,
    Queued,
    Rejected,
    Requeued,
)
from berth.model.events import Completed, Started, Stopped
from berth.model.limits import to_millis
from berth.sim.script import Behaviour

Report = Started | Stopped | Completed

_RENEWALS_A_LEASE = 3


class _Work(Struct, gc=False):
    behaviour: Behaviour
    queued: bool = False
    # The attempt that holds resources, or 0. And whether it is still to end by itself.
    attempt: int = 0
    undisturbed: bool = False
    endings_used: int = 0
    # Milliseconds from one `started` to the next, under a lease.
    renew_after: int = 0
    is_task: bool = False


class Downstream:
    """Starts what is admitted and stops what is evicted. An eviction loses all progress.

    Decisions about work that it was not told to `expect` are left alone. An array stands for
    its tasks, and is unfinished as long as any of them is, announced or not.
    """

    def __init__(self) -> None:
        self._work: dict[str, _Work] = {}
        # (when, a tie-break, the report, whether it is the attempt's own ending)
        self._due: list[tuple[int, int, Report, bool]] = []
        self._order = count()
        self._arrays = 0
        self.holding = self.finished = 0

    def __contains__(self, id_: str) -> bool:
        return id_ in self._work

    def unfinished(self) -> list[str]:
        """The ids by which all of it can be cancelled."""
        return [id_ for id_, work in self._work.items() if not work.is_task]

    def __bool__(self) -> bool:
        return bool(self._work)

    def __len__(self) -> int:
        """The unfinished workloads."""
        return len(self._work) - self._arrays

    def expect(self, id_: str, behaviour: Behaviour) -> None:
        work = self._work.get(id_)
        if work is None or not work.queued:
            self._work[id_] = _Work(behaviour)

    def take_over(self, id_: str, behaviour: Behaviour, attempt: int, since: int) -> None:
        """Know of work that was queued before. An `attempt` above 0 has been running `since`."""
        work = self._work[id_] = _Work(behaviour, queued=True)
        if attempt:
            self._plan(since, Started(id_, attempt))
            self._run(id_, work, attempt, since)

    def react(self, decisions: Iterable[AnyDecision], now: int) -> None:
        for decision in decisions:
            work = self._work.get(getattr(decision, "id", ""))
            if type(decision) is Queued:
                if decision.array in self._work and not (work and work.queued):
                    self._expect_task(decision)
                elif work is not None:
                    work.queued = True
            elif work is None:
                continue
            elif type(decision) is Admitted:
                if decision.lease_seconds:
                    work.renew_after = to_millis(decision.lease_seconds) // _RENEWALS_A_LEASE or 1
                self._plan(now, Started(decision.id, decision.attempt))
                self._run(decision.id, work, decision.attempt, now)
            elif type(decision) is Evicted:
                work.undisturbed = False
                self._plan(now + work.behaviour.stop_after, Stopped(decision.id, decision.attempt))
            elif type(decision) is Finished or type(decision) is Requeued:
                self.holding -= work.attempt > 0
                work.attempt, work.undisturbed = 0, False
                if type(decision) is Finished:
                    del self._work[decision.id]
                    self.finished += 1
            elif type(decision) is Rejected and not work.queued:
                del self._work[decision.id]
                self.finished += 1
            elif type(decision) is ArrayQueued:
                work.queued = True
                self._arrays += 1
            elif type(decision) is ArrayFinished:
                del self._work[decision.id]
                self._arrays -= work.queued

    def next_time(self) -> int | None:
        """When the next report is due."""
        due = self._due
        while due:
            time, _, report, is_ending = due[0]
            work = self._work.get(report.id)
            if work and work.attempt == report.attempt and (work.undisturbed or not is_ending):
                return time
            heappop(due)
        return None

    def take_due(self, now: int) -> list[Report]:
        reports = []
        while (time := self.next_time()) is not None and time <= now:
            _, _, report, is_ending = heappop(self._due)
            work = self._work[report.id]
            work.endings_used += is_ending
            if work.renew_after and type(report) is Started:
                self._plan(now + work.renew_after, Started(report.id, report.attempt))
            reports.append(report)
        return reports

    def _expect_task(self, task: Queued) -> None:
        assert task.array is not None and task.index is not None
        shared = self._work[task.array].behaviour
        behaviour = shared.tasks.get(task.index, shared) if shared.tasks else shared
        self._work[task.id] = _Work(behaviour, queued=True, is_task=True)

    def _run(self, id_: str, work: _Work, attempt: int, now: int) -> None:
        self.holding += 1
        work.attempt, work.undisturbed = attempt, True
        if endings := work.behaviour.endings:
            after, outcome = endings[min(work.endings_used, len(endings) - 1)]
            report: Report = (
                Stopped(id_, attempt)
                if outcome == "Stopped"
                else Completed(id_, attempt, outcome=outcome)
            )
            self._plan(now + after, report, is_ending=True)

    def _plan(self, time: int, report: Report, *, is_ending: bool = False) -> None:
        heappush(self._due, (time, next(self._order), report, is_ending))
