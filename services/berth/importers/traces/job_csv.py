"""A plain table of jobs, for history from any other system."""

import re
from decimal import Decimal

from berth.importers.traces import spellings
from berth.importers.traces.rows import Layout
from berth.importers.traces.source import Job, pod_set, pods_sharing
from berth.importers.traces.table import Skip, Table
from berth.model.events import PodSet, Submitted
from berth.model.quantity import MILLI
from berth.model.resources import NVIDIA_GPU

RESOURCES = {"cpu": "cpu", "memory": "memory", "gpu": NVIDIA_GPU}

LAYOUT = Layout(
    "a table of jobs",
    {
        "id": ("job_id", "job", "name"),
        "submit": ("submit_time", "submitted", "submitted_time", "arrival"),
        "runtime": ("runtime_seconds", "duration", "elapsed"),
        "start": ("start_time",),
        "end": ("end_time",),
        "queue": ("account", "vc"),
        "cpu": ("cpus", "cores", "num_cpu", "num_cpus", "cpu_num", "cpu_count"),
        "memory": ("mem",),
        "gpu": ("gpus", NVIDIA_GPU, "num_gpu", "num_gpus", "gpu_num", "gpu_count", "ngpus"),
        "pods": ("count", "nodes"),
        # As the public traces have it, whose amounts are those of the whole job.
        "node_num": (),
        "limit": ("max_runtime_seconds", "max_runtime", "time_limit"),
        "user": ("user_name", "user_id"),
        **dict.fromkeys(("priority", "class"), ()),
    },
    required=("submit",),
    figures=("submit", "runtime", "start", "end", "limit", *RESOURCES),
)

_WITH_UNIT = re.compile(r"([0-9]+(?:[.,][0-9]{1,2}|\.[0-9]+)?) ?([mkKMGTP]i?)B?")
_PUBLIC_HEADINGS = {"numgpu", "gpunum", "cpunum"}


def queue_is_a_wait(table: Table) -> bool:
    """In some public traces `queue` is the seconds waited. In others queues have numbers."""
    if table.heading("queue") != "queue":
        return False
    queues = table.preview(lambda row: "" if row.is_blank("queue") else row.text("queue"))
    if not any(queues) or not all(spellings.is_number(text) for text in queues if text):
        return False
    waits = table.preview(_waits)
    if any(stated or seen for stated, seen in waits):
        return sum(abs(stated - seen) < 1000 for stated, seen in waits) > 0.9 * len(waits)
    return not _PUBLIC_HEADINGS.isdisjoint(map(table.heading, RESOURCES))


def _waits(row: Table) -> tuple[int, int]:
    """What `queue` says, and what the times show."""
    started, ended, run = row.time("start"), row.time("end"), row.duration("runtime")
    if started is None and ended is not None and run is not None:
        started = ended - run
    if started is None:
        raise Skip
    return round(row.number("queue") * 1000), started - row.arrival("submit")


def _amount(row: Table, column: str) -> int | Decimal | str:
    text = row.text(column)
    if not spellings.is_number(text) and (match := _WITH_UNIT.fullmatch(text)):
        return match[1].replace(",", ".") + ("k" if match[2] == "K" else match[2])
    return row.number(column, 0)


def _pod_sets(row: Table) -> tuple[PodSet, ...]:
    amounts = tuple((name, _amount(row, column)) for column, name in RESOURCES.items())
    pods = pod_set(amounts, row.whole("pods", 1))
    if not pods.requests:
        raise Skip("with no cpu, memory or gpu")
    nodes = row.whole("node_num", 1)
    if nodes <= 1 or row.has("pods") or any(milli % MILLI for _, milli in pods.requests.pairs):
        return (pods,)
    totals = {name: milli // MILLI for name, milli in pods.requests.pairs}
    memory = totals.pop("memory", 0)
    return pods_sharing(min(nodes, max(totals.values(), default=1)), totals, memory)


def read_job(row: Table) -> Job:
    submitted = row.arrival("submit")
    started, run = row.time("start"), row.duration("runtime")
    if run is None and started is not None and (ended := row.time("end")) is not None:
        run = ended - started
    limit = max(0, row.duration("limit") or 0)
    submission = Submitted(
        time=submitted,
        id=row.name("id", "" if row.has("id") else f"line-{row.line}"),
        queue=row.name("queue", "default"),
        class_=row.name("class", "default"),
        user=row.name("user") if row.text("user") else None,
        priority=None if row.is_blank("priority") else row.whole("priority"),
        pod_sets=_pod_sets(row),
        max_runtime_seconds=limit / 1000 or None,
    )
    return Job(submission, None if run is None or run < 0 else run, started)
