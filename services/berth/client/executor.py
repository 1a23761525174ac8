"""A downstream system's duties: it keeps what a back end runs in step with the admissions.

An attempt goes into the ledger before it starts and again before its end is reported. So after a
crash it is never started again, and a known result is never lost.
"""

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from berth.client.admissions import Changes, Holding, nodes_of
from berth.client.attempt import Attempt
from berth.client.backend import INTERRUPTED, Backend, Exit
from berth.client.ledger import Ending, Ledger, LedgerError
from berth.client.outages import persist
from berth.client.transport import Transport
from berth.client.values import Admission
from berth.model.decisions import Admitted, Evicted
from berth.model.events import Completed, Report, RunningAttempt, Started, Stopped

# How long work has to stop when its executor stops.
SHUTDOWN_GRACE_SECONDS = 10.0
_LAST_STARTS_SECONDS = 3.0
_LAST_REPORTS_SECONDS = 3.0
# A report that a broker took can still be lost on its way, so an unanswered end is repeated.
_REPEAT_SECONDS = 30.0
# A start is reported this much later, so that a short job's two reports cost one write and commit.
_STARTED_LINGER_SECONDS = 0.02
# While other work runs, an end waits this long for company, which then shares its commits.
_END_LINGER_SECONDS = 0.004
# How long an end may wait for the disk. A power cut meanwhile is like one just before the end.
_SYNC_SECONDS = 0.1
_MAX_MESSAGE_LENGTH = 1000
_MAX_EXIT_CODE = (1 << 63) - 1


@dataclass(eq=False)
class _Run:
    admitted: Admitted
    ending: Ending | None = None
    attempt: Attempt | None = None
    task: asyncio.Task[None] | None = None
    released: bool = False
    past_start: asyncio.Event = field(default_factory=asyncio.Event)

    def is_held_by(self, holding: Holding | None) -> bool:
        if isinstance(holding, Admitted):
            return (holding.seq, holding.time) == (self.admitted.seq, self.admitted.time)
        return holding is not None and holding.attempt == self.admitted.attempt


class Executor:
    """Starts each admission in `queues` (default: all) with pods on `node` (if any), once.

    A ledger that fails ends the executor, unless there is an `on_fault` to tell. Work that could
    not be written down is then given back as the node's fault.
    """

    def __init__(
        self,
        backend: Backend,
        ledger: Ledger,
        *,
        queues: Collection[str] | None = None,
        node: str | None = None,
        on_fault: Callable[[str], None] | None = None,
    ) -> None:
        self._backend = backend
        self._ledger = ledger
        self._queues = queues
        self._node = node
        self._on_fault = on_fault
        self._inherited = [
            _Run(admitted, ending, None if ending else Attempt(Admission.of(admitted)))
            for admitted, ending in ledger.held()
        ]
        self._taken_over: Collection[Attempt] = ()
        self._held: dict[str, _Run] = {}
        self._live: dict[str, list[_Run]] = {}
        # Adopted work runs somewhere already: it is neither started nor spoken for.
        self._adopted: dict[str, Admitted] = {}
        self._outbox: dict[tuple[str, int, type], Report] = {}
        self._posted = asyncio.Event()
        self._sync_timer: asyncio.TimerHandle | None = None
        self._failure: asyncio.Future[None] | None = None

    def running(self) -> tuple[RunningAttempt, ...]:
        """What a heartbeat should list.

        An attempt stays until it is released, since a heartbeat can overtake its last report.
        """
        admissions = [run.admitted for run in (*self._inherited, *self._held.values())]
        admissions += self._adopted.values()
        return tuple(RunningAttempt(admitted.id, admitted.attempt) for admitted in admissions)

    async def run(self, transport: Transport) -> None:
        """Work until cancelled. Then the attempts are stopped and given back, or else kept."""
        # Before the bus is asked anything: it may be away for long.
        unfinished = [run.attempt for run in self._inherited if run.attempt]
        self._taken_over = await self._backend.list(unfinished)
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
                await self._leave()
            finally:
                sender.cancel()
                self._failure.cancel()
                await asyncio.gather(*watched, return_exceptions=True)
                self._sync()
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
                self._launch(run, is_new=False)
            if not run.is_held_by(present.get(run.admitted.id)):
                gone.append(run)
                continue
            self._held[run.admitted.id] = run
            if run.ending is not None:
                self._post(run.ending)
            elif run.attempt in self._taken_over:
                self._post(Started(run.admitted.id, run.admitted.attempt, self._node))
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
                fresh.append(_Run(holding))
        if fresh:
            self._begin(fresh)

    def _begin(self, runs: list[_Run]) -> None:
        self._held.update((run.admitted.id, run) for run in runs)
        try:
            self._ledger.begin([run.admitted for run in runs])
        except LedgerError as error:
            self._blame_node(error)
            for run in runs:
                run.ending = self._ending(run, Exit("Failed", None, str(error), "NodeFault"))
                self._post(run.ending)
            return
        for run in runs:
            if self._ledger.may_have_lost(run.admitted):
                self._record(run, self._ending(run, INTERRUPTED))
            else:
                self._launch(run, is_new=True)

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
            # The grace counts from now, since this machine's clock may say anything. If the news
            # came late, the scheduler's release at the deadline cuts it short.
            self._stop(run, (evicted.deadline - evicted.time) / 1000, evicted.reason.value)

    def _release(self, runs: list[_Run]) -> None:
        for run in runs:
            run.released = True
            self._stop(run, 0, "Released")
        if ended := [run.admitted for run in runs if run.ending is not None]:
            with self._writing():
                self._ledger.release(ended)

    def _stop(self, run: _Run, seconds: float, reason: str) -> None:
        if run.attempt and run.ending is None:
            run.attempt._stop_within(seconds, reason)
            self._backend.stop(run.attempt)

    def _launch(self, run: _Run, *, is_new: bool) -> None:
        live = self._live.setdefault(run.admitted.id, [])
        earlier = [other.task for other in live if other.task]
        live.append(run)
        run.attempt = run.attempt or Attempt(Admission.of(run.admitted))
        run.task = asyncio.create_task(self._perform(run, run.attempt, is_new, earlier))
        run.task.add_done_callback(self._on_done)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        if failure := None if task.cancelled() else task.exception():
            self._fail(failure)

    def _fail(self, error: BaseException) -> None:
        if self._failure and not self._failure.done():
            self._failure.set_exception(error)

    async def _perform(
        self, run: _Run, attempt: Attempt, is_new: bool, earlier: list[asyncio.Task[None]]
    ) -> None:
        try:
            if earlier:
                await asyncio.wait(earlier)
            refusal = await self._start(attempt) if is_new else None
            run.past_start.set()
            end = refusal or await self._backend.watch(attempt)
        finally:
            attempt._disarm()
            self._live[attempt.id].remove(run)
            if not self._live[attempt.id]:
                del self._live[attempt.id]
        self._record(run, self._ending(run, end))

    async def _start(self, attempt: Attempt) -> Exit | None:
        if attempt.stop_reason:
            return INTERRUPTED
        if refusal := await self._backend.start(attempt):
            return refusal
        self._post(Started(attempt.id, attempt.number, self._node), _STARTED_LINGER_SECONDS)
        return None

    def _ending(self, run: _Run, end: Exit) -> Ending:
        """A report that the scheduler will accept, whatever the back end said."""
        about = run.admitted.id, run.admitted.attempt, self._node
        report: Ending
        if end.outcome == "Interrupted":
            report = Stopped(*about)
        else:
            report = Completed(*about, outcome=end.outcome, reason=end.reason)
            if end.exit_code is not None:
                report.exit_code = max(-_MAX_EXIT_CODE, min(end.exit_code, _MAX_EXIT_CODE))
            if end.message:
                report.message = end.message[:_MAX_MESSAGE_LENGTH].encode(errors="replace").decode()
        report.cpu_seconds, report.peak_memory_bytes = end.cpu_seconds, end.peak_memory_bytes
        return report

    def _record(self, run: _Run, ending: Ending) -> None:
        with self._writing():
            self._ledger.end(run.admitted, ending)
            if run.released:
                self._ledger.release([run.admitted])
        run.ending = ending
        if not run.released:
            self._post(ending, _END_LINGER_SECONDS if self._live else 0)
        if self._sync_timer is None:
            self._sync_timer = asyncio.get_running_loop().call_later(_SYNC_SECONDS, self._sync)

    def _sync(self) -> None:
        timer, self._sync_timer = self._sync_timer, None
        if timer is None:
            return
        timer.cancel()
        try:
            with self._writing():
                self._ledger.sync()
        except LedgerError as error:
            self._fail(error)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except LedgerError as error:
            self._blame_node(error)

    def _blame_node(self, error: LedgerError) -> None:
        if self._on_fault is None:
            raise error
        self._on_fault(str(error))

    async def _leave(self) -> None:
        runs = [run for runs in self._live.values() for run in runs]
        tasks = [run.task for run in runs if run.task]
        if self._backend.keeps_work:
            # What is in the ledger and has not started would cost its workload a requeue.
            with suppress(TimeoutError):
                async with asyncio.timeout(_LAST_STARTS_SECONDS):
                    for run in runs:
                        await run.past_start.wait()
            for task in tasks:
                task.cancel()
        else:
            for run in runs:
                self._stop(run, SHUTDOWN_GRACE_SECONDS, "Shutdown")
        if tasks:
            await asyncio.wait(tasks, timeout=SHUTDOWN_GRACE_SECONDS + 2)

    def _post(self, report: Report, linger: float = 0) -> None:
        """It is sent within `linger` seconds, or with any other report that goes sooner."""
        key = report.id, report.attempt, type(report)
        self._outbox[key] = report
        if linger:
            asyncio.get_running_loop().call_later(linger, self._stop_lingering, key)
        else:
            self._posted.set()

    def _stop_lingering(self, key: tuple[str, int, type]) -> None:
        if key in self._outbox:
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
