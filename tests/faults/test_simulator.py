import json
from collections import Counter
from itertools import pairwise

import pytest

from tests.faults.world import simulate

SEEDS = 200
SEEDS_A_TEST = 25
FAULTS = {
    *("delay", "freeze", "crash", "error", "outage", "slow topic"),
    *("abort", "late commit", "lost answer", "fenced"),
    *("clock step", "slow broker", "oversized work", "deleted topic"),
}


@pytest.mark.parametrize(
    "first",
    [
        pytest.param(first, marks=[pytest.mark.slow] * (first >= 2 * SEEDS_A_TEST))
        for first in range(0, SEEDS, SEEDS_A_TEST)
    ],
)
def test_each_decision_is_taken_once_whatever_fails(first):
    faults = Counter()
    for seed in range(first, first + SEEDS_A_TEST):
        faults += simulate(seed).faults
    assert faults.keys() == FAULTS


def test_a_seed_reproduces_its_run():
    first, second = simulate(7), simulate(7)
    assert first.faults == second.faults
    assert first.topics["decisions"].records == second.topics["decisions"].records


def test_a_log_that_does_not_fence_is_caught():
    with pytest.raises((AssertionError, ExceptionGroup)):
        for seed in range(SEEDS):
            simulate(seed, fencing=False)


def test_a_pick_that_takes_many_steps_is_left_undisturbed(monkeypatch):
    monkeypatch.setattr("berth.engine.engine.STEP_UNITS", 1)
    resumed = 0
    for seed in range(SEEDS, SEEDS + 10):
        journal = simulate(seed).topics["journal"].records
        steps = [json.loads(r.value) for r in journal if r.key == b"step" and r.value[-1:] == b"\n"]
        for step, later in pairwise(steps):
            is_undecided = step.get("cuts", {}).get("after") == 0
            if is_undecided and not later["takeover"]:
                assert (later["now"], later["timers"]) == (step["now"], step["timers"])
                assert later["events"] == []
                resumed += 1
    assert resumed
