import asyncio
import json
import time
from functools import partial

import pytest

from berth.log.base import LogError
from berth.runtime.clock import wall_clock
from berth.store import load_engine
from berth.store.replay import verify_history
from berth.wire.config import parse_config
from tests.scheduler.pool import config, queue, report, story, submitted, total
from tests.support.auditor import audit
from tests.support.processes import eventually


async def test_a_lifecycle_reaches_every_output_topic(pool):
    pool.start()
    await pool.send(config(), submitted("first", 4), submitted("second", 3))
    admitted = await pool.wait_for("admitted first")
    assert await pool.wait_until(partial(pool.latest, "admissions"), bool) == {"first": admitted}
    await pool.wait_until(
        partial(pool.latest, "queues"), lambda queues: queues.get("main", {}).get("pending") == 1
    )

    await pool.send(report("completed", "first"))
    await pool.wait_for("admitted second")
    await pool.wait_until(partial(pool.latest, "admissions"), lambda held: [*held] == ["second"])
    rounds = await pool.wait_until(
        partial(pool.read, "rounds"),
        lambda rounds: sum(r.get("admitted", {}).get("workloads", 0) for r in rounds) == 2,
    )
    assert all(entry["durationMs"] > 0 for entry in rounds)
    records = await pool.records("decisions")
    assert {record.key for record in records} == {None, b"first", b"second"}
    audit(await pool.read())


async def test_a_restart_keeps_the_line_the_quota_and_the_ids(pool):
    pool.start(snapshot_floor_bytes=0)
    await pool.send(config(), *(submitted(name, 4) for name in "abc"))
    await pool.wait_for("admitted a")
    await pool.send(report("completed", "a"))
    await pool.wait_for("admitted b")
    await pool.stop()
    before = len(await pool.read())

    await pool.send(submitted("a"), submitted("c"), submitted("d", 4), report("completed", "b"))
    pool.start()
    await pool.wait_for("admitted c")
    await pool.wait_for("queued d")
    decisions = await pool.read()
    assert sorted(story(decisions[before:])) == ["admitted c", "finished b", "queued d"]
    audit(decisions)
    replay = await verify_history(pool.log)
    assert (replay.difference, replay.confirmed) == (None, len(decisions))


async def test_a_backlog_of_workloads_does_not_overtake_its_config(pool):
    await pool.send(*[config()] * 30, config(late=queue(100)))
    await pool.send(*(submitted(f"w{number}", queue="late") for number in range(20)))
    pool.start(step_records=2)
    await pool.wait_for("queued w19")
    assert "workload.rejected" not in {decision["type"] for decision in await pool.read()}


async def test_a_report_in_the_backlog_wins_over_a_timer(pool):
    pool.start()
    await pool.send(config(), submitted("quick", maxRuntimeSeconds=2))
    admitted = await pool.wait_for("admitted quick")
    await pool.stop()
    if "evicted quick" in story(await pool.read()):
        pytest.skip("This machine stalled for the whole run time.")
    await pool.send(*[report("started", "other")] * 200, report("completed", "quick"))
    await eventually(lambda: time.time() > admitted["time"] / 1000 + 2)

    pool.start(step_records=10)
    assert (await pool.wait_for("finished quick"))["outcome"] == "Succeeded"
    assert "evicted quick" not in story(await pool.read())


async def test_timers_fire_with_no_input(pool):
    pool.start()
    await pool.send(config({"evictionGraceSeconds": 0.2}), submitted("w", maxRuntimeSeconds=0.2))
    finished = await pool.wait_for("finished w")
    admitted, evicted = await pool.wait_for("admitted w"), await pool.wait_for("evicted w")
    assert evicted["time"] >= admitted["time"] + 200
    assert finished["time"] >= evicted["deadline"]
    assert (finished["outcome"], finished["forced"]) == ("Failed", True)


@pytest.mark.parametrize("hours", [2, -2])
async def test_a_step_of_the_clock_neither_ends_work_nor_freezes_a_limit(pool, hours):
    ahead = 0
    pool.start(clock=lambda: wall_clock() + ahead)
    await pool.send(config(), submitted("long", maxRuntimeSeconds=3600))
    await pool.wait_for("admitted long")
    ahead = hours * 3_600_000
    await pool.send(submitted("short", maxRuntimeSeconds=0.2))
    evicted = await pool.wait_for("evicted short")
    assert abs(evicted["clockOffset"] - ahead) < 100
    assert 0 <= wall_clock() + ahead - evicted["time"] < 600_000
    decisions = await pool.read()
    assert "evicted long" not in story(decisions)
    assert total(await pool.metrics(), "berth_clock_steps_total") == 1
    assert (await verify_history(pool.log)).confirmed >= audit(decisions).seq


async def test_a_tenant_gets_its_topic_and_no_reach_beyond_it(pool):
    pool.start()
    await pool.send(config(red=queue(4, tenant="red"), blue=queue(4, tenant="blue")))
    await pool.wait_for("accepted config")
    assert await pool.log.spans("workloads.red")

    await pool.send(submitted("red/own", queue="red"), topic="workloads.red")
    await pool.wait_for("admitted red/own")
    await pool.send(
        {"type": "workload.cancelled", "id": "red/own", "tenant": "red"},
        submitted("blue/theft", queue="red", tenant="red"),
        topic="workloads.blue",
    )
    assert (await pool.wait_for("rejected blue/theft"))["reason"] == "NotAllowed"
    assert "evicted red/own" not in story(await pool.read())


async def test_a_removed_queue_loses_its_status(embedded_pool):
    pool = embedded_pool
    pool.start()
    await pool.send(config(**{f"q{number}": queue(1) for number in range(1200)}))
    await pool.wait_until(partial(pool.latest, "queues"), lambda queues: len(queues) == 1200)
    await pool.send(config(q7=queue(1)))
    await pool.wait_until(partial(pool.latest, "queues"), lambda queues: [*queues] == ["q7"])


@pytest.mark.parametrize("applied_before", [False, True])
async def test_a_starter_config_applies_only_to_a_pool_without_one(embedded_pool, applied_before):
    pool = embedded_pool
    starter = parse_config(config(starter=queue(1))["config"])
    if applied_before:
        await pool.send(config())
    for name in "ab":
        pool.start(starter_config=starter)
        await pool.send(submitted(name, queue="main" if applied_before else "starter"))
        await pool.wait_for(f"queued {name}")
        await pool.stop()
    assert [line for line in story(await pool.read()) if "config" in line] == ["accepted config"]


async def test_state_can_be_read_while_snapshots_replace_each_other(pool):
    pool.start(snapshot_floor_bytes=0)
    await pool.send(config())
    for number in range(15):
        await pool.send(submitted(f"w{number}"))
        engine = await load_engine(pool.log)
        assert len([*engine.view.workloads()]) <= number + 1
    last = await pool.wait_for("queued w14")
    engine = await pool.wait_until(partial(load_engine, pool.log), lambda e: e.seq >= last["seq"])
    assert len([*engine.view.workloads()]) == 15


async def test_decisions_without_state_are_refused_not_started_over(pool):
    await pool.send({"type": "config.accepted", "seq": 1}, topic="decisions")
    with pytest.raises(LogError, match="state is empty"):
        await asyncio.wait_for(pool.start(), 90)


async def test_a_newer_stored_format_is_refused_and_left_alone(pool):
    await pool.log.publish({"state": [(b"head", json.dumps({"v": 3, "offset": []}).encode())]})
    with pytest.raises(LogError, match=r"format 3, from a newer Berth.*Upgrade"):
        await asyncio.wait_for(pool.start(), 90)
    pool.task = None
    assert len(await pool.records("state")) == 1
