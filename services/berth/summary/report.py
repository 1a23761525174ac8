"""A report over a stream of decisions, or a window of it: the fold, and the files made from it."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import msgspec

from berth.model.config import Config
from berth.model.decisions import AnyDecision, Finished
from berth.model.summaries import Summary
from berth.summary import tables
from berth.summary.figures import amount_seconds
from berth.summary.fold import Fold
from berth.summary.ledger import OpenWorkload
from berth.summary.page import write_report_page
from berth.summary.results import Results
from berth.summary.run import Run, chart
from berth.summary.timeline import Timeline
from berth.wire.codec import encode

# Producers choose a workload's user, so there is a limit to the pairs of a queue and a user.
MAX_USERS = 100_000
OTHER_USER = "other"

_CLOCK = attrgetter("time", "clock_offset")


class Report:
    """Call `add` with the decisions in order, then `finish`.

    The window runs from `since` up to, but without, `until`. Decisions before it must be added
    too, since they say what was running when it began. With no `out`, no file is written.
    `assumed` is the config to start with, for a stream whose beginning has expired.
    A run that `is_compared` with others keeps each workload's result, and has no window.

    The window's ends are on the clock that has `clock_offset`. Give the latest decision's, so that
    a spell in which the clock was wrong neither opens nor closes the window.
    """

    def __init__(
        self,
        out: Path | None,
        *,
        title: str,
        notes: Sequence[str] = (),
        since: int | None = None,
        until: int | None = None,
        assumed: Config | None = None,
        clock_offset: int = 0,
        is_compared: bool = False,
    ) -> None:
        self._out, self._title, self._notes = out, title, list(notes)
        self._clock_offset = clock_offset
        self._since = since - clock_offset if since else 0
        self._until = None if until is None else until - clock_offset
        # Whether a decision has come that lies past the window.
        self.is_past_end = False
        self._fold = Fold(observer=self)
        self._fold.assumed = assumed
        self.results = Results(self._fold) if is_compared else None
        self._timeline: Timeline | None = None
        self._usage: dict[tuple[str, str], dict[str, int]] = {}
        self._workloads: tables.WorkloadTable | None = None
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)
            self._workloads = tables.WorkloadTable(out / "workloads.csv")

    def add(self, decisions: Iterable[AnyDecision]) -> None:
        fold, since, until = self._fold, self._since, self._until
        unseen = (decision for decision in decisions if decision.seq > fold.seq)
        for (clock, offset), of_one_time in groupby(unseen, _CLOCK):
            if self.is_past_end or (until is not None and clock - offset >= until):
                self.is_past_end = True
                return
            steady = fold.steady_time(clock, offset)
            if self._timeline is None and clock - offset >= since:
                # A window cannot begin before the stream does.
                self._start(since + fold.set_back if fold.seq else steady)
            if self._timeline and steady >= self._timeline.next_boundary:
                self._timeline.advance(steady)
            if self.results is None:
                fold.add(of_one_time)
            else:
                for decision in of_one_time:
                    fold.add([decision])
                    self.results.add(decision)

    def finish(self, now: int | None = None) -> Run:
        """Without `until` a window ends at its last decision or, if it has none, at `now`."""
        fold, until = self._fold, self._until
        if until is None and self._timeline is None and now is not None:
            until = now - self._clock_offset
        timeline = self._timeline or self._start(self._since + fold.set_back)
        if until is not None and fold.seq:
            fold.time = max(fold.time, until + fold.set_back)
            fold.skew = self._clock_offset - fold.set_back
        for id_, workload in fold.workloads.items():
            if workload.charges:
                self.released(workload, fold.held_ms(workload))
            if self._workloads:
                self._workloads.add(id_, workload, fold, None)
        summary = fold.summary()
        for (queue, user), usage in sorted(self._usage.items()):
            summary.used_seconds_by_user.setdefault(queue, {})[user] = {
                resource: amount_seconds(used) for resource, used in sorted(usage.items())
            }
        run = chart(fold, timeline, summary)
        run.results = self.results
        if self._out is not None and self._workloads:
            self._workloads.write()
            self._write(self._out, summary)
            write_report_page(self._out / "report.html", run, self._title, self._notes)
        return run

    def backlog_corrected(self, queue: str, start: int, end: int, change: int) -> None:
        if self._timeline:
            self._timeline.correct_backlog(queue, start, end, change)

    def released(self, workload: OpenWorkload, held_ms: int) -> None:
        if self._timeline is None:
            return
        key = (workload.queue, workload.user or "")
        if key not in self._usage and len(self._usage) >= MAX_USERS:
            key = (workload.queue, OTHER_USER)
        usage = self._usage.setdefault(key, {})
        for resource, _, amount in workload.charges or ():
            usage[resource] = usage.get(resource, 0) + amount * held_ms

    def finished(self, workload: OpenWorkload, decision: Finished) -> None:
        if self._timeline and self._workloads:
            self._workloads.add(decision.id, workload, self._fold, decision)

    def _start(self, time: int) -> Timeline:
        self._fold.start_window(time)
        self._timeline = Timeline(self._fold, time)
        return self._timeline

    def _write(self, out: Path, summary: Summary) -> None:
        ledger = self._fold.ledger()
        tables.write_kueue_summary(out / "summary.yaml", ledger, summary)
        tables.write_queues(out / "queues.csv", ledger, summary)
        (out / "summary.json").write_bytes(msgspec.json.format(encode(summary)) + b"\n")
