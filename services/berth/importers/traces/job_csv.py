"""A plain table of jobs, for history from any other system."""

import re
from decimal import Decimal

from berth.importers.traces import spellings
from berth.importers.traces.source import GPU, Job, Source, config_for_peak, pod_set
from berth.importers.traces.table import Layout, Skip, Table
from berth.model.events import Submitted

_RESOURCES = {"cpu": "cpu", "memory": "memory", "gpu": GPU}

LAYOUT = Layout(
    "a table of jobs",
    {
        "id": ("job_id", "job", "name"),
        "submit": ("submit_time", "submitted", "submitted_time", "arrival"),
        "runtime": ("runtime_seconds", "duration", "elapsed"),
        "start": ("start_time",),
        "end": ("end_time",),
        "queue": ("account",),
        "cpu": ("cpus", "cores"),
        "memory": ("mem",),
        "gpu": ("gpus", GPU),
        "pods": ("count", "nodes"),
        "limit": ("max_runtime_seconds", "max_runtime", "time_limit"),
        "user": ("user_name", "user_id"),
        **dict.fromkeys(("priority", "class"), ()),
    },
    required=("submit",),
    figures=("submit", "runtime", "start", "end", "limit", *_RESOURCES),
)

_WITH_UNIT = re.compile(r"([0-9]+(?:[.,][0-9]{1,2}|\.[0-9]+)?) ?([mkKMGTP]i?)B?")


def _amount(row: Table, column: str) -> int | Decimal | str:
    text = row.text(column)
    if not spellings.is_number(text) and (match := _WITH_UNIT.fullmatch(text)):
        return match[1].replace(",", ".") + ("k" if match[2] == "K" else match[2])
    return row.number(column, 0)


def read_job(row: Table) -> Job:
    if (submitted := row.time("submit")) is None:
        raise Skip("with no submit time")
    started, run = row.time("start"), row.duration("runtime")
    if run is None and started is not None and (ended := row.time("end")) is not None:
        run = ended - started
    amounts = tuple((name, _amount(row, column)) for column, name in _RESOURCES.items())
    pods = pod_set(amounts, row.whole("pods", 1))
    if not pods.requests:
        raise Skip("with no cpu, memory or gpu")
    limit = max(0, row.duration("limit") or 0)
    submission = Submitted(
        time=submitted,
        id=row.name("id", "" if row.has("id") else f"line-{row.line}"),
        queue=row.name("queue", "default"),
        class_=row.name("class", "default"),
        user=row.name("user") if row.text("user") else None,
        priority=None if row.is_blank("priority") else row.whole("priority"),
        pod_sets=(pods,),
        max_runtime_seconds=limit / 1000 or None,
    )
    return Job(submission, None if run is None or run < 0 else run, started)


def describe(jobs: list[Job]) -> Source:
    config, note = config_for_peak(jobs)
    return Source(LAYOUT.kind, jobs, config, config_note=note)
