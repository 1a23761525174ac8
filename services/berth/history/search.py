"""Pages of finished work.

Three indexes each propose the next rows that could match, and the rows of whichever reaches
furthest back are checked. So a query is as quick as its best index, and each step is bounded.

    facets     for each row, a token for its state, user, queue, class, reason, array and nodes
    trigrams   for each block of rows, the trigrams of their ids, names, users and queues
    blocks     for each block, its first submission and its last end

They are written many rows at a time, which is several times cheaper. The newest are just scanned.
"""

from collections.abc import Iterator, Sequence
from sqlite3 import Connection
from time import monotonic
from typing import NamedTuple, get_args

from berth.history.entries import Entry, pack, unpack_entry
from berth.history.records import read_grant
from berth.history.task_groups import key_of, read_group
from berth.model.errors import BerthError
from berth.model.listings import EndState, WorkloadPage, WorkloadQuery
from berth.model.quantity import Resources
from berth.model.status import WorkloadStatus

BLOCK = 32
# Rows are indexed, and forgotten, so many at a time.
SEGMENT = 32 * BLOCK

_STEP_ROWS = 2048
# Two common facets that never meet are walked in full, so a step looks only so far back.
_FACET_REACH = 100_000
_PAGE_SECONDS = 0.025
_MAX_TRIGRAMS = 24
_MAX_QUEUE_TOKENS = 32
_MAX_CURSOR_DIGITS = 18
_END_STATES = frozenset(get_args(EndState))

_FACETS = """
SELECT {} number, 's' || hex(state) || ' u' || hex(user) || ' q' || hex(queue)
    || ' c' || hex(class) || ' r' || hex(reason) || ' a' || hex(array) || iif(leads, ' lead', '')
    || iif(nodes IS NULL, '', (SELECT group_concat(' n' || hex(value), '') FROM json_each(nodes)))
FROM finished WHERE number >= :low AND number < :high AND state IS NOT NULL"""
_BLOCKS = f"""
WITH RECURSIVE wanted (block) AS (
    SELECT :low / {BLOCK} UNION ALL SELECT block + 1 FROM wanted WHERE block + 1 < :high / {BLOCK})
"""
_OF_BLOCK = f"FROM finished WHERE number >= block * {BLOCK} AND number < (block + 1) * {BLOCK}"
_TRIGRAMS = f"{_BLOCKS} SELECT {{}} block, (SELECT group_concat(words, '') {_OF_BLOCK}) FROM wanted"


def words_of(id: str, name: str | None, user: str | None, queue: str) -> str:
    """What a search looks in. With two line breaks, even a prefix of one letter is a trigram."""
    return _plain(f"\n\n{id}\n{name or ''}\n{user or ''}\n{queue}")


def _plain(text: str) -> str:
    return text.casefold().replace("\0", "\ufffd")  # SQLite's functions stop at a NUL.


def index_segment(database: Connection, low: int) -> None:
    rows = {"low": low, "high": low + SEGMENT}
    database.execute(f"INSERT INTO facets (rowid, text) {_FACETS.format('')}", rows)
    database.execute(f"INSERT INTO trigrams (rowid, text) {_TRIGRAMS.format('')}", rows)
    times = f"(SELECT min(submitted) {_OF_BLOCK}), (SELECT max(ended) {_OF_BLOCK})"
    database.execute(f"INSERT INTO blocks {_BLOCKS} SELECT block, {times} FROM wanted", rows)


def forget_segment(database: Connection, low: int) -> None:
    rows = {"low": low, "high": low + SEGMENT}
    for table, texts in ("facets", _FACETS), ("trigrams", _TRIGRAMS):
        deletions = texts.format("'delete',")
        database.execute(f"INSERT INTO {table} ({table}, rowid, text) {deletions}", rows)
    database.execute(f"DELETE FROM blocks WHERE block < :high / {BLOCK}", rows)
    database.execute("DELETE FROM finished WHERE number < :high", rows)


class _Step(NamedTuple):
    """Nothing from `low` up can match, but for `rows`."""

    low: int
    rows: Sequence[int]


class Search:
    def __init__(self, database: Connection, query: WorkloadQuery) -> None:
        self._database, self._query = database, query
        states = set() if "finished" in query.state else _END_STATES.intersection(query.state)
        self._conditions = ["state IS NOT NULL"]
        self._values: dict[str, object] = {}
        self._facets: list[str] = []
        self._phrases: list[str] = []
        for column, wanted in (
            ("state", sorted(states)),
            ("queue", query.queue),
            ("user", [query.user]),
            ("class", [query.class_]),
            ("reason", [query.reason]),
            ("array", [query.array]),
        ):
            self._require_one_of(column, [each for each in wanted if each is not None])
        self._require_texts()
        if query.node is not None:
            self._require("EXISTS (SELECT 1 FROM json_each(nodes) WHERE value = :node)")
            self._facets.append(_token("node", query.node))
        if query.since is not None:
            self._require("ended >= :since")
        if query.until is not None:
            self._require("submitted < :until")
        self._values |= {"node": query.node, "since": query.since, "until": query.until}
        self._folds = self._require_leaders()

    def page(self, newest: int) -> WorkloadPage:
        query, deadline = self._query, monotonic() + _PAGE_SECONDS
        if query.eligible is not None or (query.state and _END_STATES.isdisjoint(query.state)):
            return WorkloadPage(items=[])
        (oldest,) = self._database.execute("SELECT min(number) FROM finished").fetchone()
        high, indexed = min(newest, self._cursor(newest)), newest - newest % SEGMENT
        items: list[WorkloadStatus] = []
        while oldest is not None and high > oldest:
            step = _Step(indexed, range(indexed, high)) if high > indexed else self._next(high)
            for number, folds, packed in self._matches(step.rows, query.limit + 1 - len(items)):
                # Rows that name thousands of nodes are slow to read.
                if len(items) == query.limit or (items and monotonic() > deadline + _PAGE_SECONDS):
                    return WorkloadPage(items=items, next=str(number + 1))
                items.append(self._status(unpack_entry(packed), folds))
            high = step.low
            if high > oldest and monotonic() > deadline:
                return WorkloadPage(items=items, next=str(high))
        return WorkloadPage(items=items, total=None if query.cursor else len(items))

    def _cursor(self, newest: int) -> int:
        if not (text := self._query.cursor):
            return newest
        if not (text.isascii() and text.isdigit() and len(text) <= _MAX_CURSOR_DIGITS):
            raise BerthError("the cursor is not valid: give the `next` of the page before")
        return int(text)

    def _require(self, condition: str, **values: object) -> None:
        self._conditions.append(condition)
        self._values |= values

    def _require_one_of(self, column: str, wanted: list[str]) -> None:
        if wanted:
            values = {f"{column}{place}": each for place, each in enumerate(wanted)}
            self._require(f"{column} IN (:{', :'.join(values)})", **values)
        if 0 < len(wanted) <= _MAX_QUEUE_TOKENS:
            self._facets.append(f"({' OR '.join(_token(column, each) for each in wanted)})")

    def _require_texts(self) -> None:
        query = self._query
        if query.search:
            self._require("instr(words, :search)", search=_plain(query.search))
            self._phrases.append(query.search)
        if query.prefix is not None:
            self._require(_starts("id"), prefix=query.prefix.encode())
            self._phrases.append(f"\n\n{query.prefix}")
        if query.name is not None:
            self._require("coalesce(name, id) = :name", name=query.name)
            self._phrases.append(f"\n{query.name}\n")

    def _require_leaders(self) -> str:
        """Returns the condition on which a task is folded: its whole array matches as it does."""
        query = self._query
        if not query.fold or query.node is not None:
            return "0"
        folds = ["array IS NOT NULL"]
        if query.search[-1:].isdigit():
            # The words without the id's index, which ends at the first break after the id's start.
            words = "substr(words, 1, length(array) + 3) || substr(words, length(id) + 3)"
            folds.append(f"instr({words}, :search)")
        if (query.prefix or "")[-1:].isdigit():
            folds.append(_starts("array"))
        if (query.name or "")[-1:].isdigit():
            folds.append("name IS NOT NULL")
        if len(folds) == 1:
            self._facets.append("lead")
        self._require(f"(leads OR NOT ({' AND '.join(folds)}))")
        return " AND ".join(folds)

    def _next(self, high: int) -> _Step:
        low = max(0, high - _STEP_ROWS)
        best = _Step(low, range(low, high))
        for step in self._proposals(high):
            best = min(best, step, key=lambda each: (each.low, len(each.rows)))
            if not best.low:
                break
        return best

    def _proposals(self, high: int) -> Iterator[_Step]:
        query, latest = self._query, "ORDER BY rowid DESC LIMIT :most"
        blocks = self._values | {"last": (high - 1) // BLOCK, "most": _STEP_ROWS // BLOCK}
        if trigrams := _trigrams(self._phrases):
            select = f"SELECT rowid FROM trigrams (:match) WHERE rowid <= :last {latest}"
            yield _of_blocks(self._numbers(select, blocks | {"match": trigrams}), high)
        if query.since is not None or query.until is not None:
            within = "ended >= coalesce(:since, ended) AND submitted < coalesce(:until, 1e18)"
            select = f"SELECT rowid FROM blocks WHERE rowid <= :last AND {within} {latest}"
            yield _of_blocks(self._numbers(select, blocks), high)
        if self._facets:
            low = max(0, high - _FACET_REACH)
            select = (
                f"SELECT rowid FROM facets (:match) WHERE rowid BETWEEN :low AND :last {latest}"
            )
            match = " AND ".join(self._facets)
            rows = self._numbers(
                select, {"match": match, "low": low, "last": high - 1, "most": _STEP_ROWS}
            )
            yield _Step(rows[-1] if len(rows) == _STEP_ROWS else low, rows)

    def _numbers(self, select: str, values: dict[str, object]) -> list[int]:
        return [number for (number,) in self._database.execute(select, values)]

    def _matches(self, rows: Sequence[int], most: int) -> list[tuple[int, bool, bytes]]:
        values = self._values | {"most": most}
        if isinstance(rows, range):
            among = "number >= :low AND number < :high"
            values |= {"low": rows.start, "high": rows.stop}
        else:
            among = "number IN (SELECT value FROM json_each(:rows))"
            values["rows"] = pack(rows).decode()
        select = f"""
            SELECT number, {self._folds}, entry FROM finished WHERE {among}
            AND {" AND ".join(self._conditions)} ORDER BY number DESC LIMIT :most"""
        return self._database.execute(select, values).fetchall()

    def _status(self, entry: Entry, folds: bool) -> WorkloadStatus:
        assert entry.end is not None
        grant = read_grant(self._database, entry.runs[-1].grant) if entry.runs else None
        status = WorkloadStatus(
            id=entry.id,
            queue=entry.queue,
            class_=entry.class_,
            user=entry.user,
            state="finished",
            priority=entry.priority,
            attempt=entry.attempt,
            pods=grant.pods if grant else 0,
            requests=Resources(grant.requests if grant else ()),
            submitted_time=entry.submitted_time,
            since=entry.end.time,
            nodes=entry.last_nodes(),
            array=entry.array,
            index=entry.index,
            name=entry.name,
            outcome=entry.end.outcome,
            end_reason=entry.end_reason(),
            exit_code=entry.end.exit_code,
            message=entry.end.message,
        )
        if folds and (group := read_group(self._database, key_of(entry))[1]).tasks > 1:
            status.id, status.index, status.nodes = entry.array or entry.id, None, {}
            status.tasks, status.indexes = group.tasks, group.indexes()
            status.pods, status.requests = group.pods, Resources(group.requests)
        return status


def _token(column: str, value: str) -> str:
    return column[0] + value.encode().hex()


def _starts(column: str) -> str:
    return f"substr(CAST({column} AS BLOB), 1, length(:prefix)) = :prefix"


def _trigrams(phrases: list[str]) -> str:
    """A query for blocks that have them all, or an even sample of many."""
    texts = map(_plain, phrases)
    found = list(dict.fromkeys(text[i : i + 3] for text in texts for i in range(len(text) - 2)))
    sample = found[:: -(1 + len(found) // _MAX_TRIGRAMS)]
    return " AND ".join('"{}"'.format(each.replace('"', '""')) for each in sample)


def _of_blocks(blocks: list[int], high: int) -> _Step:
    rows = [n for block in blocks for n in range(block * BLOCK, min(high, (block + 1) * BLOCK))]
    return _Step(blocks[-1] * BLOCK if len(blocks) == _STEP_ROWS // BLOCK else 0, rows)
