"""A command never goes to a node whose agent only reports."""

import pytest

from tests.engine.harness import queue, stats, submission

COMMAND = {"command": ["true"]}
REPORTS = {"runsCommands": False}


@pytest.fixture(autouse=True)
def watched(pool):
    pool.apply({"a": queue(within="LowerPriority")}, placement="Pack", evictionGraceSeconds=0)
    pool.node("watched", cpu=4, more=REPORTS)


def test_it_waits_with_a_reason_until_an_agent_runs_commands(pool):
    assert pool.submit("job", cpu=1, payload=COMMAND) == ["queued job"]
    assert "do not run commands" in str(pool.why("job"))
    assert pool.node("host", cpu=64) == ["admitted job#1 on host"]


def test_it_starts_when_the_same_agent_comes_back_with_run(pool):
    pool.submit("job", cpu=1, payload=COMMAND)
    assert pool.node("watched", cpu=4) == ["admitted job#1 on watched"]
    pool.node("watched", cpu=4, more=REPORTS)
    assert pool.submit("next", cpu=1, payload=COMMAND) == ["queued next"]


@pytest.mark.parametrize("payload", [None, "command", ["command"], {"job": COMMAND}])
def test_other_work_of_the_same_size_goes_there_and_is_not_held_up(pool, payload):
    job, other = submission("job", cpu=1, payload=COMMAND), submission("other", cpu=1)
    taken = pool.send(job, other | {"payload": payload})
    assert taken == ["queued job", "queued other", "admitted other#1 on watched"]


def test_a_gang_does_not_spill_onto_it(pool):
    pool.send(stats("host", cpu=1))
    assert pool.submit("gang", cpu=1, count=2, payload=COMMAND) == ["queued gang"]


def test_nothing_is_preempted_there_for_a_command(pool):
    assert pool.submit("low", cpu=4)[1] == "admitted low#1 on watched"
    assert pool.submit("job", cpu=4, priority=9, payload=COMMAND) == ["queued job"]
