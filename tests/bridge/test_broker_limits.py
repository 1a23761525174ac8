"""Brokers that limit packets and client ids, and one that Berth 0.1 has used."""

import json
import random
import re

import pytest

from berth.mqtt.lists import ListWriter, Parts, decode_head
from berth.mqtt.topics import Topics
from tests.bridge.support import Decider
from tests.support.mosquitto import Mosquitto
from tests.support.pools import metric, read_topic, start_service, wait_for_messages
from tests.support.processes import ROOT, wait_until
from tests.wire.test_schemas import validator

SLEEP = ["sleep", "600"]


def start_agent(berth, bus, broker, *options):
    link = ["--mqtt", broker.url, "--pool", bus.pool, "--interval", "0.2"]
    return berth.start("agent", "--run", "--node", "n1", *link, *options)


def retained_parts(broker, bus):
    """A live message follows the retained ones, and so marks their end."""
    below = f"{bus.pool}/nodes/n1/admissions/+"
    peer = broker.peer(below, "end")
    peer.publish("end", b"")
    return list(iter(lambda: peer.next_message().topic, "end"))


@pytest.mark.parametrize(
    ("settings", "options", "padding"),
    [
        ({"max_packet_size": 2_000_000}, [], 250_000),
        ({"max_packet_size": None, "message_size_limit": 9000}, ["--max-packet-bytes", 9000], 9000),
    ],
    ids=["the default of Mosquitto 2.1", "a limit that is not stated"],
)
def test_a_list_larger_than_a_packet_is_obeyed(
    berth, embedded_bus, tmp_path, settings, options, padding
):
    bus, ids = embedded_bus, [f"w{n}" for n in range(9)]
    with Mosquitto(tmp_path, **settings) as broker:
        bridge, decider = (
            start_service(berth, "bridge", "--mqtt", broker.url, *options, bus=bus),
            Decider(bus),
        )
        for id in ids:
            decider.admit(id, "n1", command=SLEEP, padding=padding)
        heads = broker.peer(f"{bus.pool}/nodes/n1/admissions")
        validator("node.admissions.index").validate(heads.next(lambda head: "parts" in head))
        start_agent(berth, bus, broker)
        wait_for_messages(bus, "reports", len(ids), type="workload.started")
        decider.admit("late", "n1", command=SLEEP, padding=padding)
        decider.evict("w0", "n1")
        wait_for_messages(bus, "reports", type="workload.started", id="late")
        wait_for_messages(bus, "reports", type="workload.stopped", id="w0")
        assert {r["id"] for r in read_topic(bus, "reports") if "stopped" in r["type"]} == {"w0"}
        dropped = metric(bridge, "berth_bridge_messages_total", result="dropped")
        assert dropped == (10 if options else 0)
        assert "waiting for" not in bridge.output()

        # The next bridge clears away what this one leaves.
        bridge.stop()
        assert retained_parts(broker, bus)
        for id in [*ids, "late"]:
            decider.finish(id, "n1")
        start_service(berth, "bridge", "--mqtt", broker.url, *options, bus=bus)
        heads.next(lambda head: head.get("admissions") == [])
        wait_until(lambda: not retained_parts(broker, bus))
        assert "too large" not in broker.output()


@pytest.mark.slow
def test_an_agent_says_when_acls_withhold_the_parts(berth, embedded_bus, tmp_path):
    bus, acl = embedded_bus, tmp_path / "acl"
    acl.write_text("topic +/nodes/+/+\ntopic +/bridge/position\n")
    with Mosquitto(tmp_path, max_packet_size=9000, acl_file=acl) as broker:
        start_service(berth, "bridge", "--mqtt", broker.url, bus=bus)
        agent, decider = start_agent(berth, bus, broker), Decider(bus)
        decider.admit("small", "n1", command=SLEEP)
        wait_for_messages(bus, "reports", type="workload.started")
        decider.admit("large", "n1", command=SLEEP, padding=9000)
        agent.wait_for("some do not arrive")
        assert [report["type"] for report in read_topic(bus, "reports")] == ["workload.started"]


def test_the_shipped_acls_pass_a_list_in_parts(berth, embedded_bus, tmp_path):
    bus, acl = embedded_bus._replace(pool="berth"), ROOT / "deploy/mosquitto.acl"
    with Mosquitto(tmp_path, max_packet_size=9000, acl_file=acl) as broker:
        start_service(berth, "bridge", "--mqtt", broker.url, "--mqtt-username", "bridge", bus=bus)
        start_agent(berth, bus, broker, "--mqtt-username", "n1")
        Decider(bus).admit("large", "n1", command=SLEEP, padding=9000)
        wait_for_messages(bus, "reports", type="workload.started")
        ids = set(re.findall(r" as (berth\S+)", broker.output()))
    assert ids >= {"berth-bridge:berth", "berth-bridge:berth:out", "berth-agent:berth:n1"}
    assert not [id for id in ids if "/" in id]


def test_a_limit_too_low_to_work_with_is_said_at_once(berth, embedded_bus, tmp_path):
    with Mosquitto(tmp_path, max_packet_size=1000) as broker:
        result = berth.run("bridge", "--mqtt", broker.url, bus=embedded_bus, check=False)
    assert result.returncode == 1
    assert "raise its max_packet_size" in result.stderr.splitlines()[-1]


def test_a_bridge_starts_among_more_lists_and_reports_than_it_reads_at_once(
    embedded_bus, mosquitto, start_bridge
):
    bus, peer = embedded_bus, mosquitto.peer()
    start_bridge(bus).stop()
    for n in range(12):
        peer.publish(f"{bus.pool}/nodes/n{n}/admissions", b"x" * 1_000_000, retain=True)
        report = {"type": "workload.completed", "id": f"w{n}", "attempt": 1, "pad": "x" * 1_000_000}
        peer.publish(f"{bus.pool}/nodes/n{n}/reports", report)
    bridge = start_bridge(bus)
    wait_for_messages(bus, "reports", 12)
    lists = mosquitto.peer(f"{bus.pool}/nodes/n11/admissions")
    wait_until(lambda: b'"admissions":[]' in lists.next_message().payload)
    assert "waiting for" not in bridge.output()


def test_reports_that_wait_for_the_bridge_of_berth_0_1_are_not_lost(
    embedded_bus, mosquitto, start_bridge
):
    bus, node = embedded_bus, mosquitto.peer()
    old_id, reports = f"berth-bridge/{bus.pool}", f"{bus.pool}/nodes/n1/reports"
    old = mosquitto.peer(f"{bus.pool}/nodes/+/reports", session=old_id)
    position = {"type": "bridge.position", "offset": 0, "v": 1}
    old.publish(f"{bus.pool}/bridge/position", position, retain=True)
    old.close()
    sent = [{"type": "workload.completed", "id": f"w{n}", "attempt": 1} for n in range(2500)]
    node.publish(reports, *sent)

    start_bridge(bus)
    assert [report["id"] for report in read_topic(bus, "reports")] == [r["id"] for r in sent]
    # Nothing piles up for the old id.
    node.publish(reports, sent[0])
    again = mosquitto.peer("end", session=old_id)
    node.publish("end", b"")
    assert again.next_message().topic == "end"


@pytest.mark.parametrize("seed", range(10))
def test_a_reader_gets_each_list_exactly_and_never_a_mixture(seed):
    chance, room = random.Random(seed), 4000
    writer, parts, retained = ListWriter(Topics("p"), room), Parts(), {}
    held, index, previous = {}, None, []
    for seq in range(1, 120):
        if held and chance.random() < (0.3 if seq < 60 else 0.8):
            del held[chance.choice(list(held))]
        else:
            text = "é\n" * chance.choice([0, 100, 1500])
            evicted = {"type": "workload.evicted", "seq": seq, "time": 0, "id": "w", "queue": "q"}
            evicted |= {"class": "c", "attempt": 1, "reason": "", "deadline": 0, "nodes": {}}
            held[seq] = json.dumps(evicted | {"message": text}, indent=1).encode()
        for topic, payload in writer.messages("n", seq, 0, list(held.items())):
            assert len(payload) <= room
            retained[topic] = payload
            if topic == "p/nodes/n/admissions":
                head = decode_head(payload)
                index = head if hasattr(head, "parts") else None
                listed = parts.join(head) if index else head
                previous = [holding.seq for holding in listed.admissions]
            else:
                parts.add(topic.rpartition("/")[2], payload)
                if index and (listed := parts.join(index)):
                    assert [holding.seq for holding in listed.admissions] == previous
        assert previous == list(held)
        assert sum(map(bool, retained.values())) == 1 + len(index.parts if index else ())
