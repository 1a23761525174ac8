"""Where the HTTP server listens."""

from pathlib import Path
from typing import NamedTuple

LOOPBACK = "127.0.0.1"


class HttpAddress(NamedTuple):
    host: str
    port: int
    # If the port is taken, listen on a free one rather than fail.
    or_any_port: bool = False

    @classmethod
    def parse(cls, text: str) -> "HttpAddress":
        """Read `HOST:PORT`, `[IPv6]:PORT`, or a port alone, which is on loopback."""
        host, _, port = text.strip().rpartition(":")
        if "/" in host or not (port.isascii() and port.isdigit()) or int(port[:6]) > 65535:
            raise ValueError(f"{text!r} is not HOST:PORT, such as {LOOPBACK}:9100")
        return cls(host.strip("[]") or LOOPBACK, int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Endpoints(NamedTuple):
    http: HttpAddress | None = None
    socket: Path | None = None
    # PEM files, for `http`. The first may have the key too.
    certificate: Path | None = None
    key: Path | None = None
    # None is the listener's default.
    connections: int | None = None
