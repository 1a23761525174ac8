"""One pod's files: its status, and its log, which has a limit in size.

A log is cut into four segments. The first is `rank-R.log`, and a later one adds the place of its
first byte in the output, as in `rank-R.log.67108864`. The first and the newest three are kept.
"""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from berth.model.pod_status import STATUS_VERSION, PodStatus

_SEGMENTS = 4
_CHUNK = 1 << 16
_STATUS_BYTES = 4096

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

    def read_log(self, offset: int) -> Iterator[tuple[int, bytes]]:
        """What the log has from `offset` on, in pieces, each with the offset of the next."""
        for start, path in self._segments():
            with suppress(FileNotFoundError), path.open("rb") as segment:
                if start > offset:
                    note = f"\n[berth: {start - offset:,} bytes of output were not kept]\n"
                    yield (offset := start), note.encode()
                for data in read_from(segment.fileno(), offset - start):
                    yield (offset := offset + len(data)), data

    def _segments(self) -> list[tuple[int, Path]]:
        later = self.log.parent.glob(f"{self.log.name}.*")
        found = [(int(path.suffix[1:]), path) for path in later if path.suffix[1:].isdecimal()]
        return [(0, self.log), *sorted(found)]


def read_from(file: int, offset: int) -> Iterator[bytes]:
    """Only up to its present end, or a pod that never pauses would hide the others."""
    size = os.fstat(file).st_size
    while offset < size and (data := os.pread(file, _CHUNK, offset)):
        offset += len(data)
        yield data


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
