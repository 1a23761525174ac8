from typing import TYPE_CHECKING

from berth.agent.settings import AgentSettings
from berth.cli.options.agent import agent_options
from berth.cli.options.common import bus_options
from berth.cli.options.mqtt import mqtt_options
from berth.cli.options.scheduler import scheduler_command, starter_option
from berth.cli.options.server import server_options
from berth.cli.options.service import ServiceOptions, run_services, service_options
from berth.log import Bus
from berth.model.config import Config, Preemption, Queue, Settings
from berth.model.text import plain
from berth.mqtt.settings import DEFAULT_PACKET_BYTES, MqttSettings
from berth.runtime.address import LOOPBACK, Endpoints, HttpAddress
from berth.server.settings import ServerSettings

if TYPE_CHECKING:
    from berth.runtime.context import Context

_DEFAULT_HTTP = HttpAddress(LOOPBACK, 8470, or_any_port=True)
_ONE_QUEUE_ON_ALL_NODES = Config(
    queues={"default": Queue(preemption=Preemption(within_queue="LowerPriority"))},
    settings=Settings(placement="Pack"),
)


@scheduler_command
@starter_option
@agent_options
@server_options
@mqtt_options(
    required=False,
    help="Run the bridge too, for agents on this broker: mqtt://HOST:PORT, or mqtts:// for TLS.",
    # BERTH_MQTT may be set for an agent, and a second bridge would take the first one's session.
    from_environment=False,
)
@bus_options
@service_options
def up(
    starter: Config | None,
    agent_settings: AgentSettings,
    server_settings: ServerSettings,
    endpoints: Endpoints,
    mqtt: MqttSettings | None,
    bus: Bus,
    options: ServiceOptions,
) -> None:
    """Run a scheduler, a recorder, a server and a local agent in one process, until Ctrl-C.

    It serves the live page on 127.0.0.1:8470, or on a free port if that is taken, and prints the
    address. With --run or --mqtt, a pool that has no config gets one queue, `default`, which may
    use every node, and in which a higher priority preempts a lower one.

    \b
      berth up --run
      berth up --config pool.yaml --http 127.0.0.1:8080
      berth up --mqtt mqtt://127.0.0.1:1883 --socket /run/berth/api.sock
    """
    from berth.agent import service as agent
    from berth.recorder import service as recorder
    from berth.scheduler import service as scheduler
    from berth.server import service as server

    if starter is None and (agent_settings.run or mqtt):
        starter = _ONE_QUEUE_ON_ALL_NODES
    settings = scheduler.SchedulerSettings(starter, tune_garbage_collector=True)

    async def serve(context: "Context") -> None:
        print(plain(f"The live page is at {context.url}/"), flush=True)
        await server.serve(bus, server_settings._replace(public_view=True), context)

    services = {
        "scheduler": lambda context: scheduler.serve(bus, settings, context),
        "recorder": lambda context: recorder.serve(bus, recorder.RecorderSettings(), context),
        "server": serve,
        "agent": lambda context: agent.serve(bus, agent_settings, context),
    }
    if mqtt:
        from berth.bridge import service as bridge

        services["bridge"] = lambda context: bridge.serve(bus, mqtt, DEFAULT_PACKET_BYTES, context)
    run_services(bus, options, services, endpoints._replace(http=options.http or _DEFAULT_HTTP))
