"""Runs of the same work side by side, and who gains or loses against the first."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from berth.model.quantity import Amount
from berth.model.summaries import Figure, Summary, UsageFigures
from berth.summary.figures import amount_seconds, main_resource
from berth.summary.histogram import Histogram, add_sample
from berth.summary.ledger import OTHER_CLASS, SLOWDOWN_UNIT
from berth.summary.page import series_for_page, write_page
from berth.summary.report import OTHER_USER
from berth.summary.results import End, Result, paired
from berth.summary.run import Run
from berth.summary.verdict import RULE, Balance, Verdict
from berth.wire.codec import encode

_MOST_LINES_IN_PAGE = 2000
_MOST_USERS = 2000

# One workload's result in each run.
_Row = list[Result | None]


class Measures(Figure, kw_only=True):
    # `submitted` is `count`, those that were let in, plus `rejected`.
    submitted: int
    count: int
    rejected: int
    never_admitted: int
    unfinished: int
    succeeded: int
    # By themselves. `killed` met a run time limit, and `evicted` had no requeues left.
    failed: int
    killed: int
    evicted: int
    cancelled: int
    # Over those that started.
    mean_wait_ms: int | None
    p95_wait_ms: int | None
    mean_bounded_slowdown: float | None
    evictions: int
    # These two are of the comparison's `resource`. A class has no utilization.
    utilization: float | None
    wasted_seconds: Amount
    # Of a user: what their work held of the comparison's `resource`.
    used_seconds: Amount | None = None
    # Of a queue: the other queues that this run put its workloads in.
    moved_to: list[str] = []
    # The rest is against the first run. The verdict is null there, and with no workloads.
    verdict: Verdict | None = None
    worse_off: int = 0
    better_off: int = 0
    reasons: list[str] = []


class Line(Figure, kw_only=True):
    """The same workloads in every run: a user's, or the first run's of a queue or class."""

    name: str
    # In the order of the runs. Null where a run has no such queue, and none of the workloads.
    runs: list[Measures | None]


class Comparison(Figure, kw_only=True):
    runs: list[str]
    resource: str | None
    pool: Line
    # First those with most workloads that fare otherwise, then those whose waits change most.
    queues: list[Line]
    classes: list[Line]
    # Empty if no workload has a user. Otherwise those that have none are under "".
    users: list[Line] = []


def compare(runs: Mapping[str, Run], cut_off: int | None = None) -> Comparison:
    """`cut_off` is the steady time at which the first run ended, if it had work in flight."""
    summaries = [run.summary for run in runs.values()]
    resource = main_resource(*(each.pool for each in summaries))
    results = [run.results for run in runs.values() if run.results]
    assert len(results) == len(runs), "each report must be made with `is_compared`"
    rows = list(paired(results))
    known_classes = {name for each in summaries for name in each.classes}
    by_queue: dict[str, list[_Row]] = defaultdict(list)
    by_class: dict[str, list[_Row]] = defaultdict(list)
    by_user: dict[str, list[_Row]] = defaultdict(list)
    for row in rows:
        present = [result for result in row if result]
        first = next((result for result in present if not result.is_ambiguous), present[0])
        by_queue[first.queue].append(row)
        by_user[next((result.user for result in present if result.user), "")].append(row)
        by_class[first.class_ if first.class_ in known_classes else OTHER_CLASS].append(row)
    # A queue that only takes over another's workloads is shown in that one's line.
    busy = {name for each in summaries[1:] for name, queue in each.queues.items() if queue.count}
    for name in {*summaries[0].queues} | ({n for each in summaries for n in each.queues} - busy):
        by_queue.setdefault(name, [])

    def lines(
        groups: Mapping[str, list[_Row]], owners: Sequence[Mapping[str, UsageFigures]] | None
    ) -> list[Line]:
        weighed = []
        for name, group in sorted(groups.items()):
            measures = [
                _measure([result for row in group if (result := row[i])], resource or "")
                for i in range(len(runs))
            ]
            change = _judge(group, measures, cut_off)
            line = Line(name=name, runs=[*measures])
            if owners:
                _add_usage(line, group, owners, resource or "")
            weighed.append((change, line))
        return [line for _, line in sorted(weighed, key=lambda pair: pair[0], reverse=True)]

    [pool] = lines({"": rows}, None)
    for measures, summary in zip(pool.runs, summaries, strict=True):
        assert measures
        measures.utilization = _utilization(summary.pool, resource or "")
    users = lines(_busiest_users(by_user), None) if any(by_user) else []
    for index, summary in enumerate(summaries):
        _add_use_by_user(users, index, summary, resource or "")
    return Comparison(
        runs=list(runs),
        resource=resource,
        pool=pool,
        queues=lines(by_queue, [each.queues for each in summaries]),
        classes=lines(by_class, None),
        users=users,
    )


def write_comparison(
    out: Path,
    comparison: Comparison,
    runs: Mapping[str, Run],
    *,
    title: str,
    notes: Sequence[str] = (),
) -> None:
    """Write `comparison.json`, and `report.html` with plots."""
    out.mkdir(parents=True, exist_ok=True)
    (out / "comparison.json").write_bytes(msgspec.json.format(encode(comparison)) + b"\n")
    usages = [run.summary.pool.resources.get(comparison.resource or "") for run in runs.values()]
    data = {
        "title": title,
        "notes": notes,
        "rule": RULE,
        "resource": comparison.resource,
        "isUncounted": all(usage and usage.ignored and not usage.peak for usage in usages),
        "pool": comparison.pool,
        "classes": comparison.classes,
        "queues": comparison.queues[:_MOST_LINES_IN_PAGE],
        "omittedQueues": len(comparison.queues[_MOST_LINES_IN_PAGE:]),
        "users": comparison.users,
        "runs": [
            {
                "name": name,
                "boundaries": run.boundaries,
                "series": series_for_page(run.pool),
                "waits": run.waits,
                "started": run.summary.pool.time_to_admission_ms.count,
            }
            for name, run in runs.items()
        ],
    }
    write_page(out / "report.html", "comparison.js", title, data)


def _measure(results: Sequence[Result], resource: str) -> Measures:
    waits = Histogram()
    for result in results:
        if result.wait is not None:
            add_sample(result.wait, [waits])
    distribution = waits.distribution()
    ends = Counter(result.end for result in results if not result.is_open)
    rejected = ends[End.REJECTED]
    slowdowns = [result.slowdown for result in results if result.slowdown]
    slowdown = sum(slowdowns) / (len(slowdowns) * SLOWDOWN_UNIT) if slowdowns else None
    wasted = sum(
        amount * result.wasted_ms
        for result in results
        for name, _, amount in result.charges or ()
        if name == resource
    )
    cancelled = End.NEVER_STARTED, End.REQUEUED, End.CANCELLED, End.DROPPED
    return Measures(
        submitted=len(results),
        count=len(results) - rejected,
        rejected=rejected,
        never_admitted=sum(result.admitted is None for result in results) - rejected,
        unfinished=len(results) - ends.total(),
        succeeded=ends[End.SUCCEEDED],
        failed=ends[End.FAILED],
        killed=ends[End.KILLED],
        evicted=ends[End.EVICTED],
        cancelled=sum(ends[end] for end in cancelled),
        mean_wait_ms=distribution.mean,
        p95_wait_ms=distribution.p95,
        mean_bounded_slowdown=slowdown,
        evictions=sum(result.evictions for result in results),
        utilization=None,
        wasted_seconds=amount_seconds(wasted),
    )


def _judge(rows: Sequence[_Row], runs: Sequence[Measures], cut_off: int | None) -> tuple[int, int]:
    """Give each later run its verdict, and return how much changes: workloads, then waits."""
    changes = [(0, 0)]
    for index, measures in enumerate(runs[1:] if rows else (), 1):
        balance = Balance(cut_off)
        for row in rows:
            balance.add(row[0], row[index])
        measures.verdict, measures.reasons = balance.verdict(), list(balance.reasons())
        measures.worse_off, measures.better_off = balance.worse_off, balance.better_off
        changes.append((balance.worse_off + balance.better_off, abs(balance.wait_change)))
    return max(changes)


def _add_usage(
    line: Line, rows: Sequence[_Row], queues: Sequence[Mapping[str, UsageFigures]], resource: str
) -> None:
    for index, (measures, by_name) in enumerate(zip(line.runs, queues, strict=True)):
        assert measures
        homes = {result.queue for row in rows if (result := row[index]) and not result.rejection}
        measures.moved_to = sorted(homes - {line.name})
        if figures := by_name.get(homes.pop() if len(homes) == 1 else line.name):
            measures.utilization = _utilization(figures, resource)
        elif not measures.submitted and not measures.verdict:
            line.runs[index] = None


def _busiest_users(by_user: Mapping[str, list[_Row]]) -> dict[str, list[_Row]]:
    """Producers choose a workload's user, so those with the fewest workloads share a line."""
    kept = set(heapq.nlargest(_MOST_USERS, sorted(by_user), key=lambda user: len(by_user[user])))
    groups: dict[str, list[_Row]] = defaultdict(list)
    for user, rows in by_user.items():
        groups[user if user in kept else OTHER_USER] += rows
    return groups


def _add_use_by_user(lines: Sequence[Line], run: int, summary: Summary, resource: str) -> None:
    names = {line.name for line in lines}
    used: Counter[str] = Counter()
    for users in summary.used_seconds_by_user.values():
        for user, usage in users.items():
            used[user if user in names else OTHER_USER] += usage.get(resource, 0)
    for line in lines:
        if measures := line.runs[run]:
            measures.used_seconds = Amount(used[line.name])


def _utilization(figures: UsageFigures, resource: str) -> float | None:
    usage = figures.resources.get(resource)
    return usage.utilization if usage else None
