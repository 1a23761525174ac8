"""The file: its format, how processes share it, and what its failures mean to a user."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from berth.history.entries import Head, pack
from berth.model.errors import BerthError

FORMAT = 1
ID_TREE_ROWS = 65_536

_APPLICATION = b"BRTI"
_APPLICATION_AT = 68
_OPENING_SECONDS = 10.0
_ELSEWHERE = "Give a server another file with --history, or a command another XDG_STATE_HOME."

_SCHEMA = f"""
CREATE TABLE head (head BLOB NOT NULL);
-- `holds` marks those that hold resources.
CREATE TABLE live (id TEXT NOT NULL UNIQUE, holds INTEGER NOT NULL, entry BLOB NOT NULL);
CREATE INDEX holding ON live (holds) WHERE holds;
-- Numbered in the order of their ends. An array has no `state`, since its tasks are listed.
CREATE TABLE finished (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL, name TEXT, user TEXT, queue TEXT NOT NULL,
    class TEXT NOT NULL, state TEXT, reason TEXT, array TEXT, nodes TEXT,
    submitted INTEGER NOT NULL, ended INTEGER NOT NULL, leads INTEGER NOT NULL,
    words TEXT NOT NULL, entry BLOB NOT NULL);
-- In one tree, random ids would make each commit write a page for each workload.
CREATE INDEX finished_ids ON finished (number / {ID_TREE_ROWS}, id);
-- The tasks of an array that ended alike. The last of them `leads`.
CREATE TABLE alike (key BLOB PRIMARY KEY, leader INTEGER NOT NULL, tasks BLOB NOT NULL);
-- The indexes of `finished`, which search.py describes.
CREATE VIRTUAL TABLE facets USING fts5 (
    text, content='', detail=none, columnsize=0, tokenize=ascii);
CREATE VIRTUAL TABLE trigrams USING fts5 (
    text, content='', detail=none, columnsize=0, tokenize='trigram case_sensitive 1');
INSERT INTO facets (facets, rank) VALUES ('automerge', 8);
INSERT INTO trigrams (trigrams, rank) VALUES ('automerge', 8);
CREATE TABLE blocks (
    block INTEGER PRIMARY KEY, submitted INTEGER NOT NULL, ended INTEGER NOT NULL);
CREATE TABLE grants (digest INTEGER PRIMARY KEY, packed BLOB NOT NULL);
-- Attempts, in the order in which they let go. From here on, times are steady.
CREATE TABLE runs (
    number INTEGER PRIMARY KEY, queue TEXT NOT NULL, user TEXT, class TEXT NOT NULL,
    digest INTEGER NOT NULL, began INTEGER NOT NULL, ended INTEGER NOT NULL);
-- Each change of prices, with how many runs had ended by then.
CREATE TABLE prices (time INTEGER NOT NULL, runs INTEGER NOT NULL, prices BLOB NOT NULL);
-- A queue's meters after each minute in which they changed.
CREATE TABLE usage (
    queue TEXT, minute INTEGER, meters BLOB NOT NULL, PRIMARY KEY (queue, minute)) WITHOUT ROWID;
PRAGMA application_id = {int.from_bytes(_APPLICATION)};
PRAGMA user_version = {FORMAT};
"""

_unpack_head = msgspec.json.Decoder(Head).decode


class HistoryError(BerthError):
    """The file cannot be used, and was left alone."""


class Unavailable(HistoryError):
    """It may work later: the disk is full, or another process has the lock."""


class Busy(Unavailable):
    pass


class Damaged(Unavailable):
    """It is an index, and must be built again."""


class IndexFile:
    """Any number of processes read it, and take turns to write. It is created if it is missing.

    `reader` and `writer` are separate, so that a commit can wait for the disk on another thread.
    """

    def __init__(self, path: Path, pool: str) -> None:
        self.path = Path(os.path.realpath(path))
        self._pool = pool
        with ExitStack() as opened, self.explained():
            if not self.path.parent.exists():
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = Path(f"{self.path}-lock")
            self._lock = os.open(lock, os.O_CREAT | os.O_RDWR, 0o600)
            opened.callback(os.close, self._lock)
            try:
                self._open()
            except Damaged:
                with self._locked():
                    self.set_aside()
                self._open()
            self.reader = opened.enter_context(self.connection())
            self.writer = opened.enter_context(self.connection())
            # A power cut may lose the last commits, and their decisions are then read again.
            self.writer.execute("PRAGMA synchronous = NORMAL")
            self.writer.execute("PRAGMA secure_delete = OFF")
            self.writer.execute("PRAGMA journal_size_limit = 33554432")
            self.writer.execute("PRAGMA wal_autocheckpoint = 4000")
            self.writer.execute("PRAGMA cache_size = -16000")
            self.close = opened.pop_all().close

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        database = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw",
            uri=True,
            timeout=0.05,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            yield database
        finally:
            database.close()

    @contextmanager
    def reading(self, database: sqlite3.Connection | None = None) -> Iterator[sqlite3.Connection]:
        """One snapshot, which waits for no writer."""
        database = database or self.reader
        with self.explained(), database:
            database.execute("BEGIN")
            yield database

    def is_replaced(self) -> bool:
        """Whether the file was deleted or set aside since it was opened."""
        try:
            return not os.path.samestat(self._identity, self.path.stat())
        except FileNotFoundError:
            return True

    def try_lock(self) -> bool:
        """SQLite before 3.51.3 can lose commits if one process writes while another checkpoints."""
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(self) -> None:
        fcntl.flock(self._lock, fcntl.LOCK_UN)

    def set_aside(self) -> None:
        """With the lock. It may hold the only trace of expired decisions, so it is not deleted."""
        if self.is_replaced():
            return
        with self.explained():
            for suffix in "-shm", "-wal":
                Path(f"{self.path}.old{suffix}").unlink(missing_ok=True)
            for suffix in "-shm", "-wal", "":
                with suppress(FileNotFoundError):
                    Path(f"{self.path}{suffix}").replace(f"{self.path}.old{suffix}")

    def busy(self) -> Busy:
        return Busy(
            f"Another process keeps the history index {self.path} locked. "
            "If it is suspended, resume it or end it."
        )

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except msgspec.DecodeError as error:
            raise self._damaged() from error
        except OSError as error:
            raise self._unusable(error.strerror) from error
        except sqlite3.Error as error:
            match getattr(error, "sqlite_errorcode", 0) & 0xFF:
                case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_PROTOCOL:
                    raise self.busy() from error
                case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                    raise self._unusable("its disk is full, over a quota or failing") from error
                case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
                    raise self._unusable(str(error)) from error
                case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB | sqlite3.SQLITE_CONSTRAINT:
                    raise self._damaged() from error
            raise

    @contextmanager
    def _locked(self) -> Iterator[None]:
        deadline = time.monotonic() + _OPENING_SECONDS
        while not self.try_lock():
            if time.monotonic() > deadline:
                raise self.busy()
            time.sleep(0.005)
        try:
            yield
        finally:
            self.unlock()

    def _open(self) -> None:
        if self._is_missing():
            with self._locked():
                if self._is_missing():
                    self._create()
        self._identity = self.path.stat()
        try:
            with self.explained(), self.connection() as database:
                database.execute(f"PRAGMA busy_timeout = {_OPENING_SECONDS * 1000:.0f}")
                self._check(database)
        except Damaged:
            with self.path.open("rb") as file:
                file.seek(_APPLICATION_AT)
                if file.read(len(_APPLICATION)) != _APPLICATION:
                    raise self._foreign() from None
            raise

    def _is_missing(self) -> bool:
        if self.path.exists() and not self.path.is_file():
            raise self._foreign()
        return not (self.path.exists() and self.path.stat().st_size)

    def _create(self) -> None:
        """Whole and then renamed, so that a crash leaves no file that cannot be told for ours."""
        draft = Path(f"{self.path}-new")
        for left in draft, Path(f"{self.path}-wal"), Path(f"{self.path}-shm"):
            left.unlink(missing_ok=True)
        draft.touch(0o600)
        database = sqlite3.connect(draft, isolation_level=None)
        try:
            database.executescript(f"PRAGMA journal_mode = MEMORY; BEGIN; {_SCHEMA}")
            database.execute("INSERT INTO head VALUES (?)", [pack(Head(self._pool))])
            database.commit()
            database.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                raise
            raise HistoryError(
                "The history index needs SQLite 3.34 or later with FTS5, and this Python has "
                f"{sqlite3.sqlite_version} ({error}). Use another build of Python."
            ) from error
        finally:
            database.close()
        draft.replace(self.path)

    def _check(self, database: sqlite3.Connection) -> None:
        if database.execute("PRAGMA application_id").fetchone()[0] != int.from_bytes(_APPLICATION):
            raise self._foreign()
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise HistoryError(
                f"{self.path} is a history index of format {version}, and this Berth reads up to "
                f"format {FORMAT}. Upgrade Berth. {_ELSEWHERE}"
            )
        if (pool := read_head(database).pool) != self._pool:
            raise HistoryError(f"{self.path} is the history of the pool {pool}. {_ELSEWHERE}")

    def _foreign(self) -> HistoryError:
        return HistoryError(
            f"{self.path} is not a history index, and was left alone. If it was one, delete it. "
            f"{_ELSEWHERE}"
        )

    def _damaged(self) -> Damaged:
        return Damaged(f"The history index {self.path} is damaged, and is being built again.")

    def _unusable(self, why: str | None) -> Unavailable:
        return Unavailable(f"Cannot use the history index {self.path}: {why}. {_ELSEWHERE}")


def read_head(database: sqlite3.Connection) -> Head:
    row = database.execute("SELECT head FROM head").fetchone()
    return _unpack_head(row[0] if row else b"")
