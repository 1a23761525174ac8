"""A summary for the terminal."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from typing import TypeVar

from berth.cli.rendering.figures import (
    LEGEND,
    MOST_ROWS,
    WAIT_COLUMNS,
    amount,
    duration,
    hours,
    hours_of,
    percent,
    say_omitted,
    slowdown,
)
from berth.cli.rendering.terminal import print_table, say
from berth.model.decisions import Outcome
from berth.model.summaries import PoolSummary, QueueSummary, Summary, WorkloadFigures
from berth.model.text import counted
from berth.model.timetext import format_duration
from berth.summary.figures import main_resource

Figures = TypeVar("Figures", bound=WorkloadFigures)

# Work that was lost flatters the waits, so it is shown beside them: each column that is not all 0.
_LOSS_COLUMNS = (">never admitted", ">rejected", ">failed")


def print_summary(summary: Summary) -> None:
    pool = summary.pool
    if summary.missed_decisions:
        say(f"{summary.missed_decisions:,} decisions had expired or were unreadable: not counted.")
    for sentence in _overview(pool):
        say(sentence)
    if not pool.count:
        return
    losses = _losses(pool)
    columns = (*WAIT_COLUMNS, *compress(_LOSS_COLUMNS, losses))

    def cells(figures: WorkloadFigures) -> list[str | None]:
        return [*_waits(figures), *(f"{count:,}" for count in compress(_losses(figures), losses))]

    say()
    print_table(("class", *columns), ([c.class_, *cells(c)] for c in _busiest(summary.classes)))
    say_omitted(len(summary.classes), "classes")

    resource, queues = main_resource(pool) or "use", _busiest(summary.queues)
    usages = [queue.resources[resource] for queue in queues if resource in queue.resources]
    quota = ">mean quota" if any(each.mean_nominal is not None for each in usages) else ">quota"
    header = ("queue", *columns, f">{hours_of(resource)}", ">mean", quota, ">of quota")
    say()
    print_table(header, ([q.queue, *cells(q), *_usage(q, resource)] for q in queues))
    say_omitted(len(summary.queues), "queues")
    say()
    for sentence in LEGEND:
        say(sentence)
    if any(figures.borrowed_seconds for figures in pool.resources.values()):
        say("A queue passes 100% of its quota by borrowing what its cohort leaves idle.")
    if any(queue.first_event_time > pool.first_event_time for queue in queues):
        say("The means of a queue that was made later are over its own time.")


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
        mean, p95, longest = map(duration, (waits.mean, waits.p95, waits.max))
        yield f"They waited {mean} on average, 95% of them within {p95}, and at most {longest}."
        if pool.never_admitted:
            yield f"That leaves out the {pool.never_admitted:,} that never started."
    if pool.oldest_pending_ms is not None:
        age = duration(pool.oldest_pending_ms)
        yield f"The oldest that still waits was submitted {age} before the end."
    for name, figures in pool.resources.items():
        if figures.ignored:
            yield f"{name} is in ignoredResources, so its use is not counted."
        if not figures.peak:
            continue
        text = f"{name}: {amount(name, figures.mean)} in use on average"
        if figures.utilization is not None:
            quota = "the quota"
            if figures.mean_nominal is not None:
                quota = f"a mean quota of {amount(name, figures.mean_nominal)}"
            text += f" ({percent(figures.utilization)} of {quota})"
        text += f", {amount(name, figures.peak)} at the peak."
        parts_of_use = (
            (figures.borrowed_seconds, "was borrowed"),
            (pool.wasted_seconds.get(name, 0), "was lost to attempts that were cut short"),
        )
        shares = [f"{percent(n / figures.used_seconds)} {what}" for n, what in parts_of_use if n]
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
        duration(figures.time_to_admission_ms.mean),
        duration(figures.time_to_admission_ms.p95),
        slowdown(figures.mean_bounded_slowdown),
        f"{figures.total_evictions:,}",
    ]


def _losses(figures: WorkloadFigures) -> tuple[int, ...]:
    failed = sum(figures.outcomes.get(each, 0) for each in (Outcome.FAILED, Outcome.EVICTED))
    return figures.never_admitted, figures.rejected, failed


def _usage(queue: QueueSummary, resource: str) -> list[str | None]:
    figures = queue.resources.get(resource)
    if figures is None or (figures.ignored and not figures.peak):
        return [None] * 4
    quota = "none" if figures.mean_quota is None else amount(resource, figures.mean_quota)
    used = hours(resource, figures.used_seconds)
    return [used, amount(resource, figures.mean), quota, percent(figures.utilization)]


def _busiest(figures: Mapping[str, Figures]) -> list[Figures]:
    """Those with the most workloads, in the order of their names."""
    names = heapq.nlargest(MOST_ROWS, figures, key=lambda name: figures[name].submitted)
    return [figures[name] for name in sorted(names)]
