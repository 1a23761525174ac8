"""The options of a server, for `berth server` and `berth up`."""

import pwd
import re
from functools import wraps
from ipaddress import ip_network
from pathlib import Path
from typing import Any

import click

from berth.cli.options.common import Command, add_options
from berth.cli.options.values import checked, entries
from berth.runtime.address import Endpoints
from berth.server.settings import DEFAULT_RATE, Proxy, ServerSettings

_PEM = click.Path(exists=True, dir_okay=False, path_type=Path)


def _proxies(texts: tuple[str, ...]) -> Proxy:
    networks, uids = [], []
    for text in entries(texts):
        try:
            if text.startswith("unix:"):
                uids.append(pwd.getpwnam(text.removeprefix("unix:")).pw_uid)
            else:
                networks.append(ip_network(text, strict=False))
        except (KeyError, ValueError):
            raise ValueError(
                f"{text[:60]!r} is no address, no network such as 10.0.0.0/24, and no "
                "unix:ACCOUNT of this machine"
            ) from None
    return Proxy(tuple(networks), tuple(uids))


def _header(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", text):
        raise ValueError(f"{text[:60]!r} cannot name a header: write it like X-Forwarded-User")
    return text


def server_options(command: Command) -> Command:
    """Pass on `server_settings`, and `endpoints` that still lack `--http`."""

    @wraps(command)
    def with_server(
        *args: Any,
        socket: Path | None,
        tls_cert: Path | None,
        tls_key: Path | None,
        trust_proxy: Proxy,
        user_header: str,
        groups_header: str | None,
        history: Path | None,
        rate_limit: int,
        **rest: Any,
    ) -> Any:
        if tls_key and not tls_cert:
            raise click.UsageError("--tls-key needs --tls-cert.")
        proxy = trust_proxy._replace(user_header=user_header, groups_header=groups_header)
        settings = ServerSettings(history, proxy, rate=rate_limit)
        endpoints = Endpoints(None, socket and socket.absolute(), tls_cert, tls_key)
        return command(*args, server_settings=settings, endpoints=endpoints, **rest)

    file = click.Path(dir_okay=False, readable=False, path_type=Path)
    options = (
        click.option(
            "--socket",
            type=file,
            metavar="PATH",
            help="Serve on this Unix socket too, where the caller is the peer's account.",
        ),
        click.option("--tls-cert", type=_PEM, help="Serve HTTPS, with this PEM certificate chain."),
        click.option("--tls-key", type=_PEM, help="Its key, unless that file has it."),
        click.option(
            "--trust-proxy",
            multiple=True,
            metavar="NETWORK|unix:ACCOUNT",
            callback=checked(_proxies),
            help="Take this proxy's word for who is asking.",
        ),
        click.option(
            "--user-header",
            default=Proxy().user_header,
            show_default=True,
            metavar="NAME",
            callback=checked(_header),
            help="Where a trusted proxy names the user.",
        ),
        click.option(
            "--groups-header",
            metavar="NAME",
            callback=checked(_header),
            help="Where it lists the user's groups, with commas.",
        ),
        click.option(
            "--history",
            type=file,
            help="The index of finished work. It is built again from the decisions if it is "
            "missing. Default: in ~/.local/state/berth/history.",
        ),
        click.option(
            "--rate-limit",
            type=click.IntRange(1),
            default=DEFAULT_RATE,
            show_default=True,
            metavar="N",
            help="Requests a second, for each user.",
        ),
    )
    return add_options(with_server, options)
