"""The embedded log: one SQLite file, shared by the processes and pools of one machine."""

from berth.log.sqlite.log import SqliteLog

__all__ = ["SqliteLog"]
