"""The tasks of an array that ended alike, which a folded listing shows as one row."""

from sqlite3 import Connection

import msgspec

from berth.history.entries import Entry, Stored, pack
from berth.model.indexes import write_ranges

_LISTED_INDEXES = 100
_LISTED_RANGES = 8


class TaskGroup(Stored):
    tasks: int = 0
    lowest: list[int] = []
    highest: int = 0
    pods: int = 0
    requests: dict[str, int] = {}

    def add(self, indexes: list[int]) -> None:
        self.tasks += len(indexes)
        self.lowest = sorted(self.lowest + indexes)[:_LISTED_INDEXES]
        self.highest = max(self.highest, *indexes)

    def indexes(self) -> str:
        """Many scattered ones are cut short, and end in an ellipsis."""
        if self.tasks <= len(self.lowest):
            return write_ranges(self.lowest)
        if self.tasks == self.highest - self.lowest[0] + 1:
            return f"{self.lowest[0]}-{self.highest}"
        return ",".join([*write_ranges(self.lowest).split(",")[:_LISTED_RANGES], "…"])


_unpack = msgspec.json.Decoder(TaskGroup).decode


def key_of(task: Entry) -> bytes:
    assert task.end is not None
    ending = task.end.outcome, task.end_reason(), task.end.exit_code
    return pack((task.array, task.array_seq, task.user, task.queue, *ending))


def read_group(database: Connection, key: bytes) -> tuple[int, TaskGroup]:
    """With the number of the row that leads them."""
    row = database.execute("SELECT leader, tasks FROM alike WHERE key = ?", [key]).fetchone()
    return (row[0], _unpack(row[1])) if row else (0, TaskGroup())
