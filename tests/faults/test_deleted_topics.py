"""A topic that is deleted and made again, with a crash at every point of making up for it."""

import asyncio
import json
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

import pytest

from berth.client.execution.admissions import follow_admissions
from berth.log.base import LogError
from berth.store import load_engine
from berth.store.replay import verify_history
from tests.client.support import running
from tests.faults.memory_log import Process
from tests.faults.run import Run, in_virtual_time
from tests.scheduler.pool import config, queue, report, story, submitted
from tests.support.auditor import audit
from tests.support.floods import payload

HOLDERS = 12


class CrashesOnce(Process):
    def __init__(self, cluster, at_call):
        super().__init__(cluster)
        self.calls_left = at_call

    async def call(self, weight=1):
        self.calls_left -= 1
        if self.calls_left == 0:
            self.kill()
        await super().call(weight)


async def fill(run, payload_bytes=10):
    """Work that runs, is being evicted, has run before under its id, has ended, and waits."""
    settings = {"idRetentionSeconds": 0, "evictionGraceSeconds": 3600}
    await run.send("config", config(settings, main=queue(HOLDERS)))
    await run.churn([0, 1, 99])
    for number in range(HOLDERS + 1):
        await run.send("workloads", submitted(f"w{number}", payload=payload(0, payload_bytes)))
    await run.send("workloads", {"type": "workload.cancelled", "id": "w2"})
    await run.wait_for("evicted w2")
    # So that the admissions lie far from the end of the decisions.
    await run.send("workloads", *[submitted("x", queue="none")] * 1500, wait=1)
    held = run.cluster.latest("admissions")
    assert len(held) == HOLDERS
    return held


@asynccontextmanager
async def executor(run):
    """All that a reader of the admissions is told, as the ids that it then takes to run."""
    views, held = [], set()

    async def follow():
        async with aclosing(follow_admissions(run.log)) as source:
            async for changes in source:
                held.update(changes)
                held.difference_update(id for id, holding in changes.items() if holding is None)
                views.append(set(held))

    async with running(follow()) as task:
        await asyncio.sleep(0.1)
        yield views
        assert not task.done()


@pytest.mark.parametrize("payload_bytes", [10, 200_000], ids=["one commit", "several"])
@in_virtual_time
async def test_admissions_come_back_whole_and_no_reader_sees_a_part(payload_bytes):
    run = Run()
    async with run.scheduler():
        held = await fill(run, payload_bytes)
    async with executor(run) as views:
        crashed, at_call = True, 0
        while crashed:
            run.cluster.remake("admissions")
            at_call += 1
            async with run.scheduler(process=CrashesOnce(run.cluster, at_call)) as first:
                await asyncio.sleep(1)
                crashed = first.dead and run.cluster.latest("admissions") != held
            was_begun = bool(run.cluster.values("admissions"))
            async with executor(run) as late_views, run.scheduler():
                await asyncio.sleep(9)
            assert run.cluster.latest("admissions") == held
            assert late_views[-1] == {*held}
            assert all(view == {*held} for view in late_views) or not was_begun
    assert at_call > 10
    assert {*map(frozenset, views)} == {frozenset(held)}


@in_virtual_time
async def test_work_whose_decisions_are_gone_too_is_not_taken_for_released(caplog):
    run = Run()
    async with run.scheduler():
        held = await fill(run)
        async with executor(run) as views:
            run.cluster.remake("decisions")
            run.cluster.remake("admissions")
            await run.send("reports", report("completed", "w5"), wait=10)
    assert views == [{*held}, {*held, f"w{HOLDERS}"} - {"w5"}]
    (gone,) = [record for record in caplog.records if "admitted some work" in record.message]
    assert gone.fields["workloads"] == HOLDERS


@in_virtual_time
async def test_admissions_that_were_lost_under_format_1_come_back():
    run = Run()
    async with run.scheduler():
        held = await fill(run)
    head = json.loads(run.cluster.latest("state")["head"]) | {"v": 1, "topicIds": {}}
    run.cluster.remake("admissions")
    run.cluster.append({"state": [(b"head", json.dumps(head).encode())]})
    run.cluster.append({"admissions": [(b"w0", held["w0"])]})
    async with run.scheduler():
        await asyncio.sleep(1)
    assert run.cluster.latest("admissions") == held


@pytest.mark.parametrize("is_down", [False, True])
@pytest.mark.parametrize("topic", ["config", "workloads", "reports"])
@in_virtual_time
async def test_an_input_is_read_from_its_new_beginning(topic, is_down, caplog):
    run = Run()
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(run.scheduler())
        await run.send("config", config(), config(), config())
        await run.churn(range(3))
        if is_down:
            await stack.aclose()
        run.cluster.remake(topic)
        await run.send("config", *(config(new=queue(n)) for n in range(5)), wait=0)
        await run.send("workloads", *(submitted(f"n{n}", queue="new") for n in range(5)), wait=0)
        if is_down:
            await stack.enter_async_context(run.scheduler())
        await run.wait_for("admitted n3")
        await run.send("reports", *(report("completed", f"n{n}") for n in range(4)))
        await run.wait_for("admitted n4")
    async with run.scheduler():  # The new id is stored, so nothing is read again.
        await asyncio.sleep(1)
    counts = audit(run.decisions()).counts
    assert (counts["config.accepted"], counts["workload.queued"], counts["Succeeded"]) == (8, 8, 7)
    (error,) = [record for record in caplog.records if record.levelname == "ERROR"]
    assert (error.fields["topic"], error.fields["fromOffset"]) == (f"pool.{topic}", 3)


@pytest.mark.parametrize("topic", ["decisions", "journal"])
@in_virtual_time
async def test_replay_goes_on_from_where_a_lost_history_ends(topic):
    run = Run()
    async with run.scheduler():
        await run.send("config", config())
        await run.churn(range(3))
        run.cluster.remake(topic)
        await asyncio.sleep(5)
        await run.churn(range(3, 5))
    replay = await verify_history(run.log)
    assert (replay.difference, replay.first_seq, replay.confirmed) == (None, 11, 6)


@pytest.mark.parametrize("also", [[], ["decisions"], ["journal", "admissions"]])
@in_virtual_time
async def test_a_leader_writes_its_state_again_and_its_standby_follows(also):
    run = Run()
    async with AsyncExitStack() as leader:
        await leader.enter_async_context(run.scheduler())
        held = await fill(run)
        seq = len(run.decisions())
        async with run.scheduler():
            await asyncio.sleep(3)
            for topic in "state", *also:
                run.cluster.remake(topic)
            await run.send("reports", report("completed", "w0"), wait=10)
            await leader.aclose()
            await run.send("workloads", submitted("w1"), submitted("last"))
            assert (await run.wait_for("queued last"))["seq"] == seq + 3
    assert story(run.decisions()[-3:]) == ["finished w0", f"admitted w{HOLDERS}", "queued last"]
    assert run.cluster.latest("admissions").keys() == {*held, f"w{HOLDERS}"} - {"w0"}
    assert (await load_engine(run.log)).seq == seq + 3
    assert (await verify_history(run.log)).difference is None


@in_virtual_time
async def test_a_standby_writes_the_state_again_when_the_leader_dies_with_it():
    run = Run()
    async with run.scheduler() as leader:
        await asyncio.sleep(1)
        async with run.scheduler():
            await fill(run)
            leader.kill()
            run.cluster.remake("state")
            await run.send("reports", report("completed", "w0"))
            await run.wait_for(f"admitted w{HOLDERS}")
    await run.check()


@in_virtual_time
async def test_a_copy_that_is_behind_the_decisions_is_not_used():
    run = Run()
    with pytest.raises(LogError, match="state is empty"):
        async with run.scheduler() as leader:
            await asyncio.sleep(1)
            async with run.scheduler() as standby:
                await fill(run)
                standby.freeze(10)
                await run.send("reports", report("completed", "w0"), wait=2)
                leader.kill()
                run.cluster.remake("state")
                await asyncio.sleep(30)
    assert run.cluster.values("state") == []


@in_virtual_time
async def test_a_pool_that_was_copied_with_its_offsets_reads_nothing_again(caplog):
    run = Run()
    async with run.scheduler():
        await fill(run)
    before = len(run.decisions())
    for topic in run.cluster.topics.values():
        topic.id = "copy"
    for name in "ab":
        async with run.scheduler():
            await run.send("workloads", submitted(name), wait=1)
    assert story(run.decisions()[before:]) == ["queued a", "queued b"]
    assert [record.levelname for record in caplog.records] == ["WARNING"]


@in_virtual_time
async def test_a_pool_whose_topics_were_all_deleted_is_a_new_pool():
    run = Run()
    async with run.scheduler():
        await fill(run)
        for topic in list(run.cluster.topics):
            run.cluster.remake(topic)
        await asyncio.sleep(5)
        await run.send("config", config())
        await run.churn([5])
    assert story(run.decisions()) == ["accepted config", "queued w5", "admitted w5", "finished w5"]
    await run.check()
