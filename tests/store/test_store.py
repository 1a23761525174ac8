"""The stored formats, written by the real scheduler over long stretches of virtual time."""

import asyncio
import json
import tracemalloc

import pytest
from msgspec.structs import replace

from berth.engine import Engine
from berth.log.base import LogError
from berth.model.errors import BerthError
from berth.model.state import Facts
from berth.store import load_engine
from berth.store.documents import STORED_VERSION
from berth.store.follower import read_state
from berth.store.journal import read_journal
from berth.store.replay import verify_history
from berth.store.snapshot import Capture
from berth.wire.codec import decoder, encode
from berth.wire.events import decode_event
from tests.faults.run import Run, in_virtual_time
from tests.scheduler.pool import config, heartbeat, queue, report, story, submitted
from tests.support.samples import stored_sample


@pytest.fixture
def run():
    return Run()


@in_virtual_time
async def test_recovery_costs_the_same_however_long_the_history(run):
    costs = []
    async with run.scheduler(snapshot_floor_bytes=20_000):
        await run.send("config", config({"idRetentionSeconds": 1}))
        for start in range(0, 600, 10):
            await run.churn(range(start, start + 10))
            before = run.cluster.records_read["state"]
            assert (await load_engine(run.log)).seq == 1 + 3 * (start + 10)
            costs.append(run.cluster.records_read["state"] - before)
    assert max(costs[30:]) < 1.2 * max(costs[:30]) < run.cluster.topics["state"].end / 10
    run.cluster.compact("state")
    assert run.size("state") < 30_000


@in_virtual_time
async def test_heartbeats_and_idling_leave_little_behind(run):
    beat = heartbeat("node") | {"stats": {"cpu": [{"user": 12.5, "idle": 80.0}] * 96}}
    async with run.scheduler(snapshot_floor_bytes=20_000):
        await run.send("config", config({"placement": "Pack"}))
        for _ in range(120):
            await run.send("nodes", beat, wait=10)
    assert run.size("journal") < 120 * 300
    run.cluster.compact("state")
    assert run.size("state") < 10_000
    assert len(run.cluster.values("queues")) + len(run.cluster.values("rounds")) < 10


@in_virtual_time
async def test_a_snapshot_that_spans_commits_can_be_cut_short_anywhere(run):
    payload = "x" * 200_000
    settings = {"snapshot_floor_bytes": 0, "snapshot_bytes_a_commit": 1, "transaction_bytes": 1}
    async with run.scheduler(**settings):
        await run.send("config", config(main=queue(0)))
        for number in range(12):
            await run.send("workloads", submitted(f"w{number}", payload=payload))
        # Each of these rewrites a workload, so the changes soon outgrow the snapshot.
        for number in range(40):
            event = {"type": "workload.reprioritized", "id": f"w{number % 12}", "priority": number}
            await run.send("workloads", event, submitted(f"v{number}", payload=payload))
    topic = run.cluster.topics["state"]
    records, counts, unfinished = topic.records, [], 0
    for index, record in enumerate(records):
        if record.key == b"head":
            topic.records, topic.end = records[: index + 1], record.offset + 1
            run.cluster.compact("state")
            saved = await read_state(run.log)
            unfinished += saved.head.snapshot.next > saved.head.snapshot.end
            counts.append(len([*saved.engine.view.workloads()]))
    assert unfinished > 2
    assert counts == sorted(counts)
    assert counts[-1] == 52


def test_a_snapshot_keeps_tasks_which_have_no_submission_of_their_own():
    large = {"payload": "x" * 200_000}
    events = [config(main=queue(6000)), submitted("few", array={"indexes": "0-2"})]
    more = [submitted(f"w{number}", **large) for number in range(5)]
    # Enough tasks for a part of the snapshot to hold nothing else.
    vast = [submitted("vast", array={"indexes": "0-5499"})]
    engine = Engine([])
    for step in events, more, vast:
        engine.advance([decode_event(json.dumps(event).encode()) for event in step], 0)
    restored = Engine(map(decoder(Facts), Capture(engine.snapshot()).documents()))
    assert restored.view.queue("main").admitted == 5508
    restored.check()


@in_virtual_time
async def test_a_standby_reads_each_change_once_and_nothing_when_it_takes_over(run):
    async with run.scheduler(snapshot_floor_bytes=5000) as leader:
        await run.send("config", config(), wait=1)
        async with run.scheduler():
            await run.churn(range(30))
            await run.send("workloads", *(submitted(f"v{n}") for n in range(3000)), wait=5)
            before = run.cluster.records_read["state"]
            assert before < 1.2 * run.cluster.topics["state"].end
            leader.kill()
            await run.send("reports", report("completed", "v0"))
            await run.wait_for("admitted v4")
            # It only looks for the last head, in the topic's last 32 offsets.
            assert run.cluster.records_read["state"] - before <= 32
    await run.check()


@in_virtual_time
async def test_a_standby_that_fails_to_take_a_change_says_so_and_still_takes_over(
    run, monkeypatch, caplog
):
    follow = Engine.follow

    def fail_halfway(engine, facts):
        monkeypatch.undo()
        follow(engine, replace(facts, submissions=[], progress=[]))
        raise ZeroDivisionError

    async with run.scheduler() as leader:
        await run.send("config", config(main=queue(1)), wait=1)
        async with run.scheduler():
            await asyncio.sleep(5)
            monkeypatch.setattr(Engine, "follow", fail_halfway)
            await run.send("workloads", submitted("first"), submitted("second"), wait=5)
            (error,) = [record for record in caplog.records if record.levelname == "ERROR"]
            assert "ZeroDivisionError" in error.fields["cause"]
            leader.kill()
            await run.send("reports", report("completed", "first"))
            await run.wait_for("admitted second")
    await run.check()


@in_virtual_time
async def test_a_follower_lets_go_of_work_that_has_ended(run):
    async def pass_through(numbers):
        for number in numbers:
            await run.send("workloads", submitted(f"w{number}", payload="x" * 100_000))
            await run.send("reports", report("completed", f"w{number}"))

    async with run.scheduler():
        await run.send("config", config())
        follower = await read_state(run.log)
        await pass_through(range(50))
    tracemalloc.start()
    try:
        await follower.catch_up(run.log)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert follower.engine.seq == 151
    assert kept < 1_000_000


@in_virtual_time
async def test_missing_state_is_an_error_and_never_a_smaller_pool(run):
    async with run.scheduler():
        await run.send("config", config())
        await run.churn(range(3))
    topic = run.cluster.topics["state"]
    topic.records = [record for record in topic.records if record.key != b"change:2"]
    with pytest.raises(LogError, match=r"pool\.state is damaged"):
        await load_engine(run.log)


@in_virtual_time
async def test_replay_starts_wherever_the_journal_or_the_decisions_now_begin(run):
    async with run.scheduler(snapshot_floor_bytes=5000):
        await run.send("config", config({"idRetentionSeconds": 1}))
        await run.churn(range(60))
    firsts = set()
    for offset in range(0, run.cluster.topics["journal"].end // 2, 7):
        run.cluster.expire("journal", offset)
        replay = await verify_history(run.log)
        assert (replay.difference, replay.first_seq + replay.confirmed) == (None, 182)
        firsts.add(replay.first_seq)
    assert len(firsts) > 2

    run.cluster.expire("decisions", run.cluster.topics["decisions"].records[-5].offset)
    assert (await verify_history(run.log))[1:4] == (5, 177, None)
    run.cluster.expire("journal", run.cluster.topics["journal"].end)
    with pytest.raises(BerthError, match="nothing to replay"):
        await verify_history(run.log)


@pytest.mark.parametrize("harm", ["altered", "removed", "added", "cut"])
@in_virtual_time
async def test_replay_finds_the_first_difference(run, harm):
    async with run.scheduler():
        await run.send("config", config())
        await run.churn(range(3))
    records = run.cluster.topics["decisions"].records
    original = records[5].value
    if harm == "altered":
        records[5].value = original.replace(b'"cpu":1', b'"cpu":2')
        expected = (6, records[5].value, original)
    elif harm == "removed":
        del records[5]
        expected = (6, records[5].value, original)
    elif harm == "cut":
        del records[5:]
        expected = (6, None, original)
    else:
        forged = original.replace(b'"seq":6', b'"seq":11')
        run.cluster.append({"decisions": [(None, forged)]})
        expected = (11, forged, None)
    assert (await verify_history(run.log)).difference == expected


@in_virtual_time
async def test_a_newer_journal_is_refused(run):
    run.cluster.append({"journal": [(b"snapshot", b'{"v":3}\n')]})
    with pytest.raises(LogError, match="format 3, from a newer Berth"):
        await verify_history(run.log)


@pytest.mark.parametrize("version", range(1, STORED_VERSION + 1))
@in_virtual_time
async def test_each_format_still_loads_and_replays(run, version):
    """The samples are frozen: a change that breaks one needs a new format version."""
    run.cluster.append(stored_sample(version))
    saved = await read_state(run.log)
    engine = saved.engine
    engine.check()
    assert saved.head.v == version
    states = {workload.id: workload.state for workload in engine.view.workloads()}
    assert states == {"runs": "running", "victim": "evicting", "urgent": "waiting"}
    nodes = {node["node"]: node for node in json.loads(encode(engine.view.nodes()))}
    assert nodes["node"]["allocated"] == {"cpu": 4}
    assert engine.view.explain("done", engine.now).outcome == "Succeeded"

    snapshot, *steps = [entry async for entry in read_journal(run.log)]
    again, replayed = Engine(snapshot.parts), []
    for step in steps:
        replayed += again.replay(step.events, step.now, timers=step.timers, cuts=step.cuts)
    # Not byte for byte: a later version may word its messages differently.
    replayed, recorded = json.loads(encode(replayed)), run.decisions()
    assert story(replayed) == story(recorded)
    assert [d["time"] for d in replayed] == [d["time"] for d in recorded]


@in_virtual_time
async def test_an_admission_from_before_they_named_a_user_is_confirmed(run):
    batch = stored_sample(1)
    for topic, field in (
        ("journal", b'"payload":{"command":["train"]}'),
        ("decisions", b'"priority":5,"submittedTime":1767225600800'),
    ):
        assert sum(field in value for _, value in batch[topic]) == 1
        batch[topic] = [(k, v.replace(field, field + b',"user":"ada"')) for k, v in batch[topic]]
    run.cluster.append(batch)
    assert (await verify_history(run.log)).confirmed > story(run.decisions()).index("admitted runs")


@in_virtual_time
async def test_format_2_keeps_the_clocks_steps_usage_and_faults(run):
    run.cluster.append(stored_sample(2))
    saved = await read_state(run.log)
    view, now = saved.engine.view, saved.engine.now
    assert now == run.decisions()[-1]["time"]
    assert saved.head.clock.host == "host"
    assert view.explain("done", now).usage.peak_memory_bytes == 1024
    assert {node.node: node.state for node in view.nodes()} == {"node": "ready", "broken": "faulty"}
