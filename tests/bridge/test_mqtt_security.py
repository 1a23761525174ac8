"""TLS, client certificates, passwords and the ACLs that the docs give."""

import re

import pytest

from tests.support.mosquitto import Mosquitto, certificates, password_file
from tests.support.pools import read_topic, start_service, wait_for_messages
from tests.support.processes import ROOT

PASSWORD = "s3cret /#?"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    directory = tmp_path_factory.mktemp("secured")
    certificates(directory, "broker", "client")
    with Mosquitto(
        directory,
        allow_anonymous="false",
        password_file=password_file(directory / "passwords", bridge=PASSWORD, n1=PASSWORD),
        acl_file=ROOT / "deploy/mosquitto.acl",
        cafile=directory / "ca.pem",
        certfile=directory / "broker.pem",
        keyfile=directory / "broker.key",
        require_certificate="true",
    ) as broker:
        yield broker


def options(broker, *files):
    paths = {"ca": "ca.pem", "cert": "client.pem", "key": "client.key"}
    flags = [f"--mqtt-{name}={broker.directory / paths[name]}" for name in files]
    return ["--mqtt", f"mqtts://127.0.0.1:{broker.port}", "--log-level", "debug", *flags]


def test_a_node_logs_in_and_can_speak_only_as_itself(berth, embedded_bus, secured, tmp_path):
    bus, tls = embedded_bus._replace(pool="berth"), options(secured, "ca", "cert", "key")
    saved = tmp_path / "password"
    saved.write_text(f"{PASSWORD}\r\n", encoding="utf-8-sig")
    login = {"BERTH_MQTT_USERNAME": "n1", "BERTH_MQTT_PASSWORD": PASSWORD}
    as_bridge = ["--mqtt-username", "bridge", "--mqtt-password-file", saved]
    services = [
        start_service(berth, "bridge", *tls, *as_bridge, bus=bus),
        start_service(berth, "agent", *tls, "--node", "n2", "--interval", "0.1", env=login),
        start_service(berth, "agent", *tls, "--node", "n1", "--interval", "0.1", env=login),
    ]
    wait_for_messages(bus, "nodes", 3, node="n1")
    assert {stats["node"] for stats in read_topic(bus, "nodes")} == {"n1"}
    for service in services:
        assert service.stop() == 0
        assert not re.search("s3cret|Traceback", service.output())


@pytest.mark.parametrize(
    ("files", "complaint"),
    [(("ca", "cert", "key"), "refused the user 'n1'"), (("cert", "key"), "is not trusted")],
)
def test_a_wrong_login_or_authority_ends_in_one_line(berth, secured, files, complaint):
    login = {"BERTH_MQTT_USERNAME": "n1", "BERTH_MQTT_PASSWORD": "wr0ng"}
    result = berth.run("agent", *options(secured, *files), env=login, check=False)
    assert result.returncode == 1
    assert complaint in result.stderr.splitlines()[-1]
    assert not re.search("wr0ng|Traceback", result.stderr)


def test_a_missing_certificate_or_scheme_gets_a_hint(berth, secured):
    no_certificate = berth.start("agent", *options(secured, "ca"))
    no_tls = berth.start("agent", "--mqtt", secured.url)
    no_certificate.wait_for("--mqtt-cert")
    no_tls.wait_for("needs mqtts://")
    assert "Traceback" not in no_certificate.output() + no_tls.output()
