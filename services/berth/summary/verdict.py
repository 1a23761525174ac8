"""Whether a group of workloads gains or loses from one run to another, and why.

Each workload is held against itself. How far it gets comes first, since work that is rejected or
killed shortens every wait. Only then do waits count, and only those that both runs have.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from berth.model.timetext import format_duration
from berth.summary.results import End, Result

Verdict = Literal["gains", "loses", "mixed", "same"]

RULE = (
    "To gain is to have fewer workloads rejected, unstarted or cut short, or else a mean wait "
    "over 5% shorter for the same workloads. Mixed is fewer of one kind and more of another."
)

# A smaller change of a wait or a run time counts as none.
_TOLERANCE = 0.05

# How far a workload got. Nobody knows how far running work will.
_QUEUED, _CUT_SHORT = 1, 2
_RANKS = {
    End.REJECTED: 0,
    End.NEVER_STARTED: _QUEUED,
    End.DROPPED: _QUEUED,
    End.KILLED: _CUT_SHORT,
    End.EVICTED: _CUT_SHORT,
    End.REQUEUED: _CUT_SHORT,
    End.CANCELLED: 3,
    End.RUNNING: 3,
    End.FAILED: 4,
    End.SUCCEEDED: 5,
}
_ABSENT = Result("", "", "")


class Setback(NamedTuple):
    end: End
    reason: str | None = None

    def __str__(self) -> str:
        return f"{self.end.value} ({self.reason})" if self.reason else self.end.value


class Balance:
    """`cut_off` is when the first run ended, if its open work would have gone on after that."""

    def __init__(self, cut_off: int | None) -> None:
        self._cut_off = cut_off
        # By what befell them in the second run, and by what they were spared.
        self._worse: Counter[Setback] = Counter()
        self._better: Counter[Setback] = Counter()
        # Those that are spared one setback, only to meet a later one.
        self._in_vain: Counter[tuple[Setback, Setback]] = Counter()
        self._killed_sooner = 0
        self._waits = self._waited_before = self._waited_after = 0

    def add(self, before: Result | None, after: Result | None) -> None:
        before, after = before or _ABSENT, after or _ABSENT
        if before.wait is not None and after.wait is not None:
            # Work that was rejected and sent again has waited since its first try.
            first_try = min(before.submitted, after.submitted)
            self._waits += 1
            self._waited_before += before.wait + before.submitted - first_try
            self._waited_after += after.wait + after.submitted - first_try
        if before.end is after.end:
            if after.end is End.KILLED:
                self._killed_sooner += self._ran_less(after, before)
        elif self._is_worse(after, before):
            self._worse[Setback(after.end, after.rejection)] += 1
        elif self._is_worse(before, after) and not self._is_too_late(before, after):
            spared = Setback(before.end, before.rejection)
            if _RANKS[after.end] > _CUT_SHORT:
                self._better[spared] += 1
            else:
                self._in_vain[spared, Setback(after.end)] += 1

    @property
    def worse_off(self) -> int:
        return self._worse.total() + self._killed_sooner

    @property
    def better_off(self) -> int:
        return self._better.total() + self._in_vain.total()

    @property
    def wait_change(self) -> int:
        return self._waited_after - self._waited_before

    def verdict(self) -> Verdict:
        # Where a full queue only rejects other workloads than before, the two cancel out.
        lost = (self._worse - self._better).total() + self._killed_sooner
        won = (self._better - self._worse).total()
        if lost > won:
            return "loses"
        if won:
            return "mixed" if lost else "gains"
        if self._in_vain:
            return "mixed"
        if not self._waits_differ():
            return "same"
        return "gains" if self.wait_change < 0 else "loses"

    def reasons(self) -> Iterator[str]:
        for setback, count in self._worse.most_common():
            yield f"{count:,} newly {setback}"
        if self._killed_sooner:
            yield f"{self._killed_sooner:,} killed sooner"
        for setback, count in self._better.most_common():
            yield f"{count:,} no longer {setback}"
        for (spared, met), count in self._in_vain.most_common():
            yield f"{count:,} no longer {spared}, but {met}"
        if self._waits_differ():
            totals = self._waited_before, self._waited_after
            before, after = (format_duration(total // self._waits) for total in totals)
            yield f"mean wait from {before} to {after} for the {self._waits:,} started in both"

    def _waits_differ(self) -> bool:
        # Means are in whole milliseconds.
        return abs(self.wait_change) > max(_TOLERANCE * self._waited_before, self._waits - 1, 0)

    def _is_worse(self, result: Result, other: Result) -> bool:
        rank, other_rank = _RANKS[result.end], _RANKS[other.end]
        if End.RUNNING not in (result.end, other.end):
            return rank < other_rank
        if rank == _CUT_SHORT and self._cut_off is not None:
            # The one that still runs may yet meet the same end.
            return self._ran_less(result, other)
        return rank <= _CUT_SHORT

    def _is_too_late(self, before: Result, after: Result) -> bool:
        """Whether it started after the first run's end, when that might have started it too."""
        cut_off = self._cut_off
        return before.is_open and cut_off is not None and (after.admitted or 0) > cut_off

    def _ran_less(self, result: Result, other: Result) -> bool:
        return self._ran(result) < (1 - _TOLERANCE) * self._ran(other)

    def _ran(self, result: Result) -> int:
        """How long its last attempt is known to have been left alone."""
        until = self._cut_off if result.evicted is None else result.evicted
        return 0 if until is None or result.admitted is None else max(0, until - result.admitted)
