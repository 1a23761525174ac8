"""Recent use and budgets, as the command, the API, the metrics and the page give them."""

import asyncio
import re
import subprocess
from functools import partial

import pytest
from playwright.sync_api import expect

from berth.log import Bus
from berth.runtime.clock import wall_clock
from tests.config.pool import Pool as OnBus
from tests.page.support import GPU, PHONE, fact, is_whole, rows, show, sign_in
from tests.scheduler.pool import Pool, config, queue, submitted, total
from tests.server.served import Caller
from tests.support.browser import card, open_page
from tests.support.pools import fetch, samples, start_service
from tests.support.processes import Berth, wait_until
from tests.support.server import Server

HOUR, YEAR = 3600, 365 * 86400
HOSTILE = "<b>eve</b>\x1b[2J"
CROWD = [f"u{number:02}" for number in range(22)]


def quotas(gpus):
    return [{"flavor": "any", "nominal": {GPU: gpus, "cpu": 100, "memory": "1Ti"}}]


# Under so long a half-life, two hours of use have not faded.
CONFIG = {
    "cohorts": {"lab": {"budget": {"hours": {GPU: 5000}}}},
    "queues": {
        "vision": {
            "cohort": "lab",
            "aliases": ["eyes"],
            "quotas": quotas(4),
            "lineOrder": "LeastUsage",
            "userWeights": {"bob": 2},
            "perUser": {"maxRunning": 1},
            "defaultRuntimeSeconds": 10 * HOUR,
            "budget": {"hours": {GPU: 200}, "perUserHours": {GPU: 150}, "periodSeconds": 99 * YEAR},
        },
        "speech": {
            "cohort": "lab",
            "quotas": quotas(4),
            "lineOrder": "LeastUsage",
            "defaultRuntimeSeconds": 10 * HOUR,
        },
    },
    "settings": {"fairSharing": True, "usage": {"halfLifeSeconds": 99 * YEAR}},
}


def job(id, user, queue="vision", **requests):
    requests = {GPU if name == "gpu" else name: amount for name, amount in requests.items()}
    return submitted(id, queue=queue, user=user, requests=requests)


def admitted(decisions):
    return sum(decision["type"] == "workload.admitted" for decision in decisions)


async def start_work_two_hours_ago(bus):
    async with Pool.on(bus) as pool:
        pool.start(clock=lambda: wall_clock() - 2 * HOUR * 1000)
        # Limits go by the uptime, and a clock that is only set forward would count for nothing.
        uptime = pool.context.uptime
        pool.context.uptime = lambda: uptime() - 2 * HOUR * 1000
        await pool.send({"type": "config.applied", "config": CONFIG})
        await pool.wait_for("accepted config")
        await pool.send(
            job("train", "ann", gpu=6, cpu=12, memory="32Gi"),
            job("tune", "bob", gpu=2),
            job("odd", HOSTILE, "speech", cpu=9),
            *(job(user, user, "speech", cpu=1) for user in CROWD),
        )
        await pool.wait_until(pool.read, lambda decisions: admitted(decisions) == 3 + len(CROWD))
        await pool.send(
            job("again", "ann", gpu=1),
            job("huge", "cy", gpu=8) | {"maxRuntimeSeconds": 99 * HOUR},
            job("small", "di", gpu=1),
        )
        await pool.wait_for("queued small")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lab")
    berth, bus = Berth(directory), Bus(str(directory / "log.db"))
    try:
        asyncio.run(start_work_two_hours_ago(bus))
        scheduler = start_service(berth, "scheduler", bus=bus)
        server = Server(berth, bus)
        server.scheduler = scheduler
        server.direct, server.served = OnBus(bus, directory), Caller(server, "ann", directory)
        yield server
    finally:
        berth.stop_all()


def about(value):
    """The work still runs: this allows for ten minutes more of it."""
    return pytest.approx(value, rel=0.1)


def figures(text, pattern):
    found = re.search(pattern.replace(" ", " +").replace("#", r"([\d.,]+)"), text, re.MULTILINE)
    assert found, text
    return [float(number.replace(",", "")) for number in found.groups()]


@pytest.mark.parametrize("way", ["direct", "served"])
def test_the_command_gives_plain_hours_budgets_and_who_is_next(lab, way):
    commands = getattr(lab, way)
    result = commands.run("shares")
    row = partial(figures, result.stdout)
    use = "# GPU hours, # core hours, # memory GiB hours"
    assert row(f"^vision LeastUsage 1 {use} # GPU hours .* small of di$") == about([16, 24, 64, 8])
    assert row(f"^vision ann 1 {use} .*{GPU} 6 1 1$") == about([12, 24, 64])
    assert row("^vision bob 2 # GPU hours") == about([4])
    assert row(r"^queue vision - GPU hours 200 # # 120 20\d\d-") == about([16, 64])
    assert row("^queue vision ann GPU hours 150 # # 90 ") == about([12, 48])
    assert row("^cohort lab - GPU hours 5,000 # # 4,920 never$") == about([16, 64])
    assert result.stdout.count("cohort lab") == 1
    assert r"<b>eve</b>\x1b[2J" in result.stdout
    assert "These are the 24 of 27 users" in result.stderr

    (found,) = commands.json("shares", "eyes", "--user", "bob")
    ((bob,),) = (each["users"] for each in found["queues"])
    assert (bob["user"], bob["usedHours"][GPU]) == ("bob", about(4))
    assert len(commands.json("shares", "speech", "--limit", 100)[0]["queues"][0]["users"]) == 23
    assert "No use by zed" in commands.run("shares", "--user", "zed").stderr
    assert "Did you mean vision?" in commands.failure("shares", "vison")
    assert commands.invoke("shares", "--user", "").exit_code == 2


def test_the_api_refuses_what_it_cannot_answer(lab):
    statuses = {"queue=nowhere": 404, "users=1001": 400, "cohort=lab": 400, "users=0": 200}
    assert {query: lab.admin("GET", f"/shares?{query}").status for query in statuses} == statuses


def test_why_says_what_orders_the_line(lab):
    (found,) = lab.served.json("why", "small")
    text = lab.served.run("why", "small").stdout
    assert "\n  Order   vision " in text
    assert f"\n          {found['standing'][1]}\n" in text
    reasons = {each["id"]: each.get("reason") for each in lab.served.json("workloads")}
    assert (reasons["again"], reasons["huge"]) == ("UserLimit", "OverBudget")


def test_the_metrics_have_the_same_figures_and_only_the_first_users(lab):
    def scrape():
        text = fetch(f"{lab.scheduler.url}/metrics")
        return "berth_budget" in text and text

    text = wait_until(scrape)
    scraped = samples(text)

    def hours(name, **labels):
        return total(scraped, f"berth_{name}_seconds", resource=GPU, **labels) / HOUR

    assert hours("queue_recent_use", queue="vision") == about(16)
    assert hours("queue_recent_borrowing", queue="vision") == about(8)
    assert hours("user_recent_use", user="ann") == about(12)
    budget = [hours(f"budget_{part}", cohort="lab") for part in ("granted", "spent", "committed")]
    assert budget == about([5000, 16, 64])
    assert hours("budget_granted", queue="vision") == 200
    users = {s.labels.get("user") for s in scraped if s.labels.get("queue") == "speech"} - {None}
    assert len(users) == 5 and HOSTILE in users
    subprocess.run(["promtool", "check", "metrics"], input=text.encode(), check=True)


def test_the_page_shows_a_queues_users_and_budgets(lab):
    with open_page(f"{lab.url}/#/queues/vision") as page:
        sign_in(page, lab.token("ann"))
        expect(rows(page, "Recent use").first).to_contain_text(re.compile(r"^ann1[23]"))
        expect(fact(page, "Next")).to_have_text("small of di")
        budget = rows(page, "Budgets").first
        expect(budget).to_contain_text("queue vision GPU hours")
        expect(budget.locator("[data-key=Left]")).to_have_text("120")
        page.set_viewport_size(PHONE)
        assert is_whole(budget.locator("[data-key=Renews]"))

        show(page, "/queues/speech")
        expect(rows(page, "Recent use").first).to_contain_text("<b>eve</b>")
        expect(card(page, "Recent use")).to_contain_text("The 20 of 23 users")
        page.get_by_label("Exact user").fill("u21")
        expect(rows(page, "Recent use")).to_have_text([re.compile("^u21")])

        show(page, "/jobs/small")
        expect(fact(page, "Order")).to_contain_text("di")


async def test_a_pool_without_memory_is_told_how_to_get_it_and_has_no_series(embedded_bus):
    async with Pool.on(embedded_bus) as pool:
        pool.start()
        await pool.send(config(), submitted("w", user="ann"))
        await pool.wait_for("admitted w")
        assert not [s for s in await pool.metrics() if re.search("recent|budget", s.name)]
        result = await asyncio.to_thread(OnBus(embedded_bus, None).run, "shares")
        assert "lineOrder: LeastUsage" in result.stderr and "settings.usage" in result.stderr

        queues = {f"q{number}": queue(900, lineOrder="LeastUsage") for number in range(70)}
        work = [submitted(f"{q}-{u}", 300, queue=q, user=u) for q in queues for u in "abc"]
        await pool.send(config({"usage": {}}, **queues))
        await pool.wait_until(pool.metrics, lambda s: total(s, "berth_config_revision") == 2)
        await pool.send(*work)

        def users(scraped):
            return [s.labels["queue"] for s in scraped if "user" in s.labels]

        await pool.wait_until(pool.read, lambda decisions: admitted(decisions) > len(work))
        scraped = await pool.wait_until(pool.metrics, lambda scraped: len(users(scraped)) >= 200)
        assert (len(users(scraped)), set(users(scraped))) == (200, set(queues))
