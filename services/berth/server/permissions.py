"""Who may ask for what, and the event that the bus then gets on their behalf."""

import os
from collections.abc import Mapping
from typing import Any

from berth.client.producing.requests import Request
from berth.engine import Engine
from berth.model import events, topics
from berth.model.api import Caller
from berth.model.config import Config
from berth.model.errors import Forbidden
from berth.server.identity import is_listed
from berth.server.routing import not_yours, only_for_admins
from berth.wire.codec import encode
from berth.wire.events import InvalidEvent, decode_event


def authorize(fields: Mapping[str, Any], caller: Caller, engine: Engine) -> Request:
    """Raises `InvalidEvent` or `Forbidden`. Fields that only a newer Berth knows are passed on."""
    request_id = os.urandom(12).hex()
    fields = {name: value for name, value in fields.items() if name not in ("user", "ifUser")} | {
        "requestId": request_id,
        **_own_name(fields, caller),
    }
    event = decode_event(data := encode(fields))
    tenant = getattr(event, "tenant", None)
    if isinstance(event, events.Tick):
        raise InvalidEvent("wrong_topic", "this type of event is only for `berth decide`")
    if isinstance(event, events.Submitted):
        _check_submission(event, caller, engine)
    elif isinstance(event, events.Cancelled | events.Reprioritized | events.GateChange):
        tenant, owner = _check_change(event, caller, engine)
        data = encode(fields | {"ifUser": owner})
    elif not caller.admin:
        raise only_for_admins("configure the pool, or speak for nodes and runs")
    key = (topics.key_of(event) or b"config").decode()
    return Request(key, topics.topic_of(event, tenant), request_id, data)


def _own_name(fields: Mapping[str, Any], caller: Caller) -> dict[str, Any]:
    """Adopted work runs already, as whoever the admin says."""
    is_adopted = encode(fields.get("type")) == b'"workload.adopted"'
    return {"user": fields.get("user") if is_adopted else caller.user}


def _check_submission(event: events.Submitted, caller: Caller, engine: Engine) -> None:
    if caller.admin:
        return
    if (config := engine.config) is None:
        raise Forbidden("the pool has no config yet, so nobody is a member of any queue")
    _check_tenant(event.tenant, caller, config)
    if found := engine.view.resolve_queue(event.namespace, event.queue):
        name, queue = found
        if not _is_member(caller, queue.members, is_open=queue.tenant is None):
            raise Forbidden(
                f"{caller.user} is no member of the queue {name}: ask an admin to add you"
            )
        if queue.tenant not in (None, event.tenant):
            raise Forbidden(
                f"the queue {name} belongs to a tenant: submit with `--tenant {queue.tenant}`, "
                "or that `tenant` in the request"
            )
    kind = config.priority_classes.get(event.priority_class or "")
    if kind and not _is_member(caller, kind.members):
        raise Forbidden(
            f"{caller.user} may not use the priority class {event.priority_class}: "
            "choose another, or ask an admin to add you to its members"
        )
    if event.priority is not None:
        _check_priority(event.priority, caller, config)


def _check_change(
    event: events.Cancelled | events.Reprioritized | events.GateChange,
    caller: Caller,
    engine: Engine,
) -> tuple[str | None, str | None]:
    """The tenant whose topic it needs, and the `ifUser` by which the scheduler checks again."""
    spec = engine.view.submission(event.id)
    tenant = engine.view.tenant_of(event.id) or (spec.tenant if spec else event.tenant)
    if caller.admin:
        return tenant, spec.user if spec else caller.user
    config = engine.config or Config()
    if spec is None:
        _check_tenant(tenant, caller, config)
    elif spec.user != caller.user:
        raise not_yours(event.id, spec.user)
    if isinstance(event, events.Reprioritized):
        _check_priority(event.priority, caller, config)
    elif isinstance(event, events.GateChange) and event.operator:
        raise only_for_admins("set or lift an operator's gate")
    return tenant, caller.user


def _check_tenant(tenant: str | None, caller: Caller, config: Config) -> None:
    if tenant is not None and not any(
        queue.tenant == tenant and _is_member(caller, queue.members, is_open=False)
        for queue in config.queues.values()
    ):
        raise Forbidden(f"{caller.user} is no member of any queue of the tenant {tenant}")


def _check_priority(priority: int, caller: Caller, config: Config) -> None:
    """A number is no way round a restricted class."""
    classes = config.priority_classes
    closed = {name for name, kind in classes.items() if not _is_member(caller, kind.members)}
    highest_open = max([0, *(classes[name].priority for name in classes.keys() - closed)])
    for name in sorted(closed):
        if highest_open < priority >= classes[name].priority:
            raise Forbidden(
                f"the priority {priority} is that of the class {name} or higher, which "
                f"{caller.user} may not use: ask for a lower one"
            )


def _is_member(caller: Caller, members: tuple[str, ...] | None, *, is_open: bool = True) -> bool:
    """A tenant's queue is never open to all, as on the bus it is that tenant's alone."""
    return is_open if members is None else is_listed(caller, members)
