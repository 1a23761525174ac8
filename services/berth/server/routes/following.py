"""Waiting for work, reading what it was given, and running it again."""

import asyncio
from collections.abc import Collection
from functools import partial
from time import monotonic

import msgspec
from aiohttp import web

from berth.client.history.index import History
from berth.client.producing import reruns
from berth.log.base import LogUnavailable
from berth.model.api import MAX_BATCH_BYTES, Unanswered
from berth.model.decisions import Admitted
from berth.model.errors import NotFound
from berth.model.events import NO_PAYLOAD, Submitted
from berth.model.history import WorkloadRecord
from berth.model.replies import Answered
from berth.model.waits import AttemptQuery, Retry, Wait, Waited, WaitResult, Waits
from berth.runtime.tasks import is_set_within
from berth.server.forwarding import ask_one
from berth.server.readers import SEARCHES, take_turn
from berth.server.routing import Access, Call, Routes
from berth.wire.codec import raw_fields

# So many count as one more request.
_WAITS_A_REQUEST = 500
_TURN_SECONDS = 0.003
_CATCH_UP_SECONDS = 10.0
# An array's list of unsuccessful tasks can be long, so an answer ends once they hold this much.
_MOST_LISTED_BYTES = 1 << 20

routes = Routes()


@routes.add("POST", "/waits", Access.USER, body=Waits, reply=Waited, max_body=MAX_BATCH_BYTES)
async def wait(call: Call) -> Waited:
    """Wait, for at most 30 s, until up to 1,000 workloads or arrays have come so far.

    What happened before the call counts too, and an id that nobody has submitted is waited for.
    """
    asked: Waits = await call.body(Waits)
    call.allowance.charge(len(asked.waits) / _WAITS_A_REQUEST)
    deadline = asyncio.get_running_loop().time() + asked.seconds
    history = await _current_history(call)
    watch = _Watch(asked.waits)
    with history.watching(watch.ids, watch.note_change):
        while True:
            await watch.check(call)
            if watch.is_full or not watch.unmet or (asked.any and watch.unmet < len(asked.waits)):
                break
            if not await watch.changes_before(deadline):
                break
    return Waited(items=watch.found)


class _Watch:
    """After the first look, it looks only at those that have changed."""

    def __init__(self, waits: list[Wait]) -> None:
        self.found: list[WaitResult | None] = [None] * len(waits)
        self.unmet = len(waits)
        self._waits: dict[str, list[tuple[int, Wait]]] = {}
        for place, wait in enumerate(waits):
            self._waits.setdefault(wait.id, []).append((place, wait))
        self._stale = dict.fromkeys(self._waits)
        self._changed = asyncio.Event()
        self._listed_bytes = 0

    @property
    def ids(self) -> Collection[str]:
        return self._waits.keys()

    @property
    def is_full(self) -> bool:
        return self._listed_bytes > _MOST_LISTED_BYTES

    def note_change(self, id: str) -> None:
        self._stale[id] = None
        self._changed.set()

    async def changes_before(self, deadline: float) -> bool:
        left = deadline - asyncio.get_running_loop().time()
        return left > 0 and await is_set_within(self._changed, left)

    async def check(self, call: Call) -> None:
        stale, self._stale, due = self._stale, {}, 0.0
        self._changed.clear()
        for id in stale:
            if monotonic() > due:
                await take_turn(call)
                due = monotonic() + _TURN_SECONDS
            if record := call.backend.history.find(id):
                self._take(record)

    def _take(self, record: WorkloadRecord) -> None:
        for place, wait in self._waits[record.id]:
            if self.found[place] is None and wait.is_met_by(record) and not self.is_full:
                met = self.found[place] = WaitResult.of(record)
                if wait.until == "known":
                    met.unsuccessful = None
                self._listed_bytes += len(met.unsuccessful or "")
                self.unmet -= 1


@routes.add(
    "GET", "/workloads/{id}/admission", Access.USER, query=AttemptQuery, reply=Admitted, waits=True
)
async def get_admission(call: Call) -> Admitted:
    """The decision that admitted an attempt. Only its owner or an admin gets the payload."""
    admitted = await _admission(call, await _record(call), call.query(AttemptQuery).attempt)
    if not call.caller.may_act_for(admitted.user):
        admitted.payload = NO_PAYLOAD
    return admitted


@routes.add(
    "POST",
    "/workloads/{id}/retry",
    Access.USER,
    body=Retry,
    reply=Answered,
    other_replies={201: Answered, 202: Unanswered},
)
async def retry(call: Call) -> web.Response:
    """Run a finished workload again, or an array's unsuccessful tasks, as its owner or an admin.

    It is a submission of yours like any other, and the answer has its id.
    """
    return await ask_one(call, await make_retry_submission(call), applied=201)


@routes.add("POST", "/workloads/{id}/retry-submission", Access.USER, body=Retry, reply=Submitted)
async def make_retry_submission(call: Call) -> dict[str, object]:
    """The submission that a retry would send, for you to look at, change or send yourself."""
    asked: Retry = await call.body(Retry)
    backend, record = call.backend, await _record(call)
    call.require_owner(record.id, record.user)
    run = reruns.run_in_history(record, backend.history.find)
    tenant, after = asked.tenant or _tenant_of(call, record.id), msgspec.to_builtins(asked.after)
    with SEARCHES.open_for(call):
        if (first := await backend.history.admission(record, 1)) and first.adopted:
            raise reruns.adopted(record.id)
        pause = partial(take_turn, call)
        request = await reruns.rerun(backend.log, run, tenant, asked.id, after, pause)
    fields: dict[str, object] = {**raw_fields(request.data), "user": call.caller.user}
    del fields["requestId"]
    return fields


def _tenant_of(call: Call, id: str) -> str | None:
    (prefix, slash, _), config = id.partition("/"), call.backend.mirror.engine.config
    is_tenant = slash and config and any(it.tenant == prefix for it in config.queues.values())
    return prefix if is_tenant else None


async def _current_history(call: Call) -> History:
    """One that is behind could answer with an earlier use of an id."""
    history, deadline = call.backend.history, monotonic() + _CATCH_UP_SECONDS
    while not await history.fresh():
        if (warnings := history.warnings()) or monotonic() > deadline:
            raise LogUnavailable(" ".join(warnings) or "the server cannot read the decisions now")
        await asyncio.sleep(0.1)
    return history


async def _record(call: Call) -> WorkloadRecord:
    if record := (await _current_history(call)).find(call.path["id"]):
        return record
    raise reruns.unknown_id(call.backend.log, call.path["id"])


async def _admission(call: Call, record: WorkloadRecord, attempt: int | None) -> Admitted:
    if not any(attempt in (None, each.attempt) for each in record.attempts):
        which = "" if attempt is None else f" of attempt {attempt}"
        raise NotFound(f"{record.id} has no admission{which}")
    # It takes a reader of the log for a moment, so a caller's many calls go one by one.
    async with call.allowance.turn:
        admitted = await call.backend.history.admission(record, attempt)
    if admitted is None:
        raise NotFound(f"the admission of {record.id} has expired from the decisions")
    return admitted
