"""What every back end promises, as one suite. A real scheduler runs in this process.

A back end plugs in with a subclass of `Contract` that has a `plug` fixture:

    class TestMine(Contract):
        @pytest.fixture
        def plug(self, pool):  # `pool.bus` is a fresh pool, and `pool.send(event)` writes to it.
            return MyPlug(pool)

`Plug` says what that object does. A back end that keeps its own list subclasses `RemoteContract`,
which adds the tests of leadership and of work that cannot start. The pool has the one queue `main`,
with 2 CPUs and plenty of memory. Its flavor, `default`, has no labels. Tests under
tests/integrations run only with `pytest -m integration`.
"""

import asyncio
from abc import ABC, abstractmethod
from contextlib import asynccontextmanager

import pytest

from tests.client.support import running
from tests.scheduler.pool import Pool
from tests.support.processes import eventually


class Plug(ABC):
    # The pool's `settings`.
    settings = {}
    # Whether work goes on while there is no executor.
    keeps_work = True

    @abstractmethod
    async def serve(self):
        """Be an executor in this process, until cancelled. Each call is a new one."""

    @abstractmethod
    async def submit(self, name, *, stuck=False):
        """Make work of 1 CPU for the queue `main`, and return its workload's id.

        Once started, it runs until `finish` or until it is stopped. With `stuck`, the back end
        takes it but never gets to run it. An executor is running whenever this is called.
        """

    @abstractmethod
    async def starts(self, name):
        """How many times its pod has really begun to run."""

    @abstractmethod
    async def is_running(self, name):
        """Whether its pod runs now."""

    @abstractmethod
    async def finish(self, name, exit_code):
        """Make the running pod end by itself. It need not have ended on return."""


class ScheduledPool(Pool):
    async def configure(self, settings, **queue):
        quotas = [{"flavor": "default", "nominal": {"cpu": 2, "memory": "64Gi"}}]
        config = {"queues": {"main": {"quotas": quotas, **queue}}, "settings": settings}
        accepted = len(await self.events("decisions", type="config.accepted"))
        await self.send({"type": "config.applied", "config": config})
        await self.until("decisions", accepted + 1, type="config.accepted")

    async def events(self, topic, **fields):
        found = await self.read(topic)
        return [event for event in found if fields.items() <= event.items()]

    async def until(self, topic, count=1, **fields):
        """The last of the events with these fields, once there are `count`."""

        async def enough():
            return (await self.events(topic, **fields))[count - 1 :]

        return (await eventually(enough, what=f"{count} of {fields} on {topic}"))[-1]

    async def decided(self, kind, id, **fields):
        return await self.until("decisions", type=f"workload.{kind}", id=id, **fields)

    async def started(self, id, attempt=1):
        async def said():
            reports = await self.events("reports", type="workload.started", id=id, attempt=attempt)
            return [report for report in reports if not report.get("pending")]

        return (await eventually(said, what=f"attempt {attempt} of {id} to start"))[0]

    async def story_of(self, id):
        return [d["type"].partition(".")[2] for d in await self.events("decisions", id=id)]


@asynccontextmanager
async def serving(plug):
    """An executor whose error fails the test at once."""
    async with asyncio.TaskGroup() as group:
        task = group.create_task(plug.serve())
        yield
        task.cancel()


async def until_it_runs(plug, name, starts=1):
    async def runs():
        return await plug.is_running(name) and await plug.starts(name) >= starts

    await eventually(runs, what=f"start {starts} of {name}")


async def until_it_has_ended(plug, name):
    async def has_ended():
        return not await plug.is_running(name)

    await eventually(has_ended, what=f"{name} to end")


class Contract:
    @pytest.fixture
    async def pool(self, embedded_bus):
        async with ScheduledPool.on(embedded_bus) as pool:
            pool.start()
            yield pool

    async def test_work_waits_for_quota_and_its_end_is_reported(self, pool, plug):
        await pool.configure(plug.settings)
        async with serving(plug):
            good, bad = await plug.submit("good"), await plug.submit("bad")
            await pool.started(good), await pool.started(bad)
            late = await plug.submit("late")
            await pool.decided("queued", late)
            await until_it_runs(plug, "good"), await until_it_runs(plug, "bad")
            assert await plug.starts("late") == 0

            await plug.finish("good", 0), await plug.finish("bad", 7)
            await pool.decided("finished", good, outcome="Succeeded")
            await pool.decided("finished", bad, outcome="Failed", exitCode=7)
            await until_it_runs(plug, "late")
        assert [await plug.starts(name) for name in ("good", "bad", "late")] == [1, 1, 1]
        admissions = await pool.events("decisions", type="workload.admitted")
        named = {(r["id"], r["attempt"], r["admissionSeq"]) for r in await pool.events("reports")}
        assert named <= {(each["id"], each["attempt"], each["seq"]) for each in admissions}

    async def test_evicted_work_stops_before_it_is_reported_and_then_resumes(self, pool, plug):
        settings = plug.settings | {"evictionGraceSeconds": 600}
        await pool.configure(settings)
        async with serving(plug):
            id = await plug.submit("a")
            await pool.started(id), await until_it_runs(plug, "a")
            await pool.configure(settings, stopPolicy="HoldAndDrain")
            assert not (await pool.decided("requeued", id)).get("forced")
            assert not await plug.is_running("a")

            await pool.configure(settings)
            await pool.started(id, attempt=2), await until_it_runs(plug, "a", starts=2)
            await plug.finish("a", 0)
            await pool.decided("finished", id, outcome="Succeeded", attempt=2)
        assert await plug.starts("a") == 2

    async def test_a_new_executor_loses_and_repeats_nothing(self, pool, plug):
        await pool.configure(plug.settings)
        async with serving(plug):
            ends, stays = await plug.submit("ends"), await plug.submit("stays")
            for id, name in ((ends, "ends"), (stays, "stays")):
                await pool.started(id), await until_it_runs(plug, name)
        if not plug.keeps_work:
            await pool.decided("requeued", stays, reason="Stopped")
            assert not await plug.is_running("stays")
            return
        assert await plug.is_running("ends") and await plug.is_running("stays")
        await plug.finish("ends", 3), await until_it_has_ended(plug, "ends")

        async with serving(plug):
            await pool.decided("finished", ends, outcome="Failed", exitCode=3)
            assert await plug.is_running("stays")
            await plug.finish("stays", 0)
            await pool.decided("finished", stays, outcome="Succeeded")
        for id, name in ((ends, "ends"), (stays, "stays")):
            assert await pool.story_of(id) == ["queued", "admitted", "finished"]
            assert await plug.starts(name) == 1

    async def test_work_whose_admission_has_gone_meanwhile_is_stopped(self, pool, plug):
        if not plug.keeps_work:
            pytest.skip("Its work ends with its executor.")
        settings = plug.settings | {"evictionGraceSeconds": 0}
        await pool.configure(settings)
        async with serving(plug):
            id = await plug.submit("a")
            await pool.started(id), await until_it_runs(plug, "a")
        await pool.configure(settings, stopPolicy="HoldAndDrain")
        await pool.decided("requeued", id)
        assert await plug.is_running("a")
        async with serving(plug):
            await until_it_has_ended(plug, "a")
        assert await plug.starts("a") == 1

    async def test_a_lease_is_renewed(self, pool, plug):
        if "placement" in plug.settings:
            pytest.skip("Work on a node has no lease.")
        await pool.configure(plug.settings, leaseSeconds=6)
        async with serving(plug):
            id = await plug.submit("a")
            await pool.started(id)
            before = len(await pool.events("reports", id=id))
            renewal = await pool.until("reports", before + 2, id=id)
        assert renewal["type"] == "workload.started" and not renewal.get("pending")


class RemoteContract(Contract):
    async def test_work_that_cannot_start_keeps_its_lease_but_is_not_called_started(
        self, pool, plug
    ):
        await pool.configure(plug.settings | {"startTimeoutSeconds": 9}, leaseSeconds=6)
        async with serving(plug):
            id = await plug.submit("a", stuck=True)
            assert (await pool.decided("evicted", id))["reason"] == "StartTimeout"
            assert not (await pool.decided("requeued", id)).get("forced")
        assert await plug.starts("a") == 0

    async def test_a_standby_does_nothing_until_it_leads(self, pool, plug):
        await pool.configure(plug.settings)
        async with running(plug.serve()) as first:
            a = await plug.submit("a")
            await pool.started(a), await until_it_runs(plug, "a")
            async with serving(plug):
                b = await plug.submit("b")
                await pool.started(b), await until_it_runs(plug, "b")
                await plug.finish("b", 0)
                await pool.decided("finished", b)
                assert len(await pool.events("reports", type="workload.started")) == 2

                first.cancel()
                await asyncio.wait([first])
                await plug.finish("a", 0)
                await pool.decided("finished", a, outcome="Succeeded", attempt=1)
        assert [await plug.starts(name) for name in "ab"] == [1, 1]
