"""From the bus to nodes. The tests write the scheduler's topics, so as to choose each moment."""

import pytest

from tests.bridge.support import Decider, wait_for_list
from tests.support.pools import metric, wait_for_messages, wait_until_ready
from tests.support.processes import wait_until


def test_a_node_gets_its_own_decisions_and_list(bus, mosquitto, start_bridge):
    bridge, decider = start_bridge(bus), Decider(bus)
    n1 = mosquitto.peer(f"{bus.pool}/nodes/n1/decisions")
    # A broker hangs up on whoever puts this name in a topic.
    elsewhere = decider.admit("elsewhere", "n2", "bell\x07")
    gang = decider.admit("gang", "n1", "n2")
    wait_for_list(mosquitto, bus, "n2", elsewhere, gang)
    evicted = decider.evict("gang", "n1")
    wait_for_list(mosquitto, bus, "n1", evicted)
    finished = decider.finish("gang", "n1")
    wait_for_list(mosquitto, bus, "n1")
    assert [n1.next(), n1.next(), n1.next()] == [gang, evicted, finished]
    assert metric(bridge, "berth_bridge_messages_total", result="dropped") == 1

    n1.publish(f"{bus.pool}/nodes/new/stats", {"type": "node.stats", "node": "new", "capacity": {}})
    wait_for_list(mosquitto, bus, "new")


def test_a_new_bridge_makes_up_for_its_absence(embedded_bus, mosquitto, start_bridge):
    bus = embedded_bus
    bridge, decider = start_bridge(bus), Decider(bus)
    wait_for_list(mosquitto, bus, "n1", decider.admit("ends", "n1"))
    bridge.kill()
    bridge.wait()
    n1 = mosquitto.peer(f"{bus.pool}/nodes/n1/decisions")
    finished, begins = decider.finish("ends", "n1"), decider.admit("begins", "n2")

    start_bridge(bus)
    wait_for_list(mosquitto, bus, "n1")
    wait_for_list(mosquitto, bus, "n2", begins)
    assert n1.next(lambda decision: decision["seq"] > 1) == finished


@pytest.mark.parametrize("forgets", [False, True], ids=["with its data", "empty"])
def test_the_lists_are_right_after_the_broker_restarts(
    embedded_bus, mosquitto, start_bridge, forgets
):
    bus = embedded_bus
    bridge, decider = start_bridge(bus), Decider(bus)
    stays, ends = decider.admit("stays", "n1"), decider.admit("ends", "n1")
    wait_for_list(mosquitto, bus, "n1", stays, ends)
    mosquitto.stop()
    wait_until(lambda: metric(bridge, "berth_bridge_connected") == 0)
    decider.finish("ends", "n1")
    if forgets:
        mosquitto.forget()
    mosquitto.start()
    wait_until_ready(bridge)
    wait_for_list(mosquitto, bus, "n1", stays)
    assert bridge.output().count("waiting for") == 1


def test_an_agent_repeats_a_report_that_the_broker_lost(
    berth, embedded_bus, mosquitto, start_bridge, tmp_path
):
    bus, go = embedded_bus, tmp_path / "go"
    bridge = start_bridge(bus)
    berth.start("agent", "--run", "--node", "n1", "--mqtt", mosquitto.url, "--pool", bus.pool)
    wait = 'until [ -e "$0" ]; do sleep 0.05; done'
    Decider(bus).admit("w", "n1", command=["sh", "-c", wait, str(go)])
    wait_for_messages(bus, "reports", type="workload.started")

    bridge.stop()
    witness = mosquitto.peer(f"{bus.pool}/nodes/n1/reports")
    go.touch()
    witness.next(lambda report: report["type"] == "workload.completed")
    mosquitto.kill()
    mosquitto.forget()
    mosquitto.start()
    mosquitto.peer(f"{bus.pool}/nodes/n1/stats").next()
    start_bridge(bus)
    wait_for_messages(bus, "reports", type="workload.completed", node="n1")


def test_an_agent_does_not_obey_an_older_list_from_the_brokers_disk(
    berth, embedded_bus, mosquitto, start_bridge, tmp_path
):
    bus, go = embedded_bus, tmp_path / "go"
    bridge, topic = start_bridge(bus), f"{bus.pool}/nodes/n1"
    berth.start("agent", "--run", "--node", "n1", "--mqtt", mosquitto.url, "--pool", bus.pool)
    older = wait_for_list(mosquitto, bus, "n1")
    wait = 'until [ -e "$0" ]; do sleep 0.05; done'
    Decider(bus).admit("w", "n1", command=["sh", "-c", wait, str(go)])
    wait_for_messages(bus, "reports", type="workload.started")
    bridge.stop()
    mosquitto.kill()
    mosquitto.forget()
    with type(mosquitto)(mosquitto.directory) as same_disk:
        same_disk.peer().publish(f"{topic}/admissions", older, retain=True)
        same_disk.stop()
    mosquitto.start()

    heartbeats = mosquitto.peer(f"{topic}/stats")
    heartbeats.next()
    assert heartbeats.next()["running"] == [{"id": "w", "attempt": 1}]
    reports = mosquitto.peer(f"{topic}/reports")
    go.touch()
    assert reports.next()["type"] == "workload.completed"
