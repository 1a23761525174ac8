import asyncio
import json
import re
import shutil
import subprocess
from functools import cache

import pytest
import yaml
from jsonschema import Draft7Validator

from berth.model import topics
from berth.server.routes import description
from berth.wire.codec import encode
from berth.wire.events import InvalidEvent, decode_event
from berth.wire.schemas import CHANNELS, schema_files
from tests.support.fuzzing import damage_value, trials
from tests.support.processes import ROOT, wait_until
from tests.wire.samples import CONFIG, EVENTS, NODE, SUBMITTED

SCHEMAS = ROOT / "schemas"


@cache
def validator(name):
    schema = json.loads((SCHEMAS / f"{name}.json").read_text())
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def test_the_files_are_what_the_model_gives():
    on_disk = {path.name: path.read_text() for path in SCHEMAS.iterdir()}
    expected = schema_files() | {"openapi.json": json.dumps(description(), indent=2) + "\n"}
    drifted = [name for name in on_disk | expected if on_disk.get(name) != expected.get(name)]
    assert not drifted, "Run scripts/schemas."


def test_the_asyncapi_description_names_a_schema_for_every_message_of_every_topic():
    document = yaml.safe_load((SCHEMAS / "asyncapi.yaml").read_text())
    for channel in document["channels"].values():
        for name in channel["messages"]:
            payload = document["components"]["messages"][name]["payload"]
            assert json.loads((SCHEMAS / payload["schema"]["$ref"]).read_text())["title"] == name
    assert {event["type"] for event in EVENTS} < set(document["components"]["messages"])


GO_PROGRAM = """package main

import ("fmt"; "os"; "regexp")

func main() {
    for _, pattern := range os.Args[1:] {
        expression := regexp.MustCompile(pattern)
        fmt.Println(expression.MatchString("4"), expression.MatchString("a/b"))
    }
}
"""


def patterns():
    texts = (path.read_text() for path in SCHEMAS.glob("*.json"))
    return {json.loads(p) for text in texts for p in re.findall(r'"pattern": (".*")', text)}


def test_no_pattern_needs_more_than_every_dialect_has():
    assert len(patterns()) >= 3
    assert not [pattern for pattern in patterns() if re.search(r"\(\?|\\[AZzbB1-9]", pattern)]


@pytest.mark.skipif(not shutil.which("go"), reason="Go is not installed.")
@pytest.mark.slow
def test_go_compiles_every_pattern_and_reads_it_as_python_does(tmp_path):
    (tmp_path / "main.go").write_text(GO_PROGRAM)
    found = sorted(patterns())
    answers = subprocess.check_output(["go", "run", "main.go", *found], cwd=tmp_path, text=True)
    expected = [bool(re.search(pattern, text)) for pattern in found for text in ("4", "a/b")]
    assert [word == "true" for word in answers.split()] == expected


def test_a_tenant_with_a_last_newline_is_refused_by_berth_and_by_the_schema():
    cancelled = {"type": "workload.cancelled", "id": "a", "tenant": "lab"}
    validator("workload.cancelled").validate(cancelled)
    assert not validator("workload.cancelled").is_valid(cancelled | {"tenant": "lab\n"})
    with pytest.raises(InvalidEvent, match="tenant"):
        decode_event(json.dumps(cancelled | {"tenant": "lab\n"}).encode())


def test_good_input_validates():
    validator("config").validate(CONFIG)
    validator("config").validate({"queues": {"a": None}, "settings": None})
    for event in EVENTS:
        validator(event["type"]).validate(event | {"unknown": 1})


@pytest.mark.parametrize(
    ("name", "document"),
    [
        ("config", {"queus": {}}),
        ("config", {"queues": {"a": {"weight": "heavy"}}}),
        ("config", {"flavors": {"a": {"tolerations": [{"kee": "a"}]}}}),
        ("config.applied", {"type": "config.applied", "config": {"settings": {"paused": "no"}}}),
        ("workload.submitted", SUBMITTED | {"requests": {"cpu": 1}}),
        ("workload.submitted", SUBMITTED | {"podSets": [{"requests": {"cpu": -4}}]}),
        ("workload.submitted", SUBMITTED | {"podSets": [{"count": 100_001}]}),
        ("workload.submitted", SUBMITTED | {"id": "x" * 254}),
        ("workload.submitted", SUBMITTED | {"v": 2}),
        ("workload.cancelled", {"id": "a"}),
        ("node.stats", NODE | {"node": "a/b"}),
        ("node.stats", NODE | {"stats": {"cpu": [{"idle": "most"}]}}),
        ("workload.finished", {"type": "workload.finished", "seq": 1, "time": 0, "id": "a"}),
    ],
)
def test_bad_input_does_not(name, document):
    assert not validator(name).is_valid(document)


def test_a_schema_passes_every_event_that_berth_takes():
    checked = 0
    for rng in trials(1500):
        event = damage_value(rng, rng.choice(EVENTS[2:]))
        try:
            decode_event(json.dumps(event).encode())
        except InvalidEvent:
            continue
        validator(event["type"]).validate(event)
        checked += 1
    assert checked > 100


def test_all_that_a_running_pool_writes_validates(berth, embedded_bus):
    more = [
        SUBMITTED | {"id": "lost", "queue": "nowhere"},
        SUBMITTED | {"id": "vast", "podSets": [{"requests": {"cpu": 10**6}}]},
        {"type": "config.applied", "config": {"queus": {}}},
    ]
    written = {}

    async def exchange(batch):
        async with embedded_bus.open() as log:
            await log.publish(batch)
            for topic in (topic for topic in CHANNELS if "{" not in topic):
                async for records in log.read(topic):
                    for message in (json.loads(r.value) for r in records if r.value):
                        written.setdefault(message.get("type"), {})[str(message)] = message

    def send_then_wait_for(events, *types):
        lines = "".join(json.dumps(event) + "\n" for event in events)
        berth.run("publish", "-", bus=embedded_bus, input=lines)
        wait_until(lambda: asyncio.run(exchange({})) or set(types) <= written.keys(), what=types)

    for service in ("scheduler", "recorder", "agent"):
        berth.start(service, bus=embedded_bus)
    asyncio.run(exchange({topics.REPORTS: [(None, encode({}))]}))
    send_then_wait_for(EVENTS[:3] + more, "workload.admitted")
    send_then_wait_for([EVENTS[6]], "workload.evicted")
    send_then_wait_for([EVENTS[7]], "workload.requeued")
    # Output flows only while someone reads it, and is checked where that is tested.
    channels = (channel for channel in CHANNELS.values() if channel.service != "agent")
    everything = [kind for channel in channels for kind in channel.messages]
    send_then_wait_for(EVENTS[3:], *(kind.__struct_config__.tag for kind in everything))
    wait_until(lambda: asyncio.run(exchange({})) or len(written["node.stats"]) > 1, what="an agent")

    del written[None]
    written["config.applied"].pop(str(more[-1]))
    for name, messages in written.items():
        for message in messages.values():
            validator(name).validate(message)
