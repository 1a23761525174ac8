"""Faults that other schedulers have shipped."""

import json

import pytest

from berth.wire.events import InvalidEvent, decode_event
from tests.engine.harness import GPU, queue, stats, submission


def evictions(pool):
    return [d["id"] for d in pool.decisions if d["type"] == "workload.evicted"]


def test_the_gap_between_two_victims_is_kept_for_the_preemptor(pool):
    pool.apply({"owner": queue("c", gpu=8, reclaim="Any"), "guest": queue("c", gpu=0)})
    pool.submit("g1", "guest", gpu=4, priority=100)
    pool.submit("g2", "guest", gpu=4, priority=100)
    pool.submit("big", "owner", gpu=8)

    assert pool.tell("stopped", "g1", at=5) == ["requeued g1#1"]
    assert pool.tell("stopped", "g2", at=20) == ["requeued g2#1", "admitted big#1"]
    assert sorted(evictions(pool)) == ["g1", "g2"]


def test_two_preemptors_do_not_count_on_one_victim(pool):
    pool.apply({name: queue("c", cpu=2, reclaim="Any") for name in "abc"})
    pool.send(submission("a1", cpu=3), submission("a2", cpu=3))

    assert pool.send(submission("b1", "b", cpu=2), submission("c1", "c", cpu=2))[2:] == [
        "evicted a2#1 CohortReclamation by b1",
        "evicted a1#1 CohortReclamation by c1",
    ]
    assert pool.tell("stopped", "a2") == ["requeued a2#1", "admitted b1#1"]
    assert pool.tell("stopped", "a1") == ["requeued a1#1", "admitted c1#1"]


def share_eight_cpus(pool, weight):
    queues = {name: queue("c", cpu=0, reclaim="Any", more={"weight": weight}) for name in "ab"}
    cohorts = {"c": {"quotas": [{"flavor": "default", "nominal": {"cpu": 8}}]}}
    pool.apply(queues, cohorts=cohorts, fairSharing=True, evictionGraceSeconds=0)


def test_queues_of_weight_zero_do_not_trade_places(pool):
    share_eight_cpus(pool, weight=0)
    pool.submit("a1", cpu=8)

    assert pool.submit("b1", "b", cpu=8) == ["queued b1"]
    assert 0 < pool.status("a")["share"] < float("inf")


def test_huge_weights_settle_at_equal_shares(pool):
    share_eight_cpus(pool, weight=10_000_000)
    pool.send(*(submission(f"a{n}", cpu=1) for n in range(8)))
    pool.send(*(submission(f"b{n}", "b", cpu=1) for n in range(8)))

    assert len(evictions(pool)) == 4
    assert [pool.status(name)["admitted"] for name in "ab"] == [4, 4]


def test_a_small_loan_does_not_round_to_nothing(pool):
    guest = queue("c", cpu=1_000_000, more={"weight": 1000})
    queues = {"owner": queue("c", cpu=1, reclaim="Any"), "guest": guest}
    pool.apply(queues, fairSharing=True, evictionGraceSeconds=0)
    pool.submit("large", "guest", cpu=1_000_000, priority=10)
    pool.submit("small", "guest", cpu=1)

    assert pool.submit("mine", "owner", cpu=1) == [
        "queued mine",
        "evicted small#1 CohortReclamation by mine",
        "requeued small#1",
        "admitted mine#1",
    ]


def test_huge_amounts_do_not_wrap_and_negative_ones_make_no_room(pool):
    pool.apply({"vast": queue(cpu="1E"), "a": queue(cpu=4)})

    assert pool.submit("fits", "vast", cpu=3) == ["queued fits", "admitted fits#1"]
    assert pool.submit("huge", cpu="4E", count=4) == ["queued huge"]
    with pytest.raises(InvalidEvent, match="negative"):
        decode_event(json.dumps(submission("minus", cpu=-4)).encode())
    assert pool.submit("eight", cpu=8) == ["queued eight"]
    assert pool.status("a")["usage"] == {"default": {"cpu": 0}}


def test_use_does_not_vanish_with_its_quota(pool):
    pool.apply({name: queue("c", gpu=4, cpu=4) for name in "ab"})
    pool.submit("six", gpu=6)

    assert pool.apply({"a": queue("c", cpu=4), "b": queue("c", gpu=4, cpu=4)}) == []
    assert pool.submit("four", "b", gpu=4) == ["queued four"]
    assert pool.tell("completed", "six") == ["finished six#1 Succeeded", "admitted four#1"]
    assert pool.status("a")["usage"] == {"default": {"cpu": 0}}


@pytest.mark.parametrize("cpus", [8, 9])
def test_small_work_does_not_starve_large_work_that_can_fit(pool, cpus):
    pool.apply({"a": queue(cpu=8)})
    for second in range(0, 490, 10):
        admissions = (d for d in pool.decisions if d["type"] == "workload.admitted")
        ended = [d["id"] for d in admissions if d["time"] == (second - 80) * 1000]
        events = [{"type": "workload.completed", "id": id, "attempt": 1} for id in ended]
        events += [submission("large", cpu=cpus)] if second == 100 else []
        pool.send(*events, submission(f"s{second}", cpu=1), at=second)
        if second in (390, 400):
            held = {"default": {"cpu": 8}} if (second, cpus) == (400, 8) else {}
            assert pool.status("a")["reserved"] == held

    if cpus == 8:
        assert pool.last("admitted", "large")["time"] == 470_000
    else:
        assert pool.why("large")["reason"] == "ExceedsMaxQuota"
        assert pool.last("admitted", "s480")["time"] == 480_000


def test_nothing_is_evicted_where_no_node_could_be_freed(pool):
    classes = {"protected": {"priority": 0, "preemptible": False}}
    pool.apply({"a": queue(gpu=8, within="LowerPriority")}, classes=classes, placement="Pack")
    for node in ("n1", "n2"):
        pool.node(node, gpu=4)
        pool.submit(f"safe-{node}", gpu=2, priorityClass="protected")
        pool.submit(f"plain-{node}", gpu=2)

    assert pool.submit("whole", gpu=4, priority=100) == ["queued whole"]
    assert pool.wait(1000) == []


def test_a_node_whose_capacity_blinks_keeps_its_work(pool):
    pool.apply({"a": queue(gpu=8)}, placement="Pack")
    pool.node("n1", gpu=8, static=False)
    pool.send(submission("one", gpu=2), submission("two", gpu=2))

    assert pool.node("n1", gpu=0, static=False, at=10) == []
    assert pool.submit("new", gpu=4, at=15) == ["queued new"]
    assert pool.send(stats("n1", gpu=8, static=False), at=20) == ["admitted new#1 on n1"]
    assert pool.last("admitted", "new")["podSets"][0]["devices"] == {GPU: [[4, 5, 6, 7]]}


@pytest.mark.parametrize("parents", [{"x": "y", "y": "x"}, {"x": "x"}])
def test_a_ring_of_cohorts_is_rejected_and_the_old_config_goes_on(pool, parents):
    pool.apply({"a": queue(cpu=2)})
    pool.submit("first", cpu=1)
    cohorts = {name: {"parent": parent} for name, parent in parents.items()}

    assert pool.send({"type": "config.applied", "config": {"cohorts": cohorts}}) == [
        "config.rejected"
    ]
    assert "ring" in pool.decisions[-1]["message"]
    assert all(name in pool.decisions[-1]["message"] for name in parents)
    assert pool.submit("second", cpu=1) == ["queued second", "admitted second#1"]
