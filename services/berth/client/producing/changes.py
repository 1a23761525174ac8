"""Requests about work that was submitted, and about nodes."""

from berth.client.producing.requests import Request
from berth.client.producing.submissions import Time, as_user, full_id, millis, workload_request
from berth.model import topics


def cancellation(id: str, tenant: str | None) -> Request:
    return workload_request("workload.cancelled", full_id(id, tenant), tenant, as_user())


def priority_change(id: str, priority: int, tenant: str | None) -> Request:
    return workload_request(
        "workload.reprioritized", full_id(id, tenant), tenant, {"priority": priority}
    )


def gate_change(id: str, gate: str, tenant: str | None, *, held: bool, operator: bool) -> Request:
    """An operator's goes by the config topic, where no producer can undo it."""
    kind, id = "workload.held" if held else "workload.released", full_id(id, tenant)
    if operator:
        return Request.of(kind, id, topics.CONFIG, {"id": id, "gate": gate, "operator": True})
    return workload_request(kind, id, tenant, {"gate": gate})


def cordoning(
    node: str,
    *,
    cordoned: bool = True,
    drain: bool = False,
    start: Time | None = None,
    end: Time | None = None,
    reason: str | None = None,
) -> Request:
    plan = {"startTime": millis(start), "endTime": millis(end), "reason": reason}
    fields = {"node": node, "cordoned": cordoned, "drain": drain}
    fields |= {name: value for name, value in plan.items() if value is not None}
    return Request.of("node.cordoned", str(node), topics.CONFIG, fields)


def removal(node: str) -> Request:
    return Request.of("node.removed", node, topics.CONFIG, {"node": node})
