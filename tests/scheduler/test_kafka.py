"""What only a real broker can show: other clients, compaction, expiry and outages."""

import asyncio
import json
import logging
from functools import partial

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition, admin

from berth.log import Bus
from berth.store.replay import verify_history
from tests.scheduler.pool import Pool, config, heartbeat, report, story, submitted, total
from tests.support.auditor import audit
from tests.support.kafka import Broker
from tests.support.processes import eventually


def submit_and_complete(servers, prefix):
    """A whole lifecycle with a client that knows nothing of Berth's code."""
    producer = Producer({"bootstrap.servers": servers, "compression.type": "zstd"})
    consumer = Consumer(
        {
            "bootstrap.servers": servers,
            "group.id": f"{prefix}-downstream",
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
        }
    )
    consumer.subscribe([f"{prefix}.decisions"])
    year_2001 = 1_000_000_000_000
    event = json.dumps(submitted("train", payload={"command": ["train"]}))
    producer.produce(f"{prefix}.workloads", event, timestamp=year_2001, headers={"a": b"\xff"})
    seen = []
    try:
        while not seen or seen[-1]["type"] != "workload.finished":
            producer.flush(60)
            seen.append(decision := json.loads(consumer.poll(90).value()))
            if decision["type"] == "workload.admitted":
                done = report("completed", decision["id"], decision["attempt"])
                producer.produce(f"{prefix}.reports", json.dumps(done))
    finally:
        consumer.close()
    return seen


async def test_another_client_submits_reads_its_admission_and_reports(kafka_pool, kafka):
    pool = kafka_pool
    pool.start()
    await pool.send(config())
    await pool.wait_for("accepted config")
    seen = await asyncio.to_thread(submit_and_complete, kafka, pool.bus.pool)
    assert story(seen) == ["accepted config", "queued train", "admitted train", "finished train"]
    assert seen[2]["payload"] == {"command": ["train"]}


def wait_for_all(futures):
    for future in futures.values():
        future.result(60)


async def expire(pool, client, topic):
    (span,) = (await pool.log.spans(topic)).values()
    everything = TopicPartition(f"{pool.bus.pool}.{topic}", 0, span.end)
    await asyncio.to_thread(wait_for_all, client.delete_records([everything]))


async def compact_eagerly(pool, client, topic):
    settings = {
        "segment.ms": 100,
        "min.compaction.lag.ms": 0,
        "delete.retention.ms": 100,
        "min.cleanable.dirty.ratio": 0,
    }
    entries = [
        admin.ConfigEntry(name, str(value), incremental_operation=admin.AlterConfigOpType.SET)
        for name, value in settings.items()
    ]
    resource = admin.ConfigResource(
        "topic", f"{pool.bus.pool}.{topic}", incremental_configs=entries
    )
    await asyncio.to_thread(wait_for_all, client.incremental_alter_configs([resource]))


async def test_recovery_after_compaction_and_expiry(kafka_pool, kafka, caplog):
    pool, client = kafka_pool, admin.AdminClient({"bootstrap.servers": kafka})
    await pool.log.ensure_topics()
    await compact_eagerly(pool, client, "state")
    pool.start(snapshot_floor_bytes=0, heartbeat_seconds=0.1)
    await pool.send(config(), submitted("runs", 4), submitted("waits", 4))
    await pool.wait_for("queued waits")
    await pool.wait_until(
        partial(pool.records, "state"),
        lambda records: not any(r.key == b"change:0" for r in records) and records,
    )
    await pool.stop()
    await pool.send(submitted("never-read"))
    for topic in "config", "workloads", "journal":
        await expire(pool, client, topic)

    pool.start(snapshot_floor_bytes=0, heartbeat_seconds=0.1)
    await pool.send(report("completed", "runs"))
    await pool.wait_for("admitted waits")
    assert audit(await pool.read()).seq == 6
    assert total(await pool.metrics(), "berth_lost_input_records_total") == 1
    (loss,) = [record for record in caplog.records if record.levelno == logging.ERROR]
    assert "expired" in loss.message
    assert loss.fields["topic"] == f"{pool.bus.pool}.workloads"

    # Replay starts again from the journal's next snapshot.
    await pool.send(*(report("started", f"other-{number}") for number in range(500)))
    await pool.wait_until(
        partial(pool.records, "journal"), lambda records: any(r.key == b"snapshot" for r in records)
    )
    await pool.send(report("completed", "waits"))
    await pool.wait_for("finished waits")
    replay = await verify_history(pool.log)
    assert (replay.difference, replay.first_seq + replay.confirmed) == (None, 8)
    assert replay.confirmed


@pytest.mark.slow
async def test_it_waits_for_a_broker_and_its_restart_evicts_nothing(tmp_path, caplog):
    caplog.set_level(logging.INFO, "berth")

    def waits():
        return [message for message in caplog.messages if message.endswith("the bus")]

    broker = Broker(tmp_path)
    async with Pool.on(Bus(f"kafka://{broker.address}")) as pool:
        pool.start()
        await eventually(waits)
        assert not pool.context.ready
        await asyncio.to_thread(broker.start)
        try:
            await eventually(lambda: pool.context.ready)
            settings = {"placement": "Pack", "nodeTimeoutSeconds": 6}
            await pool.send(config(settings), submitted("w"), heartbeat("node"))
            await pool.wait_for("admitted w")

            broker.kill()
            await eventually(lambda: not pool.context.ready)
            await asyncio.to_thread(broker.start)
            back = pool.context.clock()
            await eventually(lambda: pool.context.ready)
            await pool.send(report("completed", "w"))
            await pool.wait_for("finished w")
            decisions = await pool.read()
            assert all(d["time"] > back + 5000 for d in decisions if d.get("reason") == "NodeLost")
            outages = max(2, len(waits()) // 2)  # A broker that is starting may falter again.
            assert waits() == ["waiting for the bus", "reached the bus"] * outages
            audit(decisions)
            await pool.stop()
        finally:
            broker.kill()
