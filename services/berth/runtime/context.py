"""A service's view of the process that runs it."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Gauge

from berth import __version__
from berth.log.machine import Machine, this_machine
from berth.runtime.clock import uptime, wall_clock
from berth.runtime.logs import Logger

if TYPE_CHECKING:
    from aiohttp import web

# Milliseconds.
Clock = Callable[[], int]
Handler = Callable[["web.Request"], Awaitable["web.StreamResponse"]]


class Context:
    """A service's logger, clocks, metrics, readiness and HTTP handler.

    Register metrics without `pool` and `service` labels: a scrape adds both to every series.
    """

    def __init__(
        self,
        service: str,
        pool: str,
        clock: Clock = wall_clock,
        uptime: Clock = uptime,
        machine: Machine | None = None,
    ) -> None:
        self.service = service
        self.pool = pool
        # The time of day, and the clock for durations.
        self.clock = clock
        self.uptime = uptime
        self.machine = machine or this_machine()
        self.logger = Logger(service)
        self.registry = CollectorRegistry()
        # What `/readyz` answers. The service sets it once it does its job.
        self.ready = False
        # It gets all requests but for metrics and health. Only one service of a process has one.
        self.handler: Handler | None = None
        self.url: str | None = None

        ready = Gauge("berth_ready", "1 while the service is ready.", registry=self.registry)
        ready.set_function(lambda: self.ready)
        build = Gauge("berth_build_info", "Always 1.", ["version"], registry=self.registry)
        build.labels(__version__).set(1)


# A service runs until it is cancelled, and cleans up on its way out.
Service = Callable[[Context], Awaitable[None]]
