"""Where a pool is reached: on its bus, or through a server."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from berth.log import DEFAULT_POOL, Bus, default_bus
from berth.model.errors import BerthError

_UNIX = "unix:"


@dataclass(frozen=True)
class Server:
    address: str
    token: str | None = field(default=None, repr=False)

    @classmethod
    def at(cls, address: str, token: str | None = None) -> Self:
        """Without `token`, it takes BERTH_TOKEN."""
        address = address.strip()
        token = (token or os.environ.get("BERTH_TOKEN", "")).strip() or None
        if token and not re.fullmatch(r"[!-~]+", token):
            raise BerthError("the token has spaces or other stray characters: copy it again")
        if not (address.removeprefix(_UNIX) if address.startswith(_UNIX) else _is_url(address)):
            raise BerthError(
                "the server must be http://HOST:PORT, https://HOST:PORT or unix:PATH, "
                "with any token in BERTH_TOKEN"
            )
        return cls(address, token)

    @property
    def socket(self) -> str | None:
        is_unix = self.address.startswith(_UNIX)
        return os.path.expanduser(self.address.removeprefix(_UNIX)) if is_unix else None  # noqa: PTH111

    @property
    def base_url(self) -> str:
        return "http://localhost" if self.socket else self.address.rstrip("/")

    def __str__(self) -> str:
        return self.address


Target = Bus | Server
PathText = str | os.PathLike[str]


def target_of(
    bus: PathText | None = None,
    pool: str | None = None,
    kafka_config: PathText | None = None,
    server: str | None = None,
    token: str | None = None,
) -> Target:
    """What is left out comes from the environment."""
    if bus and server:
        raise BerthError("give `server` or `bus`, not both")
    if not bus and (server := server or os.environ.get("BERTH_SERVER")):
        return Server.at(server, token)
    if token:
        raise BerthError("a `token` is for a server: name one with `server`, or in BERTH_SERVER")
    kafka_config = kafka_config or os.environ.get("BERTH_KAFKA_CONFIG")
    return Bus(
        os.fspath(bus or os.environ.get("BERTH_BUS") or default_bus()),
        pool or os.environ.get("BERTH_POOL") or DEFAULT_POOL,
        Path(kafka_config) if kafka_config else None,
    )


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        is_plain = not (url.username or url.password or url.query or url.fragment)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and is_plain
    except ValueError:
        return False
