"""The limits of this process's container, under cgroup v1 or v2. psutil shows only the host."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from berth.model.quantity import MILLI

# Version 1 has no word for "no limit", and shows a number near 2^63.
_UNLIMITED = 1 << 62


class MemoryLimit(NamedTuple):
    limit: int
    # Room left with, and without, the cache that can be reclaimed.
    available: int
    free: int


class _MemoryFiles(NamedTuple):
    limit: str
    usage: str
    inactive_key: str


_V1_MEMORY = _MemoryFiles("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
_V2_MEMORY = _MemoryFiles("memory.max", "memory.current", "inactive_file")


class Cgroup:
    """Reads afresh each time, since a container can be resized while it runs."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._membership = root / "proc/self/cgroup"
        self._mount = root / "sys/fs/cgroup"

    def memory(self) -> MemoryLimit | None:
        """The tightest of the limits from this cgroup up, each against its own cgroup's usage."""
        levels = [
            level
            for directory in self._directories("memory")
            for files in (_V2_MEMORY, _V1_MEMORY)
            if (level := _memory_limit(directory, files))
        ]
        return MemoryLimit(*map(min, zip(*levels, strict=True))) if levels else None

    def milli_cpus(self) -> int | None:
        quotas = []
        for directory in self._directories("cpu"):
            match read_words(directory / "cpu.max") or [
                *read_words(directory / "cpu.cfs_quota_us"),
                *read_words(directory / "cpu.cfs_period_us"),
            ]:
                case [quota, period] if quota.isdigit() and period.isdigit() and int(period):
                    quotas.append(max(1, int(quota) * MILLI // int(period)))
        return min(quotas, default=None)

    def _directories(self, controller: str) -> Iterator[Path]:
        """This cgroup and those above it. A container may have only the top one mounted."""
        for line in _text(self._membership).splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount = self._mount / controller if controllers else self._mount
                path = PurePosixPath(os.path.normpath(name).lstrip("/"))
                yield from (mount / level for level in (path, *path.parents))


def _memory_limit(directory: Path, files: _MemoryFiles) -> MemoryLimit | None:
    limit = _number(directory / files.limit)
    if limit is None or limit >= _UNLIMITED:
        return None
    usage = _number(directory / files.usage) or 0
    words = read_words(directory / "memory.stat")
    inactive = int(dict(zip(words[::2], words[1::2], strict=False)).get(files.inactive_key, 0))
    working_set = max(0, usage - inactive)
    return MemoryLimit(limit, max(0, limit - working_set), max(0, limit - usage))


def _number(path: Path) -> int | None:
    text = _text(path).strip()
    return int(text) if text.isdigit() else None


def read_words(path: Path) -> list[str]:
    """There are none if the kernel has no such file."""
    return _text(path).split()


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
