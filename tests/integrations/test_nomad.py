"""`berth executor nomad` on a real Nomad, with jobs that really run."""

import asyncio
import json
import random
import re
import signal
from collections import Counter
from contextlib import closing
from functools import partial

import pytest

from berth.executors.nomad.backend import open_nomad
from berth.executors.nomad.endpoint import Endpoint
from berth.executors.nomad.jobs import Names
from berth.executors.nomad.settings import NomadSettings
from berth.executors.service import serve
from berth.executors.settings import ExecutorSettings
from berth.runtime.context import Context
from tests.backends.contract import (
    RemoteContract,
    ScheduledPool,
    serving,
    until_it_has_ended,
    until_it_runs,
)
from tests.backends.plugs import CommandPlug
from tests.client.support import is_alive, shell, words
from tests.integrations.nomad import NomadAgent
from tests.support.pools import metric, start_service, suspend
from tests.support.processes import ROOT, eventually

COMMAND = "executor", "nomad", "--driver", "raw_exec", "--mhz-per-cpu", 1000
DEAF = "sh", "-c", 'trap "" TERM; exec "$@"', "sh"


class NomadPlug(CommandPlug):
    def __init__(self, pool, nomad):
        super().__init__(pool, nomad.scratch())
        self.nomad, self.own = nomad, NomadSettings("raw_exec", 1000)

    async def serve(self):
        backend = partial(open_nomad, Endpoint.of(self.nomad.environment), self.own)
        context = Context("executor", self.pool.bus.pool)
        await serve(self.pool.bus, ExecutorSettings("nomad"), backend, context)

    async def submit(self, name, *, stuck=False, **fields):
        if stuck:
            fields["pods"] = {"nodeSelector": {"rack": "none"}}
        return await super().submit(name, **fields)

    async def result(self, name, payload, **fields):
        await self.submit(name, payload=payload, **fields)
        return await self.pool.decided("finished", name)

    def jobs(self, id):
        """Nomad's jobs for a workload of this pool, oldest first."""
        stubs = self.nomad.call("GET", f"jobs?meta=true&prefix={self.prefix}")
        stubs = sorted(stubs, key=lambda stub: stub["CreateIndex"])
        mine = [stub["ID"] for stub in stubs if stub["Meta"]["berth_id"] == id]
        return [self.nomad.call("GET", f"job/{each}") for each in mine]

    @property
    def prefix(self):
        return Names.of(self.pool.bus.pool, "default").prefix


@pytest.fixture(scope="module")
def nomad():
    with NomadAgent.running() as agent:
        yield agent


@pytest.fixture
async def pool(embedded_bus):
    async with ScheduledPool.on(embedded_bus) as pool:
        pool.start()
        yield pool


@pytest.fixture
def plug(pool, nomad):
    with closing(NomadPlug(pool, nomad)) as plug:
        yield plug


class TestContract(RemoteContract):
    pass


async def test_a_command_gets_its_grant_and_its_text_unchanged(pool, plug):
    texts = ["${NOMAD_ALLOC_ID}", "$${a} $$${b} %{ if x }%%{", "${unknown.name}", 'é\\n"\n$', ""]
    script = 'printf "%s\\0" "$@" "$V" "$BERTH_ID" "$RANK/$WORLD_SIZE" "$PWD" > "out-$RANK"'
    work = plug.directory / "${attr.kernel.name}"
    work.mkdir(), work.chmod(0o777)
    payload = {"command": ["sh", "-c", script, "sh", *texts], "chdir": str(work)}
    payload["env"] = {"V": "${NOMAD_JOB_ID}", "RANK": "9"}
    pods = {"count": 2, "requests": {"cpu": 0.5, "memory": "64Mi"}}
    pods["nodeSelector"] = {"rack": "r1", "attr.kernel.name": "linux", "odd": "${node.class}"}
    rules = [("rack", "In", ["r0", "r1"]), ("rack", "NotIn", ["r2"]), ("ssd", "DoesNotExist", [])]
    rules.append(("attr.cpu.numcores", "Gt", ["0"]))
    pods["nodeAffinity"] = [[{"key": k, "operator": op, "values": v} for k, op, v in rules]]
    id = "../${NOMAD_DC} x"
    await pool.configure({})
    async with serving(plug):
        assert (await plug.result(id, payload, pods=pods))["outcome"] == "Succeeded"
    for rank in range(2):
        seen = (work / f"out-{rank}").read_text().split("\0")[:-1]
        assert seen == [*texts, "${NOMAD_JOB_ID}", id, f"{rank}/2", str(work)]
    (group,) = plug.jobs(id)[0]["TaskGroups"]
    assert group["Tasks"][0]["Resources"].items() >= {"CPU": 500, "MemoryMB": 64}.items()


async def test_each_task_of_an_array_has_its_index_and_a_cpu_is_a_core(pool, plug, nomad):
    plug.own = NomadSettings("raw_exec")
    await pool.configure({})
    async with serving(plug):
        payload = shell("exit $BERTH_ARRAY_INDEX")
        await plug.submit(
            "a", payload=payload, array={"indexes": "4"}, pods={"requests": {"cpu": 0.25}}
        )
        assert (await pool.decided("finished", "a-4"))["exitCode"] == 4
    cores = nomad.call("GET", "nodes?resources=true")[0]["NodeResources"]["Cpu"]["TotalCpuCores"]
    (task,) = plug.jobs("a-4")[0]["TaskGroups"][0]["Tasks"]
    assert task["Resources"]["CPU"] == pytest.approx(nomad.MHZ / cores / 4, abs=1)


JOB = """
job "victim" {
  type = "batch"
  priority = 100
  group "train" {
    restart { attempts = 5 }
    task "prepare" {
      driver = "raw_exec"
      lifecycle { hook = "prestart" }
      resources { memory = 32 }
      config {
        command = "/bin/sh"
        args = ["-c", "echo $BERTH_ID > ${NOMAD_ALLOC_DIR}/id"]
      }
    }
    task "main" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args = ["-c", "cat ${NOMAD_ALLOC_DIR}/id >> OUT; exit 6"]
      }
    }
  }
}
"""


async def test_a_job_in_the_payload_runs_once_within_its_grant(pool, plug, nomad):
    (plug.directory / "job.hcl").write_text(JOB.replace("OUT", str(plug.directory / "out")))
    job = json.loads(nomad.command("job", "run", "-output", str(plug.directory / "job.hcl")))
    pods = {"requests": {"cpu": 1, "memory": "128Mi"}}
    await pool.configure({})
    async with serving(plug):
        assert (await plug.result("mine", {"nomad": job}, pods=pods))["exitCode"] == 6
        job["Job"]["TaskGroups"][0]["Tasks"][1]["Name"] = "prepare"
        refused = await plug.result("invalid", {"nomad": job}, pods=pods)
        assert re.match("Nomad refused its job: .*redefines 'prepare'", refused["message"])
        missing = await plug.result("missing", {"command": ["no-such-program"]})
        assert missing["exitCode"] == 127
    assert words(plug.directory / "out") == ["mine"]
    assert not nomad.call("GET", "jobs?prefix=victim")
    (made,) = plug.jobs("mine")
    shares = [task["Resources"] for task in made["TaskGroups"][0]["Tasks"]]
    assert [(each["CPU"], each["MemoryMB"]) for each in shares] == [(500, 32), (500, 96)]
    assert made["Priority"] == 50


async def test_a_preempted_job_has_its_grace_and_no_more(pool, plug):
    note = plug.directory / "stubborn"
    script = f'trap "echo term >> {note}" TERM; echo $$ >> {note}; while :; do sleep 0.1; done'
    await pool.configure({"evictionGraceSeconds": 5}, preemption={"withinQueue": "LowerPriority"})
    async with serving(plug):
        await plug.submit("stubborn", payload=shell(script), pods={"requests": {"cpu": 2}})
        (pid,) = await eventually(lambda: words(note))
        await plug.submit("urgent", priority=9)
        await pool.decided("evicted", "stubborn")
        await eventually(lambda: not is_alive(pid))
        assert words(note) == [pid, "term"]
        await until_it_runs(plug, "urgent"), await plug.finish("urgent", 0)
        await pool.started("stubborn", attempt=2)
        await pool.send({"type": "workload.cancelled", "id": "stubborn"})
        await eventually(lambda: plug.jobs("stubborn")[1]["Stop"])


async def test_a_gang_starts_whole_and_ends_with_its_first_failure(pool, plug):
    # The client has 8 GiB.
    await pool.configure({})
    async with serving(plug):
        await plug.submit("big", pods={"requests": {"cpu": 0.5, "memory": "4Gi"}})
        await until_it_runs(plug, "big")
        script = '[ $RANK = 1 ] || exec "$@"; while [ ! -e "$0" ]; do sleep 0.1; done; exit 9'
        command = ["sh", "-c", script, str(plug.directory / "fail"), *plug.command("gang")]
        pods = {"count": 2, "requests": {"cpu": 0.5, "memory": "3Gi"}}
        await plug.submit("gang", payload={"command": command}, pods=pods)
        await pool.decided("admitted", "gang")
        assert (await plug.result("passes", shell("true"), pods={"requests": {}}))["exitCode"] == 0
        assert not plug.jobs("gang")

        await plug.finish("big", 0)
        await pool.started("gang"), await until_it_runs(plug, "gang")
        (plug.directory / "fail").touch()
        end = await pool.decided("finished", "gang")
        assert (end["exitCode"], end["message"]) == (9, "main[1]: the command failed")
        assert not await plug.is_running("gang")


@pytest.mark.parametrize("count", [1, 2])
async def test_what_nomad_cannot_place_gives_its_quota_back(pool, plug, count):
    plug.own = plug.own._replace(place_seconds=1)
    quota = {"flavor": "default", "nominal": {"nvidia.com/gpu": 2}}
    await pool.configure({}, quotas=[quota])
    async with serving(plug):
        await plug.submit("a", pods={"count": count, "requests": {"nvidia.com/gpu": 1}})
        assert (await pool.decided("requeued", "a"))["reason"] == "NodeFault"
    report = await pool.until("reports", type="workload.completed")
    assert report["message"] == "Nomad could not place it: no match for missing devices"
    assert [job["Stop"] for job in plug.jobs("a")[:1]] == ([True] if count == 1 else [])


async def test_what_is_done_to_a_job_in_nomad_is_reported(pool, plug, nomad):
    await pool.configure({})
    async with serving(plug):
        for name, purge in (("stopped", "false"), ("purged", "true")):
            await plug.submit(name), await until_it_runs(plug, name)
            nomad.call("DELETE", f"job/{plug.jobs(name)[0]['ID']}?purge={purge}")
            assert (await pool.decided("finished", name))["outcome"] == "Failed"
            assert not await plug.is_running(name)

        await plug.submit("drained"), await until_it_runs(plug, "drained")
        node = nomad.call("GET", "nodes")[0]["ID"]
        try:
            nomad.call("PUT", f"node/{node}/drain", {"DrainSpec": {"Deadline": -1}})
            assert (await pool.decided("requeued", "drained"))["reason"] == "Stopped"
        finally:
            nomad.call("PUT", f"node/{node}/drain", {"DrainSpec": None, "MarkEligible": True})
        assert plug.jobs("drained")[0]["Stop"]


async def test_a_job_that_was_collected_meanwhile_is_not_run_again(pool, plug, nomad):
    def variables():
        return nomad.call("GET", f"vars?prefix=berth/{plug.prefix}")

    await pool.configure({})
    async with serving(plug):
        await plug.submit("a"), await pool.started("a"), await eventually(variables)
    await plug.finish("a", 0), await until_it_has_ended(plug, "a")
    await eventually(lambda: nomad.call("PUT", "system/gc") or not plug.jobs("a"))
    async with serving(plug):
        assert "the result is unknown" in (await pool.decided("finished", "a"))["message"]
        await eventually(lambda: not variables())
    assert await plug.starts("a") == 1


async def test_a_job_that_a_deposed_executor_registers_late_is_stopped(pool, plug, monkeypatch):
    monkeypatch.setattr("berth.client.execution.executor._LIST_AGAIN_SECONDS", 0.5)
    await pool.configure({})
    async with serving(plug):
        await plug.submit("a"), await plug.submit("b"), await until_it_runs(plug, "a")
        (job,) = plug.jobs("a")
        await pool.send({"type": "workload.cancelled", "id": "a"})
        await pool.decided("finished", "a")
        plug.nomad.call("PUT", "jobs", {"Job": job})
        await eventually(lambda: plug.jobs("a")[0]["Stop"])
        await until_it_has_ended(plug, "a"), await until_it_runs(plug, "b")
    assert not plug.jobs("b")[0]["Stop"]


async def test_kill_9_at_any_point_loses_and_repeats_nothing(pool, plug, nomad, berth):
    """Each life ends at some moment in its first work: from listing to starting and stopping."""
    draw, log = random.Random(1), plug.directory / "log"
    names = [f"w{n}" for n in range(16)]
    script = f"echo $BERTH_ID/$BERTH_ATTEMPT >> {log}; sleep 1; exit $CODE"
    await pool.configure({"evictionGraceSeconds": 2}, preemption={"withinQueue": "LowerPriority"})

    async def submit(n, **fields):
        pods = {"count": 1 + n % 3 // 2, "requests": {"cpu": 0.25}}
        payload = shell(script, env={"CODE": str(n % 4)})
        await plug.submit(names[n], payload=payload, pods=pods, **fields)

    for n in range(12):
        await submit(n)
    for life in range(12):
        executor = berth.start(*COMMAND, bus=pool.bus, env=nomad.environment)
        await eventually(lambda executor=executor: "running jobs" in executor.output())
        if life % 3 == 1:
            await submit(12 + life // 3, priority=9)
        await asyncio.sleep(draw.uniform(0, 0.4 if life % 2 else 0.1))
        executor.kill()
    berth.start(*COMMAND, bus=pool.bus, env=nomad.environment)

    for n, name in enumerate(names):
        end = await pool.decided("finished", name)
        assert (end["exitCode"], end["outcome"]) == (n % 4, "Failed" if n % 4 else "Succeeded")
        # Only an eviction leads to another attempt, and no pod of any attempt runs twice.
        story = await pool.story_of(name)
        assert story.count("requeued") <= story.count("evicted")
        runs = Counter(each for each in words(log) if each.startswith(f"{name}/"))
        assert runs[f"{name}/{end['attempt']}"] >= 1 and max(runs.values()) <= 1 + n % 3 // 2
    assert await pool.events("decisions", type="workload.evicted")
    await eventually(lambda: not nomad.call("GET", f"vars?prefix=berth/{plug.prefix}"))
    assert {job["Status"] for job in nomad.call("GET", f"jobs?prefix={plug.prefix}")} == {"dead"}


async def test_a_paused_executor_gives_way_and_undoes_nothing(bus, nomad, berth):
    node = "--node", "east", "--capacity", "cpu=8"
    there = {"nodeSelector": {"berth/executor": "east"}, "tolerations": [{"operator": "Exists"}]}
    async with ScheduledPool.on(bus) as pool:
        pool.start()
        await pool.configure({"placement": "Pack", "evictionGraceSeconds": 600})
        with closing(NomadPlug(pool, nomad)) as plug:
            submit = partial(plug.submit, pods=there)
            start = partial(start_service, berth, *COMMAND, *node, bus=bus, env=nomad.environment)
            first = await asyncio.to_thread(start)
            await submit("a"), await pool.started("a")
            second = await asyncio.to_thread(start)
            assert [metric(each, "berth_executor_active") for each in (first, second)] == [1, 0]

            await asyncio.to_thread(suspend, first, bus)
            await submit("b"), await pool.started("b")
            await plug.finish("b", 0), await pool.decided("finished", "b")
            await submit("c", payload={"command": [*DEAF, *plug.command("c")]})
            await until_it_runs(plug, "c")
            await pool.send({"type": "workload.cancelled", "id": "c"})
            await pool.decided("evicted", "c")
            first.send_signal(signal.SIGCONT)
            await eventually(lambda: "lost leadership" in first.output())
            assert [metric(each, "berth_executor_attempts") for each in (first, second)] == [0, 2]

            assert await asyncio.to_thread(second.stop) == 0
            assert not await pool.events("reports", type="workload.stopped")
            await plug.finish("a", 0), await plug.finish("c", 0)
            await pool.decided("finished", "a", outcome="Succeeded", attempt=1)
            assert not (await pool.decided("finished", "c")).get("forced")
            assert [await plug.starts(name) for name in "abc"] == [1, 1, 1]


async def test_tls_a_token_of_least_rights_and_a_restart_of_nomad(pool, berth):
    page = (ROOT / "docs/nomad.md").read_text()
    (policy,) = re.findall(r'```hcl\n(namespace "batch".*?)```', page, re.DOTALL)
    await pool.configure({"evictionGraceSeconds": 0}, leaseSeconds=600)
    with NomadAgent.running(secure=True) as nomad, closing(NomadPlug(pool, nomad)) as plug:
        nomad.call("PUT", "namespace/batch", {"Name": "batch"})
        nomad.call("PUT", "acl/policy/berth", {"Name": "berth", "Rules": policy})
        token = nomad.call("PUT", "acl/token", {"Type": "client", "Policies": ["berth"]})[
            "SecretID"
        ]
        env = nomad.environment | {"NOMAD_TOKEN": token, "NOMAD_NAMESPACE": "batch"}
        env["NOMAD_TLS_SERVER_NAME"] = "server.global.nomad"
        command = *COMMAND[:4], "--log-level", "debug"
        for wrong, advice in (
            ({"NOMAD_NAMESPACE": "default"}, "Set NOMAD_TOKEN"),
            ({"NOMAD_CACERT": ""}, "NOMAD_CACERT"),
        ):
            run = partial(berth.run, *command, bus=pool.bus, env=env | wrong, check=False)
            done = await asyncio.to_thread(run)
            assert done.returncode == 1 and advice in done.stderr.splitlines()[-1]
            assert "Traceback" not in done.stderr and token not in done.stderr

        executor = berth.start(*command, bus=pool.bus, env=env)
        small = {"requests": {"cpu": 0.1}}
        await plug.submit("before", pods=small), await pool.started("before")
        nomad.kill()
        await eventually(lambda: "waiting for Nomad" in executor.output())
        await plug.submit("during", pods=small), await pool.decided("admitted", "during")
        await asyncio.to_thread(nomad.start)
        await until_it_runs(plug, "during"), await plug.finish("before", 0)
        await pool.decided("finished", "before", outcome="Succeeded", attempt=1)
        await pool.send({"type": "workload.cancelled", "id": "during"})
        await until_it_has_ended(plug, "during")
        assert [await plug.starts(name) for name in ("before", "during")] == [1, 1]
        assert len(nomad.call("GET", "jobs?namespace=batch")) == 2
        assert executor.stop() == 0
        assert token not in executor.output() and "may not kill" not in executor.output()


async def test_a_gang_that_wants_a_topology_is_not_left_to_nomad(embedded_bus, nomad, berth):
    pods = {"count": 2, "topology": {"required": "node"}, "tolerations": [{"operator": "Exists"}]}
    async with ScheduledPool.on(embedded_bus) as pool:
        pool.start()
        await pool.configure({"placement": "Pack"})
        node = "--node", "east", "--capacity", "cpu=8,memory=8Gi"
        berth.start(*COMMAND, *node, bus=embedded_bus, env=nomad.environment)
        with closing(NomadPlug(pool, nomad)) as plug:
            await plug.submit("a", pods=pods)
            end = await pool.decided("finished", "a", outcome="Failed")
            assert "leave out its `topology`" in end["message"] and not plug.jobs("a")
