"""The details of workloads, from the state while they are live and then from the history."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

import msgspec

from berth.engine import Engine
from berth.model.details import Details, DetailsPage, DetailsQuery
from berth.model.events import Submission, Submitted
from berth.model.history import WorkloadRecord
from berth.runtime.clock import wall_clock

if TYPE_CHECKING:
    from berth.client.history.index import History

_PAGE_SECONDS = 0.1
_MAX_NOTES_BYTES = 32 << 10


class _Payload(msgspec.Struct):
    notes: msgspec.Raw = msgspec.Raw(b"{}")


_decode_payload = msgspec.json.Decoder(_Payload).decode
_decode_notes = msgspec.json.Decoder(dict[str, str]).decode


async def read_details(
    query: DetailsQuery,
    engine: Callable[[], Engine],
    history: Callable[[], Awaitable["History"]],
) -> DetailsPage:
    """The history is opened only if it is needed, and others get a turn after each id."""
    items: list[Details | None] = []
    # One admission tells as much for all of an array's tasks.
    read: dict[tuple[str, int], tuple[float | None, dict[str, str]]] = {}
    feed, deadline = None, monotonic() + _PAGE_SECONDS
    for id in query.ids:
        spec = engine().view.submission(id)
        found = _of_live(engine(), id, spec) if spec else None
        if found is None or query.attempts:
            feed = feed or await history()
            if (record := feed.find(id)) and record.outcome != "Rejected":
                found = found or _of_finished(engine(), record)
                found.attempts = record.attempts
                if query.admitted and not spec:
                    origin = record.array or id, record.submitted_time
                    if origin not in read and (admitted := await feed.admission(record)):
                        limit = admitted.max_runtime_seconds or _limit(engine(), "", record.queue)
                        read[origin] = limit, _notes(admitted.payload)
                    found.max_runtime_seconds, found.notes = read.get(origin, (None, {}))
        items.append(found)
        if monotonic() > deadline:
            break
        await asyncio.sleep(0)
    return DetailsPage(items=items)


def _of_live(engine: Engine, id: str, spec: Submission) -> Details:
    found = Details(
        id=id,
        user=spec.user,
        submitted_time=spec.time or 0,
        is_live=True,
        max_runtime_seconds=spec.max_runtime_seconds or _limit(engine, spec.namespace, spec.queue),
        notes=_notes(spec.payload),
    )
    if isinstance(spec, Submitted):
        found.after, found.not_before_time = spec.after, spec.not_before_time
        found.max_running = spec.array.max_running if spec.array else None
    return found


def _of_finished(engine: Engine, record: WorkloadRecord) -> Details:
    remembered = engine.view.explain(record.id, wall_clock()) if record.attempts else None
    return Details(
        id=record.id,
        user=record.user,
        submitted_time=record.submitted_time,
        is_live=record.outcome is None,
        outcome=record.outcome,
        cancelled_by=record.cancelled_by,
        usage=remembered.usage if remembered else None,
    )


def _limit(engine: Engine, namespace: str, queue: str) -> float | None:
    found = engine.view.resolve_queue(namespace, queue)
    return (found[1].default_runtime_seconds or found[1].max_runtime_seconds) if found else None


def _notes(payload: msgspec.Raw) -> dict[str, str]:
    with suppress(msgspec.DecodeError, ValueError):
        if len(notes := _decode_payload(payload).notes) <= _MAX_NOTES_BYTES:
            return _decode_notes(notes)
    return {}
