"""The queries of a service, which keeps up with the pool and lets no answer take long."""

import asyncio
from time import monotonic, thread_time

from berth.client.history.index import History
from berth.client.queries.state import StateQueries
from berth.client.values import End
from berth.engine import Engine
from berth.engine.query.across import Kind
from berth.engine.query.survey import Survey
from berth.log.base import Log
from berth.model.decisions import (
    ArrayFinished,
    Finished,
    Outcome,
    Rejected,
    RejectionReason,
    TaskCounts,
)
from berth.model.explanation import Explanation
from berth.model.history import WorkloadRecord
from berth.model.listings import Paging, WorkloadPage
from berth.runtime.clock import wall_clock
from berth.store.mirror import Mirror

# About 15 ms, after which the others get their turn.
_SLICE_UNITS = 3000
_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 1.0
_SHARE_OF_A_CORE = 0.2
# For so long after a look at the queues, their reasons are kept up to date.
_WATCHED_SECONDS = 60


class LocalQueries(StateQueries):
    """It answers from the mirror as that is: call `Mirror.fresh` first, once for a request."""

    _listing_units = 8000
    _reason_units = 2000
    _compared_characters = 4000

    def __init__(self, log: Log, mirror: Mirror, history: History) -> None:
        super().__init__(log)
        self._mirror, self._history = mirror, history
        self._watched_until = monotonic() + _WATCHED_SECONDS

    async def keep_warm(self) -> None:
        """For ever: the work that a service does between requests."""
        while True:
            began, has_more = thread_time(), False
            if self._mirror.is_loaded:
                await self._ready_for_workloads()
                survey = await self._refresh_queues()
                has_more = monotonic() < self._watched_until and survey.recount(_SLICE_UNITS)
            rest = min((thread_time() - began) * (1 / _SHARE_OF_A_CORE - 1), _LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(rest if has_more else max(rest, _PAUSE_SECONDS))

    async def across_queues(
        self, kind: Kind, queues: tuple[str, ...], paging: Paging
    ) -> tuple[WorkloadPage, dict[str, TaskCounts]]:
        """In the order of the recorder's released route, with the counts of each array shown."""
        survey = await self._ready_for_workloads()
        page = survey.across_queues(kind, queues, paging, self._listing_units)
        return page, {row.array: survey.task_counts(row.array) for row in page.items if row.array}

    async def explain_known(self, id: str) -> Explanation | None:
        return (await self._ready_for_workloads()).explain(id, wall_clock())

    @property
    def _engine(self) -> Engine:
        return self._mirror.engine

    def _read_time(self) -> int:
        return self._mirror.read_time

    def _warnings(self) -> list[str]:
        return self._mirror.warnings() + self._history.warnings()

    async def _last_decision(self, id: str) -> End | None:
        await self._history.fresh()
        record = self._history.find(id)
        return _last_decision(record) if record and record.outcome else None

    async def _current_history(self) -> History:
        await self._history.fresh()
        return self._history

    async def _ready_for_workloads(self) -> Survey:
        while not self._survey.settle(_SLICE_UNITS):
            await asyncio.sleep(0)
        return self._survey

    async def _ready_for_queues(self) -> Survey:
        self._watched_until = monotonic() + _WATCHED_SECONDS
        return await self._refresh_queues()

    async def _refresh_queues(self) -> Survey:
        for _ in self._survey.refresh_queues(_SLICE_UNITS):
            await asyncio.sleep(0)
        return self._survey


def _last_decision(record: WorkloadRecord) -> End:
    """As far as the history keeps it."""
    about = record.last_seq, record.finished_time or 0, record.id, record.queue, record.class_
    if record.outcome == "Rejected":
        reason = RejectionReason(record.reason or "")
        return Rejected(*about, reason, record.message or "", record.name, record.user)
    outcome = Outcome(record.outcome or "")
    if record.counts:
        return ArrayFinished(
            *about,
            outcome,
            record.counts,
            unsuccessful=record.unsuccessful or "",
            reason=record.reason,
            message=record.message,
            by=record.by,
            cancelled_by=record.cancelled_by,
        )
    last = record.attempts[-1] if record.attempts else None
    return Finished(
        *about,
        attempt=last.attempt if last else 0,
        nodes=last.nodes if last and last.released_time == record.finished_time else {},
        outcome=outcome,
        exit_code=record.exit_code,
        message=record.message,
        reason=record.reason,
        name=record.name,
        user=record.user,
        by=record.by,
        array=record.array,
        index=record.index,
        cancelled_by=record.cancelled_by,
    )
