"""docker-compose.yml as local processes, for machines with no Docker engine.

Commands, environments, mounted files and health checks are the file's own. Only what a container
would provide is changed: each host and port becomes a free port on loopback, and each mount a
temporary directory.
"""

import getpass
import json
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.support.mosquitto import MOSQUITTO
from tests.support.processes import ROOT, Berth, free_port, wait_until

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"


@cache
def compose_config():
    """The file as Docker Compose itself reads it, with every profile."""
    candidates = (["docker", "compose"], ["docker-compose"], [CACHE / "compose/bin/docker-compose"])
    for compose in candidates:
        if shutil.which(compose[0]):
            version = subprocess.run([*compose, "version", "--short"], capture_output=True)
            if version.returncode == 0 and not version.stdout.startswith(b"1."):
                command = [*compose, "--profile", "*", "config", "--format", "json"]
                result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
                assert (result.returncode, result.stderr) == (0, "")
                return json.loads(result.stdout.replace("$$", "$"))
    raise AssertionError("Docker Compose 2 or later is missing. scripts/test installs it.")


class Stack:
    def __init__(self, directory):
        self.services = compose_config()["services"]
        self._directory = directory
        self._berth = Berth(directory)
        self._ports = {}
        self._processes = {}
        self._healthy = set()

    def up(self, *names):
        """Start each service once those that it depends on are healthy, and wait for all."""
        for name in names:
            if name not in self._processes:
                self.up(*self.services[name].get("depends_on", ()))
                self._processes[name] = self._start(name)
        for name in set(names) - self._healthy:
            wait_until(lambda n=name: self.is_healthy(n), 120, f"{name} to be healthy", 0.2)
            self._healthy.add(name)

    def stop(self, name):
        self._healthy.discard(name)
        return self._processes.pop(name).stop()

    def down(self):
        for process in reversed(self._berth.started):
            process.kill()
            process.wait()

    def is_healthy(self, name):
        if process := self._processes.get(name):
            assert process.poll() is None, process.output()
        kind, *check = (
            self._localize(name, part) for part in self.services[name]["healthcheck"]["test"]
        )
        if kind == "CMD-SHELL":
            check = ["sh", "-c", *check]
        check[0] = {"python": sys.executable}.get(check[0], check[0])
        return subprocess.run(check, capture_output=True).returncode == 0

    def published(self, port):
        """What stands in for the host's 127.0.0.1:`port`."""
        [address] = [
            self.address(name, mapping["target"])
            for name, service in self.services.items()
            for mapping in service.get("ports", ())
            if int(mapping["published"]) == port
        ]
        return address

    def address(self, name, port):
        return f"127.0.0.1:{self._ports.setdefault((name, int(port)), free_port())}"

    def _localize(self, name, text):
        def address(match):
            host = match[1] if match[1] in self.services else name
            return self.address(host, match[2])

        hosts = "|".join([*self.services, r"0\.0\.0\.0", r"127\.0\.0\.1", "(?<=//)"])
        text = re.sub(rf"({hosts}):(\d{{4,5}})", address, text)
        text = re.sub(r"(?<=/dev/tcp/)(\w+)/(\d+)", lambda m: address(m).replace(":", "/"), text)
        for volume in self.services[name].get("volumes", ()):
            target = re.compile(rf"(?<![\w/]){re.escape(volume['target'])}")
            text = target.sub(str(self._root(name)) + volume["target"], text)
        return text

    def _root(self, name):
        return self._directory / name

    def _mount(self, name):
        for volume in self.services[name].get("volumes", ()):
            target = self._root(name) / volume["target"].lstrip("/")
            if volume["type"] == "volume":
                target.mkdir(parents=True, exist_ok=True)
                continue
            source = Path(volume["source"])
            for file in source.iterdir() if source.is_dir() else [source]:
                copy = target / file.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(self._localize(name, file.read_text()))

    def _start(self, name):
        service = self.services[name]
        self._mount(name)
        command = [self._localize(name, part) for part in service.get("command") or ()]
        settings = service.get("environment", {})
        environment = {key: self._localize(name, value) for key, value in settings.items()}
        if "build" in service:
            return self._berth.start(*command, env=environment, cwd=self._directory)
        image, _, version = service["image"].partition(":")
        if image == "apache/kafka":
            command = self._kafka(name, version, environment)
        elif image == "eclipse-mosquitto":
            command = self._mosquitto(name, command)
        else:
            assert image == "prom/prometheus"
            # Often enough for rates within a test's patience.
            config = Path(command[0].removeprefix("--config.file="))
            config.write_text(config.read_text().replace(": 15s", ": 1s"))
            command = ["prometheus", *command]
        return self._berth.spawn(command, cwd=self._directory)

    def _kafka(self, name, version, environment):
        """As the image does: KAFKA_A_B becomes the property a.b, and new storage is formatted."""
        subprocess.run([ROOT / "scripts/kafka", "--fetch"], check=True)
        libraries = CACHE / f"kafka-{version}/libs"
        assert libraries.is_dir(), "docker-compose.yml and scripts/kafka name different versions"
        cluster = environment.pop("CLUSTER_ID")
        properties = self._root(name) / "server.properties"
        properties.write_text(
            "".join(
                f"{key.removeprefix('KAFKA_').lower().replace('_', '.')}={value}\n"
                for key, value in environment.items()
            )
        )
        java = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", f"{libraries}/*"]
        storage = ["format", "--ignore-formatted", "-t", cluster, "-c", properties]
        subprocess.run(
            [*java, "kafka.tools.StorageTool", *storage], check=True, stdout=subprocess.DEVNULL
        )
        return [*java, "kafka.Kafka", properties]

    def _mosquitto(self, name, command):
        def on_loopback(match):
            host, port = self.address(name, match[1]).split(":")
            return f"listener {port} {host}"

        config = Path(command[-1])
        text = re.sub(r"listener (\d+)", on_loopback, config.read_text())
        config.write_text(f"{text}user {getpass.getuser()}\n")
        return [MOSQUITTO, *command[1:]]
