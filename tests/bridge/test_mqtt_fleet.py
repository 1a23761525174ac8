"""Agents on real Mosquitto, with the bridge and the scheduler on real Kafka."""

import json

import pytest

from tests.support.pools import wait_for_messages, write_topics


@pytest.fixture
def start_agent(berth, kafka_bus, mosquitto, start_bridge, tmp_path, request):
    """Its parameter is more settings for the pool."""
    config = {"queues": {"default": {}}, "settings": {"placement": "Pack", "nodePressure": None}}
    config["settings"] |= getattr(request, "param", {})
    (tmp_path / "pool.json").write_text(json.dumps(config))
    berth.start("scheduler", "--config", tmp_path / "pool.json", bus=kafka_bus)
    start_bridge(kafka_bus)

    def start(node, *options):
        link = ["--mqtt", mosquitto.url, "--pool", kafka_bus.pool, "--interval", "0.2"]
        agent = berth.start("agent", "--node", node, "--capacity", "cpu=1", *link, *options)
        wait_for_messages(kafka_bus, "nodes", node=node)
        return agent

    return start


def submit(bus, id, **fields):
    event = {"type": "workload.submitted", "id": id, "queue": "default", **fields}
    write_topics(bus, workloads=[(id, event)])


@pytest.mark.parametrize(
    "start_agent", [{"nodeTimeoutSeconds": 5, "evictionGraceSeconds": 1}], indirect=True
)
def test_work_is_placed_on_a_node_and_moves_when_it_dies(kafka_bus, mosquitto, start_agent):
    topic = f"{kafka_bus.pool}/nodes"
    n1, n2 = (mosquitto.peer(f"{topic}/{node}/decisions") for node in ("n1", "n2"))
    first = start_agent("n1")
    submit(kafka_bus, "train", requests={"cpu": 1})
    admitted = n1.next()
    assert (admitted["id"], admitted["podSets"][0]["nodes"]) == ("train", {"n1": 1})
    mosquitto.peer(f"{topic}/n1/admissions").next(lambda listed: listed["admissions"] == [admitted])

    start_agent("n2")
    first.kill()
    assert n1.next()["reason"] == "NodeLost"
    moved = n2.next()
    assert (moved["id"], moved["attempt"], moved["podSets"][0]["nodes"]) == ("train", 2, {"n2": 1})
    mosquitto.peer(f"{topic}/n1/admissions").next(lambda listed: listed["admissions"] == [])


def test_commands_run_and_are_stopped_over_mqtt(kafka_bus, start_agent, tmp_path):
    start_agent("n1", "--run")
    agent = start_agent("n2", "--run", "--label", "last=yes")
    gang = [{"count": 2, "requests": {"cpu": 1}}]
    script = 'echo $WORLD_SIZE > "$0/rank-$RANK"'
    submit(
        kafka_bus, "gang", podSets=gang, payload={"command": ["sh", "-c", script, str(tmp_path)]}
    )
    wait_for_messages(kafka_bus, "decisions", id="gang", outcome="Succeeded")
    assert [(tmp_path / f"rank-{rank}").read_text() for rank in (0, 1)] == ["2\n", "2\n"]

    # A stopping agent gives its work back before it hangs up.
    pod = [{"requests": {"cpu": 1}, "nodeSelector": {"last": "yes"}}]
    submit(kafka_bus, "long", podSets=pod, payload={"command": ["sleep", "600"]})
    wait_for_messages(kafka_bus, "nodes", running=[{"id": "long", "attempt": 1}])
    wait_for_messages(kafka_bus, "reports", type="workload.started", id="long")
    assert agent.stop() == 0
    wait_for_messages(kafka_bus, "reports", type="workload.stopped", id="long", node="n2")
    admitted = wait_for_messages(kafka_bus, "decisions", type="workload.admitted", id="long")[0]
    wait_for_messages(kafka_bus, "reports", 2, id="long", admissionSeq=admitted["seq"])
