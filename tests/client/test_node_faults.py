"""A node that can start nothing says so, and no job pays for it."""

import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.client.support import is_alive, shell
from tests.support.processes import eventually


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
