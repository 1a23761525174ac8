"""What a what-if makes of history that no simulation would write."""

import csv
import json

import pytest

from berth.engine import Engine
from berth.model.events import Resumed
from berth.sim.what_if import Recording
from berth.summary.report import Report
from berth.wire.config import parse_config
from berth.wire.events import decode_event
from tests.sim.samples import teams


def submit(time, name, cpu=8, **more):
    fields = {"id": name, "queue": "a", "requests": {"cpu": cpu}, **more}
    return {"type": "workload.submitted", "time": time * 1000, **fields}


def tell(time, kind, name, attempt=1, **more):
    return {"type": f"workload.{kind}", "time": time * 1000, "id": name, "attempt": attempt, **more}


def heartbeat(time, node):
    return {"type": "node.stats", "time": time * 1000, "node": node, "capacity": {"cpu": 8}}


@pytest.fixture
def what_if(berth, write, tmp_path):
    """Record events under one config, and give each workload's outcome and end under another."""

    def what_if(old, events, new):
        events = [{"type": "config.applied", "time": 0, "config": old}, *events]
        file = write("past/events.jsonl", "\n".join(map(json.dumps, events)))
        write("past/decisions.jsonl", berth.run("decide", file).stdout)
        options = ("--config", write("new.json", new), "--out", tmp_path / "out")
        printed = berth.run("replay", file.parent, *options).stdout
        with (tmp_path / "out/new/workloads.csv").open() as table:
            ends = {
                row["id"]: (row["outcome"], row["ms to finish"] and int(row["ms to finish"]) / 1000)
                for row in csv.DictReader(table)
            }
        return ends, printed

    return what_if


def test_failures_retries_cancels_and_slow_stops_follow_their_new_starts(what_if):
    events = [
        *(submit(0, "first"), submit(0, "retried", maxRetries=1), submit(0, "withdrawn")),
        tell(3, "completed", "retried", outcome="Failed"),
        tell(10, "completed", "first"),
        *(tell(200, "completed", "retried", 2), tell(900, "cancelled", "withdrawn")),
        tell(905, "stopped", "withdrawn"),
    ]
    same, _ = what_if(teams(12), events, teams(12))
    assert same == {
        "first": ("Succeeded", 10),
        "retried": ("Succeeded", 200),
        "withdrawn": ("Cancelled", 905),
    }
    smaller, printed = what_if(teams(12), events, teams(4, reserveAfterSeconds=None))
    assert smaller["retried"][1] > 200
    assert smaller["withdrawn"] == ("Cancelled", 905)
    assert "until their cancel" in printed


def test_work_that_never_finished(what_if):
    events = [
        *(submit(0, "done"), submit(0, "unknown", 9), submit(0, "nightly", 1)),
        submit(0, "declared", 9, payload={"runtimeMs": 7000}),
        *(submit(0, "running", 1, maxRuntimeSeconds=999), tell(20, "completed", "done")),
        tell(50, "completed", "nightly"),
    ]
    ends, printed = what_if(teams(4), events, teams(16))
    assert ends == {
        "done": ("Succeeded", 20),
        "nightly": ("Succeeded", 30),
        "unknown": ("Succeeded", 20),
        "declared": ("Succeeded", 7),
        "running": ("", ""),
    }
    assert all(word in printed for word in ("median", "runtimeMs", "no known run time"))


def test_nodes_are_lost_when_they_were_and_outlast_the_record(what_if):
    placed = teams(99, placement="Pack", nodeTimeoutSeconds=10, reserveAfterSeconds=None)
    beats = [heartbeat(time, "steady") for time in range(0, 61, 5)]
    events = [
        *(heartbeat(0, "brief"), submit(0, "x", 4), submit(0, "y", 4)),
        *(tell(50, "completed", "x"), tell(50, "completed", "y")),
    ]
    events = sorted([*beats, *events], key=lambda event: event["time"])
    unplaced = {**placed, "settings": {"nodeTimeoutSeconds": 10}}
    spread = {**placed, "settings": {**placed["settings"], "placement": "Spread"}}
    ends, _ = what_if(unplaced, events, spread)
    # One starts again at 10 s, when its node is lost.
    assert sorted(ends.values()) == [("Succeeded", 50), ("Succeeded", 60)]
    ends, _ = what_if(unplaced, events, teams(2, placement="Pack", nodeTimeoutSeconds=10))
    assert max(ends.values())[1] >= 100
    assert {outcome for outcome, _ in ends.values()} == {"Succeeded"}


def test_a_journal_that_begins_midway_and_spans_an_outage():
    def decoded(*events):
        return [decode_event(json.dumps(event).encode()) for event in events]

    old = teams(4, placement="Pack", nodeTimeoutSeconds=30)
    engine = Engine(())
    before = {"type": "config.applied", "config": old}, heartbeat(0, "n"), heartbeat(0, "m")
    engine.step(decoded(*before, submit(0, "inherited")), 0)
    recording = Recording(None, "", list(engine.snapshot()))
    decisions = []
    for time, events in (
        (10, lambda: decoded(submit(10, "later"))),
        (500, lambda: [Resumed(), *decoded(tell(500, "completed", "inherited"))]),
        (505, lambda: decoded(tell(505, "completed", "later"))),
    ):
        recording.add(events(), time * 1000, decisions)
        decisions = engine.step(events(), time * 1000)
    recording.close(decisions)
    assert recording.report.finish().summary.pool.time_to_admission_ms.max == 490_000

    for cpu, wait in (4, 490_000), (8, 0):
        config = parse_config(teams(cpu, placement="Pack", nodeTimeoutSeconds=30))
        pool = recording.try_config(config, Report(None, title=""), lambda _: None).run.summary.pool
        assert (pool.time_to_admission_ms.max, pool.total_evictions) == (wait, 0)
        assert pool.outcomes == {"Succeeded": 2}


def test_the_unchanged_config_changes_nothing_with_work_in_its_grace_period(what_if):
    events = [
        *(submit(0, "deaf"), submit(1, "second", priority=1), submit(2, "lost", queue="none")),
        *(submit(100, "third", priority=2), {"type": "tick", "time": 110_000}),
    ]
    ends, printed = what_if(teams(4), events, teams(4))
    assert set(ends.values()) == {("", "")}
    recorded, tried = (line.split()[1:-1] for line in printed.splitlines()[1:3])
    assert recorded == tried
    assert "3 never finished" in printed
