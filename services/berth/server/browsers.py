"""What keeps other web sites from using a visitor's browser against the server."""

from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web

from berth.model.errors import Forbidden


def check_origin(request: web.Request) -> None:
    """A proxy's cookie goes along with a request that any site starts, but browsers say so."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if site is not None:
        is_own = site in ("same-origin", "none")
    else:
        is_own = origin is None or origin.partition("://")[2] == request.headers.get("Host")
    if not is_own:
        raise Forbidden("another web site may not send requests here")


def check_host(request: web.Request, url: str | None) -> None:
    """Another site can point its own name at 127.0.0.1, and then read a public view as its own."""
    if _is_loopback(url or "") and not _is_loopback(f"//{request.headers.get('Host', '')}"):
        raise Forbidden("this page answers only to localhost and 127.0.0.1")


def _is_loopback(url: str) -> bool:
    host = ""
    with suppress(ValueError):
        host = urlsplit(url).hostname or ""
        return ip_address(host).is_loopback
    return host.rstrip(".").rpartition(".")[2] == "localhost"
