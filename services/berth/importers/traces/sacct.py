"""Slurm's accounting, as `sacct --parsable2` prints it."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial

from berth.importers.text import Line
from berth.importers.traces import spellings
from berth.importers.traces.rows import Layout
from berth.importers.traces.source import FOR_EVER, MEBIBYTE, Job, pods_sharing
from berth.importers.traces.table import Skip, Table
from berth.model.durations import clock_millis
from berth.model.events import PodSet, Submitted
from berth.model.resources import NVIDIA_GPU

LAYOUT = Layout(
    "sacct output",
    {
        "jobid": ("jobidraw",),
        "ncpus": ("alloccpus",),
        "nnodes": ("allocnodes",),
        "user": ("uid",),
        "elapsed": ("elapsedraw",),
        **dict.fromkeys(("submit", "eligible", "start", "end", "timelimit", "timelimitraw"), ()),
        **dict.fromkeys(("account", "partition", "reqcpus"), ()),
        **dict.fromkeys(("reqmem", "reqtres", "alloctres", "reqgres", "allocgres"), ()),
    },
    required=("jobid", "submit"),
    figures=("submit", "eligible", "start", "end", "ncpus", "elapsed"),
    has_dates=True,
)
# A plain CSV may have a job id and a submit time too. These are Slurm's alone.
OWN_COLUMNS = ("ncpus", "reqcpus", "reqtres", "alloctres")

# Without --starttime sacct lists only today, and without --duplicates only a job's last run.
COMMAND = (
    "sacct --allusers --duplicates --starttime now-90days --parsable2 --format=JobID,Account,"
    "Partition,User,Submit,Eligible,Start,Elapsed,Timelimit,NNodes,NCPUS,AllocTRES"
)

_STRUCTURED = re.compile(r'(\{\s*"(meta|jobs)"\s*:\s*[\[{]|(---\s*)?(meta|jobs):\s)')
_OF_SLURM = re.compile(r'\b([Ss]lurm|job_id|association)"?\s*:')
_SIZE = re.compile(r"([0-9]{1,15}(?:[.,][0-9]{1,6})?)([KMGTP]?)([nc]?)")
_GRES_GPU = re.compile(r"gpu(?::[^:,]+)??(?::([0-9]{1,6}))?(?:,|$|\()")
_MINUTES_AND_SECONDS = re.compile(r"[0-9]{1,2}:[0-9]{2}")
# Some versions print memory for each CPU as if for each node, with this bit set.
_PER_CPU_FLAG = 1 << 31


def is_json_or_yaml(head: Sequence[Line]) -> bool:
    text = "\n".join(line.text for line in head).lstrip()
    return bool(_STRUCTURED.match(text) and _OF_SLURM.search(text))


def job_reader(table: Table) -> Callable[[Table], Job]:
    """`12.0` is a job's first step, unless a program has put a point into every id."""
    ids = table.preview(lambda row: row.name("jobid"))
    return partial(_read_job, suffix=".0" * all(each.endswith(".0") for each in ids))


def _read_job(row: Table, suffix: str) -> Job:
    name = row.name("jobid").removesuffix(suffix)
    if "." in name:
        raise Skip("job steps, which their jobs cover")
    if "[" in name:
        raise Skip("ranges of array tasks that never started")
    # Until it is eligible, a job waits for other jobs, a hold or its start time, and not for room.
    arrival = max(row.arrival("submit"), row.time("eligible") or 0)
    started = row.time("start")
    if row.has("elapsed"):
        run = _duration(row, "elapsed")
    else:
        ended = row.time("end")
        run = None if started is None or ended is None else ended - started
    run = max(0, run or 0)
    limit = _time_limit(row)
    submission = Submitted(
        time=arrival,
        id=name,
        queue=row.name("account", "default"),
        class_=row.name("partition", "default"),
        user=row.name("user") if row.text("user") else None,
        pod_sets=_pod_sets(row),
        # Slurm lets a job overrun a little, and that time was really used.
        max_runtime_seconds=max(limit, run) / 1000 if limit else None,
    )
    return Job(submission, run or None, started)


def _duration(row: Table, column: str) -> int | None:
    if _MINUTES_AND_SECONDS.fullmatch(text := row.text(column)):
        return clock_millis(text)
    return row.duration(column)


def _time_limit(row: Table) -> int | None:
    column = "timelimit" if row.has("timelimit") else "timelimitraw"
    text = row.text(column)
    if not text[:1].isdigit():
        return None  # UNLIMITED, Partition_Limit or INVALID.
    limit = _duration(row, column)
    # To Slurm, a bare number is minutes.
    is_minutes = spellings.is_number(text) and row.number(column) >= 1
    return min(60 * limit, FOR_EVER) if limit and is_minutes else limit


def _tres(row: Table, column: str) -> dict[str, str]:
    entries = (entry.partition("=") for entry in re.split(r",(?![0-9])", row.text(column)))
    return {name.strip().lower(): amount.strip() for name, _, amount in entries if amount}


def _size(text: str, what: str) -> tuple[Decimal, str, str]:
    if (match := _SIZE.fullmatch(text)) is None:
        raise Skip(f"whose {what} cannot be read")
    return Decimal(match[1].replace(",", ".")), match[2], match[3]


def _count(text: str, what: str) -> int:
    """sacct shortens a large count to `1.50K`."""
    number, prefix, _ = _size(text, what)
    return int(number * 1024 ** " KMGTP".index(prefix or " "))


def _total(row: Table, columns: tuple[str, ...], tres: str | None) -> int:
    for column in columns:
        text = row.text(column)
        if count := _count(text, column) if text.endswith(("K", "M")) else row.whole(column, 0):
            return count
    return _count(tres, "TRES") if tres else 0


def _memory(row: Table, tres: str | None, nodes: int, cpus: int) -> int:
    """Bytes for the whole job."""
    text = tres or row.text("reqmem").rstrip("?")
    if not text:
        return 0
    number, prefix, each = _size(text, "memory")
    if each == "n" and number >= _PER_CPU_FLAG:
        number, each = number - _PER_CPU_FLAG, "c"
    unit = 1024 ** " KMGTP".index(prefix) if prefix else MEBIBYTE
    return int(number * unit * {"n": nodes, "c": cpus, "": 1}[each])


def _gpus(row: Table, tres: dict[str, str], nodes: int) -> int:
    # A GPU of a named type is listed twice, so the types count only where there is no total.
    if "gres/gpu" in tres:
        return _count(tres["gres/gpu"], "TRES")
    if typed := [_count(n, "TRES") for name, n in tres.items() if name.startswith("gres/gpu:")]:
        return sum(typed)
    if allocated := _GRES_GPU.findall(row.text("allocgres")):
        return sum(int(count or 1) for count in allocated)
    return nodes * sum(int(count or 1) for count in _GRES_GPU.findall(row.text("reqgres")))


def _pod_sets(row: Table) -> tuple[PodSet, ...]:
    requested = _tres(row, "reqtres")
    tres = _tres(row, "alloctres") or requested
    nodes = max(1, _total(row, ("nnodes",), tres.get("node")))
    cpus = _total(row, ("ncpus", "reqcpus"), tres.get("cpu"))
    if cpus <= 0:
        raise Skip("with no CPUs")
    gpus = _gpus(row, tres, nodes) or _gpus(row, requested, nodes)
    memory = _memory(row, requested.get("mem") or tres.get("mem"), nodes, cpus)
    return pods_sharing(nodes, {"cpu": cpus, NVIDIA_GPU: gpus}, memory)
