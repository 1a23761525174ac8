"""When the recorder commits, and which summaries it publishes then.

Every queue's means move with every decision's time, so all summaries are always a little stale.
A commit publishes those that decisions were about. A sweep publishes the rest, once the stream
is quiet. The pauses grow with the work that each takes, which bounds its share of the time.
"""

_SHORTEST_PAUSE_SECONDS = 0.5
_SHORTEST_SILENCE_SECONDS = 0.25
_BUSY_SWEEP_SECONDS = 15.0
_IDLE_POLL_SECONDS = 5.0

_CHANGED_SUMMARIES_A_SECOND = 500
_SWEPT_SUMMARIES_A_SECOND = 200
_OPEN_WORKLOADS_A_SECOND = 300_000


class Schedule:
    """Times are the event loop's. A new schedule owes a sweep, which a crash may have cut off."""

    def __init__(self, now: float) -> None:
        self._unsaved = False
        self._unswept = True
        self._heard = self._swept = self._next_commit = now
        self._summaries = 0

    def heard(self, now: float) -> None:
        self._unsaved = self._unswept = True
        self._heard = now

    def commit_due(self, now: float) -> bool:
        return self._unsaved and now >= self._next_commit

    def sweep_due(self, now: float) -> bool:
        return self._unswept and now >= self._next_sweep()

    def poll_timeout(self, now: float) -> float:
        """How long to wait for decisions before something else is due."""
        due = self._next_commit if self._unsaved else self._next_sweep()
        return max(0.01, due - now) if self._unswept else _IDLE_POLL_SECONDS

    def committed(
        self, now: float, *, sweep: bool, changed: int, summaries: int, open_workloads: int
    ) -> None:
        work = changed / _CHANGED_SUMMARIES_A_SECOND + open_workloads / _OPEN_WORKLOADS_A_SECOND
        self._next_commit = now + max(_SHORTEST_PAUSE_SECONDS, work)
        self._unsaved = False
        self._summaries = summaries
        if sweep:
            self._unswept, self._swept = False, now

    def _next_sweep(self) -> float:
        pause = self._summaries / _SWEPT_SUMMARIES_A_SECOND
        quiet = self._heard + max(_SHORTEST_SILENCE_SECONDS, pause / 4)
        overdue = self._swept + max(_BUSY_SWEEP_SECONDS, 10 * pause)
        return max(self._next_commit, self._swept + pause, min(quiet, overdue))
