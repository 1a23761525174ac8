"""The executor that runs commands."""

import asyncio
import os
import shutil
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Self

from berth.agent.runner.directories import JobDirectory, PodStatus, expired_jobs
from berth.agent.runner.environment import pod_environments, program_of
from berth.agent.runner.orphans import end_orphans
from berth.agent.runner.pods import Gang, raise_unless_succeeded
from berth.client.attempt import Attempt, WorkFailed
from berth.client.executor import SHUTDOWN_GRACE_SECONDS, Executor
from berth.client.ledger import Ledger, file_name
from berth.client.transport import Transport
from berth.model.events import RunningAttempt
from berth.runtime.logs import Logger

_TIDY_EVERY_SECONDS = 600

logger = Logger("runner")


class Runner:
    """Runs the pods of `node`, with its files in `directory`, which no other agent may use."""

    def __init__(self, node: str, directory: Path) -> None:
        self._node = node
        self._root = directory.expanduser().resolve()
        self._ledger = Ledger(self._root / "ledger.db")
        self._executor = Executor(self._work, self._ledger, node=node, recover=self._recover)
        self._mark = f"{file_name(str(self._root))}/"
        self._in_use: Counter[JobDirectory] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ledger.close()

    def running(self) -> tuple[RunningAttempt, ...]:
        return self._executor.running()

    async def run(self, transport: Transport) -> None:
        """Run work until cancelled, then stop it and give it back."""
        # Before the bus is asked anything: it may be away for long.
        await self._end_earlier_processes()
        tidying = asyncio.create_task(self._tidy())
        try:
            await self._executor.run(transport)
        finally:
            tidying.cancel()

    async def _end_earlier_processes(self) -> None:
        jobs = [JobDirectory.of(self._root, attempt.id) for attempt in self.running()]
        pods = [pod for job in jobs for pod in job.pods() if not pod.status().ended]
        await end_orphans(self._mark, [pod.status() for pod in pods], SHUTDOWN_GRACE_SECONDS)
        for pod in pods:
            if not pod.status().ended:
                pod.record(PodStatus(interrupted=True))

    async def _recover(self, attempt: Attempt) -> int:
        """Report a result that came just before the last agent died, or else give the work back."""
        job = JobDirectory.of(self._root, attempt.id)
        pods = [job.pod(attempt.number, rank) for rank in self._ranks(attempt)]
        raise_unless_succeeded(attempt, ((pod, pod.status()) for pod in pods))
        return 0

    async def _work(self, attempt: Attempt) -> int:
        job = JobDirectory.of(self._root, attempt.id)
        fields = {"id": attempt.id, "attempt": attempt.number}
        self._in_use[job] += 1
        try:
            logger.info("starting", **fields)
            await self._run_pods(attempt, job)
        except WorkFailed as failure:
            logger.info("failed", **fields, exitCode=failure.exit_code)
            raise
        except asyncio.CancelledError:
            logger.info("stopped", **fields, reason=attempt.stop_reason)
            raise
        finally:
            self._in_use -= Counter([job])
        logger.info("succeeded", **fields)
        return 0

    async def _run_pods(self, attempt: Attempt, job: JobDirectory) -> None:
        program = program_of(attempt.payload)
        environments = pod_environments(
            attempt.admission, program, self._node, job.work, os.environ
        )
        pods = {job.pod(attempt.number, rank): env for rank, env in environments.items()}
        try:
            # An earlier workload had this id, and its checkpoints must not be taken for this one's.
            if any(pod.attempt >= attempt.number for pod in job.pods()):
                self._discard(job)
            job.work.mkdir(parents=True, exist_ok=True)
            job.unfinished_mark.touch()
            for pod in pods:
                pod.log.parent.mkdir(exist_ok=True)
                pod.log.touch()
            gang = Gang(attempt, f"{self._mark}{attempt.admission.seq}/")
            await gang.run(program, job.work, pods)
        except OSError as error:
            raise WorkFailed(f"cannot start on {self._node}: {error}") from None
        finally:
            with suppress(OSError):
                for pod in pods:
                    if not pod.status().ended:
                        pod.record(PodStatus(interrupted=True))
                if attempt.stop_reason is None:
                    job.unfinished_mark.unlink()
                os.utime(job.path)

    def _ranks(self, attempt: Attempt) -> list[int]:
        return [pod.rank for pod in attempt.admission.pods() if pod.node == self._node]

    async def _tidy(self) -> None:
        while True:
            for job in await asyncio.to_thread(expired_jobs, self._root):
                if job not in self._in_use:
                    with suppress(OSError):
                        self._discard(job)
            for path in self._root.glob("trash/*"):
                await asyncio.to_thread(shutil.rmtree, path, ignore_errors=True)
            await asyncio.sleep(_TIDY_EVERY_SECONDS)

    def _discard(self, job: JobDirectory) -> None:
        """Take a job out of use at once. Deleting it can be slow, and is left for later."""
        (self._root / "trash").mkdir(exist_ok=True)
        job.path.rename(self._root / "trash" / uuid.uuid4().hex)
