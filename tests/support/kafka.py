"""Real Kafka brokers, started with `scripts/kafka`."""

import fcntl
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.processes import ROOT, Background, free_port, wait_until

# So that a test can watch real expiry and compaction.
EAGER_CLEANING = {
    "log.cleaner.backoff.ms": 200,
    "log.retention.check.interval.ms": 500,
    "log.initial.task.delay.ms": 0,
}
# A broker that lives for minutes starts faster without the optimizing compiler.
JVM_OPTIONS = "-Xmx1g -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


class Broker:
    """A broker of one's own, to kill and to start again on the same port and data."""

    def __init__(self, directory, properties=None, port=None):
        self.directory = Path(directory)
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.properties = EAGER_CLEANING | (properties or {})
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        """Start it, and wait until it serves."""
        self.directory.mkdir(parents=True, exist_ok=True)
        log = self.directory / "broker.log"
        log.unlink(missing_ok=True)
        self.process = Background(
            [ROOT / "scripts/kafka", "--port", self.port, "--dir", self.directory]
            + [f"--set={name}={value}" for name, value in self.properties.items()],
            log,
            env={"KAFKA_JVM_OPTS": JVM_OPTIONS, **os.environ},
        )
        (self.directory / "pid").write_text(str(self.process.pid))
        try:
            wait_until(self._listening, 240, f"Kafka to start (see {log})", 0.1)
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
        (self.directory / "pid").unlink(missing_ok=True)

    def _listening(self):
        # The broker opens its port last of all.
        assert self.process.poll() is None, f"Kafka did not start:\n{self.process.output()}"
        with suppress(psutil.Error):
            return any(
                connection.laddr.port == self.port and connection.status == psutil.CONN_LISTEN
                for connection in psutil.Process(self.process.pid).net_connections()
            )
        return False


def shared_broker(directory):
    """The address of the run's one broker, which the first worker to ask for it starts."""
    address = directory / "address"
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not address.exists():
            address.write_text(Broker(directory).start().address)
    return address.read_text()


def watch_over(directory):
    """Start a process that ends the shared broker once its input closes, however the run ends."""
    script = 'read -r _; [ ! -f "$0/pid" ] || kill -9 "$(cat "$0/pid")" 2>/dev/null; rm -rf "$0"'
    return subprocess.Popen(
        ["sh", "-c", script, directory], stdin=subprocess.PIPE, start_new_session=True
    )
