"""Members, restricted classes and tenants."""

import json

from tests.support.pools import read_topic
from tests.support.processes import wait_until
from tests.support.server import Server, send

QUOTA = {"quotas": [{"flavor": "default", "nominal": {"cpu": 0}}]}
CONFIG = {
    "admins": ["chief"],
    "queues": {
        "open": QUOTA,
        "vision": QUOTA | {"members": ["ada", "@lab"], "aliases": ["eyes", "team/open"]},
        "closed": QUOTA | {"members": []},
        "rented": QUOTA | {"tenant": "acme", "members": ["ada"]},
        "sealed": QUOTA | {"tenant": "other"},
    },
    "priorityClasses": {
        "high": {"priority": 100},
        "urgent": {"priority": 1000, "members": ["ada"]},
        "protected": {"priority": 0, "preemptible": False, "members": ["ada"]},
    },
}


def job(id, queue="open", **fields):
    return {"type": "workload.submitted", "id": id, "queue": queue, "requests": {"cpu": 1}} | fields


def test_who_may_submit_what(berth, bus):
    server = Server(berth, bus, command="up")
    assert "no config" in server.call("ada", "POST", "/workloads", job("early")).json["error"]
    server.configure(CONFIG)
    cases = [
        ({}, "ada bo chief"),
        ({"queue": "vision"}, "ada chief"),
        ({"queue": "eyes"}, "ada chief"),
        ({"namespace": "team"}, "ada chief"),
        ({"queue": "closed"}, "chief"),
        ({"priorityClass": "high"}, "ada bo chief"),
        ({"priorityClass": "urgent", "priority": 0}, "ada chief"),
        ({"priorityClass": "protected"}, "ada chief"),
        ({"priority": 0}, "ada bo chief"),
        ({"priority": 1000}, "ada chief"),
        ({"priorityClass": "high", "priority": 5000}, "ada chief"),
        ({"queue": "rented", "tenant": "acme"}, "ada chief"),
        ({"tenant": "acme"}, "ada chief"),
        ({"queue": "sealed", "tenant": "other"}, "chief"),
        ({"queue": "sealed"}, ""),
    ]
    for number, (fields, allowed) in enumerate(cases):
        for user in "ada", "bo", "chief":
            id = "/".join(filter(None, (fields.get("tenant"), f"{user}-{number}")))
            reply = server.ask(user, "POST", "/workloads", job(id, user="root") | fields)
            assert (reply.status == 403) != (user in allowed.split()), (user, fields, reply.data)
            assert reply.status in (200, 201, 403)
    untagged = server.ask("ada", "POST", "/workloads", job("untagged", "rented"))
    assert untagged.status == 403 and "`--tenant acme`" in untagged.json["error"]
    in_group = send(
        server.url, "POST", "/workloads", job("cy-0", "vision"), token=server.token("cy", "lab")
    )
    assert in_group.status in (201, 202)
    for event in read_topic(bus, "workloads") + read_topic(bus, "workloads.acme"):
        assert event["id"].removeprefix("acme/").startswith(f"{event['user']}-")

    raised = [
        server.ask("bo", "POST", "/workloads/bo-0/priority", {"priority": n}) for n in (100, 1000)
    ]
    assert [reply.status for reply in raised] == [200, 403]
    assert server.ask("ada", "DELETE", "/workloads/acme/ada-11").status == 200
    assert server.ask("chief", "DELETE", "/workloads/acme%2Fada-12").status == 200

    assert server.ask("chief", "POST", "/workloads/bo-0/hold", {"operator": True}).status == 200
    for body in {}, {"operator": True}:
        assert server.ask("bo", "POST", "/workloads/bo-0/release", body).status == 403


def test_a_batch_is_no_way_round(berth, embedded_bus):
    server = Server(berth, embedded_bus, command="up")
    server.configure(CONFIG)
    server.ask("ada", "POST", "/workloads", job("hers"))
    cancel = {"type": "workload.cancelled", "id": "hers"}
    forbidden = [
        cancel,
        cancel | {"user": "ada", "ifUser": "ada"},
        {"type": "workload.held", "id": "hers"},
        {"type": "workload.completed", "id": "hers", "attempt": 1},
        job("adopted", type="workload.adopted"),
        {"type": "node.stats", "node": "n", "capacity": {}},
        {"type": "node.cordoned", "node": "n"},
        {"type": "config.applied", "config": {"admins": ["bo"]}},
        {"type": "config.applied", "config": {"nonsense": 1}},
    ]
    invalid = [
        {"type": "tick"},
        {"type": "scheduler.resumed"},
        {},
        job("x", requestId=7, tenant="a b"),
    ]
    disguised = json.dumps(job("his", requestId="mine"))[:-1] + r', "us\u0065r": "ada"}'
    body = json.dumps([*forbidden, *invalid, cancel | {"id": "her-next"}])[:-1] + f",{disguised}]"

    def answered():
        answers = server.call("bo", "POST", "/events", body.encode()).json["answers"]
        return all(answers) and answers

    *refused, early, own = wait_until(answered)
    assert [each["reason"] for each in refused] == ["NotAllowed"] * 9 + ["Invalid"] * 4
    assert (early["reason"], own["requestId"]) == ("UnknownId", "mine")
    server.ask("ada", "POST", "/workloads", job("her-next"))
    decisions = read_topic(embedded_bus, "decisions")
    taken = [(d["type"], d["id"], d["user"]) for d in decisions if "id" in d]
    assert taken == [
        ("workload.queued", id, user)
        for id, user in [("hers", "ada"), ("his", "bo"), ("her-next", "ada")]
    ]
