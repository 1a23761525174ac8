"""The executor's back end that runs commands."""

import asyncio
import errno
import os
import shutil
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from berth.agent.host.gpus import Gpus
from berth.agent.host.identity import read_boot_id
from berth.agent.host.probes import in_thread
from berth.agent.runner import directories
from berth.agent.runner.accounts import account_of
from berth.agent.runner.cgroups import cannot_enforce
from berth.agent.runner.order import Order
from berth.agent.runner.orphans import end_orphans
from berth.agent.runner.planning import Planner
from berth.agent.runner.pods import Gang, Pod
from berth.agent.runner.supervisors import Supervisors
from berth.agent.settings import RunnerSettings
from berth.client.execution.attempt import Attempt, WorkFailed
from berth.client.execution.backend import INTERRUPTED, Backend, Exit
from berth.client.execution.executor import SHUTDOWN_GRACE_SECONDS, Executor
from berth.client.execution.ledger import Ledger, LedgerError
from berth.client.execution.transport import Transport
from berth.client.output.job_files import JobDirectory
from berth.client.output.pod_files import PodFiles
from berth.model.channel import Evicted
from berth.model.errors import BerthError
from berth.model.events import RunningAttempt
from berth.model.pod_status import PodStatus
from berth.model.text import plain
from berth.runtime.logs import Logger
from berth.runtime.tasks import cancel_and_wait, run_together
from berth.wire.codec import encode

_PRUNE_EVERY_SECONDS = 600
_TRIAL_EVERY_SECONDS = 2.0
_ACCOUNT_SECONDS = 20.0
_DYING_SECONDS = 2.0
# Longer than it takes to give up on a pod that cannot be killed.
_DYING_ON_DEVICE_SECONDS = 15.0
_MAX_FAULT_LENGTH = 250
_NODE_BLAMES_A_JOB = 2
# These may have passed by the time of a trial.
_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)

logger = Logger("runner")


async def _no_gpus() -> Gpus:
    return Gpus()


class Runner(Backend):
    """Runs the pods of `node`, with its files in `directory`, which no other agent may use."""

    def __init__(
        self,
        node: str,
        directory: Path,
        settings: RunnerSettings = RunnerSettings(),  # noqa: B008
        gpus: Callable[[], Awaitable[Gpus]] = _no_gpus,
    ) -> None:
        self.keeps_work = settings.keep_jobs
        # Why nothing can start here, while that is so.
        self.fault: str | None = None
        self._node = node
        self._root = directory.expanduser().resolve()
        self._settings = settings
        self._gpus = gpus
        self._gangs: dict[Attempt, Gang] = {}
        # Of the attempts that wait to start, for a stop to cut short.
        self._waits: dict[Attempt, asyncio.Timeout] = {}
        self._faulted = asyncio.Event()
        # The jobs that could not start when a trial could, once for each time.
        self._blamed_on_node: deque[str] = deque(maxlen=1000)
        self._one_trial = asyncio.Lock()
        if settings.as_submitter:
            if os.geteuid() != 0:
                raise BerthError("--run-as submitter needs the agent to run as root")
            directories.open_to_users(self._root)
        with ExitStack() as stack:
            self._ledger = Ledger(self._root / directories.LEDGER, read_boot_id())
            stack.callback(self._ledger.close)
            self._planner = Planner(node, self._root, settings)
            self._supervisors = Supervisors()
            stack.callback(self._supervisors.close)
            self._executor = Executor(self, self._ledger, node=node, on_fault=self._note_fault)
            self._close = stack.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def running(self) -> tuple[RunningAttempt, ...]:
        return self._executor.running()

    async def check(self) -> None:
        """Try a pod before the node is offered. An option that cannot be kept is an error."""
        cause = await self._trial()
        if cause and self._planner.denies_gpus:
            self._planner.denies_gpus, first = False, cause
            if not (cause := await self._trial()):
                logger.warning("pods are not kept from each other's GPUs", cause=first)
        if cause and self._settings.enforce:
            raise cannot_enforce(cause)
        if cause and self._settings.as_submitter:
            raise BerthError(f"--run-as submitter cannot start a job here: {cause}")
        if cause:
            self._note_fault(cause)

    async def run(self, transport: Transport) -> None:
        """Run work until cancelled. Then it is stopped and given back, unless it is to be kept."""
        try:
            await run_together(
                self._prune(), self._retry_after_fault(), self._executor.run(transport)
            )
        finally:
            gangs = list(self._gangs.values())
            await cancel_and_wait(*(gang.task for gang in gangs))
            for pod in (pod for gang in gangs for pod in gang.pods):
                pod.detach()

    async def list(self, remembered: Sequence[Attempt]) -> Collection[Attempt]:
        found = {attempt: self._find_pods(attempt) for attempt in remembered}
        spared = tuple(pod.mark for live, _ in found.values() for pod in live)
        statuses = [files.status() for _, others in found.values() for files in others]
        unended = [status for status in statuses if not status.ended]
        await end_orphans(self._planner.mark, unended, SHUTDOWN_GRACE_SECONDS, spared)
        for attempt, (live, others) in found.items():
            ended = {files.rank: _status_while_away(files, attempt) for files in others}
            self._gangs[attempt] = Gang(live, ended, is_alone=_is_alone(attempt))
            if live:
                logger.info("took over", id=attempt.id, attempt=attempt.number)
        return remembered

    async def start(self, attempt: Attempt) -> Exit | None:
        logger.info("starting", id=attempt.id, attempt=attempt.number)
        try:
            orders = await self._orders_unless_stopped(attempt)
            if attempt.stop_reason:
                return self._conclude(attempt, INTERRUPTED)
            job = JobDirectory.of(self._root, attempt.id)
            self._gangs[attempt] = await self._start(job, orders, is_alone=_is_alone(attempt))
        except WorkFailed as failure:
            return self._conclude(attempt, Exit("Failed", failure.exit_code, str(failure)))
        except OSError as error:
            message = f"cannot start on {self._node}: {str(error) or 'no supervisor answers'}"
            may_pass = isinstance(error, TimeoutError) or error.errno in _SHORTAGES
            end = await self._blame(attempt, Exit("Failed", None, message), may_pass=may_pass)
            return self._conclude(attempt, end)
        self.stop(attempt)
        return None

    async def watch(self, attempt: Attempt, on_running: Callable[[], None]) -> Exit:
        gang = self._gangs[attempt]
        if gang.pods:
            on_running()
        end = await asyncio.shield(gang.task)
        del self._gangs[attempt]
        if end.reason == "NodeFault":
            end = await self._blame(attempt, end, may_pass=True)
        # A gang that is evicted on one node breaks on the others.
        was_evicted = attempt.stop_reason not in (None, "Shutdown")
        if was_evicted and end.outcome == "Failed" and not (end.reason or _is_alone(attempt)):
            end = end._replace(outcome="Interrupted", exit_code=None, message=None)
        with suppress(OSError):
            job = JobDirectory.of(self._root, attempt.id)
            os.utime(job.path)
            if end.outcome == "Interrupted" or end.reason == "NodeFault":
                job.unfinished_mark.touch()
            elif attempt.number > 1:
                job.unfinished_mark.unlink()
        return self._conclude(attempt, end)

    def stop(self, attempt: Attempt) -> None:
        if wait := self._waits.pop(attempt, None):
            wait.reschedule(0)
        if attempt in self._gangs and (seconds := attempt.seconds_left) is not None:
            if isinstance(attempt.payload, dict) and attempt.payload.get("runnerChannel") is True:
                for pod in self._gangs[attempt].pods:
                    pod.tell(encode(Evicted(str(attempt.stop_reason))))
            self._gangs[attempt].stop(seconds)

    def _find_pods(self, attempt: Attempt) -> tuple[Sequence[Pod], Sequence[PodFiles]]:
        """Those that still have a supervisor, and the others."""
        job, live, others = JobDirectory.of(self._root, attempt.id), [], []
        for rank in (pod.rank for pod in attempt.admission.pods() if pod.node == self._node):
            files = job.pod(attempt.number, rank)
            if pod := Pod.take_over(files, self._planner.mark_of(attempt.admission.seq, rank)):
                live.append(pod)
            else:
                others.append(files)
        return live, others

    async def _orders_unless_stopped(self, attempt: Attempt) -> Sequence[Order]:
        try:
            async with asyncio.timeout(None) as self._waits[attempt]:
                return await self._orders(attempt)
        except TimeoutError:
            if attempt.stop_reason:
                return ()
            raise
        finally:
            self._waits.pop(attempt, None)

    async def _orders(self, attempt: Attempt) -> Sequence[Order]:
        account = None
        if self._settings.as_submitter:
            user = attempt.admission.user
            account = await in_thread(lambda: account_of(user), _ACCOUNT_SECONDS)
        gpus = await self._gpus()
        await self._wait_for_killed_pods(attempt)
        return self._planner.orders(attempt.admission, account, gpus)

    async def _wait_for_killed_pods(self, attempt: Attempt) -> None:
        """The scheduler has freed them already, but a GPU's memory is held until they are gone."""
        dying = {other: gang.task for other, gang in self._gangs.items() if other.seconds_left == 0}
        if not dying:
            return
        await asyncio.wait(dying.values(), timeout=_DYING_SECONDS)
        own = self._devices_of(attempt)
        if holders := [task for other, task in dying.items() if own & self._devices_of(other)]:
            await asyncio.wait(holders, timeout=_DYING_ON_DEVICE_SECONDS)

    def _devices_of(self, attempt: Attempt) -> set[tuple[str, int]]:
        return {
            (resource, index)
            for pod in attempt.admission.pods()
            if pod.node == self._node
            for resource, indexes in pod.devices.items()
            for index in indexes
        }

    async def _start(self, job: JobDirectory, orders: Sequence[Order], *, is_alone: bool) -> Gang:
        directories.prepare(job, [order.files for order in orders], orders[0].account)
        pods = []
        try:
            for order in orders:
                pods.append(await Pod.start(self._supervisors, order, keep=self.keeps_work))
        except OSError:
            if pods:
                gang = Gang(pods, {}, is_alone=is_alone)
                gang.stop(0)
                await gang.task
            raise
        return Gang(pods, {}, is_alone=is_alone)

    async def _blame(self, attempt: Attempt, end: Exit, *, may_pass: bool) -> Exit:
        """The node is at fault if a trial fails too, or if the cause may have passed since.

        But not again and again for one job, such as a gang of more pods than the node can hold.
        """
        if self.fault or await self._trial():
            return end._replace(reason="NodeFault")
        if may_pass and self._blamed_on_node.count(attempt.id) < _NODE_BLAMES_A_JOB:
            self._blamed_on_node.append(attempt.id)
            return end._replace(reason="NodeFault")
        return end._replace(reason=None)

    def _conclude(self, attempt: Attempt, end: Exit) -> Exit:
        fields = {"id": attempt.id, "attempt": attempt.number}
        if end.reason == "NodeFault":
            self._note_fault(str(end.message))
        elif end.outcome == "Interrupted":
            logger.info("stopped", **fields, reason=attempt.stop_reason)
        elif end.outcome == "Failed":
            logger.info("failed", **fields, exitCode=end.exit_code)
        else:
            logger.info("succeeded", **fields)
        return end

    def _note_fault(self, cause: str) -> None:
        if self.fault is None:
            self.fault = plain(cause)[:_MAX_FAULT_LENGTH]
            logger.error("cannot start jobs, and takes none until that passes", cause=cause)
            self._faulted.set()

    async def _retry_after_fault(self) -> None:
        while True:
            await self._faulted.wait()
            await asyncio.sleep(_TRIAL_EVERY_SECONDS)
            if not await self._trial():
                self.fault = None
                self._faulted.clear()
                logger.info("can start jobs again")

    async def _trial(self) -> str | None:
        """Run a pod that does nothing. Returns why that failed, if it did."""
        job = JobDirectory(self._root / "jobs" / "trial")
        async with self._one_trial:
            try:
                self._ledger.sync()
                shutil.rmtree(job.path, ignore_errors=True)
                gang = await self._start(job, [self._planner.trial(job)], is_alone=True)
                end = await gang.task
            except (OSError, LedgerError) as error:
                return str(error) or "no supervisor answers"
            finally:
                shutil.rmtree(job.path, ignore_errors=True)
        if end.outcome == "Succeeded":
            return None
        return end.message or f"a trial of /bin/sh ended with {end.exit_code}"

    async def _prune(self) -> None:
        while True:
            expired = await asyncio.to_thread(directories.expired_jobs, self._root)
            in_use = {JobDirectory.of(self._root, attempt.id) for attempt in self.running()}
            for job in set(expired) - in_use:
                with suppress(OSError):
                    directories.discard(job)
            await asyncio.to_thread(directories.empty_trash, self._root)
            await asyncio.sleep(_PRUNE_EVERY_SECONDS)


def _is_alone(attempt: Attempt) -> bool:
    return attempt.admission.pod_count == 1


def _status_while_away(files: PodFiles, attempt: Attempt) -> PodStatus:
    """How a pod ended while no agent watched. Unless it says so itself, it was interrupted."""
    status = files.status()
    if status.seq not in (None, attempt.admission.seq):  # An earlier workload had this id.
        return PodStatus(interrupted=True)
    if not status.ended:
        status.interrupted = True
        with suppress(OSError):
            files.record(status)
    return status
