"""Usage: squeue [OPTIONS]

List the jobs that wait or run.

  -u USERS  --me  -j JOBS  -n NAMES  -p PARTITIONS  -A ACCOUNTS  -q QOS  -w NODES  -t STATES|all
  -o FORMAT  -O FIELDS  -l  --start  -h  -r  -S KEYS  -i SECONDS
"""

import os
import time

from berth.runtime.clock import wall_clock
from berth.slurm.arguments import Arguments, Grammar, Options, entries, parse, tells_of_itself
from berth.slurm.ids import workload_ids
from berth.slurm.listing.columns import Format
from berth.slurm.listing.finding import (
    MIN_JOB_AGE_SECONDS,
    Filters,
    add_basics,
    add_details,
    find_jobs,
    ids_of,
)
from berth.slurm.listing.job import Job
from berth.slurm.listing.queue_fields import BASIC, DETAILED
from berth.slurm.listing.states import states_named
from berth.slurm.pool import Pool, on_pool
from berth.slurm.submitting.values import count
from berth.slurm.terminal import SlurmError

_GRAMMAR = Grammar(
    """
    A|account= a|all r|array M|clusters= federation o|format= O|Format= hide i|iterate= j|jobs?
    local l|long me n|name= noconvert w|nodelist= h|noheader p|partition= P|priority q|qos= sibling
    S|sort= start t|states= s|steps? u|user=
    """,
    {"users": "user", "nodes": "nodelist", "accounts": "account", "cluster": "clusters"},
)
_FORMATS = {
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    "": "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
}


def main(words: list[str]) -> int:
    arguments = parse(_GRAMMAR, words)
    options = arguments.options
    if tells_of_itself(options, __doc__):
        return 0
    if "steps" in options:
        raise SlurmError("--steps is not supported: Berth keeps no record of a job's steps")
    if arguments.rest and "jobs" not in options:
        raise SlurmError(f"Unrecognized option: {arguments.rest[0][:60]}")
    form, pause = _format(options), count(options, "iterate")
    while True:
        on_pool(lambda pool: _show(pool, arguments, form))
        if not pause:
            return 0
        print(flush=True)
        time.sleep(pause)


def _format(options: Options) -> Format[Job]:
    short, long = options.get("format"), options.get("Format")
    if not (short or long or options.keys() & _FORMATS.keys()):
        short, long = os.environ.get("SQUEUE_FORMAT"), os.environ.get("SQUEUE_FORMAT2")
    default = next(text for name, text in _FORMATS.items() if name in options or not name)
    return Format(
        BASIC + DETAILED, "job", short or long or default, is_long=bool(long and not short)
    )


async def _show(pool: Pool, arguments: Arguments, form: Format[Job]) -> None:
    options, filters = arguments.options, Filters.given(arguments)
    given = arguments.listed("jobs") + entries(arguments.rest)
    filters.ids, filters.since = ids_of(given), wall_clock() - MIN_JOB_AGE_SECONDS * 1000
    if "me" in options:
        filters.users = [await pool.user() or ""]
    states = arguments.listed("states") or entries([os.environ.get("SQUEUE_STATES", "")])
    if states or "start" in options:
        filters.states = states_named(states or ["PD"])
    jobs = await find_jobs(pool, filters)
    if len(given) == 1 and not jobs and not await pool.details([pool.full_id(filters.ids[0])]):
        if workload_ids(given[0]) is None:
            raise SlurmError(f"Invalid job id: {given[0][:60]}")
        raise SlurmError("slurm_load_jobs error: Invalid job id specified", is_bare=True)
    order = (
        options.get("sort") or os.environ.get("SQUEUE_SORT") or ("S" if "start" in options else "")
    )
    if order or any(column.field in DETAILED for column in form.columns):
        await add_details(pool, jobs, admitted=True)
    else:
        await add_basics(pool, jobs)
    if "array" in options:
        jobs = [task for job in jobs for task in job.tasks()]
    jobs.sort(key=lambda job: (job.reason == "JobHeldUser", job.status.position or 0))
    form.sort(jobs, order or "P,t,-p")
    if options.keys() & {"long", "iterate"} and "noheader" not in options:
        print(time.ctime())
    form.show(jobs, has_header="noheader" not in options)
