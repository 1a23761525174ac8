import asyncio
import json
import shutil
import sqlite3
import sys
import time
from contextlib import asynccontextmanager, closing

import pytest

from berth import BerthError, Client, Interrupted, WorkFailed
from berth.client.execution.backend import FunctionBackend
from berth.client.execution.executor import Executor
from berth.client.execution.ledger import Ledger
from berth.client.execution.transport import BusTransport
from berth.log.base import LogUnavailable
from tests.client.support import running, shell, words
from tests.support.processes import eventually


async def execute(desk, work, **options):
    async with Client(desk.bus.address, desk.bus.pool) as client:
        await client.execute(work, **options)


async def test_what_the_work_returns_or_raises_is_reported(desk):
    async def work(attempt):
        match attempt.id:
            case "code":
                return 7
            case "raises":
                raise ValueError("bad \ud800" + "x" * 2_000_000)
            case "fails":
                raise WorkFailed("out of memory", 137)
            case "gives-back":
                raise Interrupted
        assert attempt.admission.pod_sets[0].requests == {"cpu": 0.5}
        return {"any": "other value"}

    async with running(execute(desk, work)):
        for id in ("fine", "code", "raises", "fails", "gives-back"):
            await desk.admit(id)
        assert "outcome" not in await desk.ending("fine")
        assert desk.kinds("fine") == ["started 1", "completed 1"]
        assert (await desk.ending("code")).items() >= {"outcome": "Failed", "exitCode": 7}.items()
        message = (await desk.ending("raises"))["message"]
        assert message.startswith("ValueError: bad ?x") and len(message) == 1000
        assert (await desk.ending("fails"))["exitCode"] == 137
        assert (await desk.ending("gives-back"))["type"] == "workload.stopped"


async def test_an_eviction_cancels_the_work_and_stopped_waits_for_its_cleanup(desk):
    seen, saved = [], asyncio.Event()

    async def work(attempt):
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            seen.append((attempt.stop_reason, attempt.deadline - time.time()))
            await saved.wait()

    async with running(execute(desk, work)):
        await desk.admit("a")
        await eventually(lambda: desk.kinds("a"))
        await desk.evict("a", grace=600)
        await eventually(lambda: seen)
        await desk.evict("never-seen")
        await desk.ending("never-seen")
        assert desk.kinds("a") == ["started 1"]
        saved.set()
        assert (await desk.ending("a"))["type"] == "workload.stopped"
    assert seen[0][0] == "InQueuePreemption" and 500 < seen[0][1] <= 600


@pytest.mark.parametrize("clock_ahead", [-7200, 7200])
async def test_a_grace_is_elapsed_time_whatever_the_schedulers_clock_says(desk, clock_ahead):
    left = []

    async def work(attempt):
        try:
            await asyncio.Future()
        finally:
            left.append(attempt.deadline - time.time())

    async with running(execute(desk, work)):
        await desk.admit("a")
        await eventually(lambda: desk.kinds("a"))
        await desk.evict("a", grace=600, clock_ahead=clock_ahead)
        await desk.ending("a")
    assert 500 < left[0] < 601


async def test_a_new_attempt_waits_for_the_one_that_it_replaces(desk):
    steps = []

    async def work(attempt):
        steps.append(f"start {attempt.number}")
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.1)
            steps.append(f"end {attempt.number} {attempt.stop_reason}")

    async with running(execute(desk, work)):
        await desk.admit("a")
        await eventually(lambda: steps)
        await desk.admit("a", attempt=2)
        await eventually(lambda: len(steps) == 3)
    assert steps == ["start 1", "end 1 Released", "start 2", "end 2 Shutdown"]
    assert (await desk.ending("a", 2))["type"] == "workload.stopped"


async def test_only_its_own_work_is_started(desk):
    started = []

    async def work(attempt):
        started.append(attempt.id)

    await desk.admit("other-queue", queue="other")
    await desk.admit("other-node", nodes={"n2": 1})
    await desk.admit("adopted", adopted=True)
    await desk.admit("mine")
    async with running(execute(desk, work, queues=["default"], node="n1")):
        assert (await desk.ending("mine"))["node"] == "n1"
        await desk.evict("adopted")
        await desk.admit("last")
        await desk.ending("last")
    assert started == ["mine", "last"] and not desk.kinds("adopted")


async def test_a_replayed_admission_is_not_run_again_but_a_reused_id_is(desk):
    started = []

    async def work(attempt):
        started.append(attempt.id)

    async with running(execute(desk, work)):
        first = await desk.admit("a")
        await desk.ending("a")
        await desk.release("a")
        await desk.admit("b")
        await desk.ending("b")
        await desk.hold(first)
        await eventually(lambda: desk.kinds("a").count("completed 1") == 2)
        assert started == ["a", "b"]
        await desk.admit("a")
        await eventually(lambda: started == ["a", "b", "a"])


DIES = """
import asyncio, sys, berth
async def work(attempt):
    with open(sys.argv[1], "a") as starts:
        print(attempt.id, file=starts)
    await asyncio.sleep(attempt.payload)
asyncio.run(berth.Client().execute(work))
"""


@pytest.mark.parametrize("can_recover", [False, True])
async def test_after_kill_9_nothing_starts_twice(desk, berth, tmp_path, can_recover):
    starts, calls = tmp_path / "starts", []

    async def work(attempt):
        calls.append(f"work {attempt.id}")

    async def recover(attempt):
        calls.append(f"recover {attempt.id}")
        return 5

    await desk.admit("done", payload=0)
    await desk.admit("busy", payload=600)
    process = berth.spawn([sys.executable, "-c", DIES, starts], env=berth.environment(desk.bus))
    await desk.ending("done")
    with pytest.raises(BerthError, match="in use by another agent or executor"):
        await execute(desk, work)
    process.kill()
    process.wait()
    await desk.admit("new")

    async with running(execute(desk, work, recover=recover if can_recover else None)):
        ending = await desk.ending("busy")
        await desk.ending("new")
        await eventually(lambda: desk.kinds("done").count("completed 1") == 2)
    assert words(starts) == ["done", "busy"]
    assert calls == (["recover busy", "work new"] if can_recover else ["work new"])
    assert ending.get("exitCode", ending["type"]) == (5 if can_recover else "workload.stopped")


async def test_reports_outlast_an_outage_and_heartbeats_list_the_attempt_until_its_release(
    desk, tmp_path
):
    class Flaky(BusTransport):
        refusals = 3

        async def report(self, reports):
            if self.refusals:
                self.refusals -= 1
                raise LogUnavailable("away")
            await super().report(reports)

    async def work(attempt):
        pass

    ledger = Ledger(tmp_path / "ledger.db")
    executor = Executor(FunctionBackend(work), ledger)
    async with running(executor.run(Flaky(desk.log))):
        await desk.admit("a")
        await desk.ending("a")
        assert desk.kinds("a") == ["started 1", "completed 1"]
        assert [(each.id, each.attempt) for each in executor.running()] == [("a", 1)]
        await desk.release("a")
        await eventually(lambda: not executor.running())
    ledger.close()


@asynccontextmanager
async def booted(desk, directory, boot_id, started):
    """An executor whose work notes its id in `started`, and then runs until it is stopped."""

    async def work(attempt):
        started.append(attempt.id)
        await asyncio.Event().wait()

    with closing(Ledger(directory / "ledger.db", boot_id)) as ledger:
        async with running(Executor(FunctionBackend(work), ledger).run(BusTransport(desk.log))):
            yield


async def test_a_start_that_a_power_cut_took_from_the_ledger_is_not_repeated(desk, tmp_path):
    started = []
    async with booted(desk, tmp_path / "cache", "first boot", started):
        await desk.admit("synced", time=5000)
        await eventually(lambda: started)
        shutil.copytree(tmp_path / "cache", tmp_path / "disk")
        await desk.admit("lost", time=5999)
        await eventually(lambda: "lost" in started)
    await desk.admit("later", time=6000)
    async with booted(desk, tmp_path / "disk", "second boot", started):
        await eventually(lambda: "later" in started and len(desk.kinds("lost")) == 3)
    assert started == ["synced", "lost", "later"]
    assert desk.kinds("lost") == ["started 1", "stopped 1", "stopped 1"]


async def test_a_restart_without_a_reboot_puts_no_admission_in_doubt(desk, tmp_path):
    started = []
    for id, time_admitted in (("a", 5000), ("b", 5001)):
        await desk.admit(id, time=time_admitted)
        async with booted(desk, tmp_path, "one boot", started):
            await eventually(lambda id=id: id in started)
    assert started == ["a", "b"]


def test_a_ledger_that_is_newer_or_damaged_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "newer.db").execute("PRAGMA user_version = 3").connection.close()
    with pytest.raises(BerthError, match=r"has format 3.*upgrade Berth"):
        Ledger(tmp_path / "newer.db")
    (tmp_path / "damaged.db").write_text("not a database, " * 100)
    with pytest.raises(BerthError, match=r"damaged\.db: file is not a database"):
        Ledger(tmp_path / "damaged.db")


async def test_a_ledger_of_format_1_is_read(desk, tmp_path):
    admitted = await desk.admit("a")
    database = sqlite3.connect(tmp_path / "ledger.db")
    database.executescript("""
        CREATE TABLE held (seq INTEGER, time INTEGER, admitted BLOB, ending BLOB,
                           PRIMARY KEY (seq, time));
        CREATE TABLE released (seq INTEGER, time INTEGER, ending BLOB, UNIQUE (seq, time));
        PRAGMA user_version = 1;
    """)
    ending = b'{"type":"workload.completed","id":"a","attempt":1,"outcome":"Failed","exitCode":4}'
    row = (admitted["seq"], admitted["time"], json.dumps(admitted).encode(), ending)
    database.execute("INSERT INTO held VALUES (?, ?, ?, ?)", row)
    database.commit()
    database.close()

    async with running(execute(desk, None, ledger=tmp_path / "ledger.db")):
        assert (await desk.ending("a"))["exitCode"] == 4
    assert desk.kinds("a") == ["completed 1"]


async def test_a_ledger_of_format_2_is_read(desk, tmp_path):
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as database:
        database.executescript("""
            CREATE TABLE held (seq INTEGER, time INTEGER, admitted BLOB, ending BLOB,
                               PRIMARY KEY (seq, time));
            CREATE TABLE released (seq INTEGER, time INTEGER, ending BLOB, UNIQUE (seq, time));
            CREATE TABLE windows (boot TEXT PRIMARY KEY, since INTEGER, until INTEGER);
            INSERT INTO windows VALUES ('4f1c2a9e-7b0d-4c55-9a31-6d2e8b7f0c14', 5000, 6000);
            PRAGMA user_version = 2;
        """)
    await desk.admit("a", payload=shell("true"), time=5500)
    await desk.admit("b", payload=shell("true"), time=6000)
    async with desk.runner(tmp_path):
        assert (await desk.ending("a"))["type"] == "workload.stopped"
        assert (await desk.ending("b"))["exitCode"] == 0
