"""The Kafka log among other clients, real cleaning and a broker that goes away."""

import asyncio
import socket
import struct
import tracemalloc
from contextlib import suppress

import pytest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder
from aiokafka.record.util import calc_crc32c
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import NewPartitions, NewTopic

from berth.log import Bus
from berth.log.base import POLL_BYTES, Fenced, LogError, LogUnavailable, Span
from berth.log.kafka import batches, connections, producer, unpacking
from berth.log.kafka.addresses import parse_servers
from berth.log.kafka.connections import Connections
from berth.log.kafka.cursor import Cursor
from berth.log.kafka.properties import ClientProperties
from tests.log.helpers import (
    administer,
    configure,
    eventually,
    foreign_producer,
    foreign_settings,
    records_of,
    take,
    values_of,
)
from tests.support.kafka import Broker


@pytest.fixture
def closed_address():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def send(bus, topic, values, settings=None, **message):
    client = foreign_producer(bus, **settings or {})
    for value in values:
        client.produce(f"{bus.pool}.{topic}", value, **message)
    assert client.flush(60) == 0


def raw_batch(values, header="h"):
    builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 1 << 20)
    for offset, value in enumerate(values):
        builder.append(offset, 1000, b"key", value, [(header, b"")] if offset == 1 else [])
    return bytearray(builder.build())


def with_checksum(batch):
    struct.pack_into(">I", batch, 17, calc_crc32c(bytes(batch[21:])))
    return bytes(batch)


async def test_every_compression_is_read_and_a_bomb_is_stepped_over(
    kafka_bus, kafka_log, monkeypatch
):
    monkeypatch.setattr(unpacking, "MAX_INFLATED_BYTES", 200_000)
    await kafka_log.publish({"workloads": [(None, b"first")]})
    expected = [b"first"]
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        settings = {"compression.type": codec}
        send(kafka_bus, "workloads", [b"0" * 900_000], settings)
        values = [codec.encode() * (100 + number) for number in range(50)]
        send(kafka_bus, "workloads", values, settings)
        expected += values
    async with kafka_log.follow(["workloads"]) as reader:
        assert [record.value for record in await take(reader, 201)] == expected
        assert [span for _, span in reader.take_losses()] == [
            (at, at + 1) for at in (1, 52, 103, 154)
        ]


async def test_many_compressed_partitions_share_one_bound_on_memory(
    kafka_bus, kafka_log, monkeypatch
):
    limit, tenants = 1 << 20, [f"workloads.t{number}" for number in range(12)]
    monkeypatch.setattr(unpacking, "MAX_INFLATED_BYTES", limit)
    await kafka_log.ensure_topics(tenants)
    client = foreign_producer(kafka_bus, **{"compression.type": "zstd", "linger.ms": 30_000})
    for topic in tenants:
        for _ in range(90):
            client.produce(f"{kafka_bus.pool}.{topic}", b"0" * 10_000, partition=0)
    assert client.flush(60) == 0
    offsets = {topic: [] for topic in tenants}
    async with kafka_log.follow(tenants) as reader:
        tracemalloc.start()
        try:
            for _ in range(90):
                for record in await take(reader, len(tenants)):
                    offsets[record.topic].append(record.offset)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert offsets == {topic: list(range(90)) for topic in tenants}
    assert peak < 5 * limit


def test_a_batch_far_larger_than_a_poll_is_returned_in_parts():
    builder = DefaultRecordBatchBuilder(2, DefaultRecordBatch.CODEC_ZSTD, 0, -1, -1, -1, 1 << 30)
    for offset in range(40):
        builder.append(offset, 1000, None, bytes(1 << 20), [])
    cursor, records, sizes = Cursor(("reports", 0), 0, 40), [], []
    cursor.add(bytes(builder.build()), [], 40)
    while cursor.has_records:
        sizes.append(cursor.take(10_000, records))
    assert max(sizes) == POLL_BYTES
    assert [record.offset for record in records] == list(range(40))


@pytest.mark.parametrize("format", [0, 1])
def test_messages_in_an_old_format_are_a_loss_and_cost_no_later_record(format):
    old = LegacyRecordBatchBuilder(format, 0, 1 << 20)
    old.append(0, 1000, None, b"shorter than a header")
    old.append(1, 1000, None, b"x" * 100)
    new = raw_batch([b"new"])
    struct.pack_into(">q", new, 0, 2)
    cursor, records = Cursor(("reports", 0), 0, 3), []
    cursor.add(bytes(old.build()) + bytes(new), [], 3)
    while cursor.has_records:
        cursor.take(10, records)
    assert [record.value for record in records] == [b"new"]
    assert (cursor.losses, cursor.position) == ([(0, 1), (1, 2)], 3)


async def test_a_header_key_that_is_not_text_costs_no_record(kafka, kafka_bus, kafka_log):
    await kafka_log.publish({"reports": [(None, b"0")]})
    batch = with_checksum(raw_batch([b"1", None, b"3"], "HEADER").replace(b"HEADER", b"\xff" * 6))
    raw = Connections(ClientProperties(None))
    request = ProduceRequest(None, -1, 30_000, [(f"{kafka_bus.pool}.reports", [(0, batch)])])
    await raw.send(parse_servers(kafka)[0], request)
    raw.close()
    records = await records_of(kafka_log, "reports")
    assert [(r.offset, r.value) for r in records] == [(0, b"0"), (1, b"1"), (2, None), (3, b"3")]
    assert all(record.timestamp >= records[0].timestamp for record in records)


def test_a_damaged_batch_is_a_loss_on_an_input_and_an_error_in_the_state():
    damaged, sound = raw_batch([b"a", b"b"]), raw_batch([b"c"])
    damaged[-1] ^= 1
    struct.pack_into(">q", sound, 0, 2)
    inputs, state, records = Cursor(("reports", 0), 0, 3), Cursor(("state", 0), 0, 3), []
    for cursor in (inputs, state):
        cursor.add(bytes(damaged + sound + sound[:-1]), [], 3)
    while inputs.has_records:
        inputs.take(10, records)
    assert ([r.value for r in records], inputs.losses, inputs.position) == ([b"c"], [(0, 2)], 3)
    with pytest.raises(LogError, match="state cannot be read at offset 0"):
        state.take(10, records)


async def test_a_producers_wrong_clock_is_not_believed(kafka_bus, kafka_log):
    await kafka_log.publish({"workloads": [(None, b"now")]})
    send(kafka_bus, "workloads", [b"1970"], timestamp=1)
    send(kafka_bus, "workloads", [b"2100"], timestamp=4102444800000)
    times = [record.timestamp for record in await records_of(kafka_log, "workloads")]
    assert len(times) == 3
    assert times == sorted(times)
    assert times[2] - times[0] < 600_000


async def test_only_committed_transactions_are_read(kafka_bus, kafka_log):
    await kafka_log.publish({"workloads": [(None, b"plain")]})
    client = foreign_producer(kafka_bus, **{"transactional.id": kafka_bus.pool})
    client.init_transactions(60)
    for value in (b"aborted", b"committed", b"aborted", b"open"):
        client.begin_transaction()
        client.produce(f"{kafka_bus.pool}.workloads", value)
        client.flush(60)
        if value != b"open":
            (client.commit_transaction if value == b"committed" else client.abort_transaction)(60)
    assert await values_of(kafka_log, "workloads") == [b"plain", b"committed"]


async def test_the_broker_refuses_a_writer_that_was_fenced_unawares(kafka_bus, kafka_log):
    async with kafka_log.lead("scheduler") as writer:
        await writer.commit({"decisions": [(None, b"before")]})
        usurper = foreign_producer(kafka_bus, **{"transactional.id": f"{kafka_bus.pool}.scheduler"})
        usurper.init_transactions(60)
        with pytest.raises(Fenced):
            await writer.commit({"decisions": [(None, b"after")]})
    assert await values_of(kafka_log, "decisions") == [b"before"]


async def test_a_batch_that_the_broker_refuses_takes_its_transaction_with_it(kafka_bus, kafka_log):
    small = NewTopic(f"{kafka_bus.pool}.journal", 1, 1, config={"max.message.bytes": "1000"})
    administer(kafka_bus, "create_topics", [small])
    async with kafka_log.lead("scheduler") as writer:
        with pytest.raises(LogError, match="too large"):
            await writer.commit({"decisions": [(None, b"half")], "journal": [(None, b"j" * 2000)]})
    async with kafka_log.lead("scheduler") as writer:
        await writer.commit({"decisions": [(None, b"whole")]})
    assert await values_of(kafka_log, "decisions") == [b"whole"]

    theirs = Consumer(foreign_settings(kafka_bus, **{"group.id": kafka_bus.pool}))
    theirs.assign([TopicPartition(f"{kafka_bus.pool}.decisions", 0, 0)])
    assert theirs.poll(60).value() == b"whole"
    theirs.close()


async def test_partitions_added_later_are_read_and_keys_stay_together(kafka_bus, kafka_log):
    await kafka_log.publish({"workloads": [(None, b"old")]})
    async with kafka_log.follow(["workloads"]) as reader:
        await take(reader, 1)
        administer(
            kafka_bus, "create_partitions", [NewPartitions(f"{kafka_bus.pool}.workloads", 3)]
        )

        async def added():
            return len(await kafka_log.spans("workloads")) == 3

        await eventually(added)
        keys = [b"%d" % number for number in range(20)]
        async with kafka_bus.open() as late:
            await late.publish({"workloads": [(key, b"ours") for key in keys]})
        client = foreign_producer(kafka_bus, partitioner="murmur2")
        for key in keys:
            client.produce(f"{kafka_bus.pool}.workloads", b"theirs", key)
        client.flush(60)
        records = await take(reader, 40)
    assert {record.partition for record in records} == {0, 1, 2}
    assert len({(record.key, record.partition) for record in records}) == 20


async def test_what_expired_unread_is_reported_and_reading_goes_on(kafka_bus, kafka_log):
    await kafka_log.publish({"nodes": [(None, b"old")] * 3})
    configure(kafka_bus, "nodes", {"retention.ms": 1})

    async def expired():
        return await kafka_log.spans("nodes") == {("nodes", 0): Span(3, 3)}

    await eventually(expired)
    configure(kafka_bus, "nodes", {"retention.ms": -1})
    await kafka_log.ensure_topics()  # A broker that has these topics has the setting before them.
    await kafka_log.publish({"nodes": [(None, b"new")]})
    for start, lost in ((None, []), ({}, [Span(0, 3)]), ({("nodes", 0): 1}, [Span(1, 3)])):
        async with kafka_log.follow(["nodes"], start) as reader:
            assert [record.value for record in await take(reader, 1)] == [b"new"]
            assert [span for _, span in reader.take_losses()] == lost


async def test_a_topic_that_is_deleted_and_made_again_is_a_loss(kafka_bus, kafka_log):
    await kafka_log.publish({"workloads.a": [(None, b"old")] * 3, "reports": [(None, b"r")]})
    async with kafka_log.follow(["workloads.", "reports"]) as reader:
        await take(reader, 4)
        administer(kafka_bus, "delete_topics", [f"{kafka_bus.pool}.workloads.a"])

        async def forgotten():
            return not await reader.poll(1, 0) and list(reader.lag()) == [("reports", 0)]

        await eventually(forgotten)
        async with kafka_bus.open() as other:
            await other.publish({"workloads.a": [(None, b"new")]})
        assert [record.value for record in await take(reader, 1)] == [b"new"]
        assert reader.take_losses() == [(("workloads.a", 0), Span(1, 3))]


async def test_state_is_read_after_real_compaction(kafka_bus, kafka_log):
    await kafka_log.ensure_topics()
    eager = {"segment.ms": 50, "min.compaction.lag.ms": 0, "delete.retention.ms": 0}
    configure(kafka_bus, "state", eager | {"min.cleanable.dirty.ratio": 0})
    for term in range(3):
        async with kafka_log.lead("scheduler") as writer:
            for number in range(5):
                value = b"%d.%d" % (term, number)
                await writer.commit({"state": [(b"live", value), (value, b"x")]})
                await writer.commit({"state": [(value, None)]})
    async with kafka_log.lead("recorder") as writer:

        async def compacted():
            await writer.commit({"state": [(b"beat", b"")]})
            records = await records_of(kafka_log, "state")
            return [(r.key, r.value) for r in records if r.key != b"beat"] == [(b"live", b"2.4")]

        await eventually(compacted)


def test_an_empty_control_batch_is_passed():
    marker = raw_batch([])
    struct.pack_into(">hi", marker, 21, 0x30, 0)
    struct.pack_into(">q", marker, 43, 9)
    assert batches.committed_batches(with_checksum(marker), 0, [(9, 0)]) == ([], 1)


async def test_settings_that_would_lose_data_get_a_warning(kafka_bus, kafka_log):
    theirs = [NewTopic(f"{kafka_bus.pool}.{name}", 2, 1) for name in ("state", "workloads")]
    administer(kafka_bus, "create_topics", theirs)
    warnings = "\n".join(await kafka_log.ensure_topics())
    for expected in (
        "state has 2 partitions",
        "state has cleanup.policy=delete",
        "state has max.message.bytes=1048588",
        "workloads has retention.ms=604800000",
        "workloads has message.timestamp.type=CreateTime",
    ):
        assert f"{kafka_bus.pool}.{expected}" in warnings
    assert "workloads has 2 partitions" not in warnings


def test_a_refused_connection_is_one_line_that_names_the_address(berth, closed_address):
    result = berth.run("init", bus=Bus(f"kafka://{closed_address}"), check=False)
    assert (result.returncode, result.stderr) == (
        1,
        f"berth: Cannot reach Kafka at {closed_address}: connection refused. Is it running?\n",
    )


async def test_one_dead_bootstrap_server_does_not_matter(kafka, kafka_bus, closed_address):
    async with kafka_bus._replace(address=f"kafka://{closed_address},{kafka}").open() as log:
        await log.publish({"nodes": [(None, b"x")]})
        assert await values_of(log, "nodes") == [b"x"]


async def test_a_frozen_first_address_is_not_waited_for(kafka, kafka_bus, monkeypatch):
    monkeypatch.setattr(connections, "_CONNECT_SECONDS", 3600)
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        address = f"kafka://127.0.0.1:{frozen.getsockname()[1]},{kafka}"
        async with asyncio.timeout(60), kafka_bus._replace(address=address).open() as log:
            await log.publish({"nodes": [(None, b"x")]})
            async with log.lead("scheduler") as writer:
                await writer.commit({"decisions": [(None, b"y")]})
            assert await values_of(log, "nodes") + await values_of(log, "decisions") == [b"x", b"y"]


@pytest.mark.slow
async def test_a_killed_broker_is_an_outage_and_its_return_loses_nothing(tmp_path, monkeypatch):
    with Broker(tmp_path, {"auto.create.topics.enable": "true"}) as broker:
        async with Bus(f"kafka://{broker.address}").open() as log:
            assert await values_of(log, "state") == []
            await log.publish({"reports": [(None, b"before")]})
            async with log.lead("scheduler") as writer, log.follow(["reports"]) as reader:
                await writer.commit({"decisions": [(None, b"before")]})
                await take(reader, 1)
                broker.kill()
                with monkeypatch.context() as patch:
                    patch.setattr(producer, "_PROGRESS_SECONDS", 1)
                    outcomes = await asyncio.gather(
                        writer.commit({"decisions": [(None, b"during")]}),
                        log.publish({"reports": [(None, b"during")]}),
                        log.spans("reports"),
                        take(reader, 1),
                        return_exceptions=True,
                    )
                for outcome in outcomes:
                    assert isinstance(outcome, LogUnavailable)
                    assert broker.address in str(outcome)
            broker.start()

            async def led():
                with suppress(LogUnavailable):
                    async with log.lead("scheduler") as writer:
                        await writer.commit({"decisions": [(None, b"after")]})
                    return True

            await eventually(led)
            await log.publish({"reports": [(None, b"after")]})
            for topic in ("decisions", "reports"):
                assert await values_of(log, topic) == [b"before", b"after"]
            assert await log.spans("state") == {}
