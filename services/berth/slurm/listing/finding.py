"""Finds the jobs that a command's filters choose."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from berth.client.queries.interface import workload_pages
from berth.model.indexes import Indexes, split_task_id, write_ranges
from berth.model.limits import MAX_NAME_LENGTH
from berth.model.listings import MAX_ROWS, WorkloadQuery
from berth.model.quantity import Resources
from berth.model.status import WorkloadStatus
from berth.model.text import plain
from berth.slurm.arguments import Arguments
from berth.slurm.hostlist import expand
from berth.slurm.ids import workload_ids
from berth.slurm.listing.job import Job, user_named
from berth.slurm.listing.states import ENDED, LIVE
from berth.slurm.pool import Pool

# For how long `squeue` and `scontrol` know a job that has ended.
MIN_JOB_AGE_SECONDS = 300

# Up to so many are asked for one by one.
_FEW_IDS = 6
_LONGEST_ID = 200


@dataclass
class Filters:
    """What is empty matches anything."""

    ids: list[str] = field(default_factory=list)
    states: Collection[str] = LIVE
    users: Collection[str] = ()
    names: Collection[str] = ()
    partitions: Collection[str] = ()
    accounts: Collection[str] = ()
    qos: Collection[str] = ()
    nodes: Collection[str] = ()
    # It had not ended before `since`, and had been submitted before `until`.
    since: int | None = None
    until: int | None = None

    @classmethod
    def given(cls, arguments: Arguments) -> "Filters":
        listed = arguments.listed
        return cls(
            users=set(map(user_named, listed("user"))),
            names=set(listed("name")),
            partitions=set(listed("partition")),
            accounts=set(listed("account")),
            qos=set(listed("qos")),
            nodes=set(expand(arguments.options.get("nodelist", ""))),
        )

    def passes(self, job: Job) -> bool:
        status = job.status
        return (
            job.state in self.states
            and status.outcome != "Rejected"
            and (not self.users or job.user in self.users)
            and (not self.names or job.name in self.names)
            and (
                not self.partitions or not {job.partition, status.queue}.isdisjoint(self.partitions)
            )
            and (not self.accounts or status.queue in self.accounts)
            and (not self.nodes or not status.nodes.keys().isdisjoint(self.nodes))
        )


def ids_of(texts: Iterable[str]) -> list[str]:
    """What is no job's number may be the id of a workload that `berth submit` sent."""
    return [id for text in texts for id in workload_ids(text) or [plain(text)[:_LONGEST_ID]]]


async def find_jobs(pool: Pool, filters: Filters) -> list[Job]:
    """By number. The waiting tasks of an array share a line."""
    wanted = set(map(pool.full_id, filters.ids))
    rows: dict[tuple[str, str | None], WorkloadStatus] = {}
    for query in await _queries(pool, filters, wanted):
        async for page in workload_pages(await pool.queries(), query):
            rows |= {(row.id, row.indexes): row for row in page.items if _is_new(row, rows)}
    jobs = [Job(row, pool.full_id("")) for row in rows.values()]
    if wanted:
        jobs = _among(jobs, wanted)
    jobs = _with_arrays_folded(
        [job for job in jobs if filters.passes(job)], pool.full_id(""), wanted
    )
    if filters.qos:
        await add_details(pool, jobs, admitted=True)
        jobs = [job for job in jobs if job.note("qos", "normal") in filters.qos]
    return sorted(jobs, key=lambda job: job.order)


async def add_details(
    pool: Pool, jobs: Sequence[Job], *, admitted: bool = False, attempts: bool = False
) -> None:
    """The state has the start of work that runs, and the history that of the rest."""
    for needs_history in False, True:
        some = [job for job in jobs if needs_history == (attempts or job.state == "COMPLETING")]
        if ids := [job.status.id for job in some]:
            found = await pool.details(ids, attempts=needs_history, admitted=admitted)
            for job in some:
                job.details = found.get(job.status.id, job.details)


async def add_basics(pool: Pool, jobs: Sequence[Job]) -> None:
    """Only for those whose id or elapsed time needs them."""
    simple = "PENDING", "RUNNING"
    await add_details(pool, [job for job in jobs if job.status.indexes or job.state not in simple])


async def _queries(pool: Pool, filters: Filters, wanted: set[str]) -> list[WorkloadQuery]:
    """In the order of a job's life, so that one which moves on meanwhile is not missed."""
    shared: dict[str, Any] = {"limit": MAX_ROWS, "until": filters.until}
    for name, values in ("user", filters.users), ("name", filters.names):
        if len(values) == 1 and _fits(value := next(iter(values))):
            shared[name] = value
    kinds = []
    if "PENDING" in filters.states:
        kinds.append(WorkloadQuery(state=("waiting",), fold=True, **shared))
    if not {"RUNNING", "COMPLETING"}.isdisjoint(filters.states):
        kinds.append(WorkloadQuery(state=("admitted", "running", "evicting"), **shared))
    arrays = {task[0] if (task := split_task_id(id)) else id for id in wanted}
    roots = wanted if len(wanted) <= _FEW_IDS else arrays
    if not ENDED.isdisjoint(filters.states):
        since = filters.since
        if len(roots) > _FEW_IDS:
            known = (await pool.details(sorted(wanted))).values()
            since = max(since or 0, min((each.submitted_time for each in known), default=1 << 46))
        kinds.append(WorkloadQuery(state=("finished",), since=since, **shared))
    prefixes = sorted(roots) if 0 < len(roots) <= _FEW_IDS else [pool.full_id("")]
    return [replace(kind, prefix=prefix or None) for kind in kinds for prefix in prefixes]


def _is_new(row: WorkloadStatus, rows: dict[tuple[str, str | None], WorkloadStatus]) -> bool:
    """A later answer is fresher, but the history may have an earlier use of the id."""
    known = rows.get((row.id, row.indexes))
    return known is None or known.submitted_time <= row.submitted_time


def _among(jobs: list[Job], wanted: set[str]) -> list[Job]:
    of_tasks = {task[0] for id in wanted if (task := split_task_id(id))}
    found = []
    for job in jobs:
        if job.status.id in wanted or job.status.array in wanted:
            found.append(job)
        elif job.status.indexes and job.status.id in of_tasks:
            found += [task for task in job.tasks() if task.status.id in wanted]
    return found


def _with_arrays_folded(jobs: list[Job], prefix: str, wanted: set[str]) -> list[Job]:
    """Berth has a row for each reason to wait, and Slurm one for all tasks that never ran."""
    found, waiting = [], defaultdict(list)
    for job in jobs:
        row = job.status
        is_by_itself = row.index is not None and (row.attempt or row.id in wanted)
        if row.array and job.state == "PENDING" and not is_by_itself:
            waiting[row.array, job.reason == "JobHeldUser"].append(job)
        else:
            found.append(job)
    moved_on = {(job.status.array, job.status.index) for job in found}
    for (array, _), parts in waiting.items():
        listed = (
            index for job in parts for index in Indexes(job.status.indexes or str(job.status.index))
        )
        if indexes := sorted(index for index in listed if (array, index) not in moved_on):
            first = min(parts, key=lambda job: job.status.position or math.inf)
            count = len(indexes)
            requests = Resources({name: amount * count for name, amount in first.requests.pairs})
            row = replace(first.status, id=array, index=None, indexes=_ranges(indexes), tasks=count)
            found.append(Job(replace(row, requests=requests, pods=first.nodes * count), prefix))
    return found


def _ranges(indexes: list[int]) -> str:
    step = indexes[1] - indexes[0] if len(indexes) > 2 else 1
    if step > 1 and indexes == list(range(indexes[0], indexes[-1] + 1, step)[: len(indexes) + 1]):
        return f"{indexes[0]}-{indexes[-1]}:{step}"
    return write_ranges(indexes)


def _fits(text: str) -> bool:
    return 0 < len(text) <= MAX_NAME_LENGTH and text.isprintable()
