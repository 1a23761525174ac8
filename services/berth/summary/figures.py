"""From the fold's ledger to the figures that are published."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from berth.model.quantity import Amount
from berth.model.summaries import ClassSummary, PoolSummary, QueueSummary, ResourceSummary, Summary
from berth.summary.ledger import OTHER_CLASS, SLOWDOWN_UNIT, Ledger, Meter, Tally

K = TypeVar("K", bound=str)

_ACCELERATOR = re.compile("gpu|tpu|/mig-|gaudi|neuron")


def summarize(ledger: Ledger) -> Summary:
    # In a window, a class may have had all its workloads before the start.
    classes = [name for name, tally in ledger.classes.items() if tally.count or tally.rejections]
    by_queue, by_class = summarize_some(ledger, sorted(ledger.queues), sorted(classes))
    return Summary(
        seq=ledger.seq,
        time=ledger.time + ledger.skew,
        missed_decisions=ledger.missed,
        pool=_summarize_pool(ledger, by_class),
        queues={summary.queue: summary for summary in by_queue},
        classes={summary.class_: summary for summary in by_class},
    )


def summarize_some(
    ledger: Ledger, queues: Iterable[str], classes: Iterable[str]
) -> tuple[list[QueueSummary], list[ClassSummary]]:
    oldest_in_queue, oldest_in_class = _oldest_pending(ledger)
    return (
        [_summarize_queue(ledger, name, oldest_in_queue.get(name)) for name in queues],
        [
            ClassSummary(
                class_=name,
                **_workload_figures(ledger, ledger.classes[name], oldest_in_class.get(name)),
            )
            for name in classes
        ],
    )


def merged(tallies: Iterable[Tally]) -> Tally:
    total = Tally("", evictions=Counter(), outcomes=Counter(), rejections=Counter())
    total.wasted = Counter()
    for tally in tallies:
        total.count += tally.count
        total.pending += tally.pending
        total.ineligible += tally.ineligible
        total.admitted += tally.admitted
        total.never_admitted += tally.never_admitted
        total.admissions += tally.admissions
        total.forced_releases += tally.forced_releases
        total.slowdowns += tally.slowdowns
        total.slowdown_total += tally.slowdown_total
        # A Counter's `update` adds.
        total.evictions.update(tally.evictions)
        total.outcomes.update(tally.outcomes)
        total.rejections.update(tally.rejections)
        total.wasted.update(tally.wasted)
        total.first_wait.merge(tally.first_wait)
        total.last_wait.merge(tally.last_wait)
        total.finish.merge(tally.finish)
    return total


def main_resource(*pools: PoolSummary) -> str | None:
    """The resource to show where there is room for one: GPUs if any were used, else cpu."""

    def interest(item: tuple[str, ResourceSummary]) -> tuple[float, ...]:
        name, figures = item
        kinds = name.endswith("gpu"), bool(_ACCELERATOR.search(name)), name == "cpu"
        return figures.peak > 0, not figures.ignored, *kinds, figures.utilization or 0

    resources = [item for pool in pools for item in pool.resources.items()]
    return max(resources, key=interest)[0] if resources else None


def amount_seconds(milli_ms: int) -> Amount:
    return Amount(milli_ms // 1000)


def _oldest_pending(ledger: Ledger) -> tuple[dict[str, int], dict[str, int]]:
    """The greatest age of what waits for room, less its time ineligible, by queue and by class."""
    by_queue: dict[str, int] = {}
    by_class: dict[str, int] = {}
    for workload in ledger.workloads.values():
        if workload is not None and workload.charges is None and not workload.ineligible:
            age = ledger.time - workload.submitted - workload.ineligible_ms
            if age > by_queue.get(workload.queue, -1):
                by_queue[workload.queue] = age
            class_ = workload.class_ if workload.class_ in ledger.classes else OTHER_CLASS
            if age > by_class.get(class_, -1):
                by_class[class_] = age
    return by_queue, by_class


def _summarize_queue(ledger: Ledger, name: str, oldest_pending: int | None) -> QueueSummary:
    account = ledger.queues[name]
    active_since = account.first_active_time
    return QueueSummary(
        queue=name,
        class_=account.class_,
        cohort=account.cohort,
        active=account.active,
        first_event_time=account.first_time + ledger.skew,
        first_active_time=None if active_since is None else active_since + ledger.skew,
        unmetered_admissions=account.unmetered_admissions,
        max_pending=account.max_pending,
        resources={
            resource: _summarize_resource(meter, account.first_time, ledger.time)
            for resource, meter in sorted(account.meters.items())
        },
        **_workload_figures(ledger, account.tally, oldest_pending),
    )


def _summarize_pool(ledger: Ledger, classes: list[ClassSummary]) -> PoolSummary:
    start = ledger.time if ledger.first_time is None else ledger.first_time
    borrowed: Counter[str] = Counter()
    for account in ledger.queues.values():
        for resource, meter in account.meters.items():
            borrowed[resource] += meter.sums(ledger.time)[1]
    resources = {}
    for resource, meter in sorted(ledger.meters.items()):
        resources[resource] = _summarize_resource(meter, start, ledger.time)
        # A pool borrows from nobody: this is what its queues borrowed within it.
        resources[resource].borrowed_seconds = amount_seconds(borrowed[resource])
    ages = [each.oldest_pending_ms for each in classes if each.oldest_pending_ms is not None]
    return PoolSummary(
        first_event_time=start + ledger.skew,
        resources=resources,
        **_workload_figures(ledger, merged(ledger.classes.values()), max(ages, default=None)),
    )


def _summarize_resource(meter: Meter, start: int, end: int) -> ResourceSummary:
    used, borrowed, nominal = meter.sums(end)
    mean_nominal = nominal // (end - start) if end > start else meter.nominal
    return ResourceSummary(
        nominal=Amount(meter.nominal) if meter.quotas else None,
        used_seconds=amount_seconds(used),
        borrowed_seconds=amount_seconds(borrowed),
        mean=Amount(used // (end - start) if end > start else 0),
        peak=Amount(meter.peak),
        utilization=used / nominal if nominal else None,
        mean_nominal=None if mean_nominal == meter.nominal else Amount(mean_nominal),
        ignored=meter.is_ignored,
    )


def _workload_figures(ledger: Ledger, tally: Tally, oldest_pending: int | None) -> dict[str, Any]:
    slowdown = tally.slowdown_total / (tally.slowdowns * SLOWDOWN_UNIT) if tally.slowdowns else None
    last_wait = tally.last_wait.distribution()
    # The two differ only once work has been admitted again.
    first_wait = (
        last_wait if tally.first_wait == tally.last_wait else tally.first_wait.distribution()
    )
    return {
        "seq": ledger.seq,
        "time": ledger.time + ledger.skew,
        "count": tally.count,
        "pending": tally.pending,
        "ineligible": tally.ineligible,
        "admitted": tally.admitted,
        "unfinished": tally.pending + tally.admitted,
        "never_admitted": tally.never_admitted,
        "oldest_pending_ms": oldest_pending,
        "admissions": tally.admissions,
        "total_evictions": sum(tally.evictions.values()),
        "evictions_by_reason": _sorted(tally.evictions),
        "forced_releases": tally.forced_releases,
        "outcomes": _sorted(tally.outcomes),
        "rejections_by_reason": _sorted(tally.rejections),
        "time_to_first_admission_ms": first_wait,
        "time_to_admission_ms": last_wait,
        "time_to_finish_ms": tally.finish.distribution(),
        "mean_bounded_slowdown": slowdown,
        "wasted_seconds": {name: amount_seconds(v) for name, v in sorted(tally.wasted.items())},
    }


def _sorted(counts: Mapping[K, int]) -> dict[K, int]:
    return dict(sorted(counts.items()))
