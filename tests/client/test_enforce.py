"""`--enforce`, against the kernel's own cgroups where the tests may make them."""

import errno
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from berth import BerthError
from berth.agent.host.gpus import Gpu
from berth.agent.runner.cgroups import PodCgroup, claim_parents
from berth.agent.runner.device_filter import NVIDIA_MAJOR, deny_gpus
from berth.agent.runner.order import Limits
from berth.client.output.job_files import JobDirectory
from tests.client.support import is_alive, output_of, shell, words
from tests.support.processes import eventually, wait_until

MIB = 1 << 20
# Under version 2, an agent cannot enforce from a cgroup that it shares with the tests.
on_cgroup_v1 = pytest.mark.skipif(
    not os.access("/sys/fs/cgroup/memory/tasks", os.W_OK), reason="It needs root and cgroup v1."
)
OPENS = """
import os, sys
for path in sys.argv[1:]:
    try:
        os.open(path, os.O_RDONLY)
    except OSError as error:
        print(error.errno)
"""


def python(code, *arguments):
    return [sys.executable, "-c", code, *map(str, arguments)]


def make_cards(directory, minors):
    """Device files with no card behind them: opening gives ENXIO, or EPERM if it is denied."""
    for minor in minors:
        os.mknod(directory / f"card{minor}", stat.S_IFCHR | 0o600, os.makedev(NVIDIA_MAJOR, minor))
    return [directory / f"card{minor}" for minor in minors]


@on_cgroup_v1
def test_a_job_past_its_memory_is_killed_while_its_neighbour_goes_on(pool, tmp_path):
    pool.start("up", "--run", "--enforce", "--capacity", "cpu=2")
    waits = 'echo $$ > "$0/pid"; until [ -e "$0/go" ]; do sleep 0.05; done'
    pool.run("submit", "--id", "neighbour", "--memory", "50Mi", "sh", "-c", waits, tmp_path)
    (neighbour,) = wait_until(lambda: words(tmp_path / "pid"))

    hog = python("data = b'x' * (600 << 20)")
    result = pool.run("submit", "--id", "hog", "--memory", "50Mi", "--wait", *hog, check=False)
    assert result.returncode == 137
    assert "out of memory: its limit is 50Mi, and its peak was 50Mi" in result.stderr
    assert is_alive(neighbour)
    (tmp_path / "go").touch()
    with pool.client() as client:
        assert client.wait("hog").reason == "OutOfMemory"
        assert client.wait("neighbour").succeeded
    why = pool.run("why", "hog").stdout
    assert "CPU time" in why and "peak memory" in why.lower()


@on_cgroup_v1
def test_a_queues_default_requests_are_enforced(pool):
    pool.schedule({"default": {"defaultRequests": {"memory": "40Mi"}}}, placement="Pack")
    pool.agent("n1", 1, "--enforce")
    result = pool.run("submit", "--wait", *python("data = b'x' * (600 << 20)"), check=False)
    assert "its limit is 40Mi" in result.stderr


@on_cgroup_v1
async def test_a_pod_ends_whole_when_one_of_its_processes_runs_out_of_memory(desk, tmp_path):
    command = ["sh", "-c", '"$@"; sleep 600', "sh", *python("data = b'x' * (600 << 20)")]
    async with desk.runner(tmp_path, enforce=True):
        await desk.admit("a", payload={"command": command}, requests={"memory": 50 * MIB})
        ending = await desk.ending("a")
    assert ending["reason"] == "OutOfMemory" and 49 * MIB <= ending["peakMemoryBytes"] <= 51 * MIB
    cgroups = JobDirectory.of(tmp_path, "a").pod(1, 0).status().cgroup.values()
    assert cgroups and not any(map(os.path.exists, cgroups))


@on_cgroup_v1
async def test_a_pod_gets_no_more_cpu_or_processes_than_it_may(desk, tmp_path):
    spins = "import time\nwhile time.process_time() < 0.3: pass"
    forks = "for n in $(seq 40); do sleep 600 & echo $! >> pids; done"
    async with desk.runner(tmp_path, enforce=True, max_pids=16):
        timed = ["bash", "-c", 'TIMEFORMAT=%R; time "$@"', "bash", *python(spins)]
        await desk.admit("spins", payload={"command": timed}, requests={"cpu": 0.2})
        await desk.admit("forks", payload=shell(forks))
        assert (await desk.ending("spins"))["cpuSeconds"] >= 0.3
        assert (await desk.ending("forks"))["outcome"] == "Failed"
    assert float(output_of(tmp_path, "spins")) > 1.2
    pids = words(JobDirectory.of(tmp_path, "forks").work / "pids")
    assert len(pids) == 15 and not any(map(is_alive, pids))


@on_cgroup_v1
async def test_no_request_is_taken_for_the_nodes_fault(desk, tmp_path):
    requests = [{"memory": size} for size in (0.001, 1, 4096, 200_000, 1 << 62)]
    requests += [{"cpu": 0.001}, {"cpu": 10**12}, {}]
    async with desk.runner(tmp_path, enforce=True) as runner:
        for number, request in enumerate(requests):
            await desk.admit(f"j{number}", payload={"command": ["true"]}, requests=request)
        endings = [await desk.ending(f"j{number}") for number in range(len(requests))]
        assert runner.fault is None
    assert [each.get("reason") for each in endings] == ["OutOfMemory"] * 4 + [None] * 4
    assert [each["exitCode"] for each in endings[4:]] == [0] * 4


@on_cgroup_v1
async def test_a_pod_can_open_only_its_own_gpu(desk, tmp_path):
    gpus = [Gpu(0, "GPU-a", 240), Gpu(1, "GPU-b", 241)]
    code = OPENS + "print(os.environ['CUDA_VISIBLE_DEVICES'])"
    payload = {"command": python(code, *make_cards(tmp_path, [240, 241]))}
    async with desk.runner(tmp_path, gpus, enforce=True):
        await desk.admit("second", payload=payload, devices=[[1]])
        await desk.admit("none", payload=payload)
        await desk.ending("second")
        await desk.ending("none")
    assert output_of(tmp_path, "second").split() == [str(errno.EPERM), str(errno.ENXIO), "GPU-b"]
    assert output_of(tmp_path, "none").split() == [str(errno.EPERM)] * 2


@on_cgroup_v1
@pytest.mark.skipif(any(Path("/dev").glob("nvidia[0-9]*")), reason="Real cards would be denied.")
async def test_a_pod_that_is_denied_no_card_has_its_own_by_number(desk, tmp_path):
    async with desk.runner(tmp_path, [Gpu(0, "GPU-a", 240)], enforce=True):
        await desk.admit("only", payload=shell("echo $CUDA_VISIBLE_DEVICES"), devices=[[0]])
        await desk.ending("only")
    assert output_of(tmp_path, "only") == "0\n"


@on_cgroup_v1
async def test_a_cgroup_finds_what_has_hidden_from_a_killed_supervisor(desk, tmp_path):
    script = "(env -i setsid sleep 600 & echo $! > pid); kill -9 $PPID; sleep 600"
    async with desk.runner(tmp_path, enforce=True):
        await desk.admit("a", payload=shell(script))
        assert "supervisor died" in (await desk.ending("a"))["message"]
    assert not is_alive(*words(JobDirectory.of(tmp_path, "a").work / "pid"))


def test_the_device_filter_of_version_2_denies_only_the_cards_that_it_is_given(tmp_path):
    mounts = map(Path, ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"])
    mount = next((path for path in mounts if (path / "cgroup.controllers").exists()), None)
    if os.geteuid() != 0 or not mount or not os.access(mount, os.W_OK):
        pytest.skip("It needs root and a mount of cgroup v2.")
    own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    cgroup = mount / own / f"berth-test-{os.getpid()}"
    opens = python(OPENS, *make_cards(tmp_path, [240, 241, 242]), "/dev/null")
    cgroup.mkdir()
    try:
        deny_gpus(cgroup, [240, 242])
        inside = ["sh", "-c", 'echo 0 > "$0/cgroup.procs" && exec "$@"', cgroup, *opens]
        found = subprocess.check_output(inside).split()
    finally:
        cgroup.rmdir()
    assert list(map(int, found)) == [errno.EPERM, errno.ENXIO, errno.EPERM]


def made_up_v2(root, controllers):
    parent = root / "sys/fs/cgroup/system.slice/berth.service"
    parent.mkdir(parents=True)
    (parent / "cgroup.controllers").write_text(controllers)
    (root / "proc/self").mkdir(parents=True)
    (root / "proc/self/cgroup").write_text("0::/system.slice/berth.service\n")
    return parent


def test_version_2_is_written_and_read_as_the_kernel_documents_it(tmp_path):
    parent = made_up_v2(tmp_path, "cpuset cpu io memory pids\n")
    assert claim_parents(root=tmp_path) == {"unified": parent}
    assert (parent / "cgroup.subtree_control").read_text() == "+memory +cpu +pids"

    limits = {"memory.max": "52428800", "memory.swap.max": "0", "memory.oom.group": "1"}
    limits |= {"cpu.max": "150000 100000", "pids.max": "64"}
    files = dict.fromkeys(limits, "max\n") | {"memory.peak": "52428800\n"}
    files["memory.events"] = "low 0\nhigh 0\nmax 35\noom 1\noom_kill 2\noom_group_kill 1\n"
    files["cpu.stat"] = "usage_usec 2500000\nuser_usec 2000000\nsystem_usec 500000\n"
    (parent / "pod").mkdir()
    for name, text in files.items():
        (parent / "pod" / name).write_text(text)
    pod = PodCgroup({"unified": str(parent / "pod")})
    pod.create(Limits({}, 50 * MIB, 1500, 64, []))
    assert {name: (parent / "pod" / name).read_text() for name in limits} == limits
    assert (pod.ran_out_of_memory(), pod.peak_bytes(), pod.cpu_seconds()) == (True, 50 * MIB, 2.5)


def test_an_agent_that_cannot_enforce_refuses_to_start_and_says_why(pool, tmp_path):
    made_up_v2(tmp_path, "pids\n")
    with pytest.raises(BerthError, match=r"no memory or cpu controller.*Delegate=yes"):
        claim_parents(root=tmp_path)

    missing = f"/berth-test-{os.getpid()}-missing"
    result = pool.run("agent", "--run", "--enforce", "--cgroup", missing, check=False)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "--enforce cannot make cgroups here" in result.stderr and missing in result.stderr
    assert pool.events("nodes") == []


async def test_reports_carry_cpu_time_and_peak_memory_without_a_cgroup_too(desk, root):
    code = "import time\ndata = b'x' * (80 << 20)\nwhile time.process_time() < 0.2: pass\n"
    await desk.admit("ends", payload={"command": python(code)})
    await desk.admit("stopped", payload={"command": python(code + "print(1); time.sleep(600)")})
    await eventually(lambda: output_of(root, "stopped"))
    await desk.evict("stopped")
    for id in ("ends", "stopped"):
        ending = await desk.ending(id)
        assert ending["cpuSeconds"] >= 0.2 and 80 * MIB < ending["peakMemoryBytes"] < 160 * MIB
