"""`after`: what meets a dependency, what fails it, and what may not be asked."""

import pytest

from berth.engine.handlers import workflows
from tests.engine.harness import Pool, queue, submission


def after(*ids, when="Succeeded", **more):
    return [{"id": id, "when": when, **more} for id in ids]


def job(id, *parents, when="Succeeded", **fields):
    return submission(id, cpu=1, after=after(*parents, when=when), **fields)


@pytest.fixture
def pool(pool):
    pool.apply({"a": queue(cpu=4)}, evictionGraceSeconds=0)
    return pool


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    ("end", "met"),
    [
        ("succeeds", {"Succeeded", "Finished", "Started"}),
        ("fails", {"NotSucceeded", "Finished", "Started"}),
        ("is cancelled unstarted", {"NotSucceeded", "Finished"}),
    ],
)
def test_each_condition_on_each_end(pool, end, met, is_late):
    whens = ["Succeeded", "NotSucceeded", "Finished", "Started"]
    children = [job(when, "parent", when=when) for when in whens]
    pool.send(job("parent"), *([] if is_late else children))
    if end == "is cancelled unstarted":
        pool.tell("cancelled", "parent")
    else:
        pool.tell("completed", "parent", outcome="Succeeded" if end == "succeeds" else "Failed")
    if is_late:
        pool.send(*children)
    assert {when for when in whens if pool.why(when)["state"] == "admitted"} == met
    for when in set(whens) - met:
        finished = pool.last("finished", when)
        assert (finished["outcome"], finished["reason"], finished["by"]) == (
            *("Cancelled", "DependencyFailed", "parent"),
        )
        assert "depends on parent" in pool.why(when)["summary"]


def test_started_means_reported_as_started(pool):
    assert pool.send(job("server"), job("client", "server", when="Started"))[2:] == [
        "admitted server#1"
    ]
    assert pool.tell("started", "server") == ["admitted client#1"]


def test_all_must_hold_and_only_a_final_outcome_counts(pool):
    pool.send(job("x", maxRetries=1), job("y"), job("child", "x", "y"))
    assert pool.tell("completed", "x", outcome="Failed") == ["requeued x#1", "admitted x#2"]
    assert pool.tell("completed", "x") == ["finished x#2 Succeeded"]
    assert pool.tell("completed", "y") == ["finished y#1 Succeeded", "admitted child#1"]


def test_ineligible_work_holds_nothing_evicts_nobody_and_blocks_no_line(pool):
    strict = queue(cpu=2, within="LowerPriority", more={"queueingStrategy": "StrictFIFO"})
    pool.apply({"a": strict}, reserveAfterSeconds=0)
    pool.send(job("parent"), submission("big", cpu=2, priority=9, after=after("parent")))
    assert pool.submit("small", cpu=1, at=1000) == ["queued small", "admitted small#1"]
    status = pool.status("a")
    assert (status["pending"], status["ineligible"]) == (1, 1)
    assert status["blocked"] == {"AwaitingDependency": 1}
    assert (status["reserved"], status["unmetDemand"], status["oldestPendingTime"]) == (
        {},
        {},
        None,
    )


def test_it_keeps_its_place_but_its_wait_begins_when_it_is_eligible(pool):
    pool.apply({"a": queue(cpu=2, more={"maxPending": 2})}, reserveAfterSeconds=100)
    pool.send(job("parent"), job("other"))
    pool.send(submission("child", cpu=2, after=after("parent")), submission("later", cpu=2))
    assert pool.last("queued", "child")["ineligible"]
    assert pool.submit("full", cpu=1) == ["rejected full QueueFull"]
    pool.tell("completed", "parent", at=500)
    why = pool.why("child")
    assert (why["position"], why["waitingSince"], why["reservedFrom"]) == (1, 500_000, 600_000)
    assert pool.tell("completed", "other", at=501)[1:] == ["admitted child#1"]
    assert pool.last("admitted", "child")["eligibleTime"] == 500_000


def test_a_child_may_be_read_before_its_parent(pool):
    assert pool.send(job("child", "parent", when="Finished")) == ["queued child"]
    assert "knows no parent, and cancels it in 5m" in pool.why("child")["summary"]
    pool.send(job("parent"), at=299)
    assert pool.wait(10_000) == []
    assert pool.tell("completed", "parent")[1:] == ["admitted child#1"]


@pytest.mark.parametrize("when", ["Succeeded", "NotSucceeded", "Finished", "Started"])
@pytest.mark.parametrize("parent", ["never sent", "rejected", "forgotten"])
def test_unknown_never_means_met(pool, parent, when):
    pool.apply({"a": queue(cpu=4)}, idRetentionSeconds=1, dependencyWaitSeconds=20)
    if parent == "forgotten":
        pool.send(job("parent"))
        pool.tell("completed", "parent")
    pool.send(job("child", "parent", when=when), at=10)
    if parent == "rejected":
        pool.submit("parent", "nowhere", cpu=1)
    assert pool.wait(29.999) == []
    assert pool.wait(30) == ["finished child UnknownDependency Cancelled by parent"]


def test_what_is_met_stays_met_when_the_id_is_forgotten_and_used_again(pool):
    pool.apply({"a": queue(cpu=4)}, idRetentionSeconds=0)
    pool.send(job("x"), job("y"), job("child", "x", "y"))
    pool.tell("completed", "x")
    pool.send(job("x"), at=1000)
    assert pool.tell("completed", "x", outcome="Failed") == ["finished x#1 Failed"]
    assert pool.tell("completed", "y")[1:] == ["admitted child#1"]


def test_a_failure_cascades_down_a_long_chain():
    pool = Pool(twin=False)
    pool.apply({"a": queue(cpu=1)})
    pool.send(job("0"), *(job(str(n), str(n - 1)) for n in range(1, 3000)))
    assert pool.why("2999")["rootCause"] == "0"
    decided = pool.tell("completed", "0", outcome="Failed")
    assert decided[1:] == [
        f"finished {n} DependencyFailed Cancelled by {n - 1}" for n in range(1, 3000)
    ]


@pytest.mark.parametrize("length", [1, 2, 11, 2000])
def test_the_submission_that_closes_a_cycle_is_rejected(length):
    pool = Pool(twin=False)
    pool.apply({"a": queue(cpu=1)})
    pool.send(*(job(str(n), str(n - 1)) for n in range(1, length)))
    assert pool.send(job("0", str(length - 1))) == ["rejected 0 DependencyCycle"]
    assert pool.send(job("0")) == ["queued 0", "admitted 0#1"]
    pool.engine.check()


@pytest.mark.parametrize("units", [1, 3000])
def test_a_cycle_too_long_for_its_step_ends_in_a_cancel(pool, monkeypatch, units):
    monkeypatch.setattr("berth.engine.engine.STEP_UNITS", units)
    monkeypatch.setattr("berth.engine.lifecycle.follow_ups._EDGES_A_PIECE", 1)
    monkeypatch.setattr("berth.engine.engine.LOOKUPS_A_STEP", 0)
    monkeypatch.setattr(workflows, "_OWN_LOOKUPS", 80)
    pool.send(*(job(str(n), str(n - 1)) for n in range(1, 9)))
    decided = pool.send(job("0", "8"))
    assert decided[:2] == ["queued 0", "finished 0 DependencyCycle Cancelled"]
    assert len(decided) == 10


def test_a_diamond_is_no_cycle_in_any_order(pool):
    decided = pool.send(job("d", "b", "c"), job("c", "a"), job("a"), job("b", "a"))
    assert decided == [*(f"queued {id}" for id in "dcab"), "admitted a#1"]


def test_a_tenant_depends_only_on_its_own_ids(pool):
    pool.apply({"a": queue(cpu=4, more={"tenant": "t"})})
    assert pool.send(job("t/x", "u/secret", tenant="t")) == ["rejected t/x NotAllowed"]
    assert pool.send(job("t/x", "t/y", tenant="t")) == ["queued t/x"]


def test_a_thousand_parents(pool):
    parents = [str(n) for n in range(1000)]
    pool.send(job("child", *parents, when="Finished"))
    cancels = [{"type": "workload.cancelled", "id": id} for id in parents]
    pool.send(*cancels[1:], *map(job, parents))
    assert pool.why("child")["waitsFor"] == ["0"]
    assert pool.tell("completed", "0")[1:] == ["admitted child#1"]


def test_why_goes_down_to_the_ancestor_that_is_stuck(pool):
    pool.send(job("runs"), submission("huge", cpu=9), job("mid", "huge"), job("end", "runs", "mid"))
    why = pool.why("end")
    assert (why["reason"], why["waitsFor"]) == ("AwaitingDependency", ["runs", "mid"])
    assert why["rootCause"] == "huge"
    assert why["summary"].startswith(
        "end is waiting: it needs runs to succeed, mid to succeed. huge is waiting: "
    )
    assert why["remedies"][0].startswith("For huge: ")
