"""File systems. Whatever touches a mount here can hang, so it belongs in a guarded probe."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import psutil

from berth.model.host_stats import Disk

MAX_DISKS = 32

_ALWAYS_FULL = ("squashfs", "iso9660", "erofs")


class Mount(NamedTuple):
    device: str
    mountpoint: str
    fstype: str


def read_mounts(*, physical: bool) -> list[Mount]:
    return [Mount(*entry[:3]) for entry in psutil.disk_partitions(all=not physical)]


def mounts_by_device(mounts: Iterable[Mount]) -> list[list[Mount]]:
    """Each device's mounts, shortest first: bind mounts and subvolumes repeat a device."""
    devices: dict[str, list[Mount]] = {}
    for mount in sorted(mounts, key=lambda mount: (len(mount.mountpoint), mount)):
        if mount.fstype not in _ALWAYS_FULL:
            devices.setdefault(mount.device, []).append(mount)
    return list(devices.values())[:MAX_DISKS]


def read_device(mounts: list[Mount]) -> Disk | None:
    """The usage at a device's first mount that is a directory. Containers mount single files."""
    problem = None
    for mount in mounts:
        try:
            if stat.S_ISDIR(Path(mount.mountpoint).stat().st_mode):
                return _usage(mount, mount.mountpoint)
        except OSError as error:
            problem = error
    if problem:
        raise problem
    return None


def read_directory(directory: Path) -> Disk:
    """The usage of the file system that holds `directory`, which may be a network's."""
    path = directory.resolve()
    holder = Mount("", "", "")
    for mount in read_mounts(physical=False):
        # The later of two mounts at one place hides the earlier.
        if path.is_relative_to(mount.mountpoint) and len(mount.mountpoint) >= len(holder[1]):
            holder = mount
    return _usage(holder, str(path))


def _usage(mount: Mount, path: str) -> Disk:
    space, inodes = psutil.disk_usage(path), os.statvfs(path)
    # CephFS has no limit on inodes, and says so with -1 free ones.
    is_counted = 0 <= inodes.f_ffree < inodes.f_files
    inodes_used = 1 - inodes.f_ffree / inodes.f_files if is_counted else 0.0
    return Disk(
        device=_printable(mount.device),
        mountpoint=_printable(mount.mountpoint),
        size=space.total,
        used=space.used,
        available=space.free,
        used_percent=space.percent,
        inodes_used_percent=round(100 * inodes_used, 1),
    )


def _printable(name: str) -> str:
    """A path need not be UTF-8, but JSON must."""
    return os.fsencode(name).decode(errors="replace")
