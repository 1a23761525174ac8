"""Pages in real Chromium. Any console error or request to another place fails the test."""

import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_PATIENCE_MS = 60_000
# The browser logs these itself, though the page expects them: no login yet, or no such job.
_EXPECTED = re.compile(r"Failed to load resource: .* status of (401|404)")

expect.set_options(timeout=_PATIENCE_MS)


@contextmanager
def chromium():
    """Playwright runs an event loop of its own, so no other can run in this thread meanwhile."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Install Chromium, for example with: apt-get install chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def new_page(browser, url, *, also=(), requests_fail=False, **options):
    """With storage of its own. It may ask for what is under `url`, and under those in `also`."""
    problems = []

    def refuse(route):
        problems.append(f"a request for {route.request.url}")
        route.abort()

    def note(line):
        is_request = requests_fail and line.text.startswith("Failed to load resource")
        if line.type == "error" and not is_request and not _EXPECTED.match(line.text):
            problems.append(line.text)

    own = "|".join(re.escape(each.partition("#")[0]) for each in (url, *also))
    page = browser.new_page(**{"viewport": {"width": 1360, "height": 900}} | options)
    try:
        page.set_default_timeout(_PATIENCE_MS)
        page.route(re.compile(f"^(?!{own})"), refuse)
        page.on("console", note)
        page.on("pageerror", lambda error: problems.append(error.stack or str(error)))
        page.on("dialog", lambda dialog: problems.append(dialog.message) or dialog.dismiss())
        page.goto(url)
        yield page
    finally:
        page.close()
        assert not problems


@contextmanager
def open_page(url, **options):
    with chromium() as browser, new_page(browser, url, **options) as page:
        yield page


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)
