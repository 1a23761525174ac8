"""The file: its format, its locks and its transactions."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from berth.backoff import Backoff
from berth.log.base import LogError
from berth.log.sqlite.failures import Locked, NotALog, explain, locked, not_a_log
from berth.log.sqlite.machine_lock import MachineLock

APPLICATION_ID = int.from_bytes(b"BRTH")
FORMAT = 1
LOCK_BACKOFF = Backoff(0.0002, 0.004)
LOCK_DEADLINE_SECONDS = 15.0
_SMALLEST_DATABASE_BYTES = 512

_SCHEMA = (
    """CREATE TABLE topics (
        id INTEGER PRIMARY KEY,
        pool TEXT NOT NULL,
        name TEXT NOT NULL,
        start_offset INTEGER NOT NULL DEFAULT 0,
        end_offset INTEGER NOT NULL DEFAULT 0,
        compacted_offset INTEGER NOT NULL DEFAULT 0,
        compacted_bytes INTEGER NOT NULL DEFAULT 0,
        UNIQUE (pool, name))""",
    """CREATE TABLE chunks (
        id INTEGER PRIMARY KEY,
        topic INTEGER NOT NULL,
        end_offset INTEGER NOT NULL,
        time INTEGER NOT NULL,
        offsets BLOB,
        messages BLOB NOT NULL,
        UNIQUE (topic, end_offset))""",
    """CREATE TABLE seats (
        pool TEXT NOT NULL,
        role TEXT NOT NULL,
        holder TEXT NOT NULL,
        beats INTEGER NOT NULL,
        PRIMARY KEY (pool, role)) WITHOUT ROWID""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)

# Closing any descriptor of a file drops all of the process's locks on it, SQLite's included.
_creating = threading.Lock()


class Database:
    """One connection, for one thread at a time. Opening creates the file if it is missing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        _create_private(path)
        with ExitStack() as opened:
            machine_lock = opened.enter_context(_locked_to_this_machine(path))
            with self._explained():
                # SQLite's own wait sleeps up to 100 ms at a time, and so loses to a busy writer.
                self._connection = sqlite3.connect(
                    path, timeout=0, isolation_level=None, check_same_thread=False
                )
            opened.callback(self._connection.close)
            # Kept open after the first write, so a process with no files to spare can still write.
            self._lock: int | None = None
            opened.callback(lambda: None if self._lock is None else os.close(self._lock))
            self.execute = self._connection.execute
            try:
                _wait_for_lock(self._prepare)
            except NotALog:
                machine_lock.file.unlink(missing_ok=True)
                raise
            self.close = opened.pop_all().close

    @contextmanager
    def reading(self) -> Iterator[None]:
        """One snapshot. It waits for no writer, but raises `Locked` during crash recovery."""
        with self._explained(), self._connection:
            self.execute("BEGIN")
            yield

    @contextmanager
    def writing(self, *, durable: bool = True, wait: bool = True) -> Iterator[None]:
        # SQLite before 3.51.3 can lose commits if one connection writes while another checkpoints.
        # A checkpoint runs inside a commit, so a lock of our own around it keeps the two apart.
        lock = self._lock = _open_lock(self.path) if self._lock is None else self._lock

        def begin() -> None:
            with self._explained():
                _take_lock(self.path, lock)
                self.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self.execute("BEGIN IMMEDIATE")

        try:
            if wait:
                _wait_for_lock(begin)
            else:
                begin()
            with self._explained(), self._connection:
                yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)

    def _prepare(self) -> None:
        # Look before any write, so that someone else's database is left as it is.
        with self.reading():
            is_new = self._is_new()
        with self._explained():
            self.execute("PRAGMA journal_size_limit = 33554432")
            self.execute("PRAGMA secure_delete = OFF")
            if not is_new:
                # A copy made with VACUUM INTO has lost its journal mode.
                self.execute("PRAGMA journal_mode = WAL")
                return
            self.execute("PRAGMA auto_vacuum = INCREMENTAL")
            self.execute("PRAGMA journal_mode = WAL")
        with self.writing():
            if self._is_new():
                for statement in _SCHEMA:
                    self.execute(statement)

    def _is_new(self) -> bool:
        (application,) = self.execute("PRAGMA application_id").fetchone()
        (version,) = self.execute("PRAGMA user_version").fetchone()
        if application == 0 and not self.execute("SELECT 1 FROM sqlite_master").fetchall():
            return True
        if application != APPLICATION_ID:
            raise not_a_log(self.path)
        if version > FORMAT:
            raise LogError(
                f"{self.path} is a log of format {version}, and this Berth reads up to format "
                f"{FORMAT}. Upgrade Berth, or name another file with --bus."
            )
        return False

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            explanation = explain(self.path, error)
            if explanation is None:
                raise
            raise explanation from error


def _wait_for_lock(take: Callable[[], None]) -> None:
    LOCK_BACKOFF.retry_blocking(take, Locked, seconds=LOCK_DEADLINE_SECONDS)


@contextmanager
def _locked_to_this_machine(path: Path) -> Iterator[MachineLock]:
    with ExitStack() as stack:
        try:
            machine_lock = MachineLock(path)
            stack.callback(machine_lock.release)
            LOCK_BACKOFF.retry_blocking(
                machine_lock.acquire, BlockingIOError, seconds=LOCK_DEADLINE_SECONDS
            )
        except BlockingIOError:
            raise locked(path) from None
        except OSError as error:
            raise LogError(
                f"Cannot open the log {path}: {error.strerror}. Even a reader needs to write "
                "and lock files in its directory. Name a file on a local disk with --bus."
            ) from error
        yield machine_lock


def _open_lock(path: Path) -> int:
    try:
        return os.open(f"{path}-lock", os.O_CREAT | os.O_RDWR, 0o600)
    except OSError as error:
        raise LogError(f"Cannot write the log {path}: {error.strerror}.") from error


def _take_lock(path: Path, lock: int) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise locked(path) from None


def _create_private(path: Path) -> None:
    try:
        with _creating, suppress(FileExistsError):
            if not path.parent.exists():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        # SQLite would take a very short file for an empty one, and write over it.
        if not path.is_file() or 0 < path.stat().st_size < _SMALLEST_DATABASE_BYTES:
            raise not_a_log(path)
    except OSError as error:
        raise LogError(
            f"Cannot create the log {path}: {error.strerror}. Name another file with --bus."
        ) from error
