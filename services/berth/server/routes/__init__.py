"""Every route. The OpenAPI file is made from this list."""

from functools import cache

from berth.server.openapi import openapi
from berth.server.routes import (
    decisions,
    explain,
    following,
    history,
    output,
    page,
    pool,
    released,
    requests,
    tokens,
)
from berth.server.routing import Access, Call, Routes

ROUTES = Routes()


@ROUTES.add("GET", "/openapi.json", Access.ANYONE)
async def describe_api(_: Call) -> object:
    """This file."""
    return description()


@cache
def description() -> dict[str, object]:
    return openapi(ROUTES)


for _module in (
    requests,
    explain,
    following,
    decisions,
    history,
    output,
    pool,
    tokens,
    released,
    page,
):
    ROUTES.extend(_module.routes)
# An id at the end of a path may have slashes, so those routes are tried last.
ROUTES.sort(key=lambda route: ":" in route.path)
