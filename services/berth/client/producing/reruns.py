"""Running finished work again, from the submission that its topic still holds."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any, NamedTuple

import msgspec

from berth.client.decisions.lookback import read_between
from berth.client.producing.bus_tracker import BusTracker
from berth.client.producing.requests import Request
from berth.client.producing.submissions import as_user, full_id, random_letters, submitted
from berth.log.base import Log, LogError, Record
from berth.model import topics
from berth.model.decisions import ArrayFinished, ArrayQueued, Finished, Queued, TaskCounts
from berth.model.errors import BerthError, NotFound
from berth.model.events import Submitted
from berth.model.history import WorkloadRecord
from berth.model.indexes import Indexes, task_id
from berth.wire.codec import encode, raw_fields
from berth.wire.events import InvalidEvent, decode_event

# Called between the steps of a search, for a server to answer others meanwhile.
Pause = Callable[[], Awaitable[None]]

# How far the clocks of the bus and the scheduler usually differ, and how far they may.
_SKEWS_MILLIS = 100, 300_000
# This leaves room for the suffix and for an index.
_LONGEST_STEM = 220
_SUFFIX = re.compile(r"\.retry-[0-9a-z]{5}\Z")
_OF_THE_FIRST_RUN = "type", "id", "requestId", "time", "tenant", "user"


class Run(NamedTuple):
    """What a retry must know of a finished workload or array."""

    id: str
    # These three are of its submission. A task's is its array's.
    submitted_id: str
    submitted_time: int
    user: str | None
    attempt: int
    # The dependency that it was cancelled for.
    by: str | None
    # Of an array or a task: those to run again.
    indexes: str | None
    counts: TaskCounts | None


async def run_in_decisions(log: Log, tracker: BusTracker, tenant: str | None, id: str) -> Run:
    (story,) = await tracker.histories([id])
    if story.last is None:
        raise unknown_id(log, id)
    if (end := story.end()) is None:
        raise _unfinished(id)
    if not isinstance(end, Finished | ArrayFinished):
        raise _rejected(id, end.message)
    queued = story.first
    if isinstance(queued, ArrayQueued):
        (task,) = await tracker.histories([task_id(id, Indexes(queued.indexes)[0])])
        queued = task.first
    if not isinstance(queued, Queued):
        raise _expired(log, tenant, id)
    if queued.adopted:
        raise adopted(id)
    origin = id, queued.array or id, queued.submitted_time, queued.user
    if isinstance(end, ArrayFinished):
        return Run(*origin, 0, end.by, end.unsuccessful, end.counts)
    return Run(*origin, end.attempt, end.by, _index_text(end.index), None)


def run_in_history(record: WorkloadRecord, find: Callable[[str], WorkloadRecord | None]) -> Run:
    id = record.id
    if record.outcome is None:
        raise _unfinished(id)
    if record.outcome == "Rejected":
        raise _rejected(id, record.message or "")
    # Only the decisions about its tasks say when an array was submitted.
    task = find(task_id(id, Indexes(record.indexes)[0])) if record.indexes else None
    time = task.submitted_time if task and task.array == id else record.submitted_time
    origin = id, record.array or id, time, record.user
    if record.counts is not None:
        return Run(*origin, 0, record.by, record.unsuccessful, record.counts)
    attempt = record.attempts[-1].attempt if record.attempts else 0
    return Run(*origin, attempt, record.by, _index_text(record.index), None)


async def rerun(
    log: Log,
    run: Run,
    tenant: str | None,
    new_id: str | None,
    after: Sequence[Mapping[str, Any]],
    pause: Pause | None = None,
) -> Request:
    """The submission that runs it again. `after` takes the place of its dependencies."""
    id = run.id
    if run.counts is not None and not run.indexes:
        raise BerthError(f"every task of {id} succeeded, so there is none to run again")
    original, record = await _find_submission(log, tenant, run, pause)

    fields: dict[str, Any] = raw_fields(record.value or b"")
    for name in (*_OF_THE_FIRST_RUN, "array"):
        fields.pop(name, None)
    if original.array:
        fields["array"] = msgspec.to_builtins(original.array) | {"indexes": run.indexes}
    for name in _conditions_met(original, run):
        fields.pop(name, None)
    if after:
        fields["after"] = after
    elif "after" in fields and (run.by or any(each.same_index for each in original.after)):
        parent = run.by or next(each.id for each in original.after if each.same_index)
        raise BerthError(
            f"{id} depends on {parent}, which did not let all of it run: retry that first, "
            "and name its new id with --after or --after-each"
        )
    made_up = f"{_SUFFIX.sub('', id)[:_LONGEST_STEM]}.retry-{random_letters(5)}"
    chosen = made_up if new_id is None else full_id(new_id, tenant)
    return submitted(chosen, tenant, fields | as_user(), has_new_id=new_id is None)


def unknown_id(log: Log, id: str) -> NotFound:
    return NotFound(f"the pool {log.pool} has no decision about {id}: check the id")


def adopted(id: str) -> BerthError:
    return BerthError(f"{id} was adopted and never submitted, so there is nothing to repeat")


def _index_text(index: int | None) -> str | None:
    return None if index is None else str(index)


def _conditions_met(original: Submitted, run: Run) -> tuple[str, ...]:
    """The fields that are known to have let it run. A retry is no way round the others."""
    if run.counts is None:
        return ("after", "gates") if run.attempt else ()
    if not run.counts.cancelled:
        return "after", "gates"
    # Gates and `sameIndex` can let tasks through one by one.
    some_ran = run.counts.cancelled < run.counts.tasks
    return ("after",) if some_ran and not any(d.same_index for d in original.after) else ()


async def _find_submission(
    log: Log, tenant: str | None, run: Run, pause: Pause | None
) -> tuple[Submitted, Record]:
    """Of all that its user sent under its id, the one whose time the scheduler took down."""
    id, topic, time = run.submitted_id, topics.workloads_topic(tenant), run.submitted_time
    key, quoted = id.encode(), encode(id)

    def rank(record: Record) -> tuple[int, int]:
        return abs(record.timestamp - time), record.offset

    best: tuple[Submitted, Record] | None = None
    try:
        for skew in _SKEWS_MILLIS:
            async with aclosing(read_between(log, topic, time - skew, time + skew)) as source:
                async for records in source:
                    for record in records:
                        is_about = record.key == key or quoted in (record.value or b"")
                        if is_about and (best is None or rank(record) < rank(best[1])):
                            best = _submission_in(record, id, run.user) or best
                    if pause:
                        await pause()
            if best:
                return best
    except LogError as error:
        raise BerthError(f"a retry reads the submission from {log.pool}.{topic}: {error}") from None
    raise _expired(log, tenant, id)


def _submission_in(record: Record, id: str, user: str | None) -> tuple[Submitted, Record] | None:
    with suppress(InvalidEvent):
        event = decode_event(record.value)
        if isinstance(event, Submitted) and (event.id, event.user) == (id, user):
            return event, record
    return None


def _unfinished(id: str) -> BerthError:
    return BerthError(f"{id} has not finished: `berth why {id}` says where it is")


def _rejected(id: str, message: str) -> BerthError:
    return BerthError(f"{id} was rejected, so submit it anew: {message}")


def _expired(log: Log, tenant: str | None, id: str) -> BerthError:
    return BerthError(
        f"the submission of {id} has expired from {log.pool}.{topics.workloads_topic(tenant)}, "
        "or came by another tenant's topic: submit it anew"
    )
