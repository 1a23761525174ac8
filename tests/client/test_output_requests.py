"""What an agent answers to requests for output, as a client with no Berth code would send them."""

import asyncio
import random
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from berth.agent import service as agent
from berth.agent.settings import AgentSettings, RunnerSettings
from berth.client.output.job_files import JobDirectory
from berth.client.output.pod_files import LogWriter, PodFiles, tail_offset
from berth.log.base import Span
from berth.log.layout import MINUTE
from berth.log.sqlite.chunks import now_ms
from berth.log.sqlite.database import Database
from berth.log.sqlite.trimming import trim
from berth.runtime.context import Context
from tests.client.support import running, shell
from tests.support.output import Asker
from tests.support.processes import eventually

UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"


@asynccontextmanager
async def agent_in(directory, bus, **runner):
    settings = AgentSettings(
        "n1", run=True, work_dir=directory, interval_seconds=0.1, runner=RunnerSettings(**runner)
    )
    async with running(agent.serve(bus, settings, context := Context("agent", bus.pool))):
        yield context


@pytest.fixture
async def asker(desk, tmp_path):
    async with (
        agent_in(tmp_path, desk.bus, max_output_bytes=1 << 20),
        Asker.open(desk.log, "n1") as asker,
    ):
        yield asker


async def test_a_request_waits_for_the_start_and_for_more(desk, asker, tmp_path):
    coming = {"id": "a", "seq": desk.seq + 1, "attempt": 1}
    assert (await asker.ask(coming))["state"] == "Absent"
    first = asyncio.create_task(asker.ask(coming, offset=0, waitSeconds=30))
    await desk.admit("a", payload=shell(f"echo one; {UNTIL_GO}; echo two"))
    assert ((await first)["state"], (await first)["data"]) == ("Running", b"one\n")
    second = asyncio.create_task(asker.ask(coming, offset=4, waitSeconds=30))
    assert (await asker.ask(coming, offset=4))["data"] == b"" and not second.done()
    (JobDirectory.of(tmp_path, "a").work / "go").touch()
    assert (await second)["data"] == b"two\n"
    assert (await asker.ask(coming, offset=8, waitSeconds=30))["state"] == "Ended"
    assert (await asker.ask(coming, tail=3))["data"] == b"wo\n"
    assert (await asker.ask(coming, lines=1))["data"] == b"two\n"


async def test_only_the_files_of_that_very_admission_are_served(desk, asker):
    anns = await desk.admit("a", payload=shell("echo secret"), user="ann")
    await desk.ending("a")
    assert (await asker.ask(anns | {"seq": anns["seq"] + 1}))["state"] == "Absent"
    await desk.release("a")
    bobs = await desk.admit("a", payload=shell("echo mine"), user="bob")
    assert (await asker.ask(bobs, offset=0, waitSeconds=30))["data"] == b"mine\n"
    assert (await asker.ask(anns))["state"] == "Absent"
    assert (await asker.ask(bobs | {"id": "../jobs/a"}))["state"] == "Absent"


async def test_what_a_job_puts_in_place_of_its_files_is_refused(desk, asker, tmp_path):
    script = "rm out; mkfifo out; ln -sf /etc/passwd ../attempt-1/rank-0.log"
    job = await desk.admit("a", payload=shell(script, output="out"))
    await desk.ending("a")
    for file in range(3):
        answer = await asker.ask(job, file=file)
        assert (answer["state"], answer["data"]) == ("Refused", b"")


async def test_an_invalid_request_is_told_why(asker):
    job = {"id": "a", "seq": 1, "attempt": 1}
    for wrong in {"maxBytes": 1 << 30}, {"offset": -1}, {"file": 3}, {"node": "n2"}:
        assert "not valid" in (await asker.ask(job, **wrong))["message"]


async def test_chunks_of_any_size_add_up_to_what_is_kept(desk, asker, tmp_path):
    job = await desk.admit("a", payload=shell("seq 400000"))
    await desk.ending("a")
    chance, answer, got = random.Random(0), {"offset": 0, "size": 1}, b""
    while answer["offset"] < answer["size"]:
        most = chance.choice([256, 5000, 70_000, 262_144])
        answer = await asker.ask(job, offset=answer["offset"], maxBytes=most)
        assert 0 < len(answer["data"]) <= most
        got += answer["data"]
    kept = JobDirectory.of(tmp_path, "a").pod(1, 0).read_log(0)
    assert got == b"".join(data for _, data in kept) and b"were not kept" in got


@pytest.mark.parametrize("seed", range(5))
def test_a_tail_has_the_last_lines_or_says_what_is_missing(tmp_path, seed):
    chance, pod = random.Random(seed), PodFiles(1, 0, tmp_path / "rank-0.log")
    writer, written = LogWriter(pod.log, 400, None), b""
    for _ in range(100):
        lines = chance.choice([0, 1, 2, 10, 100])
        offset = tail_offset(pod.read_log, pod.log_size(), None, lines)
        got = b"".join(data for _, data in pod.read_log(offset))
        wanted = b"".join(written.splitlines(keepends=True)[-lines:]) if lines else b""
        assert got == wanted or (b"not kept" in got and wanted.endswith(got.partition(b"]\n")[2]))
        writer.write(data := bytes(chance.choices(b"abcd\n", k=chance.choice([0, 1, 30]))))
        written += data
    writer.close()


async def test_requests_from_before_its_start_are_ignored_and_a_flood_stops_nothing(desk, tmp_path):
    job = {"id": "a", "seq": 1, "attempt": 1}
    stale = Asker.request(job, requestId="stale")
    await desk.log.publish({"output-requests": [(b"n1", stale)]})
    async with agent_in(tmp_path, desk.bus) as context, Asker.open(desk.log, "n1") as asker:
        await desk.admit("a", payload=shell("exec sleep 600"))
        flood = (Asker.request(job, offset=0, waitSeconds=30) for _ in range(3000))
        junk = [(b"n1", b"not JSON"), (b"n1", None), (None, b"{}")]
        await desk.log.publish({"output-requests": [*((b"n1", each) for each in flood), *junk]})

        def count(name, result):
            name = f"berth_agent_{name}_total"
            return context.registry.get_sample_value(name, {"result": result})

        await eventually(lambda: count("output_requests", "dropped"))
        beats = count("heartbeats", "sent")
        other = await desk.admit("b", payload=shell("echo b"))
        await desk.ending("b")
        assert (await asker.ask(other))["data"] == b"b\n"
        await eventually(lambda: count("heartbeats", "sent") > beats)
        assert "stale" not in asker.answers


async def test_nothing_is_written_unasked_and_the_embedded_log_drops_the_rest(desk, tmp_path):
    async with agent_in(tmp_path, desk.bus):
        await desk.admit("a", payload=shell("echo a"))
        await desk.ending("a")
        assert await desk.log.spans("output") == {("output", 0): Span(0, 0)}
        async with Asker.open(desk.log, "n1"):
            pass
    database = Database(Path(desk.bus.address))
    list(trim(database, desk.bus.pool, (), now_ms() + 3 * MINUTE))
    database.close()
    for topic in "output", "output-requests":
        [(start, end)] = (await desk.log.spans(topic)).values()
        assert start == end > 0
