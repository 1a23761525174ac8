"""Sends callers' requests to the scheduler, and turns its answers into HTTP's."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from aiohttp import web
from msgspec.structs import replace

from berth.client.producing.requests import Request
from berth.model import topics
from berth.model.api import Unanswered
from berth.model.errors import Forbidden
from berth.model.replies import Answered, Cause, Result
from berth.runtime.clock import wall_clock
from berth.server.limits import EVENTS_A_REQUEST
from berth.server.permissions import authorize
from berth.server.routing import Call, HttpError, json_response, not_yours
from berth.wire.codec import encode
from berth.wire.events import InvalidEvent, request_in

Fields = Mapping[str, Any]

_STATUSES = {
    Cause.INVALID: 400,
    Cause.NOT_ALLOWED: 403,
    Cause.UNKNOWN_ID: 404,
    Cause.UNKNOWN_NODE: 404,
    Cause.ID_IN_USE: 409,
    Cause.ALREADY_FINISHED: 409,
    Cause.REVISION_CHANGED: 409,
}
_OTHER_REFUSAL = 422


async def ask(call: Call, events: Sequence[Fields]) -> list[Answered | None]:
    """Events that are invalid or not allowed are refused here, and never reach the bus."""
    answers: list[Answered | None] = []
    by_tenant: dict[str | None, dict[int, Request]] = defaultdict(dict)
    call.allowance.charge(len(events) // EVENTS_A_REQUEST)
    for place, fields in enumerate(events):
        async with call.allowance.turn:
            try:
                request = authorize(fields, call.caller, call.backend.mirror.engine)
                by_tenant[topics.tenant_of(request.topic)][place] = request
                answers.append(None)
            except (InvalidEvent, Forbidden) as error:
                answers.append(_refusal(call, fields, error))
            await asyncio.sleep(0)
    for requests in by_tenant.values():
        # A publish that is cut short would cost all callers the connection that they share.
        receipts = await asyncio.shield(call.backend.producer.ask(list(requests.values())))
        for place, receipt in zip(requests, receipts, strict=True):
            if answer := receipt.answer:
                answers[place] = replace(answer, request_id=_own_request_id(events[place], answer))
    return answers


async def ask_one(call: Call, fields: Fields, *, applied: int = 200) -> web.Response:
    (answer,) = await ask(call, [fields])
    if answer is None:
        message = "no scheduler has answered yet, and the request is kept until one reads it"
        return json_response(Unanswered(id=_id_in(fields), message=message), 202)
    if answer.result is Result.REFUSED:
        status = _STATUSES.get(answer.reason or Cause.INVALID, _OTHER_REFUSAL)
        raise HttpError(status, answer.message, reason=answer.reason, id=answer.id)
    return json_response(answer, applied if answer.result is Result.APPLIED else 200)


async def ask_about_workload(call: Call, kind: str, fields: Fields) -> web.Response:
    """The scheduler forgets whose a finished workload was, and the history does not."""
    id, backend = call.path["id"], call.backend
    if not call.caller.admin and backend.mirror.engine.view.submission(id) is None:
        await backend.history.fresh()
        record = backend.history.find(id)
        if record and record.outcome != "Rejected" and record.user != call.caller.user:
            raise not_yours(id, record.user)
    return await ask_one(call, {**fields, "type": kind, "id": id})


def _refusal(call: Call, fields: Fields, error: InvalidEvent | Forbidden) -> Answered:
    return Answered(
        request_id=_own_request_id(fields, None),
        result=Result.REFUSED,
        message=str(error),
        time=wall_clock(),
        after_seq=call.backend.mirror.engine.seq,
        id=_id_in(fields),
        reason=Cause.INVALID if isinstance(error, InvalidEvent) else Cause.NOT_ALLOWED,
    )


def _own_request_id(fields: Fields, answer: Answered | None) -> str:
    """The bus gets one of the server's, so that no caller can catch another's answer."""
    given = "requestId" in fields and request_in(encode({"requestId": fields["requestId"]}))[0]
    return given or (answer.request_id if answer else "")


def _id_in(fields: Fields) -> str | None:
    return request_in(encode({"requestId": "-", "id": fields.get("id")}))[1]
