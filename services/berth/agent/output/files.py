"""From a request to its answer. Each call may hang on a dead mount, and needs a new thread."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from berth.agent.host.identity import read_boot_id
from berth.agent.output.credentials import become
from berth.backoff import Backoff
from berth.client.output.job_files import JobDirectory
from berth.client.output.pod_files import Pieces, open_named, read_from, tail_offset
from berth.model.channel import Message
from berth.model.output import MAX_NAMED_FILES, OutputRead, OutputRequested, OutputState
from berth.model.pod_status import PodStatus
from berth.wire.codec import encode

_LOOK_AGAIN = Backoff(0.05, 0.5)
# What a job sends there is thrown away, or is in its log.
_NOT_FILES = (os.devnull, "/dev/stdout", "/dev/stderr")
# On these, a file has the same inode number for every machine.
_SHARED_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "ceph", "beegfs", "cifs", "smb", "weka", "fuse.")


class _File(NamedTuple):
    read: Callable[[int], Pieces]
    size: Callable[[], int]
    id: Callable[[], str | None]


class PodOutput:
    """The file that `request` asks for, if the agent's directory `root` has that very pod's."""

    def __init__(self, root: Path, request: OutputRequested) -> None:
        self._request = request
        self._job = JobDirectory.of(root, request.id)
        self._pod = self._job.pod(request.attempt, request.rank)

    def await_news(self) -> None:
        request, pauses = self._request, _pauses(self._request.wait_seconds)
        while not (status := self._status()):
            if not next(pauses, False):
                return
        with suppress(OSError), self._open(status) as file:
            # Other pods may still write to a named file when this one has ended.
            while file.size() == request.offset and (request.file or self._is_running()):
                if not next(pauses, False):
                    return

    def read(self) -> OutputRead:
        request = self._request
        answer = partial(OutputRead, request_id=request.request_id, node=request.node)
        # Asked first, so that nothing written before the end is missed.
        if not (status := self._status()):
            return answer(state=OutputState.ABSENT)
        state = OutputState.ENDED if status.ended else OutputState.RUNNING
        if request.message is not None:
            return answer(
                state=state, delivered=bool(status.channel) and self._tell(request.message)
            )
        try:
            with self._open(status) as file:
                size, file_id, offset = file.size(), file.id(), request.offset
                if offset is None:
                    offset = tail_offset(file.read, size, request.tail, request.lines)
                elif offset > size and request.file:  # It was emptied.
                    offset = 0
                offset, data = _chunk(file.read(offset), offset, request.max_bytes)
        except OSError as error:
            return answer(state=OutputState.REFUSED, message=str(error.strerror)[:200])
        # Another workload with this id may have taken the directory meanwhile.
        if not request.file and not self._status():
            return answer(state=OutputState.ABSENT)
        return answer(
            state=state,
            data=data,
            offset=offset,
            size=max(size, offset),
            files=len(_named_files(status)),
            file_id=file_id,
        )

    def _tell(self, text: str) -> bool:
        line = encode(Message(self._request.request_id[:64], text)) + b"\n"
        try:
            pipe = os.open(self._pod.control_pipe, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            with os.fdopen(pipe, "wb", buffering=0) as control:
                return control.write(line) == len(line)
        except OSError:
            return False

    def _status(self) -> PodStatus | None:
        """Once the pod has started, and so has named its files."""
        status = self._pod.status()
        has_started = (status.pid is not None and status.channel != "opening") or status.ended
        return status if has_started and status.seq == self._request.admission_seq else None

    def _is_running(self) -> bool:
        status = self._status()
        return status is not None and not status.ended

    @contextmanager
    def _open(self, status: PodStatus) -> Iterator[_File]:
        if not (number := self._request.file):
            yield _File(self._pod.read_log, self._pod.log_size, lambda: None)
            return
        if number > len(named := _named_files(status)):
            raise FileNotFoundError(0, "The pod has no such file")
        path, owner = Path(named[number - 1]), self._pod.log.lstat().st_uid
        with ExitStack() as stack:
            work = None
            if path.is_relative_to(self._job.work):
                # The job started there, though its user may have no way through those above it.
                path, work = path.relative_to(self._job.work), os.open(self._job.work, os.O_RDONLY)
                stack.callback(os.close, work)
            if owner != os.geteuid():
                become(owner)
            file = stack.enter_context(open_named(str(path), owner, work))
            yield _File(
                partial(read_from, file),
                lambda: os.fstat(file).st_size,
                partial(_file_id, file, named[number - 1], self._request.node),
            )


def _named_files(status: PodStatus) -> list[str]:
    return [path for path in status.outputs if path not in _NOT_FILES][:MAX_NAMED_FILES]


def _pauses(seconds: float) -> Iterator[bool]:
    """Sleeps at each step, and longer as it goes on, until `seconds` have passed."""
    deadline, pauses = time.monotonic() + seconds, _LOOK_AGAIN.pauses()
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(next(pauses), left))
        yield True


def _chunk(pieces: Pieces, offset: int, room: int) -> tuple[int, bytes]:
    """The note on what was not kept is shorter than any `room`, and so is never cut."""
    data = b""
    for end, piece in pieces:
        if len(data) + len(piece) > room:
            return (offset, data) if data else (end - len(piece) + room, piece[:room])
        offset, data = end, data + piece
    return offset, data


def _file_id(file: int, path: str, node: str) -> str:
    """Machines made from one image have other files under the same name and inode number."""
    found = os.fstat(file)
    where = None if _is_shared(found.st_dev) else (read_boot_id() or node, found.st_dev)
    return hashlib.sha256(ascii((where, path, found.st_ino)).encode()).hexdigest()[:24]


def _is_shared(device: int) -> bool:
    number = f"{os.major(device)}:{os.minor(device)}"
    with suppress(OSError):
        for line in Path("/proc/self/mountinfo").read_text(errors="replace").split("\n"):
            mount, _, kind = line.partition(" - ")
            if mount.split(" ")[2:3] == [number]:
                return kind.startswith(_SHARED_FILE_SYSTEMS)
    return False
