"""The attempts of one use of an id, kept up to date: from a server's history, or from the bus."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING

from msgspec import Raw
from msgspec.structs import replace

from berth.client.decisions.lookback import read_backwards
from berth.client.decisions.reading import (
    decisions_span,
    follow_records,
    read_decision,
    read_records,
)
from berth.client.values import End
from berth.log.base import Log, Span
from berth.model.decisions import (
    Admitted,
    AnyDecision,
    ArrayQueued,
    PodsByNode,
    Queued,
    Rejected,
    Requeued,
)
from berth.model.history import Attempt, WorkloadRecord
from berth.model.indexes import read_ranges, task_id
from berth.model.topics import DECISIONS

if TYPE_CHECKING:
    from berth.client.history.index import History

# Of an array, the first so many tasks are looked at.
MAX_TASKS = 1000

_DECISIONS_SEARCHED = 1_000_000


@dataclass(eq=False)
class Run:
    """One attempt. `placement` gives its nodes in the order of their pods' ranks."""

    id: str
    attempt: int
    admission_seq: int
    placement: Callable[[], Awaitable[Sequence[PodsByNode]]]
    released: asyncio.Event = field(default_factory=asyncio.Event)


class Timeline:
    def __init__(self, id: str) -> None:
        self.id = id
        # By `admission_seq`. An array has those of its tasks.
        self.runs: dict[int, Run] = {}
        self.is_known = False
        self.is_array = False
        self.has_more_tasks = False
        self.is_over = False
        self.changed = asyncio.Event()

    def task_ids(self, indexes: str) -> list[str]:
        """Note that it is an array. Returns its first tasks."""
        first = ",".join(indexes.split(",", MAX_TASKS + 1)[: MAX_TASKS + 1])
        found = list(islice(chain(*read_ranges(first)), MAX_TASKS + 1))
        self.is_array, self.has_more_tasks = True, len(found) > MAX_TASKS
        return [task_id(self.id, index) for index in sorted(set(found[:MAX_TASKS]))]

    def release(self, *, is_over: bool) -> None:
        for run in self.runs.values():
            run.released.set()
        self.is_over = is_over
        self.changed.set()


@asynccontextmanager
async def from_history(history: "History", record: WorkloadRecord) -> AsyncIterator[Timeline]:
    """It keeps to the use of the id that `record` is, since the next may be another user's."""
    timeline = Timeline(record.id)
    timeline.is_known = True

    def take(found: WorkloadRecord) -> None:
        for attempt in found.attempts:
            seq, placement = attempt.admission_seq, partial(_placement, history, found, attempt)
            run = timeline.runs.setdefault(seq, Run(found.id, attempt.attempt, seq, placement))
            if attempt.released_time is not None or found.outcome:
                run.released.set()

    def update(_: str) -> None:
        found = history.find(record.id)
        if found and found.first_seq != record.first_seq:
            found = None
        if found:
            take(found)
        if not found or found.outcome:
            timeline.release(is_over=True)
        timeline.changed.set()

    if record.indexes:
        for id in timeline.task_ids(record.indexes):
            task = history.find(id)
            is_its_own = task and (task.array, task.user) == (record.id, record.user)
            if task and is_its_own and task.first_seq >= record.first_seq:
                take(task)
            await asyncio.sleep(0)
        timeline.is_over = record.outcome is not None
        yield timeline
        return
    with history.watching([record.id], update):
        take(record)
        update(record.id)
        yield timeline


async def _placement(
    history: "History", record: WorkloadRecord, attempt: Attempt
) -> Sequence[PodsByNode]:
    """Several pod sets can take turns on the same nodes, which only the admission shows."""
    if len(attempt.nodes) > 1 and (admitted := await history.admission(record, attempt.attempt)):
        return await _placement_in(admitted)
    return [attempt.nodes]


async def _placement_in(admitted: Admitted) -> Sequence[PodsByNode]:
    return [pods.nodes or {} for pods in admitted.pod_sets]


@asynccontextmanager
async def from_decisions(log: Log, id: str, *, follow: bool) -> AsyncIterator[Timeline]:
    """The latest use of the id. With `follow` it is kept up, and may be one that is yet to come."""
    timeline, key = Timeline(id), id.encode(errors="replace")
    end, past = (await decisions_span(log)).end, []
    async with aclosing(read_backwards(log, DECISIONS, _DECISIONS_SEARCHED)) as records:
        async for record in records:
            if record.key == key and record.offset < end:
                past.append(decision := read_decision(record))
                if isinstance(decision, ArrayQueued):
                    tasks = timeline.task_ids(decision.indexes)
                    await _add_tasks(timeline, log, tasks, Span(record.offset, end))
                if isinstance(decision, Queued | ArrayQueued | Rejected):
                    break
    for decision in reversed(past):
        _take(timeline, decision)

    async def keep_up() -> None:
        async with aclosing(follow_records(log, end)) as batches:
            async for records in batches:
                for record in records:
                    if record.key == key and not timeline.is_over:
                        _take(timeline, read_decision(record))

    if not follow:
        yield timeline
        return
    task = asyncio.create_task(keep_up())
    # It ends only with an error. Whoever follows must not wait for ever then.
    task.add_done_callback(lambda _: timeline.release(is_over=True))
    try:
        yield timeline
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def _take(timeline: Timeline, decision: AnyDecision | None) -> None:
    timeline.is_known = True
    if isinstance(decision, Admitted):
        timeline.runs[decision.seq] = _run_of(decision)
    elif isinstance(decision, Requeued | End):
        timeline.release(is_over=isinstance(decision, End))
    elif isinstance(decision, ArrayQueued):
        timeline.is_array = True
    timeline.changed.set()


def _run_of(admitted: Admitted) -> Run:
    slim = replace(admitted, payload=Raw())  # An array's tasks each repeat it.
    return Run(admitted.id, admitted.attempt, admitted.seq, partial(_placement_in, slim))


async def _add_tasks(timeline: Timeline, log: Log, ids: list[str], span: Span) -> None:
    runs: dict[bytes | None, list[Run]] = {id.encode(): [] for id in ids}
    async with aclosing(read_records(log, span)) as batches:
        async for records in batches:
            for record in records:
                if record.key in runs:
                    decision = read_decision(record)
                    if isinstance(decision, Admitted) and decision.array == timeline.id:
                        runs[record.key].append(_run_of(decision))
                    elif isinstance(decision, Requeued | End) and runs[record.key]:
                        runs[record.key][-1].released.set()
    timeline.runs = {run.admission_seq: run for run in chain(*runs.values())}
