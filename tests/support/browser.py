"""Pages in real Chromium. Any console error or request to another place fails the test."""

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

expect.set_options(timeout=_PATIENCE_MS)


@contextmanager
def open_page(url, **options):
    """Playwright runs an event loop of its own, so it must not outlive a test."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Install Chromium, for example with: apt-get install chromium"
    problems = []

    def route(route):
        if route.request.url.startswith(url):
            route.continue_()
        else:
            problems.append(f"a request for {route.request.url}")
            route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        page = browser.new_page(viewport={"width": 1360, "height": 900}, **options)
        page.set_default_timeout(_PATIENCE_MS)
        page.route("**/*", route)
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: problems.append(dialog.message) or dialog.dismiss())
        page.goto(url)
        try:
            yield page
            page.unroute_all(behavior="ignoreErrors")
        finally:
            browser.close()
            assert not problems


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)
