"""Tokens, a trusted proxy, the public view, and what another web site can do."""

import json
import re
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect

from tests.page.support import Pool, button, fact, job, link, node, rows, show, sign_in
from tests.support.browser import card, chromium, new_page, open_page
from tests.support.pools import start_service
from tests.support.server import connect, send

CONFIG = {"queues": {"default": {}}, "settings": {"placement": "Pack"}}


@contextmanager
def web_server(answer):
    """`answer` gives the status, headers and body for a request."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            status, headers, body = answer(self)
            with suppress(ConnectionError):
                self.send_response_only(status)
                for header in headers:
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

        do_GET = do_POST = do_DELETE = do_OPTIONS = respond  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def proxy_to(url, user, changes):
    """It serves the pool under /berth/, and notes the answers to all but GET in `changes`.

    Pages of workloads come short through it, as they do from a very large pool.
    """

    def forward(request):
        if not request.path.startswith("/berth/"):
            return 404, [], b""
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        headers = dict(request.headers) | {"X-Forwarded-User": user}
        with closing(connect(url)) as connection:
            path = re.sub(
                r"(workloads\?.*limit=)\d+", r"\g<1>2", request.path.removeprefix("/berth")
            )
            connection.request(request.command, path, body, headers)
            response = connection.getresponse()
            if request.command != "GET":
                changes.append((request.command, response.status))
            return response.status, response.getheaders(), response.read()

    return web_server(forward)


def test_a_token_is_kept_until_it_is_revoked_or_its_user_signs_out(berth, embedded_bus):
    pool = Pool(berth, embedded_bus, CONFIG)
    token = pool.token("ana")
    with open_page(f"{pool.url}/#/mine") as page:
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        sign_in(page, "berth token create änä")
        expect(page.locator(".problem")).to_contain_text("That is not a token")
        sign_in(page, "wrong")
        expect(page.locator(".problem")).to_contain_text("unknown, revoked or expired")
        sign_in(page, f" {token} ")
        expect(page.locator("main")).to_contain_text("Submitted by ana")
        page.reload()
        expect(page.locator(".account")).to_contain_text("ana")
        assert not page.context.cookies() and not any(token in url for url in [*urls, page.url])

        button(page, "Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        assert page.evaluate("localStorage.length") == 0

        sign_in(page, token)
        expect(card(page, "Jobs")).to_contain_text("You have no jobs")
        (info,) = pool.admin("GET", "/tokens").json["items"]
        pool.admin("DELETE", f"/tokens/{info['id']}")
        expect(page.locator(".sign-in .problem")).to_contain_text("unknown, revoked or expired")
        assert page.evaluate("localStorage.length") == 0


def test_a_public_view_only_reads_and_the_recorder_offers_no_signing_in(berth, embedded_bus):
    pool = Pool(berth, embedded_bus, CONFIG, "--public-view")
    pool.send(node("box", {"cpu": 4}))
    pool.send(job("train", "default"), user="ana")
    recorder = start_service(berth, "recorder", bus=embedded_bus)
    assert "default-src 'none'" in send(pool.url, "GET", "/").headers["Content-Security-Policy"]
    with chromium() as browser:
        for url, may_sign_in in (recorder.url, False), (pool.url, True):
            with new_page(browser, url) as page:
                link(card(page, "Nodes"), "train").click()
                expect(card(page, "Output")).to_contain_text("Only ana and admins")
                expect(page.locator(".account")).to_contain_text("Read-only")
                expect(button(page, "Cancel…")).to_have_count(0)
                expect(link(page.locator("header"), "Sign in")).to_have_count(int(may_sign_in))
                if may_sign_in:
                    link(page.locator("header"), "Sign in").click()
                    sign_in(page, pool.token("ana"))
                    expect(button(page, "Cancel…")).to_be_visible()


def test_behind_a_proxy_the_page_acts_for_its_user_and_no_other_site_can(berth, embedded_bus):
    pool = Pool(berth, embedded_bus, CONFIG, "--trust-proxy", "127.0.0.1")
    pool.send(*(job(id, "default") for id in ("a", "b", "c", "d", "train")), user="ana")
    changes, blank = [], (200, [("Content-Type", "text/html")], b"<link rel=icon href=data:,>")
    with (
        proxy_to(pool.url, "ana", changes) as proxy,
        web_server(lambda _: blank) as other_site,
        chromium() as browser,
    ):
        page = browser.new_page()
        page.goto(other_site)
        forged = json.dumps(job("forged", "default"))
        page.evaluate(
            """async ([api, body]) => {
              const send = (path, options) =>
                fetch(api + path, { credentials: "include", ...options }).catch(() => null);
              await send("/workloads", { method: "POST", mode: "no-cors", body });
              const cancel = '[{"type": "workload.cancelled", "id": "train"}]';
              await send("/events", { method: "POST", mode: "no-cors", body: cancel });
              await send("/workloads/train", { method: "DELETE" });
            }""",
            [f"{proxy}/berth/api/v1", forged],
        )
        # A form in plain text can spell JSON too.
        page.set_content(
            f"<form method=post enctype=text/plain action='{proxy}/berth/api/v1/workloads'>"
            f"""<input name='{forged[:-1]}, "name": "' value='"}}'><button>Send</button></form>"""
        )
        button(page, "Send").click()
        expect(page.locator("body")).to_contain_text("another web site may not")
        page.close()
        assert changes == [("POST", 403), ("POST", 403), ("OPTIONS", 405), ("POST", 403)]
        assert (pool.state("train"), pool.state("forged")) == ("waiting", None)

        with new_page(browser, f"{proxy}/berth/") as page:
            link(page, "My jobs").click()
            expect(rows(page, "Jobs")).to_have_count(5)
            expect(page.locator(".account")).to_have_text("ana")
            show(page, "/jobs/train")
            button(page, "Cancel…").click()
            button(page, "Cancel the job").click()
            expect(fact(page, "Cancelled by")).to_have_text("ana")
