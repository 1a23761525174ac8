"""Finding out whether a broker's ACLs know the topics of output."""

from berth.backoff import Backoff
from berth.mqtt.connection import Broker, MqttUnavailable
from berth.runtime.logs import Logger

_ASK_AGAIN = Backoff(10, 20)


async def check_output_rights(broker: Broker, client_id: str, topic: str, logger: Logger) -> None:
    """Warn if they do not."""
    if not await _ASK_AGAIN.retry(lambda: broker.echoes(client_id, topic), MqttUnavailable):
        logger.warning(
            "jobs' output may not be readable from other machines: add the lines for "
            "`output-requests` and `output` in deploy/mosquitto.acl to the broker's ACLs",
            topic=topic,
        )
