"""What an executor's work function is given, and what it may raise."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from berth.client.values import Admission


class WorkFailed(Exception):
    """Raise this to fail the attempt with your own message and exit code."""

    def __init__(self, message: str, exit_code: int | None = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class Interrupted(Exception):
    """Raise this to give the attempt back. The workload is requeued, and no retry is used up."""


class Attempt:
    """One run of a workload. When it has to stop, its task is cancelled, once."""

    def __init__(self, admission: Admission) -> None:
        self.admission = admission
        self.id = admission.id
        self.number = admission.attempt
        self.payload: Any = admission.payload
        # Once it has to stop: an eviction's reason, `Released` or `Shutdown`.
        self.stop_reason: str | None = None
        self._due: float | None = None
        self._overdue = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def deadline(self) -> float | None:
        """The `time.time()` by which it must have stopped. It follows a clock that is set."""
        return None if self._due is None else time.time() + self._due - time.monotonic()

    @property
    def seconds_left(self) -> float | None:
        """Once it has to stop, the time until `overdue` returns."""
        if self._timer is None:
            return None
        return max(0, self._timer.when() - asyncio.get_running_loop().time())

    async def overdue(self) -> None:
        """Return just before the deadline, when it is time to stop by force."""
        await self._overdue.wait()

    def _stop_within(self, seconds: float, reason: str) -> None:
        seconds = max(seconds, 0)
        due = time.monotonic() + seconds
        if self._due is not None and self._due <= due:
            return
        self.stop_reason = self.stop_reason or reason
        self._due = due
        self._disarm()
        margin = min(0.5, seconds / 5)
        self._timer = asyncio.get_running_loop().call_later(seconds - margin, self._overdue.set)

    def _disarm(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def __repr__(self) -> str:
        return f"Attempt({self.id!r}, {self.number})"


# Returns None or 0 for success, or else an exit code.
Work = Callable[[Attempt], Awaitable[int | None]]
