"""Nodes that are lost, restart, run short, are drained and come back."""

import pytest

from berth.model.events import Resumed
from tests.engine.harness import stats, submission

GI = 1 << 30


@pytest.fixture
def pool(pool):
    pool.apply({"a": {}}, placement="Pack", evictionGraceSeconds=10)
    return pool


def beat(node, **more):
    return stats(node, cpu=2, static=False, more=more)


def states(pool):
    return {node.node: node.state for node in pool.engine.view.nodes()}


def test_losing_one_node_evicts_the_whole_gang_and_the_node_can_come_back(pool):
    pool.send(beat("n1"), beat("n2"), submission("gang", cpu=2, count=2))
    pool.send(beat("n1"), at=59)

    assert pool.wait(60) == ["evicted gang#1 NodeLost"]
    assert pool.last("evicted", "gang")["nodes"] == {"n1": 1, "n2": 1}
    assert pool.tell("stopped", "gang", node="n1") == []
    assert pool.wait(70) == ["requeued gang#1"]
    assert pool.send(beat("n2")) == ["admitted gang#2 on n1,n2"]


def test_a_node_that_never_returns_is_forgotten_and_a_static_one_never(pool):
    pool.send(beat("gone"), stats("listed", cpu=1))
    pool.wait(86_459)
    assert states(pool) == {"gone": "lost", "listed": "ready"}
    pool.wait(86_460)
    assert states(pool) == {"listed": "ready"}


def test_nothing_is_evicted_when_most_nodes_fall_silent_together(pool):
    for second, node in enumerate(["n1", "n2", "n3"]):
        pool.send(beat(node), submission(f"on-{node}", cpu=2), at=3 * second)

    assert pool.wait(600) == []
    assert pool.engine.view.pool().nodes_silent
    # Once the others are back, the fault is that node's own, and it gets one more timeout.
    pool.send(beat("n1"), beat("n2"))
    assert pool.send(beat("n1"), beat("n2"), at=659) == []
    assert pool.wait(660) == ["evicted on-n3#1 NodeLost"]


def test_the_schedulers_own_absence_counts_against_nobody(pool):
    pool.apply({"a": {}}, placement="Pack", startTimeoutSeconds=50)
    pool.send(beat("n1"), submission("job", cpu=1))

    assert pool.engine.step([Resumed()], 3_600_000) == []
    assert pool.engine.next_deadline() == 3_650_000


def test_a_restarted_node_has_lost_what_it_does_not_list(pool):
    pool.send(beat("n1", bootId="one"), submission("kept", cpu=1), submission("lost", cpu=1))
    running = [{"id": "kept", "attempt": 1}]
    assert pool.send(beat("n1", bootId="two", running=running)) == ["evicted lost#1 NodeLost"]


def test_started_work_is_lost_only_when_heartbeats_keep_leaving_it_out(pool):
    pool.send(beat("n1"), submission("job", cpu=1), submission("unstarted", cpu=1))
    pool.tell("started", "job")

    assert pool.send(beat("n1", running=[]), at=1) == []
    assert pool.send(beat("n1", running=[]), at=11) == ["evicted job#1 NodeLost"]


def test_a_cordon_outlasts_a_restart_and_a_drain_evicts(pool):
    pool.send(beat("n1"), submission("job", cpu=1))
    cordon = {"type": "node.cordoned", "node": "n1"}

    assert pool.send(cordon, beat("n1", bootId="new"), submission("next", cpu=1)) == ["queued next"]
    assert pool.send(cordon | {"drain": True}) == ["evicted job#1 NodeDrained"]
    assert pool.send(cordon | {"cordoned": False}) == ["admitted next#1 on n1"]


def test_a_removed_node_loses_its_work_and_is_forgotten(pool):
    pool.send(beat("n1"), submission("job", cpu=1))

    assert pool.send({"type": "node.removed", "node": "n1"}) == ["evicted job#1 NodeLost"]
    assert pool.tell("stopped", "job") == ["requeued job#1"]
    assert states(pool) == {}


def memory(available, total=64 * GI):
    return stats("n1", cpu=9, more={"stats": {"memory": {"total": total, "available": available}}})


def test_pressure_closes_a_node_then_evicts_one_at_a_time_and_reopens_late(pool):
    pool.send(memory(32 * GI), submission("high", cpu=1, priority=1), submission("low", cpu=1))

    assert pool.send(memory(GI), submission("new", cpu=1), at=10) == ["queued new"]
    assert pool.send(memory(GI), at=39) == []
    assert pool.send(memory(GI), at=40) == ["evicted low#1 NodePressure"]
    assert pool.send(memory(GI), at=45) == []
    assert pool.tell("stopped", "low", at=46) == ["requeued low#1"]
    assert pool.send(memory(5 * GI), at=50) == pool.send(memory(32 * GI), at=60) == []
    assert (pool.wait(359), pool.wait(360)) == (
        [],
        ["admitted low#2 on n1", "admitted new#1 on n1"],
    )


def test_unknown_stats_are_not_pressure(pool):
    pool.send(memory(0, total=0))
    assert states(pool) == {"n1": "ready"}


def test_a_gang_ends_when_all_its_nodes_have_reported(pool):
    pool.send(beat("n1"), beat("n2"), submission("gang", cpu=2, count=2))

    assert (
        pool.tell("completed", "gang", node="n1") == pool.tell("completed", "gang", node="n1") == []
    )
    assert pool.tell("completed", "gang", node="stranger") == []
    assert pool.tell("completed", "gang", node="n2") == ["finished gang#1 Succeeded"]


def test_one_failed_node_stops_the_rest_of_its_gang(pool):
    pool.send(beat("n1"), beat("n2"), submission("gang", cpu=2, count=2))

    failure = {"node": "n2", "outcome": "Failed", "exitCode": 7}
    assert pool.tell("completed", "gang", **failure) == ["evicted gang#1 GangFailed"]
    assert pool.tell("stopped", "gang", node="n1") == ["finished gang#1 Failed"]
    assert pool.last("finished", "gang")["exitCode"] == 7
