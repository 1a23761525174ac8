"""Each request with a `requestId` gets one answer, where only its sender's kind can read it."""

import json
from functools import partial

from confluent_kafka.admin import NewTopic

from berth.model.limits import MAX_MESSAGE_BYTES
from tests.log.helpers import administer, foreign_producer
from tests.scheduler.pool import config, queue, story, submitted, total
from tests.scheduler.test_deleted_topics import delete
from tests.support.auditor import audit


async def answers(pool, count, topic="replies"):
    found = await pool.wait_until(partial(pool.read, topic), lambda read: len(read) >= count)
    return [(each["requestId"], each["result"], each.get("reason")) for each in found]


async def test_a_request_is_answered_on_the_topic_of_whoever_sent_it(pool):
    pool.start()
    await pool.send(config(main=queue(4), theirs=queue(4, tenant="acme")))
    await pool.wait_for("accepted config")
    await pool.send(submitted("acme/a", queue="theirs", requestId="1"), topic="workloads.acme")
    assert await answers(pool, 1, "replies.acme") == [("1", "Applied", None)]

    await pool.send(
        submitted("b", requestId="2"),
        submitted("b", requestId="3"),
        submitted("b", 2, requestId="4"),
        submitted("unasked"),
        {"type": "workload.cancelled", "id": "acme/a", "requestId": "5"},
    )
    assert await answers(pool, 4) == [
        ("2", "Applied", None),
        ("3", "Repeated", None),
        ("4", "Refused", "IdInUse"),
        ("5", "Refused", "NotAllowed"),
    ]
    assert [record.key for record in await pool.records("replies")] == [b"2", b"3", b"4", b"5"]


async def test_an_invalid_event_is_refused_if_its_request_id_can_be_read(pool):
    nested = json.loads("[" * 100 + "]" * 100)
    invalid = {
        "schema": submitted("w", cpus="many"),
        "type": {"type": "workload.paused", "id": 7},
        "version": submitted("w", v=2),
        "topic": config(),
        "size": submitted("w", padding="x" * MAX_MESSAGE_BYTES),
        "nesting": submitted("w", payload=nested),
        "gates": submitted("w", gates=[f"g{number}" for number in range(33)]),
    }
    unanswerable = [
        b'{"requestId": "cut", "type": "workl',
        b'{"requestId": "deep", "a": ' + b"[" * 100_000,
        b'{"requestId": "\\ud800"}',
        b'["requestId"]',
        *({"requestId": id} for id in (7, "", "x" * 254, None)),
    ]
    pool.start()
    await pool.send(config())
    accepted = await pool.wait_for("accepted config")
    asked = [event | {"requestId": name} for name, event in invalid.items()]
    await pool.send(*unanswerable, *asked, topic="workloads")
    await pool.send({"requestId": "theirs"}, topic="workloads.stranger")

    assert await answers(pool, len(asked)) == [(name, "Refused", "Invalid") for name in invalid]
    assert await answers(pool, 1, "replies.stranger") == [("theirs", "Refused", "Invalid")]
    first, second, *_ = await pool.read("replies")
    assert (first["id"], first["afterSeq"], second.get("id")) == ("w", accepted["seq"], None)
    assert "cpu" in first["message"]
    await pool.wait_until(pool.metrics, lambda scraped: total(scraped, "berth_answers_total") == 8)
    assert total(await pool.metrics(), "berth_answers_total", reason="Invalid") == 8


async def test_a_tenant_whose_name_is_too_long_stops_nothing(kafka_pool):
    pool = kafka_pool
    await pool.send(config())
    producer = foreign_producer(pool.bus)
    topic = f"{pool.bus.pool}.workloads.{'x' * 200}"
    administer(pool.bus, "create_topics", [NewTopic(topic, 1, 1)])
    producer.produce(topic, json.dumps(submitted("w", requestId="1")))
    assert producer.flush(60) == 0
    pool.start()
    await pool.wait_until(partial(pool.read, "invalid"), bool)
    await pool.send(submitted("next", requestId="2"))
    assert await answers(pool, 1) == [("2", "Applied", None)]
    assert total(await pool.metrics(), "berth_dropped_answers_total") == 1


async def test_deleted_replies_come_back_and_no_request_is_applied_twice(kafka_pool):
    pool = kafka_pool
    pool.start()
    await pool.send(config(main=queue(4), theirs=queue(4, tenant="acme")))
    await pool.wait_for("accepted config")
    for id, to, topic in (
        ("a", "workloads", "replies"),
        ("acme/a", "workloads.acme", "replies.acme"),
    ):
        await pool.send(submitted(f"{id}1", requestId="before"), topic=to)
        await answers(pool, 1, topic)
        await delete(pool, topic)
        await pool.send(submitted(f"{id}2", requestId="after"), topic=to)
        await pool.wait_for(f"admitted {id}2")
        assert await answers(pool, 1, topic) == [("after", "Applied", None)]
    assert audit(await pool.read()).counts["workload.queued"] == 4


async def test_only_an_operator_lifts_an_operators_hold(embedded_pool):
    pool, gate = embedded_pool, {"id": "job", "gate": "audit"}
    await pool.send(config(), {"type": "workload.held", **gate}, topic="config")
    release = {"type": "workload.released", **gate}
    await pool.send(submitted("job"), release | {"operator": True, "requestId": "theirs"})
    pool.start()
    assert await answers(pool, 1) == [("theirs", "Refused", "NotAllowed")]
    assert story(await pool.read()) == ["accepted config", "queued job"]
    await pool.send(release, topic="config")
    await pool.wait_for("admitted job")
