"""What the engine does for agents that run commands."""

import pytest

from tests.engine.harness import GPU, queue, stats, submission

COMMAND = {"payload": {"command": ["true"]}}
REPORTER = {"runsCommands": False}
FAULT = {"outcome": "Failed", "reason": "NodeFault", "message": "the disk is full"}


def states(pool):
    return {node.node: node.state for node in pool.engine.view.nodes()}


def test_a_command_goes_only_to_an_agent_that_runs_it(pool):
    pool.apply({"a": {}}, placement="Pack")
    pool.node("reporter", cpu=8, more=REPORTER)
    assert pool.submit("job", cpu=1, **COMMAND) == ["queued job"]
    why = pool.why("job")
    assert "do not run commands" in why["summary"]
    assert "berth agent --run" in why["remedies"][0]
    assert pool.submit("other", cpu=1, payload={"image": "x"})[1] == "admitted other#1 on reporter"
    assert pool.node("runner", cpu=64) == ["admitted job#1 on runner"]


def test_a_fault_closes_the_node_and_costs_neither_a_retry_nor_a_requeue(pool):
    pool.apply({"a": {}}, placement="Pack")
    pool.node("bad", cpu=1, static=False)
    pool.submit("job", cpu=1, maxRequeues=0)
    assert pool.tell("completed", "job", **FAULT) == ["requeued job#1"]
    assert states(pool) == {"bad": "faulty"}
    assert "the disk is full" in pool.engine.view.nodes()[0].detail
    assert pool.node("bad", cpu=1, static=False, more={"fault": "still full"}) == []
    assert pool.node("bad", cpu=1, static=False) == ["admitted job#2 on bad"]


def test_a_fault_on_one_node_stops_the_rest_of_a_gang(pool):
    pool.apply({"a": {}}, placement="Pack")
    pool.send(*(stats(name, cpu=1, static=False) for name in ("n1", "n2", "n3")))
    pool.submit("gang", cpu=1, count=2)
    assert pool.tell("completed", "gang", node="n1", **FAULT) == ["evicted gang#1 NodeLost"]
    assert pool.tell("stopped", "gang", node="n2") == [
        "requeued gang#1",
        "admitted gang#2 on n2,n3",
    ]


def test_a_fault_that_closes_no_node_backs_off(pool):
    pool.apply({"a": queue(cpu=1)})
    pool.submit("job", cpu=1)
    assert pool.tell("completed", "job", **FAULT) == ["requeued job#1"]
    assert pool.wait(1) == ["admitted job#2"]


@pytest.mark.parametrize(
    ("asked", "given"),
    [
        ({}, {"cpu": 1, "memory": 10}),
        ({GPU: 2}, {"cpu": 8, "memory": 10, GPU: 2}),
        ({GPU: 0.5, "memory": 3}, {"cpu": 2, "memory": 3, GPU: 0.5}),
        ({GPU: 1, "cpu": 0}, {"cpu": 0, "memory": 10, GPU: 1}),
    ],
)
def test_a_queue_fills_in_the_requests_that_are_left_out(pool, asked, given):
    defaults = {"defaultRequests": {"cpu": 1, "memory": 10}, "defaultRequestsPerDevice": {"cpu": 4}}
    pool.apply({"a": queue(cpu=99, memory=99, gpu=9, more=defaults)})
    pool.auditor.event = lambda _: None  # It would compare the admission with the submission.
    pool.send(
        submission("short", requests=asked), submission("long", podSets=[{"requests": asked}])
    )
    for name in "short", "long":
        assert pool.last("admitted", name)["podSets"][0]["requests"] == given


def test_running_out_of_time_uses_a_retry_if_the_workload_asks_for_that(pool):
    pool.apply({"a": queue(cpu=1)}, evictionGraceSeconds=0)
    pool.submit("job", cpu=1, maxRuntimeSeconds=10, maxRetries=1, retryOnTimeout=True)
    assert pool.wait(10) == ["evicted job#1 RuntimeExceeded", "requeued job#1", "admitted job#2"]
    assert pool.wait(20) == ["evicted job#2 RuntimeExceeded", "finished job#2 Failed"]


def test_a_gangs_usage_is_added_up_and_its_failure_is_named(pool):
    pool.apply({"a": {}}, placement="Pack")
    pool.send(stats("n1", cpu=2), stats("n2", cpu=2))
    taken = pool.submit("gang", cpu=1, count=2, pods={"onePerNode": True})
    assert taken[1] == "admitted gang#1 on n1,n2"
    failure = {"outcome": "Failed", "reason": "OutOfMemory"}
    pool.tell("completed", "gang", node="n1", cpuSeconds=1.5, peakMemoryBytes=700, **failure)
    pool.tell("stopped", "gang", node="n2", cpuSeconds=2, peakMemoryBytes=300)
    assert pool.last("finished", "gang")["reason"] == "OutOfMemory"
    assert pool.why("gang")["usage"] == {"cpuSeconds": 3.5, "peakMemoryBytes": 700}
