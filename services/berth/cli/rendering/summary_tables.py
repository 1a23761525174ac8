"""A summary, or a comparison of runs, for the terminal."""

import heapq
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import TypeVar

from berth.cli.rendering.terminal import print_table, say
from berth.cli.rendering.wording import NO_USER
from berth.model.decisions import Outcome
from berth.model.quantity import MILLI
from berth.model.summaries import PoolSummary, QueueSummary, Summary, WorkloadFigures
from berth.model.text import counted, first_few
from berth.model.timetext import format_duration
from berth.summary.compare import Comparison, Line, Measures
from berth.summary.figures import main_resource
from berth.summary.verdict import RULE

Figures = TypeVar("Figures", bound=WorkloadFigures)

_MOST_ROWS = 12
_MOST_NAMED = 6
_GIB = 1 << 30
_IN_BYTES = re.compile("memory|storage|hugepages|disk")

_WAIT_COLUMNS = (">workloads", ">mean wait", ">p95 wait", ">slowdown", ">evictions")
# Work that was lost flatters the waits, so it is shown beside them: each column that is not all 0.
_LOSS_COLUMNS = (">never admitted", ">rejected", ">failed")
_COMPARED_LOSS_COLUMNS = (
    *(">never admitted", ">rejected", ">killed"),
    *(">evicted", ">failed", ">cancelled"),
)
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
    losses = _losses(pool)
    columns = (*_WAIT_COLUMNS, *compress(_LOSS_COLUMNS, losses))

    def cells(figures: WorkloadFigures) -> list[str | None]:
        return [*_waits(figures), *(f"{count:,}" for count in compress(_losses(figures), losses))]

    say()
    print_table(("class", *columns), ([c.class_, *cells(c)] for c in _busiest(summary.classes)))
    _say_omitted(len(summary.classes), "classes")

    resource, queues = main_resource(pool) or "use", _busiest(summary.queues)
    usages = [queue.resources[resource] for queue in queues if resource in queue.resources]
    quota = ">mean quota" if any(each.mean_nominal is not None for each in usages) else ">quota"
    header = ("queue", *columns, f">{_hours_of(resource)}", ">mean", quota, ">of quota")
    say()
    print_table(header, ([q.queue, *cells(q), *_usage(q, resource)] for q in queues))
    _say_omitted(len(summary.queues), "queues")
    say()
    for sentence in _LEGEND:
        say(sentence)
    if any(figures.borrowed_seconds for figures in pool.resources.values()):
        say("A queue passes 100% of its quota by borrowing what its cohort leaves idle.")
    if any(queue.first_event_time > pool.first_event_time for queue in queues):
        say("The means of a queue that was made later are over its own time.")


def print_comparison(comparison: Comparison) -> None:
    resource = comparison.resource or "resource"
    totals = [_compared_losses(measures) for measures in comparison.pool.runs if measures]
    losses = [any(counts) for counts in zip(*totals, strict=True)]
    used = f">{_hours_of(resource)}"
    columns = (*_WAIT_COLUMNS, *compress(_COMPARED_LOSS_COLUMNS, losses), ">of quota", used)
    columns += (f">wasted {_hours_of(resource)}", "verdict")
    for heading, plural, lines, hidden in (
        ("", "", [comparison.pool], ("", used)),
        ("class", "classes", comparison.classes, (">of quota", used)),
        ("queue", "queues", comparison.queues, (used,)),
        ("user", "users", comparison.users, (">of quota",)),
    ):
        # A single one would only repeat the first table.
        if heading and len(lines) < 2:
            continue
        header = (heading, "run", *columns)
        shown = [name not in hidden for name in header]
        rows = (
            [line.name or NO_USER, run, *_measures(measures, losses, resource)]
            for line in lines[:_MOST_ROWS]
            for run, measures in zip(comparison.runs, line.runs, strict=True)
            if measures
        )
        if heading:
            say()
        print_table([*compress(header, shown)], ([*compress(row, shown)] for row in rows))
        _say_omitted(len(lines), f"{plural} that change less")
    say()
    for index, name in enumerate(comparison.runs[1:], 1):
        say(f"With {name}, against {comparison.runs[0]}:")
        for sentence in _verdicts(comparison, index):
            say(f"  {sentence}")
    say()
    for sentence in (*_LEGEND, RULE):
        say(sentence)


def _verdicts(comparison: Comparison, run: int) -> Iterator[str]:
    def judged(kind: str, lines: Sequence[Line]) -> list[tuple[str, Measures]]:
        return [(f"{kind} {line.name}", each) for line in lines if (each := line.runs[run])]

    classes, queues = judged("class", comparison.classes), judged("queue", comparison.queues)
    for verdict, question in ("gains", "gains"), ("loses", "loses"), ("mixed", "does both"):
        # Each kind is cut by itself, so that many classes cannot hide every queue.
        groups = ([name for name, m in kind if m.verdict == verdict] for kind in (classes, queues))
        names = ", ".join(first_few(group, _MOST_NAMED) for group in groups if group)
        if names or verdict != "mixed":
            yield f"who {question}: {names or 'nobody'}"
    users = [(line.name or NO_USER, line.runs[run]) for line in comparison.users]
    for verdict, question in ("gains", "gain"), ("loses", "lose"), ("mixed", "do both"):
        group = [name for name, each in users if each and each.verdict == verdict]
        if group and len(users) > 1:
            yield f"users who {question}: {first_few(group, _MOST_NAMED)}"
    # The tables say all there is to say about a change of waits alone.
    changed = [(name, each) for name, each in queues if each.worse_off or each.better_off]
    for name, measures in changed[:_MOST_ROWS]:
        yield f"{name}: {'; '.join(measures.reasons)}"
    for name, measures in [each for each in queues if each[1].moved_to][:_MOST_ROWS]:
        yield f"{name}: its workloads went to {first_few(measures.moved_to)}"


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
        if pool.never_admitted:
            yield f"That leaves out the {pool.never_admitted:,} that never started."
    if pool.oldest_pending_ms is not None:
        age = _duration(pool.oldest_pending_ms)
        yield f"The oldest that still waits was submitted {age} before the end."
    for name, figures in pool.resources.items():
        if figures.ignored:
            yield f"{name} is in ignoredResources, so its use is not counted."
        if not figures.peak:
            continue
        text = f"{name}: {_amount(name, figures.mean)} in use on average"
        if figures.utilization is not None:
            quota = "the quota"
            if figures.mean_nominal is not None:
                quota = f"a mean quota of {_amount(name, figures.mean_nominal)}"
            text += f" ({_percent(figures.utilization)} of {quota})"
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
    ]


def _losses(figures: WorkloadFigures) -> tuple[int, ...]:
    failed = sum(figures.outcomes.get(each, 0) for each in (Outcome.FAILED, Outcome.EVICTED))
    return figures.never_admitted, figures.rejected, failed


def _usage(queue: QueueSummary, resource: str) -> list[str | None]:
    figures = queue.resources.get(resource)
    if figures is None or (figures.ignored and not figures.peak):
        return [None] * 4
    quota = "none" if figures.mean_quota is None else _amount(resource, figures.mean_quota)
    used = _hours(resource, figures.used_seconds)
    return [used, _amount(resource, figures.mean), quota, _percent(figures.utilization)]


def _compared_losses(each: Measures) -> tuple[int, ...]:
    return (
        *(each.never_admitted, each.rejected, each.killed),
        *(each.evicted, each.failed, each.cancelled),
    )


def _measures(measures: Measures, losses: Sequence[bool], resource: str) -> list[str | None]:
    return [
        f"{measures.submitted:,}",
        _duration(measures.mean_wait_ms),
        _duration(measures.p95_wait_ms),
        _slowdown(measures.mean_bounded_slowdown),
        f"{measures.evictions:,}",
        *(f"{count:,}" for count in compress(_compared_losses(measures), losses)),
        _percent(measures.utilization),
        _hours(resource, measures.used_seconds or 0),
        _hours(resource, measures.wasted_seconds),
        measures.verdict,
    ]


def _busiest(figures: Mapping[str, Figures]) -> list[Figures]:
    """Those with the most workloads, in the order of their names."""
    names = heapq.nlargest(_MOST_ROWS, figures, key=lambda name: figures[name].submitted)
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
    # Only all is 100%, and only nothing is 0%.
    if 0 < ratio < 0.1 or 0.99 < ratio < 1:
        return f"{min(max(ratio, 0.001), 0.999):.1%}"
    return f"{ratio:.0%}"


def _amount(resource: str, milli: float) -> str:
    value, unit = milli / MILLI, ""
    if _IN_BYTES.search(resource) and value >= 1 << 20:
        value, unit = (value / _GIB, "Gi") if value >= _GIB else (value / (1 << 20), "Mi")
    return (f"{value:,.0f}" if value >= 100 else f"{round(value, 4):.3g}") + unit


def _hours_of(resource: str) -> str:
    return f"{resource.rpartition('/')[2]}{'-GiB' if _IN_BYTES.search(resource) else ''}-hours"


def _hours(resource: str, milli_seconds: int) -> str:
    return _amount("", milli_seconds / 3600 / (_GIB if _IN_BYTES.search(resource) else 1))
