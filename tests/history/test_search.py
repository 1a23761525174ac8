"""Pages of finished work, against a plain filter over the same decisions."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from berth.history.search import SEGMENT
from berth.model.decisions import Outcome
from berth.model.errors import BerthError
from berth.model.listings import WorkloadQuery
from tests.history.support import bill, change_last, contents, ids, indexed, listed, publish
from tests.summary.streams import Stream

WORDS = ["Train", "train-2", "Straße", 'a"b', "50%_", "nul\0l", "O'Neil*", "日本語", "x"]
ROWS = 3 * SEGMENT + 200


def many(rng, count=ROWS):
    """A stream, and what became of each workload, the latest first."""
    stream, rows = Stream(), []
    for n in range(count):
        array = f"sweep{n // 700}" if n % 700 < 300 else None
        row = {
            "id": f"{array}-{n % 700}" if array else f"{rng.choice(WORDS)}{n}",
            "name": array if array else rng.choice(WORDS),
            "user": "ada" if array else rng.choice([None, "ada", "Bo", *WORDS[2:5]]),
            "queue": "a" if array else rng.choice("abc"),
            "class_": rng.choice(["small"] * 9 + ["large"]) if not array else "small",
            "outcome": rng.choice([Outcome.SUCCEEDED] * 5 + list(Outcome)),
            "reason": rng.choice([None] * 20 + ["OutOfMemory"]),
            "nodes": {f"n{rng.randrange(40)}": 1, "gpu 7": 1} if n % 3 else {},
            "array": array,
            "submitted": max(0, n - rng.choice([0, 5, 2000])),
            "ended": n,
        }
        about = {name: row[name] for name in ("name", "user", "queue", "class_", "submitted")}
        stream.queued(n, row["id"], **about, array=array, index=array and n % 700)
        stream.admitted(n, row["id"], cpu=1)
        change_last(stream, pod_sets=(replace(stream[-1].pod_sets[0], nodes=row["nodes"]),))
        change_last(stream.finished(n, row["id"], row["outcome"]), reason=row["reason"])
        rows.append(row)
    return stream, rows[::-1]


def random_query(rng, rows):
    row = rng.choice(rows)
    text = rng.choice([row["id"], row["name"], row["user"] or "nobody"])
    start = rng.randrange(len(text))
    filters = {
        "state": tuple(rng.sample(["failed", "cancelled", "succeeded", "finished", "waiting"], 2)),
        "queue": tuple(rng.sample("abcd", rng.randint(1, 2))),
        "user": row["user"],
        "name": row["name"],
        "class_": row["class_"],
        "node": rng.choice([*row["nodes"], "n1"]),
        "array": row["array"],
        "prefix": row["id"][: rng.randint(1, 12)],
        "search": text[start : start + rng.randint(1, 12)].swapcase(),
        "reason": "OutOfMemory",
        "since": rng.randrange(ROWS) * 1000,
        "until": rng.randrange(ROWS) * 1000,
    }
    return {name: filters[name] for name in rng.sample(list(filters), rng.randint(1, 3))}


def matches(row, name, value):
    texts = [row[each] or "" for each in ("id", "name", "user", "queue")]
    tests = {
        "state": lambda: "finished" in value or row["outcome"].lower() in value,
        "queue": lambda: row["queue"] in value,
        "node": lambda: value in row["nodes"],
        "prefix": lambda: row["id"].startswith(value),
        "search": lambda: any(value.casefold() in text.casefold() for text in texts),
        "since": lambda: row["ended"] * 1000 >= value,
        "until": lambda: row["submitted"] * 1000 < value,
    }
    return value is None or tests.get(name, lambda: row[name] == value)()


@pytest.mark.parametrize("small_steps", [False, True])
async def test_any_query_gives_what_a_plain_filter_does(embedded_bus, monkeypatch, small_steps):
    if small_steps:  # As in a large index: each page is short, and each index takes many steps.
        monkeypatch.setattr("berth.history.search._STEP_ROWS", 128)
        monkeypatch.setattr("berth.history.search._FACET_REACH", 700)
        monkeypatch.setattr("berth.history.search._PAGE_SECONDS", 0.0002)
    rng = random.Random(small_steps)
    stream, rows = many(rng)
    await publish(embedded_bus, stream)
    async with indexed(embedded_bus) as history:
        assert history.find(rows[-1]["id"]).outcome == rows[-1]["outcome"]
        for _ in range(50):
            query = random_query(rng, rows)
            wanted = [row for row in rows if all(matches(row, *each) for each in query.items())]
            limit = rng.choice([37, 500])
            assert ids(history, limit=limit, **query) == [row["id"] for row in wanted], query
            if "since" not in query and "until" not in query:
                tasks, folded = Counter(), listed(history, fold=True, limit=limit, **query)
                for row in folded:
                    tasks[row.array, row.outcome] += row.tasks or 1
                assert tasks == Counter((row["array"], row["outcome"]) for row in wanted), query


async def test_a_large_array_folds_into_a_row_for_each_way_that_it_ended(embedded_bus):
    stream = Stream()
    for index in range(400):
        stream.queued(1, f"run7-{index}", array="run7", index=index)
        late = Outcome.FAILED if index % 2 else Outcome.CANCELLED
        stream.finished(1, f"run7-{index}", Outcome.SUCCEEDED if index < 150 else late)
    await publish(embedded_bus, stream)
    async with indexed(embedded_bus) as history:
        assert [(row.tasks, row.indexes) for row in listed(history, fold=True, search="n7")] == [
            (125, "151,153,155,157,159,161,163,165,…"),
            (125, "150,152,154,156,158,160,162,164,…"),
            (150, "0-149"),
        ]
        assert ids(history, fold=True, search="run7-399") == ["run7-399"]


async def test_a_cursor_stays_put_while_more_work_finishes(embedded_bus):
    stream = Stream()
    for n in range(6):
        stream.queued(n, f"w{n}").finished(n, f"w{n}")
    await publish(embedded_bus, stream[:8])
    async with indexed(embedded_bus) as history:
        first = history.finished(WorkloadQuery(limit=2))
        await publish(embedded_bus, stream[8:])
        await history.catch_up()
        second = history.finished(WorkloadQuery(limit=2, cursor=first.next))
        assert [row.id for row in first.items + second.items] == ["w3", "w2", "w1", "w0"]
        assert second.next is None
        for cursor in "x", "-1", "9" * 30, "²":
            with pytest.raises(BerthError, match="cursor is not valid"):
                history.finished(WorkloadQuery(cursor=cursor))


async def test_the_oldest_are_forgotten_past_the_limits(embedded_bus, tmp_path, monkeypatch):
    monkeypatch.setattr("berth.history.writing.MAX_FINISHED", SEGMENT)
    monkeypatch.setattr("berth.history.writing.MAX_RUNS", 100)
    stream, rows = many(random.Random(3))
    await publish(embedded_bus, stream)
    kept = rows[: SEGMENT + 200]
    async with indexed(embedded_bus, tmp_path / "index") as history:
        assert ids(history, limit=500) == [row["id"] for row in kept]
        wanted = [row["id"] for row in kept if row["queue"] == "b" and row["name"] == "Train"]
        assert ids(history, queue=("b",), name="Train") == wanted
        assert history.find(rows[-1]["id"]) is None
        assert (await bill(history, "user")).since == rows[100]["ended"] * 1000
    tables = contents(tmp_path / "index")
    assert len(tables["runs"]) == 100
    assert len(tables["usage"]) <= 3 * 4
    assert not any(b"sweep0" in key for key, _, _ in tables["alike"])
