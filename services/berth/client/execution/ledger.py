"""An executor's own record of the attempts that it has started, which outlasts its death."""

import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from berth.client.values import Admission
from berth.model.decisions import Admitted
from berth.model.errors import BerthError
from berth.model.events import Completed, Stopped
from berth.wire.codec import decoder, encode, tolerant_decoder

Ending = Stopped | Completed

VERSION = 2
# Released attempts are remembered for a while, since an MQTT broker can replay a stale list.
_KEPT_RELEASED = 10_000
_WINDOW_MILLIS = 1000

# An id may be used again, so the admission's `seq` and `time` identify an attempt.
_SCHEMA = f"""
BEGIN;
CREATE TABLE IF NOT EXISTS held (
    seq INTEGER, time INTEGER, admitted BLOB, ending BLOB, PRIMARY KEY (seq, time));
CREATE TABLE IF NOT EXISTS released (seq INTEGER, time INTEGER, ending BLOB, UNIQUE (seq, time));
CREATE TABLE windows (boot TEXT PRIMARY KEY, since INTEGER, until INTEGER);
PRAGMA user_version = {VERSION};
COMMIT;
"""

_decode_admitted: Callable[[bytes], Admitted] = tolerant_decoder(Admitted)
_decode_ending: Callable[[bytes], Ending] = decoder(Ending)


class LedgerError(BerthError):
    """The ledger cannot be read or written."""


class Ledger:
    """Open in one process at a time. Each write outlasts the process's death when it returns.

    Only `begin` and `sync` wait for the disk, after which all writes outlast a power cut too.

    With a `boot_id`, `begin` waits only once for each second of admissions. It writes down that
    window of their times, and after a power cut any admission in it counts as started.
    """

    def __init__(self, path: Path, boot_id: str | None = None) -> None:
        self._path = path
        self._boot_id = boot_id
        self._window = range(0)
        self._durable: bool | None = None
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as stack:
            lock = stack.enter_context(path.with_name(f"{path.name}.lock").open("a"))
            os.fchmod(lock.fileno(), 0o600)  # Whoever can open it can hold it.
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BerthError(
                    f"{path} is in use by another agent or executor: stop that one, or give each "
                    "its own name or directory"
                ) from None
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))  # Payloads may hold secrets.
            self._db = sqlite3.connect(path)
            stack.callback(self._db.close)
            self._prepare()
            self._earlier_windows = self._windows_of_other_boots()
            self.close = stack.pop_all().close

    def held(self) -> list[tuple[Admitted, Ending | None]]:
        """The attempts that were started and, as last heard, hold resources."""
        with self._transaction() as db:
            rows = db.execute("SELECT admitted, ending FROM held").fetchall()
        return [(_decode_admitted(row[0]), row[1] and _decode_ending(row[1])) for row in rows]

    def released_ending(self, admitted: Admitted) -> Ending | None:
        with self._transaction() as db:
            query = "SELECT ending FROM released WHERE seq = ? AND time = ?"
            row = db.execute(query, (admitted.seq, admitted.time)).fetchone()
        return _decode_ending(row[0]) if row else None

    def begin(self, admissions: Sequence[Admitted]) -> None:
        window = self._window
        is_covered = all(admitted.time in window for admitted in admissions)
        with self._transaction(durable=not is_covered) as db:
            rows = [(admitted.seq, admitted.time, encode(admitted)) for admitted in admissions]
            db.executemany("INSERT INTO held VALUES (?, ?, ?, NULL)", rows)
            if self._boot_id and not is_covered:
                since = max(admitted.time for admitted in admissions)
                window = range(since, since + _WINDOW_MILLIS)
                row = self._boot_id, window.start, window.stop
                db.execute("REPLACE INTO windows VALUES (?, ?, ?)", row)
        self._window = window

    def may_have_lost(self, admitted: Admitted) -> bool:
        """Whether a power cut may have taken the record of this attempt's start."""
        return any(admitted.time in window for window in self._earlier_windows)

    def end(self, admission: Admission, ending: Ending) -> None:
        with self._transaction() as db:
            query = "UPDATE held SET ending = ? WHERE seq = ? AND time = ?"
            db.execute(query, (encode(ending), admission.seq, admission.time))

    def release(self, admissions: Sequence[Admission]) -> None:
        """Put away attempts that have ended and hold nothing any more."""
        keys = [(admission.seq, admission.time) for admission in admissions]
        with self._transaction() as db:
            source = "FROM held WHERE seq = ? AND time = ?"
            db.executemany(f"INSERT INTO released SELECT seq, time, ending {source}", keys)
            db.executemany(f"DELETE {source}", keys)
            db.execute(
                "DELETE FROM released WHERE rowid <= (SELECT max(rowid) FROM released) - ?",
                (_KEPT_RELEASED,),
            )

    def sync(self) -> None:
        with self._transaction(durable=True) as db:
            db.execute(f"PRAGMA user_version = {VERSION}")  # A write, so that there is a commit.

    def _prepare(self) -> None:
        with self._transaction() as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise BerthError(
                    f"{self._path} has format {version}, and this Berth reads up to {VERSION}: "
                    "upgrade Berth"
                )
            db.execute("PRAGMA journal_mode = WAL")
            if version < VERSION:
                db.executescript(_SCHEMA)

    def _windows_of_other_boots(self) -> list[range]:
        with self._transaction() as db:
            query = "SELECT since, until FROM windows WHERE boot IS NOT ?"
            return [range(*row) for row in db.execute(query, (self._boot_id,))]

    @contextmanager
    def _transaction(self, *, durable: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            if durable is not self._durable:
                self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._durable = durable
            with self._db:
                yield self._db
        except sqlite3.Error as error:
            raise LedgerError(
                f"{self._path}: {error}. Free some disk space or restore the file: without it, "
                "attempts that hold resources would be started again"
            ) from None
