"""One machine at a time.

SQLite's write-ahead log is indexed in shared memory, so two machines that have one file open, as in
a home directory on NFS, corrupt it. File locks do reach across machines. So whoever has the log
open holds a shared lock on a file beside it, which names the machine and is written only when
nobody holds it.
"""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from berth.log.base import LogError
from berth.log.machine import this_machine


class MachineLock:
    """This machine's lock on the log at `path`. Making or acquiring it can raise `OSError`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.file = Path(f"{path}-machine")
        self._descriptor = os.open(self.file, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
        # As SQLite does for its own files, so that whoever may open the log may open this.
        with suppress(PermissionError):
            log = path.stat()
            os.fchmod(self._descriptor, log.st_mode & 0o666)
            os.fchown(self._descriptor, log.st_uid, log.st_gid)

    def acquire(self) -> None:
        """Raises `BlockingIOError` for the moment in which another process writes the name."""
        here = this_machine()
        # Containers have their own host names, but share a kernel and so its memory.
        boot = (here.boot or "-").encode()
        with suppress(BlockingIOError):
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if self._holder()[0] != boot:
                name = b"%s %s\n" % (boot, os.fsencode(here.host))
                os.ftruncate(self._descriptor, os.pwrite(self._descriptor, name, 0))
        fcntl.flock(self._descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        their_boot, host = self._holder()
        if not their_boot:  # Another process has let go without writing.
            raise BlockingIOError
        if their_boot != boot:
            raise LogError(
                f"The log {self._path} is open on another machine, {host!r}, and sharing it would "
                "corrupt it. Run this there, or name a file on a local disk with --bus. "
                "For one pool on several machines, use Kafka."
            )

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def _holder(self) -> tuple[bytes, str]:
        boot, _, host = os.pread(self._descriptor, 1024, 0).strip().partition(b" ")
        return boot, host.decode(errors="replace")
