"""The embedded log's file: its format, its trimming, and what can go wrong with it."""

import asyncio
import random
import resource
import signal
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from berth.log import Bus
from berth.log.base import LogError, LogUnavailable, Span
from berth.log.layout import DAY, HOUR, MINUTE
from berth.log.sqlite import database as sqlite_database
from berth.log.sqlite import reader as sqlite_reader
from berth.log.sqlite.chunks import append, now_ms, pack
from berth.log.sqlite.database import Database
from berth.log.sqlite.trimming import trim
from tests.log.helpers import LEADER, eventually, records_of, start_leader, take, values_of


def sql(bus, statement):
    with closing(sqlite3.connect(bus.address, isolation_level=None, timeout=30)) as connection:
        return connection.execute(statement).fetchall()


def age(bus, millis):
    sql(bus, f"UPDATE chunks SET time = time - {millis}")


def trimming(bus):
    with closing(Database(Path(bus.address))) as database:
        yield from trim(database, bus.pool, ["state"], now_ms())


def fold(pairs):
    return {key: value for key, value in dict(pairs).items() if value is not None}


async def test_the_file_and_its_directory_are_created_private(tmp_path):
    async with Bus(str(tmp_path / "a" / "b" / "log.db")).open() as log, log.follow(["nodes"]):
        await log.publish({"nodes": [(None, b"x")]})
        made = [tmp_path / "a" / "b", *(tmp_path / "a" / "b").rglob("*")]
        assert len(made) > 3
        assert not [path for path in made if stat.S_IMODE(path.stat().st_mode) & 0o077]


async def test_a_process_that_has_run_out_of_files_can_still_write(embedded_bus):
    script = """if True:
        import asyncio, resource, sys
        from berth.log import Bus
        async def main():
            async with Bus(*sys.argv[1:3]).open() as log:
                await log.publish({"reports": [(None, b"before")]})
                resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
                await log.publish({"reports": [(None, b"after")]})
        asyncio.run(main())"""
    subprocess.run(
        [sys.executable, "-c", script, embedded_bus.address, embedded_bus.pool], check=True
    )
    async with embedded_bus.open() as log:
        assert await values_of(log, "reports") == [b"before", b"after"]


async def test_processes_that_create_the_log_at_once_all_get_their_turn(berth, embedded_bus):
    script = """if True:
        import asyncio, sys
        from berth.log import Bus
        async def main():
            async with Bus(*sys.argv[1:3]).open() as log:
                for number in range(50):
                    await log.publish({"reports": [(sys.argv[3].encode(), b"%d" % number)]})
        asyncio.run(main())"""
    writers = [berth.spawn([sys.executable, "-c", script, *embedded_bus[:2], n]) for n in "abcd"]
    assert [writer.wait() for writer in writers] == [0] * 4
    async with embedded_bus.open() as log:
        records = await records_of(log, "reports")
    assert [record.offset for record in records] == list(range(200))
    for name in (b"a", b"b", b"c", b"d"):
        assert [int(record.value) for record in records if record.key == name] == list(range(50))


async def test_a_commit_in_another_process_wakes_a_reader(embedded_log, monkeypatch):
    monkeypatch.setattr(sqlite_reader, "_LOOK_SECONDS", 1000)
    async with embedded_log.follow(["state"]) as reader, embedded_log.lead("scheduler") as writer:
        poll = asyncio.create_task(reader.poll(1, 1000))
        await asyncio.sleep(0.05)
        await writer.commit({"state": [(b"k", b"v")]})
        assert len(await asyncio.wait_for(poll, 60)) == 1


async def test_a_suspended_leader_never_holds_the_write_lock(berth, embedded_bus):
    leader = start_leader(berth, embedded_bus, "busy")
    leader.wait_for("leading")
    async with embedded_bus.open() as log:
        for _ in range(30):
            time.sleep(0.003)
            leader.send_signal(signal.SIGSTOP)
            await log.publish({"reports": [(None, b"x")]})
            leader.send_signal(signal.SIGCONT)
        assert len(await values_of(log, "reports")) == 30


async def test_what_expired_unread_is_reported_and_reading_goes_on(embedded_bus, embedded_log):
    log = embedded_log
    await log.publish({"nodes": [(None, b"old")] * 3, "workloads": [(None, b"kept")]})
    async with log.follow(["nodes"]) as slow:
        age(embedded_bus, DAY)
        await log.publish({"nodes": [(None, b"new")], "workloads": [(None, b"kept")]})
        assert [record.value for record in await take(slow, 1)] == [b"new"]
        assert slow.take_losses() == [(("nodes", 0), Span(0, 3))]
    for start, losses in ((None, []), ({}, [(("nodes", 0), Span(0, 3))])):
        async with log.follow(["nodes"], start) as late:
            assert [record.offset for record in await take(late, 1)] == [3]
            assert late.take_losses() == losses
    assert await values_of(log, "workloads") == [b"kept"] * 2


async def test_a_month_of_heartbeats_takes_the_room_of_a_few_hours(embedded_bus, embedded_log):
    pages = []
    for _ in range(30 * 24 // 3):
        await embedded_log.publish({"nodes": [(None, b"h" * 2000)] * 20})
        age(embedded_bus, 3 * HOUR)
        pages += sql(embedded_bus, "PRAGMA page_count")
    assert pages[-1] == pages[10]


async def test_the_file_shrinks_when_a_burst_has_expired(embedded_bus):
    async with embedded_bus.open() as log:
        await log.publish({"rounds": [(None, b"r" * 100_000)] * 400})
    age(embedded_bus, 2 * DAY)
    list(trimming(embedded_bus))
    assert Path(embedded_bus.address).stat().st_size < 12 << 20


@pytest.mark.parametrize("seed", range(5))
async def test_compaction_cut_short_anywhere_changes_no_key(embedded_bus, embedded_log, seed):
    chance = random.Random(seed)
    written = []
    for _ in range(60):
        messages = [
            (b"%d" % chance.randrange(25), chance.choice([None, b"%d" % chance.getrandbits(30)]))
            for _ in range(chance.randrange(1, 12))
        ]
        await embedded_log.publish({"state": messages})
        written += messages
        age(embedded_bus, chance.choice([0, 2 * MINUTE, 2 * HOUR]))
        for _ in trimming(embedded_bus):
            if chance.random() < 0.1:
                break
        records = await records_of(embedded_log, "state")
        assert all(written[record.offset] == (record.key, record.value) for record in records)
        assert fold((record.key, record.value) for record in records) == fold(written)
    list(trimming(embedded_bus))
    assert len(await records_of(embedded_log, "state")) < len(written) / 2


async def test_compaction_spares_recent_records_and_deletions(embedded_bus, embedded_log):
    async def trimmed_after(millis):
        await embedded_log.publish({"state": [(b"filler", b"f" * 1000)]})
        age(embedded_bus, millis)
        list(trimming(embedded_bus))
        return [r.value for r in await records_of(embedded_log, "state") if r.key == b"k"]

    await embedded_log.publish({"state": [(b"k", b"1"), (b"k", None)]})
    assert await trimmed_after(0) == [b"1", None]
    assert await trimmed_after(2 * MINUTE) == [None]
    await trimmed_after(2 * HOUR)
    assert await trimmed_after(2 * HOUR) == []


async def test_a_leader_trims_by_itself(embedded_bus, embedded_log):
    log = embedded_log
    await log.publish({"state": [(b"k", b"1"), (b"k", b"2")], "nodes": [(None, b"x")]})
    age(embedded_bus, DAY)
    async with log.lead("scheduler") as writer:
        await writer.commit({"state": [(b"other", b"3")]})

        async def trimmed():
            return await values_of(log, "state") + await values_of(log, "nodes") == [b"2", b"3"]

        await eventually(trimmed)


async def test_the_frozen_sample_of_format_1_is_read_and_extended(embedded_bus):
    with closing(sqlite3.connect(embedded_bus.address)) as connection:
        connection.executescript(Path(__file__).with_name("format-1.sql").read_text())
    async with embedded_bus._replace(pool="berth").open() as log:
        async with log.lead("scheduler") as writer:
            await writer.commit({"state": [(b"c", b"4")]})
        state, nodes = await records_of(log, "state"), await records_of(log, "nodes")
    assert [(r.offset, r.key, r.value) for r in state] == [
        (1, b"b", None),
        (2, b"a", b"2"),
        (3, b"c", b"4"),
    ]
    assert [(r.offset, r.timestamp, r.key, r.value) for r in nodes] == [
        (7, 4102444800000, None, b"{}")
    ]


async def test_a_newer_format_is_refused(embedded_bus):
    async with embedded_bus.open() as log:
        await log.ensure_topics()
    sql(embedded_bus, "PRAGMA user_version = 2")
    async with embedded_bus.open() as log:
        with pytest.raises(LogError, match=r"format 2.*Upgrade Berth"):
            await log.spans("state")


@pytest.mark.parametrize("content", [b"\n", b"queues: {}\n" * 500, None])
async def test_a_file_that_is_no_log_is_left_alone(embedded_bus, content):
    path = Path(embedded_bus.address)
    if content is None:
        sql(embedded_bus, "CREATE TABLE theirs (a)")
    else:
        path.write_bytes(content)
    before = path.read_bytes()
    async with embedded_bus.open() as log:
        with pytest.raises(LogError, match="is not a Berth log"):
            await log.publish({"nodes": [(None, b"x")]})
    assert path.read_bytes() == before


async def test_a_path_that_cannot_be_a_file_is_explained(tmp_path):
    (tmp_path / "file").touch()
    for path, problem in ((tmp_path, "not a Berth log"), (tmp_path / "file/a", "Cannot create")):
        async with Bus(str(path)).open() as log:
            with pytest.raises(LogError, match=problem):
                await log.ensure_topics()


async def test_running_out_of_room_is_a_clear_error_and_corrupts_nothing(embedded_bus):
    result = subprocess.run(
        [sys.executable, LEADER, *embedded_bus[:2], "x" * 20_000],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
        capture_output=True,
        text=True,
    )
    assert "LogError: Cannot read or write" in result.stderr
    assert "the disk is full" in result.stderr
    assert sql(embedded_bus, "PRAGMA integrity_check") == [("ok",)]
    async with embedded_bus.open() as log:
        assert await values_of(log, "decisions") == await values_of(log, "journal") != []


def test_a_reader_with_no_room_for_the_index_is_told_that_nothing_is_lost(berth, embedded_bus):
    Database(Path(embedded_bus.address)).close()
    result = subprocess.run(
        ["sh", "-c", 'ulimit -f 1; exec "$@"', "sh", *berth.command("workloads")],
        env=berth.environment(embedded_bus),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "is full. All that was committed is safe" in result.stderr


def test_a_full_disk_is_named_as_such(embedded_bus):
    with closing(Database(Path(embedded_bus.address))) as database:
        database.execute("PRAGMA max_page_count = 50")
        with pytest.raises(LogError, match=r"is full. All that was committed"), database.writing():
            append(database, "berth", pack({"nodes": [(None, b"x" * (1 << 20))]}))
    assert sql(embedded_bus, "SELECT * FROM topics") == []


async def test_a_lock_that_is_never_let_go_is_an_outage_for_writers_alone(
    embedded_bus, monkeypatch
):
    async with embedded_bus.open() as log:
        await log.publish({"nodes": [(None, b"before")]})
        monkeypatch.setattr(sqlite_database, "LOCK_DEADLINE_SECONDS", 0.05)
        with closing(Database(Path(embedded_bus.address))) as other, other.writing():
            with pytest.raises(LogUnavailable, match=r"keeps .* locked"):
                await log.publish({"nodes": [(None, b"during")]})
            assert await values_of(log, "nodes") == [b"before"]
        await log.publish({"nodes": [(None, b"after")]})
        assert await values_of(log, "nodes") == [b"before", b"after"]
