"""Cases whose answers came from the scheduler of Kueue v0.19.2. Never edit them."""

import json
from itertools import groupby
from pathlib import Path

import pytest

from berth.engine import Engine
from berth.wire.codec import encode
from berth.wire.events import decode_event

FILES = sorted((Path(__file__).parent / "conformance").glob("*.jsonl"))


def outcome(events):
    engine, decisions = Engine(), []
    for time, together in groupby(events, lambda event: event["time"]):
        decisions += engine.advance([decode_event(json.dumps(e).encode()) for e in together], time)
    admitted, evicted, queued = {}, {}, set()
    for decision in json.loads(encode(decisions)):
        kind = decision["type"]
        assert not kind.endswith(".rejected"), decision
        if kind == "workload.queued":
            queued.add(decision["id"])
        elif kind == "workload.evicted":
            evicted[decision["id"]] = decision["reason"]
        elif kind == "workload.admitted" and not decision.get("adopted"):
            admitted[decision["id"]] = {
                pods["name"]: {"count": pods["count"], "flavors": pods["flavors"]}
                for pods in decision["podSets"]
            }
    assert queued == {event["id"] for event in events if "id" in event}
    return {"admitted": admitted, "evicted": evicted}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_berth_takes_kueues_decisions(path):
    cases = [json.loads(line) for line in path.read_text().splitlines()]
    assert len(cases) == 120
    for case in cases:
        assert outcome(case["events"]) == case["expect"], case["name"]
