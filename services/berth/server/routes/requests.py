"""What callers ask of the scheduler. Each becomes an event on the bus."""

from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta, Raw

from berth.model import events
from berth.model.api import (
    MAX_BATCH_BYTES,
    MAX_BATCH_EVENTS,
    Answers,
    Cordon,
    Gate,
    PriorityChange,
    Unanswered,
)
from berth.model.errors import BerthError
from berth.model.replies import Answered
from berth.server.forwarding import ask, ask_about_workload, ask_one
from berth.server.routing import Access, Call, Routes
from berth.wire.codec import encode
from berth.wire.events import MAX_CONFIG_MESSAGE_BYTES

routes = Routes()

# Raw, so that amounts and payloads stay as they were written.
_Event = Annotated[dict[str, Raw], Meta(max_length=128)]
_Batch = Annotated[list[_Event], Meta(max_length=MAX_BATCH_EVENTS)]
_ANSWERED: dict[str, Any] = {"reply": Answered, "other_replies": {202: Unanswered}}


async def _event(call: Call, kind: str) -> dict[str, object]:
    fields: dict[str, object] = await call.body(_Event)
    if encode(fields.setdefault("type", kind)) != encode(kind):
        raise BerthError(f"the body's `type` must be {kind}")
    return fields


async def _fields(call: Call) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(await call.body(call.route.body))
    return fields


@routes.add(
    "POST",
    "/workloads",
    Access.USER,
    body=events.Submitted,
    reply=Answered,
    other_replies={201: Answered, 202: Unanswered},
)
async def submit(call: Call) -> web.Response:
    """Submit a workload or an array. `user` is set to you.

    201 if it is new, and 200 if the same was submitted before.
    """
    return await ask_one(call, await _event(call, "workload.submitted"), applied=201)


@routes.add("DELETE", "/workloads/{id:.+}", Access.USER, **_ANSWERED)
async def cancel(call: Call) -> web.Response:
    """Cancel a workload or an array, as its owner or an admin."""
    return await ask_about_workload(call, "workload.cancelled", {})


@routes.add("POST", "/workloads/{id}/priority", Access.USER, body=PriorityChange, **_ANSWERED)
async def reprioritize(call: Call) -> web.Response:
    """Change its priority, as its owner or an admin."""
    return await ask_about_workload(call, "workload.reprioritized", await _fields(call))


@routes.add("POST", "/workloads/{id}/hold", Access.USER, body=Gate, **_ANSWERED)
async def hold(call: Call) -> web.Response:
    """Keep it from starting, as its owner or an admin."""
    return await ask_about_workload(call, "workload.held", await _fields(call))


@routes.add("POST", "/workloads/{id}/release", Access.USER, body=Gate, **_ANSWERED)
async def release(call: Call) -> web.Response:
    """Lift a gate, as its owner or an admin."""
    return await ask_about_workload(call, "workload.released", await _fields(call))


@routes.add(
    "POST", "/events", Access.USER, body=list[events.Input], reply=Answers, max_body=MAX_BATCH_BYTES
)
async def send_events(call: Call) -> Answers:
    """Send up to 1,000 events of any type, in order. Each is allowed or refused by itself."""
    return Answers(answers=await ask(call, await call.body(_Batch)))


@routes.add(
    "PUT",
    "/config",
    Access.ADMIN,
    body=events.ConfigApplied,
    max_body=MAX_CONFIG_MESSAGE_BYTES,
    **_ANSWERED,
)
async def apply_config(call: Call) -> web.Response:
    """Replace the config."""
    return await ask_one(call, await _event(call, "config.applied"))


@routes.add("POST", "/nodes/{name}/cordon", Access.ADMIN, body=Cordon, **_ANSWERED)
async def cordon(call: Call) -> web.Response:
    """Close, drain or reopen a node, now or at a planned time."""
    node = {"type": "node.cordoned", "node": call.path["name"]}
    return await ask_one(call, await _fields(call) | node)


@routes.add("DELETE", "/nodes/{name}", Access.ADMIN, **_ANSWERED)
async def remove_node(call: Call) -> web.Response:
    """Evict a node's work and forget it, until it reports again."""
    return await ask_one(call, {"type": "node.removed", "node": call.path["name"]})
