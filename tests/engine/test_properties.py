"""What must hold in any pool. BERTH_TEST_SEEDS runs more seeds than CI does."""

import json
import os
import random

import pytest

from berth.engine import Engine
from berth.engine.workloads import line
from berth.wire.codec import encode
from berth.wire.config import parse_config
from tests.engine.busy_pools import busy
from tests.engine.harness import Pool, decode_facts, facts_of, queue, submission
from tests.engine.random_pools import stir

SEEDS = range(int(os.environ.get("BERTH_TEST_SEEDS", "40")))
QUOTA_REASONS = ("InsufficientQuota", "ExceedsMaxQuota")


def assert_nothing_admissible_waits(pool):
    """An engine with no memory of past refusals finds a reason for the first of every line."""
    view = Engine(pool.engine.snapshot()).view
    for workload in view.workloads():
        if workload.state == "waiting":
            explanation = view.explain(workload.id, pool.now)
            assert explanation.reason is not None, explanation.summary
            assert workload.reason is not None


def stop_what_is_evicted(pool):
    evicting = [w for w in pool.engine.view.workloads() if w.state == "evicting"]
    pool.send(*({"type": "workload.stopped", "id": w.id, "attempt": w.attempt} for w in evicting))
    return bool(evicting)


@pytest.mark.parametrize("placing", [False, True], ids=["quota", "nodes"])
@pytest.mark.parametrize("seed", SEEDS)
def test_quota_is_never_exceeded_and_never_leaks(seed, placing, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(line, "SHORT_LINE", 1)  # The index of long lines gets its turn.
    for step, pool in enumerate(stir(seed, placing)):
        if step % 5 == 0:
            assert_nothing_admissible_waits(pool)
            view = pool.engine.view
            before = facts_of(pool.engine)
            encode([view.take_round_report(), view.pool(), view.nodes(), *view.workloads()])
            encode([view.queue(name) for name in view.queue_names()])
            encode([view.explain(each.id, pool.now) for each in view.workloads()])
            assert facts_of(pool.engine) == before, "a query has changed the facts"
            pool.engine.check()

    # With no more input, evictions come to an end.
    assert not all(stop_what_is_evicted(pool) for _ in range(60))

    view = pool.engine.view
    pool.send(*({"type": "workload.cancelled", "id": w.id} for w in view.workloads()))
    stop_what_is_evicted(pool)
    assert list(view.workloads()) == []
    for name in view.queue_names():
        status = view.queue(name)
        assert (status.pending, status.admitted, status.running, status.evicting) == (0, 0, 0, 0)
        assert not any(any(used.values()) for used in status.usage.values())
        assert status.share == 0
    assert not view.pool().allocated


@pytest.mark.parametrize("placing", [False, True], ids=["quota", "nodes"])
@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_under_load_the_fast_picker_agrees_with_the_exhaustive_one(seed, placing, monkeypatch):
    """The harness compares them at each step."""
    monkeypatch.setattr(line, "SHORT_LINE", [16, 4, 1][seed % 3])
    *_, pool = busy(seed, placing, steps=20)
    assert_nothing_admissible_waits(pool)


def reason_with_more_quota(pool, explanation, findings):
    """Why it would wait if its queue had the named shortfalls in one flavor, before any round."""
    config = json.loads(encode(pool.engine.config))
    for quota in config["queues"][explanation["queue"]]["quotas"]:
        for finding in findings:
            if quota["flavor"] == finding["flavor"] == findings[0]["flavor"]:
                quota["nominal"][finding["resource"]] += finding["shortfall"]
    parts = [decode_facts(encode(part)) for part in pool.engine.snapshot()]
    parts[0].config = parse_config(config)
    return Engine(parts).view.explain(explanation["id"], pool.now).reason


def has_one_choice_to_make(pool, explanation):
    quotas = pool.engine.config.queues[explanation["queue"]].quotas
    return len(explanation["wants"]) == len({tuple(quota.nominal) for quota in quotas}) == 1


def test_adding_the_shortfall_that_why_names_removes_that_reason():
    checked = 0
    for seed in SEEDS[:60]:
        *_, pool = stir(seed, placing=False, steps=25)
        for workload in list(pool.engine.view.workloads()):
            before = pool.why(workload.id)
            # With several pod sets or resource groups the findings stop at the first that fails.
            if before["reason"] in QUOTA_REASONS and has_one_choice_to_make(pool, before):
                findings = [finding for finding in before["quota"] if "shortfall" in finding]
                assert reason_with_more_quota(pool, before, findings) not in QUOTA_REASONS, before
                checked += 1
    assert checked > 50


@pytest.mark.parametrize("seed", range(12))
def test_a_crowded_cohort_decides_as_if_it_had_no_memory(seed):
    """Many queues compete for room that comes and goes. The harness's twin has no waitlists."""
    rng, pool, names = random.Random(seed), Pool(), [f"q{n}" for n in range(12)]
    queues = {name: queue("c", cpu=rng.randint(2, 8), gpu=rng.randint(1, 4)) for name in names}
    pool.apply(queues, fairSharing=seed % 2 == 0, reserveAfterSeconds=rng.choice([None, 15]))
    for second in range(25):
        running = [w for w in pool.engine.view.workloads() if w.state == "admitted"]
        ended = rng.sample(running, min(len(running), rng.choice([1, 3, 9])))
        sizes = [{"cpu": rng.choice([1, 2, 4]), "gpu": rng.choice([None, 1, 2])} for _ in range(9)]
        pool.send(
            *({"type": "workload.completed", "id": w.id, "attempt": 1} for w in ended),
            *(submission(f"w{second}-{n}", rng.choice(names), **s) for n, s in enumerate(sizes)),
            at=second,
        )
    assert_nothing_admissible_waits(pool)
