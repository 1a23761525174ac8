"""Three brokers, of which one or two die or freeze."""

import asyncio
import signal
import uuid
from itertools import count

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from berth.log import Bus
from berth.log.layout import TOPICS
from berth.log.topic_configs import kafka_configs
from tests.log.helpers import administer, eventually, foreign_settings, take
from tests.support.kafka import Cluster
from tests.support.pools import fetch, start_service, wait_until_ready
from tests.support.processes import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def cluster(brokers):
    brokers.restore()
    return brokers


@pytest.fixture
def bus(cluster):
    return Bus(f"kafka://{cluster.address}", uuid.uuid4().hex[:12])


async def test_topics_made_while_a_broker_is_down_get_three_replicas(cluster, bus):
    cluster.brokers[3].kill()
    admin = AdminClient(foreign_settings(bus))
    wait_until(lambda: len(admin.list_topics(timeout=60).brokers) == 2)
    as_the_release_did = NewTopic(f"{bus.pool}.state", 1, 2, config=kafka_configs("state", 2))
    administer(bus, "create_topics", [as_the_release_did])
    wait_until(lambda: f"{bus.pool}.state" in admin.list_topics(timeout=60).topics)
    async with bus.open() as log:
        [warning] = await log.ensure_topics()
        await log.publish({"workloads.new": [(None, b"x")]})
    assert f"{bus.pool}.state has a replication factor of 2" in warning
    cluster.restore()
    for topic in TOPICS.keys() - {"state"} | {"workloads.new"}:
        name = f"{bus.pool}.{topic}"
        [configs] = administer(bus, "describe_configs", [ConfigResource("topic", name)])
        assert configs["min.insync.replicas"].value == "2"
        assert {len(partition.isrs) for partition in cluster.partitions(name)} == {3}


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
async def test_one_term_outlasts_the_loss_of_each_broker_that_it_needs(cluster, bus, fault):
    """No call may raise: neither the leader's, nor a producer's, nor a reader's."""
    topics, read = ["decisions", "workloads"], []

    async def keep_writing():
        for number in count():
            message = (None, b"%d" % number)
            await writer.commit({"decisions": [message], "journal": [message]})
            await log.publish({"workloads": [message]})
            read.extend(await take(reader, 2))
            await asyncio.sleep(0.02)

    async def until_more_is_read():
        enough = len(read) + 10

        async def has_more():
            return writing.result() if writing.done() else len(read) >= enough

        await eventually(has_more, 120)

    async with bus.open() as log:
        await log.ensure_topics()
        async with log.lead("scheduler") as writer, log.follow(topics) as reader:
            writing = asyncio.create_task(keep_writing())
            needed = [f"{bus.pool}.decisions", "__transaction_state", "__consumer_offsets"]
            if fault == signal.SIGKILL:  # A restart is slow, so one broker takes all three parts.
                await asyncio.to_thread(cluster.move_leaders, to=2)
                del needed[1:]
            for led in needed:
                await until_more_is_read()
                broker = await asyncio.to_thread(cluster.leader_of, led)
                broker.process.send_signal(fault)
                await until_more_is_read()
                await asyncio.to_thread(cluster.restore)
            await until_more_is_read()
            writing.cancel()
            await asyncio.wait([writing])
            assert reader.take_losses() == []
    for topic in topics:
        numbers = [int(record.value) for record in read if record.topic == topic]
        assert numbers == list(range(len(read) // 2))


def test_with_two_brokers_down_no_service_is_ready_or_says_so(berth, cluster, bus):
    services = [start_service(berth, name, bus=bus) for name in ("scheduler", "recorder") * 2]
    # The hardest to notice: every leader and coordinator is the broker that goes on answering.
    cluster.move_leaders(to=1)
    for service in services:
        wait_until_ready(service)
    before = [len(service.output()) for service in services]
    cluster.brokers[2].kill()
    cluster.brokers[3].kill()

    def logs():
        return [service.output()[at:] for service, at in zip(services, before, strict=False)]

    wait_until(lambda: all("waiting for the bus" in log for log in logs()), 120)
    late = berth.start("recorder", bus=bus)
    late.wait_for("too few brokers up")
    assert "too few brokers up" in berth.run("init", bus=bus, check=False).stderr
    assert [fetch(f"{service.url}/readyz") for service in services] == [None] * 4
    assert not [log for log in [*logs(), late.output()] if "reached the bus" in log]

    cluster.restore()
    for service in services:
        wait_until_ready(service)
    wait_until(lambda: all("reached the bus" in log for log in logs()))
