"""The agent service: heartbeats, and with `run` the node's work."""

from contextlib import AsyncExitStack
from pathlib import Path

from berth.agent.heartbeats import Heartbeats
from berth.agent.links import BusLink, Link
from berth.agent.settings import AgentSettings
from berth.log import Bus
from berth.runtime.context import Context
from berth.runtime.tasks import run_together


async def serve(bus: Bus, settings: AgentSettings, context: Context) -> None:
    async with AsyncExitStack() as stack:
        link: Link
        if settings.mqtt:
            from berth.agent.mqtt_link import MqttLink

            link = MqttLink(settings.mqtt, settings.node, context, runs_work=settings.run)
        else:
            log = await stack.enter_async_context(bus.open())
            link = BusLink(log, settings.node, context.logger)
        if not settings.run:
            await Heartbeats(settings, link, context, Path.cwd()).run(None)
            return

        from berth.agent.output.service import OutputService
        from berth.agent.runner.directories import choose_directory
        from berth.agent.runner.runner import Runner

        directory = choose_directory(settings, bus)
        heartbeats = Heartbeats(settings, link, context, directory)
        runner = stack.enter_context(
            Runner(settings.node, directory, settings.runner, heartbeats.gpus)
        )
        await runner.check()
        whom = "their submitters" if settings.runner.as_submitter else "this user"
        context.logger.info(f"running submitted commands as {whom}", directory=str(directory))
        output = OutputService(settings.node, directory, link, context)
        # The runner stops first, so that its last reports still have a connection.
        await run_together(heartbeats.run(runner), output.run(), runner.run(link))
