"""The agent's end of its supervisors. One that has finished a pod is given the next."""

import asyncio
import os
import pickle
import resource
import socket
import subprocess
import sys
from contextlib import suppress

from berth.agent.runner.environment import inherited
from berth.agent.runner.order import Order

_MOST_IDLE = 16
_PATIENCE_SECONDS = 30


class Supervisors:
    def __init__(self) -> None:
        self._launcher: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._idle: list[socket.socket] = []
        # Each pod takes two descriptors. The launcher gives jobs the first limit back.
        self._open_files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    async def assign(self, order: Order, control: int) -> socket.socket:
        """Give a pod and the reading end of its control pipe to a supervisor.

        The socket that is returned gets a byte when the pod has ended. Raises `OSError`.
        """
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while self._idle:
                with suppress(ConnectionError):  # It has waited long enough, and left.
                    return await _send(self._idle.pop(), order, control)
            return await _send(await self._fork(), order, control)

    def release(self, supervisor: socket.socket) -> None:
        with suppress(OSError):
            if supervisor.recv(1) and len(self._idle) < _MOST_IDLE and self._launcher:
                self._idle.append(supervisor)
                return
        supervisor.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        self._end_launcher()

    async def _fork(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with theirs:
            try:
                await _pass(self._line_to_launcher(), theirs.fileno())
            except BaseException:
                ours.close()
                self._end_launcher()
                raise
        return ours

    def _line_to_launcher(self) -> socket.socket:
        if self._launcher and self._launcher[0].poll() is None:
            return self._launcher[1]
        self._end_launcher()
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        python = {name: os.environ[name] for name in ("PYTHONHOME",) if name in os.environ}
        python["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, filter(None, sys.path)))
        launcher = "berth.agent.runner.launcher", str(self._open_files)
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-X", "utf8", "-m", *launcher],
                stdin=theirs.fileno(),
                # Supervisors may outlive the agent, and must not hold its output open.
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=inherited(os.environ) | python,
                start_new_session=True,
            )
        self._launcher = process, ours
        return ours

    def _end_launcher(self) -> None:
        if self._launcher:
            (process, line), self._launcher = self._launcher, None
            line.close()
            try:
                process.wait(1)  # It first forks what it was asked for.
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


async def _send(supervisor: socket.socket, order: Order, control: int) -> socket.socket:
    try:
        await _pass(supervisor, control, pickle.dumps(order))
    except BaseException:
        supervisor.close()
        raise
    return supervisor


async def _pass(line: socket.socket, descriptor: int, data: bytes = b"") -> None:
    """A byte that carries the descriptor, then `data`: in one write if it fits, for one wake-up."""
    while True:
        with suppress(BlockingIOError):
            sent = socket.send_fds(line, [b".", data], [descriptor])
            break
        await asyncio.sleep(0.01)
    if rest := data[sent - 1 :]:
        await asyncio.get_running_loop().sock_sendall(line, rest)
