"""`berth token`: make, list and revoke bearer tokens."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

import click

from berth.cli.commands.shared.pool import require_pool
from berth.cli.options import values
from berth.cli.options.common import json_option, pool_options
from berth.cli.options.times import time_limit
from berth.cli.rendering.terminal import note, print_json, print_table, say
from berth.cli.rendering.wording import local_time
from berth.client.target import Server, Target
from berth.client.tokens import TokenStore, id_of
from berth.model.api import MAX_GROUPS, NewToken, TokenInfo, TokenRequest, Tokens

T = TypeVar("T")


class _Store(Protocol):
    async def create(self, request: TokenRequest) -> NewToken: ...
    async def all(self) -> list[TokenInfo]: ...
    async def revoke(self, id: str) -> TokenInfo: ...


class _ThroughServer:
    def __init__(self, server: Server) -> None:
        from berth.client.http import Connection

        self.connection = Connection(server)

    async def create(self, request: TokenRequest) -> NewToken:
        return await self.connection.call("POST", "/tokens", NewToken, body=request)

    async def all(self) -> list[TokenInfo]:
        return (await self.connection.call("GET", "/tokens", Tokens)).items

    async def revoke(self, id: str) -> TokenInfo:
        from berth.client.http import segment

        return await self.connection.call("DELETE", f"/tokens/{segment(id)}", TokenInfo)


def _with_store(target: Target, use: Callable[[_Store], Awaitable[T]]) -> T:
    async def run() -> T:
        if isinstance(target, Server):
            async with (remote := _ThroughServer(target)).connection:
                return await use(remote)
        async with target.open() as log:
            return await use(TokenStore(log))

    return asyncio.run(run())


@click.group()
def token() -> None:
    """Make, list and revoke the tokens by which a server knows its callers over HTTP."""


@token.command()
@click.argument("user", callback=values.checked(values.name))
@click.option(
    "--group",
    "groups",
    multiple=True,
    metavar="NAME",
    callback=values.checked(lambda texts: tuple(map(values.name, values.entries(texts)))),
    help="The user counts as a member of @NAME.",
)
@click.option(
    "--expires",
    metavar="DURATION",
    callback=values.checked(time_limit),
    help="After this long, such as 90d. Default: never.",
)
@click.option(
    "--note",
    "text",
    metavar="TEXT",
    callback=values.checked(values.name),
    help="For `berth token list` to show.",
)
@json_option
@pool_options
def create(
    user: str,
    groups: tuple[str, ...],
    expires: float | None,
    text: str | None,
    as_json: bool,
    target: Target,
) -> None:
    """Print a new token. It is shown only this once. It takes the bus, or an admin."""
    if len(groups) > MAX_GROUPS:
        raise click.UsageError(f"A token can have at most {MAX_GROUPS} groups.")
    request = TokenRequest(user=user, groups=groups, expires_in_seconds=expires, note=text or "")
    made = _with_store(target, lambda store: store.create(request))
    if as_json:
        print_json([made])
    else:
        say(made.token)


@token.command("list")
@click.option("--user", metavar="NAME", help="Only this user's.")
@json_option
@pool_options
def list_(user: str | None, as_json: bool, target: Target) -> None:
    """List the tokens, without their secrets. Through a server, a user sees only their own."""
    require_pool(target)
    found = [t for t in _with_store(target, lambda store: store.all()) if user in (None, t.user)]
    if as_json:
        print_json(found)
    elif found:
        print_table(("id", "user", "groups", "made", "expires", "note"), map(_row, found))
    else:
        note("There are no tokens. `berth token create USER` makes one.")


def _row(info: TokenInfo) -> tuple[object, ...]:
    expires = None if info.expires_time is None else local_time(info.expires_time)
    groups = ",".join(info.groups) or None
    return info.id, info.user, groups, local_time(info.created_time), expires, info.note or None


@token.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--user", metavar="NAME", help="All of this user's.")
@pool_options
def revoke(ids: tuple[str, ...], user: str | None, target: Target) -> None:
    """Revoke tokens, and print their ids. Every server refuses them within about a second."""
    if bool(ids) == bool(user):
        raise click.UsageError("Give either ids or --user.")

    async def revoke_all(store: _Store) -> None:
        chosen = [*map(id_of, ids)] or [each.id for each in await store.all() if each.user == user]
        if not chosen:
            note(f"{user} has no token that you can see.")
        for id in dict.fromkeys(chosen):
            say((await store.revoke(id)).id)

    _with_store(target, revoke_all)
