"""Every view, on one pool for each log. A test that changes work submits its own."""

import re
import time
import uuid
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from berth.log import Bus
from tests.page.support import (
    DESKTOP,
    GPU,
    PHONE,
    Pool,
    button,
    fact,
    is_whole,
    job,
    link,
    node,
    rows,
    search,
    show,
    sign_in,
    tile,
)
from tests.summary.streams import HOSTILE_NAMES, queue
from tests.support.browser import card, chromium, new_page
from tests.support.processes import Berth, wait_until

BUSY, CORDONED, LOST = (f"dgx-h100-rack12-node0{number}" for number in (1, 2, 3))
LONG_IDS = [f"llama-70b-instruct-finetune-2026-03-01-learning-rate-sweep-seed-{n}" for n in (1, 2)]
IN_A_YEAR = int(time.time() + 365 * 86400) * 1000
CONFIG = {
    "admins": ["root-of-all"],
    "cohorts": {"research": {"parent": "company"}},
    "queues": {
        **{name: queue("research", "h100", **{GPU: 4}) for name in ("speech", "vision")},
        **{name: {} for name in ("misc", *HOSTILE_NAMES)},
    },
    "settings": {"placement": "Pack", "ignoredResources": ["cpu", "memory"]},
}


def fill_pool(pool):
    server = {"cpu": 128, GPU: 8}
    taint = {"key": "repair", "effect": "NoSchedule"}
    pool.configure(CONFIG | {"settings": CONFIG["settings"] | {"nodeTimeoutSeconds": 1}})
    window = {"startTime": IN_A_YEAR, "endTime": IN_A_YEAR + 3_600_000, "reason": "firmware"}
    pool.send(
        node(BUSY, server),
        node(CORDONED, server, taints=[taint]),
        node(LOST, server, static=False),
        node("small", {"cpu": 64}),
        node("spare", {"cpu": 1}),
        node(HOSTILE_NAMES[0].replace("/", ""), {"cpu": 1}),
        {"type": "node.cordoned", "node": CORDONED, "reason": "a fan has failed"},
        {"type": "node.cordoned", "node": "spare", **window},
    )
    folds = (job(f"fold-{n}", "vision", {GPU: 1, "cpu": 16}, on=BUSY) for n in range(8))
    pool.send(*folds, user="ana")
    pool.wait_for("fold-7", "admitted")
    pool.send(
        job("j-1041", "speech", {GPU: 4}, name="whisper-large", payload={"key": "hunter2"}),
        job("crashed", "misc", on="small"),
        job("stray", "no-such-queue"),
        user="ana",
    )
    pool.send(
        *(job(id, "speech", {GPU: 2}) for id in LONG_IDS),
        job("check", "misc", gates=[HOSTILE_NAMES[1]], notBeforeTime=IN_A_YEAR),
        job("train", "misc", after=[{"id": "check"}]),
        job("eval", "misc", after=[{"id": "train"}]),
        job("sweep", "misc", on="small", array={"indexes": "0-999", "maxRunning": 2}),
        user="ben",
    )
    pool.send(*(job(name.replace("/", ""), name, {"cpu": 999}) for name in HOSTILE_NAMES))
    pool.finish("crashed", "Failed", exitCode=137, reason="OutOfMemory")
    wait_until(lambda: pool.admin("GET", f"/nodes/{LOST}").json["state"] == "lost")
    pool.configure(CONFIG)


@pytest.fixture(scope="module", params=["embedded", "kafka"])
def pool(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pool")
    is_kafka = request.param == "kafka"
    address = f"kafka://{request.getfixturevalue('kafka')}" if is_kafka else directory / "log.db"
    berth = Berth(directory)
    try:
        pool = Pool(berth, Bus(str(address), f"test-{uuid.uuid4().hex[:12]}"), CONFIG)
        fill_pool(pool)
        yield pool
    finally:
        berth.stop_all()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def tab(browser, pool):
    with new_page(browser, pool.url) as page:
        yield page


@pytest.fixture
def visit(tab, pool):
    def visit(place="", user="ana", viewport=DESKTOP):
        tab.set_viewport_size(viewport)
        tab.evaluate(
            "place => { localStorage.clear(); history.pushState(null, '', place) }", f"#/{place}"
        )
        tab.reload()
        sign_in(tab, pool.token(user))
        expect(tab.locator(".account")).to_contain_text(user)
        return tab

    return visit


def test_the_pool_tells_borrowing_without_colour_and_counts_an_ignored_resource(visit):
    page = visit()
    expect(tile(page, "GPU in use")).to_contain_text("8 of a quota of 8")
    vision = rows(page, "Cohorts and queues").filter(has=link(page, "vision"))
    expect(vision).to_contain_text(re.compile(r"8 / 4\s*4 borrowed"))
    expect(vision.locator(".meter i").last).to_have_css("background-image", re.compile("gradient"))
    button(page, "research").click()
    expect(vision).to_have_count(0)
    expect(button(page, "research")).to_be_focused()

    page.get_by_label("Resource").select_option("cpu")
    expect(tile(page, "CPU in use")).to_contain_text(re.compile(r"\d\d%13\d of the fleet's"))
    expect(card(page, "Cohorts and queues")).to_contain_text("Queues do not count CPU")


def test_one_search_finds_work_in_every_state(visit):
    page = visit()
    expect(button(page, "Waiting")).to_have_attribute("aria-pressed", "true")
    expect(search(page, "CRASH")).to_have_text([re.compile("failed Out of memory, exit code 137")])
    expect(search(page, "whisper")).to_have_text([re.compile("j-1041.*waiting")])
    expect(search(page, "fold-3")).to_have_text([re.compile(f"fold-3.*admitted {BUSY}")])
    expect(search(page, "vision")).to_have_count(8)
    expect(search(page, "no such thing")).to_have_count(0)
    expect(card(page, "Jobs")).to_contain_text("Nothing matches.")
    expect(search(page, "stray")).to_have_text([re.compile("rejected Unknown queue")])

    link(page, "stray").click()
    expect(page.locator(".answer")).to_contain_text(re.compile("stray was rejected.*no-such-queue"))
    page.go_back()
    expect(page.get_by_role("searchbox", name="Search jobs")).to_have_value("stray")
    page.get_by_role("searchbox", name="Search jobs").focus()
    page.go_back()
    expect(tile(page, "GPU in use")).to_be_visible()
    expect(page.get_by_role("searchbox", name="Search jobs")).to_have_value("")


def test_my_jobs_lead_to_explanations_and_attempts(visit):
    page = visit("mine")
    expect(link(page, "j-1041")).to_be_visible()
    expect(link(page, "train")).to_have_count(0)
    link(page, "j-1041").click()
    expect(page.locator(".answer")).to_contain_text("j-1041 is waiting")
    expect(page.locator(".remedies li").first).to_be_visible()
    expect(fact(page, "Name")).to_have_text("whisper-large")
    expect(fact(page, "Queue")).to_contain_text("number 1 of 3 in line")
    assert "hunter2" not in page.content()

    page.go_back()
    button(page, "Failed").click()
    expect(link(page, "j-1041")).to_have_count(0)
    link(page, "crashed").click()
    ended = re.compile("small.*failed Out of memory, exit code 137")
    expect(rows(page, "Attempts")).to_have_text([ended])
    expect(card(page, "History").locator("li").first).to_be_visible()
    expect(button(page, "Cancel…")).to_have_count(0)


def test_nodes_show_their_state_and_all_their_work_at_both_widths(visit):
    page = visit()
    tiles = {name: page.locator(".node", has=link(page, name)) for name in (BUSY, CORDONED, LOST)}
    expect(tiles[CORDONED].locator(".pill")).to_have_text("cordoned")
    expect(tiles[LOST].locator(".pill")).to_have_text("lost")
    for size in PHONE, DESKTOP:
        page.set_viewport_size(size)
        for name in CORDONED, LOST:
            assert is_whole(tiles[name].locator(".pill")) and is_whole(link(tiles[name], name))
    expect(page.locator(".node", has=link(page, "spare"))).to_contain_text(
        re.compile("Maintenance from .* until .*firmware")
    )

    expect(tiles[BUSY].locator(".held .name")).to_have_count(3)
    link(tiles[BUSY], "and 5 more").click()
    expect(rows(page, "Jobs").locator(".lead a")).to_have_text([f"fold-{n}" for n in range(8)])
    expect(rows(page, "Capacity").filter(has_text="cpu")).to_contain_text("128")

    show(page, f"/nodes/{CORDONED}")
    expect(fact(page, "Reason")).to_have_text("a fan has failed")
    expect(fact(page, "Labels")).to_have_text(f"host={CORDONED}")
    expect(fact(page, "Taints")).to_have_text("repair:NoSchedule")


def test_long_ids_are_shown_to_their_ends_and_no_view_is_wider_than_a_phone(visit):
    page = visit("queues/speech")
    for size in DESKTOP, PHONE:
        page.set_viewport_size(size)
        for id in LONG_IDS:
            assert is_whole(link(card(page, "Jobs"), id))
    for place, last in {
        "": "Recent decisions",
        "search": "Jobs",
        f"nodes/{BUSY}": "Jobs",
        "jobs/crashed": "Attempts",
    }.items():
        show(page, f"/{place}")
        expect(rows(page, last).first).to_be_visible()
        wide = "[...document.querySelectorAll('html, .scroll')]"
        assert not page.evaluate(f"{wide}.some(box => box.scrollWidth > box.clientWidth)"), place


def test_a_queue_shows_its_flavors_and_its_use_over_time(visit):
    page = visit("queues/vision?period=hour")
    cells = rows(page, "Flavors").locator("td")
    expect(cells).to_have_text(["h100 GPU", "", "8", "4", "4", "0"])
    expect(page.get_by_role("img", name="GPU of h100")).to_be_visible()
    chart = page.locator(".chart").bounding_box()
    page.locator(".chart").hover(position={"x": chart["width"] - 2, "y": 50})
    expect(page.locator(".readout")).to_contain_text(re.compile(r"In use: [\d.]*[1-9].*now: 4"))
    expect(rows(page, "Jobs")).to_have_count(8)
    show(page, "/queues/nowhere")
    expect(page.locator(".answer")).to_contain_text("nowhere")


def test_ineligible_work_and_an_arrays_tasks(visit):
    page = visit("?state=ineligible")
    expect(tile(page, "Ineligible").locator("strong")).to_have_text("1,001")
    expect(rows(page, "Jobs").filter(has_text="sweep")).to_contain_text(
        re.compile("998 tasks.*Array limit")
    )
    link(card(page, "Jobs"), "eval").click()
    expect(fact(page, "Waits for")).to_have_text("train")
    link(fact(page, "Root cause"), "check").click()
    expect(fact(page, "Gates")).to_have_text(HOSTILE_NAMES[1])

    show(page, "why=sweep")
    expect(fact(page, "Tasks")).to_have_text("1,000 in all: 2 running, 998 waiting")
    expect(rows(page, "Tasks")).to_have_count(25)
    button(page, "Next").click()
    expect(card(page, "Tasks")).to_contain_text("26 to 50")
    expect(button(page, "Next")).to_be_focused()
    button(page, "Running").click()
    expect(rows(page, "Tasks").locator(".lead a")).to_have_text(["sweep-0", "sweep-1"])


def test_names_stay_plain_text(visit):
    page = visit()
    for text in "<script>alert(1)</script>", "\\u001b[31mred", "constructor":
        expect(card(page, "Cohorts and queues")).to_contain_text(text)
    expect(card(page, "Nodes")).to_contain_text("<script>")
    link(card(page, "Cohorts and queues"), HOSTILE_NAMES[0]).click()
    expect(rows(page, "Jobs")).to_contain_text(["<script>alert(1)"])
    expect(tile(page, "Waiting").locator("strong")).to_have_text("1")
    show(page, f"/jobs/{quote(HOSTILE_NAMES[1])}")
    expect(page.locator(".answer")).to_contain_text(f"{HOSTILE_NAMES[1]} is waiting")
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)


def test_a_refresh_keeps_scrolling_selection_focus_and_a_click(visit, pool):
    def submit(number, **more):
        pool.send(job(f"kept-{number}", "misc", {"cpu": 999}, **more), user="cy")

    submit(1)
    submit(2)
    page = visit("search?q=kept", "cy", viewport={"width": 390, "height": 300})
    first, second = link(page, "kept-1"), link(page, "kept-2")
    first.focus()
    first.evaluate("node => getSelection().selectAllChildren(node)")
    page.evaluate("scrollTo(0, 150)")
    # One row comes, and another passes the one in use.
    pool.send({"type": "workload.reprioritized", "id": "kept-2", "priority": 5})
    submit(3)
    expect(rows(page, "Jobs").locator(".lead a")).to_have_text(["kept-2", "kept-1", "kept-3"])
    expect(first).to_be_focused()
    assert page.evaluate("`${getSelection()}`") == "kept-1"
    assert first.evaluate("node => node.getBoundingClientRect().top < innerHeight && scrollY > 0")

    # A change is drawn between the press and the release.
    second.hover()
    page.mouse.down()
    submit(4)
    expect(link(page, "kept-4")).to_be_attached()
    page.mouse.up()
    expect(page.get_by_role("heading", level=1)).to_contain_text("kept-2")


def test_sorting_and_escape_keep_the_keyboards_place(visit):
    page = visit(f"nodes/{BUSY}", viewport={"width": 1280, "height": 400})
    heading = card(page, "Jobs").locator("th button").first
    heading.focus()
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(rows(page, "Jobs").first).to_contain_text("fold-7")
    expect(heading).to_be_focused()

    link(page, "fold-2").focus()
    scrolled = page.evaluate("scrollY")
    page.keyboard.press("Enter")
    button(page, "Cancel…").press("Enter")
    expect(button(page, "Keep it")).to_be_focused()
    page.keyboard.press("Escape")
    expect(button(page, "Cancel…")).to_be_focused()
    page.keyboard.press("Escape")
    expect(link(page, "fold-2")).to_be_focused()
    expect(rows(page, "Jobs").first).to_contain_text("fold-7")
    assert page.evaluate("scrollY") == scrolled > 0


def test_only_the_owner_or_an_admin_is_offered_cancel_and_output(visit, pool):
    pool.send(*(job(id, "misc", {"cpu": 999}) for id in ("mistake", "runaway")), user="dee")
    page = visit("jobs/fold-0", "dee")
    expect(card(page, "Output")).to_contain_text("Only ana and admins can see it.")
    expect(button(page, "Cancel…")).to_have_count(0)

    show(page, "/jobs/mistake")
    button(page, "Cancel…").click()
    button(page, "Keep it").click()
    assert pool.state("mistake") == "waiting"
    button(page, "Cancel…").click()
    button(page, "Cancel the job").click()
    expect(fact(page, "Cancelled by")).to_have_text("dee")
    expect(page.locator(".reply")).to_contain_text(re.compile("cancel", re.I))

    button(page, "Sign out").click()
    sign_in(page, pool.token("root-of-all"))
    expect(page.locator(".account")).to_contain_text("admin")
    show(page, "/jobs/runaway")
    button(page, "Cancel…").click()
    button(page, "Cancel the job").click()
    expect(fact(page, "Cancelled by")).to_have_text("root-of-all")


def test_output_is_followed_as_text_and_only_its_end_is_kept(visit, pool, tmp_path):
    options = "--run", "--node", "worker", "--label", "host=worker", "--work-dir", tmp_path / "work"
    agent = pool.berth.start("agent", *options, bus=pool.bus)
    script = f"""
        printf '\\033[31m<img src=x>\\033[0m\\n10%%\\r100%% done\\n'
        until [ -e {tmp_path}/more ]; do sleep 0.1; done; echo 'épreuve'
        until [ -e {tmp_path}/flood ]; do sleep 0.1; done; seq 20000; exit 3
    """
    payload = {"command": ["sh", "-c", script]}
    pool.send(job("talker", "misc", {"cpu": "100m"}, on="worker", payload=payload), user="eve")
    page = visit("jobs/talker", "eve")
    output = card(page, "Output text")
    expect(output).to_have_text("<img src=x>\n100% done\n")
    output.evaluate(
        "node => getSelection().setBaseAndExtent(node.firstChild, 1, node.firstChild, 4)"
    )
    (tmp_path / "more").touch()
    expect(output).to_contain_text("épreuve")
    assert page.evaluate("`${getSelection()}`") == "img"

    (tmp_path / "flood").touch()
    expect(output).to_contain_text("19999\n20000")
    expect(card(page, "Output")).to_contain_text("Only the end is shown")
    assert len(output.text_content().splitlines()) == 5000
    assert output.evaluate("node => node.scrollHeight - node.scrollTop - node.clientHeight") < 2
    expect(rows(page, "Attempts")).to_contain_text(["failed exit code 3"])

    script = 'echo "attempt $BERTH_ATTEMPT, rank $RANK."; [ $BERTH_ATTEMPT$RANK != 10 ]'
    gang = job("gang", "misc", on="worker", maxRetries=1, payload={"command": ["sh", "-c", script]})
    gang["podSets"][0] |= {"count": 2, "requests": {"cpu": "100m"}}
    pool.send(gang, user="eve")
    show(page, "/jobs/gang")
    expect(output).to_contain_text("attempt 2, rank 0.")
    expect(rows(page, "Attempts")).to_contain_text(["requeued", "succeeded"])
    page.get_by_label("Rank").press("ArrowUp")
    expect(output).to_contain_text("attempt 2, rank 1.")
    page.get_by_label("Rank").press("ArrowDown")
    page.get_by_role("combobox", name="Attempt").select_option("1")
    expect(output).to_contain_text("attempt 1, rank 0.")
    agent.stop()
    pool.admin("DELETE", "/nodes/worker")
