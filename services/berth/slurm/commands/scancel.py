"""Usage: scancel [OPTIONS] [JOB...]

Cancel jobs, or send them a signal.

  -u USER  --me  -n NAME  -p PARTITION  -A ACCOUNT  -q QOS  -w NODES  -t STATE
  -s SIGNAL  -b  -f  -Q  -v
"""

import os
import signal

from berth.client.producing.changes import cancellation
from berth.client.target import Server
from berth.slurm.arguments import Arguments, Grammar, entries, parse, tells_of_itself
from berth.slurm.changing import FINISHED, UNKNOWN, change, tell
from berth.slurm.ids import shown_id, workload_ids
from berth.slurm.job import streams
from berth.slurm.listing.finding import Filters, find_jobs, ids_of
from berth.slurm.listing.job import Job
from berth.slurm.listing.states import LIVE, states_named
from berth.slurm.pool import Pool, on_pool
from berth.slurm.signals import signal_number
from berth.slurm.terminal import SlurmError, note

_GRAMMAR = Grammar(
    """
    A|account= b|batch M|clusters= ctld f|full H|hurry me n|name= w|nodelist= p|partition= q|qos=
    Q|quiet s|signal= t|state= u|user=
    """,
    {"jobname": "name", "cluster": "clusters"},
)
_RECIPIENTS = {"full": streams.TO_ALL, "batch": streams.TO_SCRIPT}
_FILTERS = {"account", "me", "name", "nodelist", "partition", "qos", "state", "user"}


def main(words: list[str]) -> int:
    arguments = parse(_GRAMMAR, words)
    if tells_of_itself(arguments.options, __doc__):
        return 0
    filters = [value for name, value in arguments.pairs if name in _FILTERS - {"me"}]
    # An unset variable must not widen the choice to every job.
    if not all(entries([text]) for text in filters + arguments.rest):
        raise SlurmError("No job identification provided: an id or a filter is empty")
    if not (arguments.rest or filters or "me" in arguments.options):
        raise SlurmError("No job identification provided")
    return on_pool(lambda pool: _cancel(pool, arguments))


async def _cancel(pool: Pool, arguments: Arguments) -> int:
    options, filters = arguments.options, Filters.given(arguments)
    try:
        number = signal_number(options.get("signal", "KILL"))
    except ValueError:
        raise SlurmError(f"Unknown job signal: {options['signal'][:40]}") from None
    given = entries(arguments.rest)
    filters.ids = ids_of(given)
    known = await pool.details([pool.full_id(id) for id in filters.ids]) if given else {}
    for text in given:
        if workload_ids(text) is None and pool.full_id(text) not in known:
            has_step = workload_ids(text.partition(".")[0]) is not None
            raise SlurmError(f"Invalid job id {text[:60]}{': steps cannot be named' * has_step}")
    problems = {
        shown_id(id): FINISHED if details else UNKNOWN
        for id in filters.ids
        if not ((details := known.get(pool.full_id(id))) and details.is_live)
    }
    filters.states = LIVE & states_named(arguments.listed("state") or ["all"])
    # On the bus nothing would stop a filter from reaching others' jobs.
    if "me" in options or not (given or filters.users or await _is_admin(pool)):
        filters.users = [await pool.user() or ""]
    if number != signal.SIGKILL:
        whom = next((to for name, to in _RECIPIENTS.items() if name in options), streams.TO_STEPS)
        running = [job for job in await find_jobs(pool, filters) if job.state != "PENDING"]
        problems |= await tell(pool, running, f"{whom} {number}")
    else:
        ids = [id for id, details in known.items() if details.is_live]
        if options.keys() & _FILTERS:
            ids = await _whole_where_possible(pool, await find_jobs(pool, filters))
        for id in ids if "verbose" in options else ():
            note(f"Terminating job {shown_id(pool.own_id(id))}")
        problems |= await change(pool, [cancellation(id, pool.tenant) for id in ids])
    # As for Slurm, a job that is gone is no failure.
    failures = {job: why for job, why in problems.items() if why not in (FINISHED, UNKNOWN)}
    for job, why in (problems if "verbose" in options else failures).items():
        note(f"error: Kill job error on job id {job}: {why}")
    return int(bool(failures))


async def _is_admin(pool: Pool) -> bool:
    if isinstance(pool.target, Server):
        return not (await pool.producer.identity()).is_confined
    return os.geteuid() == 0


async def _whole_where_possible(pool: Pool, jobs: list[Job]) -> list[str]:
    """An array of which all is chosen takes one request, and lets no task start meanwhile."""
    arrays = sorted({job.status.array for job in jobs if job.status.array})
    chosen = {(job.status.id, job.status.indexes) for job in jobs}
    of_arrays = await find_jobs(pool, Filters(arrays)) if arrays else []
    partial = {j.status.array for j in of_arrays if (j.status.id, j.status.indexes) not in chosen}
    ids = []
    for job in jobs:
        if job.status.array in partial:
            ids += [task.status.id for task in job.tasks()]
        else:
            ids.append(job.status.array or job.status.id)
    return list(dict.fromkeys(ids))
