"""Work goes round a broken node, the node is closed, and broken work closes nothing."""

import json
import random
from collections import Counter
from heapq import heappop, heappush

import pytest

from berth.engine import Engine
from berth.model.decisions import Admitted, Finished
from berth.wire.events import decode_event
from tests.engine.harness import queue, stats, submission

DAY = 86_400


def fleet(pool, *names, **settings):
    pool.apply({"a": {}}, placement="Pack", **settings)
    pool.send(*(stats(name, gpu=1) for name in names))


def states(engine):
    return {node.node: node.state for node in engine.view.nodes()}


class PretendFleet:
    """Runs what is admitted. `fate(id, attempt, node)` gives its seconds and whether it fails."""

    def __init__(self, nodes, fate, gpus=1):
        self.engine, self._fate, self._due = Engine(), fate, []
        self.outcomes, self.failures, self.closed = {}, Counter(), {}
        self.most_closed = self._serial = 0
        config = {"queues": {"a": {}}, "settings": {"placement": "Pack"}}
        self.at(0, {"type": "config.applied", "config": config})
        for name in nodes:
            self.at(0, stats(name, gpu=gpus))

    def at(self, seconds, event):
        self._serial += 1
        heappush(self._due, (round(seconds * 1000), self._serial, event))

    def run(self, until=DAY):
        while True:
            timer = self.engine.next_deadline()
            if self._due and (timer is None or self._due[0][0] <= timer):
                now, _, event = heappop(self._due)
                self._take(self.engine.advance([decode_event(json.dumps(event).encode())], now))
                if event.get("outcome") == "Failed":
                    self.failures[event["node"]] += 1
            elif timer is not None and timer <= until * 1000:
                self._take(self.engine.advance([], timer))
            else:
                return self
            if self.engine.view.pool().nodes["faulty"]:
                closed = [name for name, state in states(self.engine).items() if state == "faulty"]
                self.closed = {name: self.failures[name] for name in closed} | self.closed
                self.most_closed = max(self.most_closed, len(closed))

    def _take(self, decisions):
        for each in decisions:
            if isinstance(each, Finished):
                self.outcomes[each.id] = each.outcome
            elif isinstance(each, Admitted):
                (node,) = each.pod_sets[0].nodes
                seconds, fails = self._fate(each.id, each.attempt, node)
                report = {"type": "workload.completed", "id": each.id, "attempt": each.attempt}
                report |= {"node": node, "outcome": "Failed" if fails else "Succeeded"}
                self.at(each.time / 1000 + seconds, report)


@pytest.mark.parametrize("seconds", [1, 60, 3600])
def test_one_black_hole_fails_nobody_and_is_closed(seconds):
    world = PretendFleet(
        ["bad", "good"], lambda _, __, n: (0.2, True) if n == "bad" else (seconds, False)
    )
    for n in range(6):
        world.at(0, submission(f"t{n}", gpu=1, maxRetries=2))
    world.run()
    assert Counter(world.outcomes.values()) == {"Succeeded": 6}
    assert list(world.closed) == ["bad"]


@pytest.mark.parametrize(
    ("seed", "layout", "gap", "users", "failing_after"),
    [
        (0, "scattered", 0, 1, (0.2, 0.2)),
        (1, "first", 0, 20, (1, 30)),
        (2, "first", 2, 1, (0.1, 2)),
        (3, "last", 1, 3, (0.1, 2)),
        (4, "scattered", 5, 20, (1, 30)),
    ],
)
def test_five_broken_nodes_of_a_hundred_fail_no_job_and_are_closed_after_a_few_failures(
    seed, layout, gap, users, failing_after
):
    rng, names = random.Random(seed), [f"n{n:02}" for n in range(100)]
    bad = {"first": names[:5], "last": names[-5:], "scattered": rng.sample(names[:50], 5)}[layout]

    def fate(id, attempt, node):
        return (rng.uniform(*failing_after), True) if node in bad else (rng.uniform(60, 600), False)

    world = PretendFleet(names, fate)
    for n in range(500):
        world.at(n * gap, submission(f"j{n}", gpu=1, maxRetries=2, user=f"u{n % users}"))
    world.run()
    assert Counter(world.outcomes.values()) == {"Succeeded": 500}
    assert sorted(world.closed) == sorted(bad)
    assert max(world.closed.values()) <= 10


@pytest.mark.parametrize("nodes", [2, 10])
@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize("size", [8, 100])
def test_a_broken_sweep_closes_no_node(nodes, retries, size):
    def fate(id, attempt, node):
        return (0.5, True) if id.startswith("sweep") else (30, False)

    world = PretendFleet([f"n{n}" for n in range(nodes)], fate, gpus=8)
    world.at(
        0, submission("sweep", gpu=1, maxRetries=retries, user="u", array={"indexes": f"1-{size}"})
    )
    for n in range(20):
        world.at(n, submission(f"fine{n}", gpu=1, user="uv"[n % 2]))
    world.run()
    assert Counter(world.outcomes.values()) == {"Succeeded": 20, "Failed": size}
    assert sum(world.failures.values()) == size * (retries + 1)
    assert world.closed == {}


def test_work_that_fails_now_and_then_closes_no_node():
    rng = random.Random(1)
    world = PretendFleet(
        [f"n{n}" for n in range(20)], lambda *_: (rng.uniform(5, 50), rng.random() < 0.1)
    )
    for n in range(1000):
        world.at(0, submission(f"j{n}", gpu=1, maxRetries=5))
    assert world.run().closed == {}


def test_the_fleet_never_closes_itself():
    names = [f"n{n:02}" for n in range(12)]
    world = PretendFleet(names, lambda _, __, node: (1, True) if node < "n09" else (2, False))
    for n in range(300):
        world.at(0, submission(f"j{n}", gpu=1, maxRetries=20))
    assert world.run().most_closed == 3


def test_a_line_with_no_retries_loses_only_a_few_to_a_black_hole():
    world = PretendFleet(
        ["bad", "good"], lambda _, __, n: (0.2, True) if n == "bad" else (5, False)
    )
    for n in range(100):
        world.at(0, submission(f"j{n}", gpu=1))
    assert Counter(world.run().outcomes.values()) == {"Succeeded": 95, "Failed": 5}


def test_failures_of_several_users_close_a_node_with_no_retry_at_all():
    world = PretendFleet(
        ["bad", "good"], lambda _, __, n: (0.2, True) if n == "bad" else (5, False)
    )
    for n in range(30):
        world.at(0, submission(f"j{n}", gpu=1, user=f"u{n % 4}"))
    assert world.run().closed == {"bad": 5}


def test_failing_by_hand_again_and_again_holds_nobody_back(pool):
    fleet(pool, "n1", "n2")
    pool.send(submission("long", gpu=1))
    for n in range(8):
        assert pool.submit(f"try{n}", gpu=1, at=10 * n + 10)[1] == f"admitted try{n}#1 on n2"
        pool.tell("completed", f"try{n}", outcome="Failed", at=10 * n + 11)


@pytest.mark.parametrize(
    "report", [{"kind": "completed", "outcome": "Failed"}, {"kind": "stopped"}]
)
def test_work_waits_for_another_node_that_could_hold_it(pool, report):
    fleet(pool, "n1", "n2")
    pool.send(submission("job", gpu=1, maxRetries=1), submission("other", gpu=1))
    pool.tell(id="job", **report)

    assert pool.wait(600) == []
    assert pool.why("job")["summary"].endswith("It keeps off n1, where an attempt failed.")
    assert pool.tell("completed", "other")[1] == "admitted job#2 on n2"


def test_it_does_not_wait_for_ever_or_for_a_node_that_is_gone(pool):
    fleet(pool, "n1", "n2", brokenNodes={"avoidSeconds": 100})
    pool.send(submission("job", gpu=1, maxRetries=2), submission("other", gpu=1))
    pool.tell("completed", "job", outcome="Failed")
    assert pool.wait(99.999) == []
    assert pool.wait(100) == ["admitted job#2 on n1"]

    pool.tell("completed", "job", outcome="Failed")
    assert pool.send({"type": "node.cordoned", "node": "n2"}, at=110) == ["admitted job#3 on n1"]


def test_it_waits_for_another_flavor_rather_than_go_back(pool):
    flavors = {name: {"nodeLabels": {"kind": name}} for name in "xy"}
    quotas = [{"flavor": name, "nominal": {"cpu": 1}} for name in "xy"]
    pool.apply({"a": {"quotas": quotas}}, flavors=flavors, placement="Pack")
    pool.send(*(stats(name, cpu=1, labels={"kind": name}) for name in "xy"))
    pool.submit("job", cpu=1, maxRetries=1)
    pool.tell("completed", "job", outcome="Failed")
    assert pool.wait(1) == ["admitted job#2 on y"]


def test_work_that_does_not_start_goes_to_another_node(pool):
    fleet(pool, "a-wedged", "b-healthy", startTimeoutSeconds=60)
    pool.submit("x", gpu=1)
    assert pool.wait(91) == [
        "evicted x#1 StartTimeout",
        "requeued x#1",
        "admitted x#2 on b-healthy",
    ]


def test_work_that_never_starts_backs_off_and_lets_the_next_in(pool):
    pool.apply({"a": queue(gpu=4)}, startTimeoutSeconds=60, evictionGraceSeconds=0)
    pool.send(submission("never", gpu=4), submission("fine", gpu=4))
    assert pool.wait(60) == ["evicted never#1 StartTimeout", "requeued never#1", "admitted fine#1"]
    assert "did not start in time" in pool.why("never")["summary"]


def close_bad(pool):
    """Four fail on `bad`, and three of them go on to succeed on `good`."""
    fleet(pool, "bad", "good")
    pool.send(*(submission(f"t{n}", gpu=1, maxRetries=1) for n in range(5)))
    for id in "t0", "t2", "t3", "t4":
        pool.tell("completed", id, outcome="Failed")
    pool.wait(1)
    for id in "t1", "t0", "t2":
        pool.tell("completed", id)
    assert states(pool.engine)["bad"] == "ready"
    assert pool.tell("completed", "t3")[1] == "admitted t4#2 on good"


def test_a_closed_node_says_why_and_what_failed_there_costs_no_retry(pool):
    close_bad(pool)
    bad = next(iter(pool.engine.view.nodes()))
    assert (bad.state, bad.retry_time) == ("faulty", 601_000)
    assert "4 workloads failed here in a row and such work succeeds elsewhere" in bad.detail

    assert pool.tell("completed", "t4", outcome="Failed") == ["requeued t4#2"]
    pool.wait(10)
    assert pool.tell("completed", "t4", outcome="Failed") == ["finished t4#3 Failed"]


def test_a_closed_node_is_tried_again_at_no_risk_and_for_longer_each_time(pool):
    close_bad(pool)
    pool.submit("probe", gpu=1)
    assert pool.wait(601) == ["admitted probe#1 on bad"]
    assert pool.tell("completed", "probe", outcome="Failed") == ["requeued probe#1"]

    pool.submit("next", gpu=1)
    assert pool.wait(1800.999) == []
    assert pool.wait(1801) == ["admitted next#1 on bad"]
    pool.tell("completed", "next")
    pool.submit("own-fault", gpu=1)
    assert pool.tell("completed", "own-fault", outcome="Failed") == ["finished own-fault#1 Failed"]
    assert states(pool.engine)["bad"] == "ready"


def test_an_operator_can_reopen_it_at_once(pool):
    close_bad(pool)
    pool.submit("job", gpu=1)
    assert pool.ask({"type": "node.cordoned", "node": "bad", "cordoned": False}) == "Applied"
    assert pool.last("admitted", "job")["podSets"][0]["nodes"] == {"bad": 1}


def test_an_agent_that_stops_all_its_work_once_is_not_closed(pool):
    fleet(pool)
    pool.send(stats("n1", gpu=6), *(submission(f"j{n}", gpu=1) for n in range(6)))
    pool.node("n2", gpu=6, at=50)
    pool.send(*({"type": "workload.stopped", "id": f"j{n}", "attempt": 1} for n in range(6)))
    pool.wait(51)
    pool.send(*({"type": "workload.completed", "id": f"j{n}", "attempt": 2} for n in range(6)))
    assert states(pool.engine) == {"n1": "ready", "n2": "ready"}


def test_it_can_all_be_turned_off(pool):
    fleet(pool, "n1", "n2", brokenNodes=None)
    pool.send(submission("job", gpu=1, maxRetries=1), submission("other", gpu=1))
    assert pool.tell("completed", "job", outcome="Failed")[1] == "admitted job#2 on n1"
