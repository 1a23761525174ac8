"""What a command is given when it starts, and what is said when it cannot."""

import signal
import subprocess
from pathlib import Path

from berth.agent.host.gpus import Gpu
from berth.client.output.job_files import JobDirectory
from tests.client.support import output_of, shell, words
from tests.support.pools import wait_for_messages
from tests.support.processes import eventually, wait_until


def environments(root, id):
    texts = [pod.log.read_text() for pod in JobDirectory.of(root, id).pods()]
    return [dict(line.split("=", 1) for line in text.splitlines()) for text in texts]


async def test_local_rank_names_a_pods_own_gpu_and_torchrun_finds_its_peers(desk, root):
    gang = {"nodes": {"n0": 1, "n1": 2}, "devices": [[0], [3], [5]], "masterAddress": "n0.example"}
    await desk.admit("a", payload={"command": ["env"]}, requests={"cpu": 4.5}, **gang)
    await desk.ending("a")
    own = ("RANK", "LOCAL_RANK", "BERTH_LOCAL_RANK", "CUDA_VISIBLE_DEVICES", "PET_NODE_RANK")
    pods = environments(root, "a")
    assert [[pod[name] for name in own] for pod in pods] == [list("10031"), list("20152")]
    shared = {"PET_NNODES": "3", "PET_NPROC_PER_NODE": "1", "OMP_NUM_THREADS": "4"}
    shared |= {"PET_MASTER_ADDR": "n0.example", "PET_MASTER_PORT": pods[0]["MASTER_PORT"]}
    assert all(pod.items() >= shared.items() for pod in pods)


async def test_a_job_may_choose_its_own_threads_and_port(desk, root):
    env = {"OMP_NUM_THREADS": "7", "MASTER_PORT": "1234"}
    await desk.admit("a", payload={"command": ["env"], "env": env})
    await desk.ending("a")
    assert environments(root, "a")[0].items() >= (env | {"PET_MASTER_PORT": "1234"}).items()


async def test_a_mig_instance_is_named_as_cuda_wants(desk, tmp_path):
    small, large = "nvidia.com/mig-1g.10gb", "nvidia.com/mig-3g.40gb"
    gpus = [Gpu(0, "MIG-a", 0, large), Gpu(0, "MIG-b", 0, small), Gpu(0, "MIG-c", 0, small)]
    gpus.append(Gpu(1, "GPU-1", 1))
    payload = shell("echo $CUDA_VISIBLE_DEVICES")
    async with desk.runner(tmp_path, gpus):
        await desk.admit("part", payload=payload, devices=[[1]], resource=small)
        await desk.admit("whole", payload=payload, devices=[[0]])
        await desk.admit("too-many", payload=payload, devices=[[1]], resource=large)
        await desk.ending("part")
        await desk.ending("whole")
        assert "NVML finds only 1" in (await desk.ending("too-many"))["message"]
    assert (output_of(tmp_path, "part"), output_of(tmp_path, "whole")) == ("MIG-c\n", "1\n")


def with_driver(directory, *flags):
    source = Path(__file__).parents[1] / "agent/nvml_driver.c"
    build = ["cc", "-shared", "-fPIC", *flags, "-o", directory / "libnvidia-ml.so.1", source]
    subprocess.run(build, check=True)
    return {"LD_LIBRARY_PATH": directory}


def test_a_job_waits_for_a_driver_that_is_slow_to_start(pool, tmp_path):
    env, one = with_driver(tmp_path, "-DMIG", "-DSTART_SECONDS=6"), "nvidia.com/mig-1g.10gb=1"
    pool.start("up", "--run", "--capacity", one, env=env)
    result = pool.run("submit", "--follow", "--request", one, "printenv", "CUDA_VISIBLE_DEVICES")
    assert result.stdout == "MIG-0\n"


def test_a_job_that_waits_for_the_driver_can_be_cancelled(pool, tmp_path):
    pool.start("up", "--run", env=with_driver(tmp_path, "-DSTART_SECONDS=600"))
    pool.run("submit", "--id", "a", "true")
    wait_for_messages(pool.bus, "decisions", type="workload.admitted")
    pool.run("cancel", "a")
    wait_until(lambda: pool.events("reports"), timeout=20)
    assert [report["type"] for report in pool.events("reports")] == ["workload.stopped"]


def test_the_instances_that_the_driver_lists_reach_a_job(pool, tmp_path):
    pool.start("up", "--run", "--interval", 0.2, env=with_driver(tmp_path, "-DMIG"))
    request = ("--request", "nvidia.com/mig-1g.10gb=2")
    result = pool.run("submit", "--follow", *request, "printenv", "CUDA_VISIBLE_DEVICES")
    assert result.stdout == "MIG-0,MIG-2\n"
    capacity = wait_for_messages(pool.bus, "nodes")[-1]["capacity"]
    assert (capacity["nvidia.com/gpu"], capacity["nvidia.com/mig-1g.10gb"]) == (3, 2)


async def test_a_gpu_is_handed_on_only_when_its_last_holder_is_gone(desk, root, tmp_path):
    """With its supervisor suspended, a job takes 5 s to die, as one with much to free can."""
    pid = tmp_path / "pid"
    looks = shell(f"grep -qs '^State:.[^Z]' /proc/$(cat {pid})/status && echo held || echo free")
    holds = shell(f"kill -STOP $PPID; echo $$ > {pid}; exec sleep 600")
    await desk.admit("old", payload=holds, devices=[[0]])
    await eventually(lambda: words(pid))
    await desk.release("old")
    await desk.admit("same", payload=looks, devices=[[0]])
    await desk.admit("other", payload=looks, devices=[[1]])
    await desk.ending("same")
    await desk.ending("other")
    assert (output_of(root, "same"), output_of(root, "other")) == ("free\n", "held\n")


async def test_a_script_that_exists_is_never_said_to_be_missing(desk, root, tmp_path):
    scripts = {
        "fine": b"#!/bin/sh\ntrue\n",
        "crlf": b"#!/bin/sh\r\ntrue\r\n",
        "crlf-env": b"#!/usr/bin/env sh\r\ntrue\r\n",
        "bom": b"\xef\xbb\xbf#!/bin/sh\ntrue\n",
        "bare": b"true\n",
        "foreign": b"#!/opt/nowhere/python -u\n",
    }
    for name, text in scripts.items():
        (tmp_path / name).write_bytes(text)
        (tmp_path / name).chmod(0o755)
    cases = [
        ("./fine", None, "or submit with `--chdir`"),
        ("in-my-venv", None, "use `--env PATH`"),
        ("fine", tmp_path, "write ./fine"),
        ("./crlf", tmp_path, "CRLF"),
        ("./crlf-env", tmp_path, "CRLF"),
        ("./bom", tmp_path, "byte order mark"),
        ("./bare", tmp_path, "no first line such as #!/bin/sh"),
        ("./foreign", tmp_path, "names '/opt/nowhere/python'"),
        ("./runner", tmp_path, "it is a directory"),
    ]
    for number, (program, directory, cause) in enumerate(cases):
        payload = {"command": [program], "chdir": directory and str(directory)}
        await desk.admit(f"j{number}", payload=payload)
        assert cause in (await desk.ending(f"j{number}"))["message"]
        assert cause in output_of(root, f"j{number}")


def test_a_job_inherits_none_of_the_agents_ignored_or_blocked_signals(pool, tmp_path):
    def as_under_nohup():
        for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGTTOU):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    pool.start("up", "--run", preexec_fn=as_under_nohup)
    command = ["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]
    with pool.client() as client:
        for output in (None, tmp_path / "out"):
            id = client.submit(command=command, output=output)
            words = b"".join(each.data for each in client.logs(id, follow=True)).split()
            # The C library keeps signals 32 and 33 to itself.
            assert [int(mask, 16) & ~(3 << 31) for mask in words[1::2]] == [0, 0]
