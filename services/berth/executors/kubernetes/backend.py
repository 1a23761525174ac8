"""Resumes a Job when it is admitted, and suspends it when it is evicted."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import msgspec

from berth.client.execution.admissions import Holding
from berth.client.execution.attempt import Attempt
from berth.client.execution.backend import INTERRUPTED, Exit, listed
from berth.executors.kubernetes import record
from berth.executors.kubernetes.api import Api, Refused
from berth.executors.kubernetes.credentials import Credentials
from berth.executors.kubernetes.ids import Ids
from berth.executors.kubernetes.intake import Intake
from berth.executors.kubernetes.jobs import Jobs, is_leaving
from berth.executors.kubernetes.mirror import Entry
from berth.executors.kubernetes.nodes import Nodes
from berth.executors.kubernetes.notices import Notice, Notices
from berth.executors.kubernetes.objects import QUEUE_LABEL, STATUS, WORKLOAD, Document, Job
from berth.executors.kubernetes.pinning import Pinner
from berth.executors.kubernetes.pool import Pool
from berth.executors.kubernetes.reading import InvalidJob
from berth.executors.kubernetes.record import Run
from berth.executors.service import OpenBackend, RemoteBackend, Term
from berth.executors.settings import DEFAULT_PLACE_SECONDS, EXECUTOR_LABEL
from berth.runtime.tasks import run_together
from berth.store.follower import Follower

# A notice takes up to two requests, so these are at most a fifth of them all.
_REQUESTS_A_NOTICE = 10
_RELEASED = "Released"


class KubernetesSettings(NamedTuple):
    kubeconfig: Path | None = None
    context: str | None = None
    namespace: str | None = None
    requests_per_second: float = 100
    mirror_nodes: bool = False
    place_timeout: float = DEFAULT_PLACE_SECONDS


def opener(settings: KubernetesSettings) -> OpenBackend:
    # It outlasts a term, since loading a large pool can take long enough to end one.
    follower = Follower()

    @asynccontextmanager
    async def open_backend(term: Term) -> AsyncIterator[RemoteBackend]:
        credentials = Credentials(settings.kubeconfig, settings.context)
        await credentials.load()
        api = Api(credentials, term.context, settings.requests_per_second, term.leadership.check)
        async with aclosing(api):
            yield KubernetesBackend(api, Pool(term, follower), settings, term)

    return open_backend


class KubernetesBackend(RemoteBackend):
    def __init__(self, api: Api, pool: Pool, settings: KubernetesSettings, term: Term) -> None:
        self._logger = logger = term.context.logger
        self._ids = Ids(term.settings.name, settings.namespace)
        self._jobs = Jobs(api, logger, settings.namespace)
        self._pool = pool
        rate = settings.requests_per_second / _REQUESTS_A_NOTICE
        self._notices = Notices(api, self._jobs, logger, rate)
        self._place_timeout = settings.place_timeout
        owner, self._nodes = term.settings.node, None
        if settings.mirror_nodes:
            owner = f"kubernetes.{term.settings.name}"
            self._nodes = Nodes(api, pool, term, owner)
        self._intake = Intake(
            self._jobs, pool, self._notices, self._ids, owner, is_one_node=bool(term.settings.node)
        )
        # By workload and the `seq` of the admission, from `list` or `start` until `forget`.
        self._held: dict[tuple[str, int], Entry[Job]] = {}
        self._forgotten: WeakKeyDictionary[Entry[Job], tuple[str, int]] = WeakKeyDictionary()
        self._is_loaded, self._is_listed = asyncio.Event(), asyncio.Event()

    async def run(self) -> None:
        mirrors = [*self._jobs.default_mirrors, self._jobs.mirror]
        for mirror in mirrors:
            await mirror.load()
        self._logger.info("watching the cluster", jobs=len(self._jobs.mirror.entries))
        self._is_loaded.set()
        await self._is_listed.wait()
        following = [mirror.follow() for mirror in mirrors]
        following += [self._nodes.run()] if self._nodes else []
        await run_together(self._pool.run(), self._notices.run(), self._intake.run(), *following)

    def accepts(self, holding: Holding) -> bool:
        return self._ids.is_ours(holding.id)

    async def list(self, remembered: Sequence[Attempt]) -> Collection[Attempt]:
        await self._is_loaded.wait()
        found = []
        for entry in self._jobs.mirror.entries.values():
            run = record.run_of(entry.latest)
            if run is None or run.id != self._ids.of(entry.latest):
                continue
            is_done = run.stopped and self._is_listed.is_set()
            if not is_done and self._forgotten.get(entry) != (run.id, run.admission_seq):
                found.append(listed(run.id, run.attempt, run.admission_seq, run.admission_time))
                self._hold(found[-1], entry)
        self._is_listed.set()
        return found

    async def start(self, attempt: Attempt) -> Exit | None:
        entry = await self._jobs.retry_refused(partial(self._find, attempt), attempt.id)
        if entry is None:
            return INTERRUPTED
        self._hold(attempt, entry)
        try:
            job = entry.latest
            may_have_pods = job.status.start_time or job.status.active or not record.is_at_rest(job)
            if may_have_pods and not _is_of(attempt, job):
                await self._jobs.halt(entry, "Admitted: its earlier pods must end first.")
            await self._jobs.edit(entry, partial(self._resumed, attempt))
        except Refused as error:
            self._logger.warning("cannot resume a Job", id=attempt.id, cause=str(error))
            self._notices.event(entry, Notice("CannotResume", str(error), is_warning=True))
        return None

    async def watch(self, attempt: Attempt, on_running: Callable[[], None]) -> Exit:
        """An attempt that `start` could not resume is not on its Job, and is given back."""
        entry = self._held[_key(attempt)]
        pinning = self._start_pinning(attempt, entry)
        try:
            while not (why := _why_it_stops(attempt, entry)) and not entry.latest.end:
                if pinning and pinning.done():
                    why = pinning.result()
                    self._logger.warning("gave a Job back", id=attempt.id, cause=str(why))
                    break
                if _pods_run(entry.latest):
                    on_running()
                await entry.change()
        finally:
            if pinning:
                pinning.cancel()
        if why and not entry.latest.end:
            await self._jobs.retry_refused(partial(self._end, attempt, entry, why), attempt.id)
        return await self._exit_of(attempt, entry.latest)

    def stop(self, attempt: Attempt) -> None:
        if entry := self._held.get(_key(attempt)):
            entry.wake()

    async def forget(self, attempt: Attempt) -> None:
        if entry := self._held.pop(_key(attempt), None):
            self._forgotten[entry] = _key(attempt)
            self._intake.release(entry)

    def _start_pinning(self, attempt: Attempt, entry: Entry[Job]) -> asyncio.Task[Notice] | None:
        if not ((run := record.run_of(entry.latest)) and run.pinned):
            return None
        nodes = [pod.node for pod in attempt.admission.pods() if pod.node]
        task = asyncio.create_task(Pinner(self._jobs, entry, nodes, self._place_timeout).run())
        task.add_done_callback(lambda _: entry.wake())
        return task

    def _hold(self, attempt: Attempt, entry: Entry[Job]) -> None:
        if _key(attempt) not in self._held:
            self._held[_key(attempt)] = entry
            self._intake.hold(entry)

    async def _find(self, attempt: Attempt) -> Entry[Job] | None:
        """The Job that the attempt is for. If there is none, its workload is cancelled."""
        try:
            uid = msgspec.convert(attempt.payload, dict[str, _About])["kubernetes"].uid
        except (msgspec.ValidationError, KeyError):
            await self._pool.cancel(attempt.id)
            return None
        namespace, name = attempt.admission.namespace, attempt.admission.name
        entry = self._jobs.mirror.entries.get(uid)
        if entry is None or self._ids.of(entry.latest) != attempt.id:
            job = await self._jobs.fetch(namespace, name, uid)
            is_queued = job and QUEUE_LABEL in job.metadata.labels
            entry = self._jobs.mirror.take(job) if job and is_queued else None
        if entry is not None and self._ids.of(entry.latest) == attempt.id:
            return entry
        if entry is None:
            await self._clean_up_after(attempt.id, namespace, name, uid)
        else:
            await self._pool.cancel(attempt.id)
        return None

    def _resumed(self, attempt: Attempt, job: Job) -> Document | None:
        """Only a Job that still asks for what was admitted."""
        admission, meta = attempt.admission, job.metadata
        if attempt.stop_reason or job.end or meta.deletion_timestamp or _is_of(attempt, job):
            return None
        if self._ids.of(job) != attempt.id or not record.is_at_rest(job):
            return None
        pods = admission.pod_sets[0]
        try:
            asked = self._intake.submission(job, attempt.id, is_placing=bool(pods.nodes))
        except InvalidJob:
            return None
        if msgspec.json.decode(asked.payload) != attempt.payload:
            return None
        has_topology = asked.pod_sets[0].topology is not None
        run = Run(attempt.id, attempt.number, admission.seq, admission.time, pods.count)
        run.pinned = has_topology or bool(self._nodes and pods.nodes)
        patch = record.resumed(
            job,
            run,
            {key: value for key, value in pods.node_selector.items() if key != EXECUTOR_LABEL},
            [each for each in pods.tolerations if each.get("key") != EXECUTOR_LABEL],
        )
        flavors = ", ".join(sorted(set(pods.flavors.values())))
        status = f"Admitted: attempt {attempt.number} in the queue {admission.queue}"
        status += f", on {flavors}." if flavors else "."
        if job.spec.template.metadata.annotations.preferred and not has_topology:
            status += " Its preferred topology is ignored, since Berth does not choose its nodes."
        return record.annotated({WORKLOAD: attempt.id, STATUS: status}, patch)

    async def _end(self, attempt: Attempt, entry: Entry[Job], why: Notice) -> None:
        meta = entry.latest.metadata
        if not is_leaving(entry) and not record.is_at_rest(entry.latest):
            self._notices.event(entry, why)
            await self._jobs.halt(entry, str(why))
        if is_leaving(entry) and not entry.latest.end:
            await self._clean_up_after(attempt.id, meta.namespace, meta.name, meta.uid)

    async def _clean_up_after(self, id: str, namespace: str, name: str, uid: str) -> None:
        """A deleted Job's pods are collected only once its finalizer is lifted."""
        await self._intake.unqueue(id, namespace, name, uid)
        await self._pool.cancel(id)
        await self._jobs.until_no_pods(namespace, uid)

    async def _exit_of(self, attempt: Attempt, job: Job) -> Exit:
        if job.end is None or attempt.stop_reason == _RELEASED:
            return INTERRUPTED
        if job.end.type == "Complete":
            return Exit("Succeeded", 0)
        failure = await self._jobs.retry_refused(partial(self._jobs.last_failure, job), attempt.id)
        return Exit(
            "Failed",
            failure.exit_code if failure else None,
            f"{job.end.reason}: {job.end.message}",
            "OutOfMemory" if failure and failure.reason == "OOMKilled" else None,
        )


class _About(msgspec.Struct):
    uid: str


def _key(attempt: Attempt) -> tuple[str, int]:
    return attempt.id, attempt.admission.seq


def _is_of(attempt: Attempt, job: Job) -> bool:
    run = record.run_of(job)
    return run is not None and (run.id, run.admission_seq) == _key(attempt)


def _why_it_stops(attempt: Attempt, entry: Entry[Job]) -> Notice | None:
    job, run = entry.latest, record.run_of(entry.latest)
    if attempt.stop_reason == _RELEASED:
        return Notice("Evicted", "It holds no quota any more.")
    if attempt.stop_reason:
        return Notice("Evicted", f"Attempt {attempt.number} must stop: {attempt.stop_reason}.")
    if is_leaving(entry) or job.spec.suspend or not run or run.stopped or not _is_of(attempt, job):
        return Notice("Interrupted", "It was changed while it ran, so it waits again.")
    if job.pods > run.pods:
        return Notice("Interrupted", "It asks for more pods than were admitted, so it waits again.")
    return None


def _pods_run(job: Job) -> bool:
    """All that the attempt starts with are ready, or have succeeded."""
    run = record.run_of(job)
    before = run.succeeded if run else 0
    wanted = min(job.pods, (job.spec.completions or job.pods) - before)
    return job.status.ready + job.status.succeeded - before >= max(wanted, 1)
