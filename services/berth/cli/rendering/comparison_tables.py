"""A comparison of runs, for the terminal."""

from collections.abc import Iterator, Sequence
from itertools import compress

from berth.cli.rendering.figures import (
    LEGEND,
    MOST_ROWS,
    WAIT_COLUMNS,
    duration,
    hours,
    hours_of,
    percent,
    say_omitted,
    slowdown,
)
from berth.cli.rendering.terminal import print_table, say
from berth.cli.rendering.wording import NO_USER
from berth.model.text import first_few
from berth.summary.compare import Comparison, Line, Measures
from berth.summary.verdict import RULE

_MOST_NAMED = 6
_COMPARED_LOSS_COLUMNS = (
    *(">never admitted", ">rejected", ">killed"),
    *(">evicted", ">failed", ">cancelled"),
)


def print_comparison(comparison: Comparison) -> None:
    resource = comparison.resource or "resource"
    totals = [_compared_losses(measures) for measures in comparison.pool.runs if measures]
    losses = [any(counts) for counts in zip(*totals, strict=True)]
    used = f">{hours_of(resource)}"
    columns = (*WAIT_COLUMNS, *compress(_COMPARED_LOSS_COLUMNS, losses), ">of quota", used)
    columns += (f">wasted {hours_of(resource)}", "verdict")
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
            for line in lines[:MOST_ROWS]
            for run, measures in zip(comparison.runs, line.runs, strict=True)
            if measures
        )
        if heading:
            say()
        print_table([*compress(header, shown)], ([*compress(row, shown)] for row in rows))
        say_omitted(len(lines), f"{plural} that change less")
    say()
    for index, name in enumerate(comparison.runs[1:], 1):
        say(f"With {name}, against {comparison.runs[0]}:")
        for sentence in _verdicts(comparison, index):
            say(f"  {sentence}")
    say()
    for sentence in (*LEGEND, RULE):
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
    for name, measures in changed[:MOST_ROWS]:
        yield f"{name}: {'; '.join(measures.reasons)}"
    for name, measures in [each for each in queues if each[1].moved_to][:MOST_ROWS]:
        yield f"{name}: its workloads went to {first_few(measures.moved_to)}"


def _compared_losses(each: Measures) -> tuple[int, ...]:
    return (
        *(each.never_admitted, each.rejected, each.killed),
        *(each.evicted, each.failed, each.cancelled),
    )


def _measures(measures: Measures, losses: Sequence[bool], resource: str) -> list[str | None]:
    return [
        f"{measures.submitted:,}",
        duration(measures.mean_wait_ms),
        duration(measures.p95_wait_ms),
        slowdown(measures.mean_bounded_slowdown),
        f"{measures.evictions:,}",
        *(f"{count:,}" for count in compress(_compared_losses(measures), losses)),
        percent(measures.utilization),
        hours(resource, measures.used_seconds or 0),
        hours(resource, measures.wasted_seconds),
        measures.verdict,
    ]
