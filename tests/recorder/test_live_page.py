import json
import re
import time
from http.client import HTTPConnection
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.summary.streams import HOSTILE_NAMES, queue
from tests.support.browser import card, open_page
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


def test_the_page_shows_the_pool_follows_it_and_says_why(berth, small_pool, embedded_bus):
    with open_page(small_pool.url) as page:
        rows = card(page, "Cohorts and queues").locator("tbody tr")
        expect(rows.locator("td:nth-child(3)")).to_have_text(["6 / 8", "6 / 8", "0 / 4", "6 / 4"])
        expect(card(page, "Nodes")).to_contain_text("6 of 16")
        expect(card(page, "Recent decisions")).to_contain_text("borrowing")
        expect(card(page, "Workloads")).to_contain_text("Insufficient quota")

        card(page, "Workloads").get_by_role("button", name="train").click()
        why = page.get_by_role("dialog")
        expect(why).to_contain_text(api(small_pool, "why?id=train")["summary"][:30])
        expect(why).to_contain_text("number 1 of 1 in line")

        done = {"type": "workload.completed", "id": "sweep", "attempt": 1}
        berth.run("publish", "-", input=json.dumps(done), bus=embedded_bus)
        expect(why.locator(".pill")).to_have_text("admitted")
        page.keyboard.press("Escape")
        expect(card(page, "Workloads")).to_contain_text("Nothing is waiting.")
        page.get_by_role("button", name="research").click()
        expect(rows).to_have_count(2)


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


def test_a_thousand_queues_start_folded_and_can_be_searched(berth, bus):
    queues = {f"q{index}": queue(f"c{index // 100}", cpu=1) for index in range(1000)}
    submissions = [submission(f"w{index}", f"q{index % 50}", 1) for index in range(300)]
    recorder = start_pool(berth, bus, {"queues": queues}, submissions)
    wait_until(lambda: api(recorder, "pool")["pending"] == 200, interval=0.3)
    with open_page(recorder.url) as page:
        tree = card(page, "Cohorts and queues")
        expect(tree.locator("tbody tr")).to_have_count(10)
        tree.get_by_role("button", name="c0").click()
        expect(tree).to_contain_text("1 to 14 of 110")
        tree.get_by_role("searchbox").fill("q999")
        expect(tree.locator("tbody tr")).to_have_count(1)
        card(page, "Workloads").get_by_role("button", name="Next").click()
        expect(card(page, "Workloads")).to_contain_text("15 to 28 of 200")
        expect(card(page, "Nodes")).to_be_hidden()


def test_ineligible_work_arrays_and_maintenance(berth, embedded_bus):
    hostile, in_a_year = HOSTILE_NAMES[1], int(time.time() + 365 * 86400) * 1000
    config = {"queues": {"vision": queue(cpu=4)}, "settings": {"placement": "Pack"}}
    submissions = [
        submission("runs", "vision", 1),
        submission("large", "vision", 4),
        submission("check", "vision", 1, gates=[hostile], notBeforeTime=in_a_year),
        submission("train", "vision", 1, after=[{"id": "check"}]),
        submission("eval", "vision", 1, after=[{"id": "train"}]),
    ]
    recorder = start_pool(berth, embedded_bus, config, submissions, ["gpu-1", "gpu-2", "gpu-3"])
    window = {"startTime": in_a_year, "endTime": in_a_year + 3_600_000, "reason": "firmware"}
    cordons = {"node": "gpu-2", **window}, {"node": "gpu-3", "reason": hostile}
    write_topics(
        embedded_bus,
        config=[("node", {"type": "node.cordoned", **each}) for each in cordons],
        workloads=[submission("sweep", "vision", 1, array={"indexes": "0-999", "maxRunning": 2})],
    )
    with open_page(recorder.url) as page:
        expect(page.locator(".tile", has_text="Ineligible")).to_contain_text("1,001")
        expect(page.locator(".node").first).to_contain_text(hostile)
        expect(page.locator(".node").nth(1)).to_contain_text(re.compile("from .* until .*firmware"))
        workloads, why = card(page, "Workloads"), page.get_by_role("dialog")
        rows = workloads.locator("tbody tr")
        expect(rows).to_contain_text(["Insufficient quota"])
        expect(rows).to_have_count(1)

        workloads.get_by_role("button", name="Ineligible").click()
        reasons = ["Gated", "Awaiting dependency", "Awaiting dependency", "Array limit"]
        expect(rows.locator("td:last-child")).to_have_text(reasons)
        expect(rows.last).to_contain_text("1,000 tasks: 2 running, 998 waiting")

        workloads.get_by_role("button", name="eval").click()
        expect(why.locator("dt:text-is('Waits for') + dd")).to_have_text("train")
        why.locator("dt:text-is('Root cause') + dd").get_by_role("button", name="check").click()
        expect(why.locator("dt:text-is('Gates') + dd")).to_have_text(hostile)
        expect(why).to_contain_text("Not before")
        page.keyboard.press("Escape")

        workloads.get_by_role("button", name="1,000 tasks").click()
        expect(rows.first).to_contain_text("sweep-2")
        expect(workloads).to_contain_text("1 to 14 of 200")
        workloads.get_by_role("button", name="Admitted").click()
        expect(rows.locator("td:first-child")).to_have_text(["sweep-0", "sweep-1"])
        page.goto(f"{recorder.url}/#why=sweep")
        expect(why).to_contain_text("1,000 in all: 2 running, 998 waiting")
        assert page.locator("img").count() == 0
    found = api(recorder, "workloads?state=ineligible&search=sweep-999")["items"]
    assert [row["id"] for row in found] == ["sweep"]


def test_names_stay_plain_text(berth, embedded_bus):
    config = {"queues": {name: queue(f"of {name}", cpu=1) for name in HOSTILE_NAMES}}
    submissions = [submission(name, name, 2) for name in HOSTILE_NAMES]
    submissions += [submission("fits", "=1+1", 1)]
    recorder = start_pool(berth, embedded_bus, config, submissions, ["<script>"])
    with open_page(recorder.url) as page:
        for title in "Cohorts and queues", "Workloads", "Recent decisions":
            expect(card(page, title)).to_contain_text("<script>alert(1)</script>")
            expect(card(page, title)).to_contain_text("\\u001b[31mred")
        expect(card(page, "Nodes")).to_contain_text("<script>")
        page.goto(f"{recorder.url}/#why={quote(HOSTILE_NAMES[1])}")
        expect(page.locator("dialog .answer")).to_contain_text(f"{HOSTILE_NAMES[1]} is waiting")
        assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
