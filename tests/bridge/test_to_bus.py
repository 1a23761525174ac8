"""From nodes to the bus: nothing is lost, and no node speaks for another."""

import json
import sqlite3
import threading
from contextlib import closing

from hypothesis import given, settings
from hypothesis import strategies as st

from berth.bridge.inbound import checked_message
from berth.wire.events import InvalidEvent, decode_event
from tests.support.pools import metric, read_topic, wait_for_messages
from tests.support.processes import wait_until


def stats(node, **fields):
    return {"type": "node.stats", "node": node, "capacity": {"cpu": 1}, **fields}


def completed(id, **fields):
    return {"type": "workload.completed", "id": id, "attempt": 1, **fields}


def reported_ids(bus):
    return {report["id"] for report in read_topic(bus, "reports")}


def test_good_messages_pass_and_bad_ones_are_answered(bus, mosquitto, start_bridge):
    topic, node = f"{bus.pool}/nodes/n1", mosquitto.peer()
    node.publish(f"{bus.pool}/nodes/old/stats", stats("old"), retain=True)
    bridge = start_bridge(bus)
    bad_stats = {
        json.dumps(stats("n2")).encode(): "wrong_topic",
        json.dumps(completed("w")).encode(): "wrong_topic",
        json.dumps(stats("n1", v=2)).encode(): "version",
        json.dumps(stats("n1", capacity=None)).encode(): "schema",
        json.dumps(stats("n1", padding="x" * (9 << 20))).encode(): "limit",
        b"[" * 100_000: "limit",
        b"\xff\xfe": "json",
        b"": "json",
    }
    bad_reports = [
        completed("theirs", node="n2", requestId="asked"),
        {"type": "workload.cancelled", "id": "theirs"},
        {"type": "config.applied", "config": {}},
    ]
    largest = stats("n1", stats={"uptime": 7}, padding="")
    largest["padding"] = "x" * ((1 << 20) - len(json.dumps(largest)))
    node.publish(f"{topic}/stats", *bad_stats, largest)
    node.publish(f"{bus.pool}/nodes//reports", completed("nobody's"))
    node.publish(f"{topic}/reports", *bad_reports, completed("ours", later=[1]))

    assert wait_for_messages(bus, "reports") == [completed("ours", later=[1], node="n1")]
    assert wait_for_messages(bus, "nodes") == [largest]
    notices = wait_for_messages(bus, "invalid", 12)
    [answer] = wait_for_messages(bus, "replies")
    assert (answer["requestId"], answer["id"], answer["reason"]) == ("asked", "theirs", "Invalid")
    on_stats = [notice for notice in notices if notice["topic"] == f"{topic}/stats"]
    assert [notice["reason"] for notice in on_stats] == list(bad_stats.values())
    assert on_stats[0]["message"] == "`node` is 'n2', but the topic is that of 'n1'"

    def handled(result):
        return metric(bridge, "berth_bridge_messages_total", direction="to_bus", result=result)

    wait_until(lambda: [*map(handled, ("forwarded", "invalid", "dropped"))] == [2, 12, 1])
    assert metric(bridge, "berth_bridge_connected") == 1
    assert bridge.stop() == 0
    assert "Traceback" not in bridge.output()


def test_no_report_is_lost_when_the_bridge_is_killed_under_load(kafka_bus, mosquitto, start_bridge):
    bridge, node = start_bridge(kafka_bus), mosquitto.peer()
    sent, enough = [], threading.Event()

    def report():
        while not enough.wait(0.02):
            ids = [f"w{len(sent) + n}" for n in range(50)]
            node.publish(f"{kafka_bus.pool}/nodes/n1/reports", *map(completed, ids))
            sent.extend(ids)

    load = threading.Thread(target=report)
    load.start()
    try:
        for _ in range(2):
            wait_until(lambda b=bridge: metric(b, "berth_bridge_messages_total") > 1000)
            bridge.kill()
            bridge.wait()
            bridge = start_bridge(kafka_bus)
    finally:
        enough.set()
        load.join()
    wait_until(lambda: reported_ids(kafka_bus) == set(sent), interval=0.2)


def test_nothing_is_acknowledged_while_the_bus_is_stuck(embedded_bus, mosquitto, start_bridge):
    bridge, node = start_bridge(embedded_bus), mosquitto.peer()
    ids = {f"w{n}" for n in range(300)}
    with closing(sqlite3.connect(embedded_bus.address, timeout=60)) as other_writer:
        other_writer.execute("BEGIN IMMEDIATE")
        node.publish(f"{embedded_bus.pool}/nodes/n1/reports", *map(completed, ids))
        # The bridge reads its sockets in turn, so each answer is a chance to acknowledge.
        for _ in range(20):
            assert metric(bridge, "berth_bridge_messages_total", direction="to_bus") == 0
        bridge.kill()
        bridge.wait()
    start_bridge(embedded_bus)
    wait_until(lambda: reported_ids(embedded_bus) == ids)


json_values = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3) | st.sampled_from(["n1", "n2"]),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)
fields = st.lists(st.tuples(st.sampled_from(["node", "id", "v", "x", "\ud800"]), json_values))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.sampled_from([stats("n1"), completed("w")]), fields, st.sampled_from(["stats", "reports"])
)
def test_whatever_passes_speaks_for_the_topics_node(base, extra, channel):
    # Written out by hand, so that keys can repeat.
    pairs = (f"{json.dumps(key)}:{json.dumps(value)}" for key, value in [*base.items(), *extra])
    try:
        _, forwarded = checked_message("n1", channel, f"{{{','.join(pairs)}}}".encode())
    except InvalidEvent:
        return
    assert decode_event(forwarded).node == json.loads(forwarded)["node"] == "n1"
