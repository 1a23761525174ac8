"""The report's `summary.yaml` and CSV files. Each starts from the layout of Kueue's own."""

import csv
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any

from msgspec import msgpack

from berth.model.decisions import Finished, Outcome
from berth.model.errors import BerthError
from berth.model.quantity import MILLI, to_number
from berth.model.summaries import QueueSummary, Summary
from berth.model.text import plain
from berth.summary.fold_state import FoldState
from berth.summary.ledger import Ledger, Meter, OpenWorkload
from berth.summary.times import rfc3339

Row = tuple[Any, ...]

_QUEUE_COLUMNS = (
    *("name", "cohort", "class name", "CPU quota (mCPU)", "CPU used (mCPU * ms)"),
    *("CPU max usage (mCPU)", "monitor time (ms)"),
    *("ms to active", "admissions", "evictions", "max pending"),
)
_RESOURCE_COLUMNS = ("quota", "mean usage", "max usage", "utilization")
_OUTCOMES = (Outcome.SUCCEEDED, Outcome.FAILED, Outcome.CANCELLED, Outcome.EVICTED)
_OUTCOME_COLUMNS = (
    *("workloads", "rejected", "never admitted"),
    *("succeeded", "failed", "cancelled", "evicted"),
)
_WORKLOAD_COLUMNS = (
    *("id", "class name", "namespace", "name", "ms to admitted", "ms to finish", "num evictions"),
    *("queue", "priority", "submitted time", "ms to first admitted", "ms waiting", "ms wasted"),
    *("attempts", "outcome", "last eviction reason", "user", "ms ineligible"),
)


def write_kueue_summary(path: Path, ledger: Ledger, summary: Summary) -> None:
    """Kueue's checker fails on any key that it does not know."""
    import yaml

    queue_classes: dict[str, list[QueueSummary]] = {}
    for queue in summary.queues.values():
        queue_classes.setdefault(queue.class_, []).append(queue)
    document = {
        "clusterQueueClasses": {
            name: _kueue_queue_class(ledger, queues) for name, queues in queue_classes.items()
        },
        "workloadClasses": {
            name: {
                "count": figures.count,
                "totalEvictions": figures.total_evictions,
                "averageTimeToAdmissionMs": figures.time_to_admission_ms.mean,
                "averageTimeToFinishMs": figures.time_to_finish_ms.mean,
            }
            for name, figures in summary.classes.items()
            if figures.count
        },
        "droppedWorkloadEvents": summary.missed_decisions,
    }
    path.write_text(yaml.safe_dump(document), encoding="utf-8")


def _kueue_queue_class(ledger: Ledger, queues: list[QueueSummary]) -> dict[str, object]:
    meters = [_cpu(ledger, queue) for queue in queues]
    used = sum(meter.sums(ledger.time)[0] for meter in meters)
    first, last = min(queue.first_event_time for queue in queues), queues[0].time
    return {
        "cpuUsed": used,
        "cpuAverageUsage": used // (last - first) if last > first else 0,
        "nominalQuota": sum(meter.nominal for meter in meters),
        "firstEventTime": rfc3339(first),
        "lastEventTime": rfc3339(last),
    }


def _cpu(ledger: Ledger, queue: QueueSummary) -> Meter:
    return ledger.queues[queue.queue].meters.get("cpu") or Meter()


def write_queues(path: Path, ledger: Ledger, summary: Summary) -> None:
    resources = list(summary.pool.resources)
    header = [csv_cell(f"{name} {column}") for name in resources for column in _RESOURCE_COLUMNS]
    header += [csv_cell(f"{name} hours") for name in resources]
    header += [csv_cell(f"{name} mean quota") for name in resources]
    rows = (_queue_row(ledger, queue, resources) for queue in summary.queues.values())
    _write_csv(path, [*_QUEUE_COLUMNS, *header, *_OUTCOME_COLUMNS], rows)


def _queue_row(ledger: Ledger, queue: QueueSummary, resources: list[str]) -> Row:
    cpu, first, active = _cpu(ledger, queue), queue.first_event_time, queue.first_active_time
    row: Row = (csv_cell(queue.queue), csv_cell(queue.cohort), csv_cell(queue.class_))
    row += (cpu.nominal if cpu.quotas else None, cpu.sums(ledger.time)[0], cpu.peak)
    row += (queue.time - first, None if active is None else active - first)
    row += (queue.admissions, queue.total_evictions, queue.max_pending)
    for name in resources:
        if figures := queue.resources.get(name):
            amounts = (figures.nominal, figures.mean, figures.peak)
            row += tuple(None if amount is None else to_number(amount) for amount in amounts)
            row += (None if figures.utilization is None else f"{figures.utilization:.6f}",)
        else:
            row += (None, 0, 0, None)
    for name in resources:
        used = queue.resources[name].used_seconds if name in queue.resources else 0
        row += (f"{Decimal(used) / (3600 * MILLI):.6f}",)
    for name in resources:
        quota = queue.resources[name].mean_quota if name in queue.resources else None
        row += (None if quota is None else to_number(quota),)
    row += (queue.count, queue.rejected, queue.never_admitted)
    return row + tuple(queue.outcomes.get(outcome, 0) for outcome in _OUTCOMES)


class WorkloadTable:
    """Sorts any number of rows by id in bounded memory, through a temporary database."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE workloads (id TEXT, cells BLOB)")

    def add(self, id_: str, workload: OpenWorkload, state: FoldState, end: Finished | None) -> None:
        """Add a workload that `end` has just finished, or that is still open."""
        time, seen = state.time, workload.priority is not None
        pending = time - workload.since if end is None and workload.charges is None else 0
        waiting, ineligible = (0, pending) if workload.ineligible else (pending, 0)
        cells = (
            csv_cell(id_),
            csv_cell(workload.class_),
            csv_cell(workload.namespace),
            csv_cell(workload.name),
            workload.last_wait,
            time - workload.submitted if seen and end else None,
            workload.evictions,
            csv_cell(workload.queue),
            workload.priority,
            rfc3339(workload.submitted + state.skew) if seen else None,
            workload.first_wait,
            workload.waited + waiting if seen else None,
            workload.wasted,
            workload.attempts,
            csv_cell(end.outcome.value) if end else None,
            csv_cell(workload.last_eviction.value) if workload.last_eviction else None,
            csv_cell(workload.user),
            workload.ineligible_ms + ineligible if seen else None,
        )
        self._execute("INSERT INTO workloads VALUES (?, ?)", id_, msgpack.encode(cells))

    def write(self) -> None:
        with closing(self._database):
            rows = self._execute("SELECT cells FROM workloads ORDER BY id, rowid")
            _write_csv(self._path, _WORKLOAD_COLUMNS, (msgpack.decode(row) for (row,) in rows))

    def _execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise BerthError(
                f"{self._path} cannot be sorted: {error}. Set TMPDIR to a folder with more room."
            ) from None


def csv_cell(text: str | None) -> str | None:
    """A cell that neither a spreadsheet nor a terminal will act on."""
    if not text:
        return text
    if not text.isprintable():
        text = plain(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _write_csv(path: Path, header: Sequence[str | None], rows: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)
