"""Pipelines, waits, payloads and the stream of decisions, with plain HTTP requests."""

import json
import time
from contextlib import ExitStack, closing

import pytest

from tests.config.pool import node, submit
from tests.server.served import CONFIG, ME, served_pool
from tests.support.pools import read_topic, write_topics
from tests.support.processes import wait_until
from tests.support.server import Server, connect


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with served_pool(tmp_path_factory) as pool:
        yield pool


@pytest.fixture
def server(shared):
    return shared.server


def job(id, **fields):
    return submit(id, "default") | fields


def post(server, path, body=None, user="ada"):
    return server.ask(user, "POST", path, body)


def wait(server, id, seconds=30, **fields):
    return post(server, "/waits", {"waits": [{"id": id} | fields], "seconds": seconds}).json[
        "items"
    ][0]


def lines(reply):
    return [json.loads(line) for line in reply.data.splitlines() if line]


def open_stream(stack, server, user, query):
    connection = stack.enter_context(closing(connect(server.url)))
    headers = {"Authorization": f"Bearer {server.token(user)}"}
    connection.request("GET", f"/api/v1/decisions?{query}", headers=headers)
    return stack.enter_context(connection.getresponse())


def next_lines(stream, count):
    found = []
    while len(found) < count:
        line = stream.readline()
        assert line
        found += [json.loads(line)] if line.strip() else []
    return found


def test_a_pipeline(shared, server):
    soon = int(time.time() * 1000) + 300
    post(server, "/workloads", job("data", gates=["approval"], notBeforeTime=soon))
    array = {"indexes": "0-2", "maxRunning": 1}
    post(server, "/workloads", job("sweep", after=[{"id": "data"}], array=array))
    post(server, "/workloads", job("best", after=[{"id": "sweep"}]))
    assert wait(server, "data", 0.4, until="admitted") is None
    assert post(server, "/workloads/sweep/retry").status == 400
    post(server, "/workloads/data/release", {"gate": "approval"})
    assert wait(server, "data", until="admitted")["attempt"] == 1
    assert server.call("ada", "GET", "/workloads/data/admission").json["time"] >= soon
    for id, code in ("data", 0), ("sweep-0", 0), ("sweep-1", 3), ("sweep-2", 0):
        shared.end(id, code)
    assert wait(server, "sweep")["unsuccessful"] == "1"
    assert wait(server, "best")["reason"] == "DependencyFailed"

    again = post(server, "/workloads/sweep/retry")
    assert again.status == 201 and again.json["id"].startswith("sweep.retry-")
    assert "retry that first" in post(server, "/workloads/best/retry").json["error"]
    body = {"id": "best2", "after": [{"id": again.json["id"]}]}
    assert [post(server, "/workloads/best/retry", body).status for _ in range(2)] == [201, 200]
    shared.end(f"{again.json['id']}-1")
    assert wait(server, "best2", until="admitted")["attempt"] == 1


def test_maintenance_keeps_out_work_that_would_not_end_in_time(shared, server):
    shared.send(node("spare", labels={"kind": "spare"}))
    hour = int(time.time() * 1000) + 3_600_000
    post(server, "/nodes/spare/cordon", {"startTime": hour, "endTime": hour + 1000}, ME)
    pods = [{"requests": {"gpu": 1}, "nodeSelector": {"kind": "spare"}}]
    for id, seconds in ("long", 7200), ("short", 60):
        post(server, "/workloads", job(id, requests=None, podSets=pods, maxRuntimeSeconds=seconds))
    waits = [{"id": id, "until": "admitted"} for id in ("long", "short")]
    long, short = post(server, "/waits", {"waits": waits, "any": True}).json["items"]
    assert (long, short["attempt"]) == (None, 1)
    post(server, "/nodes/spare/cordon", {"cordoned": False}, ME)
    assert all(post(server, "/waits", {"waits": waits}).json["items"])


def test_a_wait_can_pass_over_an_earlier_use_of_its_id(server):
    assert post(server, "/workloads", job("twice", queue="nowhere")).status == 422
    earlier = wait(server, "twice")
    assert (earlier["outcome"], earlier["reason"]) == ("Rejected", "UnknownQueue")
    assert wait(server, "twice", 0, until="known", afterSeq=earlier["lastSeq"]) is None
    after = post(server, "/workloads", job("twice")).json["afterSeq"]
    assert wait(server, "twice", until="known", afterSeq=after)["firstSeq"] == after + 1
    for body in {"waits": [{"id": "a"}] * 1001}, {"waits": [], "seconds": 31}, {}:
        assert post(server, "/waits", body).status == 400


def test_payloads_are_for_their_owner_and_admins(shared, server):
    payload = {"env": {"KEY": "secret", "BERTH_ARRAY_INDEX": ""}}
    task = {"env": {"KEY": "secret", "BERTH_ARRAY_INDEX": "1"}}
    post(server, "/workloads", job("p", payload=payload, array={"indexes": "0-1"}, gates=["hold"]))

    def get(path):
        return [server.call(user, "GET", path) for user in ("ada", ME, "bo")]

    owner, admin, stranger = get("/workloads/p-1")
    assert owner.json["payload"] == admin.json["payload"] == task and stranger.status == 403
    assert [reply.status for reply in get("/workloads/p-1/admission")] == [404] * 3
    post(server, "/workloads/p/release")
    for id in "p-0", "p-1":
        shared.end(id, 1)
    assert [reply.status for reply in get("/workloads/p-1")] == [200, 200, 403]
    for path in "/workloads/p-1/admission?attempt=1", "/decisions?id=p-1&type=admitted":
        assert [reply.json["payload"] for reply in get(path)] == [task, task, None]
    assert b"secret" not in server.call("bo", "GET", "/decisions").data
    for path in "retry", "retry-submission":
        assert post(server, f"/workloads/p/{path}", user="bo").status == 403


def test_a_retry_takes_its_owners_submission_and_checks_membership_again(shared, server):
    noise = [("x", {"type": "workload.reprioritized", "id": "x", "priority": 0})] * 5000
    write_topics(shared.bus, workloads=noise)
    post(server, "/workloads", job("mine", queue="closed", payload="ada's"))
    write_topics(shared.bus, workloads=noise)
    assert post(server, "/workloads", job("mine", payload="bo's"), "bo").status == 409
    shared.end("mine", 1)
    made = post(server, "/workloads/mine/retry-submission", {"id": "new"}).json
    assert (made["id"], made["payload"], made["user"]) == ("new", "ada's", "ada")
    server.configure(CONFIG | {"queues": CONFIG["queues"] | {"closed": {"members": []}}})
    assert "no member" in post(server, "/workloads/mine/retry").json["error"]

    post(server, "/workloads", job("blue/x", queue="blue", tenant="blue"))
    shared.send(job("found", type="workload.adopted", user="ada"))
    for id in "blue/x", "found":
        shared.end(id, 1)
    assert post(server, "/workloads/blue%2Fx/retry").status == 201
    assert "was adopted" in post(server, "/workloads/found/retry").json["error"]


def test_a_user_has_few_streams_and_each_gets_every_decision_once(shared, server):
    with ExitStack() as stack:
        first = server.call("cy", "GET", "/decisions/latest").json["seq"] + 1
        queries = [f"follow=true{start}" for start in ("", "&fromSeq=0", f"&fromSeq={first}", "")]
        streams = [open_stream(stack, server, "cy", query) for query in queries * 2]
        assert server.call("cy", "GET", "/decisions").status == 429
        assert server.call("bo", "GET", "/decisions").status == 200
        post(server, "/workloads", job("many", array={"indexes": "1-700"}, gates=["hold"]))
        for stream, query in zip(streams, queries * 2, strict=True):
            expected = range(1 if query.endswith("=0") else first, first + 701)
            assert [line["seq"] for line in next_lines(stream, len(expected))] == list(expected)
    wait_until(lambda: server.call("cy", "GET", "/decisions?type=finished").status == 200)
    assert "no decision has the type" in server.call("cy", "GET", "/decisions?type=x").json["error"]


def test_a_stream_from_a_newer_scheduler_with_old_decisions_gone(berth, bus):
    def decision(seq, type="workload.paused", **fields):
        about = {"seq": seq, "time": 1, "id": "a", "queue": "q", "class": "c"}
        return "a", {"type": type, **about, "attempt": 1, "nodes": {}, "new": "secret"} | fields

    server = Server(berth, bus)
    with ExitStack() as stack:
        live, slow = (open_stream(stack, server, "bo", "follow=true&fromSeq=0") for _ in range(2))
        write_topics(bus, decisions=[decision(5), decision(6, "workload.requeued")])
        seen = next_lines(live, 2)
        assert [line["type"] for line in seen] == ["workload.paused", "workload.requeued"]
        assert "secret" not in str(seen)
        assert lines(server.admin("GET", "/decisions")) == read_topic(bus, "decisions")
        for follow in "true", "false":
            expired = server.call("bo", "GET", f"/decisions?fromSeq=2&follow={follow}")
            assert expired.status == 410 and "start from seq 5" in expired.json["error"]

        # More than the sockets and the shared reader hold, while one follower does not read.
        for start in range(7, 247, 40):
            large = {"type": "workload.requeued", "reason": "x" * 100_000}
            write_topics(
                bus, decisions=[decision(seq, **large) for seq in range(start, start + 40)]
            )
            assert next_lines(live, 40)[-1]["seq"] == start + 39
        assert [line["seq"] for line in next_lines(slow, 242)] == list(range(5, 247))
