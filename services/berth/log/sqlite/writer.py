"""A leader's end of the line to its scribe."""

import asyncio
import os
import pickle
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from berth.log.base import Batch, Fenced, LogUnavailable, Writer
from berth.log.sqlite.chunks import Packed, pack
from berth.log.sqlite.database import LOCK_DEADLINE_SECONDS, Locked
from berth.model.errors import BerthError

_BEAT_SECONDS = 1.0
_STAND_SECONDS = 0.1
_ANSWER_SECONDS = 4 * LOCK_DEADLINE_SECONDS


class SqliteWriter(Writer):
    def __init__(self, path: Path, pool: str, role: str) -> None:
        self._path = path
        self._line, theirs = socket.socketpair()
        with theirs:
            self._scribe = subprocess.Popen(
                [sys.executable, "-P", "-m", "berth.log.sqlite.scribe", str(path), pool, role],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,
            )
        self._line.settimeout(_ANSWER_SECONDS)
        self._answers = self._line.makefile("rb")
        self._turn = threading.Lock()
        self._spent = threading.Event()

    async def take_seat(self) -> None:
        while not await asyncio.to_thread(self._ask, None):
            await asyncio.sleep(_STAND_SECONDS)
        # On a thread, so that a long recovery, which keeps the event loop, does not lose the seat.
        threading.Thread(target=self._beat, name="berth-seat", daemon=True).start()

    async def commit(self, batch: Batch) -> None:
        if self._spent.is_set():
            raise Fenced("This writer gave up its seat after an error.")
        try:
            await asyncio.to_thread(self._ask, pack(batch))
        except BaseException:
            self._spent.set()
            raise

    async def leave(self) -> None:
        self._spent.set()
        with suppress(OSError):
            self._line.shutdown(socket.SHUT_RDWR)
        await asyncio.to_thread(self._reap)

    def _reap(self) -> None:
        with self._turn:
            self._answers.close()
            self._line.close()
        try:
            self._scribe.wait(5)
        except subprocess.TimeoutExpired:
            self._scribe.kill()
            self._scribe.wait()

    def _beat(self) -> None:
        # Any other failure will meet the next commit too.
        with suppress(BerthError):
            while not self._spent.wait(_BEAT_SECONDS):
                with suppress(Locked):
                    self._ask({})

    def _ask(self, request: Packed | None) -> bool:
        try:
            with self._turn:
                self._line.sendall(pickle.dumps(request))
                answer: bool | BerthError = pickle.load(self._answers)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise LogUnavailable(f"The process that writes {self._path} has stopped.") from error
        if isinstance(answer, BerthError):
            raise answer
        return answer
