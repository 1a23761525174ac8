"""A pool whose commands run in this process, which spares each a second of start-up."""

import asyncio
import json
from contextlib import contextmanager

from click.testing import CliRunner

from berth.cli import berth as command_line
from berth.log import Bus
from berth.model.errors import BerthError
from tests.support.processes import Berth, wait_until


class Pool:
    def __init__(self, bus, directory):
        self.bus = bus
        self.directory = directory

    def invoke(self, *args):
        variables = {"BERTH_BUS": self.bus.address, "BERTH_POOL": self.bus.pool}
        return CliRunner().invoke(command_line, list(map(str, args)), env=variables)

    def run(self, *args):
        result = self.invoke(*args)
        assert result.exit_code == 0, (result.output, result.exception)
        return result

    def failure(self, *args):
        error = self.invoke(*args).exception
        assert isinstance(error, BerthError), error
        return str(error)

    def json(self, *args):
        return list(map(json.loads, self.run(*args, "--json").stdout.splitlines()))

    def ids(self, *args):
        return [record["id"] for record in self.json(*args)]

    def file(self, text):
        path = self.directory / f"{len(list(self.directory.iterdir()))}.txt"
        path.write_text(text)
        return path

    def apply(self, text, *options):
        return self.run("apply", self.file(text), "--timeout", 60, *options)

    def publish(self, *events):
        self.run("publish", self.file("".join(json.dumps(event) + "\n" for event in events)))

    def wait_for(self, kind, name):
        wait_until(lambda: name in self.ids("watch", "--no-follow", "--type", kind), what=kind)

    def records(self, topic):
        async def read():
            async with self.bus.open() as log:
                return [record async for batch in log.read(topic) for record in batch]

        return asyncio.run(read())


def submit(name, queue="vision", gpus=1, **fields):
    requests = {"gpu": gpus}
    return {"type": "workload.submitted", "id": name, "queue": queue, "requests": requests} | fields


def node(name, gpus=8, **fields):
    capacity = {"gpu": gpus, "memory": 67_380_000_000}
    stats = {"node": name, "capacity": capacity, "labels": {"gpu": "a100"}, "static": True}
    return {"type": "node.stats"} | stats | fields


@contextmanager
def scheduled_pool(tmp_path_factory):
    """A pool with a scheduler, for a fixture that outlasts one test."""
    directory = tmp_path_factory.mktemp("pool")
    pool = Pool(Bus(str(tmp_path_factory.mktemp("bus") / "log.db")), directory)
    commands = Berth(directory)
    commands.start("scheduler", bus=pool.bus)
    try:
        yield pool
    finally:
        commands.stop_all()
