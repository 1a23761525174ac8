import asyncio
import os
import random
import signal
import subprocess
import time

import psutil
import pytest

from berth import BerthError
from berth.agent.runner.directories import expired_jobs
from berth.agent.runner.orphans import end_orphans
from berth.agent.runner.runner import Runner
from berth.client.execution.transport import BusTransport
from berth.client.output.job_files import JobDirectory
from berth.model.pod_status import PodStatus
from tests.client.support import is_alive, running, shell, words
from tests.support.processes import eventually

# Leaves a child in its group, one in a session of its own, and one with no parent or environment.
SCATTER = """
sleep 600 & echo $! >> pids
setsid sleep 600 & echo $! >> pids
(env -i setsid sleep 600 & echo $! >> pids)
echo $$ >> pids
"""


async def pids_of(root, id, count=4):
    path = JobDirectory.of(root, id).work / "pids"
    return await eventually(lambda: len(words(path)) == count and words(path))


async def test_each_pod_gets_its_rank_and_devices_and_none_of_the_agents_secrets(
    desk, root, monkeypatch
):
    monkeypatch.setenv("BERTH_MQTT_PASSWORD", "hunter2")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,GPU-abc,6")
    payload = {"command": ["env"], "env": {"SEED": "a b", "RANK": "9"}}
    nodes, devices = {"n0": 1, "n1": 2}, [[0], [1, 2], []]
    await desk.admit("g", 3, payload, nodes, devices, masterAddress="head.example")
    assert (await desk.ending("g", 3))["node"] == "n1"

    texts = [pod.log.read_text() for pod in JobDirectory.of(root, "g").pods()]
    first, second = (dict(line.split("=", 1) for line in text.splitlines()) for text in texts)
    shared = {"WORLD_SIZE": "3", "MASTER_ADDR": "head.example", "SEED": "a b", "NODE_RANK": "1"}
    shared |= {"BERTH_ID": "g", "BERTH_ATTEMPT": "3", "MASTER_PORT": first["MASTER_PORT"]}
    own = ("RANK", "LOCAL_RANK", "CUDA_VISIBLE_DEVICES")
    assert first.items() >= shared.items() and second.items() >= shared.items()
    assert [first[name] for name in own] == ["1", "0", "GPU-abc,6"]
    assert [second[name] for name in own] == ["2", "1", ""]
    assert "hunter2" not in "".join(texts)


async def test_what_cannot_run_fails_with_a_clear_message(desk, root, tmp_path):
    (tmp_path / "plain").write_text("echo")
    cases = {
        "none": (None, None, "no `payload.command`"),
        "string": ({"command": "echo hi"}, None, "`payload.command` is not valid"),
        "empty": ({"command": []}, None, "`payload.command` is not valid"),
        "nul": ({"command": ["echo", "\0"]}, None, "`payload.command[1]` is not valid"),
        "env": (shell("true", env={"A": 1}), None, "`payload.env"),
        "missing": ({"command": ["no such; program"]}, 127, "cannot run 'no such; program'"),
        "no-right": ({"command": [str(tmp_path / "plain")]}, 126, "Permission denied"),
        "chdir": (shell("true", chdir="/no/where"), 126, "cannot enter the directory"),
        "signal": (shell("kill -USR1 $$"), 128 + signal.SIGUSR1, "killed by signal"),
    }
    for id, (payload, _, _) in cases.items():
        await desk.admit(id, payload=payload)
    for id, (_, exit_code, message) in cases.items():
        ending = await desk.ending(id)
        assert (ending["outcome"], ending.get("exitCode")) == ("Failed", exit_code), id
        assert message in ending["message"]


async def test_nothing_outlives_a_command_that_ends(desk, root):
    await desk.admit("a", payload=shell(SCATTER))
    assert (await desk.ending("a"))["exitCode"] == 0
    assert not any(map(is_alive, await pids_of(root, "a")))


async def test_what_ignores_sigterm_is_killed_at_the_deadline(desk, root):
    await desk.admit("a", payload=shell(f"trap '' TERM; {SCATTER} wait"))
    pids = await pids_of(root, "a")
    evicted = time.monotonic()
    await desk.evict("a", grace=1.5)
    assert (await desk.ending("a"))["type"] == "workload.stopped"
    assert time.monotonic() - evicted > 1
    assert not any(map(is_alive, pids))


async def test_a_child_keeps_its_grace_when_its_shell_dies_at_once(desk, root):
    child = "trap 'sleep 2.5; touch saved; exit' TERM; echo $$ > pids; sleep 600 & wait"
    await desk.admit("a", payload={"command": ["sh", "-c", 'sh -c "$0"; true', child]})
    await pids_of(root, "a", 1)
    await desk.evict("a")
    await desk.ending("a")
    assert (JobDirectory.of(root, "a").work / "saved").exists()


async def test_work_that_is_no_longer_the_nodes_own_is_killed(desk, root):
    await desk.admit("a", payload=shell(f"trap '' TERM; {SCATTER} wait"))
    pids = await pids_of(root, "a")
    await desk.admit("a", attempt=2, nodes={"n2": 1})
    await eventually(lambda: not any(map(is_alive, pids)))


async def test_a_failing_pod_stops_the_others_on_its_node(desk, root):
    script = "[ $RANK = 0 ] && { echo $$ > pids; exec sleep 600; }\n"
    script += "until [ -s pids ]; do sleep 0.05; done; exit 9"
    await desk.admit("a", payload=shell(script), nodes={"n1": 2})
    ending = await desk.ending("a")
    assert (ending["exitCode"], ending["message"]) == (9, "rank 1: the command failed")
    assert not any(map(is_alive, await pids_of(root, "a", 1)))


async def test_a_killed_supervisor_leaves_nothing(desk, root):
    script = "setsid sleep 600 & echo $! >> pids; echo $$ >> pids; exec env -i sleep 600"
    await desk.admit("a", payload=shell(script))
    pids = await pids_of(root, "a", 2)
    await eventually(lambda: JobDirectory.of(root, "a").pod(1, 0).status().pid)
    psutil.Process(int(pids[1])).parent().kill()
    assert "supervisor died" in (await desk.ending("a"))["message"]
    assert not any(map(is_alive, pids))


async def test_a_pid_that_went_to_another_process_is_left_alone():
    with subprocess.Popen(["sleep", "600"]) as bystander:
        started = psutil.Process(bystander.pid).create_time()
        await end_orphans("no-such-mark", [PodStatus(pid=bystander.pid, create_time=started - 60)])
        survived = bystander.poll() is None
        await end_orphans("no-such-mark", [PodStatus(pid=bystander.pid, create_time=started)])
        ended = bystander.poll()
        bystander.kill()
    assert survived and ended == -signal.SIGKILL


async def test_the_work_directory_lasts_across_attempts_but_not_across_uses_of_an_id(desk, root):
    payload = shell("echo $BERTH_ATTEMPT >> attempts")
    attempts = JobDirectory.of(root, "../../a").work / "attempts"
    for attempt, expected in ((1, ["1"]), (2, ["1", "2"]), (1, ["1"])):
        desk.reports.clear()
        await desk.admit("../../a", attempt, payload)
        await desk.ending("../../a", attempt)
        assert words(attempts) == expected


async def test_an_order_larger_than_a_socket_holds_arrives_whole(desk, root):
    env = {f"V{number}": str(number) * 60_000 for number in range(10)}
    await desk.admit("a", payload={"command": ["printenv", *env], "env": env})
    await desk.ending("a")
    assert JobDirectory.of(root, "a").pod(1, 0).log.read_text().split() == list(env.values())


async def test_a_job_is_marked_as_resumable_from_its_eviction_until_it_ends(desk, root):
    mark = JobDirectory.of(root, "a").unfinished_mark
    await desk.admit("a", payload=shell("echo $$ > pids; exec sleep 600"))
    await pids_of(root, "a", 1)
    await desk.evict("a")
    await desk.ending("a")
    assert mark.exists()
    await desk.admit("a", 2, shell("true"))
    await desk.ending("a", 2)
    assert not mark.exists()


def test_every_id_has_its_own_directory_inside_the_root(tmp_path):
    chance = random.Random(6)
    pieces = ["..", "/", ".", "-", "\0", "\n", "a", "A", "é", "~", "*", "x" * 100]
    ids = {"".join(chance.choices(pieces, k=chance.randint(1, 6))) for _ in range(2000)}
    paths = {JobDirectory.of(tmp_path, id).path.resolve() for id in ids}
    assert len({str(path).lower() for path in paths}) == len(ids)
    assert {path.parent for path in paths} == {tmp_path.resolve() / "jobs"}
    assert max(len(os.fsencode(path.name)) for path in paths) < 255


async def test_old_jobs_are_removed_and_those_that_may_resume_go_last(desk, tmp_path):
    jobs = {}
    for id, days in {"ancient": 15, "resumable": 3, "older": 2, "newer": 1}.items():
        jobs[id] = job = JobDirectory.of(tmp_path, id)
        job.work.mkdir(parents=True)
        if id == "resumable":
            job.unfinished_mark.touch()
        os.utime(job.path, (time.time() - days * 86_400,) * 2)
    assert expired_jobs(tmp_path, keep=2) == [jobs["older"], jobs["ancient"]]

    with Runner("n1", tmp_path) as runner:
        async with running(runner.run(BusTransport(desk.log))):
            await eventually(lambda: not jobs["ancient"].path.exists())
            await eventually(lambda: not any(tmp_path.glob("trash/*")))
    assert len(list(tmp_path.glob("jobs/*"))) == 3


async def test_two_agents_cannot_share_a_directory(root):
    with pytest.raises(BerthError, match="in use by another agent"):
        Runner("n2", root)


async def test_logs_follows_a_command_from_before_its_start_to_its_end(desk, root, berth):
    follower = berth.start("logs", "a", "--follow", "--work-dir", root)
    await asyncio.to_thread(follower.wait_for, "Waiting for a to start")
    script = "echo one; until [ -e go ]; do sleep 0.05; done; echo two >&2"
    await desk.admit("a", payload=shell(script))
    await asyncio.to_thread(follower.wait_for, "one")
    (JobDirectory.of(root, "a").work / "go").touch()
    assert await asyncio.to_thread(follower.wait, 60) == 0
    assert follower.output().endswith("one\ntwo\n")

    missing = berth.run("logs", "b", "--work-dir", root, check=False)
    assert missing.returncode == 1 and "no such output of b" in missing.stderr


async def test_a_task_of_an_array_is_told_its_index(desk, root, tmp_path):
    payload = shell("echo $BERTH_ARRAY_INDEX", output=f"{tmp_path}/%A_%3a.out")
    payload["env"] = {"BERTH_ARRAY_INDEX": "9"}  # As exported from the job that submitted it.
    await desk.admit("sweep-0", payload=payload, array="sweep", index=0)
    await desk.ending("sweep-0")
    assert (tmp_path / "sweep_000.out").read_text() == "0\n"
