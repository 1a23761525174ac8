"""Leases, an attempt's identity, and what decisions tell a downstream system."""

from tests.engine.harness import queue

LEASED = {"a": queue(cpu=1, more={"leaseSeconds": 10})}


def test_the_quota_of_a_silent_consumer_comes_back(pool):
    pool.apply(LEASED, evictionGraceSeconds=5)
    pool.submit("job", cpu=1, maxRequeues=0)
    pool.submit("next", cpu=1)
    assert pool.last("admitted", "job")["leaseSeconds"] == 10
    for second in 9, 18, 27:
        assert pool.tell("started", "job", at=second) == []
    assert pool.wait(36.999) == []
    assert pool.wait(37) == ["evicted job#1 LeaseExpired"]
    assert pool.wait(42) == ["finished job#1 Evicted", "admitted next#1"]
    assert pool.wait(52) == ["evicted next#1 LeaseExpired"]


def test_a_lease_can_be_renewed_before_the_work_has_started(pool):
    pool.apply(LEASED, startTimeoutSeconds=15)
    pool.submit("job", cpu=1)
    assert pool.tell("started", "job", pending=True, at=9) == []
    assert pool.wait(15) == ["evicted job#1 StartTimeout"]


def test_work_on_nodes_has_their_heartbeats_and_needs_no_lease(pool):
    pool.apply(LEASED, placement="Pack")
    pool.node("n", cpu=1)
    pool.submit("job", cpu=1)
    assert "leaseSeconds" not in pool.last("admitted", "job")
    assert pool.wait(1000) == []


def test_a_new_config_never_shortens_the_lease_that_an_admission_named(pool):
    def lease(seconds, **at):
        return pool.apply({"a": queue(cpu=2, more=seconds and {"leaseSeconds": seconds})}, **at)

    lease(None)
    pool.submit("before", cpu=1)
    lease(10)
    pool.submit("job", cpu=1)
    lease(1)
    assert pool.wait(9) == []
    lease(20)
    assert pool.wait(19) == []
    assert pool.wait(20) == ["evicted job#1 LeaseExpired"]


def test_a_late_report_cannot_end_the_next_use_of_its_id(pool):
    pool.apply({"a": queue(cpu=1)}, idRetentionSeconds=1)
    pool.submit("job", cpu=1)
    old = pool.last("admitted", "job")["seq"]
    pool.tell("completed", "job", admissionSeq=old)
    assert pool.submit("job", cpu=1, at=5) == ["queued job", "admitted job#1"]
    for kind in "started", "stopped", "completed":
        assert pool.tell(kind, "job", admissionSeq=old) == []
    assert pool.why("job")["state"] == "admitted"

    pool.tell("cancelled", "job")
    new = pool.last("evicted", "job")["admissionSeq"]
    assert new == pool.last("admitted", "job")["seq"]
    assert pool.tell("stopped", "job", admissionSeq=new) == ["finished job#1 Cancelled"]


def test_decisions_carry_what_was_submitted_and_why_work_is_requeued(pool):
    pool.apply({"a": queue(cpu=1, within="LowerPriority")})
    affinity = [[{"key": "zone", "operator": "In", "values": ["b"]}]]
    told = {"user": "ada", "maxRuntimeSeconds": 600, "uniformityLabel": "rack", "name": "Tune"}
    pool.submit("job", cpu=1, pods={"nodeAffinity": affinity}, maxRetries=1, **told)
    admitted = pool.last("admitted", "job")
    assert admitted | told == admitted
    assert admitted["podSets"][0]["nodeAffinity"] == affinity

    pool.tell("completed", "job", outcome="Failed")
    pool.tell("stopped", "job")
    pool.wait(2)
    pool.submit("high", cpu=1, priority=1)
    pool.tell("stopped", "job")
    reasons = [d["reason"] for d in pool.decisions if d["type"] == "workload.requeued"]
    assert reasons == ["Failed", "Stopped", "InQueuePreemption"]
    pool.tell("cancelled", "job")
    finished = pool.last("finished", "job")
    assert (finished["user"], finished["name"]) == ("ada", "Tune")
