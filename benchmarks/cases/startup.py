"""How long a command takes from start to exit, against an interpreter that imports asyncio."""

import subprocess
import sys
from collections.abc import Iterator
from time import monotonic

from benchmarks.audit import require
from benchmarks.bench import Bench
from benchmarks.figures import Figure, at_most
from benchmarks.pool import empty_pool
from berth.log import Bus
from berth.model import topics
from tests.support.pools import read_topic
from tests.support.processes import Berth


def startup(bench: Bench) -> Iterator[Figure]:
    buses = {"embedded": bench.embedded_bus(), "Kafka": bench.kafka_bus()}
    commands = {"berth --help": (Berth.command("--help"), 3)}
    commands |= {f"berth submit, {name}": (_submit(bus), 6) for name, bus in buses.items()}
    with empty_pool(bench, buses["embedded"]), empty_pool(bench, buses["Kafka"]):
        for command, _ in commands.values():
            _milliseconds(command)  # It compiles the modules and creates the topic.
        for _ in range(bench.runs):
            bare = _milliseconds([sys.executable, "-c", "import asyncio"])
            yield Figure("python -c 'import asyncio'", bare, "ms")
            for name, (command, limit) in commands.items():
                taken = _milliseconds(command)
                yield Figure(name, taken, "ms")
                yield Figure(f"{name}: ratio", taken / bare, "x", at_most(limit))
        for bus in buses.values():
            found = len(read_topic(bus, topics.WORKLOADS))
            require(found == bench.runs + 1, f"{found} of {bench.runs + 1} submissions arrived")


def _submit(bus: Bus) -> list[str]:
    return list(Berth.command("submit", "--bus", bus.address, "--pool", bus.pool, "--", "true"))


def _milliseconds(command: list[str]) -> float:
    began = monotonic()
    result = subprocess.run(command, capture_output=True, text=True)
    require(result.returncode == 0, result.stderr)
    return 1000 * (monotonic() - began)
