"""The figures of a sample, on this machine and on made-up ones that misbehave."""

import json
import os
import subprocess
import threading
import time
from collections import namedtuple
from pathlib import Path

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.agent.host import cpu, disks
from berth.agent.host.container import Cgroup
from berth.agent.host.gpus import Gpu
from berth.agent.host.probes import Probes
from berth.agent.host.sampler import Sampler
from berth.model.host_stats import DeviceGroup, DeviceInstance
from berth.model.quantity import Resources
from berth.wire.codec import encode

MI = 1 << 20
KINDS = ("user", "nice", "system", "idle", "iowait", "steal", "guest", "guest_nice")


def counters(**seconds):
    return dict.fromkeys(KINDS, 0.0) | seconds


def machine(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return Cgroup(root)


def sampler(directory, errors=None, limit=30, **options):
    """Outside any container, unless it is given one."""
    options.setdefault("cgroup", Cgroup(directory))
    probes = Probes(([] if errors is None else errors).append, limit)
    return Sampler(probes, directory, **options)


def meminfo():
    lines = Path("/proc/meminfo").read_text().splitlines()
    return {line.split(":")[0]: int(line.split()[1]) * 1024 for line in lines}


def df(path):
    fields = "--output=size,used,avail,itotal,iused,source,target"
    row = subprocess.check_output(["df", "-B1", fields, path], text=True).splitlines()[1]
    *numbers, device, mountpoint = row.split(maxsplit=6)
    return *map(int, numbers), device, mountpoint


async def test_memory_uptime_and_cores_agree_with_proc(tmp_path):
    host = sampler(tmp_path)
    await host.sample(0)
    # Other tests allocate meanwhile, so one of several tries must agree closely.
    gaps = []
    for _ in range(20):
        proc, stats = meminfo(), await host.sample(int(time.time() * 1000))
        memory = stats.memory
        gaps.append(
            abs(memory.available - proc["MemAvailable"]) + abs(memory.free - proc["MemFree"])
        )
    assert min(gaps) < 4 * MI
    assert memory.total == proc["MemTotal"] == memory.used + memory.available
    assert stats.uptime == pytest.approx(float(Path("/proc/uptime").read_text().split()[0]), abs=30)
    rows = [line for line in Path("/proc/stat").read_text().splitlines() if line.startswith("cpu")]
    assert len(stats.cpu) == stats.cpu_info.cores == len(rows) - 1
    assert host.capacity() == {
        "cpu": len(os.sched_getaffinity(0)) * 1000,
        "memory": proc["MemTotal"] * 1000,
    }


async def test_cpu_usage_agrees_with_proc(tmp_path):
    def jiffies():
        fields = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
        return sum(fields) - fields[3] - fields[4], sum(fields)

    host = sampler(tmp_path, cpu_total_mhz=1000)
    gaps = []
    while len(gaps) < 10 and min(gaps, default=100) > 5:
        busy_before, total_before = jiffies()
        await host.sample(0)
        until = time.process_time() + 0.4
        while time.process_time() < until:
            pass
        (busy, total), stats = jiffies(), await host.sample(0)
        mean = sum(core.total_percent for core in stats.cpu) / len(stats.cpu)
        gaps.append(abs(mean - 100 * (busy - busy_before) / (total - total_before)))
    assert min(gaps) <= 5
    assert 0 < stats.cpu_ticks_consumed == pytest.approx(10 * mean, abs=len(stats.cpu))


async def test_disks_agree_with_df(tmp_path):
    stats = await sampler(tmp_path).sample(0)
    for disk, path in [(stats.alloc_dir, tmp_path), *((d, d.mountpoint) for d in stats.disks)]:
        size, used, available, inodes, inodes_used, _, mountpoint = df(path)
        assert (disk.size, disk.mountpoint) == (size, mountpoint)
        assert (disk.used, disk.available) == pytest.approx((used, available), abs=size / 200)
        assert disk.used_percent == pytest.approx(100 * used / (used + available), abs=1)
        assert disk.inodes_used_percent == pytest.approx(100 * inodes_used / (inodes or 1), abs=1)


async def test_there_is_no_cpu_usage_until_there_is_a_baseline(tmp_path):
    host = sampler(tmp_path)
    assert (await host.sample(0)).cpu == []
    assert (await host.sample(0)).cpu != []
    assert cpu.core_usage([counters()], [counters(), counters()], 0) == []


@pytest.mark.parametrize(
    ("after", "user", "idle", "busy"),
    [
        (counters(iowait=9), 0, 100, 0),
        (counters(user=3, guest=3, idle=1, iowait=9), 75, 25, 75),
        (counters(user=1, idle=1, iowait=11), 25, 25, 25),
        (counters(user=1, idle=1, iowait=2), 50, 50, 50),
    ],
    ids=["no time passed", "guest is inside user", "iowait is not busy", "iowait went backward"],
)
def test_core_usage(after, user, idle, busy):
    [core] = cpu.core_usage([counters(iowait=9)], [after], 2000)
    assert (core.user, core.idle, core.total_percent) == (user, idle, busy)
    assert core.total_ticks == 20 * busy


readings = st.fixed_dictionaries(dict.fromkeys(KINDS, st.floats(0, 1e10)))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(readings, readings)
def test_any_counters_give_percentages(before, after):
    [core] = json.loads(encode(cpu.core_usage([before], [after], 100)))
    assert all(0 <= value <= 100 for name, value in core.items() if name != "cpu")


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/agent",
            "sys/fs/cgroup/pod/agent/memory.max": "max",
            "sys/fs/cgroup/pod/agent/memory.current": 10 * MI,
            "sys/fs/cgroup/pod/agent/cpu.max": "75000 100000",
            "sys/fs/cgroup/pod/memory.max": 64 * MI,
            "sys/fs/cgroup/pod/memory.current": 48 * MI,
            "sys/fs/cgroup/pod/memory.stat": f"anon 1\ninactive_file {8 * MI}",
            "sys/fs/cgroup/pod/cpu.max": "50000 100000",
            "sys/fs/cgroup/cpu.max": "max 100000",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/",
            "sys/fs/cgroup/memory/docker/memory.limit_in_bytes": 9223372036854771712,
            "sys/fs/cgroup/memory/memory.limit_in_bytes": 64 * MI,
            "sys/fs/cgroup/memory/memory.usage_in_bytes": 48 * MI,
            "sys/fs/cgroup/memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {8 * MI}",
            "sys/fs/cgroup/cpu/docker/cpu.cfs_quota_us": -1,
            "sys/fs/cgroup/cpu/docker/cpu.cfs_period_us": 100000,
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": 25000,
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": 50000,
        },
    ],
    ids=["v2", "v1"],
)
async def test_a_container_has_the_lowest_limit_above_it(tmp_path, files):
    host = sampler(tmp_path, cgroup=machine(tmp_path, files))
    memory = (await host.sample(0)).memory
    assert (memory.total, memory.available, memory.used) == (64 * MI, 24 * MI, 40 * MI)
    assert host.capacity() == Resources.parse({"cpu": "500m", "memory": "64Mi"})

    # The work runs beside a small agent, whose own container must not look like pressure.
    declared = Resources.parse({"cpu": 96, "memory": "1Ti"})
    host = sampler(tmp_path, cgroup=Cgroup(tmp_path), declared=declared)
    assert (await host.sample(0)).memory.total == meminfo()["MemTotal"]
    assert host.capacity() == declared


async def test_a_failed_source_is_left_out_and_logged_once(tmp_path, monkeypatch, caplog):
    errors = []
    host = sampler(tmp_path, errors)
    await host.sample(0)
    capacity = host.capacity()
    for _ in range(2):
        with monkeypatch.context() as patch:
            patch.setattr(psutil, "virtual_memory", lambda: Path("/proc/no-meminfo").read_text())
            for _ in range(3):
                stats = json.loads(encode(await host.sample(0)))
                assert "memory" not in stats
                assert stats["allocDir"]["size"] > 0
                assert host.capacity() == capacity
        assert (await host.sample(0)).memory
    assert errors.count("memory") == 6
    assert caplog.text.count("cannot read memory") == 2


async def test_a_hung_device_holds_one_thread_and_keeps_its_capacity(tmp_path):
    answers, calls = threading.Event(), []

    class Hanging:
        usable = (Gpu(0),)

        def __call__(self, now):
            calls.append(now)
            answers.wait()
            return [DeviceGroup("nvidia", "gpu", "A100", {"GPU-1": DeviceInstance(now, {})})]

    host = sampler(tmp_path, limit=0.2, nvidia=Hanging())
    answers.set()
    while not (await host.sample(0)).devices:
        pass
    answers.clear()
    for now in (1, 2, 3):
        stats = await host.sample(now)
        assert stats.devices is None
        assert stats.memory
    assert host.capacity()["nvidia.com/gpu"] == 1000
    assert not {2, 3} & set(calls)
    answers.set()
    while not (await host.sample(4)).devices:
        pass


async def test_each_device_is_listed_once_whatever_is_mounted(tmp_path, monkeypatch):
    odd = Path(os.fsdecode(bytes(tmp_path) + b"/caf\xe9"))
    for directory in (tmp_path / "data/bind", odd):
        directory.mkdir(parents=True)
    (tmp_path / "f").touch()
    mounts = [
        ("/dev/a", f"{tmp_path}/data/bind", "ext4"),
        ("/dev/a", f"{tmp_path}/f", "ext4"),
        ("/dev/a", f"{tmp_path}/data", "ext4"),
        ("/dev/file", f"{tmp_path}/f", "ext4"),
        ("/dev/gone", f"{tmp_path}/gone", "ext4"),
        ("/dev/loop0", str(tmp_path), "squashfs"),
        ("/dev/odd", str(odd), "ext4"),
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    stats = json.loads(encode(await sampler(tmp_path).sample(0)))
    assert {disk["device"]: disk["mountpoint"] for disk in stats["disks"]} == {
        "/dev/a": f"{tmp_path}/data",
        "/dev/odd": f"{tmp_path}/caf\ufffd",
    }
    mounts[:] = [(f"/dev/d{n}", str(tmp_path), "ext4") for n in range(100)]
    assert len((await sampler(tmp_path).sample(0)).disks) == 32


def test_a_file_system_with_no_size_or_inodes_is_not_full():
    disk = disks.read_directory(Path("/proc"))
    assert (disk.size, disk.used_percent, disk.inodes_used_percent) == (0, 0, 0)


@pytest.mark.parametrize(
    ("rates", "mhz"), [(None, 0), ((2100.4, 0), 2100), ((800, 3000), 3000), (OSError(), 0)]
)
def test_the_clock_rate_is_the_best_that_is_known(monkeypatch, rates, mhz):
    def cpu_freq():
        if isinstance(rates, Exception):
            raise rates
        return rates and namedtuple("Rates", "current max")(*rates)

    monkeypatch.setattr(psutil, "cpu_freq", cpu_freq)
    info = cpu.read_cpu_info(None)
    assert (info.mhz, info.total_ticks) == (mhz, mhz * info.cores)
