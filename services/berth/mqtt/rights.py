"""Finding out whether a broker's ACLs know the topics of output."""

import asyncio

from berth.mqtt.connection import Broker, MqttUnavailable
from berth.runtime.logs import Logger

_AGAIN_SECONDS = 10


async def check_output_rights(broker: Broker, client_id: str, topic: str, logger: Logger) -> None:
    """Warn if they do not."""
    while True:
        try:
            is_allowed = await broker.echoes(client_id, topic)
            break
        except MqttUnavailable:
            await asyncio.sleep(_AGAIN_SECONDS)
    if not is_allowed:
        logger.warning(
            "jobs' output may not be readable from other machines: add the lines for "
            "`output-requests` and `output` in deploy/mosquitto.acl to the broker's ACLs",
            topic=topic,
        )
