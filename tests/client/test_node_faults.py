"""A node that can start nothing says so, and no job pays for it."""

import json
import resource
import shutil
import subprocess
from contextlib import suppress

import psutil
import pytest

from berth import __version__
from tests.client.support import is_alive, shell
from tests.support.pools import fetch, metric, start_service, wait_for_messages
from tests.support.processes import eventually, wait_until


def test_a_broken_node_fails_no_job_and_takes_work_again_once_it_is_mended(pool, tmp_path):
    pool.schedule(placement="Pack")
    pool.agent("broken", 1, "--work-dir", tmp_path)
    wait_for_messages(pool.bus, "nodes", node="broken")
    shutil.rmtree(tmp_path / "jobs")
    (tmp_path / "jobs").touch()
    with pool.client() as client:
        ids = client.submit_many([{"requests": {"cpu": 1}, "command": ["true"]}] * 20)
        wait_until(lambda: "requeued 1" in pool.story(ids[0]))
        assert "Not a directory" in wait_until(lambda: pool.events("nodes")[-1].get("fault"))
        wait_until(lambda: "Not a directory" in pool.run("nodes").stdout)
        healthy = pool.agent("healthy")
        results = client.wait_many(ids)
        assert all(result.succeeded for result in results)
        assert sum(result.attempt - 1 for result in results) <= 3

        healthy.stop()
        (tmp_path / "jobs").unlink()
        pool.run("cordon", "healthy")
        assert client.wait(client.submit(requests={"cpu": 1}, command=["true"])).succeeded


def test_the_listing_the_page_and_the_metrics_show_a_faulty_node(pool, tmp_path):
    (tmp_path / "jobs").touch()
    up = start_service(pool.berth, "up", "--run", "--work-dir", tmp_path, bus=pool.bus)
    wait_until(lambda: metric(up, "berth_nodes", state="faulty") == 1)
    listing = wait_until(lambda: pool.run("nodes", "--state", "faulty").stdout)
    assert "Not a directory" in listing and __version__ in listing
    (node,) = wait_until(lambda: json.loads(fetch(f"{up.url}/api/nodes"))["items"])
    assert (node["state"], node["version"]) == ("faulty", __version__)
    assert "Not a directory" in node["detail"]

    (tmp_path / "jobs").unlink()
    wait_until(lambda: metric(up, "berth_nodes", state="ready") == 1)
    assert metric(up, "berth_nodes", state="faulty") == 0


async def test_a_full_disk_is_the_nodes_fault(desk, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("It needs the right to mount.")
    try:
        async with desk.runner(disk) as runner:
            await desk.admit("fills", payload=shell(f"cat /dev/zero > {disk}/filler; exit 3"))
            assert (await desk.ending("fills"))["exitCode"] == 3
            await desk.admit("a", payload=shell("true"))
            assert (await desk.ending("a"))["reason"] == "NodeFault" and runner.fault
            await desk.release("a")

            (disk / "filler").unlink()
            await eventually(lambda: runner.fault is None)
            await desk.admit("a", 2, shell("true"))
            assert (await desk.ending("a", 2))["exitCode"] == 0
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


async def test_a_job_that_cannot_start_does_not_close_the_node(desk, tmp_path):
    payloads = [shell("true", env={"HUGE": "x" * 200_000}), shell("true", chdir="x" * 5000)]
    payloads += [shell("true", output="/" + "x" * 4000), {"command": ["x" * 200_000]}]
    async with desk.runner(tmp_path) as runner:
        for number, payload in enumerate(payloads):
            await desk.admit(f"j{number}", payload=payload)
            ending = await desk.ending(f"j{number}")
            assert (ending["outcome"], ending.get("reason")) == ("Failed", None)
        assert runner.fault is None


async def test_the_runners_idle_processes_are_replaced_when_they_are_killed(desk, tmp_path):
    before = set(psutil.Process().children(recursive=True))
    async with desk.runner(tmp_path):
        idle = set(psutil.Process().children(recursive=True)) - before
        assert idle
        for process in idle:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        await eventually(lambda: not any(is_alive(process.pid) for process in idle))
        await desk.admit("a", payload=shell("true"))
        assert (await desk.ending("a"))["exitCode"] == 0


def start_with_open_files(desk, berth, soft, hard):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))

    return berth.start("agent", "--run", "--node", "n1", bus=desk.bus, preexec_fn=limit)


async def test_a_node_holds_more_pods_than_its_soft_limit_of_files_which_jobs_keep(desk, berth):
    start_with_open_files(desk, berth, 64, 1024)
    await desk.admit("a", payload=shell("[ $(ulimit -n) = 64 ]"), nodes={"n1": 40})
    assert (await desk.ending("a")).get("exitCode") == 0


async def test_a_gang_that_the_node_can_never_hold_does_not_close_it_for_ever(desk, berth):
    agent = start_with_open_files(desk, berth, 48, 48)
    for attempt in (1, 2, 3):
        await desk.admit("a", attempt, {"command": ["sleep", "600"]}, nodes={"n1": 40})
        ending = await desk.ending("a", attempt)
        assert "Too many open files" in ending["message"]
        assert ending.get("reason") == ("NodeFault" if attempt < 3 else None)
        await eventually(lambda n=attempt: agent.output().count("start jobs again") == min(n, 2))
