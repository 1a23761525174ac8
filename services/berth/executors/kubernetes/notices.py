"""Says on a Job what has become of it, at a bounded rate, and with namespaces taking turns."""

import asyncio
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from berth.executors.kubernetes import record
from berth.executors.kubernetes.api import Api, Refused
from berth.executors.kubernetes.jobs import Jobs
from berth.executors.kubernetes.mirror import Entry
from berth.executors.kubernetes.objects import STATUS, Document, Job
from berth.runtime.logs import Logger

_MAX_MESSAGE_LENGTH = 1000


class Notice(NamedTuple):
    reason: str
    message: str
    is_warning: bool = False
    # Other annotations that go with it.
    annotations: dict[str, str] = {}

    def __str__(self) -> str:
        return f"{self.reason}: {self.message[:_MAX_MESSAGE_LENGTH]}"


# Asked only when the Job's turn has come, since an explanation takes work and soon is old.
Describe = Callable[[Job], Notice | None]


class Notices:
    def __init__(self, api: Api, jobs: Jobs, logger: Logger, per_second: float) -> None:
        self._api, self._jobs, self._logger = api, jobs, logger
        self._pause = 1 / per_second
        # By namespace, and then by Job and whether it is only an Event.
        self._due: dict[str, dict[tuple[Entry[Job], bool], Notice | Describe]] = {}
        self._posted = asyncio.Event()

    def event(self, entry: Entry[Job], notice: Notice) -> None:
        self._post(entry, notice)

    def status(self, entry: Entry[Job], describe: Describe) -> None:
        """An annotation and an Event on a Job that waits, unless it gives that reason already."""
        self._post(entry, describe)

    async def run(self) -> None:
        while True:
            while not self._due:
                self._posted.clear()
                await self._posted.wait()
            due = self._due.pop(namespace := next(iter(self._due)))
            what = due.pop(key := next(iter(due)))
            if due:
                self._due[namespace] = due
            try:
                took_a_turn = await self._give(key[0], what)
            except Refused as error:
                name, took_a_turn = key[0].latest.metadata.name, True
                self._logger.warning("cannot note on a Job", job=name, cause=str(error))
            await asyncio.sleep(self._pause if took_a_turn else 0)

    def _post(self, entry: Entry[Job], what: Notice | Describe) -> None:
        due = self._due.setdefault(entry.latest.metadata.namespace, {})
        due[entry, isinstance(what, Notice)] = what
        self._posted.set()

    async def _give(self, entry: Entry[Job], what: Notice | Describe) -> bool:
        if entry.is_gone:
            return False
        if isinstance(what, Notice):
            await self._create_event(entry.latest, what)
            return True
        notice = None

        def noted(job: Job) -> Document | None:
            nonlocal notice
            notice = what(job) if record.is_at_rest(job) else None
            if notice is None or _is_known(notice, job.metadata.annotations.status):
                return None
            return record.annotated({STATUS: str(notice), **notice.annotations})

        if (job := await self._jobs.edit(entry, noted)) and notice:
            await self._create_event(job, notice)
        return notice is not None

    async def _create_event(self, job: Job, notice: Notice) -> None:
        meta, now = job.metadata, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        about = {"namespace": meta.namespace, "name": meta.name, "uid": meta.uid}
        event = {
            "metadata": {"name": f"berth.{uuid.uuid4().hex}"},
            "involvedObject": {"apiVersion": "batch/v1", "kind": "Job", **about},
            "type": "Warning" if notice.is_warning else "Normal",
            "reason": notice.reason,
            "message": notice.message[:_MAX_MESSAGE_LENGTH],
            "source": {"component": "berth"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        await self._api.create(f"/api/v1/namespaces/{meta.namespace}/events", event)


def _is_known(notice: Notice, status: str) -> bool:
    """The wording of a wait changes all the time, so there only a new reason is news."""
    if notice.is_warning:
        return status == str(notice)
    return status.startswith(f"{notice.reason}: ")
