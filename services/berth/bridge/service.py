"""The bridge service. After any outage it connects afresh, and trusts nothing that it knew."""

from collections.abc import Callable
from contextlib import suppress

from berth.bridge.admissions import AdmissionLists
from berth.bridge.decisions import DecisionFeed, read_position
from berth.bridge.inbound import Inbound
from berth.bridge.metrics import BridgeMetrics
from berth.bridge.output import OutputRelay
from berth.bridge.publisher import Publisher, packet_limit
from berth.bridge.retained import read_retained
from berth.log import Bus
from berth.mqtt.connection import Broker, Connection, MqttRefused
from berth.mqtt.settings import MqttSettings
from berth.mqtt.topics import Topics, client_id
from berth.runtime.context import Context
from berth.runtime.retry import ride_out_outages
from berth.runtime.tasks import run_together


async def serve(bus: Bus, mqtt: MqttSettings, max_packet_bytes: int, context: Context) -> None:
    topics, broker, metrics = Topics(bus.pool), Broker(mqtt), BridgeMetrics(context)
    session = client_id("berth-bridge", bus.pool)
    # Its own connection, since answers to what it sends must not wait behind nodes' messages.
    sender = client_id(session, "out")

    async with bus.open() as log:
        inbound = Inbound(log, metrics, context)
        decisions = DecisionFeed(log, metrics, session)
        output = OutputRelay(log, broker, client_id(session, "output"), metrics, context.logger)

        async def relay(from_nodes: Connection, connected: Callable[[], None]) -> None:
            limit = await packet_limit(broker, sender, max_packet_bytes)
            retained = await read_retained(broker, sender, topics)
            position = read_position(retained.position)
            if position and position.session is None:
                # The session of Berth 0.1, whose id the broker may no longer allow.
                with suppress(MqttRefused):
                    await inbound.take_over(Broker(mqtt), f"berth-bridge/{bus.pool}")
            async with broker.connect(sender) as to_nodes:
                publisher = Publisher(to_nodes, limit, metrics, context.logger)
                # Before any heartbeat is forwarded, so that a new node misses no decision.
                await decisions.locate(to_nodes, position)
                lists = AdmissionLists(publisher, log, context.clock, retained)
                await run_together(
                    inbound.forward(from_nodes, lists.ensure_list),
                    decisions.forward(to_nodes, publisher),
                    lists.keep(on_loaded=connected),
                    to_nodes.until_lost(),
                    output.run(publisher.room),
                )

        async def bridge(connected: Callable[[], None]) -> None:
            async with broker.connect(session, lasting=True) as from_nodes:
                await from_nodes.subscribe(inbound.filters)
                with metrics.connected.track_inprogress():
                    await relay(from_nodes, connected)

        await ride_out_outages(context, bridge, peer="the MQTT broker and the bus")
