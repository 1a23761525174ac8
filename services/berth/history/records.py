"""Looking up one id."""

from sqlite3 import Connection

import msgspec

from berth.history.entries import Entry, Grant, Run, Tasks, unpack_entry
from berth.history.file import ID_TREE_ROWS
from berth.model.history import Attempt, WorkloadRecord
from berth.model.indexes import read_ranges, split_task_id
from berth.model.quantity import Resources

_RECENT_USES = 8
_ENDED = f"""
WITH RECURSIVE trees (tree) AS (
    SELECT max(number) / {ID_TREE_ROWS} FROM finished
    UNION ALL SELECT tree - 1 FROM trees
    WHERE tree > (SELECT min(number) FROM finished) / {ID_TREE_ROWS})
SELECT entry FROM finished INDEXED BY finished_ids
WHERE number / {ID_TREE_ROWS} IN trees AND id = ?
ORDER BY number / {ID_TREE_ROWS} DESC, number DESC LIMIT ?"""

_unpack_grant = msgspec.json.Decoder(Grant).decode


def read_grant(database: Connection, digest: int) -> Grant:
    row = database.execute("SELECT packed FROM grants WHERE digest = ?", [digest]).fetchone()
    return _unpack_grant(row[0] if row else b"")


def find(database: Connection, id: str) -> WorkloadRecord | None:
    """A live use of the id, or else the last that ended."""
    entry = _live(database, id)
    if entry is None:
        entry = next(iter(_ended(database, id, 1)), None)
        entry = _unannounced_task(database, id, entry) or entry
    return _record(database, entry) if entry else None


def admission_offset(database: Connection, id: str, seq: int) -> int | None:
    """The id may have come into use again since the caller looked it up."""
    entries = [_live(database, id), *_ended(database, id, _RECENT_USES)]
    runs = (run for entry in entries if entry for run in entry.runs)
    return next((run.offset for run in runs if run.seq == seq), None)


def _live(database: Connection, id: str) -> Entry | None:
    row = database.execute("SELECT entry FROM live WHERE id = ?", [id]).fetchone()
    return unpack_entry(row[0]) if row else None


def _ended(database: Connection, id: str, most: int) -> list[Entry]:
    return [unpack_entry(packed) for (packed,) in database.execute(_ENDED, [id, most])]


def _unannounced_task(database: Connection, id: str, ended: Entry | None) -> Entry | None:
    """A large array's tasks are queued over several steps, and are its owner's from the first."""
    parts = split_task_id(id)
    array = _live(database, parts[0]) if parts else None
    if not (parts and array and array.tasks and array.tasks.indexes):
        return None
    if ended and ended.array_seq == array.first_seq:
        return None
    try:
        if not any(parts[1] in each for each in read_ranges(array.tasks.indexes)):
            return None
    except ValueError:  # As a later release may write them.
        return None
    return msgspec.structs.replace(array, id=id, array=array.id, index=parts[1], tasks=None)


def _record(database: Connection, entry: Entry) -> WorkloadRecord:
    tasks = entry.tasks or Tasks()
    record = WorkloadRecord(
        id=entry.id,
        queue=entry.queue,
        class_=entry.class_,
        name=entry.name,
        user=entry.user,
        priority=entry.priority,
        submitted_time=entry.submitted_time,
        first_seq=entry.first_seq,
        last_seq=entry.last_seq,
        attempt=entry.attempt,
        nodes=entry.last_nodes(),
        attempts=[_attempt(run, read_grant(database, run.grant)) for run in entry.runs],
        array=entry.array,
        index=entry.index,
        indexes=tasks.indexes,
        counts=tasks.counts,
        unsuccessful=tasks.unsuccessful,
    )
    if end := entry.end:
        record.outcome, record.finished_time, record.forced = end.outcome, end.time, end.forced
        record.exit_code, record.reason, record.message = end.exit_code, end.reason, end.message
        record.cancelled_by, record.by = end.cancelled_by, end.by
    return record


def _attempt(run: Run, grant: Grant) -> Attempt:
    granted: dict[str, dict[str, int]] = {}
    for flavor, resource, amount in grant.charges:
        granted.setdefault(flavor, {})[resource] = amount
    return Attempt(
        attempt=run.attempt,
        admission_seq=run.seq,
        admitted_time=run.admitted_time,
        released_time=run.released_time,
        reason=run.reason,
        message=run.message,
        nodes=run.nodes,
        granted={flavor: Resources(amounts) for flavor, amounts in granted.items()},
    )
