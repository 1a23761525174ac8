"""Who is asking: the account at the other end of the socket, a token's user, or a proxy's."""

import asyncio
import grp
import os
import pwd
import socket
import struct
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from time import monotonic

from aiohttp import web

from berth.client.tokens import TokenStore
from berth.log.base import LogError, LogUnavailable
from berth.model.api import MAX_GROUPS, Caller
from berth.model.errors import BerthError, Forbidden
from berth.model.limits import MAX_NAME_LENGTH
from berth.runtime.logs import Logger
from berth.server.settings import Proxy

# A revocation or a change of an account's groups counts after this long at the latest.
_TOKEN_SECONDS = 1.0
_ACCOUNT_SECONDS = 10
# While the tokens cannot be read, those that were valid stay so for this long.
_OUTAGE_SECONDS = 300.0
_CREDENTIALS = struct.Struct("iII")


class Unidentified(BerthError):
    pass


def is_listed(caller: Caller, members: Iterable[str]) -> bool:
    groups = {f"@{group}" for group in caller.groups}
    return any(name in groups if name[0] == "@" else name == caller.user for name in members)


def peer_uid(request: web.BaseRequest) -> int | None:
    """Only the Unix socket has one."""
    sock = request.get_extra_info("socket")
    if sock is None or sock.family != socket.AF_UNIX or not hasattr(socket, "SO_PEERCRED"):
        return None
    credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(credentials)[1])


class Identities:
    def __init__(self, tokens: TokenStore, proxy: Proxy, logger: Logger) -> None:
        self._tokens, self._proxy, self._logger = tokens, proxy, logger
        self._refreshed = -_OUTAGE_SECONDS
        self._failure: str | None = None

    async def watch_tokens(self) -> None:
        while True:
            await self.refresh_tokens()
            await asyncio.sleep(_TOKEN_SECONDS)

    async def refresh_tokens(self) -> None:
        began = monotonic()
        try:
            await self._tokens.refresh()
        except (LogError, LogUnavailable) as error:
            if self._failure is None and isinstance(error, LogError):
                self._logger.warning("no token will be accepted", cause=str(error))
            self._failure = str(error)
        else:
            self._refreshed, self._failure = max(began, self._refreshed), None

    async def of(self, request: web.Request) -> Caller:
        """The config's admins are not marked yet."""
        uid = peer_uid(request)
        scheme, _, token = request.headers.get("Authorization", "").strip().partition(" ")
        is_proxy = uid in self._proxy.uids if uid is not None else self._trusts(request.remote)
        if is_proxy and self._proxy.user_header in request.headers:
            return self._forwarded(request)
        if scheme.lower() == "bearer":
            return self._bearer(token.strip())
        if uid is not None and not is_proxy:
            return await asyncio.to_thread(_account, uid, int(monotonic() // _ACCOUNT_SECONDS))
        raise Unidentified(
            "this needs a token: an admin makes one with `berth token create USER`. Put it in "
            "BERTH_TOKEN, or send it as `Authorization: Bearer TOKEN`"
        )

    def _bearer(self, token: str) -> Caller:
        if monotonic() > self._refreshed + _OUTAGE_SECONDS:
            raise LogUnavailable(f"the server cannot check tokens: {self._failure or 'try again'}")
        if (info := self._tokens.check(token)) is None:
            raise Unidentified("the token is unknown, revoked or expired: ask an admin for another")
        return Caller(user=info.user, groups=info.groups)

    def _trusts(self, remote: str | None) -> bool:
        with suppress(ValueError):
            address = ip_address(remote or "")
            address = getattr(address, "ipv4_mapped", None) or address
            return any(address in network for network in self._proxy.networks)
        return False

    def _forwarded(self, request: web.Request) -> Caller:
        """A second header would be the client's own, which the proxy failed to remove."""
        if request.method == "POST" and request.content_type != "application/json":
            # Any site's form can send the other types, and the proxy's cookie would go along.
            raise Forbidden("through a proxy, send `Content-Type: application/json`")
        header, proxy = request.headers.getall, self._proxy
        users = [user.strip() for user in header(proxy.user_header)]
        lists = header(proxy.groups_header, []) if proxy.groups_header else []
        groups = [group.strip() for text in lists for group in text.split(",") if group.strip()]
        names = [*users, *groups]
        are_names = all(0 < len(name) <= MAX_NAME_LENGTH and name.isprintable() for name in names)
        if len(users) > 1 or len(lists) > 1 or len(groups) > MAX_GROUPS or not are_names:
            raise Unidentified(
                f"the proxy must send one name in {proxy.user_header}, and at most "
                f"{MAX_GROUPS} groups in one header"
            )
        return Caller(user=users[0], groups=tuple(groups))


@lru_cache(maxsize=4096)
def _account(uid: int, _period: int) -> Caller:
    """Root and the server's own account are admins, since they could write to the bus anyway."""
    admin = uid in (0, os.geteuid())
    try:
        account = pwd.getpwuid(uid)
    except KeyError:
        return Caller(user=str(uid), admin=admin)
    groups = []
    for gid in os.getgrouplist(account.pw_name, account.pw_gid):
        with suppress(KeyError):
            groups.append(grp.getgrgid(gid).gr_name)
    return Caller(user=account.pw_name, groups=tuple(groups), admin=admin)
