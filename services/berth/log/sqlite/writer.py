"""A leader's end of the socket to its commit process."""

import asyncio
import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from berth.log.base import Batch, Fenced, LogUnavailable, Writer
from berth.log.sqlite.chunks import Packed, pack
from berth.log.sqlite.database import LOCK_DEADLINE_SECONDS
from berth.log.sqlite.failures import Locked
from berth.model.errors import BerthError

_COMMIT_PROCESS = "berth.log.sqlite.commit_process"
_RENEW_SECONDS = 1.0
_ACQUIRE_AGAIN_SECONDS = 0.1
_ANSWER_SECONDS = 4 * LOCK_DEADLINE_SECONDS
# The socket takes this much without waiting, and a thread would cost as much as the commit.
_SMALL_BYTES = 32 << 10


class SqliteWriter(Writer):
    def __init__(self, path: Path, pool: str, role: str) -> None:
        self._path = path
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", _COMMIT_PROCESS, str(path), pool, role],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,
            )
        self._socket.settimeout(_ANSWER_SECONDS)
        self._answers = self._socket.makefile("rb")
        self._asking = threading.Lock()
        self._closed = threading.Event()

    async def acquire_lease(self) -> None:
        while not await asyncio.to_thread(self._ask, None):
            await asyncio.sleep(_ACQUIRE_AGAIN_SECONDS)
        # On a thread, so that a long recovery, which keeps the event loop, does not lose the lease.
        threading.Thread(target=self._keep_renewing, name="berth-leadership", daemon=True).start()

    async def commit(self, batch: Batch) -> None:
        if self._closed.is_set():
            raise Fenced("This writer gave up leadership after an error.")
        try:
            packed = pack(batch)
            size = sum(len(chunk) for chunks in packed.values() for _, chunk in chunks)
            if size <= _SMALL_BYTES and self._asking.acquire(blocking=False):
                try:
                    await self._ask_on_the_loop(packed)
                finally:
                    self._asking.release()
            else:
                await asyncio.to_thread(self._ask, packed)
        except BaseException:
            self._closed.set()
            raise

    async def close(self) -> None:
        self._closed.set()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        await asyncio.to_thread(self._reap)

    def _reap(self) -> None:
        with self._asking:
            self._answers.close()
            self._socket.close()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _keep_renewing(self) -> None:
        # Any other failure will meet the next commit too.
        with suppress(BerthError):
            while not self._closed.wait(_RENEW_SECONDS):
                with suppress(Locked):
                    self._ask({})

    def _ask(self, request: Packed | None) -> bool:
        with self._asking, self._talking():
            self._socket.sendall(pickle.dumps(request))
            return self._answer()

    async def _ask_on_the_loop(self, request: Packed) -> None:
        loop, answered = asyncio.get_running_loop(), asyncio.Event()
        with self._talking():
            self._socket.sendall(pickle.dumps(request))
            loop.add_reader(self._socket.fileno(), answered.set)
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    await answered.wait()
            finally:
                loop.remove_reader(self._socket.fileno())
            self._answer()

    def _answer(self) -> bool:
        answer: bool | BerthError = pickle.load(self._answers)
        if isinstance(answer, BerthError):
            raise answer
        return answer

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise LogUnavailable(f"The process that writes {self._path} has stopped.") from error
