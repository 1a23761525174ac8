import csv
import json
import random
from itertools import pairwise

import pytest
import yaml

from berth.cli.rendering.comparison_tables import print_comparison
from berth.cli.rendering.summary_tables import print_summary
from berth.summary.compare import compare
from berth.summary.fold import Fold
from berth.summary.report import Report
from berth.summary.times import parse_time
from tests.summary.streams import (
    GPU,
    Stream,
    hostile_stream,
    late_quotas,
    queue,
    random_stream,
    worked_example,
)


def run_of(decisions, out=None, **window):
    report = Report(out, title="test", **window)
    report.add(decisions)
    return report.finish()


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_summary_yaml_has_kueues_keys_and_no_others(tmp_path):
    run_of(worked_example(), tmp_path)
    assert yaml.safe_load((tmp_path / "summary.yaml").read_text()) == {
        "clusterQueueClasses": {
            "default": {
                "cpuUsed": 440_000_000,
                "cpuAverageUsage": 4400,
                "nominalQuota": 8000,
                "firstEventTime": "1970-01-01T00:00:00.000Z",
                "lastEventTime": "1970-01-01T00:01:40.000Z",
            }
        },
        "workloadClasses": {
            "large": {
                "count": 1,
                "totalEvictions": 1,
                "averageTimeToAdmissionMs": 40_000,
                "averageTimeToFinishMs": 80_000,
            },
            "small": {
                "count": 2,
                "totalEvictions": 0,
                "averageTimeToAdmissionMs": 12_000,
                "averageTimeToFinishMs": 17_000,
            },
        },
        "droppedWorkloadEvents": 0,
    }


def test_the_tables_start_with_kueues_columns_and_leave_the_unknown_empty(tmp_path):
    run_of(worked_example(), tmp_path)
    assert (tmp_path / "queues.csv").read_text().splitlines() == [
        "name,cohort,class name,CPU quota (mCPU),CPU used (mCPU * ms),CPU max usage (mCPU),"
        "monitor time (ms),ms to active,admissions,evictions,max pending,"
        "cpu quota,cpu mean usage,cpu max usage,cpu utilization,cpu hours,cpu mean quota,"
        "workloads,rejected,never admitted,succeeded,failed,cancelled,evicted",
        "a,all,default,4000,420000000,6000,100000,0,2,1,1,4,4.2,6,1.050000,0.116667,4,2,0,1,1,0,0,0",
        "b,all,default,4000,20000000,4000,100000,0,1,0,1,4,0.2,4,0.050000,0.005556,4,1,0,0,1,0,0,0",
    ]
    assert (tmp_path / "workloads.csv").read_text().splitlines() == [
        "id,class name,namespace,name,ms to admitted,ms to finish,num evictions,queue,priority,"
        "submitted time,ms to first admitted,ms waiting,ms wasted,attempts,outcome,"
        "last eviction reason,user,ms ineligible",
        "big,large,default,big,40000,80000,1,a,0,1970-01-01T00:00:10.000Z,0,10000,30000,2,"
        "Succeeded,CohortReclamation,ada,0",
        "starved,small,default,starved,,,0,a,0,1970-01-01T00:01:30.000Z,,10000,0,0,,,,0",
        "urgent,small,default,urgent,12000,17000,0,b,0,1970-01-01T00:00:28.000Z,12000,12000,0,1,"
        "Succeeded,,bo,0",
    ]
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["usedSecondsByUser"] == {"a": {"ada": {"cpu": 420}}, "b": {"bo": {"cpu": 20}}}


def test_workloads_come_out_sorted_and_leave_no_other_file(tmp_path):
    count = run_of(random_stream(1, steps=3000), tmp_path).summary.pool.count

    rows = rows_of(tmp_path / "workloads.csv")
    assert len(rows) == count > 500
    assert [row["id"] for row in rows] == sorted(row["id"] for row in rows)
    assert len(list(tmp_path.iterdir())) == 5


def test_a_window_clips_usage_and_counts_only_what_happened_in_it(tmp_path):
    summary = run_of(worked_example(), tmp_path, since=20_000, until=60_000).summary
    a = summary.queues["a"]
    assert (a.first_event_time, a.time) == (20_000, 60_000)
    assert a.resources["cpu"].used_seconds == 6 * 30 * 1000
    assert a.resources["cpu"].utilization == 180 / 160
    assert a.wasted_seconds == {"cpu": 6 * 20 * 1000}
    assert (a.count, a.admitted, a.admissions, a.outcomes) == (1, 1, 1, {})
    assert (a.time_to_first_admission_ms.count, a.time_to_admission_ms.mean) == (0, 40_000)
    assert summary.used_seconds_by_user["a"] == {"ada": {"cpu": 180_000}}
    assert [row["id"] for row in rows_of(tmp_path / "workloads.csv")] == ["big", "urgent"]


def test_a_window_with_no_decision_in_it_still_charges_running_work():
    summary = run_of(worked_example(), since=60_000, until=70_000).summary
    assert summary.pool.resources["cpu"].used_seconds == 60_000
    assert list(summary.classes) == ["large"]


def test_an_open_window_after_the_last_decision_runs_up_to_now():
    report = Report(None, title="test", since=60_000)
    report.add(worked_example()[:9])
    assert report.finish(now=65_000).summary.pool.resources["cpu"].used_seconds == 30_000


def test_a_window_before_the_first_decision_is_empty(tmp_path):
    summary = run_of(random_stream(0), tmp_path, since=1000, until=2000).summary
    assert (summary.pool.count, summary.queues) == (0, {})


@pytest.mark.parametrize("seed", range(15))
def test_adjacent_windows_add_up_to_the_whole(seed):
    rng, stream = random.Random(seed), random_stream(seed)
    cuts = sorted([rng.choice(stream[50:]).time, rng.randrange(stream[50].time, stream[-1].time)])
    whole = run_of(stream).summary.pool
    parts = [
        run_of(stream, since=a, until=b).summary.pool for a, b in pairwise([None, *cuts, None])
    ]

    for figure in (
        lambda pool: pool.resources["memory"].used_seconds,
        lambda pool: pool.resources["memory"].borrowed_seconds,
        lambda pool: pool.admissions,
        lambda pool: pool.total_evictions,
        lambda pool: sum(pool.outcomes.values()),
        lambda pool: pool.time_to_first_admission_ms.count,
    ):
        assert sum(map(figure, parts)) == figure(whole) > 0


@pytest.mark.parametrize("seed", range(10))
def test_the_charts_and_the_chargeback_agree_with_the_fold(seed):
    stream, fold = random_stream(seed), Fold()
    fold.add(stream)
    run = run_of(stream)
    assert (run.summary.queues, run.summary.classes) == (
        fold.summary().queues,
        fold.summary().classes,
    )
    users = [
        usage for users in run.summary.used_seconds_by_user.values() for usage in users.values()
    ]
    assert (
        sum(usage["memory"] for usage in users) == run.summary.pool.resources["memory"].used_seconds
    )

    assert 100 < len(run.boundaries) <= 321
    for index in random.Random(seed).sample(range(len(run.boundaries) - 1), 5):
        since, until = run.boundaries[index : index + 2]
        cpu = run_of(stream, since=since, until=until).summary.pool.resources["cpu"]
        charted = run.pool.resources["cpu"]
        assert charted.used[index] * (until - since) == pytest.approx(cpu.used_seconds, abs=1)
        assert charted.borrowed[index] * (until - since) == pytest.approx(
            cpu.borrowed_seconds, abs=1
        )


def test_the_backlog_chart_adds_up_to_the_time_spent_waiting():
    run = run_of(worked_example())
    widths = [end - start for start, end in pairwise(run.boundaries)]
    waited = sum(mean * width for mean, width in zip(run.pool.pending, widths, strict=True))
    assert waited == pytest.approx(30_000)


def test_names_stay_plain_text_in_the_files_and_the_terminal(tmp_path, capsys):
    run = run_of(hostile_stream(), tmp_path, is_compared=True)
    print_summary(run.summary)
    print_comparison(compare({"\x1b[2J": run, "again": run}))
    printed = capsys.readouterr().out
    assert "\\x1b[31mred" in printed
    for text in printed, *(path.read_text() for path in tmp_path.iterdir()):
        assert "\x1b" not in text
        assert "\x07" not in text
    for name in "queues.csv", "workloads.csv":
        rows = rows_of(tmp_path / name)
        cells = [cell for row in rows for cell in (*row, *row.values())]
        assert "'=1+1" in cells
        assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]


def test_the_terminal_summary_says_what_happened_in_words(capsys):
    print_summary(run_of(worked_example()).summary)
    assert capsys.readouterr().out.splitlines()[:7] == [
        "3 workloads over 1m 40s: 2 succeeded, 1 still waiting.",
        "They waited 26s on average, 95% of them within 40s, and at most 40s.",
        "That leaves out the 1 that never started.",
        "The oldest that still waits was submitted 10s before the end.",
        "cpu: 4.4 in use on average (55% of the quota), 6 at the peak. "
        "Of that use, 32% was borrowed and 41% was lost to attempts that were cut short.",
        "1 eviction: 1 CohortReclamation.",
        "1 rejected submission: 1 UnknownQueue.",
    ]


def test_a_share_of_a_quota_that_began_late_stands_beside_the_mean_quota(tmp_path, capsys):
    print_summary(run_of(late_quotas(), tmp_path).summary)
    printed = " ".join(capsys.readouterr().out.split())
    assert "114 in use on average (77% of a mean quota of 148)" in printed
    assert "MEAN MEAN QUOTA OF QUOTA a 1 0ms 0ms 1.0 0 3.17 114 148 77%" in printed
    [row] = rows_of(tmp_path / "queues.csv")
    assert (row[f"{GPU} quota"], row[f"{GPU} mean quota"]) == ("200", "148")
    usage = json.loads((tmp_path / "summary.json").read_text())["pool"]["resources"][GPU]
    assert (usage["nominal"], usage["meanNominal"]) == (200, 148)


@pytest.mark.parametrize("seed", range(10))
def test_utilization_is_the_mean_over_the_mean_quota_however_quotas_change(seed):
    stream = random_stream(seed, steps=600)
    summary = run_of(stream, since=stream[100 * (seed % 2)].time).summary
    usages = [each.resources["cpu"] for each in (summary.pool, *summary.queues.values())]
    assert any(usage.mean_nominal for usage in usages)
    for usage in usages:
        share = usage.mean / usage.mean_quota if usage.mean_quota else None
        assert usage.utilization == pytest.approx(share, rel=0.01)


def test_a_rejection_under_an_alias_counts_for_its_queue(tmp_path, capsys):
    aliased = {name: {"aliases": [f"old-{name}", f"{name}/both"]} for name in "ab"}
    stream = Stream().config(0, **aliased).queued(0, "w")
    stream.rejected(1, "x", "old-a").rejected(1, "y", "both")
    print_summary(run_of(stream, tmp_path).summary)
    assert [row["rejected"] for row in rows_of(tmp_path / "queues.csv")] == ["1", "0"]
    assert "NEVER ADMITTED  REJECTED" in capsys.readouterr().out


def waits(**by_queue):
    stream = Stream().config(0, **{name: queue(cpu=1) for name in by_queue})
    for name in by_queue:
        stream.queued(0, name, queue=name)
    for wait, name in sorted((wait, name) for name, wait in by_queue.items() if wait):
        stream.admitted(wait, name, cpu=1)
    return run_of(stream, is_compared=True)


def test_a_comparison_says_who_gains_and_who_loses(capsys):
    runs = {"old": waits(a=100, b=10, c=50, d=90), "new": waits(a=10, b=30, c=51, d=None)}
    comparison = compare(runs)
    verdicts = [(line.name, line.runs[1].verdict) for line in comparison.queues]
    assert verdicts == [("d", "loses"), ("a", "gains"), ("b", "loses"), ("c", "same")]

    print_comparison(comparison)
    printed = capsys.readouterr().out
    assert "who gains: queue a\n" in printed
    assert "who loses: class small, queue d, queue b\n" in printed


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-01-01", 1_767_225_600_000),
        ("2026-01-01T01:00:00.250+01:00", 1_767_225_600_250),
        (" 2026-01-01 00:01z ", 1_767_225_660_000),
        ("1767225600000", 1_767_225_600_000),
        ("0", 0),
        ("2026-01", 1_767_225_600_000),
        ("now", 10**12),
        ("1h30m", 10**12 - 5_400_000),
        ("1.5d ago", 10**12 - 129_600_000),
    ],
)
def test_times_are_read_as_people_type_them(text, expected):
    assert parse_time(text, now=10**12) == expected


@pytest.mark.parametrize("text", ["", "yesterday", "03/01/2026", "20260301", "1767225600", "-5"])
def test_an_unclear_time_is_refused(text):
    with pytest.raises(ValueError, match="write it like"):
        parse_time(text, now=10**12)
