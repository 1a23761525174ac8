"""The JSON that `berth recorder --http` has served since the first release."""

import json
from http.client import HTTPConnection

import pytest

from tests.summary.streams import queue
from tests.support.pools import start_service, wait_for_messages, write_topics
from tests.support.processes import wait_until


def submission(id, queue, cpu, **more):
    return id, {
        "type": "workload.submitted",
        "id": id,
        "queue": queue,
        "requests": {"cpu": cpu},
    } | more


def start_pool(berth, bus, config, submissions, nodes=()):
    """A scheduler that has dealt with all the submissions, and a recorder."""
    stats = {"type": "node.stats", "capacity": {"cpu": 16}, "static": True}
    write_topics(
        bus,
        config=[("config", {"type": "config.applied", "config": config})],
        nodes=[(node, stats | {"node": node}) for node in nodes],
    )
    berth.start("scheduler", bus=bus)
    recorder = start_service(berth, "recorder", bus=bus)
    wait_for_messages(bus, "decisions", type="config.accepted")
    write_topics(bus, workloads=[("in order", event) for _, event in submissions])
    wait_for_messages(bus, "decisions", len(submissions), type="workload.queued")

    def seen():
        pool = api(recorder, "pool")
        return pool["pending"] + pool["admitted"] == len(submissions) and pool["admitted"]

    wait_until(seen, interval=0.3)
    return recorder


@pytest.fixture
def small_pool(berth, embedded_bus):
    config = {
        "cohorts": {"research": {"parent": "company"}},
        "queues": {name: queue("research", cpu=4) for name in ("speech", "vision")},
        "settings": {"placement": "Pack"},
    }
    submissions = [
        submission("sweep", "vision", 6, payload={"token": "hunter2"}),
        submission("train", "vision", 5),
    ]
    return start_pool(berth, embedded_bus, config, submissions, ["gpu-1"])


def get(service, path, method="GET", **headers):
    connection = HTTPConnection(service.url.removeprefix("http://"), timeout=60)
    try:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers
    finally:
        connection.close()


def api(service, path):
    status, body, _ = get(service, f"/api/{path}")
    assert status == 200, body
    return json.loads(body)


def test_the_json_is_bounded_read_only_and_for_this_machine_alone(small_pool):
    assert [row["id"] for row in api(small_pool, "workloads?state=admitted")["items"]] == ["sweep"]
    assert api(small_pool, "queues?search=VIS")["items"][0]["borrowed"] == {"cpu": 2}
    assert api(small_pool, "nodes")["items"][0]["workloads"] == ["sweep"]
    assert api(small_pool, "why?id=train")["reason"] == "InsufficientQuota"
    assert api(small_pool, "decisions?limit=1&offset=3")["items"][0]["seq"] == 1
    assert "hunter2" not in get(small_pool, "/api/decisions")[1]

    for path, status in {
        "/api/workloads?limit=501": 400,
        "/api/nodes?offset=x": 400,
        "/api/workloads?state=gone": 400,
        "/api/why": 400,
        "/api/why?id=nobody": 404,
        "/api/why?id=%ff%00": 404,
    }.items():
        found, body, _ = get(small_pool, path)
        assert (found, list(json.loads(body))) == (status, ["error"])
    assert get(small_pool, "/api/pool", "POST")[0] == 405

    assert "default-src 'none'" in get(small_pool, "/")[2]["Content-Security-Policy"]
    for host, status in {
        "localhost:8080": 200,
        "[::1]": 200,
        "rebound.example:8080": 403,
        "localhost.rebound.example": 403,
        "[": 403,
    }.items():
        assert [get(small_pool, path, Host=host)[0] for path in ("/", "/api/pool")] == [status] * 2
