"""A workload from submission to its end."""

import json
import re

import pytest

from berth.engine.lifecycle.table import TRANSITIONS
from berth.wire.codec import encode
from tests.engine.harness import Pool, queue, submission
from tests.support.processes import ROOT


def test_a_preemptor_starts_only_once_its_victim_has_let_go(pool):
    pool.apply({"a": queue(gpu=8, within="LowerPriority")})
    assert pool.submit("sweep", gpu=8) == ["queued sweep", "admitted sweep#1"]

    assert pool.submit("train", gpu=8, priority=100, at=1) == [
        "queued train",
        "evicted sweep#1 InQueuePreemption by train",
    ]
    assert pool.last("evicted", "sweep")["deadline"] == 31_000
    assert pool.tell("stopped", "sweep") == ["requeued sweep#1", "admitted train#1"]
    assert "forced" not in pool.last("requeued", "sweep")
    assert pool.tell("completed", "train") == ["finished train#1 Succeeded", "admitted sweep#2"]


def test_a_victim_that_says_nothing_is_released_at_the_deadline_of_its_class(pool):
    classes = {"slow": {"priority": 0, "evictionGraceSeconds": 600, "default": True}}
    pool.apply({"a": queue(cpu=1, within="LowerPriority")}, classes=classes)
    pool.submit("low", cpu=1)
    pool.submit("high", cpu=1, priority=1)

    assert pool.wait(599.999) == []
    assert pool.wait(700) == ["requeued low#1", "admitted high#1"]
    assert pool.last("requeued", "low") | {"forced": True, "time": 600_000} == pool.decisions[-2]


def test_a_higher_priority_takes_over_a_claim_without_a_second_eviction(pool):
    pool.apply({"a": queue(cpu=1, within="LowerPriority")})
    pool.submit("low", cpu=1)
    pool.submit("middle", cpu=1, priority=1)

    assert pool.submit("top", cpu=1, priority=2) == ["queued top"]
    assert pool.tell("stopped", "low") == ["requeued low#1", "admitted top#1"]


def test_work_that_fits_beside_a_claim_does_not_wait_for_its_victims(pool):
    pool.apply({"a": queue(cpu=10, within="LowerPriority")})
    pool.send(submission("stays", cpu=4, priority=5), submission("goes", cpu=4))
    pool.submit("five", cpu=5, priority=1)

    assert pool.submit("one", cpu=1) == ["queued one", "admitted one#1"]
    assert pool.submit("another", cpu=1) == ["queued another"]


def test_a_repeated_id_is_ignored_until_it_is_forgotten(pool):
    pool.apply({"a": queue(cpu=1)}, idRetentionSeconds=60)
    pool.submit("job", cpu=1)
    assert pool.submit("job", cpu=1) == []
    pool.tell("completed", "job")

    assert pool.submit("job", cpu=1, at=59) == []
    assert pool.submit("job", cpu=1, at=61) == ["queued job", "admitted job#1"]


def test_a_report_about_an_older_attempt_changes_nothing(pool):
    pool.apply({"a": queue(cpu=1)})
    pool.submit("job", cpu=1, maxRetries=1)
    assert pool.tell("completed", "job", outcome="Failed") == ["requeued job#1", "admitted job#2"]

    assert pool.tell("completed", "job", attempt=1) == []
    assert pool.tell("completed", "job", outcome="Failed", exitCode=3) == ["finished job#2 Failed"]
    assert pool.last("finished", "job")["exitCode"] == 3


def test_a_cancel_ends_waiting_work_and_evicts_running_work(pool):
    pool.apply({"a": queue(cpu=1)})
    pool.send(submission("runs", cpu=1), submission("waits", cpu=1))

    assert pool.tell("cancelled", "waits") == ["finished waits Cancelled"]
    assert pool.tell("cancelled", "runs") == ["evicted runs#1 Cancelled"]
    assert pool.tell("stopped", "runs") == ["finished runs#1 Cancelled"]


def test_a_cancel_wins_when_it_overtakes_its_submission(pool):
    pool.apply({"a": queue(cpu=1)})
    assert pool.tell("cancelled", "job") == []
    assert pool.submit("job", cpu=1) == ["queued job", "finished job Cancelled"]


def test_a_cancel_during_an_eviction_ends_the_workload(pool):
    pool.apply({"a": queue(cpu=1, within="LowerPriority")})
    pool.submit("low", cpu=1)
    pool.submit("high", cpu=1, priority=1)

    assert pool.tell("cancelled", "low") == []
    assert pool.tell("stopped", "low") == ["finished low#1 Cancelled", "admitted high#1"]


def test_a_new_priority_moves_a_workload_in_line(pool):
    pool.apply({"a": queue(cpu=1)})
    pool.send(*(submission(id, cpu=1) for id in ("runs", "first", "second")))
    pool.tell("reprioritized", "second", priority=1)

    assert pool.tell("completed", "runs")[1] == "admitted second#1"


def test_an_unasked_stop_requeues_with_a_backoff_that_doubles(pool):
    pool.apply({"a": queue(cpu=1)})
    pool.submit("job", cpu=1)

    assert pool.tell("stopped", "job") == ["requeued job#1"]
    assert pool.wait(1) == ["admitted job#2"]
    pool.tell("stopped", "job")
    assert (pool.wait(2.999), pool.wait(3)) == ([], ["admitted job#3"])


def test_an_eviction_ends_a_workload_that_has_no_requeues_left(pool):
    pool.apply({"a": queue(cpu=1, within="LowerPriority")}, evictionGraceSeconds=0)
    pool.submit("once", cpu=1, maxRequeues=0)
    assert pool.submit("high", cpu=1, priority=1)[2] == "finished once#1 Evicted"


def test_the_run_time_limit_ends_a_workload_unless_it_completes_at_that_instant(pool):
    pool.apply({"a": queue(cpu=2, more={"defaultRuntimeSeconds": 60})})
    pool.send(submission("punctual", cpu=1, maxRuntimeSeconds=60), submission("late", cpu=1))

    assert pool.tell("completed", "punctual", at=60) == [
        "finished punctual#1 Succeeded",
        "evicted late#1 RuntimeExceeded",
    ]
    assert pool.tell("stopped", "late") == ["finished late#1 Failed"]
    assert pool.last("finished", "late")["message"] == "it ran past its limit of 1m"


def test_work_that_never_starts_is_evicted(pool):
    pool.apply({"a": queue(cpu=2)}, startTimeoutSeconds=20)
    pool.send(submission("starts", cpu=1), submission("hangs", cpu=1))
    pool.tell("started", "starts")
    assert pool.wait(20) == ["evicted hangs#1 StartTimeout"]


def test_fresh_work_is_not_preempted_before_its_minimum_run_time(pool):
    policy = {"preemption": {"withinQueue": "LowerPriority", "minRuntimeSeconds": 100}}
    pool.apply({"a": queue(cpu=1, more=policy)})
    pool.submit("low", cpu=1)

    assert pool.submit("high", cpu=1, priority=1, at=5) == ["queued high"]
    assert pool.wait(100) == ["evicted low#1 InQueuePreemption by high"]


def test_workloads_wait_for_the_first_config(pool):
    assert pool.send(submission("early", cpu=1), submission("lost", "nowhere", cpu=1), at=1) == []
    assert pool.apply({"a": queue(cpu=1)}, at=5) == [
        "queued early",
        "rejected lost UnknownQueue",
        "admitted early#1",
    ]
    assert pool.last("queued", "early")["submittedTime"] == 1000


def test_adopted_work_is_charged_even_over_quota(pool):
    pool.apply({"a": queue(cpu=2)})
    adopted = submission("old", cpu=3, pods={"flavors": {"cpu": "default"}})

    assert pool.send(adopted | {"type": "workload.adopted"}) == ["queued old", "admitted old#1"]
    assert pool.last("admitted", "old")["adopted"] is True
    assert pool.submit("new", cpu=1) == ["queued new"]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"priorityClass": "unheard-of"}, "UnknownPriorityClass"),
        ({"priority": 11}, "NotAllowed"),
        ({"maxRuntimeSeconds": 61}, "NotAllowed"),
        ({}, "QueueFull"),
    ],
)
def test_a_rejected_id_can_be_used_again(pool, fields, reason):
    limits = {"maxPriority": 10, "maxPending": 1, "maxRuntimeSeconds": 60}
    pool.apply({"a": queue(cpu=0, more=limits), "b": queue(cpu=1)})
    pool.submit("waits", cpu=1)

    assert pool.submit("job", cpu=1, **fields) == [f"rejected job {reason}"]
    assert pool.submit("job", "b", cpu=1) == ["queued job", "admitted job#1"]


def test_the_diagram_in_the_docs_is_the_transition_table():
    text = (ROOT / "docs/architecture.md").read_text()
    drawn = set(re.findall(r"^ +(\w+) --> (\w+): (\w+)$", text, re.MULTILINE))
    assert drawn == {
        (before.name.title(), after.name.title(), cause.name.lower())
        for (before, cause), after in TRANSITIONS.items()
        if before is not after
    }


def test_far_back_in_a_line_of_like_work_each_keeps_what_is_its_own():
    def sent(n):
        own = {"payload": {"n": n}} if n % 3 else {}
        own |= {"name": f"run {n}"} if n % 4 else {}
        return submission(f"w{n}", cpu=1, user="uv"[n // 10 % 2], maxRetries=n // 30, **own)

    pool = Pool()
    pool.apply({"a": queue(cpu=0)})
    pool.send(*map(sent, range(40)))
    assert pool.ask(sent(37)) == "Repeated"
    assert pool.ask(sent(37) | {"payload": {"n": 38}}) == "Refused IdInUse"
    assert [w.name for w in pool.engine.view.workloads()] == [
        sent(n).get("name") for n in range(40)
    ]
    assert json.loads(encode(pool.engine.view.submission("w35"))) == sent(35)
    pool.tell("cancelled", "w38")
    assert pool.ask(sent(38)) == "Repeated"
    pool.apply({"a": queue(cpu=0)}, evictionGraceSeconds=1)
    pool.apply({"a": queue(cpu=40)}, evictionGraceSeconds=1)
    for n in *range(38), 39:
        admitted, own = pool.last("admitted", f"w{n}"), sent(n)
        expected = own.get("payload"), own.get("name", f"w{n}"), own["user"]
        assert (admitted["payload"], admitted["name"], admitted["user"]) == expected
