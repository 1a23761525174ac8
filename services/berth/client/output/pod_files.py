"""One pod's files: its status, and its log, which has a limit in size.

A log is cut into four segments. The first is `rank-R.log`, and a later one adds the place of its
first byte in the output, as in `rank-R.log.67108864`. The first and the newest three are kept.
"""

import errno
import os
import stat
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from berth.model.pod_status import STATUS_VERSION, PodStatus

_SEGMENTS = 4
_CHUNK = 1 << 16
_STATUS_BYTES = 4096
# How far back the last lines are looked for.
_LINES_BYTES = 4 << 20

# Pieces of a file from an offset on, each with the offset of the next.
Pieces = Iterator[tuple[int, bytes]]

_decode_status = msgspec.json.Decoder(PodStatus).decode


class PodFiles(NamedTuple):
    attempt: int
    rank: int
    log: Path

    @property
    def status_file(self) -> str:
        return str(self.log).removesuffix("log") + "json"

    @property
    def control_pipe(self) -> str:
        """A named pipe, which the pod's supervisor reads for as long as the pod lives."""
        return str(self.log).removesuffix("log") + "pipe"

    def status(self) -> PodStatus:
        try:
            with open(self.status_file, "rb", buffering=0) as file:  # noqa: PTH123
                status = _decode_status(file.read())
        except (OSError, msgspec.DecodeError):
            return PodStatus()
        return status if status.v == STATUS_VERSION else PodStatus()

    def record(self, status: PodStatus) -> None:
        """Padded and in place, so that a disk which fills meanwhile has room for the result."""
        file = os.open(self.status_file, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644)
        try:
            size = max(_STATUS_BYTES, os.fstat(file).st_size)
            os.write(file, msgspec.json.encode(status).ljust(size))
        finally:
            os.close(file)

    def read_log(self, offset: int) -> Pieces:
        for start, path in self._segments():
            with suppress(FileNotFoundError), open(path, "rb", opener=_no_link) as segment:
                if start > offset:
                    note = f"\n[berth: {start - offset:,} bytes of output were not kept]\n"
                    yield (offset := start), note.encode()
                for end, data in read_from(segment.fileno(), offset - start):
                    yield (offset := start + end), data

    def log_size(self) -> int:
        """With what was not kept."""
        for start, path in reversed(self._segments()):
            with suppress(FileNotFoundError):
                return start + path.lstat().st_size
        return 0

    def _segments(self) -> list[tuple[int, Path]]:
        later = self.log.parent.glob(f"{self.log.name}.*")
        found = [(int(path.suffix[1:]), path) for path in later if path.suffix[1:].isdecimal()]
        return [(0, self.log), *sorted(found)]


def _no_link(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


@contextmanager
def open_named(path: str, owner: int | None, directory: int | None = None) -> Iterator[int]:
    """A file that a job named. Its user could have put a link to anything there since."""
    seen = os.stat(path, dir_fd=directory)
    if not stat.S_ISREG(seen.st_mode):
        raise OSError(errno.EINVAL, "It is not a regular file")
    if owner not in (None, seen.st_uid):
        raise OSError(errno.EACCES, "It belongs to another account than the job's")
    file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=directory)
    try:
        if not os.path.samestat(seen, os.fstat(file)):
            raise OSError(errno.ESTALE, "It has just been replaced")
        yield file
    finally:
        os.close(file)


def tail_offset(
    read: Callable[[int], Pieces], size: int, tail: int | None, lines: int | None
) -> int:
    """Where the last `tail` bytes or the last `lines` begin, whichever is less."""
    start = 0 if tail is None else max(0, size - tail)
    if lines is None:
        return start
    start = offset = max(start, size - _LINES_BYTES)
    text = bytearray()
    for end, data in read(start):
        if end - len(data) != offset:  # This is the note on what was not kept.
            start, text = offset, bytearray()
        else:
            text += data
        if (offset := end) >= size:
            break
    if not lines:
        return offset
    cut = len(text) - 1
    for _ in range(lines):
        if (cut := text.rfind(b"\n", 0, cut)) < 0:
            return start
    return offset - len(text) + cut + 1


def read_from(file: int, offset: int) -> Pieces:
    """Only up to its present end, or a pod that never pauses would hide the others."""
    size = os.fstat(file).st_size
    while offset < size and (data := os.pread(file, _CHUNK, offset)):
        yield (offset := offset + len(data)), data


class LogWriter:
    """Writes a pod's log, for the user `owner` to read. What the disk refuses is left out."""

    def __init__(self, log: Path, limit: int, owner: int | None) -> None:
        self._log = log
        self._segment_bytes = max(1, limit // _SEGMENTS)
        self._owner = owner
        self._later: deque[Path] = deque()
        self._offset = 0
        self._file = self._open(log)
        self._room = self._segment_bytes

    def write(self, data: bytes) -> None:
        end = self._offset + len(data)
        try:
            while data:
                if not self._room:
                    self._next_segment()
                written = os.write(self._file, data[: self._room])
                data = data[written:]
                self._offset += written
                self._room -= written
        except OSError:
            # The next segment's name tells a reader how much is missing.
            self._offset, self._room = end, 0

    def close(self) -> None:
        with suppress(OSError):
            os.close(self._file)

    def _next_segment(self) -> None:
        is_empty = self._later and not os.fstat(self._file).st_size
        path = Path(f"{self._log}.{self._offset}")
        file = self._open(path)
        self.close()
        self._file, self._room = file, self._segment_bytes
        if is_empty:
            self._later.pop().unlink(missing_ok=True)
        self._later.append(path)
        if len(self._later) >= _SEGMENTS:
            self._later.popleft().unlink(missing_ok=True)

    def _open(self, path: Path) -> int:
        mode = 0o666 if self._owner is None else 0o600
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, mode)
        if self._owner is not None:
            os.fchown(file, self._owner, -1)
        return file
