from dataclasses import replace

import click

from berth.agent.settings import AgentSettings
from berth.cli.options.agent import agent_options
from berth.cli.options.common import bus_options
from berth.cli.options.mqtt import mqtt_options
from berth.cli.options.service import ServiceOptions, run_services, service_options
from berth.log import Bus
from berth.mqtt.settings import MqttSettings


@click.command()
@agent_options
@bus_options
@mqtt_options(
    required=False,
    help="Use this broker in place of the bus: mqtt://HOST:PORT, or mqtts:// for TLS. "
    "`berth bridge` must join it to the bus.",
)
@service_options
def agent(
    agent_settings: AgentSettings, bus: Bus, mqtt: MqttSettings | None, options: ServiceOptions
) -> None:
    """Report this machine's stats, and run its work if asked.

    Each heartbeat registers the node with its CPUs, memory and NVIDIA GPUs, within the limits of
    the agent's container.

    \b
      berth agent --bus kafka://kafka:9092 --label gpu=a100 --label rack=r1
      berth agent --mqtt mqtt://broker:1883 --node edge-7 --run
    """
    from berth.agent.service import serve

    settings = replace(agent_settings, mqtt=mqtt)
    run_services(bus, options, {"agent": lambda context: serve(bus, settings, context)})
