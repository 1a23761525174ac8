"""What must hold in any pool with usage, limits, budgets and estimates. The pickers must agree."""

import random
from collections import Counter

import pytest

from tests.engine.busy_pools import NODES, busy_config, busy_node, busy_pod_set
from tests.engine.harness import Pool, queue, submission
from tests.engine.random_pools import maybe
from tests.engine.test_properties import assert_nothing_admissible_waits, stop_what_is_evicted

PERIOD = 20


def seeds(quick, in_all):
    return [
        pytest.param(seed, marks=[pytest.mark.slow] * (seed >= quick)) for seed in range(in_all)
    ]


def random_budget(rng):
    budget = maybe(rng, 0.7, hours={"cpu": rng.choice([0.1, 0.4])})
    budget |= maybe(rng, 0.5, perUserHours={"cpu": rng.choice([0.05, 0.2])})
    return budget | maybe(rng, 0.7, periodSeconds=PERIOD)


def fair_config(rng, names, placing):
    config = busy_config(rng, names, placing)
    usage = {"halfLifeSeconds": rng.choice([1, 10, 1000]), "lookaheadSeconds": rng.choice([0, 5])}
    config["settings"] |= maybe(rng, 0.7, usage=usage, fairSharing=rng.random() < 0.8)
    for cohort in config["cohorts"].values():
        cohort |= maybe(rng, 0.2, budget=random_budget(rng))
    for spec in config["queues"].values():
        limits = maybe(rng, 0.6, maxRunning=rng.randint(1, 3))
        limits |= maybe(rng, 0.5, maxResources={"cpu": rng.choice([3, 8])})
        spec |= maybe(rng, 0.4, perUser=limits) | maybe(rng, 0.25, budget=random_budget(rng))
        spec["lineOrder"] = rng.choice(["Arrival", "LeastUsage", "ShortestEstimate"])
        spec |= {
            "userWeights": {"u": rng.choice([0, 1, 3])},
            "promiseAfterSeconds": rng.choice([0, 9]),
        }
        spec["defaultRuntimeSeconds"] = 60
    return config


def fair(seed, steps=25, twin=True):
    """Yields the pool after each step. A third of the pools get a second config."""
    rng, pool, serial, placing = random.Random(seed), Pool(twin), 0, seed % 2
    names = [f"q{n}" for n in range(rng.choice([1, 2, 4, 8]))]
    nodes = [busy_node(rng, index) for index in range(NODES * placing)]
    pool.send({"type": "config.applied", "config": fair_config(rng, names, placing)}, *nodes)
    for step in range(steps):
        events = []
        if step == steps // 2 and seed % 3 == 2:
            events.append({"type": "config.applied", "config": fair_config(rng, names, placing)})
        for id, last in {each.get("id"): each for each in pool.decisions}.items():
            kind = {"workload.admitted": "completed", "workload.evicted": "stopped"}.get(
                last["type"]
            )
            if kind and rng.random() < 0.25:
                events.append({"type": f"workload.{kind}", "id": id, "attempt": last["attempt"]})
        for _ in range(rng.choice([0, 2, 6])):
            serial += 1
            events.append(
                {"type": "workload.submitted", "id": f"w{serial}", "queue": rng.choice(names)}
                | {"podSets": [busy_pod_set(rng, "p")], "user": rng.choice(["u", "v", "w", None])}
                | {
                    "priority": rng.choice([0, 0, 1]),
                    "maxRuntimeSeconds": rng.choice([10, 30, None]),
                }
                | maybe(rng, 0.1, array={"indexes": "1-3"})
            )
        if rng.random() < 0.2:
            id = f"w{rng.randint(0, serial)}"
            events.append(
                {"type": "workload.reprioritized", "id": id, "priority": rng.randrange(2)}
            )
        pool.send(*events, at=pool.now / 1000 + rng.choice([0, 1, 1, 4]))
        yield pool


def budgets_over(config, name):
    spec, above = config["queues"][name], config["queues"][name].get("cohort")
    found = {("queue", name): spec.get("budget")}
    while above:
        found["cohort", above] = config["cohorts"][above].get("budget")
        above = config["cohorts"][above].get("parent")
    return {owner: budget for owner, budget in found.items() if budget}


def assert_no_limit_or_budget_is_passed(pool):
    """From the decisions alone. A run counts to its limit until it ends, and then as it ran."""
    config, runs, live = pool.events[0]["config"], [], {}
    for decision in pool.decisions:
        now, id = decision["time"], decision.get("id")
        if decision["type"] in ("workload.requeued", "workload.finished") and id in live:
            live.pop(id)["end"] = now
        if decision["type"] != "workload.admitted":
            continue
        cpus = sum(pods["count"] * pods["requests"]["cpu"] for pods in decision["podSets"])
        end = now + 1000 * decision.get("maxRuntimeSeconds", 60)
        new = live[id] = decision | {"cpus": cpus, "end": end, "limit": end}
        runs.append(new)
        own = [
            r
            for r in live.values()
            if (r["queue"], r.get("user")) == (new["queue"], new.get("user"))
        ]
        limits = config["queues"][new["queue"]].get("perUser", {})
        assert len(own) <= limits.get("maxRunning", len(own))
        assert sum(run["cpus"] for run in own) <= limits.get("maxResources", {"cpu": 1000})["cpu"]
        for owner, budget in budgets_over(config, new["queue"]).items():
            since, used = now - now % (1000 * PERIOD) if "periodSeconds" in budget else 0, Counter()
            for run in runs:
                if owner in budgets_over(config, run["queue"]):
                    millis = max(0, min(run["end"], run["limit"]) - max(since, run["time"]))
                    used["hours"] += run["cpus"] * millis
                    used["perUserHours"] += (
                        run["cpus"] * millis * (run.get("user") == new.get("user"))
                    )
            for field in used.keys() & budget.keys():
                assert used[field] <= round(budget[field]["cpu"] * 3_600_000)


@pytest.mark.parametrize("seed", seeds(8, 60))
def test_no_limit_or_budget_is_passed_and_evictions_stop_when_input_does(seed):
    *_, pool = fair(seed)
    assert_nothing_admissible_waits(pool)
    if seed % 3 != 2:
        assert_no_limit_or_budget_is_passed(pool)
    assert pool.engine.view.shares(pool.now).queues
    assert not all(stop_what_is_evicted(pool) for _ in range(60))


@pytest.mark.parametrize("order", ["LeastUsage", "ShortestEstimate"])
@pytest.mark.parametrize("seed", seeds(3, 20))
def test_no_promised_start_is_missed(seed, order):
    rng, pool, promised, ends = random.Random(seed), Pool(twin=False), {}, {}
    more, promises = {"lineOrder": order, "promiseAfterSeconds": 30}, 0
    pool.apply({"a": queue(cpu=16, more=more)}, reserveAfterSeconds=30, evictionGraceSeconds=0)
    for second in range(400):
        events = [
            {"type": "workload.completed", "id": id, "attempt": 1} for id in ends.pop(second, ())
        ]
        if second < 200 and rng.random() < 0.4:
            limit, cpus = rng.choice([10, 40, 90]), rng.choice([1, 1, 2, 4, 12, 16])
            events.append(
                submission(f"w{second}", cpu=cpus, maxRuntimeSeconds=limit, user=rng.choice("uvw"))
            )
        seen = len(pool.decisions)
        pool.send(*events, at=second)
        for decision in pool.decisions[seen:]:
            if decision["type"] == "workload.admitted":
                assert decision["time"] <= promised.pop(decision["id"], decision["time"])
                took = rng.choice([1, 3, rng.randint(1, 2 * int(decision["maxRuntimeSeconds"]))])
                ends.setdefault(second + took, []).append(decision["id"])
        if pool.status("a")["reserved"] and second % 3 == 0:
            for each in pool.engine.view.workloads():
                if each.state == "waiting" and (start := pool.why(each.id).get("latestStart")):
                    promised.setdefault(each.id, start)
                    promises += 1
        assert all(start > pool.now for start in promised.values())
    assert promises
