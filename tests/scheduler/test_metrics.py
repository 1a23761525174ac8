import subprocess
from collections import Counter
from functools import partial

from berth.runtime.metrics import scrape
from tests.scheduler.pool import config, queue, report, submitted, total


async def test_counters_equal_the_decision_stream(pool):
    pool.start()
    preempting = queue(4, preemption={"withinQueue": "LowerPriority"})
    await pool.send(config({"evictionGraceSeconds": 0.1}, main=preempting, spare=queue(2)))
    await pool.send(
        *(submitted(f"low{number}") for number in range(4)),
        *[submitted("other", queue="spare")] * 2,
        submitted("too-large", 3, queue="spare"),
        submitted("typo", queue="nowhere"),
    )
    await pool.wait_for("admitted low3")
    await pool.send(submitted("high", 2, priority=10), report("completed", "other"))
    await pool.wait_for("admitted high")
    await pool.send(report("completed", "high", outcome="Failed"))
    decisions = await pool.wait_until(
        pool.read, lambda decisions: sum(d.get("attempt") == 2 for d in decisions) == 2
    )
    scraped = await pool.wait_until(
        pool.metrics, lambda scraped: total(scraped, "berth_decision_seq") == len(decisions)
    )

    value = partial(total, scraped)
    for kind, labels in {
        "admitted": ["queue"],
        "evicted": ["queue", "reason"],
        "finished": ["queue", "outcome"],
        "rejected": ["reason"],
    }.items():
        taken = [d for d in decisions if d["type"] == f"workload.{kind}"]
        assert value(f"berth_{kind}_workloads_total") == len(taken) > 0
        for key, count in Counter(tuple(d[label] for label in labels) for d in taken).items():
            series = dict(zip(labels, key, strict=True))
            assert value(f"berth_{kind}_workloads_total", **series) == count
    assert value("berth_forced_releases_total") == value("berth_preemptions_total") == 2
    assert value("berth_admission_wait_seconds_count") == value("berth_admitted_workloads_total")
    assert value("berth_submit_to_admit_seconds_count", attempt="2") == 2
    assert value("berth_enqueued_workloads_total", cause="submitted") == 7
    assert value("berth_ignored_events_total", reason="duplicate") == 1
    assert value("berth_events_consumed_total", type="workload.submitted") == 9
    assert value("berth_records_produced_total", topic="decisions") == len(decisions)
    assert value("berth_blocked_workloads", queue="spare", reason="ExceedsMaxQuota") == 1
    assert value("berth_pending_workloads") == 1
    assert value("berth_queue_usage", queue="main") == 4
    assert value("berth_queue_usage", queue="spare") == 0
    assert value("berth_leader", pool=pool.bus.pool) == 1
    assert not any("nowhere" in sample.labels.values() for sample in scraped)

    text = await scrape([pool.context])
    check = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
    assert check.returncode == 0, check.stderr


async def test_a_removed_queue_loses_its_series(embedded_pool):
    pool = embedded_pool
    pool.start()
    await pool.send(config(main=queue(1), old=queue(1)), submitted("w", queue="old"))
    await pool.wait_for("admitted w")
    await pool.send(report("completed", "w"))
    await pool.wait_for("finished w")
    await pool.send(config())
    await pool.wait_until(
        pool.metrics, lambda scraped: {s.labels.get("queue") for s in scraped} == {None, "main"}
    )


async def test_ineligible_work_is_no_backlog_and_has_figures_of_its_own(embedded_pool):
    pool = embedded_pool
    pool.start()
    await pool.send(
        config(main=queue(1), leased=queue(1, leaseSeconds=0.01)),
        submitted("parent", 0.5),
        submitted("child", after=[{"id": "parent"}]),
        submitted("gated", 9, gates=["review"]),
        submitted("later", notBeforeTime=10**13),
        submitted("sweep", 0.5, array={"indexes": "0-2", "maxRunning": 1}),
    )
    await pool.wait_for("admitted sweep-0")
    value = partial(total, await pool.metrics())
    waits = {"AwaitingDependency": 1, "Gated": 1, "NotBeforeTime": 1, "ArrayLimit": 2}
    assert {why: value("berth_ineligible_workloads", reason=why) for why in waits} == waits
    for state in "ready", "blocked", "backoff":
        assert value("berth_pending_workloads", state=state) == 0
    assert value("berth_oldest_pending_age_seconds") == value("berth_pending_pods") == 0
    assert "berth_blocked_workloads" not in {sample.name for sample in await pool.metrics()}

    await pool.send(
        report("completed", "parent", outcome="Failed", reason="DependencyCycle"),
        report("completed", "sweep-0"),
        {"type": "workload.cancelled", "id": "sweep"},
        submitted("silent", queue="leased"),
    )
    await pool.wait_for("evicted silent")
    await pool.send(report("stopped", "sweep-1"))
    scraped = await pool.wait_until(
        pool.metrics, lambda scraped: any("finished_arrays" in each.name for each in scraped)
    )
    cancelled = [s.labels["reason"] for s in scraped if s.name == "berth_cancelled_workloads_total"]
    assert cancelled == ["DependencyFailed"]
    assert total(scraped, "berth_finished_arrays_total", queue="main") == 1
