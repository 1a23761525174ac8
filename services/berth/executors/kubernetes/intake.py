"""Keeps the pool's workloads in step with the Jobs that no attempt is running.

A Job has at most one task, for the situation that it is in. A new situation replaces the task.
"""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec import Raw

from berth.backoff import Backoff
from berth.executors.kubernetes import record
from berth.executors.kubernetes.ids import Ids
from berth.executors.kubernetes.jobs import Jobs, is_leaving
from berth.executors.kubernetes.mirror import Entry
from berth.executors.kubernetes.notices import Notice, Notices
from berth.executors.kubernetes.objects import ENDED, FINALIZER, WORKLOAD, Document, Job
from berth.executors.kubernetes.pool import Pool
from berth.executors.kubernetes.reading import InvalidJob, read_job
from berth.model.events import Submitted
from berth.model.replies import Cause, Result
from berth.runtime.tasks import cancel_and_wait, run_together
from berth.wire.codec import encode

Step = Callable[[], Coroutine[Any, Any, None]]

# A Job that is admitted sooner than this is never written to for its wait.
_BACKOFF = Backoff(1.0, 30.0)
_WHILE_QUEUE_IS_FULL = Backoff(2.0, 300.0)
_SWEEP_SECONDS = 300.0
_JOBS_BETWEEN_PAUSES = 500

_NOT_PLACING = (
    "the pool does not choose nodes: "
    "ask its operator for `placement: Pack` and the executor's --mirror-nodes"
)
_ONE_NODE = (
    "the pool knows this cluster only as one node: "
    "ask its operator for the executor's --mirror-nodes in place of --node"
)

NOT_ADMITTED = Notice(
    "NotAdmitted",
    "It was running without an admission, so Berth has suspended it until its turn. "
    "Create it with `suspend: true`.",
    is_warning=True,
)


@dataclass
class _Known:
    # Of the workload that it should have.
    id: str | None = None
    # The attempts that have it now. While there are any, it is left to them.
    holders: int = 0
    situation: object = None
    task: asyncio.Task[None] | None = None


class Intake:
    """`owner` labels the cluster's nodes in the pool. With `is_one_node`, one stands for all."""

    def __init__(
        self,
        jobs: Jobs,
        pool: Pool,
        notices: Notices,
        ids: Ids,
        owner: str | None,
        *,
        is_one_node: bool,
    ) -> None:
        self._jobs, self._pool, self._notices, self._ids = jobs, pool, notices, ids
        self._owner, self._is_one_node = owner, is_one_node
        self._known: dict[Entry[Job], _Known] = {}
        self._wanted: set[str] = set()
        self._defaults_changed = asyncio.Event()
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def submission(self, job: Job, id: str, *, is_placing: bool) -> Submitted:
        """Its payload tells which Job it is for, and what that Job asked for at the time."""
        obstacle = _ONE_NODE if self._is_one_node else None if is_placing else _NOT_PLACING
        defaults = self._jobs.defaults(job.metadata.namespace)
        submitted = read_job(job, id, defaults, self._owner, obstacle)
        about = {"uid": job.metadata.uid, "digest": submitted.digest()}
        submitted.payload = Raw(encode({"kubernetes": about}))
        return submitted

    def hold(self, entry: Entry[Job]) -> None:
        known = self._known.setdefault(entry, _Known())
        known.holders += 1
        self._begin(entry, known, None, None)

    def release(self, entry: Entry[Job]) -> None:
        self._known[entry].holders -= 1
        self._look_at(entry)

    async def run(self) -> None:
        """Call it once the attempts that earlier executors started hold their Jobs."""
        upkeep = asyncio.create_task(self._keep_up())
        upkeep.add_done_callback(self._on_done)
        try:
            await self._failure
        finally:
            self._failure.cancel()
            tasks = [upkeep, *(known.task for known in self._known.values() if known.task)]
            await cancel_and_wait(*tasks)

    async def _keep_up(self) -> None:
        await self._pool.until_loaded()
        self._jobs.mirror.on_change = self._look_at
        for mirror in self._jobs.default_mirrors:
            mirror.on_change = lambda _: self._defaults_changed.set()
        was_placing = self._pool.is_placing()
        await self._look_at_all()
        await run_together(
            self._sweep(), self._follow_defaults(), self._follow_placement(was_placing)
        )

    async def _sweep(self) -> None:
        """Cancels what waits for no Job, as when one was deleted while no executor ran."""
        while True:
            for id in await self._pool.waiting():
                if self._ids.is_ours(id) and id not in self._wanted:
                    self._pool.cancel(id)
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _follow_defaults(self) -> None:
        while True:
            await self._defaults_changed.wait()
            await self._look_at_all()
            await asyncio.sleep(_BACKOFF.first)

    async def _follow_placement(self, was_placing: bool | None) -> None:
        while True:
            if was_placing != (is_placing := self._pool.is_placing()):
                was_placing = is_placing
                self._defaults_changed.set()
            await self._pool.new_config(self._pool.revision, None)

    async def _look_at_all(self) -> None:
        self._defaults_changed.clear()
        for count, entry in enumerate(list(self._jobs.mirror.entries.values()), 1):
            if not entry.is_gone:
                self._look_at(entry)
            if count % _JOBS_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)

    def _look_at(self, entry: Entry[Job]) -> None:
        job, known = entry.latest, self._known.setdefault(entry, _Known())
        id = self._ids.of(job)
        # Its end is for an attempt to report, and a cancel could overtake that.
        has_result = bool(job.end and (run := record.run_of(job)) and run.id == id)
        is_over = entry.is_gone or (not has_result and (job.end or is_leaving(entry)))
        wanted = None if is_over else id
        if known.id != wanted:
            if known.id is not None:
                self._wanted.discard(known.id)
                if not has_result:
                    self._pool.cancel(known.id)
            if wanted is not None:
                self._wanted.add(wanted)
            known.id = wanted
        if not known.holders:
            self._begin(entry, known, *(self._next_step(entry, id) if id else (None, None)))
            self._drop_if_over(entry)

    def _next_step(self, entry: Entry[Job], id: str) -> tuple[object, Step | None]:
        """The Job's situation, and what to do about it."""
        job = entry.latest
        has_finalizer = FINALIZER in job.metadata.finalizers
        if entry.is_gone and (has_finalizer or not job.end):
            meta = job.metadata
            return "gone", partial(self.unqueue, id, meta.namespace, meta.name, meta.uid)
        if job.end or is_leaving(entry):
            lift = partial(self._lift_finalizer, entry, id)
            return ("over", lift) if has_finalizer else (None, None)
        if not record.is_at_rest(job):
            return "running", partial(self._halt, entry)
        if (
            job.metadata.annotations.ended is not None
            or (is_placing := self._pool.is_placing()) is None
        ):
            return None, None
        try:
            submitted = self.submission(job, id, is_placing=is_placing)
        except InvalidJob as error:
            return (id, str(error)), partial(self._refuse, entry, id, str(error))
        return submitted, partial(self._submit, entry, submitted)

    def _begin(
        self, entry: Entry[Job], known: _Known, situation: object, step: Step | None
    ) -> None:
        if situation == known.situation or self._failure.done():
            return
        if known.task:
            known.task.cancel()
        known.situation, known.task = situation, None
        if step:
            known.task = asyncio.create_task(self._jobs.retry_refused(step, known.id or ""))
            known.task.add_done_callback(self._on_done)
            known.task.add_done_callback(lambda _: self._drop_if_over(entry))

    def _drop_if_over(self, entry: Entry[Job]) -> None:
        known = self._known.get(entry)
        if known and entry.is_gone and not known.holders and (not known.task or known.task.done()):
            del self._known[entry]

    def _on_done(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()) and not self._failure.done():
            self._failure.set_exception(error)

    async def _submit(self, entry: Entry[Job], submitted: Submitted) -> None:
        id, pauses = submitted.id, _WHILE_QUEUE_IS_FULL.pauses()
        while True:
            revision = self._pool.revision
            answer = await self._pool.submit(submitted)
            if answer.result != Result.REFUSED:
                await self._explain(entry, id, answer.after_seq)
            elif answer.reason == Cause.ID_IN_USE:
                await self._take_next_id(entry, id)
                return
            else:
                reason = answer.reason.value if answer.reason else "Refused"
                self._say(entry, Notice(reason, answer.message, is_warning=True))
                pause = next(pauses) if reason == Cause.QUEUE_FULL else None
                await self._pool.new_config(revision, pause)

    async def _explain(self, entry: Entry[Job], id: str, after_seq: int) -> None:
        """Returns only if the pool has forgotten the workload."""
        is_forgotten = False

        def describe(job: Job) -> Notice | None:
            nonlocal is_forgotten
            if self._ids.of(job) != id:
                return None
            if (found := self._pool.explain(id)) is None:
                is_forgotten = self._pool.seq > after_seq
            elif found.state == "waiting" and found.reason:
                return Notice(str(found.reason), found.summary, annotations={WORKLOAD: id})
            elif found.state == "finished" and not job.end:
                message = f"{found.summary} To queue the Job again, remove its annotation {ENDED}."
                return Notice("Ended", message, True, {ENDED: id, WORKLOAD: self._ids.next_of(job)})
            return None

        pauses = _BACKOFF.pauses()
        while not is_forgotten:
            await asyncio.sleep(next(pauses))
            self._notices.status(entry, describe)

    async def _refuse(self, entry: Entry[Job], id: str, problem: str) -> None:
        self._say(entry, Notice("Invalid", problem, is_warning=True))
        if await self._pool.is_live(id):
            await self._take_next_id(entry, id)

    def _say(self, entry: Entry[Job], notice: Notice) -> None:
        known = self._known[entry]
        situation = known.situation
        self._notices.status(entry, lambda _: notice if known.situation is situation else None)

    async def _take_next_id(self, entry: Entry[Job], id: str) -> None:
        """The Job has changed. Once it names another workload, the old one is cancelled."""
        await self._jobs.edit(entry, partial(self._with_next_id, id))

    def _with_next_id(self, id: str, job: Job) -> Document | None:
        if self._ids.of(job) != id or job.metadata.deletion_timestamp:
            return None
        return record.annotated({WORKLOAD: self._ids.next_of(job)})

    async def _halt(self, entry: Entry[Job]) -> None:
        if not entry.latest.spec.suspend:
            self._notices.event(entry, NOT_ADMITTED)
        await self._jobs.halt(entry, str(NOT_ADMITTED))

    async def _lift_finalizer(self, entry: Entry[Job], id: str) -> None:
        """A Job that ended after its attempt was given up keeps its result for the next one."""
        pauses = _BACKOFF._replace(first=0.25).pauses()
        while entry.latest.end and await self._pool.is_live(id):
            await asyncio.sleep(next(pauses))
        await self._jobs.edit(entry, record.without_finalizer)

    async def unqueue(self, id: str, namespace: str, name: str, uid: str) -> None:
        """For a Job that is deleted or has lost its label. If that comes back, it queues anew."""

        def freed(job: Job) -> Document | None:
            patches = record.without_finalizer(job), self._with_next_id(id, job)
            meta = {
                key: value for each in patches if each for key, value in each["metadata"].items()
            }
            return {"metadata": meta} if meta else None

        await self._jobs.edit_unqueued(namespace, name, uid, freed)
