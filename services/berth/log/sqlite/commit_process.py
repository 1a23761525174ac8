"""The child process that makes a leader's writes.

A process that is suspended inside a transaction keeps SQLite's one write lock, and then no
standby could take over. So a leader never takes the lock. It hands each whole batch to this
process, which has a session of its own, and finishes the transaction whatever befalls its
parent. When the parent leaves or dies, it frees the lease and exits.
"""

import os
import pickle
import select
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from berth.log.base import Fenced
from berth.log.sqlite.chunks import Packed, append, now_ms
from berth.log.sqlite.database import Database
from berth.log.sqlite.failures import Locked
from berth.log.sqlite.trimming import trim
from berth.log.sqlite.wakeup import wake_readers
from berth.model.errors import BerthError

# A holder that has not renewed its lease for this long, by the standby's own clock, loses it.
LEASE_SECONDS = 5.0
_TRIM_EVERY_SECONDS = 10.0
_TRIM_SLICE_SECONDS = 0.002


class Committer:
    def __init__(self, database: Database, pool: str, role: str) -> None:
        self._database = database
        self._pool = pool
        self._role = role
        self._name = f"{os.getppid()}-{os.urandom(8).hex()}"
        self._is_leader = False
        self._last_seen: object = None
        self._seen_at = 0.0
        self._written: set[str] = set()
        self._trimming: Iterator[None] | None = None
        self._trim_at = 0.0

    @property
    def is_trimming(self) -> bool:
        return self._trimming is not None

    def acquire_lease(self) -> bool:
        """Take the lease if it is free, or if its holder has fallen silent."""
        try:
            with self._database.reading():
                seen = self._holder()
        except Locked:
            return False
        if seen != self._last_seen:
            self._last_seen, self._seen_at = seen, time.monotonic()
        if seen is not None and time.monotonic() - self._seen_at < LEASE_SECONDS:
            return False
        with self._database.writing():
            if self._holder() != seen:
                return False
            self._database.execute(
                "REPLACE INTO seats VALUES (?, ?, ?, 0)", (self._pool, self._role, self._name)
            )
        self._is_leader = True
        return True

    def commit(self, packed: Packed) -> None:
        """Append if the lease is still ours. Every commit, even an empty one, renews it."""
        with self._database.writing(durable=bool(packed)):
            self._is_leader = (
                self._database.execute(
                    "UPDATE seats SET beats = beats + 1 WHERE holder = ?", (self._name,)
                ).rowcount
                > 0
            )
            if not self._is_leader:
                raise Fenced(f"Another {self._role} has taken over the pool {self._pool}.")
            append(self._database, self._pool, packed)
        if packed:
            self._written.update(packed)
            wake_readers(self._database.path, self._pool, packed)

    def trim_a_slice(self) -> None:
        """Do a slice of trimming, if any is due."""
        if not self._is_leader:
            self._trimming = None
            return
        now = time.monotonic()
        if self._trimming is None:
            if now < self._trim_at or not self._written:
                return
            self._trim_at = now + _TRIM_EVERY_SECONDS
            self._trimming = trim(self._database, self._pool, self._written, now_ms())
        # The next commit meets the same lock or full disk, and has someone to tell.
        with suppress(BerthError):
            for _ in self._trimming:
                if time.monotonic() - now > _TRIM_SLICE_SECONDS:
                    return
        self._trimming = None

    def close(self) -> None:
        if self._is_leader:
            with suppress(BerthError), self._database.writing(durable=False):
                self._database.execute("DELETE FROM seats WHERE holder = ?", (self._name,))
        self._database.close()

    def _holder(self) -> object:
        return self._database.execute(
            "SELECT holder, beats FROM seats WHERE pool = ? AND role = ?", (self._pool, self._role)
        ).fetchone()


def serve(parent: socket.socket, committer: Committer) -> None:
    """Answer one request at a time: None to ask for the lease, or a batch to commit."""
    requests = parent.makefile("rb")
    incoming = select.poll()
    incoming.register(parent, select.POLLIN)
    while True:
        # The pause between slices lets other processes have the write lock.
        if not committer.is_trimming or incoming.poll(2):
            request = pickle.load(requests)
            answer: bool | BerthError = True
            try:
                if request is None:
                    answer = committer.acquire_lease()
                else:
                    committer.commit(request)
            except BerthError as error:
                answer = error
            parent.sendall(pickle.dumps(answer))
        committer.trim_a_slice()


def main(path: str, pool: str, role: str) -> None:
    # A service manager signals all of a service's processes, and the parent has a last commit.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = socket.socket(fileno=sys.stdin.fileno())
    try:
        committer = Committer(Database(Path(path)), pool, role)
    except BerthError as error:
        parent.sendall(pickle.dumps(error))
        return
    try:
        with suppress(EOFError, pickle.UnpicklingError, ConnectionError):
            serve(parent, committer)
    finally:
        committer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
