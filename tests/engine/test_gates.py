"""Gates, start times and planned maintenance."""

import json

import pytest

from berth.wire.events import InvalidEvent, decode_record
from tests.engine.harness import queue, submission
from tests.engine.test_arrays import admitted, array


def gate(kind, id, **fields):
    return {"type": f"workload.{kind}", "id": id, **fields}


def cordon(node, start=None, end=None, **fields):
    times = {name: 1000 * t for name, t in [("startTime", start), ("endTime", end)] if t}
    return {"type": "node.cordoned", "node": node, **times, **fields}


@pytest.fixture
def pool(pool):
    pool.apply({"a": queue(cpu=2, within="LowerPriority")})
    return pool


def test_not_before_a_time(pool):
    assert pool.submit("job", cpu=1, notBeforeTime=60_000) == ["queued job"]
    assert pool.why("job")["summary"] == "job is waiting: it may not start for another 1m."
    assert pool.wait(59.999) == []
    assert pool.wait(60) == ["admitted job#1"]
    assert pool.submit("past", cpu=1, notBeforeTime=1) == ["queued past", "admitted past#1"]


def test_each_gate_must_be_lifted(pool):
    pool.submit("job", cpu=1, gates=["data", "approval"])
    assert pool.ask(gate("released", "job", gate="dat")) == "Repeated UnknownGate"
    assert pool.send(gate("released", "job", gate="data")) == []
    assert pool.why("job")["remedies"] == ["Release it with `berth release job --gate approval`."]
    assert pool.send(gate("released", "job", gate="approval")) == ["admitted job#1"]


def test_a_hold_binds_only_the_next_attempt_of_running_work(pool):
    pool.submit("job", cpu=1, maxRetries=1)
    assert pool.send(gate("held", "job")) == []
    assert pool.tell("completed", "job", outcome="Failed") == ["requeued job#1"]
    assert pool.why("job")["reason"] == "Gated"
    assert pool.send(gate("released", "job")) == ["admitted job#2"]


@pytest.mark.parametrize("is_array", [False, True])
def test_a_hold_withdraws_a_claim(pool, is_array):
    pool.submit("low", cpu=2)
    high = (
        array("high", "0", {"priority": 1}) if is_array else submission("high", cpu=2, priority=1)
    )
    assert pool.send(high)[-1].startswith("evicted low#1")
    pool.send(gate("held", "high"))
    assert admitted(pool.tell("stopped", "low")) == ["low"]


def test_what_overtakes_its_submission_still_counts(pool):
    pool.send(gate("released", "x", gate="data"), gate("held", "y"), gate("held", "s-0"))
    jobs = submission("x", cpu=1, gates=["data"]), submission("y", cpu=1), array("s", "0-1")
    assert admitted(pool.send(*jobs, at=5)) == ["x", "s-1"]


def test_only_an_operator_lifts_an_operators_hold(pool):
    pool.apply({"a": queue(cpu=2, more={"tenant": "t"})})
    pool.submit("t/job", cpu=1, gates=["hold"], tenant="t")
    assert pool.ask(gate("held", "t/job", operator=True)) == "Applied"
    assert pool.ask(gate("held", "t/job", tenant="t")) == "Repeated"
    assert pool.ask(gate("released", "t/job", tenant="t")) == "Refused NotAllowed"
    assert pool.ask(gate("released", "t/job")) == "Refused NotAllowed"
    assert pool.send(gate("released", "t/job", operator=True)) == ["admitted t/job#1"]


def test_a_release_that_overtakes_counts_only_for_its_own_tenant(pool):
    pool.apply({"a": queue(cpu=2, more={"tenant": "t"})})
    pool.send(gate("released", "t/job"), gate("released", "t/job", tenant="u"))
    assert pool.submit("t/job", cpu=1, gates=["hold"], tenant="t") == ["queued t/job"]


def test_a_release_that_overtakes_lifts_no_operators_hold_on_an_array(pool):
    pool.send(gate("released", "s-0"), gate("held", "s", operator=True))
    assert admitted(pool.send(array("s", "0-1"))) == []


def test_the_topic_and_not_the_sender_says_who_is_an_operator():
    data = json.dumps(gate("released", "job", operator=True)).encode()
    found = [decode_record(data, topic, 0) for topic in ("workloads", "workloads.t", "config")]
    assert [(each.operator, each.tenant) for each in found] == [
        *((False, None), (False, "t"), (True, None))
    ]
    with pytest.raises(InvalidEvent):
        decode_record(data, "reports", 0)


def test_one_task_of_a_held_array_can_be_tried_first(pool):
    pool.send(array("s", "0-3", {"gates": ["hold"]}))
    assert admitted(pool.send(gate("released", "s-2"))) == ["s-2"]
    assert admitted(pool.tell("completed", "s-2")) == []
    assert admitted(pool.send(gate("released", "s"))) == ["s-0", "s-1"]
    pool.send(gate("held", "s", operator=True))
    assert pool.ask(gate("released", "s-3")) == "Refused NotAllowed"
    assert admitted(pool.tell("completed", "s-0")) == []


@pytest.fixture
def fleet(pool):
    pool.apply({"a": {}}, placement="Pack", evictionGraceSeconds=10, reserveAfterSeconds=0)
    pool.node("n", cpu=2)
    return pool


def test_work_is_backfilled_up_to_maintenance_and_the_node_reopens_after_it(fleet):
    fleet.submit("old", cpu=1)
    assert fleet.ask(cordon("n", 100, 200, reason="firmware")) == "Applied"
    fleet.send(submission("endless", cpu=1), submission("long", cpu=1, maxRuntimeSeconds=91))
    assert "go into maintenance" in fleet.why("long")["summary"]
    assert admitted(fleet.submit("fits", cpu=1, maxRuntimeSeconds=90)) == ["fits"]
    fleet.submit("too-late", cpu=1, maxRuntimeSeconds=50)
    assert admitted(fleet.tell("completed", "fits", at=41)) == []
    (node,) = fleet.engine.view.nodes()
    assert (node.state, node.reason, node.start_time) == ("ready", "firmware", 100_000)

    assert fleet.wait(100) == ["evicted old#1 NodeDrained"]
    assert "firmware" in fleet.last("evicted", "old")["message"]
    assert admitted(fleet.wait(199.999)) == []
    assert admitted(fleet.wait(200)) == ["old", "endless"]


def test_long_work_goes_to_other_nodes_and_is_held_room_only_there(fleet):
    fleet.node("z", cpu=2)
    fleet.send(cordon("n", 1000))
    assert fleet.submit("long", cpu=2)[1:] == ["admitted long#1 on z"]
    fleet.submit("waits", cpu=2)
    assert fleet.submit("short", cpu=2, maxRuntimeSeconds=900)[1:] == ["admitted short#1 on n"]


def test_a_claim_that_waited_too_long_does_not_run_into_maintenance(fleet):
    fleet.apply({"a": queue(within="LowerPriority")}, placement="Pack", evictionGraceSeconds=10)
    fleet.submit("low", cpu=2)
    fleet.send(cordon("n", 100))
    assert fleet.submit("high", cpu=2, priority=1, maxRuntimeSeconds=85)[1].startswith("evicted")
    assert admitted(fleet.wait(10)) == []


def test_maintenance_outlasts_its_node_being_forgotten_and_leaves_a_plain_cordon(fleet):
    fleet.apply({"a": {}}, placement="Pack", forgetNodesAfterSeconds=1)
    fleet.node("m", cpu=3, static=False)
    fleet.send(cordon("m", end=500), cordon("n", end=500), cordon("n"))
    fleet.submit("job", cpu=1)
    fleet.wait(100)
    assert fleet.engine.view.absent_cordons() == ["m"]
    assert fleet.node("m", cpu=3, at=200) == []
    assert fleet.wait(500) == ["admitted job#1 on m"]
    assert [node.state for node in fleet.engine.view.nodes()] == ["ready", "cordoned"]


def test_undoing_calls_off_a_plan_and_one_in_the_past_is_refused(fleet):
    fleet.send(cordon("n", 100, 200), submission("job", cpu=1))
    assert admitted(fleet.send(cordon("n", cordoned=False))) == ["job"]
    assert fleet.wait(300) == []
    assert fleet.ask(cordon("n", 100, 200)) == "Refused Invalid"
