"""The commands that look at a pool say the same on its bus and through a server."""

import json
import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from berth.client.queries.interface import open_queries, workload_pages
from berth.client.target import Server as Address
from berth.model.errors import NotFound
from berth.model.listings import WorkloadQuery
from tests.engine.harness import queue, stats
from tests.support.pools import write_topics
from tests.support.processes import wait_until
from tests.support.server import Server

CONFIG = {
    "queues": {
        "vision": queue("lab", cpu=4, more={"aliases": ["eyes"]}),
        "speech": queue(cpu=1, more={"stopPolicy": "Hold"}),
    },
    "settings": {"placement": "Pack", "idRetentionSeconds": 0.001},
}


def submit(server, user, id, queue="vision", cpu=1, **more):
    body = {"type": "workload.submitted", "id": id, "queue": queue, "requests": {"cpu": cpu}}
    return server.ask(user, "POST", "/workloads", body | more)


def start(berth, bus):
    scheduler = berth.start("scheduler", bus=bus)
    server = Server(berth, bus)
    server.configure(CONFIG)
    return SimpleNamespace(scheduler=scheduler, server=server, bus=bus)


@pytest.fixture
def pool(berth, embedded_bus):
    pool = start(berth, embedded_bus)
    server = pool.server
    write_topics(embedded_bus, nodes=[(n, stats(n, cpu=8)) for n in ("gpu-10", "gpu-9")])
    wait_until(lambda: server.admin("GET", "/nodes").json["total"] == 2)
    submit(server, "ann", "crash", name="resnet")
    failed = {"id": "crash", "attempt": 1, "outcome": "Failed", "exitCode": 3}
    write_topics(embedded_bus, reports=[("crash", {"type": "workload.completed", **failed})])
    wait_until(lambda: server.admin("GET", "/workloads?state=failed").json["items"])
    submit(server, "bob", "dropped", gates=["g"])
    server.ask(None, "DELETE", "/workloads/dropped")
    submit(server, "bob", "lost", queue="nowhere")
    submit(server, "ann", "train", cpu=3, name="resnet")
    submit(server, "bob", "sweep", array={"indexes": "0-599"})
    submit(server, "bob", "report", after=[{"id": "sweep"}])
    submit(server, "ann", "talk", queue="speech")
    return pool


def timeless(text):
    return re.sub(r" +", " ", re.sub(r'\b\d+(\.\d+)?m?s\b|"time":\d+', "", text))


def test_the_commands_say_the_same_both_ways(berth, pool):
    def both(*args):
        direct = berth.run(*args, bus=pool.bus, check=False)
        served = berth.run(*args, env=pool.server.env("ann"), check=False)
        said = [(r.returncode, timeless(r.stdout), r.stderr) for r in (direct, served)]
        assert said[0] == said[1]
        return served.stdout + served.stderr

    def ids(*args):
        return [line.split()[0] for line in both("workloads", *args).splitlines() if line]

    assert ids() == ["ID", "sweep-0", "train", "talk", "report", "sweep-[1-599]"]
    assert "These are the first 550 of 602." in both(
        "workloads", "-qeyes", "--tasks", "--limit=550"
    )
    assert ids("--name", "resnet") == ["ID", "train", "ID", "crash"]
    assert ids("--state", "finished", "--since", "1h") == ["ID", "lost", "dropped", "crash"]
    assert "Did you mean vision?" in both("workloads", "--queue", "vison")
    assert "300th of 599 in line" in both("why", "sweep-300")
    assert "It was cancelled by" in both("why", "dropped")
    assert "UnknownQueue" in both("why", "lost")
    assert "Did you mean train?" in both("why", "trian")
    assert "InsufficientQuota 599" in both("queues", "-v")
    assert both("nodes").index("gpu-9") < both("nodes", "--verbose").index("gpu-10")
    assert "stopPolicy: Hold" in both("config", "get")

    mine = berth.run("workloads", "--state", "failed", "--mine", env=pool.server.env("ann"))
    assert re.search(r"\ncrash +vision +failed +\S+ +1 +3 +gpu-", mine.stdout)
    others = berth.run("workloads", "--state", "failed", "--mine", env=pool.server.env("bob"))
    assert (others.stdout, others.stderr) == ("", "No workload matches.\n")


async def test_pages_lead_from_live_work_to_finished_work(pool):
    server = pool.server
    async with open_queries(Address.at(server.socket)) as queries:
        for limit in 1, 2, 5, 8, 9:
            states = "waiting", "admitted", "finished"
            query = WorkloadQuery(state=states, fold=True, limit=limit)
            pages = [page async for page in workload_pages(queries, query)]
            assert [row.id for page in pages for row in page.items] == [
                *("sweep-0", "train", "talk", "report", "sweep"),
                *("lost", "dropped", "crash"),
            ]
            assert all(0 < len(page.items) <= limit for page in pages)
            assert pages[0].total in (None, 8)
        assert await queries.hints(["swee", "zzz"], ["gpu9"]) == {
            "swee": "Did you mean sweep, sweep-0, sweep-1 and 598 more?",
            "gpu9": "Did you mean gpu-9?",
        }
        with pytest.raises(NotFound, match="There is no revision 2"):
            await queries.config(2)
        server.configure(CONFIG | {"admins": ["ann"]})
        assert not (await queries.config(1)).config.admins
    for cursor in "x", "kpA%3D", "%ff":
        reply = server.admin("GET", f"/workloads?cursor={cursor}")
        assert (reply.status, "the cursor is not valid" in reply.json["error"]) == (400, True)

    # A command through a server must stay small.
    command = [sys.executable, "-X", "importtime", "-m", "berth", "workloads"]
    imports = subprocess.getoutput(" ".join([*command, "--server", server.socket]))
    assert "berth.client.http" in imports
    assert not re.search(r"berth\.(engine|store|log\.(kafka|sqlite))", imports)


def test_an_answer_shows_at_once_and_a_frozen_scheduler_is_warned_of(berth, bus):
    pool = start(berth, bus)
    server = pool.server
    for number in range(10):
        submit(server, "ann", f"w{number}")
        assert server.call("bob", "GET", f"/workloads/w{number}/why").json["position"] == number + 1
        assert server.call("bob", "GET", "/pool").json["pending"] == number + 1

    def warnings():
        return server.admin("GET", "/pool").json["warnings"]

    assert warnings() == []
    pool.scheduler.send_signal(signal.SIGSTOP)
    assert "No scheduler has been at work" in wait_until(warnings, interval=0.5)[0]
    listed = berth.run("workloads", "--json", env=server.env("ann"))
    assert listed.stderr.startswith("Warning: no scheduler has been at work for")
    assert len([json.loads(line) for line in listed.stdout.splitlines()]) == 10
    pool.scheduler.send_signal(signal.SIGCONT)
    wait_until(lambda: not warnings())
