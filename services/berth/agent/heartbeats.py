"""Samples the machine, and tells the scheduler."""

import asyncio
import os
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from prometheus_client import Counter

from berth import __version__
from berth.agent.device_report import DeviceReporter
from berth.agent.host.gpus import Gpus, visible_gpus
from berth.agent.host.health_check import HealthCheck, Verdict
from berth.agent.host.identity import find_address, read_boot_id
from berth.agent.host.probes import Probes, Source
from berth.agent.host.sampler import Sampler
from berth.agent.links import Link
from berth.agent.settings import AgentSettings
from berth.log.base import LogUnavailable
from berth.model.host_stats import Heartbeat
from berth.runtime.context import Context
from berth.runtime.retry import ride_out_outages
from berth.runtime.tasks import run_together
from berth.wire.codec import encode

if TYPE_CHECKING:
    from berth.agent.runner.runner import Runner

# Spreads out a fleet that was started at one moment. It only ever shortens the interval.
_JITTER = 0.1
# The pause doubles from here up to the interval: the first sample has no CPU usage yet, and after
# an outage the bridge may come back later than the agent.
_FIRST_PAUSE_SECONDS = 1.0
_LOOK_FOR_FAULT_SECONDS = 1.0
# A driver may take longer to start than a heartbeat waits for it. One that hangs must not stop all.
_DRIVER_START_SECONDS = 60.0
_LOOK_FOR_GPUS_SECONDS = 0.05


class Heartbeats:
    def __init__(
        self, settings: AgentSettings, link: Link, context: Context, work_dir: Path
    ) -> None:
        self._settings = settings
        self._link = link
        self._context = context
        self._runner: Runner | None = None
        self._sampled = asyncio.Event()
        self._driver_due = 0.0
        self._address = settings.address
        self._boot_id = read_boot_id()
        self._announced = False

        heartbeats = Counter(
            "berth_agent_heartbeats_total", "Heartbeats.", ["result"], registry=context.registry
        )
        self._sent, self._failed = heartbeats.labels("sent"), heartbeats.labels("failed")
        errors = Counter(
            "berth_agent_collect_errors_total",
            "Readings that failed or hung, and were left out.",
            ["source"],
            registry=context.registry,
        )
        errors_by_source = {source: errors.labels(source) for source in get_args(Source)}
        # The runner hands out no others.
        visible = visible_gpus(os.environ) if settings.run else None
        self._sampler = Sampler(
            Probes(lambda source: errors_by_source[source].inc()),
            settings.alloc_dir or work_dir,
            declared=settings.capacity,
            cpu_total_mhz=settings.cpu_total_mhz,
            visible=visible,
        )
        self._devices = DeviceReporter(settings, self._sampler.nvidia, visible or [], context)
        check = settings.health_check
        self._check = HealthCheck(check, settings.node, context) if check else None

    async def gpus(self) -> Gpus:
        """Waits for the first look, without which a pod would get the wrong GPUs, or all."""
        await self._sampled.wait()
        while not self._sampler.has_sought_gpus and time.monotonic() < self._driver_due:
            await asyncio.sleep(_LOOK_FOR_GPUS_SECONDS)
        return Gpus(self._sampler.gpus(), self._settings.capacity)

    async def run(self, runner: "Runner | None") -> None:
        """Send the first heartbeat at once, and a fresh one as soon as an outage ends."""
        self._runner = runner
        self._address = self._address or await find_address()
        peer = "the MQTT broker" if self._settings.mqtt else "the bus"
        await run_together(
            ride_out_outages(self._context, self._send_while_connected, peer=peer),
            *([self._check.run()] if self._check else []),
        )

    async def _send_while_connected(self, connected: Callable[[], None]) -> None:
        pause = _FIRST_PAUSE_SECONDS
        try:
            async with self._link.connect():
                while True:
                    heartbeat, health = await self._heartbeat()
                    await self._link.send_heartbeat(encode(heartbeat))
                    self._sent.inc()
                    connected()
                    if not self._announced:
                        self._announced = True
                        self._context.logger.info(
                            f"reporting to {self._settings.mqtt or 'the bus'}",
                            node=heartbeat.node,
                            capacity=str(heartbeat.capacity),
                        )
                    pause = min(pause, self._settings.interval_seconds)
                    await self._pause(pause * random.uniform(1 - _JITTER, 1), health)
                    pause *= 2
        except LogUnavailable:
            self._failed.inc()
            raise

    def _health(self) -> Verdict:
        verdict = self._check.verdict if self._check else Verdict()
        return verdict._replace(fault=(self._runner and self._runner.fault) or verdict.fault)

    async def _pause(self, seconds: float, told: Verdict) -> None:
        """A fault that begins or ends cuts it short."""
        if self._runner is None and self._check is None:
            await self._link.listen(seconds)
            return
        loop = asyncio.get_running_loop()
        end = loop.time() + seconds
        while (left := end - loop.time()) > 0 and self._health() == told:
            await self._link.listen(min(left, _LOOK_FOR_FAULT_SECONDS))

    async def _heartbeat(self) -> tuple[Heartbeat, Verdict]:
        settings, runner = self._settings, self._runner
        stats = await self._sampler.sample(self._context.clock())
        if not self._sampled.is_set():
            self._driver_due = time.monotonic() + _DRIVER_START_SECONDS
            self._sampled.set()
        capacity, health = self._sampler.capacity(), self._health()
        devices = self._devices.report(capacity, health.devices, stats.timestamp)
        heartbeat = Heartbeat(
            node=settings.node,
            labels=settings.labels,
            taints=settings.taints,
            capacity=capacity,
            stats=stats,
            address=self._address,
            boot_id=self._boot_id,
            running=runner.running() if runner else None,
            runs_commands=settings.run,
            version=__version__,
            fault=health.fault or devices.fault,
            device_groups=devices.groups,
            faulty_devices=devices.faulty,
        )
        return heartbeat, health
