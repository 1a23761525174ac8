"""How a server is run."""

from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import NamedTuple

MAX_CONNECTIONS = 2048
DEFAULT_RATE = 100


class Proxy(NamedTuple):
    """Whose word is taken for who is asking."""

    networks: tuple[IPv4Network | IPv6Network, ...] = ()
    # Accounts, on the Unix socket.
    uids: tuple[int, ...] = ()
    user_header: str = "X-Forwarded-User"
    groups_header: str | None = None


class ServerSettings(NamedTuple):
    # The file of the history index. None is one in the user's state directory.
    history: Path | None = None
    proxy: Proxy = Proxy()
    # Whether the routes that only look are also served with no login.
    public_view: bool = False
    # Requests a second, for each user.
    rate: int = DEFAULT_RATE
    connections: int | None = None
