"""`berth logs` and its route, for jobs on other nodes."""

import base64
import json
import time
import uuid
from contextlib import closing

import pytest

from berth import BlockingClient
from berth.client.output.job_files import JobDirectory
from berth.log import Bus
from tests.client.support import shell
from tests.support.pools import read_topic, write_topics
from tests.support.processes import Berth, wait_until
from tests.support.server import Server, connect

UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"
SAY = "echo $BERTH_ID $BERTH_ATTEMPT $RANK $BERTH_NODE_NAME"


class Fleet:
    """A server, and the nodes n1 and n2, whose files no command here can find."""

    def __init__(self, berth, bus, directory, **settings):
        self.berth, self.bus, self.directory = berth, bus, directory
        self.server = Server(berth, bus, command="up")
        self.server.configure({"queues": {"q": {}}, "settings": {"placement": "Pack", **settings}})
        self.agents = {node: self.agent(node) for node in ("n1", "n2")}

    def agent(self, node):
        options = ("--node", node, "--label", f"node={node}", "--capacity", "cpu=100")
        options += ("--work-dir", self.directory / node, "--keep-jobs")
        return self.berth.start("agent", "--run", *options, bus=self.bus)

    def submit(self, id, script, *nodes, user="ada", output=None, **fields):
        """With a pod set for each of `nodes`."""
        pods = [
            {"name": f"s{number}", "requests": {"cpu": 0.1}, "nodeSelector": {"node": node}}
            for number, node in enumerate(nodes or ["n1"])
        ]
        job = {"id": id, "queue": "q", "podSets": pods, "payload": shell(script, output=output)}
        assert self.server.ask(user, "POST", "/workloads", job | fields).status < 300

    def record(self, id):
        return self.server.admin("GET", f"/workloads/{id}/history").json

    def run(self, id, *arguments, **fields):
        self.submit(id, *arguments, **fields)
        wait_until(lambda: self.record(id).get("outcome"))

    def go(self, id, node="n1"):
        (JobDirectory.of(self.directory / node, id).work / "go").touch()

    def read(self, id, query="", user="ada"):
        """The output, and the notes."""
        reply = self.server.call(user, "GET", f"/workloads/{id}/output?{query}")
        assert reply.status == 200, reply.data
        lines = [json.loads(line) for line in reply.data.splitlines() if line]
        data = b"".join(base64.b64decode(line.get("data", "")) for line in lines)
        return data.decode(), " ".join(line["note"] for line in lines if "note" in line)

    def follow(self, id, *options):
        return self.berth.start("logs", "--follow", id, *options, env=self.server.env("ada"))

    def add_nodes(self, names, label, **fields):
        node = {"type": "node.stats", "capacity": {"cpu": 1}, "labels": {"node": label}, **fields}
        write_topics(self.bus, nodes=[(name, node | {"node": name}) for name in names])


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    berth, directory = Berth(tmp_path_factory.mktemp("processes")), tmp_path_factory.mktemp("fleet")
    try:
        bus = Bus(str(directory / "log.db"), f"test-{uuid.uuid4().hex[:12]}")
        yield Fleet(berth, bus, directory, nodeTimeoutSeconds=3600)
    finally:
        berth.stop_all()


def test_only_the_owner_and_admins_read_it(fleet):
    fleet.run("own", "echo secret")
    assert fleet.read("own") == ("secret\n", "")
    assert b"c2VjcmV0" in fleet.server.admin("GET", "/workloads/own/output").data
    for user, path, status in (
        ("bob", "/workloads/own/output", 403),
        (None, "/workloads/own/output", 401),
        (None, "/api/public/workloads/own/output", 404),
        ("ada", "/workloads/unknown/output", 404),
        ("ada", "/workloads/own/output?tail=-1", 400),
    ):
        assert fleet.server.call(user, "GET", path).status == status, path


def test_a_follower_waits_for_the_start_and_goes_on_through_attempts(fleet):
    script = f"{SAY}; {UNTIL_GO}; echo end; [ $BERTH_ATTEMPT = 2 ]"
    fleet.submit("live", script, gates=["hold"], maxRetries=1)
    assert "has not started" in fleet.read("live")[1]
    follower = fleet.follow("live", "--tail", 0)
    follower.wait_for("Waiting for live to start")
    fleet.server.ask("ada", "POST", "/workloads/live/release", {})
    follower.wait_for("live 1 0 n1")
    assert fleet.read("live") == ("live 1 0 n1\n", "")
    fleet.go("live")
    assert follower.wait(90) == 0
    assert follower.output().endswith("==> attempt 2, rank 0, on n1 <==\nlive 2 0 n1\nend\n")
    assert follower.output().count("end\n") == 2
    assert fleet.read("live", "attempt=2&tail=7")[0] == "n1\nend\n"
    assert fleet.read("live", "lines=1")[0] == "end\nend\n"
    assert "Attempt 3 of live never started" in fleet.read("live", "attempt=3&follow=true")[1]


def test_each_rank_is_asked_of_its_own_node(fleet):
    fleet.run("gang", SAY, "n2", "n1", "n2")
    everything = "gang 1 0 n2\ngang 1 1 n1\ngang 1 2 n2\n"
    assert fleet.read("gang") == (everything, "")
    assert fleet.read("gang", "rank=1") == ("gang 1 1 n1\n", "")
    assert "has no rank 3" in fleet.read("gang", "rank=3")[1]
    on_the_bus = fleet.berth.run("logs", "gang", bus=fleet.bus)
    assert on_the_bus.stdout == everything and "rank 1, on n1" in on_the_bus.stderr

    for way in {"bus": fleet.bus.address, "pool": fleet.bus.pool}, {"server": fleet.server.socket}:
        with BlockingClient(**way) as client:
            for follow in False, True:
                last = list(client.logs("gang", follow=follow))[2]
                assert (last.rank, last.data) == (2, b"gang 1 2 n2\n")


def test_a_named_file_shows_once_however_many_pods_and_attempts_share_it(fleet):
    path = fleet.directory / "shared.out"
    script = f"{SAY}; until [ -e {path}.go ]; do sleep 0.05; done; [ $BERTH_ATTEMPT = 2 ]"
    fleet.submit("named", script, "n1", "n2", output=str(path), maxRetries=1)
    follower = fleet.follow("named")
    follower.wait_for("named 1 1 n2")
    follower.wait_for("named 1 0 n1")
    path.with_suffix(".out.go").touch()
    assert follower.wait(90) == 0
    shown = [line for line in follower.output().splitlines() if line.startswith("named")]
    assert shown == path.read_text().splitlines() and len(shown) == 4
    assert fleet.read("named") == (path.read_text(), "")


def test_output_that_a_job_throws_away_is_not_missed(fleet):
    fleet.run("quiet", "", payload=shell("echo out; echo err >&2", error="/dev/null"))
    assert fleet.read("quiet") == ("out\n", "")


def test_an_array_shows_its_tasks(fleet):
    fleet.run("sweep", "echo $BERTH_ARRAY_INDEX", array={"indexes": "8-10"})
    for way in {"env": fleet.server.env("ada")}, {"bus": fleet.bus}:
        shown = fleet.berth.run("logs", "sweep", **way)
        assert shown.stdout == "8\n9\n10\n" and "==> sweep-10 <==" in shown.stderr
    assert fleet.server.call("ada", "GET", "/workloads/sweep/output?follow=true").status == 400
    fleet.submit("vast", "true", array={"indexes": "0-1999"}, gates=["hold"])
    assert "Only the first 1,000 tasks" in fleet.read("vast")[1]


def test_a_reader_that_stalls_is_fetched_no_more_and_holds_up_nobody(fleet):
    def fetched():
        return sum(answer.get("size") == size for answer in read_topic(fleet.bus, "output"))

    size = 100 << 20
    fleet.run("flood", f"head -c {size} /dev/zero")
    fleet.run("small", "echo small", user="bob")
    with closing(connect(fleet.server.socket)) as stalled:
        stalled.request("GET", "/api/v1/workloads/flood/output")
        assert stalled.getresponse().status == 200
        wait_until(fetched)
        assert fleet.read("small", user="bob") == ("small\n", "")
        time.sleep(1.5)
        assert fetched() < 10


def test_work_that_no_agent_ran_says_where_to_look(fleet):
    fleet.add_nodes(["nomad"], "nomad", static=True)
    fleet.submit("elsewhere", "true", "nomad")
    wait_until(lambda: fleet.record("elsewhere").get("attempts"))
    assert "nomad has no agent" in fleet.read("elsewhere", "follow=true")[1]
    fleet.run("nothing", "", payload=None)
    assert "never began there" in fleet.read("nothing", "follow=true")[1]


@pytest.mark.slow
def test_a_vast_gang_on_silent_nodes_is_not_waited_for_one_by_one(fleet):
    fleet.add_nodes([f"silent-{number}" for number in range(1000)], "silent")
    pods = [{"count": 1000, "requests": {"cpu": 1}, "nodeSelector": {"node": "silent"}}]
    fleet.submit("wide", "true", podSets=pods)
    wait_until(lambda: fleet.record("wide").get("attempts"))
    assert "32 nodes in a row gave no answer" in fleet.read("wide")[1]
    follower = fleet.follow("wide")
    follower.wait_for("Only the first 64 pods")
    follower.wait_for("Still asking")
    requests = read_topic(fleet.bus, "output-requests")
    assert len({each["node"] for each in requests if each["id"] == "wide"}) == 64
    follower.stop()


@pytest.mark.slow
def test_a_follower_outlasts_an_agent_and_keeps_to_its_own_use_of_an_id(berth, bus, tmp_path):
    fleet = Fleet(berth, bus, tmp_path, nodeTimeoutSeconds=3600, idRetentionSeconds=1)
    fleet.submit("a", f"echo one; {UNTIL_GO}; echo two")
    follower = fleet.follow("a")
    follower.wait_for("one")
    fleet.agents["n1"].stop()
    down = berth.run("logs", "a", env=fleet.server.env("ada"), check=False)
    assert down.returncode == 1 and "n1 does not answer" in down.stderr
    follower.wait_for("Still asking")
    fleet.go("a")
    fleet.agent("n1")
    assert follower.wait(90) == 0
    assert [line for line in follower.output().split() if line in ("one", "two")] == ["one", "two"]

    job = {"id": "a", "queue": "q", "requests": {"cpu": 1}, "gates": ["hold"]}
    wait_until(lambda: fleet.server.ask("bob", "POST", "/workloads", job).status < 300)
    assert fleet.read("a", user="bob")[0] == ""
    assert fleet.server.call("ada", "GET", "/workloads/a/output").status == 403
