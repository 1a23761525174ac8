"""Decisions into a pool, and the recorder's summaries out of it."""

import asyncio
import json
from contextlib import closing
from pathlib import Path

from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import AdminClient

from berth.log import KAFKA_SCHEME
from berth.log.sqlite.database import Database
from berth.log.sqlite.trimming import trim
from berth.summary.fold import Fold
from berth.wire.codec import encode
from tests.log.helpers import foreign_settings
from tests.support.pools import read_topic
from tests.support.processes import wait_until


def append(bus, topic, messages):
    async def write():
        async with bus.open() as log:
            await log.ensure_topics()
            await log.publish({topic: messages})

    asyncio.run(write())


def decide(bus, decisions):
    """Bytes among the `decisions` are written as they are."""
    values = [
        each if each is None or isinstance(each, bytes) else encode(each) for each in decisions
    ]
    append(bus, "decisions", [(b"key", value) for value in values])


def expire_decisions(bus):
    if bus.address.startswith(KAFKA_SCHEME):
        admin = AdminClient(foreign_settings(bus))
        everything = TopicPartition(f"{bus.pool}.decisions", 0, OFFSET_END)
        for deletion in admin.delete_records([everything]).values():
            deletion.result(60)
    else:
        with closing(Database(Path(bus.address))) as database:
            list(trim(database, bus.pool, [], now=10**14))


def published(bus):
    return {_name(summary): summary for summary in read_topic(bus, "summaries")}


def recomputed(decisions):
    fold = Fold()
    fold.add(decisions)
    summary = fold.summary()
    figures = json.loads(encode([*summary.queues.values(), *summary.classes.values()]))
    return {_name(each): each for each in figures}


def settled(bus, seq):
    """The summaries, once all of them are as of the decision `seq`."""

    def current():
        summaries = published(bus)
        return {each["seq"] for each in summaries.values()} == {seq} and summaries

    return wait_until(current, what=f"the summaries to reach seq {seq}", interval=0.2)


def _name(summary):
    return summary["type"], summary.get("queue", summary["class"])
