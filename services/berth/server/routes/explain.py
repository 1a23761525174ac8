"""Why a workload is where it is: for anyone, and with its payload for its owner."""

from msgspec.structs import asdict

from berth.client.values import End
from berth.log.base import LogUnavailable
from berth.model.details import DetailsPage, DetailsQuery
from berth.model.events import with_index
from berth.model.explanation import Explanation, OwnExplanation
from berth.model.indexes import split_task_id
from berth.server.routes.pool import queries_for
from berth.server.routing import Access, Call, Routes

routes = Routes()


@routes.add("GET", "/workloads/{id}/why", Access.VIEWER, reply=[Explanation, End])
async def explain_workload(call: Call) -> Explanation | End:
    """Why anyone's workload or array is where it is.

    Of one that was rejected, or that the scheduler has forgotten, it gives the last decision.
    """
    return await (await queries_for(call)).explain(call.name("id"))


@routes.add("GET", "/workloads/{id:.+}", Access.USER, reply=[OwnExplanation, End])
async def get_workload(call: Call) -> Explanation | End:
    """The same as `why`, for its owner or an admin, with the payload until it has finished."""
    found = await explain_workload(call)
    if (spec := call.backend.mirror.engine.view.submission(found.id)) is None:
        await _require_last_owner(call, found.id)
        return found
    call.require_owner(found.id, spec.user)
    if not isinstance(found, Explanation):
        return found
    task = split_task_id(found.id) if spec.id != found.id else None
    payload = with_index(spec.payload, task[1]) if task else spec.payload
    return OwnExplanation(**asdict(found), payload=payload)


@routes.add("POST", "/details", Access.USER, body=DetailsQuery, reply=DetailsPage)
async def get_details(call: Call) -> DetailsPage:
    """What the listing leaves out, for up to 500 workloads: their limits and their attempts.

    The owner and the admins also get the `notes` of a payload.
    """
    query: DetailsQuery = await call.body(DetailsQuery)
    async with call.allowance.turn:
        page = await call.backend.queries.details(query)
    for each in page.items:
        if each and not call.caller.may_act_for(each.user):
            each.notes = {}
    return page


async def _require_last_owner(call: Call, id: str) -> None:
    """The scheduler forgets whose a finished workload was, and the history does not."""
    if call.caller.admin:
        return
    history = call.backend.history
    is_current = await history.fresh()
    if (record := history.find(id)) is None and not is_current:
        raise LogUnavailable(" ".join([f"Whose {id} was is not known yet.", *history.warnings()]))
    call.require_owner(id, record.user if record else None)
