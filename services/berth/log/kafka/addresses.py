"""Brokers' addresses, as --bus gives them and as messages show them."""

import re

from berth.log.base import LogError

Address = tuple[str, int]


def parse_servers(servers: str) -> list[Address]:
    addresses = []
    for server in servers.rstrip("/").split(","):
        match = re.fullmatch(
            r"(?:kafka://)?(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?",
            server.strip(),
        )
        if match is None or not 0 < int(match[3] or 9092) < 65536:
            # Not quoted: it may hold a password.
            raise LogError(
                "The bus must be kafka://HOST:PORT[,HOST:PORT]. "
                "Credentials go in a file, named with --kafka-config."
            )
        addresses.append((match[1] or match[2], int(match[3] or 9092)))
    return addresses


def show(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
