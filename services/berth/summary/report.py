"""A report over a stream of decisions, or a window of it: the fold, and the files made from it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from berth.model.config import Config
from berth.model.decisions import Decision, Finished
from berth.model.summaries import Summary
from berth.summary import tables
from berth.summary.figures import amount_seconds
from berth.summary.fold import Fold
from berth.summary.ledger import OpenWorkload
from berth.summary.page import write_report_page
from berth.summary.run import Run, chart
from berth.summary.timeline import Timeline
from berth.wire.codec import encode

# Producers choose a workload's user, so there is a limit to the pairs of a queue and a user.
MAX_USERS = 100_000
OTHER_USER = "other"


class Report:
    """Call `add` with the decisions in order, then `finish`.

    The window runs from `since` up to, but without, `until`. Decisions before it must be added
    too, since they say what was running when it began. With no `out`, no file is written.
    `assumed` is the config to start with, for a stream whose beginning has expired.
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
    ) -> None:
        self._out, self._title, self._notes = out, title, list(notes)
        self._since, self._until = since or 0, until
        self._fold = Fold(observer=self)
        self._fold.assumed = assumed
        self._timeline: Timeline | None = None
        self._usage: dict[tuple[str, str], dict[str, int]] = {}
        self._workloads: tables.WorkloadTable | None = None
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)
            self._workloads = tables.WorkloadTable(out / "workloads.csv")

    def add(self, decisions: Iterable[Decision]) -> None:
        apply, since, until = self._fold.apply, self._since, self._until
        for decision in decisions:
            if until is not None and decision.time >= until:
                return
            if self._timeline is None and decision.time >= since:
                # A window cannot begin before the stream does.
                self._start(since if self._fold.seq else decision.time)
            if self._timeline and decision.time >= self._timeline.next_boundary:
                self._timeline.advance(decision.time)
            apply(decision)

    def finish(self, now: int | None = None) -> Run:
        """Without `until` a window ends at its last decision or, if it has none, at `now`."""
        fold = self._fold
        until = now if self._until is None and self._timeline is None else self._until
        timeline = self._timeline or self._start(self._since)
        if until is not None and fold.seq:
            fold.time = max(fold.time, until)
        for id_, workload in fold.workloads.items():
            if workload.charges:
                self.released(workload, fold.held_ms(workload))
            if self._workloads:
                self._workloads.add(id_, workload, fold.time, None)
        summary = fold.summary()
        for (queue, user), usage in sorted(self._usage.items()):
            summary.used_seconds_by_user.setdefault(queue, {})[user] = {
                resource: amount_seconds(used) for resource, used in sorted(usage.items())
            }
        run = chart(fold, timeline, summary)
        if self._out is not None and self._workloads:
            self._workloads.write()
            self._write(self._out, summary)
            write_report_page(self._out / "report.html", run, self._title, self._notes)
        return run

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
            self._workloads.add(decision.id, workload, self._fold.time, decision)

    def _start(self, time: int) -> Timeline:
        self._fold.start_window(time)
        self._timeline = Timeline(self._fold, time)
        return self._timeline

    def _write(self, out: Path, summary: Summary) -> None:
        ledger = self._fold.ledger()
        tables.write_kueue_summary(out / "summary.yaml", ledger, summary)
        tables.write_queues(out / "queues.csv", ledger, summary)
        (out / "summary.json").write_bytes(msgspec.json.format(encode(summary)) + b"\n")
