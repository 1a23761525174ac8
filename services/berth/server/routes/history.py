"""What the decisions say of the past."""

from berth.model.errors import NotFound
from berth.model.history import QueueUsage, UsageQuery, WorkloadRecord
from berth.runtime.clock import wall_clock
from berth.server.routing import Access, Call, Routes

routes = Routes()


@routes.add("GET", "/workloads/{id}/history", Access.VIEWER, reply=WorkloadRecord)
async def get_history(call: Call) -> WorkloadRecord:
    """The latest use of an id, live or finished: its attempts, their nodes, and how it ended."""
    history, id_ = call.backend.history, call.path["id"]
    await history.fresh()
    if (record := history.find(id_)) is None:
        raise NotFound(" ".join([f"the history has no workload {id_[:300]}.", *history.warnings()]))
    return record


@routes.add("GET", "/queues/{name}/usage", Access.VIEWER, query=UsageQuery, reply=QueueUsage)
async def get_queue_usage(call: Call) -> QueueUsage:
    """A queue's mean use of each flavor and resource, in steps of whole minutes."""
    history, query = call.backend.history, call.query(UsageQuery)
    await history.fresh()
    return history.usage(call.path["name"], query, wall_clock())
