"""The pool as it is now: its queues, nodes and workloads."""

from berth.client.queries.local import LocalQueries
from berth.model.listings import (
    ConfigInForce,
    ConfigQuery,
    DecisionPage,
    HintQuery,
    Hints,
    NodePage,
    Outline,
    Overview,
    Paging,
    QueuePage,
    QueueQuery,
    SharesQuery,
    TreePage,
    TreeQuery,
    WorkloadPage,
    WorkloadQuery,
)
from berth.model.shares import Shares
from berth.model.status import NodeStatus, QueueStatus
from berth.server.routing import Access, Call, Routes

routes = Routes()


async def queries_for(call: Call) -> LocalQueries:
    """With all that was committed before the call."""
    if call.user is None:  # A user's rights have just been looked up in a fresh state.
        await call.backend.mirror.fresh()
    return call.backend.queries


@routes.add("GET", "/pool", Access.VIEWER, reply=Overview)
async def get_pool(call: Call) -> object:
    """The pool's totals, and warnings if they may be out of date."""
    return await (await queries_for(call)).overview()


@routes.add("GET", "/outline", Access.VIEWER, reply=Outline)
async def get_outline(call: Call) -> object:
    """The pool's name, revision and warnings, without its totals."""
    return await (await queries_for(call)).outline()


@routes.add("GET", "/queues", Access.VIEWER, query=QueueQuery, reply=QueuePage)
async def list_queues(call: Call) -> object:
    """The queues, by name.

    Where thousands of unlike workloads wait, `blocked` follows the last count in proportion.
    """
    return await (await queries_for(call)).queues(call.query(QueueQuery))


@routes.add("GET", "/queues/{name}", Access.VIEWER, reply=QueueStatus)
async def get_queue(call: Call) -> object:
    """One queue, by its name or an alias."""
    return await (await queries_for(call)).queue(call.name("name"))


@routes.add("GET", "/shares", Access.VIEWER, query=SharesQuery, reply=Shares)
async def get_shares(call: Call) -> object:
    """Each queue's and user's recent use, the budgets, and who is next.

    Hours are of a resource's base unit: core hours, byte hours, device hours.
    """
    return await (await queries_for(call)).shares(call.query(SharesQuery))


@routes.add("GET", "/queue-tree", Access.VIEWER, query=TreeQuery, reply=TreePage)
async def get_queue_tree(call: Call) -> object:
    """Cohorts and queues, depth first. A large tree starts with its cohorts folded."""
    return await (await queries_for(call)).tree(call.query(TreeQuery))


@routes.add("GET", "/nodes", Access.VIEWER, query=Paging, reply=NodePage)
async def list_nodes(call: Call) -> object:
    """The nodes. Those that need attention come first."""
    return await (await queries_for(call)).nodes(call.query(Paging))


@routes.add("GET", "/nodes/{name}", Access.VIEWER, reply=NodeStatus)
async def get_node(call: Call) -> object:
    """One node, with all that it holds."""
    return await (await queries_for(call)).node(call.name("name"))


@routes.add("GET", "/workloads", Access.VIEWER, query=WorkloadQuery, reply=WorkloadPage)
async def list_workloads(call: Call) -> object:
    """A page of the workloads that match: the live ones, and then the finished.

    A page can be short or empty and still have a `next`: go on until there is none.
    """
    return await (await queries_for(call)).workloads(call.query(WorkloadQuery))


@routes.add("GET", "/recent-decisions", Access.VIEWER, query=Paging, reply=DecisionPage)
async def list_recent_decisions(call: Call) -> object:
    """The last 100 decisions, in brief."""
    return await call.backend.queries.recent_decisions(call.query(Paging))


@routes.add("GET", "/hints", Access.VIEWER, query=HintQuery, reply=Hints)
async def get_hints(call: Call) -> object:
    """What may have been meant by ids and nodes that the pool does not know."""
    query = call.query(HintQuery)
    return Hints(hints=await (await queries_for(call)).hints(query.id, query.node))


@routes.add("GET", "/config", Access.USER, query=ConfigQuery, reply=ConfigInForce)
async def get_config(call: Call) -> object:
    """The config in force, or an earlier one. It is null until the pool has one."""
    return await call.backend.queries.config(call.query(ConfigQuery).revision)
