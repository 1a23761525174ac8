"""The page's files."""

from functools import cache
from importlib.resources import files

from aiohttp import web

from berth.server.routing import HEADERS, Access, Call, Routes
from berth.summary.page import asset

routes = Routes()

# In this order: the basics, what the views share, the views, and what starts it all.
_SCRIPTS = (
    *("patch.js", "api.js", "feeds.js", "places.js"),
    *("parts.js", "resources.js", "workloads.js"),
    *("pool.js", "nodes.js", "shares.js", "queue.js", "job.js", "output.js", "signin.js"),
    "app.js",
)


@routes.add("GET", "/", Access.ANYONE, is_absolute=True)
async def get_page(_: Call) -> web.Response:
    """The page, for a browser."""
    return _file(_own("index.html"), "text/html")


@routes.add("GET", "/live.css", Access.ANYONE, is_absolute=True)
async def get_page_style(_: Call) -> web.Response:
    """The page's styles."""
    return _file(_shared("base.css") + _own("live.css"), "text/css")


@routes.add("GET", "/live.js", Access.ANYONE, is_absolute=True)
async def get_page_script(_: Call) -> web.Response:
    """The page's script."""
    # The block keeps the page's names apart from those that it shares with the reports.
    script = f"{_shared('format.js', 'widgets.js', 'charts.js')}{{\n{_own(*_SCRIPTS)}}}\n"
    return _file(script, "text/javascript")


_shared = cache(asset)


@cache
def _own(*names: str) -> str:
    folder = files("berth.server") / "assets"
    return "".join((folder / name).read_text(encoding="utf-8") for name in names)


def _file(text: str, content_type: str) -> web.Response:
    return web.Response(text=text, content_type=content_type, headers=HEADERS)
