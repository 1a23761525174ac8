"""What the bridge counts."""

from typing import Literal, get_args

from prometheus_client import Counter, Gauge

from berth.runtime.context import Context
from berth.runtime.invalid import InvalidMessages
from berth.runtime.replies import ReplyMetrics

Direction = Literal["to_bus", "to_mqtt"]
Result = Literal["forwarded", "invalid", "dropped"]


class BridgeMetrics:
    def __init__(self, context: Context) -> None:
        self.invalid = InvalidMessages(context)
        self.replies = ReplyMetrics(context)
        self.connected = Gauge(
            "berth_bridge_connected",
            "1 while the bridge is connected to its MQTT broker.",
            registry=context.registry,
        )
        self._messages = Counter(
            "berth_bridge_messages_total",
            "Messages that the bridge has handled.",
            ["direction", "result"],
            registry=context.registry,
        )
        for direction in get_args(Direction):
            for result in get_args(Result):
                self.count(direction, result, 0)

    def count(self, direction: Direction, result: Result, messages: int = 1) -> None:
        self._messages.labels(direction, result).inc(messages)
