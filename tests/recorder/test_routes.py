"""The routes that the recorder released."""

import asyncio
import gc
import json
import time
from functools import partial

import aiohttp

from berth.runtime.address import LOOPBACK, Endpoints, HttpAddress
from berth.runtime.context import Context
from berth.runtime.http import serve_http
from berth.server import view
from berth.server.backend import Backend
from tests.engine.harness import queue, stats, submission
from tests.support.pools import start_service, wait_for_messages, write_topics
from tests.support.processes import eventually, wait_until
from tests.support.server import send

CONFIG = {
    "cohorts": {"research": {"parent": "company"}},
    "queues": {name: queue("research", cpu=4) for name in ("speech", "vision")},
    "settings": {"placement": "Pack"},
}
SUBMISSIONS = [
    submission("runs", "vision", cpu=8, payload={"token": "hunter2"}),
    submission("train", "vision", cpu=5),
    submission("sweep", "vision", cpu=1, array={"indexes": "0-999"}),
    submission("last", "vision", cpu=1),
    submission("talk", "speech", cpu=1, priority=5),
    submission("check", "vision", cpu=1, gates=["review"]),
]


def test_they_answer_as_released_with_no_login(berth, bus):
    write_topics(
        bus,
        config=[("config", {"type": "config.applied", "config": CONFIG})],
        nodes=[(node, stats(node, cpu=16)) for node in ("gpu-1", "gpu-2")],
    )
    berth.start("scheduler", bus=bus)
    recorder = start_service(berth, "recorder", bus=bus)
    wait_for_messages(bus, "decisions", type="config.accepted")
    write_topics(bus, workloads=[("in order", event) for event in SUBMISSIONS[:1]])
    wait_for_messages(bus, "decisions", type="workload.admitted")

    def get(path, method="GET", **headers):
        return send(recorder.url, method, path, headers=headers)

    def rows(path, field="id"):
        return [row.get(field) for row in get(f"/api/{path}").json["items"]]

    assert rows("decisions", "type") == ["workload.admitted", "workload.queued", "config.accepted"]
    assert b"hunter2" not in get("/api/decisions").data
    window = {"startTime": int(time.time() + 86400) * 1000, "reason": "firmware"}
    write_topics(
        bus,
        workloads=[("in order", event) for event in SUBMISSIONS[1:]],
        config=[("node", {"type": "node.cordoned", "node": "gpu-2", **window})],
    )
    wait_for_messages(bus, "decisions", 1005, type="workload.queued")
    wait_until(lambda: rows("nodes", "node") == ["gpu-2", "gpu-1"])

    pool = get("/api/pool").json
    assert (pool["pending"], pool["admitted"], pool["heldBack"]) == (1004, 1, {"Gated": 1})
    assert pool["refreshSeconds"] and pool["readTime"] <= pool["now"]
    assert rows("workloads") == ["talk", "train", "sweep", "last"]
    assert rows("workloads?offset=2", "position") == [2, 1002]
    assert rows("workloads?search=SWEEP-999", "counts") == [{"tasks": 1000, "waiting": 1000}]
    assert rows("workloads?queue=speech&other=1") == ["talk"]
    assert rows("workloads?state=ineligible") == ["check"]
    assert rows("workloads?state=admitted") == ["runs"]
    assert rows("workloads?array=sweep&offset=198") == ["sweep-198", "sweep-199"]
    assert get("/api/workloads?limit=0").json == {"total": 4, "offset": 0, "items": []}
    assert rows("queues", "name") == ["company", "research", "speech", "vision"]
    assert rows("queues?toggle=research", "open") == [True, False]
    assert rows("queues?search=VIS", "borrowed") == [{"cpu": 4}]
    assert (rows("nodes?search=firmware", "node"), sum(rows("nodes", "held"))) == (["gpu-2"], 1)
    assert get("/api/why?id=train").json["reason"] == "InsufficientQuota"
    assert len(rows("decisions?limit=500")) == 100
    assert rows("public/workloads?state=admitted") == ["runs"]

    for path, status in {
        "/api/workloads?limit=501": 400,
        "/api/nodes?offset=x": 400,
        "/api/workloads?state=gone": 400,
        "/api/why": 400,
        "/api/why?id=nobody": 404,
        "/api/why?id=%ff%00": 404,
        "/api/v1/pool": 404,
        "/api/public/config": 404,
    }.items():
        reply = get(path)
        assert (reply.status, list(json.loads(reply.data))) == (status, ["error"])
    assert get("/api/pool", "POST").status == 405
    for host, status in {
        "localhost:8080": 200,
        "[::1]": 200,
        "rebound.example:8080": 403,
        "localhost.rebound.example": 403,
        "[": 403,
    }.items():
        assert [get(path, Host=host).status for path in ("/", "/api/pool")] == [status] * 2
    assert b'service="server"' not in get("/metrics").data
    assert get("/readyz").data == b"ready\n"


async def test_the_pool_is_held_only_while_somebody_looks(embedded_bus, monkeypatch, request):
    def backends():
        return [each for each in gc.get_objects() if isinstance(each, Backend)]

    request.addfinalizer(partial(gc.set_threshold, *gc.get_threshold()))
    monkeypatch.setattr(view, "_IDLE_SECONDS", 0.5)
    context = Context("recorder", embedded_bus.pool)
    endpoints = Endpoints(HttpAddress(LOOPBACK, 0))
    async with serve_http(endpoints, [context]) as url, aiohttp.ClientSession() as session:
        serving = asyncio.create_task(view.serve_view(embedded_bus, context))
        await asyncio.sleep(0)
        for _ in range(2):
            await eventually(lambda: not backends(), 20)
            async with session.get(f"{url}/api/public/pool") as response:
                assert "No scheduler has run" in (await response.json())["warnings"][0]
        serving.cancel()
        await asyncio.wait([serving])
    assert not context.ready
