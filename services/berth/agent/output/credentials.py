"""Opening files with a user's rights, and not with root's.

Linux keeps credentials by thread, and these calls change no other thread's. That is also the way
into a home on NFS, where root counts for nothing.
"""

import ctypes
import errno
import os
import pwd

# The C library's own `setgroups` would change every thread.
_SYS_SETGROUPS = {"x86_64": 116, "aarch64": 159, "riscv64": 159, "ppc64le": 81, "s390x": 206}


def become(uid: int) -> None:
    """For good, so only for a thread that then ends. It asks the name service, which may hang."""
    try:
        entry = pwd.getpwuid(uid)
    except KeyError:
        raise OSError(errno.EACCES, "The job's account is gone") from None
    groups = os.getgrouplist(entry.pw_name, entry.pw_gid)
    system, libc = os.uname(), ctypes.CDLL(None)
    if system.sysname != "Linux" or system.machine not in _SYS_SETGROUPS:
        raise OSError(errno.ENOSYS, "This system cannot read it with the job's rights")
    number, listed = _SYS_SETGROUPS[system.machine], (ctypes.c_uint * len(groups))(*groups)
    failed = libc.syscall(ctypes.c_long(number), len(groups), listed)
    for change, id in ((libc.setfsgid, entry.pw_gid), (libc.setfsuid, uid)):
        change.argtypes, change.restype = [ctypes.c_uint], ctypes.c_uint
        change(id)
        failed |= change(id) != id  # It reports no error, only the value that it found.
    if failed:
        raise OSError(errno.EPERM, "The agent cannot take on the job's rights")
