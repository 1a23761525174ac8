"""Runs of the same work side by side, and who gains or loses against the first."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from berth.model.quantity import Amount
from berth.model.summaries import Figure, UsageFigures, WorkloadFigures
from berth.summary.figures import main_resource
from berth.summary.page import series_for_page, write_page
from berth.summary.run import Run
from berth.wire.codec import encode

Verdict = Literal["gains", "loses", "same"]

# A smaller change of the mean wait counts as none.
_TOLERANCE = 0.05
_MOST_LINES_IN_PAGE = 2000


class Measures(Figure, kw_only=True):
    count: int
    never_admitted: int
    unfinished: int
    mean_wait_ms: int | None
    p95_wait_ms: int | None
    mean_bounded_slowdown: float | None
    evictions: int
    # These two are of the comparison's `resource`. A class has no utilization.
    utilization: float | None
    wasted_seconds: Amount
    # Against the first run. Null there, and where either run has no such workloads.
    verdict: Verdict | None = None


class Line(Figure, kw_only=True):
    name: str
    # In the order of the runs. Null where a run has no such queue or class.
    runs: list[Measures | None]


class Comparison(Figure, kw_only=True):
    runs: list[str]
    resource: str | None
    pool: Line
    # Those whose total wait changes most come first.
    queues: list[Line]
    classes: list[Line]


def compare(runs: Mapping[str, Run]) -> Comparison:
    summaries = [run.summary for run in runs.values()]
    resource = next(filter(None, (main_resource(each.pool) for each in summaries)), None)
    return Comparison(
        runs=list(runs),
        resource=resource,
        pool=_line("", [each.pool for each in summaries], resource),
        queues=_lines([each.queues for each in summaries], resource),
        classes=_lines([each.classes for each in summaries], resource),
    )


def write_comparison(
    out: Path, runs: Mapping[str, Run], *, title: str, notes: Sequence[str] = ()
) -> None:
    """Write `comparison.json`, and `report.html` with plots."""
    comparison = compare(runs)
    out.mkdir(parents=True, exist_ok=True)
    (out / "comparison.json").write_bytes(msgspec.json.format(encode(comparison)) + b"\n")
    data = {
        "title": title,
        "notes": notes,
        "resource": comparison.resource,
        "pool": comparison.pool,
        "classes": comparison.classes,
        "queues": comparison.queues[:_MOST_LINES_IN_PAGE],
        "omittedQueues": len(comparison.queues[_MOST_LINES_IN_PAGE:]),
        "runs": [
            {
                "name": name,
                "boundaries": run.boundaries,
                "series": series_for_page(run.pool),
                "waits": run.waits,
            }
            for name, run in runs.items()
        ],
    }
    write_page(out / "report.html", "comparison.js", title, data)


def _lines(groups: Sequence[Mapping[str, WorkloadFigures]], resource: str | None) -> list[Line]:
    names = sorted({name for group in groups for name in group})
    lines = [_line(name, [group.get(name) for group in groups], resource) for name in names]
    return sorted(lines, key=_spread, reverse=True)


def _spread(line: Line) -> tuple[int, int]:
    present = [measures for measures in line.runs if measures]
    starved = [measures.never_admitted for measures in present]
    waits = [(measures.mean_wait_ms or 0) * measures.count for measures in present]
    return max(starved) - min(starved), max(waits) - min(waits)


def _line(name: str, figures: Sequence[WorkloadFigures | None], resource: str | None) -> Line:
    runs = [_measure(each, resource or "") if each else None for each in figures]
    for measures in runs[1:]:
        if runs[0] and runs[0].count and measures and measures.count:
            measures.verdict = _verdict(runs[0], measures)
    return Line(name=name, runs=runs)


def _measure(figures: WorkloadFigures, resource: str) -> Measures:
    usage = figures.resources.get(resource) if isinstance(figures, UsageFigures) else None
    return Measures(
        count=figures.count,
        never_admitted=figures.never_admitted,
        unfinished=figures.unfinished,
        mean_wait_ms=figures.time_to_admission_ms.mean,
        p95_wait_ms=figures.time_to_admission_ms.p95,
        mean_bounded_slowdown=figures.mean_bounded_slowdown,
        evictions=figures.total_evictions,
        utilization=usage.utilization if usage else None,
        wasted_seconds=figures.wasted_seconds.get(resource, Amount(0)),
    )


def _verdict(before: Measures, after: Measures) -> Verdict:
    # Work that never starts is in no mean, so starving it would otherwise look like a gain.
    if after.never_admitted != before.never_admitted:
        return "gains" if after.never_admitted < before.never_admitted else "loses"
    old, new = before.mean_wait_ms or 0, after.mean_wait_ms or 0
    if abs(new - old) <= _TOLERANCE * old:
        return "same"
    return "gains" if new < old else "loses"
