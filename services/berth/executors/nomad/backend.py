"""Follows this executor's jobs with one blocking query, and sees each to its end."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

from berth.client.execution.admissions import Holding, nodes_of
from berth.client.execution.attempt import Attempt, WorkFailed
from berth.client.execution.backend import INTERRUPTED, Exit
from berth.client.execution.executor import SHUTDOWN_GRACE_SECONDS
from berth.executors.nomad import payloads
from berth.executors.nomad.api import Nomad, NomadRefused, NomadUnavailable
from berth.executors.nomad.endpoint import Endpoint
from berth.executors.nomad.jobs import Names
from berth.executors.nomad.progress import Allocation, JobStub, Placing, Progress, unplaced
from berth.executors.nomad.records import Records
from berth.executors.nomad.settings import NomadSettings
from berth.executors.nomad.submitter import Submitter, find_job
from berth.executors.service import RemoteBackend, Term
from berth.model.decisions import Admitted
from berth.runtime.retry import ride_out_outages
from berth.runtime.tasks import is_set_within

# Changes that come close together share one answer.
_BETWEEN_QUERIES_SECONDS = 0.1
# A job that was purged has no summary left to tell of its allocations.
_WHILE_STOPPING_SECONDS = 2.0

_Jobs, _Allocations, _Evaluations = list[JobStub], list[Allocation], list[Placing]


@asynccontextmanager
async def open_nomad(
    endpoint: Endpoint, settings: NomadSettings, term: Term
) -> AsyncIterator["NomadBackend"]:
    async with Nomad(endpoint, term.leadership.check) as nomad:
        term.context.logger.info("running jobs on Nomad", url=endpoint.url, **endpoint.scope)
        yield NomadBackend(nomad, settings, term)


class NomadBackend(RemoteBackend):
    def __init__(self, nomad: Nomad, settings: NomadSettings, term: Term) -> None:
        self._nomad = nomad
        self._settings = settings
        self._node = term.settings.node
        self._context, self._logger = term.context, term.context.logger
        self._names = Names.of(term.log.pool, term.settings.name)
        self._records = Records(nomad, self._names)
        self._submitter = Submitter(nomad, self._names, settings)
        # By the job's id: set when there is something new to look at.
        self._news: dict[str, asyncio.Event] = {}

    def accepts(self, holding: Holding) -> bool:
        if nodes := nodes_of(holding):
            return self._node in nodes
        return isinstance(holding, Admitted) and payloads.is_for_nomad(holding.payload)

    async def run(self) -> None:
        await ride_out_outages(
            self._context, self._follow, peer="Nomad", errors=(NomadUnavailable,)
        )

    async def list(self, remembered: Sequence[Attempt]) -> Collection[Attempt]:
        """A job that ended before it had its record is left out: `start` finds it."""
        if not self._nomad.has_worked:
            await self._submitter.check()
            await self._records.check()
            self._nomad.has_worked = True
        jobs = await self._nomad.read("jobs", _Jobs, prefix=self._names.prefix, meta="true")
        marks = {job.id: job.meta or {} for job in jobs if job.status != "dead"}
        marks |= await self._records.marks()
        return [found for item in marks.items() if (found := self._names.attempt_in(*item))]

    async def start(self, attempt: Attempt) -> Exit | None:
        job_id = self._names.job_id(attempt)
        self._logger.info("starting", id=attempt.id, attempt=attempt.number, job=job_id)
        try:
            if any(pods.nodes.keys() - {self._node} for pods in attempt.admission.pod_sets):
                raise WorkFailed(
                    "only some of its pods were placed on Nomad: give each pod set the selector "
                    f"berth/executor={self._node}"
                )
            if any(each.topology_level and each.count > 1 for each in attempt.admission.pod_sets):
                raise WorkFailed("Nomad chooses the machines, so leave out its `topology`")
            refusal = await self._submitter.submit(attempt)
        except WorkFailed as failure:
            refusal = Exit("Failed", None, str(failure))
        return refusal and self._conclude(attempt, refusal)

    async def watch(self, attempt: Attempt, on_running: Callable[[], None]) -> Exit:
        loop, job_id = asyncio.get_running_loop(), self._names.job_id(attempt)
        verdict = self._records.verdict(job_id)
        place_by = loop.time() + self._settings.place_seconds
        with self._listening(job_id) as news:
            while True:
                progress = await self._progress(job_id)
                if progress.has_started:
                    on_running()
                verdict = verdict or _verdict(attempt, progress)
                if not (verdict or progress.is_placed) and loop.time() >= place_by:
                    evaluations = await self._nomad.read(f"job/{job_id}/evaluations", _Evaluations)
                    verdict = unplaced(next((e.failed for e in evaluations if e.failed), None))
                if verdict:
                    break
                await self._records.keep(attempt, None)
                await _wait_for(news, math.inf if progress.is_placed else place_by - loop.time())
            return self._conclude(attempt, await self._stop_job(attempt, progress, verdict, news))

    def stop(self, attempt: Attempt) -> None:
        if news := self._news.get(self._names.job_id(attempt)):
            news.set()

    async def forget(self, attempt: Attempt) -> None:
        """The job stays, with its logs, until Nomad collects it."""
        await self._records.drop(self._names.job_id(attempt))

    async def _stop_job(
        self, attempt: Attempt, progress: Progress, verdict: Exit, news: asyncio.Event
    ) -> Exit:
        """Stop whatever of the job runs or could yet, and wait until it has gone."""
        loop, job_id, job = asyncio.get_running_loop(), self._names.job_id(attempt), progress.job
        if job:
            # First, since afterwards the job only says that somebody stopped it.
            await self._records.keep(attempt, verdict)
        if job and not job.stop and verdict.outcome != "Succeeded" and not progress.is_over:
            await self._nomad.write("DELETE", f"job/{job_id}", no_shutdown_delay="true")
            progress = await self._progress(job_id)
        own_deadline = loop.time() + SHUTDOWN_GRACE_SECONDS
        while progress.live:
            left = attempt.seconds_left
            if (left := own_deadline - loop.time() if left is None else left) <= 0:
                await asyncio.gather(*map(self._kill, progress.live))
            await _wait_for(
                news, left if 0 < left < _WHILE_STOPPING_SECONDS else _WHILE_STOPPING_SECONDS
            )
            progress = await self._progress(job_id)
        # It may have finished just before the stop reached it.
        last = progress.own_end()
        return last if last and last.outcome == "Succeeded" else verdict

    async def _kill(self, allocation: Allocation) -> None:
        """It is tried again while the allocation lives, and Nomad kills in the end anyway."""
        path = f"client/allocation/{allocation.id}/signal"
        try:
            await self._nomad.ask("PUT", path, {"Signal": "SIGKILL"})
        except NomadRefused as error:
            if error.status == 403:
                self._logger.warning("may not kill a pod that is overdue", cause=str(error))
        except NomadUnavailable:
            pass

    async def _progress(self, job_id: str) -> Progress:
        # In this order, a job that is dead has all its allocations.
        job = await find_job(self._nomad, job_id)
        path = f"job/{job_id}/allocations"
        return Progress(job, await self._nomad.read(path, _Allocations, all="true"))

    async def _follow(self, connected: Callable[[], None]) -> None:
        loop, index = asyncio.get_running_loop(), 0
        seen: dict[str, JobStub] = {}
        while True:
            answer = await self._nomad.block("jobs", index, prefix=self._names.prefix)
            connected()
            began = loop.time()
            jobs = {job.id: job for job in self._nomad.decode(answer, _Jobs)}
            for job_id, news in self._news.items():
                if job_id not in jobs or jobs[job_id] != seen.get(job_id):
                    news.set()
            # After a restore, Nomad counts from an earlier index.
            seen, index = jobs, max(1, answer.raft_index) if answer.raft_index >= index else 0
            await asyncio.sleep(_BETWEEN_QUERIES_SECONDS + 4 * (loop.time() - began))

    @contextmanager
    def _listening(self, job_id: str) -> Iterator[asyncio.Event]:
        self._news[job_id] = asyncio.Event()
        try:
            yield self._news[job_id]
        finally:
            del self._news[job_id]

    def _conclude(self, attempt: Attempt, end: Exit) -> Exit:
        fields = {"exitCode": end.exit_code, "cause": end.message or attempt.stop_reason}
        given = {name: value for name, value in fields.items() if value}
        self._logger.info(end.outcome.lower(), id=attempt.id, attempt=attempt.number, **given)
        return end


def _verdict(attempt: Attempt, progress: Progress) -> Exit | None:
    """Work that is told to stop is unfinished, unless it has ended by itself."""
    if attempt.stop_reason:
        return progress.own_end() or INTERRUPTED
    return progress.verdict()


async def _wait_for(news: asyncio.Event, seconds: float) -> None:
    await is_set_within(news, None if seconds == math.inf else seconds)
    news.clear()
