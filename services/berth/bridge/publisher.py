"""The way from the bridge to nodes."""

from collections.abc import Iterable, Iterator

from berth.bridge.metrics import BridgeMetrics
from berth.mqtt.connection import Broker, Connection, MqttRefused
from berth.mqtt.settings import MIN_PACKET_BYTES
from berth.runtime.logs import Logger

# More than a packet's header takes, with the longest topic.
_HEADER_BYTES = 1280


async def packet_limit(broker: Broker, client_id: str, most: int) -> int:
    limit = min(most, await broker.stated_packet_limit(client_id) or most)
    if limit < MIN_PACKET_BYTES:
        raise MqttRefused(
            f"the MQTT broker takes packets of only {limit:,} bytes: "
            f"raise its max_packet_size to at least {MIN_PACKET_BYTES:,}"
        )
    return limit


class Publisher:
    """Publishes nothing past the broker's limit: the broker would hang up, again and again."""

    def __init__(
        self, connection: Connection, max_packet_bytes: int, metrics: BridgeMetrics, logger: Logger
    ) -> None:
        # The largest payload.
        self.room = max_packet_bytes - _HEADER_BYTES
        self._connection, self._metrics, self._logger = connection, metrics, logger
        self._has_warned = False

    async def send(self, messages: Iterable[tuple[str, bytes]], *, retain: bool = False) -> None:
        await self._connection.publish(self._that_fit(messages), retain=retain)

    def _that_fit(self, messages: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
        for topic, payload in messages:
            fits = len(payload) <= self.room
            self._metrics.count("to_mqtt", "forwarded" if fits else "dropped")
            if fits:
                yield topic, payload
            elif not self._has_warned:
                self._has_warned = True
                self._logger.warning(
                    "dropping messages that are larger than the MQTT broker takes: raise its limit",
                    topic=topic,
                    bytes=len(payload),
                )
