"""What the history says of one id."""

import json
import random
from pathlib import Path

import pytest
from msgspec import Raw

from berth.history.fold import MAX_ATTEMPTS
from berth.model.decisions import ArrayQueued, Outcome, RejectionReason, TaskCounts
from berth.model.quantity import Resources
from tests.engine.busy_pools import busy
from tests.engine.harness import Pool, queue
from tests.engine.random_pools import stir
from tests.engine.test_random_workflows import play
from tests.history.support import change_last, contents, decisions_of, ids, indexed, listed, publish
from tests.summary.streams import Stream


async def test_a_record_has_each_attempt_with_its_nodes_and_how_it_ended(embedded_bus):
    pool = Pool(twin=False)
    pool.apply({"a": queue(cpu=4, within="LowerPriority")}, placement="Pack")
    pool.node("n1", cpu=4)
    pool.submit("sweep", cpu=4, user="ada", name="Sweep", at=10)
    pool.submit("urgent", cpu=4, user="bo", priority=9, at=20)
    pool.tell("stopped", "sweep", attempt=1, at=25)
    pool.tell("cancelled", "urgent", user="root", at=30)
    pool.tell("stopped", "urgent", attempt=1, at=31)
    failure = {"outcome": "Failed", "exitCode": 137, "reason": "OutOfMemory"}
    pool.tell("completed", "sweep", attempt=2, at=40, **failure)
    await publish(embedded_bus, decisions_of(pool))

    async with indexed(embedded_bus) as history:
        sweep, urgent = history.find("sweep"), history.find("urgent")
        assert history.find("nothing") is history.find("\ud800") is None
        assert ids(history, reason="OutOfMemory", node="n1", state=("failed",)) == ["sweep"]
    assert (sweep.user, sweep.name, sweep.submitted_time) == ("ada", "Sweep", 10_000)
    assert (sweep.outcome, sweep.exit_code, sweep.reason) == ("Failed", 137, "OutOfMemory")
    assert [(a.admitted_time, a.released_time, a.reason, a.nodes) for a in sweep.attempts] == [
        (10_000, 25_000, "InQueuePreemption", {"n1": 1}),
        (31_000, 40_000, None, {"n1": 1}),
    ]
    assert list(sweep.attempts[0].granted.values()) == [Resources({"cpu": 4000})]
    assert (urgent.outcome, urgent.cancelled_by, urgent.user) == ("Cancelled", "root", "bo")


async def test_work_that_ran_out_of_time_is_found_by_that_reason(embedded_bus):
    pool = Pool(twin=False)
    pool.apply({"a": queue(cpu=4)}, evictionGraceSeconds=0)
    pool.submit("slow", cpu=1, maxRuntimeSeconds=5)
    pool.wait(6)
    await publish(embedded_bus, decisions_of(pool))
    async with indexed(embedded_bus) as history:
        assert ids(history, reason="RuntimeExceeded") == ["slow"]


async def test_a_rejection_never_hides_a_live_use_of_its_id(embedded_bus):
    stream = Stream().queued(1, "w", user="ada").admitted(2, "w")
    change_last(stream.rejected(3, "w", "a", RejectionReason.ID_IN_USE), user="mallory")
    await publish(embedded_bus, stream)
    async with indexed(embedded_bus) as history:
        assert (history.find("w").user, history.find("w").outcome) == ("ada", None)
        await publish(embedded_bus, stream.finished(4, "w")[-1:])
        await history.catch_up()
        assert (history.find("w").user, history.find("w").outcome) == ("ada", "Succeeded")
        assert [(row.user, row.outcome) for row in listed(history)] == [
            ("ada", "Succeeded"),
            ("mallory", "Rejected"),
        ]


async def test_an_array_has_a_record_and_its_tasks_are_its_owners_at_once(embedded_bus):
    stream = Stream().queued(1, "x-1", user="ada").finished(2, "x-1")
    stream.append(ArrayQueued(3, 10**9, "x", "a", "small", "0-3", 4, "x", "bo"))
    await publish(embedded_bus, stream)
    async with indexed(embedded_bus) as history:
        task = history.find("x-1")
        assert (task.user, task.array, task.index, task.outcome) == ("bo", "x", 1, None)
        assert history.find("x").indexes == "0-3"
        assert history.find("x-4") is None


async def test_a_finished_array_says_how_its_tasks_ended(embedded_bus):
    pool = Pool(twin=False)
    pool.apply({"a": queue(cpu=4)})
    pool.submit("x", cpu=1, user="bo", array={"indexes": "0-3"})
    for index, outcome in enumerate(["Succeeded", "Succeeded", "Failed", "Succeeded"]):
        pool.tell("completed", f"x-{index}", attempt=1, outcome=outcome)
    await publish(embedded_bus, decisions_of(pool))
    async with indexed(embedded_bus) as history:
        array = history.find("x")
        assert (array.outcome, array.unsuccessful, array.user) == ("Failed", "2", "bo")
        assert array.counts == TaskCounts(4, succeeded=3, failed=1)
        assert history.find("x-2").outcome == "Failed"
        assert ids(history) == ["x-3", "x-2", "x-1", "x-0"]
        assert [(r.id, r.indexes, r.tasks, r.pods) for r in listed(history, fold=True)] == [
            ("x", "0-1,3", 3, 3),
            ("x-2", None, None, 1),
        ]


async def test_an_id_whose_end_was_missed_is_not_left_with_its_earlier_owner(embedded_bus):
    stream = Stream().queued(1, "w", user="ada").finished(2, "w", Outcome.CANCELLED)
    change_last(stream.queued(3, "w", user="bo").admitted(4, "w"), user="bo")
    await publish(embedded_bus, [stream[0], stream[3]])
    async with indexed(embedded_bus) as history:
        assert history.find("w").user == "bo"
        assert [(row.user, row.outcome) for row in listed(history)] == [("ada", "Unknown")]


async def test_a_start_in_mid_history_takes_what_later_decisions_say(embedded_bus):
    stream = Stream().queued(1, "w", user="ada").admitted(2, "w").finished(3, "w")
    await publish(embedded_bus, change_last(stream, user="ada", name="job", nodes={"n1": 2}))
    async with indexed(embedded_bus, last=1) as history:
        record = history.find("w")
        assert (record.user, record.name, record.attempt, record.attempts) == ("ada", "job", 1, [])
        assert ids(history, node="n1") == ["w"]
        assert await history.admission(record) is None


async def test_a_payload_is_read_from_the_log_and_never_stored(bus, tmp_path):
    stream = Stream().queued(1, "w")
    for attempt in 1, 2:
        change_last(stream.admitted(2, "w"), payload=Raw(b'"secret %d"' % attempt)).requeued(3, "w")
    await publish(bus, stream)
    async with indexed(bus, tmp_path / "index") as history:
        record = history.find("w")
        assert bytes((await history.admission(record)).payload) == b'"secret 2"'
        assert bytes((await history.admission(record, 1)).payload) == b'"secret 1"'
        assert await history.admission(record, 3) is None
        for file in tmp_path.iterdir():
            assert file.stat().st_mode & 0o777 == 0o600
    assert b"secret" not in (tmp_path / "index").read_bytes()


async def test_a_record_keeps_only_its_latest_attempts(embedded_bus):
    stream = Stream().queued(0, "w")
    for second in range(MAX_ATTEMPTS + 5):
        stream.admitted(second, "w").requeued(second, "w")
    await publish(embedded_bus, stream)
    async with indexed(embedded_bus) as history:
        numbers = [each.attempt for each in history.find("w").attempts]
    assert numbers == list(range(6, MAX_ATTEMPTS + 6))


async def test_a_later_releases_decisions_and_junk_are_no_obstacle(embedded_bus):
    lines = (Path(__file__).parents[1] / "future" / "decisions.jsonl").read_bytes().splitlines()
    vast = json.loads(lines[2]) | {"id": "vast", "seq": 14, "submittedTime": 10**30}
    vast["time"] += 10**6
    end = json.loads(lines[11]) | {"id": "vast", "seq": 10**30, "time": vast["time"]}
    await publish(embedded_bus, [*lines, b"junk", b"[]", vast, end, lines[2]])
    async with indexed(embedded_bus) as history:
        assert [(row.id, row.outcome, row.end_reason) for row in listed(history)] == [
            ("vast", "Superseded", "Obsolete"),
            ("odd", "Superseded", "Obsolete"),
            ("refused", "Rejected", "=OutOfSeason"),
        ]
        assert [each.reason for each in history.find("evicted").attempts] == ["CarbonBudget"]


@pytest.mark.parametrize("seed", range(12))
async def test_an_index_kept_through_restarts_equals_one_built_again(embedded_bus, tmp_path, seed):
    if seed % 3:
        *_, pool = (stir, busy)[seed % 3 - 1](seed, placing=seed % 2 == 1, twin=False)
    else:
        pool = play(seed, twin=False)
    rng, left = random.Random(seed), decisions_of(pool)
    while left:
        size = rng.randint(1, 25)
        await publish(embedded_bus, left[:size])
        left = left[size:]
        async with indexed(embedded_bus, tmp_path / "kept"):
            pass
    async with indexed(embedded_bus, tmp_path / "rebuilt") as history:
        rows = [(row.id, row.outcome) for row in reversed(listed(history, limit=7))]
        for live in pool.engine.view.workloads():
            record = history.find(live.id)
            assert (record.outcome, record.attempt, record.user) == (None, live.attempt, live.user)
    assert contents(tmp_path / "kept") == contents(tmp_path / "rebuilt")
    ends = [d for d in pool.decisions if d["type"] in ("workload.finished", "workload.rejected")]
    assert rows == [(each["id"], each.get("outcome", "Rejected")) for each in ends]
