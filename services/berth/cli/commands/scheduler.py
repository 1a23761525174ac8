from berth.cli.options.common import bus_options
from berth.cli.options.scheduler import scheduler_command, starter_option
from berth.cli.options.service import ServiceOptions, run_services, service_options
from berth.log import Bus
from berth.model.config import Config


@scheduler_command
@starter_option
@bus_options
@service_options
def scheduler(starter: Config | None, bus: Bus, options: ServiceOptions) -> None:
    """Decide who runs, when and where.

    Start it twice for failover: one leads, and the other stands by and takes over by itself.

    \b
      berth scheduler --bus kafka://kafka:9092 --http 127.0.0.1:9100
      berth scheduler --config pool.yaml
    """
    from berth.scheduler.service import SchedulerSettings, serve

    settings = SchedulerSettings(starter, tune_garbage_collector=True)
    run_services(bus, options, {"scheduler": lambda context: serve(bus, settings, context)})
