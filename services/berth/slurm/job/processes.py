"""Starting and reading a job's processes, with no thread."""

import asyncio
import errno
import fcntl
import os
import signal
import subprocess
import termios
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from berth.runtime.tasks import readable

_CHUNK = 1 << 16


class Child:
    """It leads a session. `ended` gets its exit status, which is below 0 for a signal."""

    def __init__(
        self,
        command: Sequence[bytes],
        env: Mapping[bytes, bytes],
        chdir: str | bytes,
        umask: int,
        streams: Sequence[int],
        *,
        has_terminal: bool = False,
    ) -> None:
        """Raises `OSError`, which names the program or the directory."""

        def prepare() -> None:
            os.environb.clear()
            os.environb.update({**env, b"SLURM_TASK_PID": b"%d" % os.getpid()})
            if has_terminal:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        self._process = subprocess.Popen(
            command,
            executable=_find(command[0], env, os.fsencode(chdir)),
            cwd=chdir,
            umask=umask,
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            start_new_session=True,
            preexec_fn=prepare,
        )
        self.ended = asyncio.create_task(self._wait())

    def signal(self, number: int, *, with_group: bool = True) -> None:
        if not self.ended.done():
            with suppress(OSError):
                (os.killpg if with_group else os.kill)(self._process.pid, number)

    def kill_leftovers(self) -> None:
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)

    async def _wait(self) -> int:
        """By signal, since conda's builds of Python have no `os.pidfd_open`."""
        exits = _child_exits()
        while (status := self._process.poll()) is None:
            await exits.wait()
        return status


@cache
def _child_exits() -> asyncio.Event:
    """It wakes those who wait at each SIGCHLD, and never stays set."""

    def wake() -> None:
        event.set()
        event.clear()

    event = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, wake)
    return event


async def output_of(pipe: int, over: "asyncio.Future[int]") -> AsyncIterator[bytes]:
    """Up to its end, or what it has once `over` is done: a stray process may hold it open."""
    os.set_blocking(pipe, False)
    try:
        while True:
            try:
                if not (data := os.read(pipe, _CHUNK)):
                    return
            except BlockingIOError:
                if over.done():
                    return
                await readable(pipe, over)
            except OSError:  # A terminal that all have closed.
                return
            else:
                yield data
                await asyncio.sleep(0)
    finally:
        os.close(pipe)


class Feed:
    """The writing end of a process's input. What it does not read waits here."""

    def __init__(self, pipe: int) -> None:
        self._pipe, self._unsent, self._is_last = pipe, bytearray(), False
        self._moved = asyncio.Event()
        os.set_blocking(pipe, False)

    def write(self, data: bytes) -> None:
        """Empty for the end."""
        if self._pipe >= 0:
            self._unsent += data
            self._is_last |= not data
            asyncio.get_running_loop().add_writer(self._pipe, self._flush)

    async def until_below(self, size: int) -> None:
        while len(self._unsent) > size:
            self._moved.clear()
            await self._moved.wait()

    def close(self) -> None:
        if self._pipe >= 0:
            asyncio.get_running_loop().remove_writer(self._pipe)
            os.close(self._pipe)
        self._pipe = -1
        self._unsent.clear()
        self._moved.set()

    def _flush(self) -> None:
        try:
            del self._unsent[: os.write(self._pipe, self._unsent)]
        except BlockingIOError:
            return
        except OSError:
            self.close()
            return
        self._moved.set()
        if not self._unsent:
            asyncio.get_running_loop().remove_writer(self._pipe)
            if self._is_last:
                self.close()


def open_output(path: str, *, appends: bool) -> int:
    """Always for appending, since a script and its steps often share a file."""
    with suppress(OSError):  # Opening says it better.
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY
    return os.open(path, flags if appends else flags | os.O_TRUNC, 0o666)


def own_umask() -> int:
    os.umask(umask := os.umask(0o077))
    return umask


def write_all(file: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(file, view) :]


def _find(program: bytes, env: Mapping[bytes, bytes], chdir: bytes) -> bytes:
    """As for Slurm, a bare name may also be in the directory where it starts."""
    if b"/" in program:
        return program
    for directory in [*env.get(b"PATH", os.fsencode(os.defpath)).split(b":"), b"."]:
        path = os.path.join(chdir, directory, program)  # noqa: PTH118
        if os.access(path, os.X_OK) and not os.path.isdir(path):  # noqa: PTH112
            return path
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), program)
