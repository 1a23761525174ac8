"""An embedded log in a directory that several machines share."""

import stat
import sys
from pathlib import Path

import pytest

from berth.log import Bus
from berth.log.base import LogError
from tests.log.helpers import values_of

# Locks are the kernel's here, as they are the server's on NFS. Only the identity is made up.
ELSEWHERE = """if True:
    import asyncio, sys
    from berth.log import Bus, machine
    here = machine.this_machine()
    machine.this_machine = lambda: machine.Machine("login-2", sys.argv[3] or here.boot)
    async def main():
        async with Bus(*sys.argv[1:3]).open() as log:
            await log.publish({"reports": [(None, b"theirs")]})
            print("has it open", flush=True)
            await asyncio.sleep(600)
    asyncio.run(main())"""


def start_elsewhere(berth, bus, boot="another-boot"):
    return berth.spawn([sys.executable, "-c", ELSEWHERE, bus.address, bus.pool, boot])


async def test_one_machine_at_a_time_has_the_log(berth, embedded_bus):
    other = start_elsewhere(berth, embedded_bus)
    other.wait_for("has it open")
    refused = berth.run("queues", bus=embedded_bus, check=False)
    assert refused.returncode == 1
    assert "is open on another machine, 'login-2'" in " ".join(refused.stderr.split())
    other.kill()
    other.wait()

    async with embedded_bus.open() as log:
        assert await values_of(log, "reports") == [b"theirs"]
        other = start_elsewhere(berth, embedded_bus)
        assert other.wait() == 1
        assert "is open on another machine" in other.output()
    start_elsewhere(berth, embedded_bus).wait_for("has it open")


async def test_a_container_counts_as_its_host(berth, embedded_bus):
    start_elsewhere(berth, embedded_bus, boot="").wait_for("has it open")
    async with embedded_bus.open() as log:
        assert await values_of(log, "reports") == [b"theirs"]


async def test_sharing_the_log_with_a_group_shares_the_claim(embedded_bus):
    for mode in 0o660, 0o600:
        async with embedded_bus.open() as log:
            await log.ensure_topics()
        Path(embedded_bus.address).chmod(mode)
        async with embedded_bus.open() as log:
            await log.spans("state")
        assert stat.S_IMODE(Path(f"{embedded_bus.address}-machine").stat().st_mode) == mode


async def test_nothing_is_left_beside_a_file_that_is_no_log(tmp_path):
    (tmp_path / "pool.yaml").write_text("queues: {}\n" * 500)
    async with Bus(str(tmp_path / "pool.yaml")).open() as log:
        with pytest.raises(LogError, match="is not a Berth log"):
            await log.spans("state")
    assert [path.name for path in tmp_path.iterdir()] == ["pool.yaml"]
