"""A pool whose callers have only a server, and commands that run in the test's process."""

import getpass
from contextlib import contextmanager

from click.testing import CliRunner

from berth import BlockingClient
from berth.cli import berth as command_line
from berth.log import Bus
from tests.config.pool import Pool, node
from tests.support.processes import Berth, wait_until
from tests.support.server import Server, send

ME = getpass.getuser()
CONFIG = {
    "admins": [ME],
    "queues": {
        "default": {"maxPriority": 10, "aliases": ["team/main"]},
        "blue": {"tenant": "blue", "members": ["ada"]},
        "small": {"quotas": [{"flavor": "any", "nominal": {"gpu": 2}}]},
        "closed": {"members": ["ada"]},
    },
    "settings": {"placement": "Pack", "evictionGraceSeconds": 0},
}


class Caller(Pool):
    def __init__(self, server, user, directory):
        super().__init__(None, directory)
        self.env = server.env(user)

    def invoke(self, *args):
        return CliRunner().invoke(command_line, list(map(str, args)), env=self.env)


class ServedPool:
    def __init__(self, berth, bus, directory):
        self.berth, self.bus, self._directory = berth, bus, directory
        self.scheduler = berth.start("scheduler", bus=bus)
        self.server = Server(berth, bus)

    def furnish(self):
        self.server.configure(CONFIG)
        self.send(node("gpu-1", 1000))
        return self

    def caller(self, user):
        return Caller(self.server, user, self._directory)

    def client(self, user, **options):
        return BlockingClient(server=self.server.url, token=self.server.token(user), **options)

    def send(self, *events):
        assert self.server.admin("POST", "/events", events).status == 200

    def end(self, id, code=0):
        """Once it is admitted."""
        with self.client(ME) as client:
            self.send(completed(id, code, client.wait_admitted(id, timeout=60).attempt))
            client.wait(id, timeout=60)

    def restart_server(self, meanwhile):
        self.server.process.kill()
        self.server.process.wait()
        meanwhile()
        socket = self.server.socket
        options = "--http", self.server.url.removeprefix("http://"), "--socket", socket[5:]
        self.server.process = self.berth.start("server", *options, bus=self.bus)
        self.server.process.wait_for(socket)
        wait_until(lambda: send(socket, "GET", "/readyz").status == 200)


def completed(id, code=0, attempt=1):
    outcome = {"outcome": "Failed" if code else "Succeeded", "exitCode": code}
    return {"type": "workload.completed", "id": id, "attempt": attempt} | outcome


@contextmanager
def served_pool(tmp_path_factory):
    """For a fixture that outlasts one test."""
    commands = Berth(tmp_path_factory.mktemp("processes"))
    bus = Bus(str(tmp_path_factory.mktemp("bus") / "log.db"))
    try:
        yield ServedPool(commands, bus, tmp_path_factory.mktemp("files")).furnish()
    finally:
        commands.stop_all()
