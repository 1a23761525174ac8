"""Any trace, generator file or file of events, recognised from its content."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice
from unicodedata import normalize

from berth.importers.text import FileError, FileName, Line, scan_lines, whole_text
from berth.importers.traces import job_csv, openb, sacct, swf
from berth.importers.traces.event_source import holds_events, read_event_source
from berth.importers.traces.job_tables import read_job_table
from berth.importers.traces.rows import (
    DELIMITERS,
    HEAD_LINES,
    Header,
    Layout,
    find_header,
    split,
    trimmed,
)
from berth.importers.traces.source import Source
from berth.model.errors import BerthError
from berth.model.limits import MAX_CONFIG_BYTES
from berth.model.text import first_few

_GENERATOR = re.compile(r"""(^|[{,])[\s-]*["']?queuesSets["']?\s*:""")
_LAYOUTS = (openb.PODS, job_csv.LAYOUT, sacct.LAYOUT)
_WITHOUT_TIMES = (
    openb.PODS_WITHOUT_TIMES,
    *(sacct.LAYOUT._replace(required=("jobid", column)) for column in sacct.OWN_COLUMNS),
    *(job_csv.LAYOUT._replace(required=(column,)) for column in job_csv.RESOURCES),
)


def read_source(
    path: FileName,
    *,
    columns: Sequence[str] | None = None,
    at_once: bool = False,
    on_nodes: bool = False,
) -> Source:
    """Read the jobs, in the order of their arrival.

    `columns` are the headings of a table that has none. `at_once` puts every row at time 0 in file
    order, never to end. `on_nodes` says that the jobs will be placed on nodes.
    """
    notes: list[str] = []
    lines = scan_lines(path, on_note=notes.append)
    head = list(islice(lines, HEAD_LINES))
    if sacct.is_json_or_yaml(head):
        problem = "this is what `sacct --json` or `--yaml` prints, which Berth does not read"
        raise FileError(path, None, f"{problem}: use `{sacct.COMMAND}`")
    if holds_events(head):
        source = read_event_source(path, chain(head, lines), needs_runs=not at_once)
    elif any(_GENERATOR.search(line.text) for line in head):
        from berth.importers.traces.generator import read_generator

        source = read_generator(path, whole_text(path, chain(head, lines), MAX_CONFIG_BYTES))
    else:
        header = _recognise(path, head, columns, at_once=at_once)
        source = read_job_table(path, header, head, lines, at_once=at_once, on_nodes=on_nodes)
    if not source.jobs:
        why = f": skipped {source.skipped}" if source.skipped else ""
        raise FileError(path, None, f"this is {source.kind}, but it has no usable jobs{why}")
    if at_once:
        source.start, source.changes = None, ()
        for job in source.jobs:
            submission = job.submission
            submission.time, submission.max_runtime_seconds, job.run = 0, None, None
            submission.after, submission.gates, submission.not_before_time = (), (), None
    source.notes += notes + _names_alike(source)
    source.jobs.sort(key=lambda job: job.time)
    return source


def _names_alike(source: Source) -> list[str]:
    """In a table that people typed, these are likely to be one name."""
    notes = []
    for kinds, field in ("queues", "queue"), ("classes", "class_"), ("users", "user"):
        alike: dict[str, list[str]] = {}
        for name in sorted({getattr(job.submission, field) or "" for job in source.jobs}):
            plain = normalize("NFKC", name).casefold().strip(" .")
            alike.setdefault(plain, []).append(repr(name))
        if twins := [" and ".join(names[:2]) for names in alike.values() if len(names) > 1]:
            notes.append(f"These {kinds} count apart, though spelt alike: {first_few(twins)}.")
    return notes


def _recognise(
    path: FileName, head: Sequence[Line], columns: Sequence[str] | None, *, at_once: bool
) -> Header:
    def find(layouts: Sequence[Layout]) -> Header | None:
        if columns:
            return _given_header(path, head, columns, layouts)
        return find_header(path, head, layouts)

    try:
        header = find(_LAYOUTS) or swf.find_first_row(head)
    except FileError as lack_of_times:
        header = None
        with suppress(FileError):
            header = find(_WITHOUT_TIMES)
        # A table of another kind that lacks some other column would be read as a plain one.
        if header is None or any(
            len(layout.find(header.headings)) > len(header.layout.find(header.headings))
            for layout in _LAYOUTS
        ):
            raise
        if not at_once:
            raise BerthError(f"{lack_of_times}, or give --at-once, which needs no times") from None
    if header is None:
        raise _unrecognised(path, head)
    if header.layout is job_csv.LAYOUT:
        slurms = sacct.LAYOUT.find(header.headings).keys()
        if slurms >= {*sacct.LAYOUT.required} and slurms & {*sacct.OWN_COLUMNS}:
            header = header._replace(layout=sacct.LAYOUT)
    if header.layout in (job_csv.LAYOUT, sacct.LAYOUT) and not at_once:
        found = header.layout.find(header.headings).keys()
        run_time = "elapsed" if header.layout is sacct.LAYOUT else "runtime"
        if run_time not in found and not found >= {"start", "end"}:
            problem = f"{header.layout.kind} needs the column {run_time}, or start and end"
            raise FileError(path, header.size or None, problem)
    return header


def _given_header(
    path: FileName, head: Sequence[Line], columns: Sequence[str], layouts: Sequence[Layout]
) -> Header:
    # As in sacct's own --format, a name may have a width: `JobName%30`.
    headings = [column.partition("%")[0].strip() for column in columns]
    header = find_header("--columns", [Line(1, ",".join(headings))], layouts)
    if header is None:
        raise FileError("--columns", None, "give the names of the columns, split by commas")
    widest = 0
    for size, line in enumerate(head):
        for delimiter in DELIMITERS:
            filled = trimmed(cells := split(line.text, delimiter))
            if filled and len(filled) <= len(headings) <= len(cells):
                has_header = header.layout.find(cells).keys() >= {*header.layout.required}
                size = size + 1 if has_header else 0
                return Header(header.layout, headings, delimiter, size, len(cells))
            widest = max(widest, len(filled))
    problem = f"--columns names {len(headings)} columns, but the rows have {widest}"
    raise FileError(path, None, problem)


def _unrecognised(path: FileName, head: Sequence[Line]) -> FileError:
    texts = [line.text.strip() for line in head if line.text.strip()]
    if fault := next((line for line in head if line.fault), None):
        return FileError(path, fault.number, str(fault.fault))
    if not texts:
        problem = "the file is empty"
    elif any(re.fullmatch(r"(-{3,} +)+-{3,}", text) for text in texts):
        problem = f"sacct's aligned output cuts values short: use `{sacct.COMMAND}`"
    elif any(text.count("|") > 2 for text in texts):
        problem = (
            "this looks like sacct output with no header: give --columns, "
            "with the names that sacct's --format had"
        )
    else:
        problem = (
            "this is no known source. Give a Kueue generator file, an SWF log, an Alibaba pod "
            "list, `sacct --parsable2` output, JSON Lines of events, or a table with a header like "
            "id,queue,submit,runtime,cpu"
        )
    return FileError(path, None, problem)
