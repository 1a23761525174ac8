"""Clocks that are set, machines that sleep, and leaders whose clocks disagree."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from berth.sim import what_if
from berth.summary.report import Report
from berth.wire.config import parse_config
from tests.client.support import running
from tests.faults.run import Run, in_virtual_time
from tests.faults.virtual_time import Host
from tests.scheduler.pool import config, heartbeat, queue, report, story, submitted

HOUR = 3_600_000
LIMIT, GRACE = 120, 20
each_step = pytest.mark.parametrize("step", [2 * HOUR, -2 * HOUR, 40_000, -5000])


@asynccontextmanager
async def work_with_a_limit(run):
    """It runs on a live node, and ignores its eviction. Gives its admission."""

    async def beat():
        while True:
            await run.send("nodes", heartbeat("node"), wait=3)

    settings = {"placement": "Pack", "nodeTimeoutSeconds": 15, "evictionGraceSeconds": GRACE}
    await run.send("config", config(settings))
    async with running(beat()):
        await run.send("workloads", submitted("w", maxRuntimeSeconds=LIMIT))
        yield await run.wait_for("admitted w")


async def check_limit(run, admitted, host, late=0):
    """It is evicted after its limit in true time, and the decision bears the host's time."""
    evicted = await run.wait_for("evicted w", 2 * LIMIT)
    assert evicted["reason"] == "RuntimeExceeded"
    assert -0.1 < (evicted["written"] - admitted["written"]) / 1000 - LIMIT < late + 0.5
    assert abs(evicted["time"] - evicted["written"] - host.ahead) < 500
    finished = await run.wait_for("finished w")
    assert abs(finished["written"] - evicted["written"] - 1000 * GRACE) < 500
    await run.check()


def steps_logged(caplog):
    warnings = [record for record in caplog.records if "pool's time moves" in record.message]
    assert all(record.levelname == "WARNING" for record in warnings)
    return [round(record.fields["seconds"]) for record in warnings]


@each_step
@in_virtual_time
async def test_a_limit_counts_elapsed_time_when_the_clock_is_set(step, caplog):
    run, host = Run(), Host()
    async with run.scheduler(host), work_with_a_limit(run) as admitted:
        await asyncio.sleep(20)
        host.ahead += step
        await check_limit(run, admitted, host)
    assert steps_logged(caplog) == [step / 1000]


@in_virtual_time
async def test_a_clock_that_was_a_day_ahead_for_ten_seconds_leaves_no_trace(caplog):
    run, host = Run(), Host()
    async with run.scheduler(host), work_with_a_limit(run) as admitted:
        host.ahead = 24 * HOUR
        await asyncio.sleep(5)
        await run.send("workloads", submitted("meanwhile", 4), wait=5)
        host.ahead = 0
        await check_limit(run, admitted, host)
        assert "clockOffset" not in await run.wait_for("admitted meanwhile")
    assert steps_logged(caplog) == [86_400, -86_400]


@in_virtual_time
async def test_a_clock_that_is_nudged_again_and_again_adds_up_to_nothing():
    run, host = Run(), Host()
    async with run.scheduler(host), work_with_a_limit(run) as admitted:
        for _ in range(100):
            await asyncio.sleep(1)
            host.ahead += 300
        await check_limit(run, admitted, host)


@in_virtual_time
async def test_a_grace_and_an_ids_retention_count_elapsed_time_too():
    run, host = Run(), Host()
    async with run.scheduler(host):
        await run.send("config", config({"evictionGraceSeconds": GRACE, "idRetentionSeconds": 60}))
        await run.churn([0])
        await run.send("workloads", submitted("w"))
        await run.send("workloads", {"type": "workload.cancelled", "id": "w"})
        host.ahead = 2 * HOUR
        await run.send("workloads", submitted("w0"))
        evicted, finished = await run.wait_for("evicted w"), await run.wait_for("finished w")
    assert abs(finished["written"] - evicted["written"] - 1000 * GRACE) < 500
    assert story(run.decisions()).count("queued w0") == 1
    await run.check()


@in_virtual_time
async def test_a_laptops_sleep_counts_against_a_limit_and_not_against_its_node(caplog):
    run, host = Run(), Host()
    async with run.scheduler(host), work_with_a_limit(run):
        await run.send("workloads", submitted("long", maxRuntimeSeconds=3600 + 60), wait=10)
        host.slept += HOUR
        evicted = await run.wait_for("evicted w", 16)  # After a while in which to report.
        assert abs(evicted["time"] - host.clock()) < 1000
        await asyncio.sleep(30)
        assert "evicted long" not in story(run.decisions())
        assert (await run.wait_for("evicted long", 10))["reason"] == "RuntimeExceeded"
    assert steps_logged(caplog) == []
    await run.check()


@each_step
@in_virtual_time
async def test_the_clock_may_be_set_while_no_scheduler_runs(step, caplog):
    run, host = Run(), Host()
    async with AsyncExitStack() as first:
        await first.enter_async_context(run.scheduler(host))
        async with work_with_a_limit(run) as admitted:
            await first.aclose()
            host.ahead += step
            await asyncio.sleep(50)
            async with run.scheduler(host):
                await check_limit(run, admitted, host)
    assert steps_logged(caplog) == [step / 1000]


@pytest.mark.parametrize(("step", "late"), [(0, 0), (-2 * HOUR, 52)])
@in_virtual_time
async def test_a_reboot_counts_as_long_as_the_clock_says_but_never_as_less_than_nothing(step, late):
    run, host = Run(), Host()
    async with AsyncExitStack() as first:
        await first.enter_async_context(run.scheduler(host))
        async with work_with_a_limit(run) as admitted:
            await first.aclose()
            await asyncio.sleep(50)
            host.reboot()
            host.ahead += step
            async with run.scheduler(host):
                await check_limit(run, admitted, host, late)


@pytest.mark.parametrize("ahead", [0, 2 * HOUR, -2 * HOUR, 40_000, 5000, -5000])
@in_virtual_time
async def test_a_standby_with_another_time_takes_over(ahead, caplog):
    run, other = Run(), Host("other", ahead=ahead)
    async with run.scheduler() as leader, work_with_a_limit(run) as admitted, run.scheduler(other):
        await asyncio.sleep(20)
        leader.kill()
        await check_limit(run, admitted, other)
    assert steps_logged(caplog) == ([ahead / 1000] if ahead else [])


@in_virtual_time
async def test_a_standby_that_hears_the_last_commit_late_does_not_blame_the_clock(caplog):
    run, other = Run(), Host("other")
    async with (
        run.scheduler() as leader,
        work_with_a_limit(run) as admitted,
        run.scheduler(other) as standby,
    ):
        await asyncio.sleep(20)
        standby.freeze(40)
        await asyncio.sleep(5)
        leader.kill()
        await check_limit(run, admitted, other)
    assert steps_logged(caplog) == []


@each_step
@in_virtual_time
async def test_another_config_is_tried_on_the_times_that_really_passed(step):
    run, host = Run(), Host()
    async with run.scheduler(host):
        await run.send("config", config(main=queue(1)))
        await run.send("workloads", submitted("first"), wait=10)
        host.ahead = step
        await run.send("workloads", submitted("second"), wait=20)
        await run.send("reports", report("completed", "first"), wait=5)
        await run.send("reports", report("completed", "second"))
    recording = await what_if.read_pool(run.log, None, "recorded")
    same = parse_config(config(main=queue(1))["config"])
    played, _ = recording.try_config(same, Report(None, title="again"), lambda _: None)
    for result in recording.report.finish(), played:
        assert abs(result.summary.pool.time_to_admission_ms.max - 20_000) < 500


@each_step
@in_virtual_time
async def test_a_wait_is_not_stretched_by_a_log_whose_clock_differs(step):
    run, host = Run(), Host(ahead=step)
    async with run.scheduler(host):
        await run.send("config", config(main=queue(1)), wait=5)
        await run.send("workloads", submitted("w"))
        queued = await run.wait_for("queued w")
    assert 0 <= queued["time"] - queued["submittedTime"] < 500
