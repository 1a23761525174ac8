"""Dependencies, arrays, gates, maintenance and leases: simulated, loaded and replayed."""

import csv
import json

import pytest

from berth.engine import Engine
from berth.importers.traces.formats import read_source
from berth.model.errors import BerthError
from berth.model.events import ClockStepped
from berth.sim.folder import verify_folder
from berth.sim.virtual import simulate
from berth.sim.what_if import Recording, read_folder
from berth.store.journal import Step
from berth.summary.report import Report
from berth.wire.codec import encode
from berth.wire.config import parse_config
from berth.wire.events import decode_event
from tests.sim.test_history import heartbeat, submit, tell
from tests.support.auditor import audit
from tests.support.pools import read_topic


def pool_of(cpu, placement="None", **more):
    queue = {"quotas": [{"flavor": "f", "nominal": {"cpu": cpu}}], **more}
    return {"queues": {"a": queue}, "settings": {"placement": placement}}


def applied(config):
    return {"type": "config.applied", "time": 0, "config": config}


def job(name, seconds, **more):
    return submit(0, name, 1, payload={"runtimeMs": seconds * 1000}, **more)


def gate(time, kind, name, **more):
    return {"type": f"workload.{kind}", "time": time * 1000, "id": name, **more}


def maintenance(time, start, end):
    times = {"time": time * 1000, "startTime": start * 1000, "endTime": end * 1000}
    return {"type": "node.cordoned", "node": "n", **times}


def as_lines(*events):
    return "\n".join(map(json.dumps, events))


def decoded(events):
    return [decode_event(json.dumps(event).encode()) for event in events]


def ends_in(folder):
    with (folder / "workloads.csv").open() as table:
        rows = list(csv.DictReader(table))
    return {row["id"]: row["ms to finish"] and int(row["ms to finish"]) / 1000 for row in rows}


PIPELINE = (
    job("eval", 5, after=[{"id": "train"}, {"id": "sweep-3"}], requestId="r"),
    job("prepare", 10),
    job("sweep", 20, after=[{"id": "prepare"}], array={"indexes": "0-3", "maxRunning": 3}),
    job("train", 1, after=[{"id": "sweep", "sameIndex": True}], array={"indexes": "0-3"}),
    job("alarm", 1, after=[{"id": "sweep", "when": "NotSucceeded"}]),
    job("approved", 1, gates=["review"]),
    job("nightly", 1, notBeforeTime=200_000),
    job("forgotten", 1, gates=["never"]),
    gate(150, "released", "approved", gate="review"),
)


@pytest.fixture
def what_if(tmp_path):
    """Record events, and give each workload's seconds to its end under another config.

    The journal begins after the first `inherited` events.
    """

    def what_if(old, events, new, inherited=0):
        engine = Engine(())
        engine.advance(decoded([applied(old), *events[:inherited]]), 0)
        recording, decisions = Recording(None, "", list(engine.snapshot())), []
        for event in events[inherited:]:
            if event["time"] > engine.now:
                decisions += engine.advance([], event["time"] - 1)
            recording.add(decoded([event]), event["time"], decisions)
            decisions = engine.advance(decoded([event]), event["time"])
        recording.close(decisions)
        played = recording.try_config(parse_config(new), Report(tmp_path, title=""), lambda _: None)
        assert not played.engine.take_answers()
        what_if.pool = played.run.summary.pool
        return ends_in(tmp_path)

    return what_if


def test_a_pipeline_is_simulated_and_its_what_if_equals_a_simulation(write, tmp_path):
    source = read_source(write("p.jsonl", as_lines(applied(pool_of(8, leaseSeconds=1)), *PIPELINE)))
    pool = simulate(source, source.config, tmp_path / "past", title="").run.summary.pool
    ends = ends_in(tmp_path / "past")
    assert [ends[name] for name in ("sweep-2", "train-2", "sweep-3", "eval")] == [30, 31, 50, 56]
    assert [ends[name] for name in ("alarm", "approved", "nightly")] == [50, 151, 201]
    assert (pool.total_evictions, pool.time_to_admission_ms.max, pool.ineligible) == (0, 0, 1)
    assert verify_folder(tmp_path / "past", lambda _: None).difference is None

    small, recording = (
        parse_config(pool_of(1, leaseSeconds=1)),
        read_folder(tmp_path / "past", None, ""),
    )
    tried = recording.try_config(small, Report(tmp_path / "tried", title=""), lambda _: None)
    direct = simulate(source, small, None, title="")
    assert encode(tried.run.summary) == encode(direct.run.summary)
    assert ends_in(tmp_path / "tried")["eval"] == 10 + 4 * 20 + 4 * 1 + 5


def test_a_file_of_events_must_say_how_long_work_runs(write):
    file = write("p.jsonl", as_lines(job("first", 1), submit(0, "second")))
    with pytest.raises(BerthError, match=r"p.jsonl:2: say how long it runs"):
        read_source(file)
    array = job("s", 1, array={"indexes": "0-9", "maxRunning": 4})
    source = read_source(write("q.jsonl", as_lines(array, job("s-3", 1), job("s-10", 1))))
    assert (source.workloads, str(source.skipped)) == (11, "1 with an id that is in use (line 2)")
    assert source.config.queues["a"].quotas[0].nominal.get("cpu") == 5000


@pytest.mark.parametrize("inherited", [0, 2])
def test_each_task_runs_as_it_did_and_a_child_follows_their_new_end(what_if, inherited):
    events = [
        submit(0, "sweep", 1, array={"indexes": "0-2"}, maxRetries=1, requestId="r"),
        submit(0, "eval", 1, after=[{"id": "sweep"}]),
        *(tell(10, "completed", "sweep-0"), tell(15, "completed", "sweep-1", outcome="Failed")),
        *(tell(35, "completed", "sweep-1", 2), tell(65, "completed", "sweep-2")),
        tell(72, "completed", "eval"),
    ]
    ends = what_if(pool_of(1), events, pool_of(3), inherited)
    assert what_if.pool.outcomes == {"Succeeded": 4}
    assert (what_if.pool.time_to_admission_ms.count, what_if.pool.time) == (
        4 * (not inherited),
        37_000,
    )
    assert inherited or ends == {"sweep-0": 10, "sweep-1": 25, "sweep-2": 30, "eval": 37}


def test_tasks_that_were_cut_off_do_not_keep_the_failure_out_for_ever(what_if):
    events = [
        submit(0, "s", 1, array={"indexes": "0-1", "maxFailures": 0}),
        *(tell(10, "completed", "s-1", outcome="Failed"), tell(10, "stopped", "s-0")),
    ]
    what_if(pool_of(2), events, pool_of(1))
    assert what_if.pool.outcomes == {"Succeeded": 1, "Failed": 1}


def test_holds_and_releases_keep_their_times(what_if):
    events = [
        *(submit(0, "first", 1), submit(0, "held", 1), gate(5, "held", "held", operator=True)),
        *(tell(10, "completed", "first"), gate(20, "released", "held")),
        *(gate(50, "released", "held", operator=True), tell(53, "completed", "held")),
    ]
    assert what_if(pool_of(1), events, pool_of(1))["held"] == 53
    assert what_if(pool_of(1), events, pool_of(2))["held"] == 3


def test_only_the_attempt_that_lost_its_lease_is_lost_again(what_if):
    leased = pool_of(2, leaseSeconds=60)
    events = [
        *(submit(0, "crashed", 1), submit(0, "renewed", 1), tell(50, "started", "renewed")),
        *(tell(100, "completed", "renewed"), tell(120, "completed", "crashed", 2)),
    ]
    ends = what_if(leased, events, leased)
    assert (ends["renewed"], what_if.pool.admissions) == (100, 3)
    assert 120 <= ends["crashed"] <= 121


def test_a_report_about_another_admission_is_no_failure(what_if):
    events = [
        *(submit(0, "w", 1), tell(5, "completed", "w", outcome="Failed", admissionSeq=99)),
        *(tell(10, "stopped", "w"), tell(30, "completed", "w", 2)),
    ]
    assert what_if(pool_of(1), events, pool_of(1)) == {"w": 30}


@pytest.mark.parametrize("inherited", [0, 2])
def test_maintenance_lasts_though_its_node_is_switched_off_meanwhile(what_if, inherited):
    events = [
        *(heartbeat(0, "n"), maintenance(0, 10, 500), submit(20, "w", 1)),
        *(heartbeat(time, "n") for time in range(400, 511, 10)),
        tell(510, "completed", "w"),
    ]
    placed = pool_of(1, "Pack")
    assert what_if(placed, events, placed, inherited) == {"w": 490}


def test_planned_times_are_moved_with_a_step_of_the_clock():
    events = decoded([submit(9000, "w", notBeforeTime=9_005_000), maintenance(9000, 9010, 9020)])
    step = Step(2, 1, 9_000_000, True, False, [ClockStepped(9_000_000), *events])
    Recording(None, "").undo_clock_steps(step)
    assert (events[0].not_before_time, events[1].start_time, events[1].end_time) == (
        5000,
        10_000,
        20_000,
    )


def test_a_pipeline_is_loaded_again_and_replay_confirms_it(berth, embedded_bus, write):
    bus = embedded_bus
    berth.start("scheduler", bus=bus)
    # It outlasts the quiet after which a load looks for work that is stuck.
    placed = (applied(pool_of(8, "Pack")), heartbeat(0, "n"), maintenance(0, 0, 3))
    first = berth.run("load", write("n.jsonl", as_lines(*placed, job("w", 0))), "--json", bus=bus)
    assert json.loads(first.stdout)["pool"]["outcomes"] == {"Succeeded": 1}

    leased = applied(pool_of(8, tenant="lab", leaseSeconds=2))
    hold = gate(0, "held", "nightly", operator=True), gate(1, "released", "nightly", operator=True)
    file = write("p.jsonl", as_lines(leased, *PIPELINE, *hold, job("long", 250)))
    second = berth.run("load", file, "--speed", 100, bus=bus)
    assert "1 for Gated: lab/forgotten@" in second.stdout
    decisions = read_topic(bus, "decisions")
    counts = audit(list(map(encode, decisions)), drained=True).counts
    assert (counts["Succeeded"], counts["Cancelled"]) == (14, 2)
    accepted, admitted = (
        next(d for d in reversed(decisions) if d["type"] == kind and name in d.get("id", ""))
        for kind, name in (("config.accepted", ""), ("workload.admitted", "nightly"))
    )
    assert admitted["eligibleTime"] - accepted["time"] >= 1990
    assert not any(each.get("reason") == "LeaseExpired" for each in decisions)
    assert not read_topic(bus, "invalid")
    assert f"Verified {len(decisions):,} decisions" in berth.run("replay", bus=bus).stdout
