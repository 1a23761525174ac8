"""A downstream system's duties: it keeps what a back end runs in step with the admissions.

An attempt is on record from before it starts until it has ended and been released. So after a
crash it is never started again, and a known result is never lost. The record is a ledger, or for a
back end that outlives this process, the back end's own list.
"""

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from berth.client.execution.admissions import Changes, Holding, nodes_of
from berth.client.execution.attempt import Attempt
from berth.client.execution.backend import INTERRUPTED, Backend, Exit
from berth.client.execution.ledger import Ending, Ledger, LedgerError
from berth.client.execution.transport import Transport
from berth.client.outages import persist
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
# An admission may be read late, so its lease is first renewed this soon.
_FIRST_RENEWAL_SECONDS = 0.5
_RENEWALS_A_LEASE = 3
# A predecessor that was paused may still start something.
_LIST_AGAIN_SECONDS = 60.0
_MAX_MESSAGE_LENGTH = 1000
_MAX_EXIT_CODE = (1 << 63) - 1

_ReportKey = tuple[str, int, int | None, type]


@dataclass(eq=False)
class _Run:
    attempt: Attempt
    ending: Ending | None = None
    task: asyncio.Task[None] | None = None
    is_running: bool = False
    renewal: asyncio.TimerHandle | None = None
    released: asyncio.Event = field(default_factory=asyncio.Event)
    past_start: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def key(self) -> tuple[int, int]:
        return self.attempt.admission.seq, self.attempt.admission.time

    def is_held_by(self, holding: Holding | None) -> bool:
        if isinstance(holding, Evicted):
            is_same = holding.admission_seq in (None, self.attempt.admission.seq)
            return is_same and holding.attempt == self.attempt.number
        return holding is not None and (holding.seq, holding.time) == self.key


class Executor:
    """Starts each admission in `queues` (default: all) with pods on `node` (if any), once.

    A ledger that fails ends the executor, unless there is an `on_fault` to tell. Work that could
    not be written down is then given back as the node's fault.
    """

    def __init__(
        self,
        backend: Backend,
        ledger: Ledger | None = None,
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
            _Run(Attempt(Admission.of(admitted)), ending)
            for admitted, ending in (ledger.held() if ledger else ())
        ]
        self._held: dict[str, _Run] = {}
        self._live: dict[str, list[_Run]] = {}
        # Adopted work runs somewhere already: it is neither started nor spoken for.
        self._adopted: dict[str, Admitted] = {}
        self._has_view = asyncio.Event()
        self._outbox: dict[_ReportKey, Report] = {}
        self._posted = asyncio.Event()
        self._sync_timer: asyncio.TimerHandle | None = None
        self._failure: asyncio.Future[None] | None = None

    def running(self) -> tuple[RunningAttempt, ...]:
        """What a heartbeat should list.

        An attempt stays until it is released, since a heartbeat can overtake its last report.
        """
        attempts = [run.attempt for run in (*self._inherited, *self._held.values())]
        return (
            *(RunningAttempt(attempt.id, attempt.number) for attempt in attempts),
            *(RunningAttempt(admitted.id, admitted.attempt) for admitted in self._adopted.values()),
        )

    async def run(self, transport: Transport) -> None:
        """Work until cancelled. Then the attempts are stopped and given back, or else kept."""
        # Before the bus is asked anything: it may be away for long. And a view of the admissions
        # that was older than the list would make new work look abandoned.
        unfinished = [run.attempt for run in self._inherited if run.ending is None]
        found = await self._backend.list(unfinished)
        if self._ledger is None:
            self._inherited = [_Run(attempt) for attempt in found]
        self._failure = asyncio.get_running_loop().create_future()
        sender = asyncio.create_task(self._send(transport))
        intake = [asyncio.create_task(self._follow(transport))]
        if self._ledger is None:
            intake.append(asyncio.create_task(self._sweep()))
        watched = [*intake, sender, self._failure]
        try:
            done, _ = await asyncio.wait(watched, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in intake:
                task.cancel()
            try:
                await self._leave()
            finally:
                sender.cancel()
                self._failure.cancel()
                await asyncio.gather(*watched, return_exceptions=True)
                self._sync()
            # What is not delivered now is on record, for the next start.
            with suppress(Exception):
                await asyncio.wait_for(self._flush(transport), _LAST_REPORTS_SECONDS)

    async def _follow(self, transport: Transport) -> None:
        async with aclosing(transport.admissions()) as source:
            async for changes in source:
                self._reconcile(changes)
                self._apply(changes)
                self._has_view.set()

    def _reconcile(self, present: Changes) -> None:
        """Hold what an earlier process left against the first, complete view."""
        inherited, self._inherited = self._inherited, []
        gone = []
        for run in inherited:
            attempt, holding = run.attempt, present.get(run.attempt.id)
            if run.ending is None:
                self._launch(run, is_new=False)
            if not run.is_held_by(holding):
                gone.append(run)
                continue
            self._held[attempt.id] = run
            if run.ending is not None:
                run.ending.admission_seq = attempt.admission.seq
                self._post(run.ending)
            elif isinstance(holding, Admitted):
                attempt.admission = Admission.of(holding)
                attempt.payload = attempt.admission.payload
                self._keep_lease(run, holding)
        self._release(gone)

    async def _sweep(self) -> None:
        await self._has_view.wait()
        while True:
            await asyncio.sleep(_LIST_AGAIN_SECONDS)
            known = self._live_keys()
            found = [_Run(attempt) for attempt in await self._backend.list(())]
            known |= self._live_keys()
            strays = [run for run in found if run.key not in known]
            for run in strays:
                self._launch(run, is_new=False)
            self._release(strays)

    def _live_keys(self) -> set[tuple[int, int]]:
        return {run.key for runs in self._live.values() for run in runs}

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
            if holding is None or not (id in self._held or self._accepts(holding)):
                continue
            if isinstance(holding, Evicted):
                self._evict(holding)
            elif holding.adopted:
                self._adopted[id] = holding
            elif id not in self._held and not self._revive(holding):
                fresh.append(holding)
        if fresh:
            self._begin(fresh)

    def _begin(self, admissions: list[Admitted]) -> None:
        runs = [_Run(Attempt(Admission.of(admitted))) for admitted in admissions]
        self._held.update((run.attempt.id, run) for run in runs)
        try:
            if self._ledger:
                self._ledger.begin(admissions)
        except LedgerError as error:
            self._blame_node(error)
            for run in runs:
                run.ending = self._ending(run, Exit("Failed", None, str(error), "NodeFault"))
                self._post(run.ending)
            return
        for admitted, run in zip(admissions, runs, strict=True):
            if self._ledger and self._ledger.may_have_lost(admitted):
                self._record(run, self._ending(run, INTERRUPTED))
            else:
                self._launch(run, is_new=True)
                self._keep_lease(run, admitted)

    def _accepts(self, holding: Holding) -> bool:
        return (
            (self._queues is None or holding.queue in self._queues)
            and (self._node is None or self._node in nodes_of(holding))
            and self._backend.accepts(holding)
        )

    def _revive(self, admitted: Admitted) -> bool:
        """If this admission was seen to be released and is back, answer it without starting it."""
        for run in self._live.get(admitted.id, ()):
            if run.is_held_by(admitted):
                run.released.clear()
                self._held[admitted.id] = run
                return True
        ending = self._ledger.released_ending(admitted) if self._ledger else None
        if ending:
            ending.admission_seq = admitted.seq
            self._post(ending)
        return ending is not None

    def _evict(self, evicted: Evicted) -> None:
        run = self._held.get(evicted.id)
        adopted = self._adopted.get(evicted.id)
        if run is None:
            if adopted is None or adopted.attempt != evicted.attempt:
                seq = evicted.admission_seq
                self._post(Stopped(evicted.id, evicted.attempt, self._node, admission_seq=seq))
        elif run.ending is not None:
            self._post(run.ending)
        else:
            # The grace counts from now, since this machine's clock may say anything. If the news
            # came late, the scheduler's release at the deadline cuts it short.
            self._stop(run, (evicted.deadline - evicted.time) / 1000, evicted.reason.value)

    def _release(self, runs: list[_Run]) -> None:
        for run in runs:
            run.released.set()
            self._stop(run, 0, "Released")
        ended = [run.attempt.admission for run in runs if run.ending is not None]
        if ended and self._ledger:
            with self._writing():
                self._ledger.release(ended)

    def _stop(self, run: _Run, seconds: float, reason: str) -> None:
        if run.ending is None:
            run.attempt._stop_within(seconds, reason)
            self._backend.stop(run.attempt)

    def _keep_lease(self, run: _Run, admitted: Admitted) -> None:
        if admitted.lease_seconds is None:
            return
        loop, every = asyncio.get_running_loop(), admitted.lease_seconds / _RENEWALS_A_LEASE

        def renew() -> None:
            run.renewal = loop.call_later(every, renew)
            self._post_started(run)

        run.renewal = loop.call_later(min(every, _FIRST_RENEWAL_SECONDS), renew)

    def _note_running(self, run: _Run) -> None:
        if not run.is_running:
            run.is_running = True
            self._post_started(run, _STARTED_LINGER_SECONDS)

    def _post_started(self, run: _Run, linger: float = 0) -> None:
        if not run.released.is_set():
            attempt = run.attempt
            report = Started(attempt.id, attempt.number, self._node, pending=not run.is_running)
            report.admission_seq = attempt.admission.seq
            self._post(report, linger)

    def _launch(self, run: _Run, *, is_new: bool) -> None:
        live = self._live.setdefault(run.attempt.id, [])
        earlier = [other.task for other in live if other.task and is_new]
        live.append(run)
        run.task = asyncio.create_task(self._perform(run, is_new, earlier))
        run.task.add_done_callback(self._on_done)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        if failure := None if task.cancelled() else task.exception():
            self._fail(failure)

    def _fail(self, error: BaseException) -> None:
        if self._failure and not self._failure.done():
            self._failure.set_exception(error)

    async def _perform(self, run: _Run, is_new: bool, earlier: list[asyncio.Task[None]]) -> None:
        attempt = run.attempt
        try:
            end = await self._run_to_end(run, is_new, earlier)
            self._record(run, self._ending(run, end))
            if self._ledger is None:
                await run.released.wait()
                await self._backend.forget(attempt)
        finally:
            self._live[attempt.id].remove(run)
            if not self._live[attempt.id]:
                del self._live[attempt.id]

    async def _run_to_end(self, run: _Run, is_new: bool, earlier: list[asyncio.Task[None]]) -> Exit:
        attempt, refusal = run.attempt, None
        try:
            if earlier:
                await asyncio.wait(earlier)
            if is_new:
                refusal = INTERRUPTED if attempt.stop_reason else await self._backend.start(attempt)
            run.past_start.set()
            return refusal or await self._backend.watch(attempt, partial(self._note_running, run))
        finally:
            attempt._disarm()
            if run.renewal:
                run.renewal.cancel()

    def _ending(self, run: _Run, end: Exit) -> Ending:
        """A report that the scheduler will accept, whatever the back end said."""
        about = run.attempt.id, run.attempt.number, self._node
        report: Ending
        if end.outcome == "Interrupted":
            report = Stopped(*about)
        else:
            report = Completed(*about, outcome=end.outcome, reason=end.reason)
            if end.exit_code is not None:
                report.exit_code = max(-_MAX_EXIT_CODE, min(end.exit_code, _MAX_EXIT_CODE))
            if end.message:
                report.message = end.message[:_MAX_MESSAGE_LENGTH].encode(errors="replace").decode()
        report.admission_seq = run.attempt.admission.seq
        report.cpu_seconds, report.peak_memory_bytes = end.cpu_seconds, end.peak_memory_bytes
        return report

    def _record(self, run: _Run, ending: Ending) -> None:
        if self._ledger:
            with self._writing():
                self._ledger.end(run.attempt.admission, ending)
                if run.released.is_set():
                    self._ledger.release([run.attempt.admission])
            if self._sync_timer is None:
                self._sync_timer = asyncio.get_running_loop().call_later(_SYNC_SECONDS, self._sync)
        run.ending = ending
        if not run.released.is_set():
            has_company = len(self._live) > (run.attempt.id in self._live)
            self._post(ending, _END_LINGER_SECONDS if has_company else 0)

    def _sync(self) -> None:
        timer, self._sync_timer = self._sync_timer, None
        if timer is None or self._ledger is None:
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
                    for run in runs if self._ledger else ():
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
        key = report.id, report.attempt, report.admission_seq, type(report)
        self._outbox[key] = report
        if linger:
            asyncio.get_running_loop().call_later(linger, self._stop_lingering, key)
        else:
            self._posted.set()

    def _stop_lingering(self, key: _ReportKey) -> None:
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
            for key, report in reports.items():
                if self._outbox[key] is report:
                    del self._outbox[key]
