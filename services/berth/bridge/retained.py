"""What an earlier bridge left on the broker."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from berth.model.limits import LATEST_TIME
from berth.mqtt.connection import Broker, Connection
from berth.mqtt.topics import EVERY_NODE, Topics
from berth.runtime.tasks import run_together
from berth.wire.codec import UNREADABLE

# MQTT does not mark the end of the retained messages, so a pause has to.
_RETAINED_END_SECONDS = 0.3


class _Listed(msgspec.Struct):
    """What matters here of a list, or of its index."""

    time: int
    parts: dict[str, str] = {}


@dataclass
class Retained:
    position: bytes | None = None
    # For each node that has a list, the names of its parts.
    lists: dict[str, set[str]] = field(default_factory=dict)
    # The latest list's.
    time: int = 0

    def add_list(self, node: str, data: bytes) -> None:
        self.lists[node] = set()
        with suppress(*UNREADABLE):
            listed = msgspec.json.decode(data, type=_Listed)
            self.time = max(self.time, min(listed.time, LATEST_TIME))
            self.lists[node].update(listed.parts)


async def read_retained(broker: Broker, client_id: str, topics: Topics) -> Retained:
    found, answered = Retained(), asyncio.Event()

    async def ask(connection: Connection) -> None:
        await connection.subscribe([topics.position, topics.of(EVERY_NODE, "admissions")], qos=0)
        # Mosquitto answers in order, so however slow it is, this answer follows all of them.
        await connection.subscribe([topics.position], qos=0)
        answered.set()
        await connection.until_lost()

    async def collect(connection: Connection) -> None:
        while True:
            may_end = answered.is_set()
            messages = [m for m in await connection.receive(_RETAINED_END_SECONDS) if m.retained]
            if may_end and not messages:
                return
            for message in messages:
                if node_topic := topics.split(message.topic):
                    found.add_list(node_topic[0], message.payload)
                else:
                    found.position = message.payload

    # Side by side, so that a fleet's lists are never all in memory.
    async with broker.connect(client_id) as connection:
        await run_together(ask(connection), collect(connection))
    return found
