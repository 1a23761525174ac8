"""Starting a pod's command.

The supervisor may be root. All that a user has a say in (the directory, the output files, the
program and its environment) is touched only by a child that has become that user for good.
Such a child may be unable to read Python's own files, so nothing is imported late.
"""

import fcntl
import os
import signal
import stat
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec

from berth.agent.runner.cgroups import PodCgroup
from berth.agent.runner.diagnosis import why_not_found, why_not_started
from berth.agent.runner.order import Order, OutputFile

_CHUNK = 1 << 16
# Python ignores these, and a program would inherit that.
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Refused(Exception):
    """The command cannot start, and the job is to blame."""

    def __init__(self, exit_code: int, message: str) -> None:
        super().__init__(exit_code, message)
        self.exit_code = exit_code
        self.message = message


class _Verdict(msgspec.Struct):
    """Why a child gave up. With no exit code, the node is to blame."""

    exit_code: int | None
    message: str


_decode_verdict = msgspec.json.Decoder(_Verdict).decode


def spawn(order: Order, stdin: int, log: int, cgroup: PodCgroup | None) -> tuple[int, list[str]]:
    """Start the command with its output on the pipe `log`, and return its pid and output files.

    Raises `Refused`, or `OSError` if the node is to blame.
    """
    directory = os.path.join(order.work, order.chdir or "")  # noqa: PTH118
    if not (order.account or cgroup or order.stdout or order.stderr):
        # Nothing has to happen between fork and exec, so this is a vfork, at half the cost.
        # If it fails, the slow way finds out why.
        with suppress(OSError):
            return _spawn_plainly(order, stdin, log, directory), []

    def start() -> None:
        if cgroup:
            cgroup.join()
        os.dup2(stdin, 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        try:
            _enter(order)
            _redirect(order)
        except (OSError, MemoryError) as error:
            # Its own limits may be the cause, and no job may close a node.
            raise Refused(126, _cannot_run(order, str(error) or "out of memory")) from None
        try:
            os.execvpe(order.command[0], order.command, order.env)
        except OSError as error:
            cause = why_not_started(order.command[0], _search_path(order), error)
            is_missing = isinstance(error, FileNotFoundError) or "not on the PATH" in cause
            raise Refused(127 if is_missing else 126, _cannot_run(order, cause)) from None

    files = dict.fromkeys(file.path for file in (order.stdout, order.stderr) if file)
    return _in_child(start), [str(Path(directory, path)) for path in files]


def explain_exit_127(order: Order) -> str | None:
    def look() -> None:
        _enter(order)
        if cause := why_not_found(order.command[0], _search_path(order)):
            raise Refused(127, _cannot_run(order, cause))

    try:
        os.waitpid(_in_child(look), 0)
    except Refused as refusal:
        return refusal.message if refusal.exit_code == 127 else None
    except OSError:
        pass
    return None


def _spawn_plainly(order: Order, stdin: int, log: int, directory: str) -> int:
    child = subprocess.Popen(
        order.command,
        cwd=directory,
        env=order.env,
        stdin=stdin,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )
    child.returncode = 0  # The supervisor reaps it, and `Popen` must not.
    return child.pid


def _in_child(job: Callable[[], None]) -> int:
    """Fork for `job`. Returns the pid once the child has exec'd or ended, or raises for it."""
    verdicts, line = os.pipe()
    with os.fdopen(verdicts, "rb") as reader:
        try:
            if not (pid := os.fork()):
                _be_child(job, line)
        finally:
            os.close(line)
        if not (data := reader.read()):
            return pid
    os.waitpid(pid, 0)
    verdict = _decode_verdict(data)
    if verdict.exit_code is None:
        raise OSError(verdict.message)
    raise Refused(verdict.exit_code, verdict.message)


def _be_child(job: Callable[[], None], line: int) -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, *STOP_SIGNALS, *_IGNORED_BY_PYTHON):
            signal.signal(number, signal.SIG_DFL)
        os.setsid()
        job()
    except Exception as error:
        code, text = error.args if isinstance(error, Refused) else (None, str(error))
        os.write(line, msgspec.json.encode(_Verdict(code, _printable(text))))
    finally:
        os._exit(0)


def _printable(text: str) -> str:
    return text[:1000].encode(errors="replace").decode()


def _enter(order: Order) -> None:
    """Become the pod's user, in the directory where the command starts."""
    if account := order.account:
        # The agent made this one, and the user may have no way through those above it.
        os.chdir(order.work)
        os.setgroups(account.groups)
        os.setgid(account.gid)
        os.setuid(account.uid)
    directory = order.chdir or "."
    try:
        if not account:
            os.chdir(order.work)
        os.chdir(directory)
    except OSError as error:
        shown = order.chdir or order.work
        raise Refused(126, f"cannot enter the directory {shown!r}: {error.strerror}") from None


def _search_path(order: Order) -> str:
    return order.env.get("PATH", os.defpath)


def _cannot_run(order: Order, cause: str) -> str:
    return f"cannot run {order.command[0][:200]!r}: {cause}"


def _redirect(order: Order) -> None:
    """Send the streams to the user's files. Through a pipe, or `> /dev/stderr` would empty them."""
    pipes: dict[tuple[int, int], int] = {}
    streams = {}
    for stream, output in ((1, order.stdout), (2, order.stderr)):
        if output:
            file = _open_output(output)
            found = os.fstat(file)
            if (key := (found.st_dev, found.st_ino)) not in pipes:
                pipes[key] = _copy_in_background(file, output.path)
            streams[stream] = pipes[key]
    for stream, pipe in streams.items():
        os.dup2(pipe, stream)


def _open_output(output: OutputFile) -> int:
    try:
        with suppress(FileExistsError):  # If a file is in the way, `open` says it better.
            Path(output.path).parent.mkdir(parents=True, exist_ok=True)
        # Without waiting, as it would for a named pipe that nobody reads.
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
        file = os.open(output.path, flags, 0o666)
        os.set_blocking(file, True)
        if stat.S_ISREG(os.fstat(file).st_mode):
            _empty_if_stale(file, output.stale_before)
    except OSError as error:
        raise Refused(126, f"cannot write to {output.path!r}: {error.strerror}") from None
    return file


def _empty_if_stale(file: int, stale_before: float) -> None:
    """Of the pods that share a file, the first empties it and so makes it fresh."""
    for _ in range(100):  # Not for ever: any reader can hold the lock, and some mounts have none.
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        time.sleep(0.001)
    if os.fstat(file).st_mtime < stale_before:
        os.ftruncate(file, 0)
    with suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_UN)


def _copy_in_background(file: int, name: str) -> int:
    """A pipe that leads to `file`, by a process that is not the command's child."""
    source, pipe = os.pipe()
    if middle := os.fork():
        if os.waitpid(middle, 0)[1]:
            raise Refused(126, f"cannot start the process that writes {name!r}")
        return pipe
    status = 1
    try:
        if not os.fork():
            _copy(source, file, name)
        status = 0
    finally:
        os._exit(status)


def _copy(source: int, file: int, name: str) -> None:
    os.setsid()
    # It ends when the last writer does, so that what a job says while it stops is kept.
    for number in (*STOP_SIGNALS, *_IGNORED_BY_PYTHON):
        signal.signal(number, signal.SIG_IGN)
    os.dup2(source, 0)
    os.dup2(file, 1)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    warned = False
    while data := os.read(0, _CHUNK):
        try:
            while data:
                data = data[os.write(1, data) :]
        except OSError as error:
            if not warned:
                warned = True
                os.write(2, f"berth: output for {name!r} was lost: {error.strerror}\n".encode())
