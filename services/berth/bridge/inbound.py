"""From nodes to the bus: stats and reports, at least once."""

from collections import defaultdict
from collections.abc import Callable

from berth.bridge.metrics import BridgeMetrics
from berth.log.base import Log, Message
from berth.model import topics
from berth.model.events import NodeStats, Report
from berth.mqtt.connection import Broker, Connection, Incoming
from berth.mqtt.topics import EVERY_NODE, Topics
from berth.runtime.context import Context
from berth.runtime.invalid import invalid_notice
from berth.runtime.replies import Reply, ReplyTopics, message_of, refusal
from berth.wire.codec import encode, raw_fields
from berth.wire.events import InvalidEvent, InvalidNotice, decode_event

_BUS_TOPICS = {"stats": topics.NODES, "reports": topics.REPORTS}
# A message on MQTT has no partition or offset.
_NOWHERE = -1
_MAX_TOPIC_LENGTH = 1000
_QUEUE_END_SECONDS = 10


class Inbound:
    def __init__(self, log: Log, metrics: BridgeMetrics, context: Context) -> None:
        self._log, self._metrics, self._clock = log, metrics, context.clock
        self._replies = ReplyTopics(log, context, metrics.replies)
        self._topics = Topics(log.pool)
        self.filters = [self._topics.of(EVERY_NODE, name) for name in ("stats", "reports")]

    async def forward(self, connection: Connection, on_heartbeat: Callable[[str], None]) -> None:
        while True:
            await self._pass_on(await connection.receive(), connection, on_heartbeat)

    async def take_over(self, broker: Broker, session: str) -> None:
        """Forward the reports that wait in the session of another client id, and end it."""
        async with broker.connect(session, lasting=True) as connection:
            await connection.unsubscribe(self.filters)
            # The retained position then joins the end of the queue, unless that is full.
            await connection.subscribe([self._topics.position])
            while messages := await connection.receive(_QUEUE_END_SECONDS):
                await self._pass_on(messages, connection, None)
                if any(message.topic == self._topics.position for message in messages):
                    break
        async with broker.connect(session, lasting=False):
            pass

    async def _pass_on(
        self,
        messages: list[Incoming],
        connection: Connection,
        on_heartbeat: Callable[[str], None] | None,
    ) -> None:
        """Without `on_heartbeat`, heartbeats are dropped."""
        batch: dict[str, list[Message]] = defaultdict(list)
        notices: list[tuple[InvalidNotice, str]] = []
        replies: list[Reply] = []
        for message in messages:
            node, channel = self._topics.split(message.topic) or ("", "")
            # A retained heartbeat may be years old, and says nothing about the node now.
            is_stale = channel == "stats" and (message.retained or not on_heartbeat)
            if channel not in _BUS_TOPICS or is_stale:
                continue
            try:
                record = checked_message(node, channel, message.payload)
            except InvalidEvent as error:
                notices.append((notice := _notice(message, error), f"mqtt/{channel}"))
                if answer := refusal(message.payload, notice, self._clock()):
                    replies.append((None, answer))
                continue
            batch[_BUS_TOPICS[channel]].append(record)
            if channel == "stats" and on_heartbeat:
                on_heartbeat(node)
        forwarded = sum(map(len, batch.values()))
        if notices:
            batch[topics.INVALID] = [self._metrics.invalid.message(notice) for notice, _ in notices]

        async with self._replies.writing(replies) as unwritable:
            if replies and not unwritable:
                batch[topics.REPLIES] = [message_of(answer) for _, answer in replies]
            if batch:
                await self._log.publish(batch)
        # Only now: whatever fails before this line, the broker sends again.
        connection.acknowledge(messages)

        self._metrics.count("to_bus", "forwarded", forwarded)
        self._metrics.count("to_bus", "invalid", len(notices))
        self._metrics.count("to_bus", "dropped", len(messages) - forwarded - len(notices))
        for notice, label in notices:
            self._metrics.invalid.count(notice, label)


def checked_message(node: str, channel: str, data: bytes) -> Message:
    """What to put on the bus for a message on a node's channel. It raises `InvalidEvent`.

    A broker's ACLs guard topics and not what is in them, so the topic says who is speaking.
    """
    event = decode_event(data)
    if channel == "stats" and isinstance(event, NodeStats):
        key = event.node
    elif channel == "reports" and isinstance(event, Report):
        key = event.id
        if event.node is None:
            # With no `node` it would end a whole gang. Checked again, as it has grown.
            return checked_message(node, channel, encode({**raw_fields(data), "node": node}))
    else:
        takes = "node.stats" if channel == "stats" else "workload.started, .stopped and .completed"
        raise InvalidEvent("wrong_topic", f"a node's {channel} topic takes only {takes}")
    if event.node != node:
        raise InvalidEvent(
            "wrong_topic", f"`node` is {event.node!r}, but the topic is that of {node[:253]!r}"
        )
    return key.encode(), data


def _notice(message: Incoming, error: InvalidEvent) -> InvalidNotice:
    topic = message.topic[:_MAX_TOPIC_LENGTH]
    return invalid_notice(topic, _NOWHERE, _NOWHERE, message.payload, error)
