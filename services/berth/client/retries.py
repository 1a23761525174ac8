"""Running finished work again, from the submission that its topic still holds."""

import re
from collections.abc import Mapping
from contextlib import aclosing, suppress
from typing import Any

import msgspec

from berth.client.history import read_backwards
from berth.client.requests import Request
from berth.client.submissions import dependencies, full_id, own_name, random_letters, submitted
from berth.client.tracker import Story, Tracker
from berth.log.base import Log, LogError, Record
from berth.model import topics
from berth.model.decisions import ArrayFinished, ArrayQueued, Finished, Queued, Rejected
from berth.model.errors import BerthError
from berth.model.events import Submitted
from berth.model.indexes import Indexes, task_id
from berth.wire.codec import encode
from berth.wire.events import InvalidEvent, decode_event

# How far the clocks of the bus and the scheduler may differ.
_SKEW_MILLIS = 300_000
# This leaves room for the suffix and for an index.
_LONGEST_STEM = 220
_SUFFIX = re.compile(r"\.retry-[0-9a-z]{5}\Z")
_OF_THE_FIRST_RUN = "type", "id", "requestId", "time", "tenant", "user"


async def rerun(
    log: Log,
    tracker: Tracker,
    tenant: str | None,
    id: str,
    new_id: str | None,
    after: Mapping[str, Any],
) -> Request:
    """The submission that runs `id` again. `after` takes the place of its dependencies."""
    id, new_after = full_id(id, tenant), dependencies(after, tenant)
    (story,) = await tracker.histories([id])
    end = _end_of(log, story)
    queued = story.first
    if isinstance(queued, ArrayQueued):
        (task,) = await tracker.histories([task_id(id, Indexes(queued.indexes)[0])])
        queued = task.first
    if not isinstance(queued, Queued):
        raise _expired(log, tenant, id)
    if queued.adopted:
        raise BerthError(f"{id} was adopted and never submitted, so there is nothing to repeat")
    original, record = await _find_submission(log, tenant, queued)

    # Raw, so that amounts, the payload and fields that only a newer Berth knows stay as they were.
    fields: dict[str, Any] = msgspec.json.decode(record.value or b"", type=dict[str, msgspec.Raw])
    for name in (*_OF_THE_FIRST_RUN, "array"):
        fields.pop(name, None)
    if original.array:
        indexes = end.unsuccessful if isinstance(end, ArrayFinished) else str(end.index)
        fields["array"] = msgspec.to_builtins(original.array) | {"indexes": indexes}
    for name in _conditions_met(original, end):
        fields.pop(name, None)
    if new_after:
        fields["after"] = new_after
    elif "after" in fields and (end.by or any(each.same_index for each in original.after)):
        parent = end.by or next(each.id for each in original.after if each.same_index)
        raise BerthError(
            f"{id} depends on {parent}, which did not let all of it run: retry that first, "
            "and name its new id with --after or --after-each"
        )
    if user := own_name():
        fields["user"] = user
    made_up = f"{_SUFFIX.sub('', id)[:_LONGEST_STEM]}.retry-{random_letters(5)}"
    chosen = made_up if new_id is None else full_id(new_id, tenant)
    return submitted(chosen, tenant, fields, has_new_id=new_id is None)


def _end_of(log: Log, story: Story) -> Finished | ArrayFinished:
    end = story.end()
    if story.last is None:
        raise BerthError(f"the pool {log.pool} has no decision about {story.id}: check the id")
    if end is None:
        raise BerthError(f"{story.id} has not finished: `berth why {story.id}` says where it is")
    if isinstance(end, Rejected):
        raise BerthError(f"{story.id} was rejected, so submit it anew: {end.message}")
    if isinstance(end, ArrayFinished) and not end.unsuccessful:
        raise BerthError(f"every task of {story.id} succeeded, so there is none to run again")
    return end


def _conditions_met(original: Submitted, end: Finished | ArrayFinished) -> tuple[str, ...]:
    """The fields that are known to have let it run. A retry is no way round the others."""
    if isinstance(end, Finished):
        return ("after", "gates") if end.attempt else ()
    if not end.counts.cancelled:
        return "after", "gates"
    # Gates and `sameIndex` can let tasks through one by one.
    some_ran = end.counts.cancelled < end.counts.tasks
    return ("after",) if some_ran and not any(d.same_index for d in original.after) else ()


async def _find_submission(
    log: Log, tenant: str | None, queued: Queued
) -> tuple[Submitted, Record]:
    """Of all that were sent under its id, the one whose time the scheduler took down."""
    id, topic = queued.array or queued.id, topics.workloads_topic(tenant)
    key, quoted, found = id.encode(), encode(id), []
    try:
        for _, number in await log.spans(topic):
            async with aclosing(read_backwards(log, topic, number=number)) as records:
                async for record in records:
                    if record.timestamp < queued.submitted_time - _SKEW_MILLIS:
                        break
                    if record.key == key or quoted in (record.value or b""):
                        with suppress(InvalidEvent):
                            found.append((decode_event(record.value), record))
    except LogError as error:
        raise BerthError(f"a retry reads the submission from {log.pool}.{topic}: {error}") from None
    candidates = [
        (event, record)
        for event, record in reversed(found)
        if isinstance(event, Submitted)
        and (event.id, event.user) == (id, queued.user)
        and record.timestamp <= queued.submitted_time + _SKEW_MILLIS
    ]
    if not candidates:
        raise _expired(log, tenant, id)
    return min(candidates, key=lambda pair: abs(pair[1].timestamp - queued.submitted_time))


def _expired(log: Log, tenant: str | None, id: str) -> BerthError:
    return BerthError(
        f"the submission of {id} has expired from {log.pool}.{topics.workloads_topic(tenant)}, "
        "or came by another tenant's topic: submit it anew"
    )
