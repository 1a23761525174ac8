"""A pool that uses nothing new writes what Berth 0.1 can read.

The sample is that release's schemas. They are as strict as its client: reasons are closed, and a
config has no other fields.
"""

import json
from pathlib import Path

from jsonschema import Draft7Validator

from berth.wire.codec import encode
from berth.wire.events import decode_event
from tests.engine.harness import Pool, stats, submission
from tests.support.pools import read_topic, wait_for_messages, write_topics
from tests.wire.samples import CONFIG
from tests.wire.test_schemas import SCHEMAS

LINES = Path(__file__).with_name("schemas-0.1.jsonl").read_text().splitlines()
RELEASED = {schema["title"]: Draft7Validator(schema) for schema in map(json.loads, LINES)}
TOPICS = "decisions admissions queues rounds summaries invalid nodes reports workloads"


def as_accepted(config):
    event = decode_event(json.dumps({"type": "config.applied", "config": config}).encode())
    return json.loads(encode(event.config))


def later_defaults(section):
    now = json.loads((SCHEMAS / "config.json").read_text())["definitions"][section]["properties"]
    released = RELEASED["config"].schema["definitions"][section]["properties"]
    later = {name: now[name] for name in now.keys() - released.keys()}
    return {name: s.get("default", None if "anyOf" in s else {}) for name, s in later.items()}


def test_a_report_on_work_that_avoids_a_node_is_readable():
    pool = Pool()
    pool.apply({"a": {}}, placement="Pack")
    pool.send(stats("n1", cpu=1), stats("n2", cpu=1), stats("n3", cpu=1, more={"fault": "disk"}))
    pool.send(submission("job", cpu=1, maxRetries=1), submission("other", cpu=1))
    pool.tell("completed", "job", outcome="Failed")
    pool.wait(1)
    report = json.loads(encode(pool.engine.view.take_round_report()))
    RELEASED["round.report"].validate(report)
    excluded = report["queues"][0]["blocked"][0]["excludedNodes"]
    assert {each["key"] for each in excluded} == {"berth/failures", "berth/faulty", "cpu"}


def test_a_later_field_is_left_out_even_if_its_default_is_spelled_out():
    queue, settings = later_defaults("Queue"), later_defaults("Settings")
    assert queue and settings
    settings["brokenNodes"] = {"failures": 5}  # Its default is a section, which no schema gives.
    spelled = {"queues": {"a": queue | {"weight": 1}}, "settings": settings | {"paused": True}}
    assert as_accepted(spelled) == {"queues": {"a": {"weight": 1}}, "settings": {"paused": True}}
    RELEASED["config"].validate(as_accepted(CONFIG))

    changed = {"queues": {"a": {"maxPendingBytes": 1000}}}
    assert as_accepted(changed) == changed


def test_all_that_a_pool_writes_passes_the_released_schemas(berth, embedded_bus):
    bus = embedded_bus

    def submit(id, *options):
        berth.run("submit", "--id", id, "--cpu", "1", *options, bus=bus, check=False)

    berth.start("up", "--run", "--capacity", "cpu=1", "--http", "0", bus=bus)
    submit("low", "--", "sleep", "600")
    wait_for_messages(bus, "reports", type="workload.started")
    submit("fails", "--priority", "1", "--", "false")
    submit("lost", "--queue", "nowhere")
    submit("vast", "--gpu", "99")
    write_topics(bus, config=[("", {"type": "config.applied", "config": {"queus": {}}})])
    write_topics(bus, reports=[("", {"type": "unheard.of"})])
    wait_for_messages(bus, "decisions", type="workload.admitted", id="low", attempt=2)
    wait_for_messages(bus, "queues", pending=1, running=1)
    wait_for_messages(bus, "summaries", type="summary.queue", outcomes={"Failed": 1})

    written = [message for topic in TOPICS.split() for message in read_topic(bus, topic)]
    written.remove({"type": "unheard.of"})
    for message in written:
        RELEASED[message["type"]].validate(message)
    outputs = {"queued", "admitted", "evicted", "requeued", "finished", "rejected"}
    assert {message["type"] for message in written} >= {
        *(f"workload.{kind}" for kind in outputs),
        *("config.accepted", "config.rejected", "queue.status", "round.report", "event.invalid"),
    }
