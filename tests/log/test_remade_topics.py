"""A topic that is deleted and made again has other records at the same offsets."""

from contextlib import suppress

import pytest

from berth.log.base import Fenced, LogUnavailable
from tests.log.helpers import administer, eventually, take, values_of

OLD, NEW = [(None, b"old")] * 100, [(None, b"%d" % number) for number in range(150)]


async def delete(bus, log, topic):
    async def is_gone():
        return not await log.topic_ids([topic])

    administer(bus, "delete_topics", [f"{bus.pool}.{topic}"])
    await eventually(is_gone)


async def remake(bus, topic, messages):
    async with bus.open() as log:
        await delete(bus, log, topic)
        await log.publish({topic: messages})


@pytest.mark.parametrize("followed", ["workloads.a", "workloads."])
async def test_a_reader_starts_over_though_the_new_topic_is_longer(kafka_bus, kafka_log, followed):
    await kafka_log.publish({"workloads.a": OLD})
    async with kafka_log.follow([followed]) as reader:
        await take(reader, len(OLD))
        await remake(kafka_bus, "workloads.a", NEW)
        assert [(None, record.value) for record in await take(reader, len(NEW))] == NEW
        assert [partition for partition, _ in reader.take_losses()] == [("workloads.a", 0)]
        assert reader.topic_ids() == await kafka_log.topic_ids(["workloads.a"])


@pytest.mark.parametrize("is_back_first", [True, False])
async def test_a_stored_position_is_not_used_in_another_topic(kafka_bus, kafka_log, is_back_first):
    topics = ["workloads", "reports"]
    await kafka_log.publish(dict.fromkeys(topics, OLD))
    async with kafka_log.follow(topics) as reader:
        await take(reader, 2 * len(OLD))
        positions, ids = reader.positions(), reader.topic_ids()
    await delete(kafka_bus, kafka_log, "workloads")
    async with kafka_bus.open() as log:
        if is_back_first:
            await log.publish({"workloads": NEW})
        async with log.follow(topics, positions, topic_ids=ids) as reader:
            if not is_back_first:
                assert (reader.positions(), reader.topic_ids()) == (positions, ids)
                await log.publish({"workloads": NEW})
            assert [(None, record.value) for record in await take(reader, len(NEW))] == NEW
            assert reader.take_losses() == [(("workloads", 0), (0, len(OLD)))]
            assert reader.positions() == positions | {("workloads", 0): len(NEW)}


@pytest.mark.parametrize("is_back", [True, False])
async def test_a_leader_adds_nothing_to_a_topic_that_has_lost_its_records(
    kafka_bus, kafka_log, is_back
):
    await kafka_log.ensure_topics()
    async with kafka_log.lead("scheduler") as writer:
        await writer.commit({"admissions": [(b"a", b"old")], "decisions": [(None, b"old")]})
        await delete(kafka_bus, kafka_log, "admissions")
        if is_back:
            await kafka_log.ensure_topics()
        with pytest.raises(Fenced, match=r"\.admissions: was it deleted"):
            await writer.commit({"admissions": [(b"b", b"part")], "decisions": [(None, b"part")]})
    await kafka_log.ensure_topics()
    async with kafka_log.lead("scheduler") as writer:
        await writer.commit({"admissions": [(b"a", b"new")]})
    assert await values_of(kafka_log, "admissions") == [b"new"]
    assert await values_of(kafka_log, "decisions") == [b"old"]


async def test_a_leader_notices_the_loss_of_a_topic_that_it_seldom_writes(kafka_bus, kafka_log):
    await kafka_log.ensure_topics()
    async with kafka_log.lead("scheduler") as writer:
        await remake(kafka_bus, "admissions", [(b"a", b"theirs")])
        with pytest.raises(Fenced, match=r"\.admissions: was it deleted"):
            await eventually(lambda: writer.commit({"state": [(b"head", b"")]}))


async def test_a_producer_goes_on_after_its_topic_was_deleted(kafka_bus, kafka_log):
    async def published():
        with suppress(LogUnavailable):
            await kafka_log.publish({"reports": [(None, b"new")]})
            return True

    await kafka_log.publish({"reports": OLD})
    await delete(kafka_bus, kafka_log, "reports")
    await eventually(published)
    assert await values_of(kafka_log, "reports") == [b"new"]
