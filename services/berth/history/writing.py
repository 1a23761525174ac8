"""Writes decisions into the index, within a transaction that the caller holds."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from sqlite3 import Connection
from typing import TypeVar

from berth.history import search
from berth.history.entries import Entry, Head, pack, unpack_entry
from berth.history.fold import MINUTE, Fold, ids_needed
from berth.history.records import read_grant
from berth.history.search import SEGMENT
from berth.history.task_groups import key_of, read_group
from berth.history.usage import write_usage
from berth.model.decisions import AnyDecision
from berth.model.limits import LATEST_TIME

T = TypeVar("T")

# Past these, the oldest finished workloads and the oldest attempts are forgotten.
MAX_FINISHED = 5_000_000
MAX_RUNS = 10_000_000

_PIECE = 128

# A long call that is all SQLite's, and so is best made on another thread.
Job = Callable[[], None]


def write(
    database: Connection, head: Head, decisions: Sequence[tuple[AnyDecision, int]]
) -> Iterator[Job | None]:
    """Takes each decision with its offset, and moves `head` on.

    It yields between small pieces of work. A job that it yields must be done before it goes on.
    """
    fold = Fold(head)
    asked: set[str] = set()
    stored: dict[str, tuple[int, bytes]] = {}
    for piece in _pieces(decisions):
        ids = ids_needed([decision for decision, _ in piece]) - asked
        asked |= ids
        select = f"SELECT id, rowid, entry FROM live WHERE id IN ({','.join('?' * len(ids))})"
        for id_, row, packed in database.execute(select, list(ids)):
            stored[id_], fold.live[id_] = (row, packed), unpack_entry(packed)
        for decision, offset in piece:
            fold.apply(decision, offset)
        yield None
    database.executemany("INSERT OR IGNORE INTO grants VALUES (?, ?)", fold.grants.items())
    yield from _write_live(database, fold.live, stored)
    for entries in _pieces(fold.ended):
        yield from _write_finished(database, head, entries)
    for runs in _pieces(fold.runs):
        database.executemany("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", runs)
        yield None
    yield from write_usage(database, fold.usage)
    _write_prices(database, fold)
    if fold.runs and head.runs > MAX_RUNS:
        _forget_runs(database, head, {queue for queue, _, _ in fold.usage})
    write_head(database, head)


def write_head(database: Connection, head: Head) -> None:
    database.execute("UPDATE head SET head = ?", [pack(head)])


def _pieces(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _PIECE] for start in range(0, len(items), _PIECE))


def _write_live(
    database: Connection, live: dict[str, Entry], stored: dict[str, tuple[int, bytes]]
) -> Iterator[None]:
    for gone in _pieces([[row] for id_, (row, _) in stored.items() if id_ not in live]):
        database.executemany("DELETE FROM live WHERE rowid = ?", gone)
        yield
    for entries in _pieces(list(live.values())):
        new, changed = [], []
        for entry in entries:
            holds, packed = int(entry.holding() is not None), pack(entry)
            if (before := stored.get(entry.id)) is None:
                new.append((entry.id, holds, packed))
            elif packed != before[1]:
                changed.append((holds, packed, before[0]))
        database.executemany("INSERT INTO live VALUES (?, ?, ?)", new)
        database.executemany("UPDATE live SET holds = ?, entry = ? WHERE rowid = ?", changed)
        yield


def _write_finished(
    database: Connection, head: Head, entries: Sequence[Entry]
) -> Iterator[Job | None]:
    first = head.finished
    head.finished += len(entries)
    rows = map(_row, range(first, head.finished), entries)
    database.executemany(f"INSERT INTO finished VALUES ({','.join('?' * 15)})", rows)
    _count_groups(database, enumerate(entries, first))
    yield None
    for low in range(first - first % SEGMENT, head.finished - SEGMENT + 1, SEGMENT):
        yield partial(search.index_segment, database, low)
        if (oldest := low - MAX_FINISHED // SEGMENT * SEGMENT) >= 0:
            yield from _forget_finished(database, oldest)


def _row(number: int, entry: Entry) -> tuple[object, ...]:
    end, runs = entry.end, entry.runs
    assert end is not None
    nodes = [node for run in runs for node in run.nodes]
    if end.nodes or len(runs) > 1:
        nodes = list(dict.fromkeys([*nodes, *(end.nodes or ())]))
    submitted = entry.submitted_time
    return (
        number,
        entry.id,
        entry.name,
        entry.user,
        entry.queue,
        entry.class_,
        None if entry.tasks else end.outcome.lower(),
        entry.end_reason(),
        entry.array,
        pack(nodes).decode() if nodes else None,
        submitted if 0 <= submitted <= LATEST_TIME else end.time,
        end.time,
        int(entry.array is None),
        search.words_of(entry.id, entry.name, entry.user, entry.queue),
        pack(entry),
    )


def _count_groups(database: Connection, entries: Iterable[tuple[int, Entry]]) -> None:
    groups: dict[bytes, list[Entry]] = {}
    leaders: dict[bytes, int] = {}
    for number, entry in entries:
        if entry.array is not None:
            groups.setdefault(key := key_of(entry), []).append(entry)
            leaders[key] = number
    for key, tasks in groups.items():
        former, group = read_group(database, key)
        leads = [(0, former)] if group.tasks else []
        group.add([task.index or 0 for task in tasks])
        for digest, count in Counter(task.runs[-1].grant for task in tasks if task.runs).items():
            grant = read_grant(database, digest)
            group.pods += count * grant.pods
            for resource, amount in grant.requests.items():
                group.requests[resource] = group.requests.get(resource, 0) + count * amount
        leads.append((1, leaders[key]))
        database.executemany("UPDATE finished SET leads = ? WHERE number = ?", leads)
        database.execute("REPLACE INTO alike VALUES (?, ?, ?)", [key, leaders[key], pack(group)])


def _write_prices(database: Connection, fold: Fold) -> None:
    for time, runs, prices in fold.prices:
        last = database.execute("SELECT prices FROM prices ORDER BY rowid DESC LIMIT 1").fetchone()
        if last != (pack(prices),):
            database.execute("INSERT INTO prices VALUES (?, ?, ?)", [time, runs, pack(prices)])


def _forget_finished(database: Connection, low: int) -> Iterator[Job]:
    leaders = "SELECT entry FROM finished WHERE number < ? AND leads AND array IS NOT NULL"
    keys = [[key_of(unpack_entry(each))] for (each,) in database.execute(leaders, [low + SEGMENT])]
    database.executemany("DELETE FROM alike WHERE key = ?", keys)
    yield partial(search.forget_segment, database, low)


def _forget_runs(database: Connection, head: Head, queues: Iterable[str]) -> None:
    """Bills and charts then begin where the last run that is forgotten ended."""
    last = [head.runs - MAX_RUNS]
    (head.first_time,) = database.execute(
        "SELECT ended FROM runs WHERE number = ?", last
    ).fetchone()
    database.execute("DELETE FROM runs WHERE number <= ?", last)
    latest = "SELECT max(minute) FROM usage WHERE queue = ?1 AND minute < ?2"
    database.executemany(
        f"DELETE FROM usage WHERE queue = ?1 AND minute < ({latest})",
        [(queue, (head.first_time or 0) // MINUTE) for queue in queues],
    )
