import random
from collections import Counter

import msgspec
import pytest

from berth.model.decisions import Admitted, Finished, Outcome, Requeued
from berth.model.summaries import Summary
from berth.summary.fold import Fold
from berth.summary.ledger import MAX_CLASSES, Ledger
from berth.wire.codec import decoder, encode
from tests.summary.streams import Stream, queue, random_stream, worked_example


def summary_of(decisions):
    fold = Fold()
    fold.add(decisions)
    return fold.summary()


def as_json(figures):
    return msgspec.json.decode(encode(figures))


def test_a_queue_has_the_figures_that_were_worked_out_on_paper():
    a = as_json(summary_of(worked_example()).queues["a"])

    # 6 cpu from 10 to 40 and from 50 to 90, of which 2 are over the quota of 4.
    assert a["resources"] == {
        "cpu": {
            "nominal": 4,
            "usedSeconds": 420,
            "borrowedSeconds": 140,
            "mean": 4.2,
            "peak": 6,
            "utilization": 1.05,
        }
    }
    assert a["wastedSeconds"] == {"cpu": 180}
    assert (a["count"], a["unfinished"], a["neverAdmitted"], a["admissions"]) == (2, 1, 1, 2)
    assert a["oldestPendingMs"] == 10_000
    assert a["evictionsByReason"] == {"CohortReclamation": 1}
    assert (a["forcedReleases"], a["outcomes"]) == (1, {"Succeeded": 1})
    assert a["timeToFirstAdmissionMs"]["mean"] == 0
    assert a["timeToAdmissionMs"] == {"count": 1} | dict.fromkeys(
        ["mean", "p50", "p95", "p99", "max"], 40_000
    )
    assert a["timeToFinishMs"]["mean"] == 80_000
    assert a["meanBoundedSlowdown"] == 80 / 40


def test_a_wait_starts_at_the_submission_and_a_short_run_counts_as_ten_seconds():
    b = summary_of(worked_example()).queues["b"]
    assert b.time_to_admission_ms.mean == 12_000
    assert b.mean_bounded_slowdown == 17 / 10


def test_work_that_never_starts_is_in_no_mean():
    small = summary_of(worked_example()).classes["small"]
    assert (small.count, small.never_admitted) == (2, 1)
    assert (small.time_to_admission_ms.count, small.time_to_admission_ms.mean) == (1, 12_000)

    starved = summary_of(Stream().queued(0, "w")).classes["small"]
    assert starved.time_to_admission_ms.mean is None
    assert starved.mean_bounded_slowdown is None


def test_a_rejection_is_counted_and_makes_no_queue():
    summary = summary_of(worked_example())
    assert summary.pool.rejections_by_reason == {"UnknownQueue": 1}
    assert (summary.pool.count, list(summary.queues)) == (3, ["a", "b"])


def test_a_restart_keeps_the_aliases_and_the_ignored_resources():
    stream = Stream().config(
        0, settings={"ignoredResources": ["cpu"]}, a=queue(cpu=4) | {"aliases": ["old"]}
    )
    fold = Fold(())
    fold.add(stream)
    fold = Fold(msgspec.json.decode(encode(part), type=Ledger) for part in fold.snapshot())
    fold.add(stream.rejected(10, "w", "old"))
    a = fold.summary().queues["a"]
    assert (a.rejected, a.resources["cpu"].ignored, a.resources["cpu"].utilization) == (
        1,
        True,
        None,
    )


def test_utilization_follows_the_quota_of_each_moment():
    stream = Stream().config(0, a=queue(cpu=2)).queued(0, "w").admitted(0, "w", cpu=4)
    stream.config(10, a=queue(cpu=8)).finished(20, "w")
    cpu = as_json(summary_of(stream).queues["a"].resources["cpu"])
    assert (cpu["nominal"], cpu["utilization"], cpu["borrowedSeconds"]) == (8, 80 / 100, 20)


def test_borrowing_is_measured_flavor_by_flavor():
    quotas = [{"flavor": name, "nominal": {"cpu": 4}} for name in ("rf", "spot")]
    stream = Stream().config(0, a={"cohort": "all", "quotas": quotas})
    stream.queued(0, "w").admitted(0, "w", cpu=5).finished(10, "w")
    cpu = as_json(summary_of(stream).queues["a"].resources["cpu"])
    assert (cpu["nominal"], cpu["borrowedSeconds"]) == (8, 10)


def test_the_pools_quota_includes_what_cohorts_own():
    cohorts = {"all": {"quotas": [{"flavor": "rf", "nominal": {"cpu": 6}}]}}
    stream = Stream().config(0, cohorts, a=queue(cpu=2))
    stream.queued(0, "w").admitted(0, "w", cpu=4).finished(10, "w")
    assert summary_of(stream).pool.resources["cpu"].utilization == 0.5


def test_a_queue_that_shares_the_fleet_has_no_quota_and_borrows_nothing():
    stream = Stream().config(0, a={})
    stream.queued(0, "w").admitted(0, "w", flavor="fleet", cpu=3).finished(10, "w")
    cpu = as_json(summary_of(stream).queues["a"].resources["cpu"])
    assert (cpu["nominal"], cpu["utilization"]) == (None, None)
    assert (cpu["usedSeconds"], cpu["borrowedSeconds"]) == (30, 0)


def test_pods_are_charged_unasked_and_an_ignored_resource_is_not():
    stream = Stream().config(0, a=queue(pods=10)).queued(0, "w")
    stream.admitted(0, "w", count=3, flavors={"pods": "rf"}, scratch=5).finished(10, "w")
    resources = as_json(summary_of(stream).queues["a"].resources)
    assert {name: each["usedSeconds"] for name, each in resources.items()} == {"pods": 30}


def test_adopted_work_is_charged_and_adds_no_wait():
    stream = Stream().config(0, a=queue(cpu=4)).queued(5, "w", adopted=True)
    a = summary_of(stream.admitted(5, "w", adopted=True, cpu=1).finished(15, "w")).queues["a"]
    assert as_json(a.resources["cpu"])["usedSeconds"] == 10
    assert (a.time_to_admission_ms.count, a.never_admitted) == (0, 0)


@pytest.mark.parametrize(("outcome", "wasted"), [("Evicted", {"cpu": 20}), ("Failed", {})])
def test_a_last_attempt_is_wasted_only_if_an_eviction_ended_the_workload(outcome, wasted):
    stream = Stream().queued(0, "w").admitted(0, "w", cpu=2).evicted(5, "w")
    summary = summary_of(stream.finished(10, "w", Outcome(outcome)))
    assert as_json(summary.pool.wasted_seconds) == wasted


def test_the_largest_amounts_stay_exact():
    stream = Stream().queued(0, "w").admitted(0, "w", count=100_000, cpu=2**63).finished(7, "w")
    summary = summary_of(stream)
    assert as_json(summary.pool.resources["cpu"])["usedSeconds"] == 2**63 * 100_000 * 7
    assert decoder(Summary)(encode(summary)) == summary


def test_a_repeated_decision_changes_nothing():
    stream = worked_example()
    assert summary_of([*stream[:6], *stream[2:]]) == summary_of(stream)


def test_classes_past_the_limit_share_one_entry():
    stream = Stream()
    for index in range(MAX_CLASSES + 5):
        stream.queued(index, f"w{index}", class_=f"c{index}")
    classes = summary_of(stream).classes
    assert len(classes) == MAX_CLASSES + 1
    assert (classes["other"].count, classes["other"].oldest_pending_ms) == (5, 4000)


def test_quantiles_are_within_one_percent():
    rng = random.Random(1)
    waits = sorted(round(rng.lognormvariate(9, 2.5)) for _ in range(2000))
    stream = Stream()
    for index, wait in enumerate(waits):
        stream.queued(10**7, f"w{index}", submitted=10**7 - wait / 1000).admitted(
            10**7, f"w{index}"
        )
    found = summary_of(stream).pool.time_to_admission_ms
    assert (found.mean, found.max) == (sum(waits) // 2000, waits[-1])
    expected = [waits[999], waits[1899], waits[1979]]
    assert [found.p50, found.p95, found.p99] == pytest.approx(expected, rel=0.01)


def test_the_state_does_not_grow_with_finished_workloads():
    def size_after(count):
        stream, fold = Stream(), Fold(())
        for index in range(count):
            id = f"w{index}"
            stream.queued(index, id).admitted(index, id, cpu=1).finished(index + 1, id)
        fold.add(stream)
        return sum(len(encode(part)) for part in [*fold.changes(), *fold.snapshot()])

    assert size_after(5000) < 1.2 * size_after(100)


@pytest.mark.parametrize("seed", range(20))
def test_usage_and_waits_equal_a_sum_over_each_workload(seed):
    stream = random_stream(seed)
    used, held, submitted, waits = Counter(), {}, {}, {}
    for decision in stream:
        if hasattr(decision, "submitted_time") and not decision.adopted:
            submitted[decision.id] = (decision.seq, decision.submitted_time)
        elif isinstance(decision, Admitted):
            pods = decision.pod_sets[0]
            held[decision.id] = (decision.queue, pods.count * pods.requests["cpu"], decision.time)
            if decision.id in submitted:
                waits[submitted[decision.id]] = decision.time - submitted[decision.id][1]
        elif isinstance(decision, Requeued | Finished):
            if decision.id in held:
                name, amount, since = held.pop(decision.id)
                used[name] += amount * (decision.time - since)
            if isinstance(decision, Finished):
                submitted.pop(decision.id, None)
    for name, amount, since in held.values():
        used[name] += amount * (stream[-1].time - since)

    summary = summary_of(stream)
    for name, total in used.items():
        assert summary.queues[name].resources["cpu"].used_seconds == total // 1000
    assert summary.pool.resources["cpu"].used_seconds == used.total() // 1000
    assert summary.pool.admitted == len(held)
    found = summary.pool.time_to_admission_ms
    assert (found.mean, found.max) == (sum(waits.values()) // len(waits), max(waits.values()))


@pytest.mark.parametrize("seed", range(30))
def test_a_restart_at_any_point_gives_the_same_figures(seed):
    rng, stream = random.Random(seed), random_stream(seed, queues=(3, 30)[seed % 2])
    fold, saved, position = Fold(()), [], 0
    while fold.seq < len(stream):
        step = rng.randint(1, 30)
        fold.add(stream[position : position + step])
        position += step
        roll = rng.random()
        if roll < 0.1:
            saved = list(map(encode, fold.snapshot()))
        elif roll < 0.8:
            saved += map(encode, fold.changes())
        if rng.random() < 0.4:
            fold = Fold(msgspec.json.decode(part, type=Ledger) for part in saved)
            assert fold.summary() == summary_of(stream[: fold.seq])
            position = max(0, fold.seq - rng.randint(0, 5))
    assert fold.summary() == summary_of(stream)


@pytest.mark.parametrize("seed", range(20))
def test_missing_decisions_never_make_a_figure_negative(seed):
    rng, stream = random.Random(seed), random_stream(seed)
    kept = [decision for decision in stream[100:-1] if seed % 2 or rng.random() < 0.8] + stream[-1:]
    summary = summary_of(kept)
    assert summary.missed_decisions == len(stream) - len(kept)
    assert b":-" not in encode(summary)
    assert summary.pool.unfinished == sum(each.unfinished for each in summary.queues.values())


def test_work_whose_submission_has_expired_is_charged_and_adds_no_wait():
    a = summary_of(worked_example()[4:]).queues["a"]
    assert as_json(a.resources["cpu"])["usedSeconds"] == 240
    assert (a.count, a.outcomes, a.total_evictions) == (2, {"Succeeded": 1}, 1)
    assert (a.time_to_admission_ms.count, a.time_to_finish_ms.count) == (0, 0)
