"""The bridge service. After any outage it connects afresh, and trusts nothing that it knew."""

from collections.abc import Callable

from berth.bridge.admissions import AdmissionLists
from berth.bridge.decisions import DecisionFeed
from berth.bridge.inbound import forward_to_bus
from berth.bridge.metrics import BridgeMetrics
from berth.log import Bus
from berth.mqtt.connection import Broker, Connection
from berth.mqtt.settings import MqttSettings
from berth.mqtt.topics import EVERY_NODE, Topics
from berth.runtime.context import Context
from berth.runtime.retry import ride_out_outages
from berth.runtime.tasks import run_together

# MQTT does not mark the end of the retained messages, so a pause has to.
_RETAINED_END_SECONDS = 0.3


async def serve(bus: Bus, mqtt: MqttSettings, context: Context) -> None:
    topics, broker, metrics = Topics(bus.pool), Broker(mqtt), BridgeMetrics(context)
    client_id = f"berth-bridge/{bus.pool}"

    async with bus.open() as log:
        decisions = DecisionFeed(log, metrics)

        async def relay(connection: Connection, connected: Callable[[], None]) -> None:
            async with broker.connect(f"{client_id}/retained") as survey:
                listed, position = await _read_retained(survey, topics)
            # Before any heartbeat is forwarded, so that a new node misses no decision.
            await decisions.locate(connection, position)
            lists = AdmissionLists(connection, log, metrics, context.clock)
            # Their work may have ended while no bridge was there to empty their lists.
            for node in listed:
                lists.greet(node)
            await run_together(
                forward_to_bus(connection, log, metrics, lists.greet),
                decisions.forward(connection),
                lists.keep(on_loaded=connected),
            )

        async def bridge(connected: Callable[[], None]) -> None:
            async with broker.connect(client_id, lasting=True) as connection:
                await connection.subscribe(
                    [topics.of(EVERY_NODE, "stats"), topics.of(EVERY_NODE, "reports")]
                )
                with metrics.connected.track_inprogress():
                    await relay(connection, connected)

        await ride_out_outages(context, bridge, peer="the MQTT broker and the bus")


async def _read_retained(connection: Connection, topics: Topics) -> tuple[set[str], bytes | None]:
    """The nodes for which the broker holds a list, and the saved position."""
    await connection.subscribe([topics.position, topics.of(EVERY_NODE, "admissions")], qos=0)
    # Mosquitto answers in order, so however slow it is, this answer follows all of them.
    await connection.subscribe([topics.position], qos=0)
    nodes, position = set(), None
    while messages := [m for m in await connection.receive(_RETAINED_END_SECONDS) if m.retained]:
        for message in messages:
            if node_topic := topics.split(message.topic):
                nodes.add(node_topic[0])
            else:
                position = message.payload
    return nodes, position
