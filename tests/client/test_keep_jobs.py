"""`--keep-jobs`: the agent comes and goes, and its jobs do not notice."""

import asyncio
import json

import pytest

from berth import __version__
from berth.agent.host.gpus import Gpus
from berth.agent.runner.runner import Runner
from berth.agent.settings import RunnerSettings
from berth.client.execution.transport import BusTransport
from berth.client.output.job_files import JobDirectory
from tests.client.support import is_alive, output_of, running, shell, words
from tests.support.processes import eventually, wait_until

STEPS = """
echo $$ >> "$0/$BERTH_ID.pids"; echo before
until [ -e "$0/away" ]; do sleep 0.05; done; echo meanwhile
until [ -e "$0/$BERTH_ID.go" ]; do sleep 0.05; done; echo after; exit $1
"""


@pytest.mark.parametrize("death", ["kill", "terminate"])
def test_a_job_keeps_its_pid_and_attempt_and_its_status_arrives(pool, tmp_path, death):
    pool.schedule(placement="Pack")
    agent = pool.agent("n1", 2, "--keep-jobs")
    with pool.client() as client:
        for id, status in (("long", "7"), ("short", "5")):
            command = ["sh", "-c", STEPS, tmp_path, status]
            client.submit(id=id, requests={"cpu": 1}, command=command)
        (long,) = wait_until(lambda: words(tmp_path / "long.pids"))
        (short,) = wait_until(lambda: words(tmp_path / "short.pids"))
        getattr(agent, death)()
        agent.wait()
        (tmp_path / "away").touch()
        (tmp_path / "short.go").touch()
        wait_until(lambda: not is_alive(short))

        pool.agent("n1", 2, "--keep-jobs")
        assert client.wait("short").exit_code == 5
        assert client.wait(client.submit(requests={"cpu": 1}, command=["true"])).succeeded
        assert is_alive(long)
        (tmp_path / "long.go").touch()
        assert client.wait("long").exit_code == 7
        for id in ("long", "short"):
            assert b"".join(each.data for each in client.logs(id)) == b"before\nmeanwhile\nafter\n"
            assert pool.story(id) == ["queued", "admitted 1", "finished 1"]
            assert len(words(tmp_path / f"{id}.pids")) == 1


def test_nodes_shows_each_agents_version(pool):
    pool.start("up", "--run")
    wait_until(lambda: __version__ in pool.run("nodes", check=False).stdout, interval=0.5)
    assert json.loads(pool.run("nodes", "--json").stdout)["version"] == __version__


async def test_the_next_agent_stops_what_was_evicted_or_given_up_meanwhile(desk, tmp_path):
    script = "trap 'echo saved; exit' TERM; echo $$ > pid; sleep 600 & wait"
    files = {id: JobDirectory.of(tmp_path, id).work / "pid" for id in ("evicted", "given-up")}
    async with desk.runner(tmp_path, keep_jobs=True):
        for id in files:
            await desk.admit(id, payload=shell(script))
        await eventually(lambda: all(map(words, files.values())))
    pids = [words(file)[0] for file in files.values()]
    await desk.evict("evicted")
    await desk.release("given-up")
    assert all(map(is_alive, pids))

    async with desk.runner(tmp_path, keep_jobs=True):
        assert (await desk.ending("evicted"))["type"] == "workload.stopped"
        await eventually(lambda: not any(map(is_alive, pids)))
    assert output_of(tmp_path, "evicted") == "saved\n"


async def test_a_gang_whose_pod_failed_meanwhile_is_stopped_and_fails(desk, tmp_path):
    job = JobDirectory.of(tmp_path, "a")
    script = "echo $$ >> pids; [ $RANK = 0 ] && exec sleep 600\n"
    script += "until [ -e go ]; do sleep 0.05; done; exit 9"
    async with desk.runner(tmp_path, keep_jobs=True):
        await desk.admit("a", payload=shell(script), nodes={"n1": 2})
        await eventually(lambda: len(words(job.work / "pids")) == 2)
    (job.work / "go").touch()
    await eventually(lambda: job.pod(1, 1).status().ended)
    async with desk.runner(tmp_path, keep_jobs=True):
        assert (await desk.ending("a"))["exitCode"] == 9
    assert not any(map(is_alive, words(job.work / "pids")))


async def test_a_result_that_the_first_release_left_is_reported(desk, tmp_path):
    job = JobDirectory.of(tmp_path, "a")
    async with desk.runner(tmp_path, keep_jobs=True):
        await desk.admit("a", payload=shell("touch up; until [ -e go ]; do sleep 0.05; done"))
        await eventually((job.work / "up").exists)
    (job.work / "go").touch()
    await eventually(lambda: job.pod(1, 0).status().ended)
    status = '{"v": 1, "pid": 4242, "createTime": 1767225600, "exitCode": 4, "interrupted": false}'
    job.pod(1, 0).log.with_suffix(".json").write_text(status)
    async with desk.runner(tmp_path):
        assert (await desk.ending("a"))["exitCode"] == 4


async def test_an_agent_that_is_stopped_first_finishes_the_starts_that_it_has_begun(desk, tmp_path):
    asked, answered = asyncio.Event(), asyncio.Event()

    async def slow_gpus():
        asked.set()
        await answered.wait()
        return Gpus()

    with Runner("n1", tmp_path, RunnerSettings(keep_jobs=True), slow_gpus) as runner:
        async with running(runner.run(BusTransport(desk.log, "n1"))):
            await desk.admit("a", payload=shell("exit 6"))
            await asked.wait()
            asyncio.get_running_loop().call_later(0.1, answered.set)
    async with desk.runner(tmp_path):
        assert (await desk.ending("a")).get("exitCode") == 6
