"""A request says who asks, and may be bound to one user's work."""

import pytest

from tests.engine.harness import queue

CHANGES = [
    {"type": "workload.cancelled"},
    {"type": "workload.reprioritized", "priority": 3},
    {"type": "workload.held"},
    {"type": "workload.released", "gate": "data"},
]


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change["type"])
@pytest.mark.parametrize("id", ["job", "sweep", "sweep-7"])
def test_a_change_that_is_bound_to_a_user_touches_only_their_work(pool, change, id):
    pool.apply({"a": queue(cpu=1)})
    pool.submit("job", cpu=1, user="ada", gates=["data"])
    pool.submit("sweep", cpu=1, user="ada", gates=["data"], array={"indexes": "0-9"})
    before = pool.why(id)
    assert pool.ask(change | {"id": id, "ifUser": "bo"}) == "Refused NotAllowed"
    assert pool.why(id) == before
    assert pool.ask(change | {"id": id, "ifUser": "ada"}) == "Applied"


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change["type"])
def test_such_a_change_lies_in_wait_for_nobody(pool, change):
    pool.apply({"a": queue(cpu=1)})
    assert pool.ask(change | {"id": "job", "ifUser": "bo"}) == "Refused UnknownId"
    assert pool.submit("job", cpu=1, user="ada") == ["queued job", "admitted job#1"]


def test_a_cancel_that_was_meant_for_an_earlier_use_of_the_id_spares_the_next_users(pool):
    pool.apply({"a": queue(cpu=1)}, idRetentionSeconds=1)
    late = {"type": "workload.cancelled", "id": "job", "ifUser": "bo"}
    pool.submit("job", cpu=1, user="bo")
    pool.tell("completed", "job")
    assert pool.ask(late) == "Repeated AlreadyFinished"
    pool.submit("job", cpu=1, user="ada", at=5)
    assert pool.ask(late) == "Refused NotAllowed"


def test_why_and_the_decisions_name_who_cancelled(pool):
    pool.apply({"a": queue(cpu=2, within="LowerPriority")})
    for id in "preempted", "running", "waiting":
        pool.submit(id, cpu=1, priority=-(id == "preempted") - 2 * (id == "waiting"))
    pool.submit("sweep", cpu=2, priority=-5, array={"indexes": "0-2"})
    assert "evicted preempted#1 InQueuePreemption by x" in pool.submit("x", cpu=1, priority=9)
    for id in "sweep", "waiting", "running", "preempted":
        pool.tell("cancelled", id, user="ada")
        pool.tell("cancelled", id, user="too late")
    assert "it was withdrawn by ada" in pool.why("running")["summary"]
    assert pool.why("preempted")["summary"].endswith("It was also cancelled by ada.")
    pool.tell("stopped", "running")
    pool.wait(until=60)

    for id in "waiting", "running", "preempted", "sweep", "sweep-2":
        why = pool.why(id)
        assert why["cancelledBy"] == "ada"
        assert why["summary"].startswith(f"{id} was cancelled") and " by ada" in why["summary"]
    ends = [decision for decision in pool.decisions if decision["type"].endswith(".finished")]
    assert [end["cancelledBy"] for end in ends] == ["ada"] * 7
    assert pool.why("running")["reason"] == "Cancelled"


def test_a_rejection_says_whose_it_was(pool):
    pool.apply({"a": queue(cpu=1)})
    pool.submit("job", "b", cpu=1, user="ada", name="train")
    assert pool.last("rejected", "job").items() >= {"user": "ada", "name": "train"}.items()
