"""A fresh pool's processes, and what they use."""

import asyncio
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from aiokafka.admin import AIOKafkaAdminClient

from benchmarks.bench import Bench
from berth.log import KAFKA_SCHEME, Bus
from tests.support.pools import metric, start_service
from tests.support.processes import ROOT, Berth, wait_until

MIB = 1 << 20


class Pool:
    def __init__(self, bus: Bus, directory: Path) -> None:
        self.bus = bus
        self.commands = Berth(directory)
        self.processes: dict[str, Any] = {}

    def start(self, *services: str) -> None:
        for service in services:
            self.processes[service] = start_service(self.commands, service, bus=self.bus)

    def start_floor(self) -> None:
        self.commands.run("init", bus=self.bus)
        servers = self.bus.address.removeprefix(KAFKA_SCHEME)
        command = [sys.executable, "-m", "benchmarks.floor", servers, self.bus.pool]
        self.processes["loop"] = self.commands.spawn(command, cwd=ROOT)
        self.processes["loop"].wait_for("ready")

    def stop(self) -> None:
        self.commands.stop_all()

    def url(self, service: str) -> str:
        return str(self.processes[service].url)

    def cpu_seconds(self) -> dict[str, float]:
        return {
            name: sum(psutil.Process(process.pid).cpu_times()[:2])
            for name, process in self.processes.items()
        }

    def rss(self, service: str) -> int:
        return psutil.Process(self.processes[service].pid).memory_info().rss

    def events_read(self, service: str) -> int:
        return int(metric(self.processes[service], "berth_events_consumed_total"))

    def wait_until_read(self, service: str, count: int) -> None:
        what = f"the {service} to read {count:,} records"
        wait_until(lambda: self.events_read(service) >= count, 120, what, 0.1)


@contextmanager
def empty_pool(bench: Bench, bus: Bus) -> Iterator[Pool]:
    """Its topics are deleted afterwards, since a run writes gigabytes."""
    pool = Pool(bus, bench.new_directory())
    try:
        yield pool
    finally:
        pool.stop()
    if bus.address.startswith(KAFKA_SCHEME):
        asyncio.run(_delete_topics(bus))
    else:
        shutil.rmtree(Path(bus.address).parent)


@contextmanager
def running_pool(bench: Bench, bus: Bus | None = None) -> Iterator[Pool]:
    """A scheduler and a recorder, on Kafka unless told otherwise."""
    with empty_pool(bench, bus or bench.kafka_bus()) as pool:
        pool.start("scheduler", "recorder")
        yield pool


@contextmanager
def floor_pool(bench: Bench) -> Iterator[Pool]:
    with empty_pool(bench, bench.kafka_bus()) as pool:
        pool.start_floor()
        yield pool


async def _delete_topics(bus: Bus) -> None:
    admin = AIOKafkaAdminClient(bootstrap_servers=bus.address.removeprefix(KAFKA_SCHEME).split(","))
    try:
        await admin.start()
        names = await admin.list_topics()
        await admin.delete_topics([name for name in names if name.startswith(f"{bus.pool}.")])
    finally:
        await admin.close()
