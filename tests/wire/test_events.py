import json
from collections import Counter

import orjson
import pytest

from berth.model import events
from berth.wire.codec import decoder, encode
from berth.wire.events import InvalidEvent, decode_event, decode_record
from tests.support.fuzzing import damage_bytes, damage_value, trials
from tests.wire.samples import EVENTS, NODE, SUBMITTED

MIB = 1 << 20


def message(base=SUBMITTED, **fields):
    return json.dumps(base | fields, separators=(",", ":")).encode()


def pod_sets(*counts, **fields):
    return message(podSets=[{"name": f"p{n}", "count": c} | fields for n, c in enumerate(counts)])


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


def padded(size):
    return message(padding="x" * (size - len(message(padding=""))))


def refusal(data):
    with pytest.raises(InvalidEvent) as caught:
        decode_event(data)
    return caught.value


@pytest.mark.parametrize(
    ("build", "limit", "named"),
    [
        (padded, MIB, "1 MiB"),
        (lambda size: message(payload="x" * (size - 2)), 256 << 10, "256 KiB"),
        (lambda levels: message(payload=nested(levels - 1)), 64, "64"),
        (lambda levels: message(unknown=nested(levels - 1)), 64, "64"),
        (lambda length: message(id="é" * length), 253, "253"),
        (lambda length: message(NODE, labels={"k" * length: ""}), 253, "253"),
        (lambda length: message(NODE, capacity={"r" * length: 1}), 253, "253"),
        (lambda count: pod_sets(*[1] * count), 32, "32"),
        (pod_sets, 100_000, "100000"),
        (lambda count: pod_sets(count - 1, 1), 100_000, "100,000"),
        (lambda amount: pod_sets(1, requests={"cpu": amount}), 2**63, "2^63"),
    ],
)
def test_a_message_at_a_limit_passes_and_one_past_it_is_told_the_limit(build, limit, named):
    decode_event(build(limit))
    error = refusal(build(limit + 1))
    assert error.cause == "limit"
    assert named in str(error)


def test_a_config_may_be_four_mebibytes():
    def applied(size):
        config = b'{"queues": {"a": {}}'.ljust(size - 1) + b"}"
        return b'{"type": "config.applied", "config": %s}' % config

    assert isinstance(decode_event(applied(4 * MIB)), events.ConfigApplied)
    assert "4 MiB" in str(refusal(applied(4 * MIB + 1)))


@pytest.mark.parametrize(
    ("data", "cause", "text"),
    [
        (None, "json", "empty"),
        (b'{"type": "tick"', "json", "not valid JSON"),
        (b'{"type": "tick", "note": "\xff"}', "json", "not valid JSON"),
        (message(id="\ud800"), "json", "not valid JSON"),
        (message(payload="\ud800"), "json", "JSON"),
        (message(priority=float("nan")), "json", "near 'NaN,"),
        (b"[]", "schema", "one JSON object"),
        (b"{}", "schema", "`type` is missing"),
        (message(type="workload.submited"), "schema", "did you mean workload.submitted?"),
        (message(type="scheduler.resumed"), "schema", "is unknown"),
        (message(type="config.refused", message=""), "schema", "is unknown"),
        (message(v=2), "version", "upgrade"),
        (message(v=2, id=None), "version", "upgrade"),
        (b'{"type": "workload.cancelled"}', "schema", "`id` is missing"),
        (message(id=7), "schema", "`id`: must be a string, not a whole number"),
        (message(id=""), "schema", "`id`: is empty"),
        (message(requests={}), "schema", "either `podSets` or"),
        (message(podSets=[]), "schema", "either `podSets` or"),
        (message(podSets=[{}, {}]), "schema", "same `name`"),
        (pod_sets(0), "schema", "`podSets[0].count`: must be at least 1"),
        (pod_sets(2, minCount=3), "schema", "`minCount` is 3"),
        (pod_sets(1, requests={"limit": -4}), "schema", "negative"),
        (pod_sets(1, requests={"cpu": True}), "schema", "a number or a string"),
        (pod_sets(1, requests={"cpu": "X"}).replace(b'"X"', b"1e999999"), "limit", "2^63"),
        (pod_sets(1, tolerations=[{"operator": "Is"}]), "schema", "use one of Equal, Exists"),
        (pod_sets(1, nodeAffinity=[[{"key": "k", "operator": "Gt"}]]), "schema", "whole number"),
        (message(NODE, node="a/b"), "schema", "cannot have /, + or #"),
        (message(time=-1), "schema", "`time`"),
        (b"[" * 500_000, "limit", "64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_message_is_told_its_cause(data, cause, text):
    error = refusal(data)
    assert (error.cause, text in str(error)) == (cause, True), error


def test_brackets_in_strings_are_no_nesting():
    assert decode_event(message(payload=['\\"' + "[{" * 100, "\\"])).id == "train"


def test_a_payload_keeps_its_digits():
    payload = b'{"n":1.10,"big":123456789012345678901234567890}'
    assert bytes(decode_event(message(payload="X").replace(b'"X"', payload)).payload) == payload


def test_an_invalid_config_is_an_event_that_gets_an_answer():
    event = decode_event(b'{"type": "config.applied", "config": {"queus": {}}, "requestId": "r"}')
    assert isinstance(event, events.ConfigRefused)
    assert (event.request_id, "Did you mean queues?" in event.message) == ("r", True)


@pytest.mark.parametrize(
    ("event", "topic"),
    [(SUBMITTED, "reports"), (EVENTS[0], "workloads.team"), ({"type": "tick"}, "config")],
)
def test_an_event_on_another_topic_is_invalid(event, topic):
    with pytest.raises(InvalidEvent) as caught:
        decode_record(message(event), topic, 0)
    assert caught.value.cause == "wrong_topic"


def test_the_record_and_not_its_sender_gives_the_time_and_the_tenant():
    data = message(time=5, tenant="other")
    assert decode_record(data, "workloads", 9).tenant is None
    event = decode_record(data, "workloads.team", 9)
    assert (event.time, event.tenant) == (9, "team")


def test_any_message_is_refused_cleanly_or_survives_the_journal():
    read_back = decoder(list[events.Event])
    outcomes = Counter()
    for rng in trials(8000):
        event = rng.choice([*EVENTS, SUBMITTED, SUBMITTED, NODE])
        by_value = rng.random() < 0.5
        data = message(damage_value(rng, event)) if by_value else damage_bytes(rng, message(event))
        try:
            decoded = decode_event(data)
        except InvalidEvent as error:
            assert len(str(error).encode()) < 2000, data
            outcomes[error.cause] += 1
            continue
        stored = encode([decoded])
        assert encode(read_back(stored)) == stored, data
        orjson.loads(stored)
        outcomes["valid"] += 1
    assert min(outcomes[kind] for kind in ("valid", "json", "schema", "limit")) > 100


def test_a_default_that_is_spelt_out_is_the_same_submission():
    short = {"type": "workload.submitted", "id": "a", "queue": "q"}
    short["podSets"] = [{"tolerations": [{"key": "spot"}]}]
    toleration = {"key": "spot", "operator": "Equal", "value": "", "effect": ""}
    pods = {"name": "main", "count": 1, "requests": {}, "nodeSelector": {}, "nodeAffinity": []}
    long = short | {"namespace": "default", "class": "default", "maxRetries": 0}
    long["podSets"] = [pods | {"tolerations": [toleration]}]
    assert len({decode_event(json.dumps(each).encode()).digest() for each in (short, long)}) == 1


def test_a_whole_number_may_be_written_with_a_point():
    line = (
        b'{"type": "workload.submitted", "time": 5000.0, "id": "a", "queue": "q", "priority": 1e1,'
        b' "podSets": [{"name": "m", "count": 2.0, "requests": {"cpu": 0.25}}], "payload": [1.0]}'
    )
    event = decode_event(line)
    (pods,) = event.pod_sets
    assert (event.time, event.priority, pods.count, pods.requests["cpu"]) == (5000, 10, 2, 250)
    assert bytes(event.payload) == b"[1.0]"
    for number in b"5000.5", b"1e30", b"1e-999999":
        with pytest.raises(InvalidEvent, match="`time`: must be a whole number"):
            decode_event(line.replace(b"5000.0", number))
