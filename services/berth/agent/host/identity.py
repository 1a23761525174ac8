"""Which boot of the machine this is, and where its peers can reach it."""

import socket
import uuid
from pathlib import Path

import psutil

from berth.agent.host.probes import in_thread
from berth.runtime.address import LOOPBACK


def read_boot_id() -> str | None:
    """None where the kernel has none. The boot time is no stand-in: it moves with the clock."""
    try:
        return str(uuid.UUID(Path("/proc/sys/kernel/random/boot_id").read_text().strip()))
    except (OSError, ValueError):
        return None


async def find_address() -> str:
    """The host's name if it resolves, and otherwise the address of an interface."""
    name = socket.gethostname()
    try:
        await in_thread(lambda: socket.getaddrinfo(name, None))
    except (OSError, UnicodeError):
        addresses = (
            entry.address
            for entries in psutil.net_if_addrs().values()
            for entry in entries
            if entry.family == socket.AF_INET and not entry.address.startswith("127.")
        )
        return next(addresses, LOOPBACK)
    return name
