"""What SQLite's errors mean to a user, and whether waiting could mend them."""

import sqlite3
from pathlib import Path

from berth.log.base import LogError, LogUnavailable


class Locked(LogUnavailable):
    """Another process has the lock that was needed."""


class NotALog(LogError):
    pass


def locked(path: Path) -> Locked:
    return Locked(f"Another process keeps {path} locked. If it is suspended, resume it or end it.")


def not_a_log(path: Path) -> LogError:
    return NotALog(f"{path} is not a Berth log, and was left alone. Name another file with --bus.")


def explain(path: Path, error: sqlite3.Error) -> LogError | LogUnavailable | None:
    code = getattr(error, "sqlite_errorcode", 0)
    if code == sqlite3.SQLITE_IOERR_SHMSIZE:  # No room for the index that even a reader needs.
        code = sqlite3.SQLITE_FULL
    match code & 0xFF:
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_PROTOCOL:
            return locked(path)
        case sqlite3.SQLITE_FULL:
            return LogError(
                f"The disk that holds {path} is full. All that was committed is safe. "
                "Free some space, and start again."
            )
        case sqlite3.SQLITE_IOERR:
            return LogError(
                f"Cannot read or write {path}: the disk is full, over a quota or failing "
                f"({error.sqlite_errorname}). Free some space or mend it, and start again."
            )
        case sqlite3.SQLITE_NOTADB:
            return not_a_log(path)
        case sqlite3.SQLITE_CORRUPT:
            return damaged(path)
        case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
            return LogError(
                f"Cannot open the log {path}: {error}. "
                "Even a reader needs the right to write the file and its directory."
            )
    return None


def damaged(path: Path) -> LogError:
    return LogError(f"The log {path} is damaged. Restore it from a backup, or name another file.")
