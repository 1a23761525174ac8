"""Topics that are deleted on a real broker, under a running scheduler or while none runs."""

import asyncio
from functools import partial

import pytest

from berth import Client
from berth.client.outages import persist
from berth.store import load_engine
from berth.store.replay import verify_history
from tests.client.support import running
from tests.log.helpers import administer
from tests.scheduler.pool import config, queue, report, submitted, total
from tests.support.auditor import audit
from tests.support.processes import eventually


async def delete(pool, *topics):
    ids = await pool.log.topic_ids(topics)
    names = [f"{pool.bus.pool}.{topic}" for topic in topics]
    await asyncio.to_thread(administer, pool.bus, "delete_topics", names)
    await pool.wait_until(
        partial(pool.log.topic_ids, topics), lambda now: not now.items() & ids.items()
    )


async def send(pool, *events, **options):
    """As a producer does, whose first write to a topic that was deleted may fail."""
    await persist(partial(pool.send, *events, **options))


def errors(caplog):
    return [r.fields["topic"].partition(".")[2] for r in caplog.records if r.levelname == "ERROR"]


@pytest.mark.parametrize("is_down", [False, True])
async def test_no_submission_in_the_new_topic_is_skipped(kafka_pool, is_down, caplog):
    pool = kafka_pool
    pool.start()
    await pool.send(config(), *(submitted(f"old{number}") for number in range(100)))
    await pool.wait_for("queued old99")
    if is_down:
        await pool.stop()
    await delete(pool, "workloads")
    await send(pool, *(submitted(f"new{number}") for number in range(150)))
    if is_down:
        pool.start()
    await pool.wait_for("queued new149")
    assert audit(await pool.read()).counts["workload.queued"] == 250
    assert errors(caplog) == ["workloads"]
    assert total(await pool.metrics(), "berth_remade_topics_total", topic="workloads") == 1


async def test_a_tenants_topic_may_come_back_long_after_a_restart(kafka_pool, caplog):
    pool, topic = kafka_pool, "workloads.red"
    await pool.send(config())
    await pool.send(submitted("red/old"), topic=topic)
    pool.start()
    await pool.wait_for("queued red/old")
    await pool.stop()
    await delete(pool, topic)
    pool.start()
    await pool.send(submitted("other"))
    await pool.wait_for("queued other")
    await send(pool, submitted("red/first"), submitted("red/second"), topic=topic)
    await pool.wait_for("queued red/first")
    assert errors(caplog) == [topic]


async def test_admissions_come_back_whole_and_an_executor_stops_nothing(kafka_pool, caplog):
    pool, started, stopped = kafka_pool, [], []

    async def work(attempt):
        started.append(attempt.id)
        try:
            await asyncio.Future()
        finally:
            stopped.append(attempt.id)

    pool.start()
    await pool.send(config(main=queue(200)), *(submitted(f"w{number}") for number in range(150)))
    async with Client(pool.bus.address, pool.bus.pool) as client, running(client.execute(work)):
        await eventually(lambda: len(started) == 150)
        before = await pool.latest("admissions")
        await delete(pool, "admissions")
        await pool.send(submitted("late"))
        await eventually(lambda: "late" in started)
        after = await pool.latest("admissions")
        assert after == before | {"late": await pool.wait_for("admitted late")}
        assert (len(started), stopped) == (151, [])
    assert errors(caplog) == ["admissions"]


async def test_a_leader_outlives_its_config_state_journal_and_decisions(kafka_pool, caplog):
    pool, deleted = kafka_pool, ["config", "state", "journal", "decisions"]
    pool.start()
    await pool.send(config(), config(), submitted("w0", 4))
    await pool.wait_for("admitted w0")
    for number, topic in enumerate(deleted, 1):
        await delete(pool, topic)
        await send(pool, config(), submitted(f"w{number}", 4))
        await pool.wait_for(f"queued w{number}")
        await eventually(lambda topic=topic: topic in errors(caplog))
        await pool.send(report("completed", f"w{number - 1}"))
        last = await pool.wait_for(f"admitted w{number}")
    await pool.stop()
    assert errors(caplog) == deleted
    assert last["seq"] == (await load_engine(pool.log)).seq == 4 + 4 * len(deleted)
    assert await pool.latest("admissions") == {"w4": last}
    replay = await verify_history(pool.log)
    assert (replay.difference, replay.confirmed) == (None, 4)
