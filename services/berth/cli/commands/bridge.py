import click

from berth.cli.options.common import bus_options
from berth.cli.options.mqtt import mqtt_options
from berth.cli.options.service import ServiceOptions, run_services, service_options
from berth.log import Bus
from berth.mqtt.settings import (
    DEFAULT_PACKET_BYTES,
    MAX_PACKET_BYTES,
    MIN_PACKET_BYTES,
    MqttSettings,
)


@click.command()
@mqtt_options(required=True, help="The broker: mqtt://HOST:PORT, or mqtts:// for TLS.")
@click.option(
    "--max-packet-bytes",
    type=click.IntRange(MIN_PACKET_BYTES, MAX_PACKET_BYTES),
    default=DEFAULT_PACKET_BYTES,
    metavar="N",
    help="The largest message to send, for a broker that does not state its limit. "
    "A larger list goes in parts. Default: 16 MiB.",
)
@bus_options
@service_options
def bridge(mqtt: MqttSettings, max_packet_bytes: int, bus: Bus, options: ServiceOptions) -> None:
    """Join nodes on MQTT to the bus. Run one for each pool and broker.

    \b
    From nodes:  POOL/nodes/NODE/stats       POOL/nodes/NODE/reports
    To nodes:    POOL/nodes/NODE/decisions   POOL/nodes/NODE/admissions (retained)
    For logs:    POOL/nodes/NODE/output      POOL/nodes/NODE/output-requests

    A report is acknowledged only once the bus has it.
    """
    from berth.bridge.service import serve

    run_services(
        bus, options, {"bridge": lambda context: serve(bus, mqtt, max_packet_bytes, context)}
    )
