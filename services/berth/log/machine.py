"""Which machine this is, and which of its boots."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Machine(NamedTuple):
    """Processes with the same `boot` share a kernel, and so its uptime and its memory."""

    host: str
    boot: str | None


def this_machine() -> Machine:
    boot = None
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return Machine(os.uname().nodename, boot)
