"""What an executor needs of the thing that does the work, and that thing made from a function.

An attempt's calls come in this order: `start` (unless `list` gave it), `watch`, `forget`. `stop`
may come at any time, even before the others. A new attempt of the same id waits for them all.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple

from berth.client.execution.admissions import Holding
from berth.client.execution.attempt import Attempt, Interrupted, Work, WorkFailed
from berth.client.outages import logger
from berth.client.values import Admission


class Exit(NamedTuple):
    """How an attempt ended. An interrupted one is given back."""

    outcome: Literal["Succeeded", "Failed", "Interrupted"]
    exit_code: int | None = None
    message: str | None = None
    reason: Literal["OutOfMemory", "NodeFault"] | None = None
    cpu_seconds: float | None = None
    peak_memory_bytes: int | None = None


INTERRUPTED = Exit("Interrupted")


class Backend(ABC):
    """It waits out its own outages. An error that it raises ends the executor."""

    # Whether work goes on when its executor stops, for the next one to take over.
    keeps_work = True

    def accepts(self, holding: Holding) -> bool:
        """Whether this is its work, of all that is in its executor's queues and on its node.

        An eviction is asked about only if its attempt is unknown here, and a yes reports that as
        stopped. So say no unless it could be nobody else's.
        """
        return True

    @abstractmethod
    async def list(self, remembered: Sequence[Attempt]) -> Collection[Attempt]:
        """Take over what earlier executors started, and return it.

        With a ledger, that is `remembered`. Without one, this list is the only record: it has a
        `listed` attempt for all that was started and not forgotten, ended or not, and it is asked
        for again from time to time.
        """

    @abstractmethod
    async def start(self, attempt: Attempt) -> Exit | None:
        """Hand the work over, or say why it cannot begin. Without a ledger, `list` now has it."""

    @abstractmethod
    async def watch(self, attempt: Attempt, on_running: Callable[[], None]) -> Exit:
        """Return once nothing of it runs any more. Call `on_running` once its pods really run."""

    @abstractmethod
    def stop(self, attempt: Attempt) -> None:
        """End the work by the attempt's deadline. Called again if that moves closer."""

    async def forget(self, attempt: Attempt) -> None:
        """Without a ledger: it has ended and holds no resources, so `list` may leave it out."""
        return


def listed(id: str, number: int, seq: int, time: int) -> Attempt:
    """An attempt known only by its admission's `seq` and `time`.

    It gets the rest of its `admission` before `watch`, unless it has been evicted or released.
    """
    return Attempt(Admission(id, number, "", "", id, 0, seq, time, False, [], None))


class FunctionBackend(Backend):
    """Runs `work` in a task. After a restart, `recover` runs in its place."""

    keeps_work = False

    def __init__(self, work: Work, recover: Work | None = None) -> None:
        self._work = work
        self._recover = recover
        self._tasks: dict[Attempt, asyncio.Task[Exit]] = {}
        self._cancelled: set[Attempt] = set()

    async def list(self, remembered: Sequence[Attempt]) -> Collection[Attempt]:
        return remembered

    async def start(self, attempt: Attempt) -> None:
        self._call(self._work, attempt)

    async def watch(self, attempt: Attempt, on_running: Callable[[], None]) -> Exit:
        if attempt not in self._tasks:
            if self._recover is None:
                return INTERRUPTED
            self._call(self._recover, attempt)
        on_running()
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
