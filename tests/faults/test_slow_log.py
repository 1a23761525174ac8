"""A log that takes few bytes a second, and gives a transaction only so long."""

import asyncio
import math

import pytest

from tests.faults.run import Run, in_virtual_time
from tests.scheduler.pool import config, queue, submitted
from tests.support.floods import payload

PAYLOADS = 40
MIB = 1 << 20


async def queue_payloads(run, first=0):
    await run.send("config", config({"paused": True}, main=queue(1000)))
    numbers = range(first, first + PAYLOADS)
    await run.send("workloads", *(submitted(f"w{n}", payload=payload(n)) for n in numbers))
    await run.wait_for(f"queued w{numbers[-1]}", 3600)


@pytest.mark.parametrize("rate", [1_000_000, 60_000])
@in_virtual_time
async def test_a_round_gets_through_a_log_that_has_become_slow(rate):
    run = Run()
    async with run.scheduler():
        await queue_payloads(run)
        run.cluster.bytes_a_second = rate
        await run.send("config", config(main=queue(1000)))
        # Each payload is written twice.
        await run.wait_for(f"admitted w{PAYLOADS - 1}", 120 + 1.5 * PAYLOADS * MIB / 2 / rate)
    assert len(run.cluster.latest("admissions")) == PAYLOADS
    await run.check()


@in_virtual_time
async def test_a_backlog_and_its_snapshots_get_through_a_slow_log():
    run = Run()
    run.cluster.bytes_a_second = 100_000
    async with run.scheduler(snapshot_floor_bytes=0):
        await queue_payloads(run)
    assert any(key.startswith("snapshot:") for key in run.cluster.latest("state"))
    await run.check()


@in_virtual_time
async def test_a_first_config_that_much_work_has_waited_for_gets_through(caplog):
    run = Run()
    run.cluster.bytes_a_second = 1_000_000
    async with run.scheduler():
        await run.send("workloads", *(submitted(f"w{n}", payload=payload(n)) for n in range(160)))
        await asyncio.sleep(300)
        await run.send("config", config({"paused": True}))
        await run.wait_for("queued w159", 300)
    assert sum("has no config" in message for message in caplog.messages) == 1
    await run.check()


@in_virtual_time
async def test_commits_grow_again_once_the_log_is_fast():
    run = Run()
    run.cluster.bytes_a_second = 100_000
    async with run.scheduler():
        await run.send("config", config({"paused": True}))
        small = [submitted(f"w{n}", payload=payload(n, 4000)) for n in range(4000)]
        await run.send("workloads", *small, wait=30)
        run.cluster.commit_sizes.clear()
        await asyncio.sleep(30)
        assert max(run.cluster.commit_sizes) < MIB / 2
        run.cluster.bytes_a_second = math.inf
        await run.wait_for("queued w3999")
        assert max(run.cluster.commit_sizes) > MIB
