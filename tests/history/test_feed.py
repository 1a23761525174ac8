"""The index file and its log, when either is shared, replaced or damaged."""

import asyncio
import fcntl
import gzip
import resource
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from berth.client.history.feed import history_path
from berth.client.history.index import History, open_history
from berth.history.file import FORMAT, HistoryError
from berth.log import Bus
from berth.log.base import LogUnavailable
from tests.history.support import bill, contents, following, ids, indexed, publish
from tests.recorder.support import expire_decisions
from tests.recorder.test_remade_decisions import delete_decisions
from tests.summary.streams import Stream, random_stream, worked_example
from tests.support.processes import eventually


def jobs(*names):
    """Three decisions for each."""
    stream = Stream()
    for second, name in enumerate(names):
        stream.queued(second, name).admitted(second, name, cpu=1).finished(second + 1, name)
    return stream


@pytest.fixture
def path(tmp_path):
    return tmp_path / "index"


async def test_fresh_takes_in_all_that_was_decided_before_it(bus):
    stream = jobs(*"abcdef")
    async with following(bus) as history:
        for count, decision in enumerate(stream, 1):
            earlier = asyncio.create_task(history.fresh(60))
            await publish(bus, [decision])
            assert await history.fresh(60)
            assert history.find(decision.id).last_seq == count
            await earlier


async def test_all_who_share_a_file_tell_their_watchers_and_write_each_decision_once(bus, path):
    stream, heard = random_stream(1), {0: [], 1: []}
    await publish(bus, stream[:1])
    async with following(bus, path) as first, following(bus, path) as second:
        assert await first.fresh(60) and await second.fresh(60)
        last = stream[-1]
        with (
            first.watching([last.id], lambda id: heard[0].append(first.find(id).last_seq)),
            second.watching([last.id], lambda id: heard[1].append(second.find(id).last_seq)),
        ):
            for start in range(1, len(stream), 60):
                await publish(bus, stream[start : start + 60])
            await eventually(lambda: all(seqs[-1:] == [last.seq] for seqs in heard.values()))
    async with indexed(bus, path.with_name("alone")):
        assert contents(path) == contents(path.with_name("alone"))


async def test_what_has_expired_from_the_log_stays_in_the_index(bus):
    stream = jobs("a", "b", "c")
    await publish(bus, stream[:3])
    async with open_history(bus):
        await asyncio.to_thread(expire_decisions, bus)
    async with open_history(bus) as history:
        assert ids(history) == ["a"]
    await publish(bus, stream[3:6])
    await asyncio.to_thread(expire_decisions, bus)
    await publish(bus, stream[6:])
    async with open_history(bus) as history:
        assert ids(history) == ["c", "a"]
        assert await history.admission(history.find("a")) is None
        assert "3 decisions had expired" in (await bill(history, "user")).notes[0]


async def test_it_goes_on_in_a_decisions_topic_that_was_made_again(kafka_bus, path):
    stream = jobs(*"abcdef")
    await publish(kafka_bus, stream[:3])
    async with following(kafka_bus, path) as history, indexed(kafka_bus, path.with_name("away")):
        await eventually(lambda: history.find("a"))
        await asyncio.to_thread(delete_decisions, kafka_bus)
        await publish(kafka_bus, stream[3:])
        await eventually(lambda: ids(history) == list("fedcba"))
    async with indexed(kafka_bus, path.with_name("away")) as history:
        assert ids(history) == list("fedcba")
        assert await history.admission(history.find("a")) is None
        assert (await history.admission(history.find("b"))).id == "b"


@pytest.mark.parametrize("now", ["", "a", "xy", "wxyz"])
async def test_the_index_of_another_or_a_restored_pool_is_set_aside(embedded_bus, path, now):
    await publish(embedded_bus, jobs("a", "b"))
    async with indexed(embedded_bus, path):
        before = contents(path)
    shutil.rmtree(Path(embedded_bus.address).parent)
    await publish(embedded_bus, jobs(*now))
    async with indexed(embedded_bus, path) as history:
        assert ids(history) == list(reversed(now))
    assert contents(f"{path}.old") == before


async def test_two_logs_that_contend_for_a_file_each_end_up_right(embedded_bus, path, tmp_path):
    other = Bus(str(tmp_path / "other.db"), embedded_bus.pool)
    await publish(embedded_bus, jobs("a"))
    await publish(other, jobs("b"))
    async with following(embedded_bus, path) as one, following(other, path) as two:

        async def are_apart():
            await asyncio.sleep(0.3)
            fresh = await one.fresh() and await two.fresh()
            return fresh and (ids(one), ids(two)) == (["a"], ["b"])

        await eventually(are_apart)


def test_two_clusters_with_a_pool_of_one_name_have_a_file_each():
    paths = [history_path(Bus(f"kafka://{each}")) for each in ("a:1,b:1", "b:1,a:1", "c:1")]
    assert paths[0] == paths[1] != paths[2]


async def test_a_file_that_is_deleted_in_use_is_built_again(embedded_bus, path):
    await publish(embedded_bus, jobs("a"))
    async with following(embedded_bus, path) as history:
        await eventually(lambda: history.find("a"))
        path.unlink()
        await publish(embedded_bus, jobs("a", "b")[3:])
        await eventually(lambda: ids(history) == ["b", "a"])
    assert len(contents(path)["finished"]) == 2


@pytest.mark.parametrize("part", ["all but the header", "the end", "a table"])
async def test_a_damaged_index_is_built_again(embedded_bus, path, part):
    await publish(embedded_bus, jobs("a", "b"))
    async with indexed(embedded_bus, path):
        pass
    with closing(sqlite3.connect(path)) as database:
        select = "SELECT rootpage FROM sqlite_master WHERE name = 'finished'"
        start = (database.execute(select).fetchone()[0] - 1) * 4096
    data = path.read_bytes()
    damaged = {
        "all but the header": data[:100] + b"\xff" * (len(data) - 100),
        "the end": data[:9000],
        "a table": data[:start] + b"\xff" * 4096 + data[start + 4096 :],
    }
    path.write_bytes(damaged[part])

    def is_whole():
        try:
            return ids(history) == ["b", "a"]
        except LogUnavailable as error:
            assert "is being built again" in str(error)

    async with following(embedded_bus, path) as history:
        await eventually(is_whole)


async def test_a_file_that_is_not_this_pools_index_is_left_alone(embedded_bus, path):
    async def refused(pool=embedded_bus.pool):
        before = path.read_bytes()
        async with embedded_bus._replace(pool=pool).open() as log:
            with pytest.raises(HistoryError) as caught:
                History(log, path)
        assert path.read_bytes() == before
        return str(caught.value)

    async with indexed(embedded_bus, path):
        pass
    assert f"is the history of the pool {embedded_bus.pool}" in await refused("other")
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA user_version = {FORMAT + 1}")
    assert "Upgrade Berth" in await refused()
    for content in b"x", b"my thesis\n" * 999, Path(embedded_bus.address).read_bytes():
        path.write_bytes(content)
        assert "is not a history index" in await refused()


async def test_a_command_does_without_its_cache_if_it_must(embedded_bus, caplog):
    await publish(embedded_bus, jobs("a"))
    history_path(embedded_bus).mkdir(parents=True)
    async with open_history(embedded_bus) as history:
        assert ids(history) == ["a"]
    assert "Using a temporary one" in caplog.text


async def test_with_a_full_disk_it_warns_and_later_catches_up(embedded_bus, path):
    await publish(embedded_bus, jobs(*map(str, range(300))))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    async with following(embedded_bus, path) as history:
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, limits[1]))
        try:
            await eventually(history.warnings)
            assert not await history.fresh()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        await eventually(lambda: not history.warnings())
        assert len(ids(history, limit=500)) == 300


async def test_fresh_gives_up_while_another_process_keeps_the_lock(embedded_bus, path):
    async with following(embedded_bus, path) as history:
        with Path(f"{path}-lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            await publish(embedded_bus, jobs("a"))
            assert not await history.fresh(0.1)
        assert await history.fresh(60)
        assert ids(history) == ["a"]


async def test_an_index_of_the_first_format_still_opens(embedded_bus, path):
    path.write_bytes(gzip.decompress(Path(__file__).with_name("index-v1.db.gz").read_bytes()))
    bus, stream = embedded_bus._replace(pool="berth"), worked_example()
    await publish(bus, stream.finished(110, "starved"))
    async with indexed(bus, path) as history:
        assert ids(history) == ["starved", "typo", "big", "urgent"]
        assert [each.reason for each in history.find("big").attempts] == ["CohortReclamation", None]
        assert (await bill(history, "queue")).lines[1].hours == {"cpu": round(20 / 3600, 9)}
    assert not Path(f"{path}.old").exists()
