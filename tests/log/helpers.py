"""What the log's tests share."""

import asyncio
import sys
import time
from pathlib import Path

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from berth.log import KAFKA_SCHEME

LEADER = Path(__file__).with_name("leader.py")


async def records_of(log, topic, start=None):
    return [record async for records in log.read(topic, start) for record in records]


async def values_of(log, topic):
    return [record.value for record in await records_of(log, topic)]


async def take(reader, count, timeout=60):
    records = []
    async with asyncio.timeout(timeout):
        while len(records) < count:
            records += await reader.poll(count - len(records), 1)
    return records


async def eventually(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not await condition():
        assert time.monotonic() < deadline, "It never came true."
        await asyncio.sleep(0.1)


def start_leader(berth, bus, name):
    return berth.spawn([sys.executable, "-u", LEADER, bus.address, bus.pool, name])


def foreign_settings(bus, **more):
    return {"bootstrap.servers": bus.address.removeprefix(KAFKA_SCHEME), "log_level": 0} | more


def foreign_producer(bus, **settings):
    return Producer(foreign_settings(bus, **settings))


def administer(bus, method, *arguments):
    """Call a method of confluent-kafka's admin client, and wait for all of its results."""
    admin = AdminClient(foreign_settings(bus))
    return [future.result(60) for future in getattr(admin, method)(*arguments).values()]


def configure(bus, topic, configs):
    entries = [
        ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
        for name, value in configs.items()
    ]
    resource = ConfigResource("topic", f"{bus.pool}.{topic}", incremental_configs=entries)
    administer(bus, "incremental_alter_configs", [resource])
