"""A real Mosquitto, and a plain MQTT client that shares no code with Berth."""

import getpass
import json
import queue
import shutil
import signal
import socket
import subprocess
import threading

import paho.mqtt.client as paho

from tests.support.processes import ROOT, Background, free_port, wait_until

# Debian keeps it where only root's PATH looks.
MOSQUITTO = shutil.which("mosquitto") or "/usr/sbin/mosquitto"


class Mosquitto:
    """A broker on loopback with the settings of deploy/mosquitto.conf, then `settings`."""

    def __init__(self, directory, **settings):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        lines = (ROOT / "deploy/mosquitto.conf").read_text().splitlines()
        shipped = dict(line.split(" ", 1) for line in lines if line and line[0] != "#")
        local = {
            "listener": f"{self.port} 127.0.0.1",
            "persistence_location": f"{directory}/",
            "user": getpass.getuser(),
        }
        settings = shipped | local | settings
        self._config = directory / f"{self.port}.conf"
        self._config.write_text(
            "".join(f"{name} {value}\n" for name, value in settings.items() if value is not None)
        )
        self._process = None
        self._peers = []

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        for peer in self._peers:
            peer.close()
        self.kill()

    def start(self):
        self._process = Background([MOSQUITTO, "-c", self._config], self.directory / "log")
        wait_until(self._listening, what="Mosquitto to listen")
        return self

    def stop(self):
        """A clean stop, which saves the sessions and the retained messages."""
        self._process.stop()

    def reload(self):
        self._process.send_signal(signal.SIGHUP)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def forget(self):
        (self.directory / "mosquitto.db").unlink(missing_ok=True)

    def peer(self, *subscriptions, session=None):
        """With `session`, the broker keeps that client id's messages while it is away."""
        self._peers.append(Peer(self.port, subscriptions, session))
        return self._peers[-1]

    def output(self):
        return self._process.output()

    def _listening(self):
        assert self._process.poll() is None, self._process.output()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Peer:
    """Publishes at QoS 1 and collects what it subscribed to. It does not reconnect."""

    def __init__(self, port, subscriptions, session):
        self._received = queue.Queue()
        subscribed = threading.Event()
        self._client = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            session or "",
            clean_session=not session,
            reconnect_on_failure=False,
        )
        self._client.on_message = lambda _, __, message: self._received.put(message)
        self._client.on_subscribe = lambda *_: subscribed.set()
        self._client.connect("127.0.0.1", port)
        self._client.loop_start()
        if subscriptions:
            self._client.subscribe([(topic, 1) for topic in subscriptions])
            assert subscribed.wait(60)

    def publish(self, topic, *messages, retain=False):
        """Returns once the broker has them all. A message is bytes, or a value for JSON."""
        payloads = (m if isinstance(m, bytes) else json.dumps(m) for m in messages)
        for sent in [self._client.publish(topic, payload, 1, retain) for payload in payloads]:
            sent.wait_for_publish(60)
            assert sent.is_published()

    def next(self, wanted=lambda _: True):
        """The next JSON message that is `wanted`. Those before it are dropped."""
        while not wanted(document := json.loads(self._received.get(timeout=60).payload)):
            pass
        return document

    def next_message(self):
        return self._received.get(timeout=60)

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()


def password_file(path, **passwords):
    path.touch(0o600)
    for user, password in passwords.items():
        subprocess.run(["mosquitto_passwd", "-b", path, user, password], check=True)
    return path


def certificates(directory, *names):
    """Write ca.pem, and NAME.pem with NAME.key for each name, valid for 127.0.0.1."""

    def make(name, *options):
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run(
            [*command.split(), *files, *options], cwd=directory, check=True, capture_output=True
        )

    make("ca", "-addext", "keyUsage=critical,keyCertSign")
    for name in names:
        signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        make(name, *signed, "-addext", "subjectAltName=IP:127.0.0.1")
