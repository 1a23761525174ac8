"""`--dependency`, as the `after` of a workload."""

from berth.client.producing.submissions import Dependency
from berth.client.queries.interface import workload_pages
from berth.model.details import Details
from berth.model.events import When
from berth.model.listings import MAX_ROWS, WorkloadQuery
from berth.slurm.arguments import entries
from berth.slurm.ids import shown_id, workload_ids
from berth.slurm.pool import Pool
from berth.slurm.submitting.placement import Rejected
from berth.slurm.terminal import SlurmError

KINDS: dict[str, When] = {
    "after": "Started",
    "afterany": "Finished",
    "afternotok": "NotSucceeded",
    "afterok": "Succeeded",
    "aftercorr": "Succeeded",
}


async def dependencies(pool: Pool, text: str, name: str, *, is_array: bool) -> list[Dependency]:
    if "?" in text or "+" in text:
        what = "alternatives (?)" if "?" in text else "a delay (+)"
        raise SlurmError(f"--dependency with {what} is not supported: all must hold, at once")
    wanted: list[tuple[str, str]] = []
    for entry in entries([text.lower()]):
        kind, *jobs = entry.split(":")
        if kind[:1].isdecimal():
            kind, jobs = "afterany", [kind, *jobs]
        if entry == "singleton":
            wanted += [("afterany", id) for id in await _namesakes(pool, name)]
        elif entry != "0":
            ids = [workload_ids(job) for job in jobs]
            if kind not in KINDS or not ids or not all(ids):
                raise _problem(f"write {entry[:60]!r} like afterok:123 or afterany:123:124")
            wanted += [(kind, pool.full_id(id)) for some in ids for id in some or ()]
    known = await pool.details(list(dict.fromkeys(id for _, id in wanted))) if wanted else {}
    found: list[Dependency] = []
    for kind, id in dict.fromkeys(wanted):
        if id not in known:
            raise _problem(f"there is no job {shown_id(pool.own_id(id))}")
        # The scheduler soon forgets a job that has ended, so one that is met is left out.
        if not _is_met(KINDS[kind], known[id]):
            is_paired = kind == "aftercorr" and is_array
            found.append({"id": id, "when": KINDS[kind], "same_index": is_paired})
    return found


def _is_met(when: When, other: Details) -> bool:
    if other.outcome is None:
        return False
    return when in ("Started", "Finished") or (when == "Succeeded") == (
        other.outcome == "Succeeded"
    )


async def _namesakes(pool: Pool, name: str) -> list[str]:
    query = WorkloadQuery(user=await pool.user(), name=name, fold=True, limit=MAX_ROWS)
    pages = workload_pages(await pool.queries(), query)
    return [row.array or row.id async for page in pages for row in page.items]


def _problem(advice: str) -> Rejected:
    return Rejected("Job dependency problem", f"--dependency: {advice}")
