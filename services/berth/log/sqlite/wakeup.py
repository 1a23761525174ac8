"""Wakes readers in other processes after a commit, so that they need not poll.

Each reader keeps a named pipe in a directory beside the log, and a writer sends a byte to those
whose names say that they follow a topic that it wrote. It is only a hint: a reader that hears
nothing looks for itself after a while.
"""

import errno
import os
import stat
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from berth.log.layout import is_followed

_LONGEST_NAME = 255


def _directory(log: Path) -> Path:
    return log.with_name(f"{log.name}-readers")


def wake_readers(log: Path, pool: str, topics: Collection[str]) -> None:
    with suppress(OSError), os.scandir(_directory(log)) as entries:
        for entry in entries:
            if entry.name.startswith(f"{pool}@") and _follows(entry.name, topics):
                with suppress(OSError):
                    _wake(entry.path)


def _follows(name: str, topics: Collection[str]) -> bool:
    """A name is POOL@RANDOM@TOPIC@TOPIC, and one with no topic follows them all."""
    followed = name.split("@")[2:]
    return not followed or any(is_followed(topic, followed) for topic in topics)


def _wake(pipe: str) -> None:
    try:
        descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError as error:
        if error.errno == errno.ENXIO:  # Its reader was killed.
            Path(pipe).unlink()
        return
    try:
        if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            os.write(descriptor, b".")
    finally:
        os.close(descriptor)


class WakeupPipe:
    """A descriptor that turns readable when `topics` get a commit. Raises OSError if it cannot."""

    def __init__(self, log: Path, pool: str, topics: Sequence[str]) -> None:
        directory = _directory(log)
        directory.mkdir(mode=0o700, exist_ok=True)
        name = os.urandom(8).hex()
        # Under another name until it is open, or a writer would take it for a dead reader's.
        unopened = directory / name
        os.mkfifo(unopened, 0o600)
        self.descriptor = os.open(unopened, os.O_RDWR | os.O_NONBLOCK)
        full = "@".join((pool, name, *topics))
        self._pipe = unopened.rename(
            directory / (full if len(full) <= _LONGEST_NAME else f"{pool}@{name}")
        )

    def drain(self) -> None:
        with suppress(BlockingIOError):
            os.read(self.descriptor, 1 << 16)

    def close(self) -> None:
        self._pipe.unlink(missing_ok=True)
        os.close(self.descriptor)
