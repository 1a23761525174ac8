"""What the page does when the pool, or the server itself, changes under it."""

import signal

from playwright.sync_api import expect

from tests.page.support import GPU, Pool, button, job, link, node, rows, sign_in, tile
from tests.summary.streams import queue
from tests.support.browser import card, open_page

ONE_QUEUE = {"queues": {"default": {}}, "settings": {"placement": "Pack"}}


def test_a_warning_stays_in_view_while_the_server_or_the_scheduler_is_out(berth, bus):
    pool = Pool(berth, bus, ONE_QUEUE)
    with open_page(pool.url, requests_fail=True, viewport={"width": 390, "height": 400}) as page:
        sign_in(page, pool.token("ana"))
        expect(rows(page, "Recent decisions")).to_have_count(1)
        warning = page.get_by_role("alert")
        expect(warning).to_have_count(1)
        expect(warning).to_have_text("")
        page.evaluate("scrollTo(0, document.body.scrollHeight)")

        pool.process.send_signal(signal.SIGSTOP)
        pool.scheduler.kill()
        expect(warning).to_contain_text("The server does not answer. This page is out of date")
        expect(warning).to_be_in_viewport(ratio=1)
        assert page.evaluate("scrollY") > 400
        pool.process.send_signal(signal.SIGCONT)
        expect(warning).to_contain_text("No scheduler has been at work")
        expect(warning).not_to_contain_text("out of date")
        expect(warning).to_be_in_viewport(ratio=1)

        pool.process.kill()
        expect(warning).to_contain_text("This page is out of date")
        expect(rows(page, "Recent decisions")).to_have_count(1)


def test_the_page_moves_to_gpus_when_they_arrive_unless_the_user_chose(berth, bus):
    settings = {"placement": "Pack", "ignoredResources": ["cpu"]}
    pool = Pool(berth, bus, ONE_QUEUE | {"settings": settings})
    pool.send(node("cpu-1", {"cpu": 256}), job("wide", "default", {"cpu": 128}))
    with open_page(pool.url) as page:
        sign_in(page, pool.token("ana"))
        expect(tile(page, "in use")).to_have_text("CPU in use50%128 of the fleet's 256")
        pool.send(node("gpu-1", {"cpu": 256, GPU: 8}))
        expect(tile(page, "in use")).to_contain_text("GPU in use")
        expect(page.get_by_label("Resource")).to_have_value(GPU)

        page.get_by_label("Resource").select_option("cpu")
        pool.send(node("gpu-2", {"cpu": 512, "amd.com/gpu": 8}))
        expect(tile(page, "in use")).to_contain_text("128 of the fleet's 1,024")


def test_a_large_pool_has_pages_and_a_hidden_tab_asks_for_nothing(berth, embedded_bus):
    queues = {f"q{index}": queue(f"c{index // 100}", cpu=1) for index in range(1000)}
    pool = Pool(berth, embedded_bus, {"queues": queues})
    pool.send(*(job(f"w{index}", f"q{index % 50}") for index in range(300)))
    with open_page(pool.url) as page:
        sign_in(page, pool.token("ana"))
        tree = card(page, "Cohorts and queues")
        expect(rows(page, "Cohorts and queues")).to_have_count(10)
        button(tree, "c0").click()
        expect(tree).to_contain_text("1 to 14 of 110")
        tree.get_by_role("searchbox").fill("q999")
        expect(tree.get_by_role("link")).to_have_text(["q999"])
        expect(card(page, "Nodes")).to_have_count(0)
        button(card(page, "Jobs"), "Next").click()
        expect(card(page, "Jobs")).to_contain_text("11 to 20 of 200")

        # A browser with no window never hides a tab by itself.
        hide = "value => Object.defineProperty(document, 'hidden', { value, configurable: true })"
        page.evaluate(f"value => {{ ({hide})(value) }}", True)
        page.wait_for_timeout(500)
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        pool.send(job("late", "q999"))
        page.wait_for_timeout(2000)
        assert asked == []
        page.evaluate(f"value => {{ ({hide})(value) }}", False)
        expect(link(card(page, "Recent decisions"), "late").first).to_be_visible()
