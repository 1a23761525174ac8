"""Real Kafka brokers, started with `scripts/kafka`."""

import asyncio
import fcntl
import json
import os
import random
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
from aiokafka.conn import create_conn
from aiokafka.protocol.admin import AlterPartitionReassignmentsRequest
from confluent_kafka import ElectionType
from confluent_kafka.admin import AdminClient

from tests.support.processes import ROOT, Background, free_port, wait_until

# So that a test can watch real expiry and compaction.
EAGER_CLEANING = {
    "log.cleaner.backoff.ms": 200,
    "log.retention.check.interval.ms": 500,
    "log.initial.task.delay.ms": 0,
}
# What `scripts/kafka` shortens, so that a cluster fails over sooner.
KAFKAS_OWN_TIMEOUTS = {
    "broker.session.timeout.ms": 9000,
    "broker.heartbeat.interval.ms": 2000,
    "request.timeout.ms": 30_000,
}
# A broker that lives for minutes starts faster without the optimizing compiler.
JVM_OPTIONS = "-Xmx1g -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


class Broker:
    """A broker of one's own, to kill and to start again on the same port and data."""

    def __init__(self, directory, properties=None, port=None, env=None):
        self.directory = Path(directory)
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.properties = EAGER_CLEANING | (properties or {})
        self.process = None
        self.env = env or {}
        self.arguments = ["--port", self.port, "--dir", self.directory]

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        """Start it, and wait until it serves."""
        self.launch()
        return self.wait_until_up()

    def launch(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        self.process = Background(
            [ROOT / "scripts/kafka", *self.arguments]
            + [f"--set={name}={value}" for name, value in self.properties.items()],
            self.directory / "broker.log",
            env={"KAFKA_JVM_OPTS": JVM_OPTIONS, **os.environ, **self.env},
        )
        (self.directory / "pid").write_text(str(self.process.pid))

    def wait_until_up(self):
        try:
            wait_until(self._listening, 240, f"Kafka to start (see {self.process.log})", 0.1)
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
        (self.directory / "pid").unlink(missing_ok=True)

    def stop(self):
        """Cleanly, as for an upgrade: it hands over its partitions first."""
        self.process.stop(120)

    def _listening(self):
        # The broker opens its port last of all.
        assert self.process.poll() is None, f"Kafka did not start:\n{self.process.output()}"
        with suppress(psutil.Error):
            return any(
                connection.laddr.port == self.port and connection.status == psutil.CONN_LISTEN
                for connection in psutil.Process(self.process.pid).net_connections()
            )
        return False


class Cluster:
    """Three brokers of one's own. Each is a controller too, so the cluster survives one."""

    def __init__(self, directory, properties=None):
        ports = lasting_ports(3)
        self.brokers = {}
        for node, port in enumerate(ports, 1):
            broker = self.brokers[node] = Broker(Path(directory) / str(node), properties, port)
            broker.arguments = ["--port", ",".join(map(str, ports)), "--dir", directory]
            broker.arguments += ["--brokers", len(ports), "--node", node]
        self.address = ",".join(broker.address for broker in self.brokers.values())

    def __enter__(self):
        try:
            self.restore()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for broker in self.brokers.values():
            if broker.process:
                broker.kill()

    def restore(self):
        """Bring back each dead or frozen broker, and wait until every replica is in sync."""
        for broker in self.brokers.values():
            if broker.process and broker.process.poll() is None:
                broker.process.send_signal(signal.SIGCONT)
            else:
                broker.launch()
        for broker in self.brokers.values():
            broker.wait_until_up()
        wait_until(lambda: all(map(self._is_whole, self.brokers.values())), 240, "replicas", 0.2)

    def partitions(self, topic):
        """As confluent-kafka describes them, with a `leader`, `replicas` and `isrs`."""
        return list(_admin(self.address).list_topics(topic, 60).topics[topic].partitions.values())

    def leader_of(self, topic):
        """The coordinators lead `__consumer_offsets` and `__transaction_state`."""
        return wait_until(lambda: self.brokers.get(self.partitions(topic)[0].leader), 60, topic)

    def controller(self):
        """The broker that leads the controllers' quorum."""
        files = (
            b.directory / "data/__cluster_metadata-0/quorum-state" for b in self.brokers.values()
        )
        states = [json.loads(file.read_text()) for file in files]
        return self.brokers.get(max((s["leaderEpoch"], s["leaderId"]) for s in states)[1])

    def move_leaders(self, to=None):
        """Give every partition, the coordinators' too, to one broker or to its next replica."""
        admin, wanted = _admin(self.address), {}
        for name, topic in admin.list_topics(timeout=60).topics.items():
            for number, partition in topic.partitions.items():
                ids = partition.replicas
                first = ids.index(to) if to in ids else ids.index(partition.leader) + 1
                wanted[name, number] = ids[first:] + ids[:first]

        async def reassign():
            connection = await create_conn("127.0.0.1", self.brokers[1].port)
            topics = [(name, [(number, order)]) for (name, number), order in wanted.items()]
            await connection.send(AlterPartitionReassignmentsRequest(60_000, topics))
            await connection.close()

        def have_moved():
            admin.elect_leaders(ElectionType.PREFERRED).result(60)
            topics = admin.list_topics(timeout=60).topics
            return all(topics[t].partitions[n].leader == ids[0] for (t, n), ids in wanted.items())

        asyncio.run(reassign())
        wait_until(have_moved, 120, "the leaders to move", 0.2)

    def roll(self):
        for broker in self.brokers.values():
            broker.stop()
            self.restore()

    def _is_whole(self, broker):
        metadata = _admin(broker.address).list_topics(timeout=60)
        return len(metadata.brokers) == len(self.brokers) and all(
            len(partition.isrs) == len(partition.replicas)
            for topic in metadata.topics.values()
            for partition in topic.partitions.values()
        )


def libraries():
    """The folder of Kafka's jars."""
    return Path(subprocess.check_output([ROOT / "scripts/kafka", "--fetch"], text=True).strip())


def compile_java(source, directory):
    """Against Kafka's client and Jackson. Returns the class path that runs it."""
    folder, wanted = libraries(), ("kafka-clients-*", "slf4j-api-*", "jackson-*")
    jars = ":".join(str(jar) for pattern in wanted for jar in folder.glob(pattern))
    # Debian's runtime has the compiler, but not its command.
    javac = ["java", *JVM_OPTIONS.split(), "-m", "jdk.compiler/com.sun.tools.javac.Main"]
    subprocess.run([*javac, "-proc:none", "-cp", jars, "-d", directory, source], check=True)
    return f"{directory}:{jars}"


def _admin(address):
    return AdminClient({"bootstrap.servers": address, "log_level": 0})


def lasting_ports(count):
    """Below the range from which systems hand out ports, so that none is taken during an outage."""
    ports = set()
    while len(ports) < count:
        port = random.SystemRandom().randrange(10_000, 20_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return list(ports)


def shared_broker(directory):
    """The address of the run's one broker, which the first worker to ask for it starts."""
    address = directory / "address"
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not address.exists():
            broker = Broker(directory).start()
            broker.process.returncode = 0  # It outlives this object: `watch_over` ends it.
            address.write_text(broker.address)
    return address.read_text()


def watch_over(directory):
    """Start a process that ends the shared broker once its input closes, however the run ends."""
    script = 'read -r _; [ ! -f "$0/pid" ] || kill -9 "$(cat "$0/pid")" 2>/dev/null; rm -rf "$0"'
    return subprocess.Popen(
        ["sh", "-c", script, directory], stdin=subprocess.PIPE, start_new_session=True
    )
