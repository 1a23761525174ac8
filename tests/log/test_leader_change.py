"""Two brokers, and the death of the one that leads a pool's partitions."""

import re

import pytest
from confluent_kafka.admin import NewTopic

from berth.log import Bus
from berth.log.base import LogUnavailable
from tests.log.helpers import administer, eventually, records_of
from tests.support.kafka import Broker
from tests.support.processes import free_port

TOPICS = ("reports", "decisions")
# Whichever broker is asked first makes the coordinator's topic, with its own setting.
ON_BOTH = {"transaction.state.log.replication.factor": 2}


def second_broker(first, directory):
    def setting(file, name):
        return re.search(f"^{name}=(.*)", (first.directory / file).read_text(), re.MULTILINE)[1]

    (directory / "data").mkdir(parents=True)
    cluster = setting("data/meta.properties", "cluster.id")
    (directory / "data/meta.properties").write_text(f"version=1\nnode.id=2\ncluster.id={cluster}\n")
    port = free_port()
    properties = {
        "process.roles": "broker",
        "node.id": 2,
        "controller.quorum.voters": setting("server.properties", "controller.quorum.voters"),
        "listeners": f"PLAINTEXT://127.0.0.1:{port}",
    }
    return Broker(directory, properties | ON_BOTH, port)


async def despite_outages(condition, value):
    async def attempt():
        try:
            return await condition(value)
        except LogUnavailable as outage:
            print(condition.__name__, value, outage)  # Shown if the test fails.

    await eventually(attempt)


@pytest.mark.slow
async def test_a_reader_and_a_writer_follow_their_partitions_to_another_broker(tmp_path, berth):
    with Broker(tmp_path / "1", ON_BOTH) as first:
        bus, read = Bus(f"kafka://{first.address}"), []
        async with bus.open() as log, log.follow(TOPICS) as reader:

            async def lacks_a_coordinator():
                with pytest.raises(LogUnavailable) as outage:
                    async with log.lead("scheduler"):
                        pass
                return re.search("transactional id .* fewer than three brokers", str(outage.value))

            async def has_written(value):
                async with log.lead("scheduler") as writer:
                    await writer.commit({topic: [(None, value)] for topic in TOPICS})
                return True

            async def has_read(value):
                read.extend(await reader.poll(100, 0.1))
                return {record.topic for record in read if record.value == value} == set(TOPICS)

            recorder = berth.start("recorder", "--pool", "other", bus=bus)
            recorder.wait_for("it has no coordinator")
            await eventually(lacks_a_coordinator)
            assert "reached the bus" not in recorder.output()
            assert recorder.output().count("other.state has a replication factor of 1") == 1
            recorder.stop()
            with second_broker(first, tmp_path / "2"):
                on_second = [NewTopic(f"berth.{t}", 1, replica_assignment=[[2, 1]]) for t in TOPICS]
                administer(bus, "create_topics", on_second)
                await despite_outages(has_written, b"before")
                await despite_outages(has_read, b"before")
            await despite_outages(has_written, b"after")
            await despite_outages(has_read, b"after")
            assert reader.take_losses() == []
            for topic in TOPICS:
                assert [r for r in read if r.topic == topic] == await records_of(log, topic)
