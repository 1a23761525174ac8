"""The jobs of a table whose kind is known."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain

from berth.importers.text import FileName, Line
from berth.importers.traces import job_csv, openb, sacct, swf
from berth.importers.traces.peak import sized_to_peak
from berth.importers.traces.rows import (
    Header,
    read_rows,
)
from berth.importers.traces.sacct_rows import FreeText
from berth.importers.traces.source import Job, Source
from berth.importers.traces.table import Skip, Skipped, Table
from berth.model.limits import MAX_NAME_LENGTH
from berth.model.text import counted


def read_job_table(
    path: FileName,
    header: Header,
    head: Sequence[Line],
    rest: Iterable[Line],
    *,
    at_once: bool,
    on_nodes: bool,
) -> Source:
    kind, skipped = header.layout.kind, Skipped()
    notes: list[str] = []
    lines: Iterable[Line] = chain(head[header.size :], rest)
    rows = read_rows(
        path, header, swf.without_comments(lines) if kind == swf.LAYOUT.kind else lines
    )
    free_text = FreeText(header, skipped)
    table = Table(
        path, header, free_text.mend(rows) if kind == sacct.LAYOUT.kind else rows, skipped
    )

    def jobs(read_job: Callable[[Table], Job]) -> list[Job]:
        return _read_jobs(table, read_job, notes, needs_runs=not at_once)

    if kind == swf.LAYOUT.kind:
        source = swf.describe(jobs(partial(swf.read_job, on_nodes=on_nodes)), head[: header.size])
    elif kind == openb.PODS.kind:
        source = openb.describe(jobs(openb.read_job))
    elif kind == sacct.LAYOUT.kind:
        source = sized_to_peak(kind, jobs(sacct.job_reader(table)))
    else:
        if job_csv.queue_is_a_wait(table):
            table.ignore("queue")
            notes.append("Its column `queue` holds the seconds waited, and not a queue's name.")
        source = sized_to_peak(kind, jobs(job_csv.read_job))
    if doubts := free_text.in_doubt:
        notes.append(
            f"Bars in free text leave more than one reading of {counted(len(doubts), 'row')}, from "
            f"line {doubts[0]} on. The likeliest is taken: to be sure, leave that text out."
        )
    source.skipped, source.notes = skipped, [*notes, *table.notes()]
    return source


def _read_jobs(
    table: Table, read_job: Callable[[Table], Job], notes: list[str], *, needs_runs: bool
) -> list[Job]:
    seen: dict[str, Job] = {}
    repeats: dict[str, int] = {}

    def read_new_job(row: Table) -> Job:
        job = read_job(row)
        name = job.submission.id
        if job.run is None and needs_runs:
            raise Skip("with no run time")
        if seen.get(name) == job:
            raise Skip("that repeat an earlier row")
        # Slurm reuses an id for a requeued job, and when its counter wraps.
        while job.submission.id in seen:
            repeats[name] = repeats.get(name, 1) + 1
            job.submission.id = f"{name[: MAX_NAME_LENGTH - 12]}#{repeats[name]}"
        seen[job.submission.id] = job
        return job

    jobs = list(table.read(read_new_job))
    if repeats:
        name = next(iter(repeats))
        notes.append(f"Some jobs share an id, so the later ones are named like {name}#2.")
    return jobs
