"""What `why` tells the person who submitted: who is ahead, when it starts, and what to change."""

import pytest

from tests.engine.harness import queue, stats, submission

HOUR = 3600


def test_it_names_who_is_ahead(pool):
    pool.apply({"a": queue(gpu=1)})
    pool.submit("running", gpu=1)
    pool.submit("sweep", gpu=1, user="u1", array={"indexes": "1-476"})
    pool.send(*(submission(id, gpu=1, user=user) for id, user in [("x", "u2"), ("mine", "u3")]))
    pool.submit("later", gpu=1, user="u2")

    assert pool.why("mine")["position"] == 478
    assert pool.why("mine")["ahead"] == [
        {"user": "u1", "first": "sweep", "workloads": 476},
        {"user": "u2", "first": "x", "workloads": 1},
    ]
    assert pool.why("sweep-3")["ahead"] == [{"user": "u1", "first": "sweep", "workloads": 2}]


@pytest.mark.parametrize("placing", [False, True])
def test_the_likely_start_comes_true_if_all_run_to_their_limits(pool, placing):
    settings = {"placement": "Pack"} if placing else {}
    pool.apply({"a": {} if placing else queue(gpu=4)}, evictionGraceSeconds=0, **settings)
    pool.node("n", gpu=4)
    pool.submit("running", gpu=4, maxRuntimeSeconds=HOUR)
    pool.submit("sweep", gpu=1, maxRuntimeSeconds=2 * HOUR, array={"indexes": "1-10"})
    pool.submit("mine", gpu=3, maxRuntimeSeconds=9 * HOUR)

    assert pool.why("mine")["likelyStart"] == 7 * HOUR * 1000
    pool.wait(8 * HOUR)
    assert pool.last("admitted", "mine")["time"] == 7 * HOUR * 1000


def test_behind_work_with_no_limit_there_is_no_likely_start(pool):
    pool.apply({"a": queue(gpu=1)})
    pool.send(submission("running", gpu=1), submission("mine", gpu=1))
    assert "likelyStart" not in pool.why("mine")


def test_it_names_the_longest_round_limit_that_would_start_now(pool):
    pool.apply({"a": queue(gpu=8)}, reserveAfterSeconds=0)
    pool.submit("running", gpu=4, maxRuntimeSeconds=2.5 * HOUR)
    pool.send(submission("big", gpu=8), submission("mine", gpu=1, maxRuntimeSeconds=9 * HOUR))

    assert pool.why("mine")["remedies"][0] == "With `--time 2h` it would start now."
    assert pool.submit("again", gpu=1, maxRuntimeSeconds=2 * HOUR)[1] == "admitted again#1"


def test_the_submitters_own_remedies_come_before_the_operators(pool):
    pool.apply({"a": queue(gpu=8, cpu=100)})
    pool.send(submission("running", gpu=2), submission("mine", gpu=4, cpu=4, count=2))

    found = pool.why("mine")
    more_quota = "Add nvidia.com/gpu 2 to the nominal quota of a in flavor default."
    own = ["With `--count 1` it would start now.", "With `--gpu 3` it would start now."]
    assert (found["remedies"], found["operatorRemedies"]) == ([*own, more_quota], [more_quota])


def test_nothing_is_suggested_that_would_not_start(pool):
    pool.apply({"a": {}}, placement="Pack")
    pool.send(stats("n", gpu=8, cpu=8), submission("running", gpu=8))
    pool.submit("mine", gpu=4, cpu=4)
    found = pool.why("mine")
    assert found["remedies"] == found["operatorRemedies"] == ["Add nodes that suit it."]
