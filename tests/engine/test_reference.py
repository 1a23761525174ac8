"""The engine against a plain statement of the rules. BERTH_TEST_SEEDS runs more cases than CI."""

import json
import os
from collections import defaultdict
from itertools import groupby

import pytest

from berth.engine import Engine
from berth.engine.workloads import line
from berth.wire.codec import encode
from berth.wire.events import decode_event
from tests.engine.random_cases import random_case
from tests.engine.reference import Reference
from tests.engine.test_conformance import FILES

SEEDS = range(5 * int(os.environ.get("BERTH_TEST_SEEDS", "40")))


def history(events):
    engine, decisions, told = Engine(), [], defaultdict(list)
    for time, together in groupby(events, lambda event: event["time"]):
        decisions += engine.advance([decode_event(json.dumps(e).encode()) for e in together], time)
    for decision in json.loads(encode(decisions)):
        assert not decision["type"].endswith(".rejected"), decision
        if decision["type"] == "workload.evicted":
            told[decision["id"]].append(decision["reason"])
        elif decision["type"] == "workload.admitted" and not decision.get("adopted"):
            told[decision["id"]].append(
                {
                    p["name"]: {"count": p["count"], "flavors": p["flavors"]}
                    for p in decision["podSets"]
                }
            )
    return told


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_the_reference_takes_kueues_decisions(path):
    for case in map(json.loads, path.read_text().splitlines()):
        expected = defaultdict(list)
        for id, fact in [*case["expect"]["admitted"].items(), *case["expect"]["evicted"].items()]:
            expected[id].append(fact)
        assert Reference(case["events"]).history == expected, case["name"]


@pytest.mark.parametrize("short_line", [line.SHORT_LINE, 1])
def test_the_engine_decides_as_the_reference_does(short_line, monkeypatch):
    monkeypatch.setattr(line, "SHORT_LINE", short_line)
    compared = 0
    for seed in SEEDS[short_line % 2 :: 2]:
        events = random_case(seed)
        reference = Reference(events)
        if not reference.had_tie:
            assert history(events) == reference.history, f"seed {seed}"
            compared += 1
    assert compared > 0.45 * len(SEEDS)
