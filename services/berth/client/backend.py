"""What an executor needs of the thing that does the work, and that thing made from a function."""

import asyncio
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, Protocol

from berth.client.attempt import Attempt, Interrupted, Work, WorkFailed
from berth.client.outages import logger


class Exit(NamedTuple):
    """How an attempt ended. An interrupted one is given back."""

    outcome: Literal["Succeeded", "Failed", "Interrupted"]
    exit_code: int | None = None
    message: str | None = None
    reason: Literal["OutOfMemory", "NodeFault"] | None = None
    cpu_seconds: float | None = None
    peak_memory_bytes: int | None = None


INTERRUPTED = Exit("Interrupted")


class Backend(Protocol):
    # Whether work goes on when its executor stops, for the next one to take over.
    keeps_work: bool

    async def list(self, attempts: Sequence[Attempt]) -> Collection[Attempt]:
        """Take over what an earlier executor left unfinished, and say which of it still runs."""

    async def start(self, attempt: Attempt) -> Exit | None:
        """Begin the work, or say why it could not begin. Called at most once for an attempt."""

    async def watch(self, attempt: Attempt) -> Exit:
        """Wait for the end of work that was started or taken over."""

    def stop(self, attempt: Attempt) -> None:
        """End the work by the attempt's deadline. Called again if that moves closer."""


class FunctionBackend:
    """Runs `work` in a task. After a restart, `recover` runs in its place."""

    keeps_work = False

    def __init__(self, work: Work, recover: Work | None = None) -> None:
        self._work = work
        self._recover = recover
        self._tasks: dict[Attempt, asyncio.Task[Exit]] = {}
        self._cancelled: set[Attempt] = set()

    async def list(self, attempts: Sequence[Attempt]) -> Collection[Attempt]:
        return ()

    async def start(self, attempt: Attempt) -> None:
        self._call(self._work, attempt)

    async def watch(self, attempt: Attempt) -> Exit:
        if attempt not in self._tasks:
            if self._recover is None:
                return INTERRUPTED
            self._call(self._recover, attempt)
        try:
            end = await self._tasks[attempt]
            # Work that was told to stop is unfinished, however politely it returns.
            return INTERRUPTED if attempt.stop_reason and self._tasks[attempt].cancelling() else end
        finally:
            del self._tasks[attempt]
            self._cancelled.discard(attempt)

    def stop(self, attempt: Attempt) -> None:
        if attempt in self._tasks and attempt not in self._cancelled:
            self._cancelled.add(attempt)
            # Not at once: a task that is cancelled before its first step runs no cleanup.
            asyncio.get_running_loop().call_soon(self._tasks[attempt].cancel)

    def _call(self, work: Work, attempt: Attempt) -> None:
        self._tasks[attempt] = asyncio.create_task(_exit_of(work, attempt))
        if attempt.stop_reason:
            self.stop(attempt)


async def _exit_of(work: Work, attempt: Attempt) -> Exit:
    try:
        result = await work(attempt)
    except (asyncio.CancelledError, Interrupted):
        return INTERRUPTED
    except WorkFailed as error:
        code = error.exit_code
        return Exit("Failed", code if type(code) is int else None, str(error))
    except Exception as error:
        logger.exception("attempt %d of %r failed", attempt.number, attempt.id)
        return Exit("Failed", None, f"{type(error).__name__}: {error}")
    code = result if type(result) is int else None
    return Exit("Failed" if code else "Succeeded", code)
