"""Consumers divide `admissions` among them, and filter by headers."""

import asyncio
import re
from collections import Counter
from contextlib import aclosing
from functools import partial

import pytest
from aiokafka.partitioner import DefaultPartitioner
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from confluent_kafka.admin import NewPartitions
from hypothesis import given
from hypothesis import strategies as st

from berth.client.execution.admissions import follow_admissions
from berth.log.base import WithHeaders
from berth.log.kafka.partitioning import spread
from tests.log.helpers import administer, foreign_producer, foreign_settings
from tests.scheduler.pool import config, queue, report, submitted
from tests.scheduler.test_deleted_topics import delete
from tests.support.kafka import JVM_OPTIONS, compile_java
from tests.support.processes import ROOT, eventually


@pytest.fixture(scope="module")
def class_path(tmp_path_factory):
    return compile_java(ROOT / "examples/Downstream.java", tmp_path_factory.mktemp("java"))


@pytest.fixture
def start_java(berth, class_path, kafka, kafka_bus):
    java = ["java", *JVM_OPTIONS.split(), "-cp", class_path]
    return partial(berth.spawn, [*java, "Downstream", kafka, kafka_bus.pool, "main"])


async def consumed(pool, topic):
    """As (key, whether it has a value, headers), by a client that is not Berth's."""
    count, spans = len(await pool.records(topic)), await pool.log.spans(topic)
    consumer = Consumer(foreign_settings(pool.bus, **{"group.id": "unused"}))
    name = f"{pool.bus.pool}.{topic}"
    consumer.assign([TopicPartition(name, number, OFFSET_BEGINNING) for _, number in spans])
    messages = await asyncio.to_thread(consumer.consume, count, 60)
    consumer.close()
    return [(m.key(), m.value() is not None, dict(m.headers() or ())) for m in messages]


def headers(kind, queue=None):
    return {"type": kind.encode()} | ({"queue": queue.encode()} if queue else {})


def partition_of(key, partitions):
    numbers = list(range(partitions))
    return DefaultPartitioner()(key, numbers, numbers)


@given(st.lists(st.binary(max_size=9) | st.binary(max_size=40), max_size=30), st.integers(1, 100))
def test_keys_are_spread_as_kafkas_own_clients_spread_them(keys, partitions):
    messages = [(key, b"%d" % n) for n, key in enumerate(keys)]
    wanted = {}
    for message in messages:
        wanted.setdefault(partition_of(message[0], partitions), []).append(message)
    shares = spread(
        WithHeaders(keys, [value for _, value in messages], [[]] * len(keys)), partitions
    )
    assert {number: list(share) for number, share in shares.items() if share} == wanted


def test_messages_without_a_key_stay_together_and_an_empty_key_goes_everywhere():
    keys = [None, b"", b"a", None]
    shares = spread(WithHeaders(keys, [b"0", b"1", b"2", b"3"], [[]] * 4), 2, for_empty_key=3)
    assert partition_of(b"a", 2) == 0
    assert {number: share.values for number, share in shares.items()} == {
        0: [b"0", b"1", b"2", b"3"],
        1: [b"1"],
        2: [b"1"],
    }


async def test_decisions_entries_and_their_ends_have_headers(kafka_pool):
    pool = kafka_pool
    pool.start()
    await pool.send(config(), submitted("sweep", array={"indexes": "0"}))
    await pool.wait_for("admitted sweep-0")
    await pool.send(report("completed", "sweep-0"))
    await pool.wait_for("finished sweep")
    await pool.send(submitted("stays"))
    await pool.wait_until(partial(pool.latest, "admissions"), lambda held: held.keys() == {"stays"})
    await pool.wait_for("admitted stays")

    decisions = await pool.read()
    assert {"array.queued", "array.finished"} <= {decision["type"] for decision in decisions}
    assert [found for *_, found in await consumed(pool, "decisions")] == [
        headers(decision["type"], decision.get("queue")) for decision in decisions
    ]
    stays = b"stays", True, headers("workload.admitted", "main")
    assert sorted(await consumed(pool, "admissions"), key=lambda each: each[0]) == [
        stays,
        (b"sweep-0", True, headers("workload.admitted", "main")),
        (b"sweep-0", False, headers("workload.finished", "main")),
    ]

    await delete(pool, "admissions")
    await pool.wait_until(partial(pool.records, "admissions"), lambda records: len(records) == 7)
    assert {r.partition for r in await pool.records("admissions") if not r.key} == {*range(6)}
    assert stays in await consumed(pool, "admissions")


async def test_added_partitions_leave_no_entry_behind(kafka_pool, caplog):
    pool, ids = kafka_pool, [f"w{number}" for number in range(30)]
    pool.start()
    await pool.send(config(main=queue(99)), *map(submitted, ids))
    await pool.wait_for(f"admitted {ids[-1]}")
    await pool.stop()
    administer(pool.bus, "create_partitions", [NewPartitions(f"{pool.bus.pool}.admissions", 7)])
    await pool.wait_until(partial(pool.log.spans, "admissions"), lambda spans: len(spans) == 7)
    pool.start()
    await pool.send(*(report("completed", id) for id in ids))
    records = await pool.wait_until(partial(pool.records, "admissions"), lambda r: len(r) == 60)
    assert all(record.partition == partition_of(record.key, 6) for record in records)
    assert "stay unused" in caplog.text


async def test_two_java_processes_divide_one_queues_work(kafka_pool, start_java):
    pool = kafka_pool
    pool.start()
    preempting = queue(12, leaseSeconds=12, preemption={"withinQueue": "LowerPriority"})
    await pool.send(config(main=preempting, other=queue(1)), submitted("theirs", queue="other"))
    await pool.wait_for("admitted theirs")
    first, second = processes = [start_java() for _ in range(2)]

    def starts(*whose):
        return [
            s for each in whose for s in re.findall(r'started "(.*)", attempt (\d+)', each.output())
        ]

    await eventually(lambda: all(p.output().endswith("has 3 partitions\n") for p in processes), 180)
    ids = [f"w{number}" for number in range(12)]
    await pool.send(*(submitted(id, payload={"seconds": 3600}) for id in ids))
    await eventually(lambda: len(starts(first, second)) == len(ids))
    assert starts(first) and starts(second)
    assert sorted(starts(first, second)) == sorted((id, "1") for id in ids)

    await pool.send(submitted("urgent", priority=1))
    assert (await pool.wait_for("finished urgent"))["outcome"] == "Succeeded"
    [victim] = [d["id"] for d in await pool.read() if d["type"] == "workload.requeued"]
    await eventually(lambda: (victim, "2") in starts(first, second))

    def are_renewed(reports):
        return {id for id, times in Counter(r["id"] for r in reports).items() if times > 1} >= {
            *ids
        }

    reports = await pool.wait_until(partial(pool.read, "reports"), are_renewed)
    decisions = await pool.read()
    admitted = {(d["id"], d["attempt"]): d["seq"] for d in decisions if "podSets" in d}
    assert all(r["admissionSeq"] == admitted[r["id"], r["attempt"]] for r in reports)
    assert "theirs" not in {report["id"] for report in reports}
    assert not any(d.get("forced") or d.get("reason") == "LeaseExpired" for d in decisions)


@pytest.mark.slow
async def test_a_java_process_takes_over_from_one_that_was_killed(kafka_pool, start_java):
    pool = kafka_pool
    pool.start()
    await pool.send(config(), submitted("long", payload={"seconds": 3600}))
    first = start_java()
    await eventually(lambda: 'started "long", attempt 1' in first.output(), 180)
    first.kill()
    second = start_java()
    await eventually(lambda: 'started "long", attempt 2' in second.output(), 180)
    assert "attempt 1" not in second.output()


async def test_a_reader_waits_until_every_partition_is_written_again(kafka_pool):
    pool, ids = kafka_pool, {f"w{number}" for number in range(30)}
    pool.start()
    await pool.send(config(main=queue(99)), *map(submitted, ids))
    entries = await pool.wait_until(partial(pool.records, "admissions"), lambda r: len(r) == 30)
    await pool.stop()
    async with aclosing(follow_admissions(pool.log)) as source:
        assert (await anext(source)).keys() == ids

        async def first_ends():
            async for changes in source:
                if ended := [id for id, holding in changes.items() if holding is None]:
                    return ended
            return None

        ends = asyncio.create_task(first_ends())
        await delete(pool, "admissions")
        await pool.log.ensure_topics()
        producer, topic = foreign_producer(pool.bus), f"{pool.bus.pool}.admissions"
        for number in range(6):
            for entry in entries:
                if entry.partition == number and entry.key != b"w0":
                    producer.produce(topic, entry.value, entry.key, number)
            producer.produce(topic, None, b"", number)
            assert await asyncio.to_thread(producer.flush, 60) == 0
            if number == 0:  # Time for a reader to take this part for the whole.
                await asyncio.wait([ends], timeout=1.5)
        assert await asyncio.wait_for(ends, 60) == ["w0"]
