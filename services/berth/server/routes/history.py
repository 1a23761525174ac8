"""What the decisions say of the past."""

from msgspec.structs import replace

from berth.log.base import LogUnavailable
from berth.model.config import Config
from berth.model.errors import Forbidden, NotFound
from berth.model.history import Bill, BillQuery, QueueUsage, UsageQuery, WorkloadRecord
from berth.runtime.clock import wall_clock
from berth.server.routing import Access, Call, Routes

_BILL_PATIENCE_SECONDS = 10.0

routes = Routes()


@routes.add("GET", "/workloads/{id}/history", Access.VIEWER, reply=WorkloadRecord)
async def get_history(call: Call) -> WorkloadRecord:
    """The latest use of an id, live or finished: its attempts, their nodes, and how it ended."""
    history, id_ = call.backend.history, call.path["id"]
    await history.fresh()
    if (record := history.find(id_)) is None:
        raise NotFound(" ".join([f"No workload {id_[:300]} is known.", *history.warnings()]))
    return record


@routes.add("GET", "/queues/{name}/usage", Access.VIEWER, query=UsageQuery, reply=QueueUsage)
async def get_queue_usage(call: Call) -> QueueUsage:
    """A queue's mean use of each flavor and resource, in steps of whole minutes."""
    history, query = call.backend.history, call.query(UsageQuery)
    await history.fresh()
    return history.usage(call.path["name"], query, wall_clock())


@routes.add("GET", "/bill", Access.USER, query=BillQuery, reply=Bill)
async def get_bill(call: Call) -> Bill:
    """Resource hours and their cost: your own or, for an admin, everyone's.

    503 while the history is behind, since the bill would then be too low.
    """
    backend, caller, query = call.backend, call.caller, call.query(BillQuery)

    async def config() -> Config | None:
        return (await backend.mirror.fresh()).config

    if not caller.admin:
        if query.user not in (None, caller.user):
            raise Forbidden("only an admin may see another user's bill")
        query = replace(query, user=caller.user)
    if not await backend.history.fresh(_BILL_PATIENCE_SECONDS):
        why = backend.history.warnings() or ["The history is behind the decisions."]
        raise LogUnavailable(" ".join([*why, "Ask for the bill again shortly."]))
    return await backend.history.bill(query, wall_clock(), config)
