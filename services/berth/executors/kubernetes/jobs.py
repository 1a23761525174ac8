"""The cluster's queued Jobs, and the changes that are made to them."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from berth.backoff import Backoff
from berth.executors.kubernetes import record
from berth.executors.kubernetes.api import Api, Query, Refused
from berth.executors.kubernetes.mirror import Entry, Mirror
from berth.executors.kubernetes.objects import (
    LIVE_PODS,
    QUEUE_LABEL,
    STATUS,
    Document,
    Job,
    LimitRange,
    Pod,
    PriorityClass,
    RuntimeClass,
    Terminated,
)
from berth.executors.kubernetes.reading import Defaults
from berth.model.limits import MAX_PODS
from berth.runtime.logs import Logger

T = TypeVar("T")

# The patch for a Job as it is now, if it needs one.
Change = Callable[[Job], Document | None]

# Of each namespace. One with thousands of Jobs to change then keeps no other waiting.
_REQUESTS_AT_ONCE = 8
_WATCH_LAG_SECONDS = 0.5
_BACKOFF = Backoff(0.5, 10.0)
_FAILED_PODS_READ = 100


class Jobs:
    """With `namespace`, only those in it."""

    def __init__(self, api: Api, logger: Logger, namespace: str | None) -> None:
        self._api, self._logger = api, logger
        scope = f"/namespaces/{namespace}" if namespace else ""
        queued = {"labelSelector": QUEUE_LABEL}
        self.mirror = Mirror(api, logger, f"/apis/batch/v1{scope}/jobs", Job, queued)
        self._limits = Mirror(api, logger, f"/api/v1{scope}/limitranges", LimitRange)
        self._runtimes = Mirror(api, logger, "/apis/node.k8s.io/v1/runtimeclasses", RuntimeClass)
        self._priorities = Mirror(
            api, logger, "/apis/scheduling.k8s.io/v1/priorityclasses", PriorityClass
        )
        self.default_mirrors: list[Mirror[Any]] = [self._limits, self._runtimes, self._priorities]
        self._lanes: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_REQUESTS_AT_ONCE)
        )

    def defaults(self, namespace: str) -> Defaults:
        limits = [each for each in self._limits.objects() if each.metadata.namespace == namespace]
        return Defaults(limits, self._runtimes.objects(), self._priorities.objects())

    async def fetch(self, namespace: str, name: str, uid: str) -> Job | None:
        """From the server itself, with the queue's label or without."""
        try:
            async with self._lanes[namespace]:
                job = await self._api.get(_path(namespace, name), Job)
        except Refused as error:
            if error.status == 404:
                return None
            raise
        return job if job.metadata.uid == uid else None

    async def edit(self, entry: Entry[Job], change: Change) -> Job | None:
        """Patch the Job as it is at that moment. Returns the result, if there was a patch."""
        meta = entry.latest.metadata
        while True:
            try:
                async with self._lanes[meta.namespace]:
                    seen = entry.latest
                    if entry.is_gone or (patch := change(seen)) is None:
                        return None
                    job = await self._patch(seen, patch)
            except Refused as error:
                if error.status not in (404, 409):
                    raise
                if entry.latest is seen and not await entry.change(_WATCH_LAG_SECONDS):
                    await self._refresh(entry)
            else:
                if not entry.is_gone:
                    self.mirror.take(job)
                return job

    async def edit_unqueued(self, namespace: str, name: str, uid: str, change: Change) -> None:
        """For a Job that the mirror lacks. It may only have lost its label."""
        while (job := await self.fetch(namespace, name, uid)) and (patch := change(job)):
            try:
                await self._patch(job, patch)
                return
            except Refused as error:
                if error.status not in (404, 409):
                    raise

    async def halt(self, entry: Entry[Job], why: str) -> None:
        """Suspend it, wait until its pods are gone, and undo what its admission changed.

        It gives up on a Job that is being deleted, whose pods the Job controller no longer stops.
        """

        def suspended(job: Job) -> Document | None:
            if job.spec.suspend or job.end:
                return None
            return record.annotated({STATUS: why}, {"spec": {"suspend": True}})

        def restored(job: Job) -> Document | None:
            return record.restored(job) if job.spec.suspend and not job.end else None

        pauses = _BACKOFF.pauses()
        while not (is_leaving(entry) or entry.latest.end):
            job = entry.latest
            if not job.spec.suspend:
                await self.edit(entry, suspended)
            elif job.status.active or job.status.terminating:
                await entry.change()
            elif await self._has_pods(job.metadata.namespace, job.metadata.uid):
                # The Job's counts can be older than its pods.
                await entry.change(next(pauses))
            else:
                await self.edit(entry, restored)
                if record.is_at_rest(entry.latest):
                    return

    async def until_no_pods(self, namespace: str, uid: str) -> None:
        pauses = _BACKOFF.pauses()
        while await self._has_pods(namespace, uid):
            await asyncio.sleep(next(pauses))

    async def live_pods(self, job: Job, *, unbound: bool = False) -> list[Pod]:
        """Without those that are being deleted, which may already have replacements."""
        fields = f"{LIVE_PODS},spec.nodeName=" if unbound else LIVE_PODS
        pods = await self._pods(job.metadata.namespace, job.metadata.uid, fields, 2 * MAX_PODS)
        return [pod for pod in pods if pod.metadata.deletion_timestamp is None]

    async def edit_pods(self, patches: Sequence[tuple[Pod, Document]]) -> None:
        """A pod that has changed or gone since it was read is left as it is."""

        async def edit(pod: Pod, patch: Document) -> None:
            namespace, name = pod.metadata.namespace, pod.metadata.name
            try:
                async with self._lanes[namespace]:
                    await self._api.patch(f"/api/v1/namespaces/{namespace}/pods/{name}", pod, patch)
            except Refused as error:
                if error.status not in (404, 409):
                    raise

        # A few at a time, so that a large gang keeps no other Job of its namespace waiting.
        for start in range(0, len(patches), _REQUESTS_AT_ONCE):
            batch = patches[start : start + _REQUESTS_AT_ONCE]
            await asyncio.gather(*(edit(pod, patch) for pod, patch in batch))

    async def last_failure(self, job: Job) -> Terminated | None:
        """Of its containers, as far as their pods are still there."""
        meta = job.metadata
        pods = await self._pods(meta.namespace, meta.uid, "status.phase=Failed", _FAILED_PODS_READ)
        failures = [
            end
            for pod in pods
            for status in (*pod.status.container_statuses, *pod.status.init_container_statuses)
            if (end := status.state.terminated) and end.exit_code
        ]
        return max(failures, key=lambda end: end.finished_at or "", default=None)

    async def retry_refused(self, call: Callable[[], Awaitable[T]], id: str) -> T:
        """For what must be done, though a webhook or a missing right may refuse it for now."""
        try:
            return await call()
        except Refused as error:
            self._logger.warning("refused, and trying on", id=id, cause=str(error))
        await asyncio.sleep(_BACKOFF.first)
        return await _BACKOFF.retry(call, Refused)

    async def _patch(self, job: Job, patch: Document) -> Job:
        path = _path(job.metadata.namespace, job.metadata.name)
        # The API lets a pod template change only while the Job is suspended and has no start time.
        if "template" in patch.get("spec", ()) and job.status.start_time:
            job = await self._api.patch(f"{path}/status", job, {"status": {"startTime": None}})
        return await self._api.patch(path, job, patch)

    async def _refresh(self, entry: Entry[Job]) -> None:
        seen = entry.latest
        job = await self.fetch(seen.metadata.namespace, seen.metadata.name, seen.metadata.uid)
        if job is None or QUEUE_LABEL not in job.metadata.labels:
            self.mirror.drop(entry)
        elif entry.latest is seen:
            self.mirror.replace(entry, job)

    async def _has_pods(self, namespace: str, uid: str) -> bool:
        return bool(await self._pods(namespace, uid, LIVE_PODS, 1))

    async def _pods(self, namespace: str, uid: str, fields: str, most: int) -> list[Pod]:
        query: Query = {
            "labelSelector": f"batch.kubernetes.io/controller-uid={uid}",
            "fieldSelector": fields,
        }
        async with self._lanes[namespace]:
            return await self._api.some(f"/api/v1/namespaces/{namespace}/pods", Pod, query, most)


def is_leaving(entry: Entry[Job]) -> bool:
    return entry.is_gone or entry.latest.metadata.deletion_timestamp is not None


def _path(namespace: str, name: str) -> str:
    return f"/apis/batch/v1/namespaces/{namespace}/jobs/{name}"
