"""A broker that caps messages at 8 MiB and refuses topic settings, as managed services do."""

import json
import random
from base64 import b64encode
from pathlib import Path

import pytest
from confluent_kafka.admin import NewTopic

from berth.log import Bus
from berth.model.limits import MAX_PAYLOAD_BYTES
from tests.log.helpers import administer, values_of
from tests.support.kafka import Broker, compile_java
from tests.support.pools import read_topic, start_service, wait_for_messages, write_topics

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    directory = tmp_path_factory.mktemp("managed")
    compile_java(Path(__file__).with_name("ManagedPolicy.java"), directory)
    policy = {"create.topic.policy.class.name": "ManagedPolicy"}
    with Broker(directory / "broker", policy, env={"CLASSPATH": str(directory)}) as broker:
        yield f"kafka://{broker.address}"


def test_init_needs_no_help_and_what_it_prints_is_accepted(berth, address):
    assert berth.run("init", "--tenant", "a", bus=Bus(address, "asked")).stderr == ""
    bus = Bus(address, "printed")
    printed = berth.run("init", "--print", "--managed", "--json", "--replicas", 1, bus=bus).stdout
    records = [record for record in map(json.loads, printed.splitlines()) if "configs" in record]
    administer(
        bus, "create_topics", [NewTopic(r["name"], 1, 1, config=r["configs"]) for r in records]
    )
    assert berth.run("init", bus=bus).stderr == ""


def test_each_refused_setting_that_could_lose_data_is_warned_of(berth, address):
    warnings = berth.run("init", bus=Bus(address, "strict")).stderr
    assert "strict.decisions has retention.ms=604800000" in warnings
    assert "strict.state has max.message.bytes=1048588" in warnings
    assert "cleanup.policy" not in warnings


def test_the_state_is_never_put_on_a_topic_that_would_expire(berth, address):
    result = berth.run("init", bus=Bus(address, "uncompacted"), check=False)
    assert result.returncode == 1
    assert "refused to create uncompacted." in result.stderr
    assert "not on this plan" in result.stderr


async def test_a_record_past_the_cap_is_compressed_to_fit(address):
    gang = json.dumps([{"node": f"node-{n:0200}", "pods": 1} for n in range(100_000)]).encode()
    async with Bus(address, "gang").open() as log:
        async with log.lead("scheduler") as writer:
            await writer.commit({"decisions": [(None, b"small"), (None, gang), (None, b"next")]})
        assert await values_of(log, "decisions") == [b"small", gang, b"next"]


def test_a_pool_decides_and_recovers_with_more_than_the_cap_in_its_state(berth, address):
    bus, chance = Bus(address, "busy"), random.Random(1)

    def submit(names):
        noise = [b64encode(chance.randbytes(MAX_PAYLOAD_BYTES * 2 // 3)).decode() for _ in names]
        event = {"type": "workload.submitted", "queue": "q", "requests": {"cpu": 1}}
        pairs = zip(names, noise, strict=True)
        write_topics(bus, workloads=[(n, event | {"id": n, "payload": p}) for n, p in pairs])

    first = start_service(berth, "scheduler", bus=bus)
    start_service(berth, "recorder", bus=bus)
    config = "{queues: {q: {quotas: [{flavor: default, nominal: {cpu: 100}}]}}}"
    berth.run("apply", "-", "--timeout", 60, input=config, bus=bus)
    submit([f"w{number}" for number in range(60)])
    wait_for_messages(bus, "admissions", 60)
    assert first.stop() == 0
    second = start_service(berth, "scheduler", bus=bus)
    submit(["last"])
    wait_for_messages(bus, "admissions", id="last")
    assert len(read_topic(bus, "admissions")) == 61
    wait_for_messages(bus, "summaries")
    berth.run("replay", bus=bus)
    assert '"level":"warning"' not in first.output() + second.output()
