"""Use that is remembered, limits for each user, budgets, and lines that go by estimates."""

import json
import math
import random
from itertools import pairwise

import pytest
import yaml

from berth.engine.lifecycle import metering
from berth.engine.quota import decay
from berth.wire.codec import encode
from berth.wire.config import ConfigError, parse_config
from tests.engine.harness import GPU, queue, submission
from tests.support.pages import blocks

HOUR, DAY = 3600, 86_400
BY_USE, BY_ESTIMATE = {"lineOrder": "LeastUsage"}, {"lineOrder": "ShortestEstimate"}
COHORT = {"c": {"quotas": [{"flavor": "default", "nominal": {GPU: 8}}]}}


def admitted(pool):
    return [d["id"] for d in pool.decisions if d["type"] == "workload.admitted"]


def shares(pool, name="a"):
    return json.loads(encode(pool.engine.view.shares(pool.now, name)))["queues"][0]


def run_in_turn(pool, count, seconds):
    for _ in range(count):
        pool.tell("completed", admitted(pool)[-1], at=pool.now / 1000 + seconds)


@pytest.mark.parametrize(
    ("settings", "order"), [({}, "a1 a2 a3 b1 b2 b3"), ({"usage": {}}, "a1 b1 a2 b2 a3 b3")]
)
def test_queues_take_turns_once_use_is_remembered(pool, settings, order):
    pool.apply({n: queue("c", gpu=0) for n in "ab"}, cohorts=COHORT, fairSharing=True, **settings)
    pool.send(*(submission(f"{name}{n}", name, gpu=8) for name in "ab" for n in (1, 2, 3)))
    run_in_turn(pool, 6, HOUR)
    assert admitted(pool) == order.split()


@pytest.mark.parametrize("users", [("u1", "u2"), ("u2", "u1")])
@pytest.mark.parametrize(("half_life", "winner"), [(DAY, "u1"), (7 * DAY, "u2")])
def test_old_use_is_forgotten_by_the_half_life(pool, users, half_life, winner):
    pool.apply({"a": queue(gpu=8, more=BY_USE)}, usage={"halfLifeSeconds": half_life})
    pool.submit("first", gpu=8, user="u1")
    pool.tell("completed", "first", at=HOUR)
    pool.submit("second", gpu=3, user="u2", at=48 * HOUR)
    pool.tell("completed", "second", at=49 * HOUR)
    pool.send(*(submission(user, gpu=8, user=user) for user in users))
    assert admitted(pool)[2:] == [winner]


@pytest.mark.parametrize(("weights", "first"), [({}, 4), ({"u1": 3}, 6), ({"u1": 0}, 0)])
def test_what_is_held_counts_at_once_so_a_burst_is_shared(pool, weights, first):
    pool.apply({"a": queue(gpu=8, more=BY_USE | {"userWeights": weights})})
    pool.send(*(submission(f"{u}-{n}", gpu=1, user=u) for u in ("u1", "u2") for n in range(8)))
    assert sum(id.startswith("u1") for id in admitted(pool)) == first


def test_one_job_is_not_477th_behind_a_teammates_sweep(pool):
    pool.apply({"a": queue(gpu=2, more=BY_USE)})
    pool.submit("sweep", gpu=1, user="u1", array={"indexes": "1-478"})
    pool.submit("mine", gpu=1, user="u2", at=HOUR)

    found = pool.why("mine")
    assert (found["position"], found["ahead"][0]["first"]) == (2, "sweep-3")
    assert found["standing"] == ["u2 has lately used nothing, and users who used less go first"]
    assert pool.why("sweep-9")["standing"][0].startswith("u1 has lately used 1.99 GPU hours")
    pool.tell("completed", "sweep-1")
    pool.tell("completed", "sweep-2")
    assert admitted(pool)[2:] == ["sweep-3", "mine"]


def test_priority_comes_before_use(pool):
    pool.apply({"a": queue(gpu=2, more=BY_USE)})
    pool.send(*(submission(id, gpu=1, user="u1") for id in ("one", "two")))
    pool.send(
        submission("light", gpu=1, user="u2"), submission("high", gpu=1, user="u1", priority=1)
    )
    assert pool.tell("completed", "one", at=10)[1] == "admitted high#1"


def test_a_hold_stays_with_its_holder_as_scores_move(pool):
    pool.apply({"a": queue(gpu=4, more=BY_USE)}, reserveAfterSeconds=10, evictionGraceSeconds=0)
    pool.submit("running", gpu=2, user="u1", maxRuntimeSeconds=100)
    pool.submit("big", gpu=4, user="u1")
    assert pool.submit("light", gpu=2, user="u2", at=20) == ["queued light"]
    assert pool.why("big")["latestStart"] == 100_000
    assert pool.wait(100)[-1] == "admitted big#1"


def test_use_outlasts_a_new_config_and_a_new_half_life(pool):
    pool.apply({"a": queue(gpu=8)}, usage={"halfLifeSeconds": DAY})
    pool.submit("job", gpu=8, user="u1")
    pool.tell("completed", "job", at=DAY)
    before = shares(pool)["users"][0]["usedHours"][GPU]
    assert before == pytest.approx(8 * 24 / 2 / math.log(2), rel=0.062)

    pool.apply({"a": queue(gpu=4, more=BY_USE)}, usage={"halfLifeSeconds": 3 * DAY})
    assert shares(pool)["users"][0]["usedHours"][GPU] == before
    pool.wait(4 * DAY)
    assert shares(pool)["usedHours"][GPU] == pytest.approx(before / 2, abs=0.001)


def test_memory_never_evicts_and_what_it_won_is_not_undone(pool):
    queues = {name: queue("c", gpu=0, reclaim="Any") for name in "ab"}
    pool.apply(queues, cohorts=COHORT, fairSharing=True, usage={}, evictionGraceSeconds=0)
    pool.send(*(submission(f"a{n}", gpu=4) for n in range(2)))
    pool.send(submission("b0", "b", gpu=4), submission("b1", "b", gpu=4), at=7 * DAY)
    assert sum(d["type"] == "workload.evicted" for d in pool.decisions) == 1

    assert pool.tell("completed", "a0") == ["finished a0#1 Succeeded", "admitted b1#1"]
    assert pool.wait(8 * DAY) == []


@pytest.mark.parametrize("seed", range(20))
def test_bringing_use_up_to_date_more_often_changes_nothing(seed):
    rng = random.Random(seed)
    half_life, held = rng.choice([1000, 3_600_000]), rng.choice([0, 1, 8000, 2**60])
    times = sorted(rng.randrange(30 * half_life) for _ in range(rng.randint(2, 200)))
    total = start = rng.randrange(2**80)
    for before, after in pairwise(times):
        total = decay.advanced(total, held, before, after, half_life)
    assert total == decay.advanced(start, held, times[0], times[-1], half_life)


def test_the_records_of_users_are_bounded(pool, monkeypatch):
    monkeypatch.setattr(metering, "MAX_RECORDS", 5)
    pool.apply({"a": queue(gpu=1)}, usage={"halfLifeSeconds": 100})
    for n in range(9):
        pool.submit(f"j{n}", gpu=1, user=f"u{n}")
        run_in_turn(pool, 1, 10)
    assert [user["user"] for user in shares(pool)["users"]] == [f"u{n}" for n in range(8, 3, -1)]
    for n in range(2):
        pool.submit(f"late{n}", gpu=1, user="u0", at=3000)
        run_in_turn(pool, 1, 0)
    assert shares(pool)["userCount"] == 1


@pytest.mark.parametrize("strategy", ["BestEffortFIFO", "StrictFIFO"])
@pytest.mark.parametrize("limit", [{"maxRunning": 2}, {"maxResources": {GPU: 2}}])
def test_work_over_its_users_limit_holds_nothing_evicts_nobody_and_blocks_nobody(
    pool, strategy, limit
):
    more = {"perUser": limit, "queueingStrategy": strategy}
    pool.apply({"a": queue(gpu=3, within="LowerPriority", more=more)}, reserveAfterSeconds=0)
    pool.send(*(submission(f"a{n}", gpu=1, user="u1", priority=5) for n in range(3)))
    assert pool.submit("other", gpu=1, user="u2") == ["queued other", "admitted other#1"]
    assert (pool.why("a2")["reason"], pool.status("a")["reserved"]) == ("UserLimit", {})
    assert pool.tell("completed", "a0")[1] == "admitted a2#1"


def test_a_gang_shrinks_to_its_users_limit_also_on_a_resource_that_needs_no_quota(pool):
    more = {"perUser": {"maxResources": {"cpu": 6}}}
    pool.apply({"a": queue(gpu=8, more=more)}, ignoredResources=["cpu"])
    pool.submit("job", gpu=1, cpu=2, count=8, pods={"minCount": 1})
    assert pool.last("admitted", "job")["podSets"][0]["count"] == 3


def test_past_max_pending_only_that_user_is_rejected(pool):
    pool.apply({"a": queue(gpu=1, more={"perUser": {"maxPending": 3}})})
    pool.submit("running", gpu=1, user="u1")
    pool.submit("sweep", gpu=1, user="u1", array={"indexes": "1-3"})
    assert pool.submit("more", gpu=1, user="u1") == ["rejected more QueueFull"]
    assert pool.submit("wide", gpu=1, user="u2", array={"indexes": "1-4"}) == [
        "rejected wide QueueFull"
    ]
    assert pool.submit("other", gpu=1, user="u2") == ["queued other"]
    pool.tell("completed", "running")
    assert pool.submit("more", gpu=1, user="u1") == ["queued more"]


def budgeted(**budget):
    return queue(gpu=16, more={"budget": budget, "maxRuntimeSeconds": 20 * HOUR})


def test_a_budget_admits_only_what_it_covers_to_the_end(pool):
    pool.apply({"a": budgeted(hours={GPU: 100}, periodSeconds=30 * DAY)})
    jobs = ("w1", 8, 10), ("w2", 4, 6), ("w3", 2, 10), ("w4", 8, 13)
    pool.send(*(submission(id, gpu=n, maxRuntimeSeconds=h * HOUR) for id, n, h in jobs))
    assert admitted(pool) == ["w1", "w3"]
    assert pool.why("w2")["summary"].endswith("lacks 24 of them. The period ends in 30d.")

    assert pool.tell("completed", "w1", at=5 * HOUR)[1] == "admitted w2#1"
    (budget,) = shares(pool)["budgets"]
    assert (budget["spent"], budget["committed"], budget["renewalTime"]) == (
        50,
        34,
        30 * DAY * 1000,
    )
    pool.wait(31 * DAY)
    assert pool.why("w4")["summary"].endswith("That is more than a whole period has.")
    assert pool.apply({"a": budgeted(hours={GPU: 104}, periodSeconds=30 * DAY)}) == [
        "admitted w4#1"
    ]


def test_a_top_up_keeps_what_was_spent_and_a_new_period_what_is_committed(pool):
    period = {"periodSeconds": 10 * HOUR, "startTime": 2 * HOUR * 1000}
    pool.apply({"a": budgeted(hours={GPU: 10}, **period)}, at=2 * HOUR)
    pool.submit("first", gpu=1, maxRuntimeSeconds=9 * HOUR)
    pool.tell("completed", "first", at=10 * HOUR)
    pool.submit("long", gpu=1, maxRuntimeSeconds=8 * HOUR)
    assert pool.apply({"a": budgeted(hours={GPU: 15}, **period)}) == []
    assert pool.apply({"a": budgeted(hours={GPU: 16}, **period)}) == ["admitted long#1"]

    pool.send(
        *(submission(id, gpu=1, maxRuntimeSeconds=n * HOUR) for id, n in [("x", 11), ("y", 10)])
    )
    assert pool.wait(12 * HOUR - 1) == []
    assert pool.wait(12 * HOUR) == ["admitted y#1"]


def test_a_cohorts_budget_counts_each_user_across_its_queues(pool):
    cohorts = {"c": {"budget": {"hours": {GPU: 3}, "perUserHours": {GPU: 2}}}}
    queues = {name: queue("c", gpu=8, more={"defaultRuntimeSeconds": HOUR}) for name in "ab"}
    pool.apply(queues, cohorts=cohorts)
    for id in "a-u1-0", "b-u1-1", "b-u1-2", "a-u2-0", "b-u2-1":
        pool.submit(id, id[0], gpu=1, user=id[2:4])
    assert admitted(pool) == ["a-u1-0", "b-u1-1", "a-u2-0"]
    assert pool.tell("completed", "a-u1-0")[1:] == ["admitted b-u1-2#1"]


def test_work_that_waits_with_no_limit_gets_one_when_a_budget_comes(pool):
    pool.apply({"a": queue(gpu=0)})
    pool.submit("job", gpu=1)
    assert pool.apply({"a": budgeted(hours={GPU: 20})}) == ["admitted job#1"]
    assert pool.wait(20 * HOUR) == ["evicted job#1 RuntimeExceeded"]


def test_a_budget_over_work_with_no_limit_is_a_config_error():
    config = {
        "cohorts": {"top": {"budget": {}}, "c": {"parent": "top"}},
        "queues": {"a": queue("c")},
    }
    with pytest.raises(ConfigError, match=r"queues\.a: it is under cohort top's budget"):
        parse_config(config)


def test_the_manuals_config_limits_a_user(pool):
    config = yaml.safe_load(blocks("fairness.md", "yaml")[0])
    pool.send({"type": "config.applied", "config": config})
    pool.send(*(submission(f"j{n}", "vision", gpu=8, user="u1") for n in range(3)))
    assert (admitted(pool), pool.why("j2")["reason"]) == (["j0", "j1"], "UserLimit")


def test_the_line_goes_by_each_users_last_four_runs_with_that_limit(pool):
    pool.apply({"a": queue(gpu=1, more=BY_ESTIMATE)})
    for n, seconds in enumerate([900, 10, 20, 30, 41]):
        pool.submit(f"past{n}", gpu=1, user="quick", maxRuntimeSeconds=1000)
        pool.tell(
            "completed",
            f"past{n}",
            outcome=["Succeeded", "Failed"][n % 2],
            at=pool.now / 1000 + seconds,
        )
    pool.submit("cancelled", gpu=1, user="quick", maxRuntimeSeconds=1000)
    jobs = (
        ("none", "new", None),
        ("quarter", "new", 104),
        ("learned", "quick", 1000),
        ("other", "quick", 999),
    )
    pool.send(
        *(submission(id, gpu=1, user=user, maxRuntimeSeconds=limit) for id, user, limit in jobs)
    )
    assert pool.why("learned")["standing"][0].startswith(
        "It is expected to take 25.2s, going by 4 runs"
    )

    pool.tell("cancelled", "cancelled", at=pool.now / 1000 + 500)
    pool.tell("stopped", "cancelled")
    run_in_turn(pool, 3, 1)
    assert admitted(pool)[-4:] == ["learned", "quarter", "other", "none"]


def test_a_soft_hold_is_passed_by_estimate_and_a_firm_one_only_by_limit(pool):
    more = BY_ESTIMATE | {"promiseAfterSeconds": 50}
    pool.apply({"a": queue(gpu=4, more=more)}, evictionGraceSeconds=0, reserveAfterSeconds=None)
    pool.submit("running", gpu=2, maxRuntimeSeconds=100)
    pool.submit("big", gpu=4, maxRuntimeSeconds=4)
    assert pool.submit("slow", gpu=1, maxRuntimeSeconds=404) == ["queued slow"]
    pool.tell("cancelled", "slow")
    assert pool.submit("likely", gpu=1, maxRuntimeSeconds=400)[1] == "admitted likely#1"
    assert "latestStart" not in pool.why("big")

    pool.tell("completed", "likely", at=50)
    assert pool.why("big")["latestStart"] == 100_000
    assert pool.submit("risky", gpu=1, maxRuntimeSeconds=51) == ["queued risky"]
    assert pool.submit("sure", gpu=1, maxRuntimeSeconds=50)[1] == "admitted sure#1"
    assert "admitted big#1" in pool.wait(100)
