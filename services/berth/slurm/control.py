"""What `scontrol` changes: holds, requeues, priorities and the states of nodes."""

from berth.client.producing.changes import cordoning, gate_change, priority_change
from berth.model.events import DEFAULT_GATE
from berth.slurm.changing import UNKNOWN, change, tell
from berth.slurm.hostlist import expand
from berth.slurm.ids import shown_id
from berth.slurm.job import streams
from berth.slurm.listing.finding import Filters, add_details, find_jobs, ids_of
from berth.slurm.pool import Pool
from berth.slurm.submitting.values import integer, read
from berth.slurm.terminal import SlurmError, complain

_DISABLED = "Requested operation is presently disabled"
_NODE_CHANGES = {
    "drain": False,
    "draining": False,
    "down": True,
    "resume": None,
    "undrain": None,
    "idle": None,
}


async def hold(pool: Pool, jobs: list[str], *, held: bool) -> int:
    ids, problems = await _live(pool, jobs)
    requests = [gate_change(id, DEFAULT_GATE, pool.tenant, held=held, operator=False) for id in ids]
    return _report(problems | await change(pool, requests))


async def requeue(pool: Pool, given: list[str], *, holds: bool) -> int:
    ids, problems = await _live(pool, given)
    jobs = await find_jobs(pool, Filters(ids)) if ids else []
    await add_details(pool, jobs)
    for job in jobs:
        if job.note("requeue", "1") != "1":
            problems[job.id] = _DISABLED
        elif job.state == "PENDING" and not job.status.array and not holds:
            problems[job.id] = "Job is pending execution"
    jobs = [job for job in jobs if job.id not in problems]
    if holds:
        gates = [
            gate_change(j.status.id, DEFAULT_GATE, pool.tenant, held=True, operator=False)
            for j in jobs
        ]
        problems |= await change(pool, gates)
    running = [job for job in jobs if job.state == "RUNNING" and job.id not in problems]
    return _report(problems | await tell(pool, running, streams.REQUEUE))


async def update(pool: Pool, settings: dict[str, str]) -> int:
    if nodes := settings.pop("nodename", None):
        return await _update_nodes(pool, expand(nodes), settings)
    if not (job := settings.pop("jobid", None) or settings.pop("job", None)):
        raise SlurmError("No valid entity in update command: give JobId= or NodeName=")
    if len(settings) != 1 or not settings.keys() <= {"priority", "nice"}:
        names = ", ".join(settings.keys() - {"priority", "nice"}) or "this"
        raise SlurmError(
            f"Update of {names} is not supported: only a job's Priority or its Nice can change. "
            "Cancel it and submit it again."
        )
    priority = (read(settings, "priority", integer) or 0) - (read(settings, "nice", integer) or 0)
    ids, problems = await _live(pool, [job])
    return _report(
        problems | await change(pool, [priority_change(id, priority, pool.tenant) for id in ids])
    )


async def _update_nodes(pool: Pool, names: list[str], settings: dict[str, str]) -> int:
    state, reason = settings.pop("state", "").lower(), settings.pop("reason", None)
    if settings or state not in _NODE_CHANGES:
        raise SlurmError(
            "Only a node's State can be updated: to DRAIN, DOWN or RESUME, with a Reason"
        )
    if unknown := set(names) - {node.node for node in await pool.nodes()}:
        raise SlurmError(f"Invalid node name specified: {min(unknown)}")
    evicts = _NODE_CHANGES[state]
    requests = [
        cordoning(n, cordoned=evicts is not None, drain=bool(evicts), reason=reason) for n in names
    ]
    return _report(await change(pool, requests), "node")


async def _live(pool: Pool, jobs: list[str]) -> tuple[list[str], dict[str, str]]:
    """The bus would keep a request about an unknown id for the job that gets it."""
    ids = [pool.full_id(id) for id in ids_of(jobs)]
    known = await pool.details(ids)
    problems = {
        shown_id(pool.own_id(id)): "Job has already finished" if id in known else UNKNOWN
        for id in ids
        if id not in known or not known[id].is_live
    }
    return [id for id in ids if id in known and known[id].is_live], problems


def _report(problems: dict[str, str], kind: str = "job") -> int:
    for name, problem in problems.items():
        complain(SlurmError(f"{problem} for {kind} {name}", is_bare=True))
    return int(bool(problems))
