"""A summary, or a comparison of runs, for the terminal."""

import heapq
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import TypeVar

from berth.cli.terminal import print_table, say
from berth.model.quantity import MILLI
from berth.model.summaries import PoolSummary, QueueSummary, Summary, WorkloadFigures
from berth.model.text import counted, first_few
from berth.model.timetext import format_duration
from berth.summary.compare import Comparison, Line, Measures
from berth.summary.figures import main_resource

Figures = TypeVar("Figures", bound=WorkloadFigures)

_MOST_ROWS = 12
_GIB = 1 << 30
_IN_BYTES = re.compile("memory|storage|hugepages|disk")

_WAIT_COLUMNS = (">workloads", ">mean wait", ">p95 wait", ">slowdown", ">evictions")
_LEGEND = (
    "A wait runs from submission to the last admission, less time ineligible; 95% are within p95.",
    "Slowdown is (wait + run) / run, with a run of at least 10s: 1 means no delay.",
)


def print_summary(summary: Summary) -> None:
    pool = summary.pool
    if summary.missed_decisions:
        say(f"{summary.missed_decisions:,} decisions had expired or were unreadable: not counted.")
    for sentence in _overview(pool):
        say(sentence)
    if not pool.count:
        return
    # Work that never started is in no mean, so it must be seen beside the means.
    columns = (*_WAIT_COLUMNS, ">never admitted") if pool.never_admitted else _WAIT_COLUMNS
    width = len(columns)
    rows = [[each.class_, *_waits(each)[:width]] for each in _busiest(summary.classes)]
    say()
    print_table(("class", *columns), rows)
    _say_omitted(len(summary.classes), "classes")

    resource = main_resource(pool) or "use"
    header = ("queue", *columns, f">{_hours_of(resource)}", ">mean", ">quota", ">of quota")
    rows = [[q.queue, *_waits(q)[:width], *_usage(q, resource)] for q in _busiest(summary.queues)]
    say()
    print_table(header, rows)
    _say_omitted(len(summary.queues), "queues")
    say()
    for sentence in _LEGEND:
        say(sentence)
    if any(figures.borrowed_seconds for figures in pool.resources.values()):
        say("A queue passes 100% of its quota by borrowing what its cohort leaves idle.")


def print_comparison(comparison: Comparison) -> None:
    starved = any(measures and measures.never_admitted for measures in comparison.pool.runs)
    wasted = f">wasted {_hours_of(comparison.resource or 'resource')}"
    columns = (*_WAIT_COLUMNS, ">never admitted", ">of quota", wasted, "verdict")
    for heading, plural, lines in (
        ("", "", [comparison.pool]),
        ("class", "classes", comparison.classes),
        ("queue", "queues", comparison.queues),
    ):
        # A single class or queue would only repeat the first table.
        if heading and len(lines) < 2:
            continue
        header = (heading, "run", *columns)
        needless = {"", None if starved else ">never admitted", heading == "class" and ">of quota"}
        shown = [name not in needless for name in header]
        rows = _compared(comparison, lines[:_MOST_ROWS])
        if heading:
            say()
        print_table([*compress(header, shown)], ([*compress(row, shown)] for row in rows))
        _say_omitted(len(lines), f"{plural} that change less")
    say()
    for index, name in enumerate(comparison.runs[1:], 1):
        say(f"With {name}, against {comparison.runs[0]}:")
        for verdict in "gains", "loses":
            names = [
                f"{kind} {line.name}"
                for kind, lines in (("class", comparison.classes), ("queue", comparison.queues))
                for line in lines
                if (measures := line.runs[index]) and measures.verdict == verdict
            ]
            say(f"  who {verdict}: {first_few(names, 6) or 'nobody'}")
    say()
    for sentence in _LEGEND:
        say(sentence)
    say("To gain is to have more workloads admitted, or else a mean wait over 5% shorter.")


def _overview(pool: PoolSummary) -> Iterator[str]:
    states: list[tuple[str, int]] = [*pool.outcomes.items(), ("still running", pool.admitted)]
    states += [("still waiting", pool.pending - pool.ineligible)]
    states += [("queued as ineligible and not admitted yet", pool.ineligible)]
    span = format_duration(pool.time - pool.first_event_time)
    if pool.count:
        parts = (f"{count:,} {state.lower()}" for state, count in states if count)
        yield f"{counted(pool.count, 'workload')} over {span}: {', '.join(parts)}."
    else:
        yield "No workloads."
    waits = pool.time_to_admission_ms
    if waits.count:
        mean, p95, longest = map(_duration, (waits.mean, waits.p95, waits.max))
        yield f"They waited {mean} on average, 95% of them within {p95}, and at most {longest}."
    if pool.oldest_pending_ms is not None:
        age = _duration(pool.oldest_pending_ms)
        yield f"The oldest that still waits was submitted {age} before the end."
    for name, figures in pool.resources.items():
        if not figures.peak:
            continue
        text = f"{name}: {_amount(name, figures.mean)} in use on average"
        if figures.utilization is not None:
            text += f" ({_percent(figures.utilization)} of the quota)"
        text += f", {_amount(name, figures.peak)} at the peak."
        parts_of_use = (
            (figures.borrowed_seconds, "was borrowed"),
            (pool.wasted_seconds.get(name, 0), "was lost to attempts that were cut short"),
        )
        shares = [f"{_percent(n / figures.used_seconds)} {what}" for n, what in parts_of_use if n]
        yield text + (f" Of that use, {' and '.join(shares)}." if shares else "")
    if pool.total_evictions:
        yield _by_reason("eviction", pool.evictions_by_reason.items())
    if pool.rejections_by_reason:
        yield _by_reason("rejected submission", pool.rejections_by_reason.items())


def _by_reason(noun: str, counts: Iterable[tuple[str, int]]) -> str:
    ranked = sorted(counts, key=lambda pair: -pair[1])
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in ranked)
    return f"{counted(sum(count for _, count in ranked), noun)}: {reasons}."


def _waits(figures: WorkloadFigures) -> list[str | None]:
    return [
        f"{figures.count:,}",
        _duration(figures.time_to_admission_ms.mean),
        _duration(figures.time_to_admission_ms.p95),
        _slowdown(figures.mean_bounded_slowdown),
        f"{figures.total_evictions:,}",
        f"{figures.never_admitted:,}",
    ]


def _usage(queue: QueueSummary, resource: str) -> list[str | None]:
    figures = queue.resources.get(resource)
    if figures is None:
        return [None] * 4
    quota = "none" if figures.nominal is None else _amount(resource, figures.nominal)
    used = _hours(resource, figures.used_seconds)
    return [used, _amount(resource, figures.mean), quota, _percent(figures.utilization)]


def _compared(comparison: Comparison, lines: Sequence[Line]) -> Iterator[list[str | None]]:
    for line in lines:
        for run, measures in zip(comparison.runs, line.runs, strict=True):
            if measures:
                yield [line.name, run, *_measures(measures, comparison.resource or "")]


def _measures(measures: Measures, resource: str) -> list[str | None]:
    return [
        f"{measures.count:,}",
        _duration(measures.mean_wait_ms),
        _duration(measures.p95_wait_ms),
        _slowdown(measures.mean_bounded_slowdown),
        f"{measures.evictions:,}",
        f"{measures.never_admitted:,}",
        _percent(measures.utilization),
        _hours(resource, measures.wasted_seconds),
        measures.verdict,
    ]


def _busiest(figures: Mapping[str, Figures]) -> list[Figures]:
    """Those with the most workloads, in the order of their names."""
    names = heapq.nlargest(_MOST_ROWS, figures, key=lambda name: figures[name].count)
    return [figures[name] for name in sorted(names)]


def _say_omitted(rows: int, what: str) -> None:
    if rows > _MOST_ROWS:
        say(f"... and {rows - _MOST_ROWS:,} more {what}")


def _duration(millis: int | None) -> str | None:
    return None if millis is None else format_duration(millis)


def _slowdown(value: float | None) -> str | None:
    return None if value is None else f"{value:,.1f}"


def _percent(ratio: float | None) -> str | None:
    if ratio is None:
        return None
    return f"{ratio:.1%}" if 0 < ratio < 0.1 else f"{ratio:.0%}"


def _amount(resource: str, milli: float) -> str:
    value, unit = milli / MILLI, ""
    if _IN_BYTES.search(resource) and value >= 1 << 20:
        value, unit = (value / _GIB, "Gi") if value >= _GIB else (value / (1 << 20), "Mi")
    return (f"{value:,.0f}" if value >= 100 else f"{round(value, 4):.3g}") + unit


def _hours_of(resource: str) -> str:
    return f"{resource.rpartition('/')[2]}{'-GiB' if _IN_BYTES.search(resource) else ''}-hours"


def _hours(resource: str, milli_seconds: int) -> str:
    return _amount("", milli_seconds / 3600 / (_GIB if _IN_BYTES.search(resource) else 1))
