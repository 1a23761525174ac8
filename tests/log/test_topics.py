"""What both logs promise about writing and reading."""

import asyncio
import random
import time

import pytest

from berth.log import Bus
from berth.log.base import LogError, Span
from berth.model.limits import MAX_CONFIG_BYTES, MAX_MESSAGE_BYTES
from tests.log.helpers import records_of, take, values_of


def numbered(count, start=0):
    return [(None, b"%d" % number) for number in range(start, start + count)]


async def test_messages_come_back_as_they_were_written(log):
    messages = [(b"k", b"v"), (None, b"\xff\x00"), (b"k", None), (b"", b""), (None, None)]
    before = time.time_ns() // 10**6
    await log.publish({"workloads": messages, "reports": []})

    records = await records_of(log, "workloads")
    assert [(record.key, record.value) for record in records] == messages
    assert [(r.topic, r.partition, r.offset) for r in records] == [
        ("workloads", 0, offset) for offset in range(5)
    ]
    assert all(before <= record.timestamp <= time.time() * 1000 for record in records)
    assert await log.spans("workloads") == {("workloads", 0): Span(0, 5)}


async def test_a_missing_topic_is_empty_and_reading_does_not_create_it(log):
    assert await records_of(log, "decisions") == []
    assert await log.spans("decisions") == {}


async def test_topics_are_created_once_and_without_warnings(log):
    assert await log.ensure_topics(["workloads.vision"]) == []
    await log.publish({"workloads.vision": numbered(1)})
    assert await log.ensure_topics(["workloads.vision"]) == []
    assert await log.spans("state") == {("state", 0): Span(0, 0)}
    assert await values_of(log, "workloads.vision") == [b"0"]


async def test_pools_share_nothing(bus, log):
    async with bus._replace(pool=f"{bus.pool}.b").open() as other:
        await other.publish({"workloads.a": [(None, b"theirs")]})
        await log.publish({"workloads.a": [(None, b"ours")]})
        assert await values_of(log, "workloads.") == [b"ours"]
        assert await values_of(other, "workloads.") == [b"theirs"]


async def test_a_prefix_follows_topics_that_appear_later(log):
    async with log.follow(["workloads.", "reports"]) as reader:
        assert await reader.poll(10, 0.01) == []
        await log.publish({name: numbered(1) for name in ("workloads", "workloads.a", "reports")})
        assert {record.topic for record in await take(reader, 2)} == {"workloads.a", "reports"}
        assert (
            reader.positions() == await reader.ends() == {("workloads.a", 0): 1, ("reports", 0): 1}
        )


async def test_a_reader_resumes_from_its_positions_at_any_point(log):
    chance = random.Random(7)
    written = {"decisions": [], "journal": []}
    async with log.lead("scheduler") as writer:
        for _ in range(12):
            batch = {
                topic: numbered(chance.choice([0, 1, 3, 700]), len(messages))
                for topic, messages in written.items()
            }
            await writer.commit(batch)
            for topic, messages in batch.items():
                written[topic] += messages

    read = {"decisions": [], "journal": []}
    positions, done = None, False
    while not done:
        async with log.follow(list(written), positions) as reader:
            ends = await reader.ends()
            for _ in range(3):
                limit = chance.choice([1, 2, 499, 700])
                records = await reader.poll(limit, 0.05)
                assert len(records) <= limit
                for record in records:
                    read[record.topic].append((record.key, record.value))
            positions, done = reader.positions(), reader.reached(ends)
            assert reader.lag() == {key: end - positions[key] for key, end in ends.items()}
            assert reader.take_losses() == []
    assert read == written


async def test_a_flood_on_one_topic_does_not_starve_another(log):
    await log.publish({"workloads": numbered(5000), "reports": numbered(1)})
    async with log.follow(["workloads", "reports"]) as reader:
        assert "reports" in {record.topic for record in await take(reader, 10)}


async def test_a_backlog_larger_than_any_buffer_is_read_in_order(log):
    messages = [(None, b"%9999d" % number) for number in range(2500)]
    await log.publish({"workloads": messages})
    async with log.follow(["workloads", "reports"]) as reader:
        records = [record for _ in range(25) for record in await take(reader, 100)]
    assert [(record.key, record.value) for record in records] == messages


async def test_cancelled_polls_lose_nothing(log):
    async def publish():
        for message in numbered(60):
            await log.publish({"workloads": [message]})

    records, chance = [], random.Random(3)
    async with log.follow(["workloads"]) as reader, asyncio.timeout(60):
        publishing = asyncio.create_task(publish())
        while len(records) < 60:
            poll = asyncio.create_task(reader.poll(3, 10))
            await asyncio.sleep(chance.choice([0, 0, 0.0001, 0.002]))
            poll.cancel()
            await asyncio.wait([poll])
            records += [] if poll.cancelled() else poll.result()
        await publishing
    assert [(record.key, record.value) for record in records] == numbered(60)


async def test_concurrent_publishes_keep_the_order_of_their_calls(log):
    await asyncio.gather(*(log.publish({"reports": [message]}) for message in numbered(40)))
    assert await values_of(log, "reports") == [value for _, value in numbered(40)]


async def test_inputs_at_their_limits_go_through(log):
    workload, config = b"w" * MAX_MESSAGE_BYTES, b"c" * MAX_CONFIG_BYTES
    await log.publish({"workloads": [(b"k" * 253, workload)] * 3, "config": [(None, config)]})
    assert await values_of(log, "workloads") == [workload] * 3
    assert await values_of(log, "config") == [config]


async def test_one_commit_takes_the_largest_admission_on_every_topic(log):
    admission = b"a" * (30 << 20)
    topics = ("decisions", "admissions", "state", "journal")
    async with log.lead("scheduler") as writer:
        await writer.commit({topic: [(b"id", admission)] for topic in topics})
    for topic in topics:
        assert await values_of(log, topic) == [admission]


async def test_a_record_past_the_limit_is_refused_with_its_whole_batch(log):
    with pytest.raises(LogError, match=r"too large for the topic workloads, which takes 2 MiB"):
        await log.publish({"workloads": [(None, b"small"), (None, b"x" * (3 << 20))]})
    await log.publish({"workloads": [(None, b"next")]})
    assert await values_of(log, "workloads") == [b"next"]


async def test_a_position_past_the_end_is_a_loss_and_reading_starts_over(log):
    await log.publish({"workloads": numbered(3)})
    async with log.follow(["workloads"], {("workloads", 0): 10}) as reader:
        assert [record.offset for record in await take(reader, 3)] == [0, 1, 2]
        assert reader.take_losses() == [(("workloads", 0), Span(3, 10))]
        assert reader.take_losses() == []


@pytest.mark.parametrize("topic", ["workloads.", "workloads.a b", "workloads.a\n", "elsewhere"])
async def test_an_illegal_topic_is_refused(log, topic):
    with pytest.raises(LogError, match=r"cannot name a tenant|has no topic"):
        await log.publish({topic: numbered(1)})


@pytest.mark.parametrize("pool", ["", "a b", "-a", "a" * 101, "a.workloads", "a.workloads.b", "é"])
def test_a_pool_that_is_illegal_or_could_collide_is_refused(bus, pool):
    with pytest.raises(LogError, match="cannot name a pool"):
        bus._replace(pool=pool).open()


@pytest.mark.parametrize(
    "address",
    [
        "localhost:9092",
        "kafka:/host",
        "tcp://host",
        "kafka://",
        "kafka://h:0",
        "kafka://u:secret@h",
    ],
)
def test_a_mistyped_address_is_not_taken_for_a_file(address):
    with pytest.raises(LogError, match="kafka://HOST:PORT") as refusal:
        Bus(address).open()
    assert "secret" not in str(refusal.value)
