"""The routes that the recorder released, which only look."""

from contextlib import aclosing, suppress
from itertools import islice
from typing import Any

from msgspec.structs import replace

from berth.client.queries.interface import workload_pages
from berth.client.queries.local import LocalQueries
from berth.client.queries.recent_decisions import fields_of
from berth.engine.query.across import QUERIES, Kind
from berth.model.errors import BerthError, NotFound
from berth.model.explanation import Explanation
from berth.model.limits import MAX_NAME_LENGTH
from berth.model.listings import MAX_ROWS, Paging, TreeQuery
from berth.model.status import View, WorkloadStatus
from berth.server.routes.pool import queries_for
from berth.server.routing import Access, Call, Routes

routes = Routes()

_NAMES_IN_A_ROW = 8
_LISTED_TASKS = 200
_REFRESH_SECONDS = 1.5
_ADDED_SINCE = "warnings", "ignored_resources", "device_resources"
_NOT_OF_AN_ARRAY = (
    "index",
    "nodes",
    "name",
    "indexes",
    "tasks",
    "outcome",
    "end_reason",
    "exit_code",
    "message",
)


class Rows(View, kw_only=True):
    """A page of one of the recorder's lists."""

    total: int
    offset: int
    items: list[dict[str, Any]]


class WhyQuery(View, kw_only=True):
    id: str


class ListQuery(Paging, kw_only=True):
    state: Kind = "waiting"
    queue: str | None = None
    array: str | None = None


@routes.add("GET", "/api/pool", Access.VIEWER, is_absolute=True, reply=dict[str, Any])
async def get_recorder_pool(call: Call) -> object:
    """As the recorder released it. /api/v1/pool says more."""
    overview = await (await queries_for(call)).overview()
    return fields_of(overview, _ADDED_SINCE) | {"refreshSeconds": _REFRESH_SECONDS}


@routes.add("GET", "/api/why", Access.VIEWER, is_absolute=True, query=WhyQuery, reply=Explanation)
async def get_recorder_why(call: Call) -> object:
    """As the recorder released it. /api/v1/workloads/ID/why also knows forgotten work."""
    if (id_ := call.request.query.get("id")) is None:
        raise BerthError("give the workload's id, as in /api/why?id=train-17")
    if found := await (await queries_for(call)).explain_known(id_):
        return found
    raise NotFound(f"no workload {id_[:MAX_NAME_LENGTH]!r} is waiting, running or remembered")


@routes.add("GET", "/api/queues", Access.VIEWER, is_absolute=True, query=TreeQuery, reply=Rows)
async def list_recorder_queues(call: Call) -> object:
    """As the recorder released it: /api/v1/queue-tree."""
    paging, toggled = _paging(call), tuple(call.request.query.getall("toggle", ()))
    query = TreeQuery(**fields_of(paging), toggle=toggled)
    page = await (await queries_for(call)).tree(query)
    return _rows(paging, page.total, page.items)


@routes.add("GET", "/api/workloads", Access.VIEWER, is_absolute=True, query=ListQuery, reply=Rows)
async def list_recorder_workloads(call: Call) -> object:
    """As the recorder released it: live work across the queues, with one row for an array.

    With `array`, that array's first 200 tasks.
    """
    given = call.request.query
    kind = next((kind for kind in QUERIES if kind == given.get("state", "waiting")), None)
    if kind is None:
        raise BerthError("`state` must be waiting, ineligible or admitted")
    paging, queries, queue = _paging(call), await queries_for(call), given.get("queue")
    if (array := given.get("array")) is not None:
        tasks = [
            _with_few_nodes(task)
            for task in await _first_tasks(queries, kind, array)
            if queue in (None, task.queue)
            and paging.search in f"{task.id}\n{task.queue}\n{task.user or ''}".lower()
        ]
        return _rows(paging, len(tasks), tasks[paging.offset :][: paging.limit])
    page, counts = await queries.across_queues(kind, () if queue is None else (queue,), paging)
    items = [
        fields_of(row, _NOT_OF_AN_ARRAY) | {"id": row.array, "counts": counts[row.array]}
        if row.array
        else _with_few_nodes(row)
        for row in page.items
    ]
    return _rows(paging, page.total or 0, items)


@routes.add("GET", "/api/nodes", Access.VIEWER, is_absolute=True, query=Paging, reply=Rows)
async def list_recorder_nodes(call: Call) -> object:
    """As the recorder released it: each node with its first 8 workloads, and how many it holds."""
    paging = _paging(call)
    page = await (await queries_for(call)).nodes(paging)
    items = [
        fields_of(node)
        | {"workloads": node.workloads[:_NAMES_IN_A_ROW], "held": len(node.workloads)}
        for node in page.items
    ]
    return _rows(paging, page.total, items)


@routes.add("GET", "/api/decisions", Access.VIEWER, is_absolute=True, query=Paging, reply=Rows)
async def list_recorder_decisions(call: Call) -> object:
    """As the recorder released it: /api/v1/recent-decisions."""
    paging = _paging(call)
    page = await call.backend.queries.recent_decisions(paging)
    return _rows(paging, page.total, page.items)


def _paging(call: Call) -> Paging:
    """Unlike `Call.query`, it lets other parameters pass, and a limit of 0."""
    given = call.request.query

    def whole(name: str, default: int, most: int) -> int:
        with suppress(ValueError):
            if 0 <= (value := int(given.get(name, default))) <= most:
                return value
        raise BerthError(f"`{name}` must be a whole number from 0 to {most}")

    search = given.get("search", "").lower()
    return Paging(
        search=search, offset=whole("offset", 0, 10**9), limit=whole("limit", 50, MAX_ROWS)
    )


def _rows(paging: Paging, total: int, items: list[Any]) -> Rows:
    return Rows(total=total, offset=paging.offset, items=items)


async def _first_tasks(queries: LocalQueries, kind: Kind, array: str) -> list[WorkloadStatus]:
    tasks: list[WorkloadStatus] = []
    query = replace(QUERIES[kind], array=array, limit=_LISTED_TASKS)
    async with aclosing(workload_pages(queries, query)) as pages:
        async for page in pages:
            tasks += page.items
            if len(tasks) >= _LISTED_TASKS:
                break
    return tasks[:_LISTED_TASKS]


def _with_few_nodes(workload: WorkloadStatus) -> WorkloadStatus:
    return replace(workload, nodes=dict(islice(workload.nodes.items(), _NAMES_IN_A_ROW)))
