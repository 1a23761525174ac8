"""Any trace, generator file or file of events, recognised from its content."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice

from berth.importers.text import FileError, FileName, Line, scan_lines
from berth.importers.traces import job_csv, openb, sacct, swf
from berth.importers.traces.event_source import holds_events, read_event_source
from berth.importers.traces.source import Job, Source
from berth.importers.traces.table import (
    DELIMITERS,
    HEAD_LINES,
    Header,
    Skip,
    Table,
    find_header,
    split,
)
from berth.model.limits import MAX_CONFIG_BYTES, MAX_NAME_LENGTH

_GENERATOR = re.compile(r"""(^|[{,])[\s-]*["']?queuesSets["']?\s*:""")
_LAYOUTS = (openb.PODS, job_csv.LAYOUT, sacct.LAYOUT)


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
    lines = scan_lines(path)
    head = list(islice(lines, HEAD_LINES))
    if holds_events(head):
        source = read_event_source(path, chain(head, lines), needs_runs=not at_once)
    elif any(_GENERATOR.search(line.text) for line in head):
        from berth.importers.traces.generator import read_generator

        source = read_generator(path, _whole_text(path, chain(head, lines)))
    else:
        header = _recognise(path, head, columns)
        source = _read_trace(path, header, head, lines, at_once=at_once, on_nodes=on_nodes)
    if not source.jobs:
        why = f": skipped {source.skipped}" if source.skipped else ""
        raise FileError(path, None, f"this is {source.kind}, but it has no usable jobs{why}")
    if at_once:
        source.start, source.changes = None, ()
        for job in source.jobs:
            submission = job.submission
            submission.time, submission.max_runtime_seconds, job.run = 0, None, None
            submission.after, submission.gates, submission.not_before_time = (), (), None
    source.jobs.sort(key=lambda job: job.time)
    return source


def _whole_text(path: FileName, lines: Iterable[Line]) -> str:
    texts, length = [], 0
    for number, text, fault in lines:
        length += len(text) + 1
        if fault or length > MAX_CONFIG_BYTES:
            raise FileError(path, number, fault or "a generator file has a limit of 4 MiB")
        texts.append(text + "\n")
    return "".join(texts)


def _recognise(path: FileName, head: Sequence[Line], columns: Sequence[str] | None) -> Header:
    header = _given_header(path, head, columns) if columns else find_header(path, head, _LAYOUTS)
    header = header or swf.find_first_row(head)
    if header is None:
        raise _unrecognised(path, head)
    if header.layout is job_csv.LAYOUT:
        slurms = sacct.LAYOUT.find(header.headings).keys()
        if slurms >= {*sacct.LAYOUT.required} and slurms & {*sacct.OWN_COLUMNS}:
            header = header._replace(layout=sacct.LAYOUT)
    if header.layout in (job_csv.LAYOUT, sacct.LAYOUT):
        found = header.layout.find(header.headings).keys()
        run_time = "elapsed" if header.layout is sacct.LAYOUT else "runtime"
        if run_time not in found and not found >= {"start", "end"}:
            problem = f"{header.layout.kind} needs the column {run_time}, or start and end"
            raise FileError(path, header.size or None, problem)
    return header


def _given_header(path: FileName, head: Sequence[Line], columns: Sequence[str]) -> Header:
    # As in sacct's own --format, a name may have a width: `JobName%30`.
    headings = [column.partition("%")[0].strip() for column in columns]
    header = find_header("--columns", [Line(1, ",".join(headings))], _LAYOUTS)
    if header is None:
        raise FileError("--columns", None, "give the names of the columns, split by commas")
    widest = 0
    for size, line in enumerate(head):
        for delimiter in DELIMITERS:
            cells = split(line.text, delimiter)
            if len(cells) == len(headings) or line.text.count(delimiter) == len(headings) - 1:
                has_header = header.layout.find(cells).keys() >= {*header.layout.required}
                return Header(header.layout, headings, delimiter, size + 1 if has_header else 0)
            widest = max(widest, len(cells))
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


def _read_trace(
    path: FileName,
    header: Header,
    head: Sequence[Line],
    rest: Iterator[Line],
    *,
    at_once: bool,
    on_nodes: bool,
) -> Source:
    lines: Iterable[Line] = chain(head[header.size :], rest)
    read_job: Callable[[Table], Job]
    describe: Callable[[list[Job]], Source]
    if header.layout is swf.LAYOUT:
        lines = swf.without_comments(lines)
        read_job = partial(swf.read_job, on_nodes=on_nodes)
        describe = partial(swf.describe, title=head[: header.size])
    elif header.layout is openb.PODS:
        read_job, describe = openb.read_job, openb.describe
    elif header.layout is sacct.LAYOUT:
        read_job, describe = sacct.read_job, sacct.describe
    else:
        read_job, describe = job_csv.read_job, job_csv.describe
    seen: dict[str, Job] = {}
    repeats: dict[str, int] = {}

    def read_new_job(row: Table) -> Job:
        job = read_job(row)
        name = job.submission.id
        if job.run is None and not at_once:
            raise Skip("with no run time")
        if seen.get(name) == job:
            raise Skip("that repeat an earlier row")
        # Slurm reuses an id for a requeued job, and when its counter wraps.
        while job.submission.id in seen:
            repeats[name] = repeats.get(name, 1) + 1
            job.submission.id = f"{name[: MAX_NAME_LENGTH - 12]}#{repeats[name]}"
        seen[job.submission.id] = job
        return job

    table = Table(path, header, lines)
    source = describe(list(table.read(read_new_job)))
    source.skipped = table.skipped
    if repeats:
        name = next(iter(repeats))
        source.notes.append(f"Some jobs share an id, so the later ones are named like {name}#2.")
    return source
