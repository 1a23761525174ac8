"""Usage: sacct [OPTIONS]

List your jobs since midnight, with those that have ended.

  -j JOBS  -u USERS  -a  --name NAMES  -r PARTITIONS  -A ACCOUNTS  -q QOS  -N NODES  -s STATES
  -S TIME  -E TIME  -X  -D
  -o FIELD[%WIDTH],...  -b  -l  -e  -n  -p  -P  --delimiter TEXT  --units K|M|G|T
"""

import os
import re
from collections.abc import Iterator

from msgspec.structs import replace

from berth.model.text import plain
from berth.slurm.arguments import Arguments, Grammar, Options, entries, parse, tells_of_itself
from berth.slurm.ids import is_job_number
from berth.slurm.listing.accounting_fields import FIELDS, Field, Record
from berth.slurm.listing.finding import Filters, add_details, find_jobs, ids_of
from berth.slurm.listing.job import Job
from berth.slurm.listing.states import CODES, of_eviction, states_named
from berth.slurm.pool import Pool, on_pool
from berth.slurm.terminal import SlurmError
from berth.slurm.times import TIME_FORMS, parse_time

_GRAMMAR = Grammar(
    """
    h|help A|account= L|allclusters X|allocations a|allusers array b|brief M|clusters= delimiter=
    D|duplicates E|endtime= federation o|format= e|helpformat j|jobs= local l|long name= noconvert
    N|nodelist= n|noheader p|parsable P|parsable2 r|partition= q|qos= S|starttime= s|state= units=
    u|user=
    """,
    {"accounts": "account", "uid": "user", "fields": "format", "cluster": "clusters"},
)
_FORMATS = {
    "brief": "JobID,State,ExitCode",
    "long": """
        JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,
        MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,
        MinCPUTask,AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,
        ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,
        MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,
        ReqTRES,AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,
        TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,
        TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,TRESUsageOutTot
    """,
    "": "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode",
}
_COLUMN = re.compile(r"([^%]+)(?:%(-?[0-9]{1,4}))?")
_STEP = re.compile(r"([0-9_]+)\.(\w+)")
# Without --jobs, Slurm leaves out what has never been eligible.
_NOT_ELIGIBLE = "JobHeldUser", "Dependency", "BeginTime"


def main(words: list[str]) -> int:
    arguments = parse(_GRAMMAR, words)
    options = arguments.options
    if tells_of_itself(options, __doc__):
        return 0
    if arguments.rest:
        raise SlurmError(f"Unknown arguments: {' '.join(arguments.rest)[:200]}")
    if "helpformat" in options:
        for start in range(0, len(FIELDS), 4):
            print("".join(field.name.ljust(20) for field in FIELDS[start : start + 4]))
        return 0
    default = next(text for name, text in _FORMATS.items() if name in options or not name)
    if not options.keys() & _FORMATS.keys():
        default = os.environ.get("SACCT_FORMAT") or default
    names = arguments.listed("format") or entries([default])
    fields = [field for name in names for field in _fields(name)]
    records = on_pool(lambda pool: _records(pool, arguments, fields))
    if lines := list(_lines(fields, records, options)):
        print("\n".join(lines))
    return 0


def _fields(text: str) -> list[Field]:
    """A name may be cut short."""
    if text.lower() == "all":
        return FIELDS
    if match := _COLUMN.fullmatch(text):
        for field in FIELDS:
            if field.name.lower().startswith(match[1].lower()):
                return [field._replace(width=int(match[2] or field.width))]
    raise SlurmError(f'Invalid field requested: "{text[:40]}"')


async def _records(pool: Pool, arguments: Arguments, fields: list[Field]) -> list[Record]:
    options, filters = arguments.options, Filters.given(arguments)
    unit = options.get("units", "M" if "noconvert" in options else "").upper() or None
    if unit not in (None, *"KMGTP"):
        raise SlurmError("Invalid unit type: write --units=K, M, G, T or P")
    given = [(_STEP.fullmatch(text), text) for text in arguments.listed("jobs")]
    if "jobs" in options and not given:
        raise SlurmError("--jobs is empty: name a job")
    # Of its steps, a job has only `batch`.
    filters.ids = ids_of(m[1] if m else text for m, text in given if not m or m[2] == "batch")
    if given and not filters.ids:
        return []
    filters.since, filters.until = (_time(options, name) for name in ("starttime", "endtime"))
    if not given and filters.since is None:
        filters.since = parse_time("today")
    if not (given or filters.users or "allusers" in options) and os.geteuid():
        filters.users = [await pool.user() or ""]
    wanted = states_named(arguments.listed("state") or ["all"])
    wanted |= {"COMPLETING"} if "RUNNING" in wanted else set()
    has_reruns = "duplicates" in options
    filters.states = CODES.keys() if has_reruns else wanted
    jobs = await find_jobs(pool, filters)
    jobs = [job for job in jobs if given or job.status.attempt or job.reason not in _NOT_ELIGIBLE]
    admitted = any(field.needs_admission for field in fields)
    await add_details(pool, jobs, admitted=admitted, attempts=has_reruns)
    if "array" in options:
        jobs = [task for job in jobs for task in job.tasks()]
    if has_reruns:
        jobs = [run for job in jobs for run in _runs(job, pool) if run.state in wanted]
    return [
        Record(job, is_step, pool.name, unit)
        for job in jobs
        for is_step in (False, True)
        if not is_step
        or ("allocations" not in options and job.start and is_job_number(job.array_id))
    ]


def _runs(job: Job, pool: Pool) -> Iterator[Job]:
    """Each attempt that was requeued, and then the job as it is."""
    attempts = job.details.attempts
    for attempt in attempts if job.state == "PENDING" else attempts[:-1]:
        end = attempt.released_time or attempt.admitted_time
        status = replace(job.status, state="finished", since=end, nodes=attempt.nodes, reason=None)
        run = Job(replace(status, exit_code=None, message=None), pool.full_id(""))
        run.state = of_eviction(attempt.reason, "REQUEUED")
        run.details = replace(job.details, attempts=[attempt], usage=None)
        yield run
    yield job


def _time(options: Options, name: str) -> int | None:
    try:
        return parse_time(options[name], past=True) if name in options else None
    except ValueError:
        raise SlurmError(
            f"Invalid time specification: {options[name][:40]}: {TIME_FORMS}"
        ) from None


def _lines(fields: list[Field], records: list[Record], options: Options) -> Iterator[str]:
    table = [[plain(str(field.value(record))) for field in fields] for record in records]
    headers = [] if "noheader" in options else [[field.name for field in fields]]
    if options.keys() & {"parsable", "parsable2"}:
        between = options.get("delimiter", "|")
        end = "" if "parsable2" in options else between
        yield from (between.join(line) + end for line in headers + table)
        return
    if headers:
        names = [field.name[: abs(field.width) or None] for field in fields]
        headers = [names, ["-" * abs(field.width) for field in fields]]
    yield from ("".join(map(_cell, fields, line)) for line in headers + table)


def _cell(field: Field, text: str) -> str:
    if 0 < (width := abs(field.width)) < len(text):
        text = f"{text[: width - 1]}+"
    return f"{text.ljust(width) if field.width < 0 else text.rjust(width)} "
