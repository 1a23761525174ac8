"""The history and the bill, through a server."""

import json

from tests.support.server import Server

CONFIG = {
    "flavors": {"cheap": {"prices": {"cpu": 3600}}},
    "queues": {"a": {"quotas": [{"flavor": "cheap", "nominal": {"cpu": 4}}]}},
}


def test_anyone_sees_a_history_and_only_an_admin_sees_others_bills(berth, bus):
    berth.start("scheduler", bus=bus)
    server = Server(berth, bus)
    server.configure(CONFIG)
    for user in "ada", "bo":
        work = {"id": f"{user}/w", "queue": "a", "requests": {"cpu": 1}, "payload": "secret"}
        assert server.ask(user, "POST", "/workloads", work).status in (200, 201)
    end = {"type": "workload.completed", "id": "ada/w", "attempt": 1, "outcome": "Failed"}
    while server.admin("POST", "/events", [end | {"exitCode": 3}]).json["answers"] == [None]:
        pass

    record = server.call("bo", "GET", "/workloads/ada%2Fw/history")
    assert (record.json["user"], record.json["exitCode"]) == ("ada", 3)
    assert b"secret" not in record.data
    assert server.call("bo", "GET", "/workloads/nothing/history").status == 404
    (series,) = server.call("bo", "GET", "/queues/a/usage?points=5").json["series"]
    assert (series["flavor"], series["resource"], len(series["values"])) == ("cheap", "cpu", 5)
    assert server.call("bo", "GET", "/queues/a/usage?points=0").status == 400

    assert [line["user"] for line in server.admin("GET", "/bill").json["lines"]] == ["ada", "bo"]
    assert server.call("bo", "GET", "/bill?user=ada").status == 403
    assert server.call(None, "GET", "/bill").status == 401
    own = berth.run("report", "--by", "queue", "--json", env=server.env("ada")).stdout
    held = record.json["finishedTime"] - record.json["attempts"][0]["admittedTime"]
    assert [json.loads(line)["cost"] for line in own.splitlines()] == [held / 1000]

    for form in ["--json"], ["--by", "user,flavor", "--csv"]:
        through = berth.run("report", *form, "--server", server.socket).stdout
        assert through == berth.run("report", *form, bus=bus).stdout
