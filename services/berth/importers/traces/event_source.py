"""A file of events as a source: its submissions are the jobs, whose runs are then played."""

import re
from collections.abc import Iterable, Sequence

import orjson

from berth.importers.event_lines import BadLine, events_in
from berth.importers.text import FileError, FileName, Line
from berth.importers.traces.peak import config_for_peak
from berth.importers.traces.source import (
    FOR_EVER,
    RUNTIME_KEY,
    Change,
    Job,
    Source,
    declared_run,
)
from berth.importers.traces.table import Skipped
from berth.model.config import Config
from berth.model.events import ConfigApplied, ConfigRefused, NodeStats, Report, Submitted
from berth.model.indexes import Indexes, split_task_id

_TYPE_OF_EVENT = re.compile(r'"type"\s*:\s*"(workload|node|config)\.')


def holds_events(head: Sequence[Line]) -> bool:
    """Also as a list, over many lines or under a comment, so that the reader can say what to do."""
    texts = [text for line in head if (text := line.text.strip())]
    if texts and texts[0].startswith("{") and '"type"' in texts[0]:
        return True
    return any(
        text.startswith(("{", "[", '"type"')) and _TYPE_OF_EVENT.search(text) for text in texts
    )


class Ids:
    """Which submission an id belongs to: its own, or its array's."""

    def __init__(self, submissions: Iterable[Submitted] = ()) -> None:
        self._submissions: dict[str, Submitted] = {}
        self._indexes: dict[str, Indexes] = {}
        for submission in submissions:
            self.add(submission)

    def add(self, submission: Submitted) -> None:
        self._submissions[submission.id] = submission
        if submission.array:
            self._indexes[submission.id] = Indexes(submission.array.indexes)

    def find(self, id_: str) -> Submitted | None:
        if id_ in self._submissions:
            return self._submissions[id_]
        array, index = split_task_id(id_) or ("", 0)
        is_task = array in self._indexes and self._indexes[array].position(index) is not None
        return self._submissions[array] if is_task else None


def read_event_source(path: FileName, lines: Iterable[Line], *, needs_runs: bool) -> Source:
    """A bad line is an error, since others may depend on what it would have submitted."""
    jobs: list[Job] = []
    changes: list[Change] = []
    nodes: dict[str, NodeStats] = {}
    config: Config | None = None
    ids, skipped, time = Ids(), Skipped(), 0
    for line in events_in(path, lines):
        if isinstance(line, BadLine):
            raise FileError(*line)
        event = line.event
        time = event.time = time if event.time is None else event.time
        event.request_id = None
        if isinstance(event, Submitted):
            run = declared_run(event)
            if ids.find(event.id):
                skipped.add("with an id that is in use", line.number)
            elif run is None and needs_runs:
                raise FileError(path, line.number, _no_run(event))
            else:
                ids.add(event)
                jobs.append(Job(event, run))
        elif isinstance(event, Change):
            changes.append(event)
        elif isinstance(event, NodeStats):
            nodes.setdefault(event.node, event.as_static())
        elif isinstance(event, ConfigApplied) and config is None:
            config = event.config
        elif isinstance(event, ConfigRefused):
            skipped.add(f"with an invalid config ({event.message.rstrip('.')})", line.number)
        elif not isinstance(event, Report) and (kind := event.__struct_config__.tag) != "tick":
            skipped.add(f"of the type {kind}, which is not played", line.number)

    changes.sort(key=lambda change: change.time or 0)
    config, note = (config, None) if config else config_for_peak(jobs)
    start = min([job.time for job in jobs] + [each.time or 0 for each in changes], default=0)
    return Source(
        "a file of events",
        jobs,
        config,
        list(nodes.values()),
        skipped,
        config_note=note,
        start=start,
        changes=changes,
    )


def _no_run(submission: Submitted) -> str:
    example = f'as in "payload": {{"{RUNTIME_KEY}": 60000}}'
    payload = orjson.loads(bytes(submission.payload))
    if isinstance(payload, dict) and RUNTIME_KEY in payload:
        found = orjson.dumps(payload[RUNTIME_KEY]).decode()[:40]
        return f"`{RUNTIME_KEY}` is {found}: give a number from 0 to {FOR_EVER:,}, {example}"
    remedy = "To play the file's own reports instead, use `berth decide`"
    return f"say how long it runs, {example}. {remedy}"
