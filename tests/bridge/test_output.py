"""Output over MQTT: what the bridge lets through, and brokers that are not set up for it."""

import json
import re

import pytest

from tests.bridge.support import Decider
from tests.support.mosquitto import Mosquitto, password_file
from tests.support.output import Asker
from tests.support.pools import metric, read_topic, start_service, wait_for_messages, write_topics
from tests.support.processes import ROOT, wait_until


def test_a_node_can_answer_only_what_it_was_asked_and_as_itself(
    embedded_bus, mosquitto, start_bridge
):
    bus, nodes = embedded_bus, f"{embedded_bus.pool}/nodes"
    bridge, peer = start_bridge(bus), mosquitto.peer(f"{nodes}/n1/output-requests")
    request = json.loads(Asker.request({"id": "a", "seq": 1, "attempt": 1}, requestId="r"))

    def is_carried():
        write_topics(bus, **{"output-requests": [("n1", request)]})
        return metric(bridge, "berth_bridge_messages_total", direction="to_mqtt")

    wait_until(is_carried)
    assert peer.next().items() >= request.items()
    answer = {"type": "output.read", "requestId": "r", "node": "n1", "state": "Ended"}
    forged = answer | {"data": "Zm9yZ2Vk"}
    peer.publish(f"{nodes}/n2/output", forged, forged | {"node": "n2"})
    peer.publish(f"{nodes}/n1/output", b"not JSON", forged | {"requestId": "unasked"}, answer)
    assert wait_for_messages(bus, "output") == [answer]


def test_a_broker_of_small_packets_gets_small_chunks(berth, embedded_bus, tmp_path):
    bus = embedded_bus
    with Mosquitto(tmp_path / "mosquitto", max_packet_size=16384) as broker:
        start_service(berth, "bridge", "--mqtt", broker.url, bus=bus)
        options = ("--run", "--node", "n1", "--work-dir", tmp_path / "n1", "--mqtt", broker.url)
        agent = berth.start("agent", *options, bus=bus)
        Decider(bus).admit("a", "n1", command=["seq", "20000"])
        wait_for_messages(bus, "reports", type="workload.completed")
        assert berth.run("logs", "a", bus=bus).stdout.split() == list(map(str, range(1, 20001)))
        assert "waiting for" not in agent.output()


@pytest.mark.slow
def test_under_the_acls_of_0_1_work_runs_and_both_sides_warn(berth, embedded_bus, tmp_path):
    bus, rules = embedded_bus._replace(pool="berth"), tmp_path / "acl"
    shipped = (ROOT / "deploy/mosquitto.acl").read_text()
    rules.write_text(re.sub(r".*/output.*\n", "", shipped))
    passwords = password_file(tmp_path / "passwords", bridge="b", n1="n")
    with Mosquitto(tmp_path / "mosquitto", password_file=passwords, acl_file=rules) as broker:
        address = broker.url.removeprefix("mqtt://")
        agent = ("agent", "--run", "--node", "n1", "--work-dir", tmp_path / "n1")
        services = [
            berth.start("bridge", "--mqtt", f"mqtt://bridge:b@{address}", bus=bus),
            berth.start(*agent, "--mqtt", f"mqtt://n1:n@{address}"),
        ]
        Decider(bus).admit("a", "n1", command=["echo", "hello"])
        wait_for_messages(bus, "reports", type="workload.completed")
        unread = berth.run("logs", "a", bus=bus, check=False)
        assert unread.returncode == 1 and "n1 does not answer" in unread.stderr
        for service in services:
            service.wait_for("deploy/mosquitto.acl")
        assert read_topic(bus, "output") == []

        rules.write_text(shipped)
        broker.reload()
        assert berth.run("logs", "a", bus=bus).stdout == "hello\n"
