"""Readers that were away while the decisions topic was made again, and grew past their place."""

import asyncio

from tests.bridge.support import Decider
from tests.log.test_remade_topics import delete
from tests.recorder.support import decide, recomputed, settled
from tests.summary.streams import random_stream
from tests.support.mosquitto import Mosquitto
from tests.support.pools import start_service


def delete_decisions(bus):
    async def run():
        async with bus.open() as log:
            await delete(bus, log, "decisions")

    asyncio.run(run())


def test_the_recorder_misses_none_of_the_new_ones(berth, kafka_bus):
    stream = random_stream(5, steps=300)
    decide(kafka_bus, stream[:100])
    first = berth.start("recorder", bus=kafka_bus)
    settled(kafka_bus, 100)
    first.stop()
    delete_decisions(kafka_bus)
    decide(kafka_bus, stream[100:])
    berth.start("recorder", bus=kafka_bus).wait_for("their topic was deleted")
    assert settled(kafka_bus, len(stream)) == recomputed(stream)


def test_nor_does_the_bridge(berth, kafka_bus, tmp_path):
    decider = Decider(kafka_bus)
    decider.admit("before", "n1")
    with Mosquitto(tmp_path) as broker:
        start_service(berth, "bridge", "--mqtt", broker.url, bus=kafka_bus).stop()
        node = broker.peer(f"{kafka_bus.pool}/nodes/n1/decisions")
        delete_decisions(kafka_bus)
        after = [decider.admit(id, "n1") for id in "abc"]
        start_service(berth, "bridge", "--mqtt", broker.url, bus=kafka_bus)
        assert [node.next() for _ in after] == after
