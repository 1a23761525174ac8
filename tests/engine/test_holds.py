"""Room held for work that has waited long, and backfill around it."""

import random

import pytest

from berth.engine import Engine
from tests.engine.harness import Pool, queue, stats, submission

NOW = {"reserveAfterSeconds": 0, "evictionGraceSeconds": 0}


def test_backfill_needs_to_end_in_time_or_to_fit_beside_the_holder(pool):
    pool.apply({"a": queue(cpu=10)}, **NOW)
    pool.submit("runs", cpu=6, maxRuntimeSeconds=100)
    pool.submit("holder", cpu=9)

    assert pool.why("holder")["latestStart"] == 100_000
    assert pool.submit("too-long", cpu=2, maxRuntimeSeconds=101) == ["queued too-long"]
    assert pool.submit("in-time", cpu=2, maxRuntimeSeconds=100)[1:] == ["admitted in-time#1"]
    assert pool.submit("beside", cpu=1)[1:] == ["admitted beside#1"]
    assert pool.submit("no-limit", cpu=1) == ["queued no-limit"]
    assert "admitted holder#1" in pool.wait(100)


@pytest.mark.parametrize(("order", "first"), [("Queue", "long"), ("ShortestFirst", "short")])
def test_the_backfill_order_decides_who_gets_the_held_room(pool, order, first):
    pool.apply({"a": queue(cpu=2)}, backfillOrder=order, **NOW)
    pool.send(submission("runs", cpu=1, maxRuntimeSeconds=100), submission("holder", cpu=2))
    long, short = (
        submission(id, cpu=1, maxRuntimeSeconds=s) for id, s in [("long", 90), ("short", 9)]
    )
    assert pool.send(long, short)[2:] == [f"admitted {first}#1"]


def test_a_hold_binds_borrowers_but_not_owners_and_ends_with_its_cause(pool):
    pool.apply({"a": queue("c", cpu=4), "b": queue("c", cpu=3), "guest": queue("c", cpu=0)}, **NOW)
    pool.submit("loan", "guest", cpu=4)
    pool.submit("holder", cpu=4)

    assert pool.submit("borrower", "guest", cpu=1, priority=9) == ["queued borrower"]
    assert pool.submit("owner", "b", cpu=1)[1:] == ["admitted owner#1"]
    assert pool.tell("cancelled", "holder")[1:] == ["admitted borrower#1"]


def test_two_holders_of_the_same_room_do_not_wait_for_each_other(pool):
    pool.apply({name: queue("c", cpu=2) for name in "ab"}, **NOW)
    pool.submit("runs", cpu=1)
    pool.send(submission("first", "b", cpu=4), submission("second", cpu=4))

    assert pool.tell("completed", "runs")[1:] == ["admitted first#1"]
    assert pool.tell("completed", "first")[1:] == ["admitted second#1"]


def test_only_the_holders_node_is_held(pool):
    pool.apply({"a": {}}, placement="Pack", **NOW)
    pool.send(stats("large", gpu=4), submission("runs", gpu=1), submission("holder", gpu=4))

    assert pool.submit("small", gpu=1) == ["queued small"]
    assert pool.node("small-node", gpu=1) == ["admitted small#1 on small-node"]


def test_holds_leave_the_weights_of_fair_sharing_in_force(pool):
    queues = {"a": queue("c", cpu=0, more={"weight": 3}), "b": queue("c", cpu=0)}
    cohorts = {"c": {"quotas": [{"flavor": "default", "nominal": {"cpu": 8}}]}}
    pool.apply(queues, cohorts=cohorts, fairSharing=True, **NOW)
    pool.send(*(submission(f"b{n}", "b", cpu=1) for n in range(30)))
    pool.send(*(submission(f"a{n}", cpu=1) for n in range(30)))
    for n in range(8):
        pool.tell("completed", f"b{n}")

    assert [pool.status(name)["admitted"] for name in "ab"] == [6, 2]


class Stream:
    """A pool under an endless stream of small work, all of one priority."""

    def __init__(self, seed, placing, names):
        self.rng, self.pool, self.names = random.Random(seed), Pool(twin=False), names
        self.ends = []
        queues = {name: {} if placing else queue("c", gpu=12 // len(names)) for name in names}
        settings = {"placement": "Pack" if placing else "None", "fairSharing": seed % 2 == 0}
        self.pool.apply(queues, reserveAfterSeconds=20, evictionGraceSeconds=0, **settings)
        self.pool.send(*(stats(f"n{n}", gpu=4) for n in range(3)))
        self.seen = 0

    def tick(self, second, *events, limits):
        rng, pool = self.rng, self.pool
        limit = {"maxRuntimeSeconds": rng.choice([12, 40])} if rng.random() < limits else {}
        # Owners are never held back, so only the large workload's own queue and borrowers compete.
        small = submission(f"s{second}", rng.choice(self.names), gpu=rng.randint(1, 2), **limit)
        done = [
            {"type": "workload.completed", "id": id, "attempt": 1}
            for at, id in self.ends
            if at == second
        ]
        pool.send(*done, *events, small, at=second)
        for decision in pool.decisions[self.seen :]:
            if decision["type"] == "workload.admitted":
                self.ends.append((second + rng.randint(6, 12), decision["id"]))
        self.seen = len(pool.decisions)


@pytest.mark.parametrize("placing", [False, True], ids=["quota", "nodes"])
@pytest.mark.parametrize("seed", range(12))
def test_large_work_starts_in_the_end_under_an_endless_stream_of_small(seed, placing):
    stream = Stream(seed, placing, "abc"[: 1 + seed % 3])
    gang = submission("large", gpu=4, count=3 if placing else 3 // len(stream.names))
    for second in range(200):
        stream.tick(second, *([gang] if second == 30 else []), limits=0.5)
    assert stream.pool.last("admitted", "large")["time"] < 200_000


@pytest.mark.parametrize("placing", [False, True], ids=["quota", "nodes"])
@pytest.mark.parametrize("seed", range(8))
def test_backfill_never_delays_a_holder_past_its_promised_time(seed, placing):
    stream, promises = Stream(seed, placing, "a"), {}
    for second in range(200):
        gang = submission(f"g{second}", gpu=4, count=1 + second % 3, maxRuntimeSeconds=15)
        stream.tick(second, *([gang] if second % 25 == 0 else []), limits=1)
        view = Engine(stream.pool.engine.snapshot()).view
        head = next((w.id for w in view.workloads() if w.position == 1), None)
        if head and (promise := view.explain(head, second * 1000).latest_start):
            promises[head] = min(promise, promises.get(head, promise))

    kept = {id: promise for id, promise in promises.items() if promise < 200_000}
    assert len(kept) >= 3
    for id, promise in kept.items():
        assert stream.pool.last("admitted", id)["time"] <= promise
