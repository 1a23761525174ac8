"""A downstream system's duties, around one function that does the work.

An attempt goes into the ledger before it starts and again before its end is reported. So after a
crash it is never started again, and a known result is never lost.
"""

import asyncio
from collections.abc import Collection
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial

from berth.client.admissions import Changes, Holding, nodes_of
from berth.client.attempt import Attempt, Interrupted, Work, WorkFailed
from berth.client.ledger import Ending, Ledger
from berth.client.outages import logger, persist
from berth.client.transport import Transport
from berth.client.values import Admission
from berth.model.decisions import Admitted, Evicted
from berth.model.events import Completed, Report, RunningAttempt, Started, Stopped
from berth.runtime.clock import wall_clock

# How long work has to stop when its executor stops.
SHUTDOWN_GRACE_SECONDS = 10.0
_LAST_REPORTS_SECONDS = 3.0
# A report that a broker took can still be lost on its way, so an unanswered end is repeated.
_REPEAT_SECONDS = 30.0
_MAX_MESSAGE_LENGTH = 1000
_MAX_EXIT_CODE = (1 << 63) - 1


@dataclass(eq=False)
class _Run:
    admitted: Admitted
    ending: Ending | None = None
    attempt: Attempt | None = None
    task: asyncio.Task[None] | None = None
    released: bool = False

    def is_held_by(self, holding: Holding | None) -> bool:
        if isinstance(holding, Admitted):
            return (holding.seq, holding.time) == (self.admitted.seq, self.admitted.time)
        return holding is not None and holding.attempt == self.admitted.attempt

    def stop_within(self, seconds: float, reason: str) -> None:
        if self.attempt is None or self.task is None or self.task.done():
            return
        if self.attempt.deadline is None:
            # Not at once: a task that is cancelled before its first step runs no cleanup.
            asyncio.get_running_loop().call_soon(self.task.cancel)
        self.attempt._stop_within(seconds, reason)


class Executor:
    """Runs `work` once for each admission in `queues` (default: all) with pods on `node` (if any).

    After a restart, `recover` is called in its place for the attempts that had not ended.
    """

    def __init__(
        self,
        work: Work,
        ledger: Ledger,
        *,
        queues: Collection[str] | None = None,
        node: str | None = None,
        recover: Work | None = None,
    ) -> None:
        self._work = work
        self._recover = recover or _give_back
        self._ledger = ledger
        self._queues = queues
        self._node = node
        self._inherited = [_Run(admitted, ending) for admitted, ending in ledger.held()]
        self._held: dict[str, _Run] = {}
        self._live: dict[str, list[_Run]] = {}
        # Adopted work runs somewhere already: it is neither started nor spoken for.
        self._adopted: dict[str, Admitted] = {}
        self._outbox: dict[tuple[str, int, type], Report] = {}
        self._posted = asyncio.Event()
        self._failure: asyncio.Future[None] | None = None

    def running(self) -> tuple[RunningAttempt, ...]:
        """What a heartbeat should list.

        An attempt stays until it is released, since a heartbeat can overtake its last report.
        """
        admissions = [run.admitted for run in (*self._inherited, *self._held.values())]
        admissions += self._adopted.values()
        return tuple(RunningAttempt(admitted.id, admitted.attempt) for admitted in admissions)

    async def run(self, transport: Transport) -> None:
        """Work until cancelled, then stop the attempts and give them back."""
        self._failure = asyncio.get_running_loop().create_future()
        follower = asyncio.create_task(self._follow(transport))
        sender = asyncio.create_task(self._send(transport))
        watched = [follower, sender, self._failure]
        try:
            done, _ = await asyncio.wait(watched, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            follower.cancel()
            try:
                await self._stop_all()
            finally:
                sender.cancel()
                self._failure.cancel()
                await asyncio.gather(*watched, return_exceptions=True)
            # What is not delivered now is in the ledger, for the next start.
            with suppress(Exception):
                await asyncio.wait_for(self._flush(transport), _LAST_REPORTS_SECONDS)

    async def _follow(self, transport: Transport) -> None:
        async with aclosing(transport.admissions()) as source:
            async for changes in source:
                self._reconcile(changes)
                self._apply(changes)

    def _reconcile(self, present: Changes) -> None:
        """Hold what an earlier process left against the first, complete view."""
        inherited, self._inherited = self._inherited, []
        gone = []
        for run in inherited:
            if run.ending is None:
                self._launch(run, self._recover)
            if run.is_held_by(present.get(run.admitted.id)):
                self._held[run.admitted.id] = run
                if run.ending is not None:
                    self._post(run.ending)
            else:
                gone.append(run)
        self._release(gone)

    def _apply(self, changes: Changes) -> None:
        gone = [
            self._held.pop(id)
            for id, holding in changes.items()
            if id in self._held and not self._held[id].is_held_by(holding)
        ]
        self._release(gone)
        fresh = []
        for id, holding in changes.items():
            if not isinstance(holding, Evicted):
                self._adopted.pop(id, None)
            if holding is None or not self._accepts(holding):
                continue
            if isinstance(holding, Evicted):
                self._evict(holding)
            elif holding.adopted:
                self._adopted[id] = holding
            elif id not in self._held and not self._revive(holding):
                fresh.append(holding)
        if fresh:
            self._ledger.begin(fresh)
        for admitted in fresh:
            self._held[admitted.id] = _Run(admitted)
            self._launch(self._held[admitted.id], self._work)

    def _accepts(self, holding: Holding) -> bool:
        return (self._queues is None or holding.queue in self._queues) and (
            self._node is None or self._node in nodes_of(holding)
        )

    def _revive(self, admitted: Admitted) -> bool:
        """If this admission was seen to be released and is back, answer it without starting it."""
        for run in self._live.get(admitted.id, ()):
            if run.is_held_by(admitted):
                run.released = False
                self._held[admitted.id] = run
                return True
        if ending := self._ledger.released_ending(admitted):
            self._post(ending)
        return ending is not None

    def _evict(self, evicted: Evicted) -> None:
        run = self._held.get(evicted.id)
        adopted = self._adopted.get(evicted.id)
        if run is None:
            if adopted is None or adopted.attempt != evicted.attempt:
                self._post(Stopped(evicted.id, evicted.attempt, self._node))
        elif run.ending is not None:
            self._post(run.ending)
        else:
            # A local clock that is behind the scheduler's must not stretch the grace.
            millis = evicted.deadline - max(evicted.time, wall_clock())
            run.stop_within(millis / 1000, evicted.reason.value)

    def _release(self, runs: list[_Run]) -> None:
        for run in runs:
            run.released = True
            run.stop_within(0, "Released")
        if ended := [run.admitted for run in runs if run.ending is not None]:
            self._ledger.release(ended)

    def _launch(self, run: _Run, work: Work) -> None:
        live = self._live.setdefault(run.admitted.id, [])
        earlier = [other.task for other in live if other.task]
        live.append(run)
        run.attempt = Attempt(Admission.of(run.admitted))
        run.task = asyncio.create_task(self._perform(run, run.attempt, work, earlier))
        run.task.add_done_callback(self._on_done)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        failure = None if task.cancelled() else task.exception()
        if failure and self._failure and not self._failure.done():
            self._failure.set_exception(failure)

    async def _perform(
        self, run: _Run, attempt: Attempt, work: Work, earlier: list[asyncio.Task[None]]
    ) -> None:
        stopped = Stopped(attempt.id, attempt.number, self._node)
        ending: Ending
        try:
            if earlier:
                await asyncio.wait(earlier)
            if work is self._work:
                self._post(Started(attempt.id, attempt.number, self._node))
            ending = self._completed(attempt, await work(attempt))
        except (asyncio.CancelledError, Interrupted):
            ending = stopped
        except WorkFailed as error:
            ending = self._completed(attempt, error.exit_code, str(error))
        except Exception as error:
            logger.exception("attempt %d of %r failed", attempt.number, attempt.id)
            ending = self._completed(attempt, None, f"{type(error).__name__}: {error}")
        finally:
            attempt._disarm()
            self._live[attempt.id].remove(run)
            if not self._live[attempt.id]:
                del self._live[attempt.id]
        # Work that was told to stop is unfinished, however politely it returns.
        told_to_stop = attempt.stop_reason and run.task and run.task.cancelling()
        self._record(run, stopped if told_to_stop else ending)

    def _completed(self, attempt: Attempt, result: object, failure: str | None = None) -> Completed:
        """A report that the scheduler will accept, whatever the work returned or raised."""
        report = Completed(attempt.id, attempt.number, self._node)
        if type(result) is int:
            report.exit_code = max(-_MAX_EXIT_CODE, min(result, _MAX_EXIT_CODE))
        if failure:
            report.message = failure[:_MAX_MESSAGE_LENGTH].encode(errors="replace").decode()
        if report.exit_code or failure is not None:
            report.outcome = "Failed"
        return report

    def _record(self, run: _Run, ending: Ending) -> None:
        self._ledger.end(run.admitted, ending)
        run.ending = ending
        if run.released:
            self._ledger.release([run.admitted])
        else:
            self._post(ending)

    async def _stop_all(self) -> None:
        runs = [run for runs in self._live.values() for run in runs]
        for run in runs:
            run.stop_within(SHUTDOWN_GRACE_SECONDS, "Shutdown")
        if tasks := [run.task for run in runs if run.task]:
            await asyncio.wait(tasks, timeout=SHUTDOWN_GRACE_SECONDS + 2)

    def _post(self, report: Report) -> None:
        self._outbox[report.id, report.attempt, type(report)] = report
        self._posted.set()

    async def _send(self, transport: Transport) -> None:
        while True:
            try:
                async with asyncio.timeout(_REPEAT_SECONDS):
                    await self._posted.wait()
            except TimeoutError:
                for run in self._held.values():
                    if run.ending is not None:
                        self._post(run.ending)
            self._posted.clear()
            await persist(partial(self._flush, transport))

    async def _flush(self, transport: Transport) -> None:
        if reports := dict(self._outbox):
            await transport.report(list(reports.values()))
            for key in reports:
                del self._outbox[key]


async def _give_back(_: Attempt) -> None:
    raise Interrupted
