"""Logs in the Standard Workload Format of the Parallel Workloads Archive."""

import re
from collections.abc import Iterable, Sequence

from berth.importers.text import Line
from berth.importers.traces import spellings
from berth.importers.traces.peak import config_for_peak
from berth.importers.traces.rows import DELIMITERS, WHITESPACE, Header, Layout, split, trimmed
from berth.importers.traces.source import Job, Source, pod_set
from berth.importers.traces.table import Skip, Table
from berth.model.config import Config, Queue, Quota
from berth.model.events import Submitted
from berth.model.quantity import MILLI, Resources

_COLUMNS = (
    *("job number", "submit time", "wait time", "run time", "allocated processors", "CPU time"),
    *("memory", "requested processors", "requested time", "requested memory", "status", "user"),
    *("group", "program", "queue", "partition", "preceding job", "think time"),
)
LAYOUT = Layout("an SWF log", dict.fromkeys(_COLUMNS, ()), _COLUMNS, _COLUMNS)

_ROW = re.compile(r"\s*[0-9]+[\s,;|]+[0-9]")
_FIELD = re.compile(r'[\s"]*;\s*(\w+)\s*:\s*(.*?)[\s",;]*$')


def find_first_row(head: Sequence[Line]) -> Header | None:
    """An SWF log has no headings: it is known by a row of 18 numbers."""
    for line in head:
        for delimiter in (WHITESPACE, *DELIMITERS):
            cells = trimmed(split(line.text, delimiter))
            if len(cells) == len(_COLUMNS) and all(map(spellings.is_number, cells)):
                # A damaged row above this one must be counted, and not taken for a title.
                size = next(
                    n for n, each in enumerate(head) if each is line or _ROW.match(each.text)
                )
                return Header(LAYOUT, _COLUMNS, delimiter, size, len(_COLUMNS))
    return None


def without_comments(lines: Iterable[Line]) -> Iterable[Line]:
    return (line for line in lines if not line.text.lstrip(' \t"').startswith(";"))


def read_job(row: Table, *, on_nodes: bool) -> Job:
    """With `on_nodes`, each processor is a pod, so that a job can span nodes."""
    number = row.whole("job number")
    processors = row.whole("requested processors", -1)
    if processors <= 0:
        processors = row.whole("allocated processors", -1)
    if processors <= 0:
        raise Skip("with no processors")
    time = row.arrival("submit time")
    run = max(0, row.duration("run time") or 0)
    limit = max(0, row.duration("requested time") or 0)
    wait = row.duration("wait time")
    user = row.whole("user", -1)
    pods = pod_set((("cpu", 1),), processors) if on_nodes else pod_set((("cpu", processors),))
    submission = Submitted(
        time=time,
        id=str(number),
        queue="default",
        pod_sets=(pods,),
        user=None if user < 0 else str(user),
        max_runtime_seconds=limit / 1000 or None,
    )
    started = None if wait is None or wait < 0 else time + wait
    return Job(submission, min(run, limit or run) or None, started)


def describe(jobs: list[Job], title: Sequence[Line]) -> Source:
    matches = filter(None, (_FIELD.match(line.text) for line in title))
    fields = {match[1].lower(): match[2] for match in matches}
    size = next(
        (
            int(match[0])
            for name in ("maxprocs", "maxnodes")
            if (match := re.match(r"[1-9][0-9]{0,11}", re.sub(",", "", fields.get(name, ""))))
        ),
        None,
    )
    if size is None:
        config, note = config_for_peak(jobs)
        note = f"The log has no MaxProcs. {note}"
    else:
        quota = Quota("default", Resources({"cpu": size * MILLI}))
        config, note = Config(queues={"default": Queue(quotas=(quota,))}), None
    credit = "; ".join(
        f"{name} {fields[name][:200]}"
        for name in ("installation", "acknowledge", "conversion", "information")
        if fields.get(name)
    )
    credit = credit and f"From the log's header: {credit}"
    return Source(LAYOUT.kind, jobs, config, config_note=note, credit=credit or None)
